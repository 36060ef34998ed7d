"""What a check of a workflow found."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from taskberth.errors import TaskberthError

Severity = Literal["error", "warning", "note"]


class Place(msgspec.Struct, frozen=True):
    file: str
    line: int  # 0 for the file as a whole


class Finding(msgspec.Struct, frozen=True):
    severity: Severity
    rule: str  # HealthOmics' number, "1" to "13", or a name
    task: str  # empty where it is about the inputs
    place: Place
    problem: str
    remedy: str
    settings_lines: tuple[str, ...] = ()  # a TOML table's heading, and lines that would mend it

    @property
    def unlabelled(self) -> str:
        rule = f"rule {self.rule}" if self.rule.isdigit() else self.rule
        where = self.place.file + (f":{self.place.line}" if self.place.line else "")
        task = f"task {self.task}: " if self.task else ""
        return f"{where}: [{rule}] {task}{self.problem}. {self.remedy}."

    def __str__(self) -> str:
        return f"{self.severity}: {self.unlabelled}"


class RulesBroken(TaskberthError):
    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__("\n".join(report_lines(self.findings)))


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def report_lines(findings: Sequence[Finding]) -> list[str]:
    """Each finding, and then all their settings as one piece of TOML."""
    tables: dict[str, dict[str, None]] = {}
    for heading, *entries in filter(None, (finding.settings_lines for finding in findings)):
        tables.setdefault(heading, {}).update(dict.fromkeys(entries))
    toml = [f"    {line}" for heading, entries in tables.items() for line in (heading, *entries)]
    return [*map(str, findings), *(["", "Settings to adapt:", *toml] if toml else [])]

"""What a check of a workflow found."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from taskberth.errors import TaskberthError

Severity = Literal["error", "warning", "note"]


class Place(msgspec.Struct, frozen=True):
    file: str
    line: int


class Finding(msgspec.Struct, frozen=True):
    severity: Severity
    rule: str  # HealthOmics' number, "1" to "13", or a name
    task: str
    place: Place
    problem: str
    remedy: str

    @property
    def unlabelled(self) -> str:
        rule = f"rule {self.rule}" if self.rule.isdigit() else self.rule
        where = f"{self.place.file}:{self.place.line}"
        return f"{where}: [{rule}] task {self.task}: {self.problem}. {self.remedy}."

    def __str__(self) -> str:
        return f"{self.severity}: {self.unlabelled}"


class RulesBroken(TaskberthError):
    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__("\n".join(map(str, self.findings)))


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]

"""A workflow's inputs, from its inputs file and the settings, and the gaps in them."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from taskberth.errors import SourceError, UsageError, did_you_mean
from taskberth.profiles.findings import Finding, Place, Severity
from taskberth.settings import Settings
from taskberth.sources.bundles import descriptions_in
from taskberth.sources.documents import read_object
from taskberth.sources.placeholders import filled
from taskberth.sources.uris import Uris

_DEEPEST = 100
_TEMPLATE_KEYS = {"description", "optional"}
_URI = re.compile(r"[a-z][a-z0-9+.-]*://\S")


class Parameter(NamedTuple):
    description: str
    optional: bool


class Inputs:
    """`values` are by name without the workflow's. The engine notes each gap that it finds."""

    def __init__(
        self,
        entry: str,
        file: str | None,
        workflow: str,
        settings: Settings,
        given: Mapping[str, Any] | None = None,
        assignments: Sequence[str] = (),
    ) -> None:
        """`given` is what the file holds, from an engine that has its own way to read it.

        The engine reads the `assignments` too, as their values depend on its types.
        """
        for word in assignments:
            if word.find("=") < 1:
                raise UsageError(f"{word} is not NAME=VALUE; a file of inputs goes after -i")
        self._settings, self._prefix = settings, f"{workflow}."
        self._entry, self._uris = Path(entry), Uris(settings)
        is_to_blame = file and not (assignments or file.lstrip().startswith("{"))
        self._place = Place(file if file and is_to_blame else entry, 0)
        self.findings: list[Finding] = []
        self.uris: list[str] = []  # that would be downloaded
        self._noted: set[str] = set()
        if given is None:
            given = read_object(file, "the inputs") if file else {}
        if given and all(map(_describes_a_parameter, given.values())):
            raise UsageError(
                f"{file} is a parameter template, which describes inputs and gives no values. "
                'Write a file like {"name": "value"}'
            )
        self.values: dict[str, Any] = {}
        for key, value in given.items():
            if (name := key.removeprefix(self._prefix)) in self.values:
                self.note_gap(f"{name} is given with and without {self._prefix}", "Keep one")
            self.values[name] = self._filled(value)

    def add_defaults(self, declared: Collection[str] | None) -> None:
        """From [inputs], which may serve many workflows. None: this one takes any name."""
        defaults = self._settings.inputs
        for key in sorted(defaults, key=lambda key: not key.startswith(self._prefix)):
            name = key.removeprefix(self._prefix)
            if "." not in name if declared is None else name in declared:
                self.values.setdefault(name, self._filled(defaults[key]))

    def note_unknown(
        self, name: str, declared: Collection[str], severity: Severity = "error"
    ) -> None:
        """Passes over a name that the parameter template has, as AWS's launchers add those."""
        if name not in self._template():
            problem = f"the workflow has no input {name}{did_you_mean(name, declared)}"
            self.note_gap(problem, "Correct its name, or remove it", severity)

    def note_missing(self, names: Collection[str], matters: bool = True) -> None:
        """They do not matter to a check that is given no inputs file."""
        if names and not matters:
            problem, remedy = f"a run will need {', '.join(names)}", "Check them with -i"
            self.findings.append(Finding("note", "input", "", self._place, problem, remedy))
            return
        template = self._template() if names else {}
        for name in names:
            said = f": {template[name].description[:200].rstrip('.')}" if name in template else ""
            remedy = "Give it in the inputs file, as NAME=VALUE, or in the settings"
            lines = "[inputs]", f'"{self._prefix}{name}" = "..."'
            problem = f"the input {name} is missing{said}"
            self.findings.append(Finding("error", "input", "", self._place, problem, remedy, lines))

    def required_by_template(self) -> list[str]:
        """For a language that cannot itself say which inputs are required."""
        return [name for name, parameter in self._template().items() if not parameter.optional]

    def note_uri(self, uri: str, folder: bool | None = None, severity: Severity = "error") -> None:
        """Of a file or folder that the run will need. Asks nothing of the network."""
        if uri in self._noted:
            return
        self._noted.add(uri)
        try:
            if self._uris.handles(uri) and not self._uris.check(uri, folder):
                self.uris.append(filled(uri, self._settings.placeholders))
        except SourceError as error:
            problem, _, remedy = error.message.rpartition(". ")
            self.findings.append(
                Finding(severity, "uri", "", self._place, problem, remedy, error.settings_lines)
            )

    def note_gap(self, problem: str, remedy: str, severity: Severity = "error") -> None:
        self.findings.append(
            Finding(severity, "input", "", self._place, problem.rstrip("."), remedy)
        )

    def _filled(self, value: Any, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            raise UsageError(f"the inputs are nested over {_DEEPEST} deep; flatten them")
        if isinstance(value, dict):
            return {key: self._filled(member, depth + 1) for key, member in value.items()}
        if isinstance(value, list):
            return [self._filled(member, depth + 1) for member in value]
        has_one = isinstance(value, str) and "{{" in value
        return filled(value, self._settings.placeholders) if has_one else value

    def _template(self) -> dict[str, Parameter]:
        return {
            key.removeprefix(self._prefix): Parameter(
                " ".join(str(entry.get("description", "")).split()), bool(entry.get("optional"))
            )
            for template in _templates_beside(self._entry)
            for key, entry in template.items()
            if isinstance(entry, dict)
        }


def is_uri(text: str) -> bool:
    return bool(_URI.match(text))


def _describes_a_parameter(value: object) -> bool:
    return isinstance(value, dict) and "description" in value and value.keys() <= _TEMPLATE_KEYS


def _templates_beside(entry: Path) -> Iterator[Mapping[str, object]]:
    for name in ("parameter-template.json", f"{entry.stem}_params_def.json"):
        with contextlib.suppress(UsageError):  # it only adds to what the workflow says
            yield read_object(str(entry.parent / name), "the template")
    for description in descriptions_in(entry.parent):
        if isinstance(template := description.get("parameterTemplate"), dict):
            yield template

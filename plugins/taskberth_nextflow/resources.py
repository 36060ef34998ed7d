"""A process's directives as profiles, with HealthOmics' units and rounding for Nextflow."""

import contextlib
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from taskberth.plugin_api import (
    MIB,
    Certainty,
    Finding,
    Place,
    TaskRequest,
    did_you_mean,
    errors_in,
    rules,
)
from taskberth_nextflow.docker_options import gpus_asked_for
from taskberth_nextflow.messages import Process, Request

_GB = 1024 * MIB  # Nextflow's
_CPUS = "cpus"
_KEYS = (rules.TYPE, rules.COUNT, _CPUS, rules.MEMORY, rules.WAIT, rules.MAX_CPU, rules.MAX_MEMORY)
_EXAMPLE = f"[{rules.TYPE}: 'nvidia-l4', {rules.COUNT}: 1]"


def task_requests(
    processes: Sequence[Process], local_types: Collection[str], healthomics: bool = False
) -> list[TaskRequest]:
    requests = []
    for process in processes:
        name, place = task_name(process.name), place_of(process)
        reading = rules.Reading(None, [])
        if process.request:
            reading = ResourceReader(name, place, local_types, healthomics).read(process.request)
        certainty: Certainty = "scattered" if process.has_inputs else "always"
        request = TaskRequest(
            task=name,
            call=process.name,
            place=place,
            certainty="conditional" if process.may_be_skipped else certainty,
            profiles=reading.profiles,
            findings=reading.findings,
            image=process.image,
        )
        requests.append(request)
    return requests


def task_name(process: str) -> str:
    """Without the workflows that call it."""
    return process.rpartition(":")[2]


def place_of(process: Process) -> Place:
    """Nextflow keeps no line numbers. One included under another name gets line 1."""
    opening = re.compile(rf"\s*process\s+{re.escape(task_name(process.name))}\b")
    with contextlib.suppress(OSError), open(process.file, errors="replace") as lines:
        return Place(process.file, next((n for n, s in enumerate(lines, 1) if opening.match(s)), 1))
    return Place(process.file, 1)


class ResourceReader:
    """Use a new instance for each request."""

    def __init__(
        self, task: str, place: Place, local_types: Collection[str], healthomics: bool = False
    ) -> None:
        self._task, self._place = task, place
        self._rules = rules.Rules(task, local_types, healthomics)
        self._findings: list[Finding] = []

    def read(self, request: Request) -> rules.Reading:
        reading = self._read_plain(request) if request.order is None else self._read_order(request)
        findings = [*self._findings, *reading.findings]
        return rules.Reading(None if errors_in(findings) else reading.profiles, findings)

    def _read_plain(self, request: Request) -> rules.Reading:
        count = request.accelerator_count
        if count is None and not request.accelerator_type:
            count = gpus_asked_for(request.container_options)
        values = {
            rules.TYPE: request.accelerator_type,
            rules.COUNT: count,
            rules.CPU: request.cpus,
            rules.MEMORY: request.memory_bytes,
            rules.WAIT: request.wait_minutes,
            rules.MAX_CPU: request.max_cpus,
            rules.MAX_MEMORY: request.max_memory,
        }
        if not self._convert_size(values, rules.MAX_MEMORY):
            return rules.Reading(None, [])
        return self._rules.read_plain(self._place, self._fields(values), None)

    def _read_order(self, request: Request) -> rules.Reading:
        ignored = {
            "accelerator": request.accelerator_count or request.accelerator_type,
            rules.WAIT: request.wait_minutes,
        }
        if request.max_cpus is not None or request.max_memory is not None:
            problem = f"{rules.MAX_CPU} or {rules.MAX_MEMORY} is set beside {rules.ORDER}"
            self._error("search", problem, "Move it into a GPU profile")
        for name in filter(ignored.get, ignored):
            problem = f"{name} is ignored beside {rules.ORDER}"
            self._findings.append(
                Finding("warning", "1", self._task, self._place, problem, "Remove it")
            )
        if not isinstance(request.order, list):
            self._error("2", f"{rules.ORDER} is not a list", f"Write it like [{_EXAMPLE}]")
            return rules.Reading(None, [])
        drafts = [rules.Draft(self._place, self._profile(each, request)) for each in request.order]
        return self._rules.read_order(self._place, drafts, ())

    def _profile(self, written: object, request: Request) -> list[rules.Field] | rules.Unknown:
        """Unknown after an error, so that the rules add none of their own, worded for WDL."""
        if not isinstance(written, dict):
            return self._error("11", "a profile is not a map", f"Write it like {_EXAMPLE}")
        values = {key: value for key, value in written.items() if value is not None}
        if not values:
            remedy = "Give it a field, such as cpus: 1, or remove it"
            return self._error("5", "a profile is empty", remedy)
        for key in values:
            if key not in _KEYS:
                problem = f"a profile has no field {key}{did_you_mean(key, _KEYS)}"
                return self._error("10", problem, f"Use only {', '.join(_KEYS)}")
        cpus = values.pop(_CPUS, request.cpus)
        try:
            values[rules.CPU] = None if cpus is None else _whole_cpus(cpus)
        except ValueError:
            return self._error("11", f"cpus cannot be {_shown(cpus)}", "Use a number, such as 8")
        if request.memory_bytes is not None:
            values.setdefault(rules.MEMORY, {"bytes": request.memory_bytes})
        if all(self._convert_size(values, name) for name in (rules.MEMORY, rules.MAX_MEMORY)):
            return self._fields(values)
        return rules.Unknown()

    def _convert_size(self, values: dict[str, Any], name: str) -> bool:
        """Down to whole GB. False after an error."""
        match values.get(name):
            case {"bytes": int(size)}:
                values[name] = f"{max(1, size // _GB)} GiB"
            case None:
                pass
            case other:
                remedy = "Use one of Nextflow's units, B to TB, as in '24 GB' or 24.GB"
                self._error("11", f"{name} cannot be {_shown(other)}", remedy)
                return False
        return True

    def _fields(self, values: dict[str, Any]) -> list[rules.Field]:
        return [rules.Field(name, value, self._place) for name, value in values.items()]

    def _error(self, rule: str, problem: str, remedy: str) -> rules.Unknown:
        self._findings.append(Finding("error", rule, self._task, self._place, problem, remedy))
        return rules.Unknown()


def _whole_cpus(written: object) -> int:
    number = float(str(written))
    if not 0 <= number < 2**31:
        raise ValueError
    return max(1, math.trunc(number))


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()[:80]

"""The [tasks."PATTERN"] tables, which change what a pipeline's tasks ask for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from taskberth.errors import UsageError, did_you_mean
from taskberth.profiles.profile import Profile
from taskberth.settings.values import convert, parse_with, switch, whole_number
from taskberth.units import parse_mib
lazy from taskberth.profiles import rules
lazy from taskberth.profiles.findings import Place, errors_in

_PARSERS: dict[str, Callable[[str], object]] = {
    "gpus": whole_number(0, 1024),
    "gpu_type": str.lower,
    "cpus": whole_number(1),
    "memory": parse_mib,
    "gpu_memory": parse_mib,
    "writable_inputs": switch,
}


class TaskSettings(msgspec.Struct, frozen=True):
    """None leaves the task's own."""

    fallback: tuple[Profile, ...] | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    cpus: int | None = None
    memory: int | None = None
    gpu_memory: int | None = None
    writable_inputs: bool | None = None

    def applied_to(self, profiles: Sequence[Profile]) -> tuple[Profile, ...]:
        changed = [self._changed(profile) for profile in self.fallback or profiles]
        # With no cards every profile is a CPU profile, and the last is the one meant for that.
        return (changed[-1],) if self.gpus == 0 else tuple(dict.fromkeys(changed))

    def _changed(self, profile: Profile) -> Profile:
        changes: dict[str, Any] = {"cpus": self.cpus or profile.cpus}
        if self.memory:
            changes |= {"memory_mib": self.memory, "limits_memory": True, "max_memory_mib": None}
        if self.gpus == 0:
            changes |= {"gpu_type": None, "gpu_count": 0, "wait_seconds": None}
        elif profile.gpu_type:
            changes["gpu_type"] = self.gpu_type or profile.gpu_type
            changes["gpu_count"] = self.gpus or profile.gpu_count
        return msgspec.structs.replace(profile, **changes)


def read_task_table(table: Mapping[str, object], source: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        if key == "fallback":
            values[key] = _read_fallback(value, f"{source} {key}")
        elif key in _PARSERS:
            values[key] = parse_with(_PARSERS[key], value, f"{source} {key}")
        else:
            known = TaskSettings.__struct_fields__
            raise UsageError(
                f"{source} {key}: unknown setting{did_you_mean(key, known)}; "
                f"a task takes {', '.join(known)}"
            )
    return values


def _read_fallback(value: object, source: str) -> tuple[Profile, ...]:
    """By HealthOmics' rules, except that any type may be named, as it never leaves this machine."""
    tables = convert(value, list[dict[str, str | int | float | bool]], source)
    place = Place(source, 0)
    drafts = [
        rules.Draft(place, [rules.Field(name, each, place) for name, each in table.items()])
        for table in tables
    ]
    named = {name.strip() for t in tables for name in str(t.get(rules.TYPE, "")).split(",")}
    reading = rules.Rules("", named - {"", "cpu"}).read_order(place, drafts, ())
    if reading.profiles is None:
        errors = errors_in(reading.findings)
        raise UsageError("\n".join(f"{source}: {e.problem}. {e.remedy}" for e in errors))
    return reading.profiles

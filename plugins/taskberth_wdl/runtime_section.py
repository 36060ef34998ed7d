"""Reads a task's runtime section for the executor's rules, before a run and as the task starts."""

import os
from collections.abc import Callable, Collection, Mapping

import msgspec
from WDL import Error, Expr, Tree, Type, Value
from WDL.runtime.config import Loader

from taskberth.plugin_api import (
    MIB,
    Finding,
    Place,
    Profile,
    RulesBroken,
    did_you_mean,
    errors_in,
    parse_bytes,
    parse_seconds,
    rules,
)
from taskberth_wdl.miniwdl_private import Evaluated

TIMEOUT = "omicsTimeout"
_ALIASES = {"gpuType": rules.TYPE, "gpuCount": rules.COUNT}
CODES_ALIAS = "continueOnReturnCode"
# They choose a cloud's machines and disks, which means nothing here.
_OTHER_CLOUDS = (
    *("awsBatchRetryAttempts", "backend", "bootDiskSizeGb", "cpuPlatform", "disk", "disks"),
    *("maxCpu", "maxMemory", "noAddress", "nvidiaDriverVersion", "queueArn", "shortTask", "zones"),
    *("cacheable", "mem", "runtime_minutes"),
)
OUR_KEYS = frozenset(
    [*rules.FIELDS, *_ALIASES, rules.ORDER, TIMEOUT, "gpu", CODES_ALIAS, *_OTHER_CLOUDS]
)

# An expression's value, or None if only the run will tell.
Evaluate = Callable[[Expr.Base], Value.Base | None]

_KINDS: dict[type, type] = {Type.String: str, Type.Int: int, Type.Float: float, Type.Boolean: bool}


class Section:
    """A task's own runtime keys, with those that its inputs replace."""

    def __init__(
        self, task: Tree.Task, overrides: Mapping[str, Value.Base], evaluate: Evaluate
    ) -> None:
        self._task, self._overrides, self._evaluate = task, overrides, evaluate
        self.keys = [*{**task.runtime, **overrides}]

    def read(self, reader: rules.Rules) -> rules.Reading:
        if rules.ORDER in self.keys:
            # An order given as an input replaces the task's own sizes.
            beside = self._overrides if rules.ORDER in self._overrides else self.keys
            top_level = [self._field(key, key) for key in beside if key in rules.FIELDS]
            return reader.read_order(self.place(rules.ORDER), self._drafts(), top_level)
        named = {_ALIASES[key]: key for key in self.keys if key in _ALIASES}
        named |= {key: key for key in self.keys if key in rules.FIELDS}
        fields = [self._field(name, key) for name, key in named.items()]
        gpu = self._field("gpu", "gpu") if "gpu" in self.keys else None
        return reader.read_plain(self.place(), fields, gpu)

    def timeout(self) -> tuple[float | None, list[Finding]]:
        """HealthOmics counts it in whole minutes, and at least one."""
        value = self._field(TIMEOUT, TIMEOUT).value if TIMEOUT in self.keys else None
        if value is None or isinstance(value, rules.Unknown):
            return None, []
        try:
            return 60.0 * max(1, parse_seconds(str(value)) // 60), []
        except ValueError:
            problem, remedy = (
                f"{TIMEOUT} cannot be {value!r}",
                'Use seconds, or a time like "2h15m"',
            )
            return None, [
                Finding("error", "timeout", self._task.name, self.place(TIMEOUT), problem, remedy)
            ]

    def misspelt_keys(self) -> list[Finding]:
        """miniwdl would pass over one, and the task would get no GPU."""
        findings = []
        for key in self.keys:
            is_like_ours = key.lower().startswith(("omics", "accel", "gpu"))
            if is_like_ours and key not in OUR_KEYS and (nearest := did_you_mean(key, OUR_KEYS)):
                problem, place = f"the runtime key {key} is ignored{nearest}", self.place(key)
                findings.append(
                    Finding("warning", "key", self._task.name, place, problem, "Correct its name")
                )
        return findings

    def image(self) -> str | None:
        key = next((key for key in ("container", "docker") if key in self.keys), None)
        value = key and (self._overrides.get(key) or self._evaluate(self._task.runtime[key]))
        if isinstance(value, Value.Array) and value.value:
            value = value.value[0]
        return value.value if isinstance(value, Value.String) else None

    def place(self, key: str = "") -> Place:
        return place_of(self._task.runtime.get(key, self._task))

    def _field(self, name: str, key: str) -> rules.Field:
        if key in self._overrides:
            return rules.Field(name, _plain(self._overrides[key]), self.place(key))
        return rules.Field(name, self._value(self._task.runtime[key]), self.place(key))

    def _value(self, expr: Expr.Base) -> object:
        if (value := self._evaluate(expr)) is not None:
            return _plain(value)
        kind = None if isinstance(expr.type, Type.Any) else _KINDS.get(type(expr.type), object)
        return rules.Unknown(kind, expr.type.optional)

    def _drafts(self) -> list[rules.Draft] | rules.Unknown | None:
        if rules.ORDER in self._overrides:
            return _drafts_of_value(self._overrides[rules.ORDER], self.place(rules.ORDER))
        return self._drafts_of(self._task.runtime[rules.ORDER])

    def _drafts_of(self, expr: Expr.Base) -> list[rules.Draft] | rules.Unknown | None:
        if isinstance(expr, Expr.Array):
            return [self._draft(item) for item in expr.items]
        if isinstance(expr, Expr.IfThenElse) and (condition := self._evaluate(expr.condition)):
            return self._drafts_of(expr.consequent if condition.value else expr.alternative)
        if isinstance(expr, Expr.Map | Expr.Struct):
            return None
        if (value := self._evaluate(expr)) is not None:
            return _drafts_of_value(value, place_of(expr))
        return rules.Unknown() if isinstance(expr.type, Type.Array | Type.Any) else None

    def _draft(self, expr: Expr.Base) -> rules.Draft:
        """Each value is evaluated alone: in the whole list, miniwdl would turn 32 into "32"."""
        place = place_of(expr)
        if isinstance(expr, Expr.Struct):
            members = expr.members.items()
            return rules.Draft(place, [self._member(name, value, False) for name, value in members])
        if isinstance(expr, Expr.Map):
            fields = []
            for key, value in expr.items:
                name = self._evaluate(key) if isinstance(key, Expr.String) else None
                if isinstance(key, Expr.String) and name is None:
                    return rules.Draft(place, rules.Unknown())
                fields.append(self._member(name.value if name else str(key), value, bool(name)))
            return rules.Draft(place, fields)
        known = self._evaluate(expr)
        return (
            rules.Draft(place, rules.Unknown()) if known is None else _draft_of_value(known, place)
        )

    def _member(self, name: str, expr: Expr.Base, quoted: bool) -> rules.Field:
        return rules.Field(name, self._value(expr), place_of(expr), quoted)


def place_of(node: Error.SourceNode) -> Place:
    return Place(node.pos.abspath.removeprefix(f"{os.getcwd()}/"), node.pos.line)


def _drafts_of_value(value: Value.Base, place: Place) -> list[rules.Draft] | None:
    if not isinstance(value, Value.Array):
        return None
    return [_draft_of_value(item, place) for item in value.value]


def _draft_of_value(value: Value.Base, place: Place) -> rules.Draft:
    if isinstance(value, Value.Map):
        return rules.Draft(
            place, [rules.Field(str(k.value), _plain(v), place) for k, v in value.value]
        )
    if isinstance(value, Value.Struct):
        return rules.Draft(
            place, [rules.Field(k, _plain(v), place) for k, v in value.value.items()]
        )
    return rules.Draft(place, None)


def _plain(value: Value.Base) -> object:
    return value.value if isinstance(value.value, str | int | float | None) else [str(value)]


def _section_now(evaluated: Evaluated, values: Mapping[str, Value.Base]) -> Section:
    """miniwdl's configured defaults count as overrides, except beside a fallback order."""
    task = evaluated.task
    defaults = set() if rules.ORDER in values else values.keys() - task.runtime.keys()
    overrides = {key: values[key] for key in (*evaluated.overrides, *defaults) if key in values}
    if rules.ORDER in values and rules.ORDER not in task.runtime:
        overrides[rules.ORDER] = values[rules.ORDER]
    whole = {id(expr): values[key] for key, expr in task.runtime.items() if key in values}
    return Section(
        task,
        overrides,
        lambda expr: whole.get(id(expr)) or expr.eval(evaluated.env, evaluated.stdlib),
    )


def read_now(
    evaluated: Evaluated,
    values: Mapping[str, Value.Base],
    cfg: Loader,
    local_types: Collection[str],
) -> tuple[tuple[Profile, ...], float | None, list[Finding]]:
    """A starting task's profiles, its time limit, and warnings. Raises RulesBroken."""
    section = _section_now(evaluated, values)
    reading = section.read(rules.Rules(evaluated.task.name, local_types))
    timeout, findings = section.timeout()
    findings += reading.findings
    if reading.profiles is None or errors_in(findings):
        raise RulesBroken(errors_in(findings))
    return tuple(_capped(profile, cfg) for profile in reading.profiles), timeout, findings


def _capped(profile: Profile, cfg: Loader) -> Profile:
    """By miniwdl's own --runtime-cpu-max and --runtime-memory-max, where the user has set them."""
    cpus, memory = cfg["task_runtime"].get_int("cpu_max"), cfg["task_runtime"]["memory_max"]
    mib = 0 if memory in ("0", "-1") else max(1, parse_bytes(memory) // MIB)
    return msgspec.structs.replace(
        profile,
        cpus=min(profile.cpus, cpus) if cpus > 0 else profile.cpus,
        memory_mib=min(profile.memory_mib, mib or profile.memory_mib),
    )

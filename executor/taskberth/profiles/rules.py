"""HealthOmics' rules for resource requests, applied to what an engine read from a task.

The same code serves before a run, when some values are still unknown, and as each task starts.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from taskberth.errors import did_you_mean
from taskberth.profiles.accelerators import ANY_GPU, HEALTHOMICS_TYPES, default_wait_minutes
from taskberth.profiles.findings import Finding, Place, Severity, errors_in
from taskberth.profiles.profile import Profile
from taskberth.units import MIB_PER_GIB, parse_bytes, whole_mib

ORDER = "omicsResourceFallbackOrder"
TYPE, COUNT, WAIT = "acceleratorType", "acceleratorCount", "omicsResourceWaitTimeoutInMin"
CPU, MEMORY = "cpu", "memory"
MAX_CPU, MAX_MEMORY = "omicsMaxCpu", "omicsMaxMemory"  # of an expanded search

MAX_PROFILES = 10
AWS_MAX_CPUS, AWS_MAX_MEMORY_GIB, AWS_MAX_GPUS = 192, 1536, 4
AWS_LONGEST_SEARCH_MINUTES = 10080

# Each field's types, and how to say so.
FIELDS: dict[str, tuple[tuple[type, ...], str]] = {
    TYPE: ((str,), 'a string, such as "nvidia-l4"'),
    COUNT: ((int,), "a whole number without quotes, such as 1"),
    CPU: ((int, float), "a number without quotes, such as 8"),
    MEMORY: ((str,), 'a string with a unit, such as "16 GiB"'),
    WAIT: ((int,), "a whole number of minutes without quotes, such as 45"),
    MAX_CPU: ((int,), "a whole number without quotes, such as 16"),
    MAX_MEMORY: ((str,), 'a string with a unit, such as "64 GiB"'),
}
_EXAMPLE = f'{{"{TYPE}": "nvidia-l4", "{COUNT}": 1}}'


class Unknown(msgspec.Struct, frozen=True):
    """A value that only the run will tell."""

    kind: type | None = None  # its type, if that much is known
    optional: bool = False  # it may turn out to be absent


class Field(msgspec.Struct, frozen=True):
    name: str
    value: object
    place: Place
    quoted: bool = True


class Draft(msgspec.Struct, frozen=True):
    """A profile as written."""

    place: Place
    fields: Sequence[Field] | Unknown | None  # None: the entry is not a map


class Reading(msgspec.Struct, frozen=True):
    profiles: tuple[Profile, ...] | None  # None after an error, or while values are unknown
    findings: list[Finding]


class Rules:
    """Reads one task's request. Use a new instance for each."""

    def __init__(
        self, task: str, local_types: Collection[str] = (), healthomics: bool = False
    ) -> None:
        self._task = task
        self._local_types = () if healthomics else local_types
        self._healthomics = healthomics
        self._findings: list[Finding] = []
        self._all_known = True

    def read_order(
        self, place: Place, drafts: Sequence[Draft] | Unknown | None, top_level: Sequence[Field]
    ) -> Reading:
        """`drafts` is None if the directive's value is not a list."""
        for field in top_level:
            problem = f"{field.name} stands beside {ORDER}"
            self._add("1", field.place, problem, "Move it into the profiles that need it")
        if isinstance(drafts, Unknown):
            return Reading(None, self._findings)
        if drafts is None:
            self._add("2", place, f"{ORDER} is not a list", f"Write it like [{_EXAMPLE}]")
        elif not drafts:
            self._add("3", place, f"{ORDER} is empty", "Add a profile, or remove the directive")
        elif len(drafts) > MAX_PROFILES:
            problem = f"{ORDER} has {len(drafts)} profiles"
            self._add("13", place, problem, f"Keep at most {MAX_PROFILES}")
        drafts = drafts or ()
        profiles = [self._read_profile(draft) for draft in drafts]
        self._check_cpu_profiles(drafts)
        self._check_duplicates(drafts, profiles)
        return self._reading(profiles)

    def read_plain(self, place: Place, fields: Sequence[Field], gpu: Field | None) -> Reading:
        """A task with no fallback order. These follow WDL, where `cpu: "4"` is fine."""
        values = self._values([_coerced(field) for field in fields], strict=False)
        gpu_type, count = values.get(TYPE), values.get(COUNT)
        given = {field.name: field for field in fields if field.value is not None}
        if (is_search := _is_search(given)) and COUNT not in given:
            self._add("search", place, f"an expanded search has no {COUNT}", "Give one")
        if gpu_type and (self._healthomics or is_search):
            self._check_types(given[TYPE])
        if is_search and WAIT in values:
            self._check_wait(given[WAIT], gpu_type, is_cpu=False)
        if gpu and isinstance(gpu.value, Unknown):
            self._all_known = False
        elif gpu and not isinstance(gpu.value, bool | None):
            remedy = f"Use true or false; a number of cards goes in {COUNT}"
            self._add("11", gpu.place, "gpu is not a Boolean", remedy)
        if count is None:
            count = 1 if gpu_type or (gpu and gpu.value) else 0
        profile = Profile.plain(
            (gpu_type or ANY_GPU) if count else None,
            count,
            values.get(CPU),
            values.get(MEMORY),
            values.get(WAIT),
        )
        self._check_aws_caps(place, profile)
        if COUNT in given and isinstance(given[COUNT].value, Unknown):
            return self._reading([])
        return self._reading([self._bounded(place, profile, values) if COUNT in given else profile])

    def _reading(self, profiles: Sequence[Profile | None]) -> Reading:
        usable = self._all_known and not errors_in(self._findings)
        return Reading(tuple(filter(None, profiles)) if usable else None, self._findings)

    def _read_profile(self, draft: Draft) -> Profile | None:
        if isinstance(draft.fields, Unknown):
            self._all_known = False
            return None
        if draft.fields is None:
            self._add("11", draft.place, "a profile is not a map", f"Write it like {_EXAMPLE}")
            return None
        fields = [field for field in draft.fields if field.value is not None]
        if not fields:
            remedy = 'Give it a field, such as "cpu": 1, or remove it'
            self._add("5", draft.place, "a profile is empty", remedy)
            return None
        errors_before = len(errors_in(self._findings))
        self._check_keys(draft.place, fields)
        values = self._values([field for field in fields if field.name in FIELDS], strict=True)
        for field in fields:
            if field.name == TYPE and TYPE in values:
                self._check_types(field)
            elif field.name == WAIT and WAIT in values:
                self._check_wait(field, values.get(TYPE), _is_cpu_profile(draft))
        if len(errors_in(self._findings)) > errors_before or len(values) < len(fields):
            return None
        profile = Profile.listed(
            values.get(TYPE),
            values.get(COUNT, 0),
            values.get(CPU),
            values.get(MEMORY),
            values.get(WAIT),
        )
        self._check_aws_caps(draft.place, profile)
        return self._bounded(draft.place, profile, values)

    def _bounded(self, place: Place, profile: Profile, values: Mapping[str, Any]) -> Profile:
        """Checks an expanded search's maximums. The task gets its minimums."""
        for least, most in ((CPU, MAX_CPU), (MEMORY, MAX_MEMORY)):
            if most in values and not profile.gpu_type:
                remedy = f"Remove it, or give {TYPE} and a count of 1 or more"
                self._add("search", place, f"{most} stands in a request for no GPU", remedy)
            elif values.get(most, math.inf) < values.get(least, 0):
                self._add("search", place, f"{most} is less than {least}", "Raise it")
        if values.get(MAX_CPU, math.inf) < profile.cpus:  # as a default may be
            profile = msgspec.structs.replace(profile, cpus=max(1, values[MAX_CPU]))
        if MAX_MEMORY not in values:
            return profile
        most_mib = whole_mib(values[MAX_MEMORY])
        memory_mib = max(MIB_PER_GIB, min(profile.memory_mib, most_mib))
        return msgspec.structs.replace(profile, memory_mib=memory_mib, max_memory_mib=most_mib)

    def _check_keys(self, place: Place, fields: Sequence[Field]) -> None:
        names = [field.name for field in fields]
        for field in fields:
            if not field.quoted:
                remedy = f'Write "{field.name}", in a plain {{...}} map'
                self._add("4", field.place, f"the key {field.name} has no quotes", remedy)
            if field.name not in FIELDS:
                problem = f"a profile has no field {field.name}{did_you_mean(field.name, FIELDS)}"
                remedy = f"Use only {', '.join(FIELDS)}; other keys go beside {ORDER}"
                self._add("10", field.place, problem, remedy)
        for name in FIELDS:
            if names.count(name) > 1:
                self._add("10", place, f"a profile gives {name} twice", "Keep one")
        pair = [field for field in fields if field.name in (TYPE, COUNT)]
        if len(pair) == 1 and not _may_be_absent(pair[0]):
            given, missing = (TYPE, COUNT) if pair[0].name == TYPE else (COUNT, TYPE)
            remedy = "Give both for a GPU profile, or neither for a CPU profile"
            self._add("6", place, f"a profile has {given} but no {missing}", remedy)

    def _values(self, fields: Sequence[Field], strict: bool) -> dict[str, Any]:
        """The usable values by name, with memory in bytes."""
        values: dict[str, Any] = {}
        for field in fields:
            kinds, wanted = FIELDS[field.name]
            value = field.value
            if isinstance(value, Unknown):
                self._all_known = False
                if strict and value.kind not in (None, *kinds):
                    self._add(
                        "11", field.place, f"{field.name} has the wrong type", f"Use {wanted}"
                    )
            elif value is not None:
                try:
                    values[field.name] = _checked(field.name, value, strict)
                except ValueError:
                    problem = f"{field.name} cannot be {msgspec.json.encode(value).decode()[:80]}"
                    self._add("11", field.place, problem, f"Use {wanted}")
        return values

    def _check_types(self, field: Field) -> None:
        names = [name.strip() for name in str(field.value).split(",")]
        if len(names) > 1 and "" in names:
            self._add("search", field.place, f"{TYPE} has an empty entry", "Remove the comma")
            return
        for name in dict.fromkeys(names):
            self._check_type(field, name)
            if names.count(name) > 1:
                self._add("search", field.place, f"{name} is listed twice", "Keep one", "warning")

    def _check_type(self, field: Field, name: str) -> None:
        if name in HEALTHOMICS_TYPES:
            return
        if name in self._local_types:
            problem = f"{name} is a type from this machine's settings"
            self._add("portability", field.place, problem, "HealthOmics will reject it", "warning")
        elif name.lower() in ("", "cpu"):
            remedy = f"For a CPU profile, leave out {TYPE} and {COUNT}"
            self._add("7", field.place, f'{TYPE} cannot be "{name}"', remedy)
        else:
            known = (*HEALTHOMICS_TYPES, *self._local_types)
            problem = f'"{name[:80]}" is not an accelerator type{did_you_mean(name, known)}'
            self._add("7", field.place, problem, f"Use one of {', '.join(known)}")

    def _check_wait(self, field: Field, gpu_type: str | None, is_cpu: bool) -> None:
        least, most = default_wait_minutes(gpu_type or ""), AWS_LONGEST_SEARCH_MINUTES
        if is_cpu:
            problem = "a CPU profile waits without limit, so its wait has no effect"
            self._add("8", field.place, problem, f"Remove {WAIT}", "warning")
        elif isinstance(field.value, int) and field.value < least:
            problem = f"a wait of {field.value} min is below HealthOmics' minimum of {least}"
            remedy = f"Use {least} or more there; here it holds as written"
            self._add("8", field.place, problem, remedy, "warning")
        elif isinstance(field.value, int) and "," in (gpu_type or "") and field.value > most:
            problem = f"HealthOmics searches for {most} min at most"
            self._add("8", field.place, problem, "Here the wait holds as written", "warning")

    def _check_cpu_profiles(self, drafts: Sequence[Draft]) -> None:
        cpu_drafts = [draft for draft in drafts if _is_cpu_profile(draft)]
        for draft in cpu_drafts[1:]:
            self._add("12", draft.place, "there is more than one CPU profile", "Keep one, the last")
        if cpu_drafts and cpu_drafts[-1] is not drafts[-1]:
            problem = "the CPU profile is not last, so those after it would never be tried"
            self._add("cpu-last", cpu_drafts[-1].place, problem, "Move it to the end")

    def _check_duplicates(
        self, drafts: Sequence[Draft], profiles: Sequence[Profile | None]
    ) -> None:
        first_at: dict[Profile, int] = {}
        for number, (draft, profile) in enumerate(zip(drafts, profiles, strict=True), 1):
            if profile and profile.gpu_type:
                bare = msgspec.structs.replace(profile, wait_seconds=None)
                if (first := first_at.setdefault(bare, number)) != number:
                    problem = f"profile {number} repeats profile {first}"
                    remedy = "Remove it, and lengthen the first one's wait"
                    self._add("9", draft.place, problem, remedy, "warning")

    def _check_aws_caps(self, place: Place, profile: Profile) -> None:
        for amount, cap, unit in (
            (profile.cpus, AWS_MAX_CPUS, "cores"),
            (profile.memory_mib / MIB_PER_GIB, AWS_MAX_MEMORY_GIB, "GiB"),
            (profile.gpu_count, AWS_MAX_GPUS, "GPUs"),
        ):
            if self._healthomics and amount > cap:
                problem = f"{amount:g} {unit} is more than HealthOmics offers"
                self._add("aws-size", place, problem, f"Ask for at most {cap}")

    def _add(
        self, rule: str, place: Place, problem: str, remedy: str, severity: Severity = "error"
    ) -> None:
        self._findings.append(Finding(severity, rule, self._task, place, problem, remedy))


def _checked(name: str, value: Any, strict: bool) -> object:
    """Raises ValueError for a wrong type or a value out of range."""
    if type(value) not in FIELDS[name][0]:
        raise ValueError
    if name in (MEMORY, MAX_MEMORY):
        return parse_bytes(value)
    if name != TYPE and not (strict and name == COUNT) <= value < 2**31:
        raise ValueError
    return value


def _coerced(field: Field) -> Field:
    value = field.value
    if field.name in (MEMORY, MAX_MEMORY) and type(value) in (int, float):
        value = f"{value:.0f}"
    elif field.name in (CPU, MAX_CPU, COUNT, WAIT) and isinstance(value, str):
        try:
            number = float(value)
            value = number if field.name == CPU else math.ceil(number)
        except ValueError, OverflowError:
            pass  # left as text, and reported as the wrong type
    return msgspec.structs.replace(field, value=value)


def _is_search(given: Mapping[str, Field]) -> bool:
    has_list = TYPE in given and isinstance(types := given[TYPE].value, str) and "," in types
    maximums = (given[name] for name in (MAX_CPU, MAX_MEMORY) if name in given)
    return has_list or not all(map(_may_be_absent, maximums))


def _may_be_absent(field: Field) -> bool:
    return isinstance(field.value, Unknown) and field.value.optional


def _is_cpu_profile(draft: Draft) -> bool:
    if not isinstance(draft.fields, Sequence):
        return False
    names = {field.name for field in draft.fields if field.value is not None}
    return bool(names) and names <= FIELDS.keys() - {TYPE, COUNT}

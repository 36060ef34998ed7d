"""Reads what a tool asks for, both before a run and as each job starts."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec
from cwltool.process import Process

from taskberth.plugin_api import MIB, CardNeeds, Finding, Place, Profile, Retries, errors_in, rules
from taskberth_cwl import names
from taskberth_cwl.documents import Document, is_expression, place_of, plain, requirement

# The value of an expression; before a run, rules.Unknown.
Evaluate = Callable[[Any], Any]

_SIZE_FIELDS = ("coresMin", "coresMax", "ramMin", "ramMax")
_LEAST_LIMIT_MIB = 1024
_MOST_CARDS_IN_A_RANGE = 16  # each count in the range becomes a profile
_VERSION = re.compile(r"(\d{1,3})(?:\.(\d{1,3}))?(?:\.\d+)?")
_SHM_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) ?([kmg]?)b?", re.IGNORECASE)
_SHM_UNITS = {"": 1, "k": 1024, "m": MIB, "g": 1024 * MIB}

# As in HealthOmics.
_OUT_OF_MEMORY_RETRIES = 3
_DEFAULT_GROWTH, _LEAST_GROWTH = 2.0, 1.5


class Resources(NamedTuple):
    profiles: tuple[Profile, ...] | None  # None after an error, or while values are unknown
    findings: list[Finding]
    memory_ceiling_mib: int | None
    shm_mib: int | None
    retries: Retries


class ResourceReader:
    """Use a new instance for each reading."""

    def __init__(
        self,
        tool: Process,
        task: str,
        evaluate: Evaluate,
        local_types: Collection[str],
        healthomics: bool = False,
    ) -> None:
        self._tool, self._task, self._evaluate = tool, task, evaluate
        self._new_rules = partial(rules.Rules, task, local_types, healthomics)
        self._healthomics = healthomics
        self._place = place_of(tool.tool)
        self._findings: list[Finding] = []
        self._all_known = True

    def read(self, strict_memory: bool = False) -> Resources:
        ceiling_mib = None
        self._warn_of_misnamed_orders()
        if self._tool.get_requirement(names.FALLBACK)[0]:
            profiles = self._read_order(requirement(self._tool, names.FALLBACK))
        else:
            sizes = requirement(self._tool, "ResourceRequirement")
            cores, _ = self._range(sizes, "cores")
            ram_mib, ram_max_mib = self._range(sizes, "ram")
            profiles = self._read_plain(cores, ram_mib, strict_memory and not ram_max_mib)
            ceiling_mib = max(_LEAST_LIMIT_MIB, math.ceil(ram_max_mib)) if ram_max_mib else None
        shm_mib, retries = self._read_shm_mib(), self._read_retries()
        findings = list(dict.fromkeys(self._findings))
        usable = self._all_known and not errors_in(findings)
        return Resources(profiles if usable else None, findings, ceiling_mib, shm_mib, retries)

    def _read_order(self, fallback: Document) -> tuple[Profile, ...]:
        place = self._at(fallback, rules.ORDER)
        if self._healthomics:
            problem = "HealthOmics has no fallback order for CWL"
            self._add("portability", place, problem, "It will not use these profiles", "warning")
        order = self._value(fallback.get(rules.ORDER))
        if isinstance(order, list):
            # What an expression gave may hold a user's text, which is not evaluated again.
            read = self._value if order is fallback[rules.ORDER] else _as_given
            order = [_draft(entry, place, read) for entry in order]
        elif not isinstance(order, rules.Unknown):
            order = None
        return self._profiles_of(self._new_rules().read_order(place, order, self._beside_order()))

    def _warn_of_misnamed_orders(self) -> None:
        """cwltool passes over a hint that it does not know, and the job would get no GPU."""
        hint: Any
        for hint in self._tool.hints:
            if rules.ORDER in hint and hint["class"] != names.FALLBACK:
                problem = f"{rules.ORDER} is ignored in the hint {hint['class']}"
                self._add("hint", self._at(hint), problem, f"Name it {names.FALLBACK}", "warning")

    def _beside_order(self) -> list[rules.Field]:
        """Only within one document: an order from outside replaces the tool's own request."""
        document = self._tool.tool
        own = [*document.get("hints", ()), *document.get("requirements", ())]
        if not any(entry["class"] == names.FALLBACK for entry in own):
            return []
        fields = []
        for entry in own:
            if entry["class"] == names.CUDA:
                fields.append(rules.Field("CUDARequirement", None, self._at(entry)))
            elif entry["class"] == "ResourceRequirement":
                given = [name for name in _SIZE_FIELDS if name in entry]
                fields += [rules.Field(name, None, self._at(entry, name)) for name in given]
        return fields

    def _read_plain(
        self, cores: float | None, ram_mib: float | None, limits_memory: bool
    ) -> tuple[Profile, ...]:
        def profile(gpu_type: str | None, count: int, place: Place) -> tuple[Profile, ...]:
            values = {
                rules.CPU: cores,
                rules.MEMORY: ram_mib and ram_mib * MIB,
                rules.TYPE: gpu_type,
                rules.COUNT: count,
            }
            fields = [rules.Field(name, value, place) for name, value in values.items()]
            # Booked as written, since `runtime.ram` shows it.
            return tuple(
                msgspec.structs.replace(
                    found,
                    memory_mib=math.ceil(ram_mib or found.memory_mib),
                    limits_memory=limits_memory,
                )
                for found in self._profiles_of(self._new_rules().read_plain(place, fields, None))
            )

        cuda, is_required = requirement(self._tool, names.CUDA), self._is_required(names.CUDA)
        on_cpu = () if is_required else profile(None, 0, self._place)
        if not cuda:
            return on_cpu
        least, most = self._range(cuda, "cudaDeviceCount")
        fewest = math.ceil(least or 1)
        counts = range(max(fewest, min(int(most or 0), _MOST_CARDS_IN_A_RANGE)), fewest - 1, -1)
        types, needs = self._read_cards(cuda)
        # The most cards that are free now. Only the last choice is worth a wait.
        on_gpu = [
            msgspec.structs.replace(found, card_needs=needs, wait_seconds=0.0)
            for count in counts
            for gpu_type in types
            for found in profile(gpu_type, count, self._at(cuda, "cudaComputeCapability"))
        ]
        if on_gpu:
            wait = None if is_required else Profile.listed(on_gpu[-1].gpu_type).wait_seconds
            on_gpu[-1] = msgspec.structs.replace(on_gpu[-1], wait_seconds=wait)
        return (*on_gpu, *on_cpu)

    def _read_cards(self, cuda: Document) -> tuple[list[str | None], CardNeeds | None]:
        """The accelerator types, where None is any card; and what the card must have."""
        given = cuda.get("cudaComputeCapability")
        listed = given if isinstance(given, list) else [] if given is None else [given]
        least_cuda = None
        if (version := cuda.get("cudaVersionMin")) is not None:
            least_cuda = self._version(version, self._at(cuda, "cudaVersionMin"), '"12.2"')
        types: list[str | None] = [None]
        needs = CardNeeds(least_cuda=least_cuda)
        if listed and all(isinstance(item, str) and item[:1].isalpha() for item in listed):
            types = list(dict.fromkeys(map(str, listed)))  # HealthOmics' meaning
        elif listed:
            place = self._at(cuda, "cudaComputeCapability")
            found = tuple(self._version(item, place, '"8.0" or a type') for item in listed)
            if isinstance(given, list):
                needs = msgspec.structs.replace(needs, capabilities=found)
            else:
                needs = msgspec.structs.replace(needs, least_capability=found[0])
        return types, None if needs == CardNeeds() else needs

    def _version(self, value: object, place: Place, example: str) -> tuple[int, int]:
        if found := _VERSION.fullmatch(str(value)):
            return int(found[1]), int(found[2] or 0)
        self._add("11", place, f"{str(value)[:80]!r} is not a version", f"Write it like {example}")
        return 0, 0

    def _read_shm_mib(self) -> int | None:
        shm = requirement(self._tool, names.SHM_SIZE)
        if (size := shm.get("shmSize")) is None:
            return None
        if (found := _SHM_SIZE.fullmatch(str(size))) and float(found[1]):
            return math.ceil(float(found[1]) * _SHM_UNITS[found[2].lower()] / MIB)
        problem = f"shmSize cannot be {str(size)[:80]!r}"
        self._add("11", self._at(shm, "shmSize"), problem, "Write it like 512m or 8g")
        return None

    def _read_retries(self) -> Retries:
        sizes = requirement(self._tool, "ResourceRequirement")
        if not isinstance(on_5xx := sizes.get(names.RETRY_ON_5XX, True), bool):
            place = self._at(sizes, names.RETRY_ON_5XX)
            self._add("11", place, f"{names.RETRY_ON_5XX} is not a Boolean", "Use true or false")
        on_oom = requirement(self._tool, names.OUT_OF_MEMORY_RETRY)
        growth = self._number(on_oom, "memoryRetryMultiplier")
        if growth is not None and growth <= 1:
            place = self._at(on_oom, "memoryRetryMultiplier")
            self._add("11", place, f"memoryRetryMultiplier is {growth:g}", "Use more than 1")
        return Retries(
            interruptions=Retries.USUAL_INTERRUPTIONS if on_5xx else 0,
            out_of_memory=_OUT_OF_MEMORY_RETRIES if on_oom else 0,
            memory_growth=max(_LEAST_GROWTH, growth or _DEFAULT_GROWTH),
            success_codes=tuple(self._tool.tool.get("successCodes", ())),
        )

    def _range(self, holder: Document, stem: str) -> tuple[float | None, float | None]:
        """A maximum alone is also the minimum. As in cwltool, 0 counts as not given."""
        least, most = self._number(holder, f"{stem}Min"), self._number(holder, f"{stem}Max")
        if least and most and most < least:
            problem = f"{stem}Max is less than {stem}Min"
            self._add("11", self._at(holder, f"{stem}Max"), problem, "Raise it, or remove it")
        return least or most or None, most or None

    def _number(self, holder: Document, key: str) -> float | None:
        value = self._value(holder.get(key))
        if isinstance(value, rules.Unknown):
            self._all_known = False
        elif type(value) in (int, float) and 0 <= value < 2**31:
            return float(value)
        elif value is not None:
            problem = f"{key} cannot be {str(value)[:80]!r}"
            self._add("11", self._at(holder, key), problem, "Use a number that is not negative")
        return None

    def _value(self, value: object) -> Any:
        return _as_given(self._evaluate(value) if is_expression(value) else value)

    def _profiles_of(self, reading: rules.Reading) -> tuple[Profile, ...]:
        self._findings += reading.findings
        self._all_known &= reading.profiles is not None
        return reading.profiles or ()

    def _is_required(self, name: str) -> bool:
        return bool(self._tool.get_requirement(name)[1])

    def _at(self, node: object, key: str | None = None) -> Place:
        return place_of(node, key, self._place)

    def _add(
        self,
        rule: str,
        place: Place,
        problem: str,
        remedy: str,
        severity: Literal["error", "warning"] = "error",
    ) -> None:
        self._findings.append(Finding(severity, rule, self._task, place, problem, remedy))


def _as_given(value: object) -> Any:
    """Lists and maps keep their line numbers."""
    return plain(value) if isinstance(value, int | float | str) else value


def _draft(entry: object, order_place: Place, read: Evaluate) -> rules.Draft:
    place = place_of(entry, otherwise=order_place)
    if not isinstance(entry, Mapping):
        return rules.Draft(place, None)
    fields = [rules.Field(str(k), read(v), place_of(entry, k, place)) for k, v in entry.items()]
    return rules.Draft(place, fields)

"""Folds an attempt's samples into its usage, in constant space. Pure."""

import os
from collections.abc import Collection, Mapping

from taskberth.runs.usage import CardUsage, Usage
from taskberth.runtimes.footprint import Totals
lazy from taskberth.machine.nvml import Activity
lazy from taskberth.usage.meters import Sample

# Over less, the kernel's clock ticks would show as bursts.
_CPU_WINDOW_SECONDS = 1.0
# NVML gives the load of up to the last second, which may be that of the card's previous holder.
_LOAD_LAG_SECONDS = 1.0


class _Series:
    """Each value stands for the time since the one before."""

    def __init__(self, begins: float = 0.0) -> None:
        self.peak: int | None = None
        self._begins = self._until = begins
        self._area = 0.0

    def add(self, age: float, value: int | None) -> None:
        if value is not None and age > self._until:
            self.peak = max(self.peak or 0, value)
            self._area += value * (age - self._until)
            self._until = age

    @property
    def mean(self) -> float | None:
        return None if self.peak is None else self._area / (self._until - self._begins)


class CardTally:
    def __init__(self, total_mib: int | None, shared: bool) -> None:
        self._total_mib, self._shared = total_mib, shared
        self._load, self._memory = _Series(_LOAD_LAG_SECONDS), _Series()

    def add(self, age: float, activity: Activity, own_pids: Collection[int]) -> None:
        if self._shared:
            self._memory.add(age, _own_mib(activity.mib_by_pid, own_pids))
        else:
            self._memory.add(age, activity.used_mib)
            self._load.add(age, activity.load_percent)

    def usage(self) -> CardUsage:
        mean = self._load.mean
        return CardUsage(
            mean_load_percent=None if mean is None else round(mean, 1),
            peak_load_percent=self._load.peak,
            peak_memory_mib=self._memory.peak,
            total_memory_mib=self._total_mib,
        )


def _own_mib(mib_by_pid: Mapping[int, int | None], own_pids: Collection[int]) -> int | None:
    """A task that is not listed may hide behind an MPS server, so that is not zero."""
    own = [mib for pid, mib in mib_by_pid.items() if pid in own_pids]
    # NVML's pids are the host's. Inside a container they are not ours, unless by chance.
    if not own or None in own or not all(os.path.exists(f"/proc/{pid}") for pid in mib_by_pid):
        return None
    return sum(filter(None, own))


class Tally:
    def __init__(self, cards: Mapping[str, CardTally]) -> None:
        self.cards = cards
        self._memory = _Series()
        self._cpu_seconds: float | None = None
        self._peak_cpus: float | None = None
        self._spike_bytes: int | None = None
        self._window: tuple[float, float] | None = None  # its first age and CPU time

    def add(self, age: float, sample: Sample) -> None:
        self._memory.add(age, sample.memory_bytes)
        self._spike_bytes = sample.spike_bytes or self._spike_bytes
        if sample.cpu_seconds is None:
            return
        self._cpu_seconds = used = max(self._cpu_seconds or 0, sample.cpu_seconds)
        began, before = self._window = self._window or (age, used)
        if age - began >= _CPU_WINDOW_SECONDS:
            self._peak_cpus = max(self._peak_cpus or 0, round((used - before) / (age - began), 2))
            self._window = age, used

    def finish(self, totals: Totals) -> None:
        self._cpu_seconds = max(self._cpu_seconds or 0, totals.cpu_seconds)
        self._spike_bytes = totals.largest_process_bytes

    def usage(self) -> Usage:
        cpu_seconds, mean = self._cpu_seconds, self._memory.mean
        return Usage(
            cpu_seconds=None if cpu_seconds is None else round(cpu_seconds, 3),
            peak_cpus=self._peak_cpus,
            peak_memory_bytes=self._memory.peak,
            mean_memory_bytes=None if mean is None else round(mean),
            spike_memory_bytes=self._spike_bytes,
            cards={uuid: card.usage() for uuid, card in self.cards.items()},
        )

"""What one attempt would have needed, by its figures. None where those do not tell."""

import math

from taskberth.reports.history import Attempt, most
from taskberth.units import GIB, MIB, MIB_PER_GIB

HEADROOM = 0.25
_CPU_NOISE = 0.1  # one busy thread reads as 1.03 cores


def cpus_needed(attempt: Attempt) -> int | None:
    """With no headroom, as cores are a weight and too few kill nothing."""
    peak = attempt.peak_cpus
    return None if peak is None else max(1, math.ceil(peak - _CPU_NOISE))


def memory_mib_needed(attempt: Attempt, headroom: float) -> int | None:
    peak = most(attempt.usage.peak_memory_bytes, attempt.usage.spike_memory_bytes)
    return None if peak is None else _in_whole_gib(peak, headroom)


def gpu_memory_mib_needed(attempt: Attempt, headroom: float) -> int | None:
    peak = attempt.gpu_memory_mib
    return None if peak is None else _in_whole_gib(peak * MIB, headroom)


def _in_whole_gib(size_bytes: float, headroom: float) -> int:
    return max(1, math.ceil(size_bytes * (1 + headroom) / GIB)) * MIB_PER_GIB

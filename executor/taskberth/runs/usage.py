"""What an attempt used. None is a reading that could not be had, and never stands for zero."""

from typing import Annotated

import msgspec

# Checked as a record is read, so that a damaged number costs its line and overflows no sum.
LARGEST = 2**53
Count = Annotated[int, msgspec.Meta(ge=0, le=LARGEST)]
Measure = Annotated[float, msgspec.Meta(ge=0, le=LARGEST)]


class CardUsage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """On a shared card the load is unknown, and the memory is that of the task's own processes."""

    mean_load_percent: Measure | None = None
    peak_load_percent: Measure | None = None
    peak_memory_mib: Count | None = None
    total_memory_mib: Count | None = None


class Usage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Memory is what the kernel could not have dropped, so files that it caches do not count."""

    cpu_seconds: Measure | None = None
    peak_cpus: Measure | None = None
    peak_memory_bytes: Count | None = None
    mean_memory_bytes: Count | None = None
    # From the kernel's high-water mark: covers spikes between samples, but may hold cached files.
    spike_memory_bytes: Count | None = None
    cards: dict[str, CardUsage] = {}  # by UUID

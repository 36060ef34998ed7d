"""What an attempt used. None is a reading that could not be had, and never stands for zero."""

import msgspec


class CardUsage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """On a shared card the load is unknown, and the memory is that of the task's own processes."""

    mean_load_percent: float | None = None
    peak_load_percent: float | None = None
    peak_memory_mib: int | None = None
    total_memory_mib: int | None = None


class Usage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Memory is what the kernel could not have dropped, so files that it caches do not count."""

    cpu_seconds: float | None = None
    peak_cpus: float | None = None
    peak_memory_bytes: int | None = None
    mean_memory_bytes: int | None = None
    # From the kernel's high-water mark: covers spikes between samples, but may hold cached files.
    spike_memory_bytes: int | None = None
    cards: dict[str, CardUsage] = {}  # by UUID

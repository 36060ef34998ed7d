"""One way to run a task, with every default filled in."""

import math

import msgspec

from taskberth.profiles.accelerators import default_wait_minutes, smallest_instance
from taskberth.profiles.card_needs import CardNeeds
from taskberth.units import GIB, MIB_PER_GIB, counted, show_mib, whole_mib


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    gpu_type: str | None = None  # None for a CPU profile; "any" for any card; may be a comma list
    gpu_count: int = 0
    cpus: int = 1
    memory_mib: int = MIB_PER_GIB
    limits_memory: bool = True  # False where the memory is only booked
    wait_seconds: float | None = None  # None waits without limit
    card_needs: CardNeeds | None = None
    max_memory_mib: int | None = None  # omicsMaxMemory, which bounds retries

    @classmethod
    def listed(
        cls,
        gpu_type: str | None = None,
        gpu_count: int = 0,
        cpus: float | None = None,
        memory_bytes: int | None = None,
        wait_minutes: int | None = None,
    ) -> Profile:
        """An entry of a fallback order, with HealthOmics' defaults and rounding."""
        default_cpus, default_gib, wait = 1, 1, None
        if gpu_type:
            instance = smallest_instance(gpu_type)
            default_cpus, default_gib = instance.default_cpus, instance.default_memory_gib
            wait = 60.0 * (default_wait_minutes(gpu_type) if wait_minutes is None else wait_minutes)
        gib = default_gib if memory_bytes is None else max(1, -(-memory_bytes // GIB))
        return cls(
            gpu_type=gpu_type,
            gpu_count=gpu_count,
            cpus=default_cpus if cpus is None else max(1, math.ceil(cpus)),
            memory_mib=gib * MIB_PER_GIB,
            wait_seconds=wait,
        )

    @classmethod
    def plain(
        cls,
        gpu_type: str | None = None,
        gpu_count: int = 0,
        cpus: float | None = None,
        memory_bytes: int | None = None,
        wait_minutes: int | None = None,
    ) -> Profile:
        """The request of a task that has no fallback order."""
        return cls(
            gpu_type=gpu_type,
            gpu_count=gpu_count,
            cpus=max(1, math.ceil(cpus or 1)),
            memory_mib=max(MIB_PER_GIB, whole_mib(memory_bytes or 0)),
            limits_memory=memory_bytes is not None,
            wait_seconds=60.0 * wait_minutes if gpu_type and wait_minutes is not None else None,
        )

    @property
    def label(self) -> str:
        if not self.gpu_type:
            return "cpu"
        name = "any GPU" if self.gpu_type == "any" else self.gpu_type
        return name if self.gpu_count == 1 else f"{self.gpu_count} × {name}"


def show_size(cpus: int, memory_mib: int) -> str:
    return f"{counted(cpus, 'core')}, {show_mib(memory_mib)}"

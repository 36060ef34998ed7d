"""Cores and memory: the machine's, and the part of them that the caller may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import psutil

from taskberth.machine.allocation import slurm_allocation
from taskberth.settings import Settings
from taskberth.units import MIB, MIB_PER_GIB

# Left to the system, the container engine and the workflow engine.
_MARGIN_SHARE, _MARGIN_MOST_MIB = 0.05, 8 * MIB_PER_GIB

# Checked when another run's limits are read from the ledger.
_MOST = 2**48
Amount = Annotated[int, msgspec.Meta(ge=0, le=_MOST)]


class Limits(msgspec.Struct, frozen=True):
    """All runs together stay within the machine; one run stays within its own limits."""

    machine_cpus: Amount
    machine_memory_mib: Amount
    cpus: Amount
    memory_mib: Amount
    gpus: Amount | None = None
    allocation: str | None = None  # the runs of one Slurm job have its cores and memory together


def find_limits(settings: Settings) -> Limits:
    limits = _outside_slurm(settings)
    if not (allocation := slurm_allocation()):
        return limits
    return msgspec.structs.replace(
        limits,
        cpus=min(limits.cpus, allocation.cpus or _MOST),
        memory_mib=min(limits.memory_mib, allocation.memory_mib or _MOST),
        allocation=allocation.job,
    )


def _outside_slurm(settings: Settings) -> Limits:
    cgroup_cpus, cgroup_bytes = cgroup_limits()
    total_bytes = psutil.virtual_memory().total
    chosen_mib = min(settings.max_memory or 0, _MOST)
    return Limits(
        machine_cpus=settings.max_cpus or psutil.cpu_count() or 1,
        machine_memory_mib=chosen_mib or _less_margin(total_bytes),
        cpus=settings.max_cpus or min([len(os.sched_getaffinity(0)), *cgroup_cpus]),
        memory_mib=chosen_mib or _less_margin(min([total_bytes, *cgroup_bytes])),
        gpus=settings.max_gpus,
    )


def _less_margin(total_bytes: int) -> int:
    """In whole GiB: sizes enter cache keys, and the exact total moves with the kernel."""
    total_mib = total_bytes // MIB
    usable = int(total_mib - min(total_mib * _MARGIN_SHARE, _MARGIN_MOST_MIB))
    return usable // MIB_PER_GIB * MIB_PER_GIB or max(usable, 1)


def cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> tuple[list[int], list[int]]:
    """The core and byte limits of this process's cgroups and their ancestors, v1 or v2."""
    cpus, sizes = [], []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not {"", "cpu", "memory"} & set(controllers.split(",")):
            continue
        for folder in _upwards(f"{root}/{controllers}", group):
            quota = _read(f"{folder}/cpu.max").split() or [
                _read(f"{folder}/cpu.cfs_quota_us"),
                _read(f"{folder}/cpu.cfs_period_us"),
            ]
            if quota[0].isdigit() and quota[-1].isdigit():
                cpus.append(math.ceil(int(quota[0]) / int(quota[-1])))
            size = _read(f"{folder}/memory.max") or _read(f"{folder}/memory.limit_in_bytes")
            if size.isdigit():
                sizes.append(int(size))
    return cpus, sizes


def _upwards(mount: str, group: str) -> Iterator[str]:
    names = [name for name in group.split("/") if name]
    for depth in range(len(names) + 1):
        yield "/".join([mount, *names[:depth]])


def _read(path: str | Path) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""

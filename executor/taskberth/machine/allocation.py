"""The Slurm job that this process runs in, if any."""

import os

import msgspec


class Allocation(msgspec.Struct, frozen=True):
    """Its part of this node. 0 is no limit."""

    job: str
    cpus: int
    memory_mib: int


def slurm_allocation() -> Allocation | None:
    # The shell that salloc starts has a job's id too, but is on none of its nodes.
    if not ((job := _number("JOB_ID")) and os.environ.get("SLURMD_NODENAME")):
        return None
    cpus = _number("CPUS_ON_NODE")
    memory_mib = (
        _number("MEM_PER_NODE")
        or _number("MEM_PER_CPU") * cpus
        or _number("MEM_PER_GPU") * _number("GPUS_ON_NODE")
    )
    return Allocation(str(job), cpus, memory_mib)


def _number(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0

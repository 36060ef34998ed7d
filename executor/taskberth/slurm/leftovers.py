"""Clears a node of the containers whose agents were killed.

A daemon's container is outside its job, so Slurm frees its cards while it still runs. Each is
marked with its agent's process, and the same user's next agent on the node removes it.
"""

import contextlib
import os

from taskberth.runtimes.base import Runtime
from taskberth.runtimes.processes import stat_fields
lazy from taskberth.runtimes.docker.engine import ENGINE_ERRORS, ENTRY_LABEL, RUN_LABEL
lazy from taskberth.runtimes.docker.orphans import stop_orphans
lazy from taskberth.runtimes.docker.runtime import DockerRuntime

_START_TIME = 19  # among stat_fields. It tells a process from a later one with its number


def own_mark() -> str:
    return _mark_of(os.getpid())


def clear(runtime: Runtime) -> None:
    if not (runtime.engine_id and isinstance(runtime, DockerRuntime)):
        return
    with contextlib.suppress(*ENGINE_ERRORS):  # the task's own start will tell
        with runtime.engine.api() as api:
            found = api.containers(all=True, filters={"label": ENTRY_LABEL})
        for run, mark in {(c["Labels"].get(RUN_LABEL), c["Labels"][ENTRY_LABEL]) for c in found}:
            if _is_dead(mark):
                stop_orphans(runtime.engine, run, mark)


def _prefix() -> str:
    """The same for those who see each other's processes under the same numbers."""
    namespace = os.stat("/proc/self/ns/pid").st_ino
    return f"agent:{os.uname().nodename}:{os.geteuid()}:{namespace}:"


def _mark_of(pid: int) -> str:
    return f"{_prefix()}{pid}:{int(stat_fields(pid)[_START_TIME])}"


def _is_dead(mark: str) -> bool:
    pid = mark.removeprefix(_prefix()).partition(":")[0]
    try:
        return mark.startswith(_prefix()) and pid.isdecimal() and _mark_of(int(pid)) != mark
    except FileNotFoundError, ProcessLookupError:
        return True

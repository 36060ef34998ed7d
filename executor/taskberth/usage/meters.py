"""Reads the cores and memory of one command: from its container's cgroup, or from its processes."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import msgspec
lazy import psutil

from taskberth.runtimes.footprint import Footprint
from taskberth.runtimes.processes import memory_bytes, stat_fields


class Sample(msgspec.Struct, frozen=True):
    cpu_seconds: float | None = None  # since the command began
    memory_bytes: int | None = None
    spike_bytes: int | None = None


class Meter(Protocol):
    def read(self) -> Sample: ...

    def pids(self) -> Sequence[int]:
        """The command's processes, as of about the last reading."""


def open_meter(footprint: Callable[[], Footprint | None]) -> Meter | None:
    """None if the command cannot say yet where it is."""
    if not (found := footprint()):
        return None
    if not found.container_id:
        return ProcessMeter(footprint)
    meter = CgroupMeter(found.pids, found.container_id)
    return meter if meter.is_found else ProcessMeter(_family(found.pids, found.container_id))


def _family(pids: Sequence[int], container_id: str) -> Callable[[], Footprint | None]:
    """The processes of a container that has no cgroup, as under a rootless engine on version 1."""

    def living() -> Footprint | None:
        with contextlib.suppress(psutil.Error):
            return Footprint([first.pid, *(each.pid for each in first.children(recursive=True))])
        return None

    with contextlib.suppress(psutil.Error, IndexError):
        first = psutil.Process(pids[0])
        # The engine's monitor names the container, which a stranger with that pid here would not.
        if (parent := first.parent()) and container_id in parent.cmdline():
            return living
    return lambda: None


class ProcessMeter:
    def __init__(self, footprint: Callable[[], Footprint | None]) -> None:
        self._footprint = footprint
        self._seen: dict[int, tuple[int, int]] = {}  # the parent and the clock ticks, by pid
        self._departed_ticks = 0

    def pids(self) -> Sequence[int]:
        return list(self._seen)

    def read(self) -> Sample:
        found, seen = self._footprint(), {}
        # Parents first: a child that is reaped meanwhile is then missed once, not counted twice.
        for pid in sorted(found.pids if found else ()):
            with contextlib.suppress(OSError, IndexError):
                fields = stat_fields(pid)
                seen[pid] = int(fields[1]), sum(map(int, fields[11:15]))
        # A parent's ticks include those of the children that it reaped. Orphans have no such heir.
        for pid, (parent, ticks) in self._seen.items():
            if pid not in seen and parent not in self._seen:
                self._departed_ticks += ticks
        self._seen = seen
        if not seen:
            return Sample()
        ticks = self._departed_ticks + sum(ticks for _, ticks in seen.values())
        return Sample(ticks / os.sysconf("SC_CLK_TCK"), memory_bytes(list(seen)))


class CgroupMeter:
    """Version 1 or 2. Reads nothing if the engine's pid is not the container's here."""

    def __init__(self, pids: Sequence[int], container_id: str, root: Path = Path("/")) -> None:
        self._folders: dict[str, Path] = {}  # by controller; "" is version 2
        self._most_droppable = 0
        for line in _text(root / f"proc/{pids[0]}/cgroup").splitlines() if pids else ():
            _, controllers, group = line.split(":", 2)
            if folder := _folder(root / "sys/fs/cgroup" / controllers, group, container_id):
                self._folders |= dict.fromkeys(controllers.split(","), folder)

    @property
    def is_found(self) -> bool:
        return bool(self._folders)

    def pids(self) -> Sequence[int]:
        folder = self._folders.get("memory") or self._folders.get("")
        with contextlib.suppress(OSError):
            lists = folder.rglob("cgroup.procs") if folder else ()
            return [int(pid) for path in lists for pid in _text(path).split()]
        return ()

    def read(self) -> Sample:
        if folder := self._folders.get("cpuacct"):
            used, per_second = _number(folder / "cpuacct.usage"), 1e9
        elif folder := self._folders.get(""):
            used, per_second = _table(folder / "cpu.stat").get("usage_usec"), 1e6
        else:
            used, per_second = None, 1
        return Sample(None if used is None else used / per_second, *self._memory())

    def _memory(self) -> tuple[int | None, int | None]:
        if folder := self._folders.get("memory"):
            names = "max_usage_in_bytes", "usage_in_bytes", "total_rss", "total_shmem"
        elif folder := self._folders.get(""):
            names = "peak", "current", "anon", "shmem"
        else:
            return None, None
        mark, charged = (_number(folder / f"memory.{name}") for name in names[:2])
        stat = _table(folder / "memory.stat")
        if names[2] not in stat:
            return None, None
        needed = stat[names[2]] + stat.get(names[3], 0)
        if mark is None or charged is None:
            return needed, None
        self._most_droppable = max(self._most_droppable, charged - needed)
        return needed, mark - self._most_droppable


def _folder(mount: Path, group: str, container_id: str) -> Path | None:
    """The container's own cgroup, also where the process has moved to one below it."""
    names = [name for name in group.split("/") if name not in ("", "..")]
    for last, name in enumerate(names):
        if container_id in name:
            # Inside a container, the mount may begin part of the way down.
            folders = (mount.joinpath(*names[first : last + 1]) for first in range(last + 1))
            return next(filter(os.path.isdir, folders), None)
    return None


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # a cgroup goes with its container
        return ""


def _number(path: Path) -> int | None:
    return int(text) if (text := _text(path).strip()).isdecimal() else None


def _table(path: Path) -> dict[str, int]:
    pairs = (line.partition(" ") for line in _text(path).splitlines())
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}

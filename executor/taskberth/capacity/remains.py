"""What a dead run may have left running, and how to stop it.

Host tasks need no check: their watchdogs keep the run's entry locked until they have killed them.
That leaves containers: the run's own, and those of runs that were started inside its leases.
"""

import contextlib
import enum
import os
import stat
from collections.abc import Callable
from functools import cache
from pathlib import Path
lazy import shutil

from taskberth.capacity.folder import LedgerFolder, Peer

# Given an engine's id, a dead run and its entry's file id, stops the run's containers. False if
# they cannot be inspected.
StopContainers = Callable[[str, str, str], bool]

_DEEPEST_NESTING = 16


class Remains(enum.IntEnum):
    """The worst of several is their maximum."""

    STOPPED = 0
    UNKNOWN = 1
    RUNNING = 2


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def holds_nothing(peer: Peer, folder: LedgerFolder) -> bool:
    """Whether a dead run's bookings are void with no more ado."""
    if not peer.entry or not peer.entry.holdings or peer.entry.boot != boot_id():
        return True
    if not peer.entry.engine and not nested_ledgers(peer, folder):
        return True
    # Any user can write a note, so only one's own counts, and the run's owner's, and root's.
    return any(
        (note := _lstat(note_path(folder, peer.run, "cleared", uid))) and note.st_uid == uid
        for uid in {os.geteuid(), peer.uid, 0}
    )


def note_path(folder: LedgerFolder, run: str, kind: str, uid: int) -> str:
    return f"{folder.path}/{run}.{uid}.{kind}"


def stop_run(
    peer: Peer, folder: LedgerFolder, stop_containers: StopContainers, depth: int = 0
) -> Remains:
    if peer.alive:
        return Remains.RUNNING
    engine = peer.entry and peer.entry.engine
    stopped = not engine or stop_containers(engine, peer.run, peer.file_id)
    inner = [stop_ledger(path, stop_containers, depth + 1) for path in nested_ledgers(peer, folder)]
    return max([Remains.STOPPED if stopped else Remains.UNKNOWN, *inner])


def stop_ledger(path: Path, stop_containers: StopContainers, depth: int = 0) -> Remains:
    """Stop what is left of the runs in a lease's private ledger."""
    if depth > _DEEPEST_NESTING:
        return Remains.UNKNOWN
    folder = LedgerFolder(path)
    try:
        peers = folder.scan()
    except OSError:
        return Remains.UNKNOWN
    found = [stop_run(peer, folder, stop_containers, depth) for peer in peers]
    return max(found, default=Remains.STOPPED)


def nested_ledgers(peer: Peer, folder: LedgerFolder) -> list[Path]:
    """Only folders of the run's own user or root: anyone can make one with such a name."""
    suffixes = [
        suffix for suffix in folder.suffixes.get(peer.run, ()) if suffix.endswith(".nested")
    ]
    paths = [folder.path / f"{peer.run}.{suffix}" for suffix in suffixes]
    return [path for path in paths if folder_owner(path) in (peer.uid, 0)]


def folder_owner(path: Path) -> int | None:
    """None for anything but a real folder."""
    found = _lstat(path)
    return found.st_uid if found and stat.S_ISDIR(found.st_mode) else None


def remove_own_folder(path: Path) -> None:
    if folder_owner(path) == os.geteuid():
        with contextlib.suppress(RecursionError):
            shutil.rmtree(path, ignore_errors=True)


def _lstat(path: str | Path) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None

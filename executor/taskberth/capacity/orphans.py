"""What killed runs left behind. It stays booked until it is known to have stopped."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from taskberth.capacity.folder import LedgerFolder, Peer
from taskberth.errors import GpuFault
from taskberth.machine.cards import CardUuid
from taskberth.machine.machine import Machine

IDLE_SECONDS = 30.0

# Given an engine's id and a dead run, stops its containers. False if they cannot be inspected.
StopContainers = Callable[[str, str, str], bool]


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def holds_nothing(peer: Peer, folder: LedgerFolder) -> bool:
    """Whether a dead run's bookings are void with no more ado.

    Host tasks need no check: their watchdogs keep the run's entry locked until they have killed
    them.
    """
    if not peer.entry or not peer.entry.holdings or peer.entry.boot != boot_id():
        return True
    leftovers = [name for name in folder.names if name.startswith(f"{peer.run}.")]
    if any(name.endswith(".cleared") for name in leftovers):
        return True
    return not peer.entry.engine and not any(name.endswith(".nested") for name in leftovers)


class Orphans:
    """Clears dead runs in the background, and calls `on_cleared` as each is done."""

    def __init__(
        self,
        folder: LedgerFolder,
        machine: Machine,
        stop_containers: StopContainers,
        on_cleared: Callable[[Peer, bool], None],
    ) -> None:
        self._folder, self._machine = folder, machine
        self._stop_containers, self._on_cleared = stop_containers, on_cleared
        self._workers: dict[str, threading.Thread] = {}
        self._cleared: set[str] = set()
        self._closing = threading.Event()

    def still_booked(self, peer: Peer) -> bool:
        void = holds_nothing(peer, self._folder)
        if peer.run not in self._workers and (not void or peer.uid == os.geteuid()):
            worker = threading.Thread(target=self._clear, args=(peer, void), daemon=True)
            self._workers[peer.run] = worker
            worker.start()
        return not void and peer.run not in self._cleared

    def _clear(self, peer: Peer, void: bool) -> None:
        stopped = self._stop_all(self._folder.path, peer)
        entry, own = peer.entry, peer.uid == os.geteuid()
        if own and (stopped or not entry or entry.boot != boot_id()):
            self._remove_nested(peer.run)
            self._folder.remove(peer.run)
        if void or not entry:
            return
        cards = {card for holding in entry.holdings for card in holding.cards}
        known = {card for card in cards if self._can_read(card)}
        if not stopped and not self._wait_until_idle(peer, known):
            return
        # Only its owner can delete the entry. The note spares later runs this check and this wait.
        if (stopped and not own) or (not stopped and known == cards):
            with contextlib.suppress(OSError):
                note = f"{self._folder.path}/{peer.run}.{os.geteuid()}.cleared"
                os.close(os.open(note, os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW, 0o644))
        self._cleared.add(peer.run)
        self._on_cleared(peer, stopped)

    def _stop_all(self, folder: Path, peer: Peer) -> bool:
        engine = peer.entry and peer.entry.engine
        stopped = not engine or self._stop_containers(engine, peer.run, peer.file_id)
        return all([stopped, *map(self.stop_nested, _nested_ledgers(folder, peer.run))])

    def stop_nested(self, ledger: Path) -> bool:
        """Stop the containers of runs that were started inside a lease, and died with it."""
        try:
            peers = LedgerFolder(ledger).scan()
        except OSError:
            return False
        stopped = [not peer.alive and self._stop_all(ledger, peer) for peer in peers]
        return all(stopped)

    def _remove_nested(self, run: str) -> None:
        for ledger in _nested_ledgers(self._folder.path, run):
            remove_own_folder(ledger)

    def _can_read(self, card: CardUuid) -> bool:
        try:
            return any(known.uuid == card for known in self._machine.nvml.cards)
        except GpuFault:
            return False

    def _wait_until_idle(self, peer: Peer, cards: Iterable[CardUuid]) -> bool:
        """False if this run ends first, or another clears the entry."""
        idle_since = time.monotonic()
        while time.monotonic() - idle_since < IDLE_SECONDS:
            if self._closing.wait(1.0) or not os.path.lexists(
                f"{self._folder.path}/{peer.run}.run"
            ):
                return False
            readings = map(self._machine.read, cards)
            threshold = self._machine.settings.outsider_memory
            if any(reading.fault or reading.in_use(threshold) for reading in readings):
                idle_since = time.monotonic()
        return True

    def close(self) -> None:
        self._closing.set()
        for worker in list(self._workers.values()):
            worker.join()
        for name in self._folder.names:
            run = name.partition(".")[0]
            if name == f"{run}.{os.geteuid()}.cleared" and f"{run}.run" not in self._folder.names:
                with contextlib.suppress(OSError):
                    os.unlink(self._folder.path / name)


def _nested_ledgers(folder: Path, run: str) -> list[Path]:
    try:
        with os.scandir(folder) as found:
            return [
                Path(item.path)
                for item in found
                if item.name.startswith(f"{run}.")
                and item.name.endswith(".nested")
                and item.is_dir(follow_symlinks=False)
            ]
    except OSError:
        return []


def remove_own_folder(path: Path) -> None:
    import shutil

    with contextlib.suppress(OSError):
        if path.lstat().st_uid == os.geteuid():
            shutil.rmtree(path, ignore_errors=True)

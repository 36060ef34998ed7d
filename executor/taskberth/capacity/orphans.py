"""Clears up after killed runs. What they held stays booked until it is known to have stopped."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from taskberth.capacity.folder import LedgerFolder, Peer, unlink_quietly
from taskberth.capacity.remains import (
    Remains,
    StopContainers,
    boot_id,
    folder_owner,
    holds_nothing,
    nested_ledgers,
    note_path,
    remove_own_folder,
    stop_ledger,
    stop_run,
)
from taskberth.errors import GpuFault
from taskberth.machine.cards import CardUuid
from taskberth.machine.machine import Machine

IDLE_SECONDS = 30.0
_ROUND_SECONDS = 1.0
_RETRY_SECONDS = 5.0  # for an engine that did not answer, as it may be restarting
_WATCHDOG_SECONDS = 1.0  # for a killed run's watchdogs to end its tasks
_CLOSING_SECONDS = 10.0  # that an ending run gives to the clearing up that it has not begun

# Does a round of one case's work, and says whether it is finished.
_Case = Callable[[], bool]


class _Vigil:
    """Stops something that was left running or, where it cannot be inspected, sees it idle.

    The `note` is a file as old as the idleness, so that brief runs add up to a whole watch.
    """

    def __init__(
        self,
        stop: Callable[[], Remains],
        cards: Iterable[CardUuid],
        machine: Machine,
        note: str | None = None,
    ) -> None:
        self._stop, self._cards, self._machine, self._note = stop, set(cards), machine, note
        self._tried_at = -math.inf
        self._idle_since: float | None = None
        self.remains = Remains.RUNNING
        self.sees_all_cards = True

    def is_over(self) -> bool:
        if self.remains != Remains.UNKNOWN or time.monotonic() - self._tried_at > _RETRY_SECONDS:
            self.remains, self._tried_at = self._stop(), time.monotonic()
        if self.remains == Remains.STOPPED:
            return True
        if self.remains == Remains.RUNNING or self._any_card_busy():
            self._idle_since = None
            if self._note:
                unlink_quietly(self._note)
            return False
        if self._idle_since is None:
            self._idle_since = time.monotonic() - self._idle_before()
        return time.monotonic() - self._idle_since >= IDLE_SECONDS

    def _any_card_busy(self) -> bool:
        """Cards that this run cannot see do not count, as it cannot be given them either."""
        try:
            seen = {card.uuid for card in self._machine.nvml.cards} if self._cards else set()
        except GpuFault:
            seen = set()
        self.sees_all_cards = self._cards <= seen
        threshold = self._machine.settings.outsider_memory
        readings = map(self._machine.read, self._cards & seen)
        return any(reading.fault or reading.in_use(threshold) for reading in readings)

    def _idle_before(self) -> float:
        if self._note and self.sees_all_cards:
            _leave_note(self._note)
            with contextlib.suppress(OSError):
                if (found := os.lstat(self._note)).st_uid == os.geteuid():
                    return max(time.time() - found.st_mtime, 0.0)
        return 0.0


class Orphans:
    """Works on one background thread, and tells `on_cleared` of each run, and how it was done."""

    def __init__(
        self,
        folder: LedgerFolder,
        machine: Machine,
        stop_containers: StopContainers,
        on_cleared: Callable[[Peer, str], None],
    ) -> None:
        self._folder, self._machine = folder, machine
        self._stop_containers, self._on_cleared = stop_containers, on_cleared
        self._lock = threading.Lock()
        self._cases: dict[str, _Case] = {}
        self._known: set[str] = set()
        self._cleared: set[str] = set()
        self._worker: threading.Thread | None = None
        self._news = threading.Event()
        self._give_up_at = math.inf
        self.left_nested = False  # this run could not empty one of its private ledgers

    def still_booked(self, peer: Peer) -> bool:
        if peer.run in self._cleared:
            return False
        void = holds_nothing(peer, self._folder)
        if not void:
            self._open_case(peer.run, self._clearing(peer))
        elif peer.uid == os.geteuid():
            self._open_case(peer.run, lambda: self._tidy(peer))
        return not void

    def stop_nested(
        self, ledger: Path, cards: Iterable[CardUuid], later: Callable[[], None]
    ) -> bool:
        """Stop the runs that were started inside a lease. If False, `later` is called once done."""
        if ledger.name in self._known:
            return False
        if folder_owner(ledger) is None:
            return True
        vigil = _Vigil(lambda: stop_ledger(ledger, self._stop_containers), cards, self._machine)

        def is_over() -> bool:
            if not vigil.is_over():
                return False
            if vigil.remains == Remains.STOPPED:
                remove_own_folder(ledger)
            else:
                self.left_nested = True
            return True

        def case() -> bool:
            if over := is_over():
                later()
            return over

        patience = time.monotonic() + _WATCHDOG_SECONDS
        while not is_over():
            if vigil.remains == Remains.UNKNOWN or time.monotonic() > patience:
                self._open_case(ledger.name, case)
                return False
            time.sleep(0.01)
        return True

    def _clearing(self, peer: Peer) -> _Case:
        assert peer.entry
        cards = (card for holding in peer.entry.holdings for card in holding.cards)
        vigil = _Vigil(lambda: self._stop(peer), cards, self._machine, self._note(peer, "idle"))

        def case() -> bool:
            if peer.run in self._cleared:
                return self._tidy(peer)
            if not os.path.lexists(f"{self._folder.path}/{peer.run}.run"):
                return True  # another of its user's runs has cleared it
            if not vigil.is_over():
                return False
            stopped = vigil.remains == Remains.STOPPED
            if vigil.sees_all_cards or stopped:
                _leave_note(self._note(peer, "cleared"))
            self._cleared.add(peer.run)
            idle = f"nothing of it has been seen for {IDLE_SECONDS:g}s"
            self._on_cleared(peer, "its tasks are now stopped" if stopped else idle)
            # Its owner looks once more, for a container that was being created as the run died.
            return not (stopped and peer.uid == os.geteuid())

        return case

    def _tidy(self, peer: Peer) -> bool:
        """Delete one of this user's dead entries, unless it still leads to containers."""
        if self._stop(peer) == Remains.STOPPED or not peer.entry or peer.entry.boot != boot_id():
            for ledger in nested_ledgers(peer, self._folder):
                remove_own_folder(ledger)
            self._folder.remove(peer.run)
            for kind in ("idle", "cleared"):
                unlink_quietly(self._note(peer, kind))
        return True

    def _stop(self, peer: Peer) -> Remains:
        return stop_run(peer, self._folder, self._stop_containers)

    def _note(self, peer: Peer, kind: str) -> str:
        return note_path(self._folder, peer.run, kind, os.geteuid())

    def _open_case(self, name: str, case: _Case) -> None:
        with self._lock:
            if name in self._known:
                return
            self._known.add(name)
            self._cases[name] = case
            self._news.set()
            if not self._worker:
                self._worker = threading.Thread(target=self._work, name="orphans", daemon=True)
                self._worker.start()

    def _work(self) -> None:
        while True:
            self._news.wait(_ROUND_SECONDS if self._cases else None)
            self._news.clear()
            is_last_round = self._give_up_at < math.inf
            with self._lock:
                cases = list(self._cases.items())
            for name, case in cases:
                # In the last round, a case that has just been cleared is tidied at once.
                if time.monotonic() < self._give_up_at and (
                    case() or (is_last_round and name in self._cleared and case())
                ):
                    with self._lock:
                        del self._cases[name]
            if is_last_round:
                return

    def close(self) -> None:
        self._give_up_at = time.monotonic() + _CLOSING_SECONDS
        self._news.set()
        if self._worker:
            self._worker.join()
        own_notes = {f"{os.geteuid()}.{kind}" for kind in ("idle", "cleared")}
        for run, suffixes in self._folder.suffixes.items():
            for suffix in own_notes.intersection(suffixes) if "run" not in suffixes else ():
                unlink_quietly(f"{self._folder.path}/{run}.{suffix}")


def _leave_note(path: str) -> None:
    with contextlib.suppress(OSError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))

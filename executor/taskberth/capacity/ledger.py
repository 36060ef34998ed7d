"""One run's part in the machine's ledger. There is no daemon and no shared lock.

Every run publishes what it holds and wants, reads the others, and computes the same placement. To
take something it publishes the holding first, reads again, and withdraws if that no longer fits.
Of two runs that race, the later to publish always sees the other, so nothing is booked twice.

Whoever changes its entry wakes the runs that can now be served. Against deaths and stops, which
wake nobody, the first run in line looks again every beat, and each other watches the run before it.
"""

import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from taskberth.capacity.entry import MAX_NAME, Entry, Holding
from taskberth.capacity.folder import BEAT_SECONDS, LedgerFolder, OwnEntry, Peer, ledger_error
from taskberth.capacity.location import find_ledger, privacy_problem
from taskberth.capacity.orphans import Orphans, StopContainers, boot_id, remove_own_folder
from taskberth.capacity.outsiders import Outsiders
from taskberth.capacity.placement import Assignment, Placement, place, still_fits
from taskberth.capacity.plan import Step
from taskberth.capacity.stopwatch import Stopwatch
from taskberth.capacity.tickets import Grant, Line, Lines, Ticket, cards_of
from taskberth.errors import Cancelled, GpuFault, LedgerError, TaskberthError
from taskberth.machine.cards import CardUuid
from taskberth.machine.machine import Machine

_BACKUP_POLL_SECONDS = 30.0
# The driver may take a moment to free the memory of a task that has just ended.
_SECOND_LOOK_SECONDS = 0.1


class Ledger:
    """Thread-safe. `warn` is told each problem that does not stop the run, perhaps repeatedly."""

    def __init__(
        self,
        run: str,
        name: str,
        machine: Machine,
        stop_containers: StopContainers,
        warn: Callable[[str], None],
    ) -> None:
        self.location = find_ledger(machine.settings)
        self.mutex = threading.RLock()
        self.lines = Lines()
        self.outsiders = Outsiders(machine, self.location.nested)
        self.peers: dict[str, Peer] = {}
        self.others: list[Entry] = []
        self.grants: dict[str, Grant] = {}
        self._machine, self._warn = machine, warn
        self._folder = LedgerFolder(self.location.path)
        self._orphans = Orphans(self._folder, machine, stop_containers, self._orphan_cleared)
        self._leases = itertools.count(1)
        self._stopwatches: dict[object, Stopwatch] = {}
        self._released_at: dict[CardUuid, float] = {}
        self._ahead: Peer | None = None
        self._next_look = math.inf
        self._cancelled = self._closed = self._checked_privacy = False
        now = time.monotonic()
        self._entry = Entry(
            run=run,
            name=name[:MAX_NAME].encode(errors="replace").decode(),
            boot=boot_id(),
            pid=os.getpid(),
            priority=machine.settings.priority,
            limits=machine.limits,
            gpus_served_at=now,
            cpus_served_at=now,
        )
        self.own: OwnEntry | None = None
        self._unusable: LedgerError | None = None
        try:
            self.own = OwnEntry(self._folder, self.location.mode, self._entry)
        except LedgerError as error:
            self._unusable = error
            warn(f"{error}. CPU tasks run without regard to other runs, and GPU tasks fail")
        else:
            self._keeper = threading.Thread(target=self._keep, args=(self.own,), daemon=True)
            self._keeper.start()

    def set_engine(self, engine: str | None) -> None:
        """Name the container engine before the first container exists, for whoever cleans up."""
        with self.mutex:
            self._entry = msgspec.structs.replace(self._entry, engine=engine)
            self._publish()

    def ask(self, ticket: Ticket, steps: tuple[Step, ...]) -> None:
        """Put the ticket in line for these steps. If one is free, it has its grant on return."""
        with self.mutex:
            if self._cancelled:
                raise Cancelled
            if steps[0].offers:
                self._check_fit_for_gpus()
            self.lines.remove(ticket)
            ticket.steps = steps
            self.lines.add(ticket)
            self.settle()

    def _check_fit_for_gpus(self) -> None:
        if self._unusable:
            raise LedgerError(str(self._unusable))
        if not self._checked_privacy and (problem := privacy_problem(self.location)):
            self._warn(problem)
        self._checked_privacy = True

    def withdraw(self, ticket: Ticket) -> None:
        with self.mutex:
            self.lines.remove(ticket)
            if ticket.grant:
                self.release(ticket.grant)
            else:
                self.settle()

    def release(self, grant: Grant) -> None:
        """Call only once nothing runs under the grant. Releasing twice is harmless."""
        if grant.lease in self.grants and os.path.isdir(nested := self.nested_folder(grant)):
            self._orphans.stop_nested(Path(nested))
            remove_own_folder(Path(nested))
        with self.mutex:
            if self.grants.pop(grant.lease, None):
                self._released_at |= dict.fromkeys(grant.holding.cards, time.monotonic())
                self._mark_served(grant)
                self.settle()

    def nested_folder(self, grant: Grant) -> str:
        """The private ledger for runs started under this grant. The first of them makes it."""
        return f"{self.location.path}/{grant.lease}.nested"

    def cancel(self) -> None:
        """Fail every wait, now and later. Grants stay until they are released."""
        with self.mutex:
            self._cancelled = True
            for line in self.lines:
                self.lines.fail(line, Cancelled())
            self.settle()

    def close(self, containers_remain: bool = False) -> None:
        """Unreleased grants stay booked as a dead run's, until another run has seen them stop."""
        self.cancel()
        with self.mutex:
            self._closed = True
        self._orphans.close()
        if self.own:
            self.own.nudge()
            self._keeper.join()
            self.own.close(keep=containers_remain or bool(self.grants))

    def stopwatch(self, step: Step) -> Stopwatch:
        """Runs while this run waits for that step and its cards are taken."""
        key = cards_of(step), step.profile.gpu_count, step.gpu_share_mib
        return self._stopwatches.setdefault(key, Stopwatch())

    def last_held(self, cards: frozenset[CardUuid]) -> float:
        """When this run last held one of these cards: inf if it does now, -inf if it never has."""
        for grant in self.grants.values():
            # Under max_gpus, any card that the run holds keeps it from the others.
            capped = self._entry.limits.gpus is not None and grant.cards
            if capped or not cards.isdisjoint(grant.holding.cards):
                return math.inf
        return max((self._released_at.get(card, -math.inf) for card in cards), default=-math.inf)

    def settle(self, wake_others: bool = False) -> None:
        """Take what is this run's due, and wake the runs that are due something."""
        with self.mutex, self._failing_waiters():
            if self._closed:
                return
            # Published before reading: whoever frees something later sees that we want it.
            wake_others |= self._publish()
            self._read_others()
            while True:
                self._look_at_cards()
                lines, own = self._current()
                placement = self._place(own)
                due = [given for given in placement.assignments if given.run == own.run]
                if not due:
                    break
                wake_others = True
                if not self._take(due, lines, own):
                    time.sleep(os.urandom(1)[0] / 50_000)  # up to 5 ms, so that racers fall apart
                    self._read_others()
            wake_others |= self._publish()
            self._note_shortages(lines, placement)
            for run in {given.run for given in placement.assignments} if wake_others else ():
                self._folder.wake(self.peers[run])

    @contextlib.contextmanager
    def _failing_waiters(self) -> Iterator[None]:
        try:
            yield
        except (OSError, TaskberthError) as error:
            told = ledger_error(self.location.path, error) if isinstance(error, OSError) else error
            self._warn(str(told))
            for line in self.lines:
                self.lines.fail(line, told)

    def _current(self) -> tuple[list[Line], Entry]:
        lines = self.lines.oldest()
        return lines, msgspec.structs.replace(
            self._entry,
            holdings=tuple(grant.holding for grant in self.grants.values()),
            demands=tuple(line.demand(self.outsiders.obstacles) for line in lines),
        )

    def _publish(self) -> bool:
        return bool(self.own and self.own.publish(self._current()[1]))

    def _read_others(self) -> None:
        peers = self._folder.scan(but=self._entry.run) if self.own else []
        self.peers, self.others = {peer.run: peer for peer in peers}, []
        for peer in peers:
            if not (peer.alive or self._orphans.still_booked(peer)):
                continue
            if not peer.entry:
                self._warn(f"ignoring a damaged ledger entry, {self.location.path}/{peer.run}.run")
            elif peer.alive and not peer.stalled:
                self.others.append(peer.entry)
            else:
                self.others.append(msgspec.structs.replace(peer.entry, demands=()))

    def _look_at_cards(self) -> None:
        """Ask NVML about the cards that this run wants and the ledger shows as free."""
        wanted = {card for line in self.lines for card in line.cards}
        wanted.difference_update(
            *(grant.holding.cards for grant in self.grants.values()),
            *(holding.cards for entry in self.others for holding in entry.holdings),
        )
        known = set(self.outsiders.obstacles)
        self.outsiders.look_at(wanted)
        if self.own and not known.issuperset(self.outsiders.obstacles):
            self._next_look = time.monotonic() + _SECOND_LOOK_SECONDS
            self.own.nudge()
        for card, fault in self.outsiders.faults.items():
            self._warn(f"GPU fault on {card}: {fault}. It is not handed out while that lasts")
        for line in self.lines if self.outsiders.faults else ():
            if line.cards and not any(map(self._has_healthy_cards, line.steps)):
                faults = "; ".join(f"{card}: {why}" for card, why in self.outsiders.faults.items())
                self.lines.fail(line, GpuFault(f"GPU fault ({faults}). Check it with nvidia-smi"))

    def _has_healthy_cards(self, step: Step) -> bool:
        faults = self.outsiders.faults
        healthy = (sum(card.uuid not in faults for card in offer.cards) for offer in step.offers)
        return any(count >= step.profile.gpu_count for count in healthy)

    def _place(self, own: Entry) -> Placement:
        several = any(want.gpu_count > 1 for demand in own.demands for want in demand.wants)
        return place([own, *self.others], self._machine.distances if several else None)

    def _take(self, due: Sequence[Assignment], lines: Sequence[Line], own: Entry) -> bool:
        """Publish the holdings, then look again. False if another run got there too."""
        in_line = [iter(line.tickets) for line in lines]
        tickets = [next(in_line[given.demand]) for given in due]
        grants = [self._grant(*pair) for pair in zip(tickets, due, strict=True)]
        if self.own:
            holdings = (*own.holdings, *(grant.holding for grant in grants))
            served = [given.demand for given in due]
            demands = tuple(
                msgspec.structs.replace(demand, tasks=demand.tasks - served.count(index))
                for index, demand in enumerate(own.demands)
            )
            self.own.publish(msgspec.structs.replace(own, holdings=holdings, demands=demands))
            self._read_others()
            if not still_fits(own, due, self.others):
                self._publish()
                return False
        for ticket, grant in zip(tickets, grants, strict=True):
            self.lines.remove(ticket)
            self.grants[grant.lease] = ticket.grant = grant
            self._mark_served(grant)
            ticket.changed.set()
        return True

    def _grant(self, ticket: Ticket, given: Assignment) -> Grant:
        step = ticket.steps[given.want]
        offer = None if given.pool is None else step.offers[given.pool]
        cards = tuple(card for card in offer.cards if card.uuid in given.cards) if offer else ()
        holding = Holding(
            ticket.task,
            time.monotonic(),
            step.cpus,
            step.memory_mib,
            given.cards,
            step.gpu_share_mib or 0,
        )
        return Grant(f"{self._entry.run}.{next(self._leases)}", step, offer, cards, holding)

    def _mark_served(self, grant: Grant) -> None:
        field = "gpus_served_at" if grant.cards else "cpus_served_at"
        self._entry = msgspec.structs.replace(self._entry, **{field: time.monotonic()})

    def _note_shortages(self, lines: Sequence[Line], placement: Placement) -> None:
        run, running = self._entry.run, set()
        for index, line in enumerate(lines):
            shortages = placement.shortages[run, index]
            for step, shortage in zip(line.steps, shortages, strict=True):
                if shortage == "cards":
                    running.add(self.stopwatch(step))
            if shortages != line.shortages:
                line.shortages = shortages
                for ticket in line.tickets:
                    ticket.changed.set()
        now = time.monotonic()
        for stopwatch in self._stopwatches.values():
            stopwatch.set(stopwatch in running, now)
        position = placement.queue.index(run) if lines else 0
        self._ahead = self.peers[placement.queue[position - 1]] if position else None

    def _keep(self, own: OwnEntry) -> None:
        """The background thread: answers wake-ups, and beats."""
        next_beat = time.monotonic() + BEAT_SECONDS
        last_poll = time.monotonic()
        while not self._closed:
            woken = own.sleep(min(next_beat, self._next_look) - time.monotonic())
            with self.mutex, self._failing_waiters():
                now = time.monotonic()
                poll = now >= self._next_look
                if poll:
                    self._next_look = math.inf
                if now >= next_beat:
                    next_beat = now + BEAT_SECONDS
                    own.publish()
                    poll |= now - last_poll > _BACKUP_POLL_SECONDS or self._may_have_missed_news()
                if self.lines and (woken or poll):
                    last_poll = now
                    self.settle(wake_others=poll)

    def _may_have_missed_news(self) -> bool:
        if not self.lines:
            return False
        if not self._ahead or self._folder.read(self._ahead.run) != self._ahead:
            return True
        return self.outsiders.any_left()

    def _orphan_cleared(self, peer: Peer, stopped: bool) -> None:
        how = "its tasks are now stopped" if stopped else "its cards have been idle for 30s"
        self._warn(f"run {peer.run} was killed; {how}, and what it held is free again")
        self.settle(wake_others=True)

"""One run's part in the machine's ledger. There is no daemon and no shared lock.

Every run publishes what it holds and wants, reads the others, and computes the same placement. To
take something it publishes the holding first, reads again, and withdraws if that no longer fits.
Of two runs that race, the later to publish always sees the other, so nothing is booked twice.

Whoever changes its entry wakes the runs that can now be served. Against deaths and stops, which
wake nobody, the first run in line looks again every beat, and each other watches the run before it.
"""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import msgspec

from taskberth.capacity.clocks import WaitClocks
from taskberth.capacity.entry import Entry, Holding, entry_name, within_weight
from taskberth.capacity.folder import BEAT_SECONDS, LedgerFolder, OwnEntry, Peer, ledger_error
from taskberth.capacity.keeper import Keeper
from taskberth.capacity.location import find_ledger, privacy_problem
from taskberth.capacity.orphans import Orphans
from taskberth.capacity.outsiders import Outsiders
from taskberth.capacity.placement import Assignment, Placement, place, still_fits
from taskberth.capacity.plan import Step
from taskberth.capacity.remains import StopContainers, boot_id
from taskberth.capacity.tickets import Grant, Line, Lines, Ticket
from taskberth.errors import Cancelled, GpuFault, LedgerError, TaskberthError
from taskberth.machine.machine import Machine

_BACKUP_POLL_SECONDS = 30.0
# Runs this far back in the line, which no news is likely to concern, look this much less often.
_FAR_BACK, _FAR_BACK_SLOWNESS = 8, 4
SECOND_LOOK_SECONDS = 0.1  # at what is likely to pass soon
# Then it lets go of the mutex for a while, so that no other run can keep this one spinning.
_MOST_RACES_LOST = 20
# After the folder was emptied, the time that the other runs get to put their entries back.
_RESTORING_SECONDS = 2 * BEAT_SECONDS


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
        self.limits = machine.limits
        self.mutex = threading.RLock()
        self.lines = Lines()
        self.outsiders = Outsiders(machine, self.location.nested)
        self.peers: dict[str, Peer] = {}
        self.others: list[Entry] = []
        self.grants: dict[str, Grant] = {}
        self._machine, self._warn = machine, warn
        self._folder = LedgerFolder(self.location.path)
        self._orphans = Orphans(self._folder, machine, stop_containers, self._orphan_cleared)
        self.clocks = WaitClocks(self.grants, capped=machine.limits.gpus is not None)
        self._leases = itertools.count(1)
        self._ahead: Peer | None = None
        self._slowness, self._beats = 1, itertools.count()
        self._cancelled = self._closed = self._checked_privacy = False
        self._settled_at = now = time.monotonic()
        self._entry = Entry(
            run=run,
            name=entry_name(name),
            boot=boot_id(),
            pid=os.getpid(),
            priority=machine.settings.priority,
            limits=machine.limits,
            gpus_served_at=now,
            cpus_served_at=now,
        )
        self.own: OwnEntry | None = None
        self._keeper: Keeper | None = None
        self._unusable: LedgerError | None = None
        try:
            self.own = OwnEntry(self.location, self._entry)
        except LedgerError as error:
            self._unusable = error
            warn(f"{error}. CPU tasks run without regard to other runs, and GPU tasks fail")
        else:
            self._keeper = Keeper(self.own, self._attend)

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
            ticket.steps, ticket.follows = steps, None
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
        if grant.lease not in self.grants:
            return
        nested = self.location.path / grant.nested_name
        if self._orphans.stop_nested(nested, grant.holding.cards, lambda: self._unbook(grant)):
            self._unbook(grant)
        else:
            self._warn(f"{grant.holding.task} stays booked until the runs that it started are gone")

    def _unbook(self, grant: Grant) -> None:
        with self.mutex:
            if self.grants.pop(grant.lease, None):
                self.clocks.note_release(grant)
                self._mark_served(grant)
                self.settle()

    def nested_folder(self, grant: Grant) -> str:
        """The private ledger for runs started under this grant. The first of them makes it."""
        return f"{self.location.path}/{grant.nested_name}"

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
        if self.own and self._keeper:
            self._keeper.stop()
            self.own.close(keep=containers_remain or bool(self.grants) or self._orphans.left_nested)

    def settle(self, wake_others: bool = False) -> None:
        """Take what is this run's due, and wake the runs that are due something."""
        with self.mutex, self._failing_waiters():
            if self._closed:
                return
            self._settled_at, run = time.monotonic(), self._entry.run
            # Published before reading: whoever frees something later sees that we want it.
            wake_others |= self._publish()
            self._read_others()
            races_lost = 0
            while True:
                self._look_at_cards()
                lines, own = self._current()
                placement = self._place(own)
                due = [given for given in placement.assignments if given.run == run]
                if not due:
                    break
                if races_lost == _MOST_RACES_LOST or self._others_may_be_missing():
                    self._look_again_soon()
                    break
                wake_others = True
                if not self._take(due, lines, own):
                    races_lost += 1
                    time.sleep(os.urandom(1)[0] / 50_000)  # up to 5 ms, so that racers fall apart
                    self._read_others()
            if self._publish() or wake_others:
                for other in {given.run for given in placement.assignments} - {run}:
                    self._folder.wake(self.peers[other])
            self.clocks.update(
                lines, [placement.shortages.get((run, n), ()) for n in range(len(lines))]
            )
            for line in lines:
                line.name_successor(self.grants.values())
            position = placement.queue.index(run) if lines else 0
            self._ahead = self.peers[placement.queue[position - 1]] if position else None
            self._slowness = _FAR_BACK_SLOWNESS if position >= _FAR_BACK else 1

    @contextlib.contextmanager
    def _failing_waiters(self) -> Iterator[None]:
        try:
            yield
        except (OSError, TaskberthError) as error:
            told = ledger_error(self.location.path, error) if isinstance(error, OSError) else error
            for line in self.lines:
                self.lines.fail(line, told)
            self._warn(str(told))

    def _current(self) -> tuple[list[Line], Entry]:
        """The lines that the entry has room for, and the entry. The rest come up as those go."""
        lines = self.lines.oldest_first()
        demands = within_weight(line.demand(self.outsiders) for line in lines)
        holdings = tuple(grant.holding for grant in self.grants.values())
        entry = msgspec.structs.replace(self._entry, holdings=holdings, demands=demands)
        return lines[: len(demands)], entry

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
            else:
                self.others.append(peer.entry)

    def _others_may_be_missing(self) -> bool:
        return bool(self.own and time.monotonic() - self.own.restored_at < _RESTORING_SECONDS)

    def _look_again_soon(self) -> None:
        if self._keeper:
            self._keeper.look_in(SECOND_LOOK_SECONDS)

    def _look_at_cards(self) -> None:
        """Ask NVML about the cards that this run wants; those held whole, only after a fault."""
        holdings = [grant.holding for grant in self.grants.values()]
        holdings += [holding for entry in self.others for holding in entry.holdings]
        wanted = {card for line in self.lines for card in line.cards}
        booked = {card for holding in holdings for card in holding.cards}
        whole = {card for holding in holdings if not holding.share_mib for card in holding.cards}
        known = set(self.outsiders.obstacles)
        self.outsiders.look_at(wanted - whole, booked)
        if self.outsiders.faults:  # it may be the driver's, and then no card is worth waiting for
            self.outsiders.look_at(wanted, booked)
        if self.outsiders.settling or not known.issuperset(self.outsiders.obstacles):
            self._look_again_soon()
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
        stopped = {run for run, peer in self.peers.items() if peer.state == "stopped"}
        distances = {own.run: self._machine.distances} if several else None
        return place([own, *self.others], stopped, distances)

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
            if self._others_may_be_missing() or not still_fits(own, due, self.others):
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
        lease = f"{self._entry.run}.{next(self._leases)}"
        return Grant(lease, step, offer, cards, holding, f"{lease}.{os.urandom(6).hex()}.nested")

    def _mark_served(self, grant: Grant) -> None:
        field = "gpus_served_at" if grant.cards else "cpus_served_at"
        self._entry = msgspec.structs.replace(self._entry, **{field: time.monotonic()})

    def _attend(self, woken: bool, beat: bool, look: bool) -> None:
        with self.mutex, self._failing_waiters():
            if beat and self.own:
                self.own.publish()
            if self.lines:
                look = look or (beat and self._may_have_missed_news())
                if woken or look:
                    self.settle(wake_others=look)

    def _may_have_missed_news(self) -> bool:
        if next(self._beats) % self._slowness:
            return False
        settled_seconds = time.monotonic() - self._settled_at
        if not self._ahead or settled_seconds > _BACKUP_POLL_SECONDS * self._slowness:
            return True
        return self._folder.read(self._ahead.run) != self._ahead or self.outsiders.any_left()

    def _orphan_cleared(self, peer: Peer, how: str) -> None:
        self._warn(f"run {peer.run} was killed; {how}, and what it held is free again")
        self.settle(wake_others=True)

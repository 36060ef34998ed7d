"""One task's wait: through its profiles in order, each for its own time."""

import math
import time
from collections.abc import Callable, Iterator

from taskberth.capacity.ledger import SECOND_LOOK_SECONDS, Ledger
from taskberth.capacity.placement import Shortage, over_gpu_cap
from taskberth.capacity.plan import Plan, Step
from taskberth.capacity.status import user_name
from taskberth.capacity.tickets import Grant, Ticket, cards_of
from taskberth.errors import NoProfileAvailable
from taskberth.runs import events
from taskberth.units import show_seconds

# Most waits for cores end sooner than a line about them could be read.
_QUIET_SECONDS = 1.0
_NEWS_EVERY_SECONDS = 15.0
_MOST_HOLDERS_NAMED = 4

# Told, during a wait, of the run's own grant that the task is next in line for, or of none.
type Expect = Callable[[Grant | None], None]


def wait_for_grant(
    ledger: Ledger,
    plan: Plan,
    task: str,
    ready_at: float,
    emit: Callable[[events.Event], None],
    expect: Expect | None = None,
) -> Grant:
    """Raises NoProfileAvailable, Cancelled, GpuFault or LedgerError, and then holds nothing."""
    wait = _Wait(ledger, plan, task, ready_at, emit)
    if not plan.steps:
        raise wait.failure(
            "Add a CPU profile (for exec, --or-cpu), or list the types here with `taskberth gpus`"
        )
    expected = None
    try:
        ledger.ask(wait.ticket, plan.steps[:1])
        while True:
            with ledger.mutex:
                wait.ticket.changed.clear()
                if wait.ticket.grant:
                    return wait.ticket.grant
                if wait.ticket.error:
                    raise wait.ticket.error
                pause, follows = wait.tick(), wait.ticket.follows
            if expect and follows is not expected:
                expect(expected := follows)
                continue
            wait.ticket.changed.wait(pause)
    except BaseException:
        ledger.withdraw(wait.ticket)
        raise


class _Wait:
    def __init__(
        self,
        ledger: Ledger,
        plan: Plan,
        task: str,
        ready_at: float,
        emit: Callable[[events.Event], None],
    ) -> None:
        self._ledger, self._plan, self._task, self._emit = ledger, plan, task, emit
        self.ticket = Ticket(task, ready_at, plan.steps[:1])
        self._began = [ready_at]  # when each open step's wait began
        self._quiet_until = time.monotonic() + _QUIET_SECONDS
        self._told: object = None
        self._looked_again = False

    def tick(self) -> float:
        """Move on if the wait has run out, and return the seconds until the next look."""
        now, steps = time.monotonic(), self._plan.steps
        stage = len(self.ticket.steps) - 1
        line = self._ledger.lines.of(self.ticket)
        if not line or not line.shortages:  # more distinct requests wait than the ledger shows
            return _NEWS_EVERY_SECONDS
        step, shortage, is_last = steps[stage], line.shortages[stage], stage == len(steps) - 1
        began = self._began[stage]
        if is_last:  # a run does not fail behind its own queue
            began = max(began, self._ledger.clocks.last_held(line.cards))
        ends = None
        if step.wait_seconds is not None and began < math.inf:
            ends = self._ledger.clocks.stopwatch(step).runs_out(began, step.wait_seconds)
        if ends is not None and ends <= now:
            if not is_last:
                self._advance(ends)
                return 0.0
            if line.cards & self._ledger.outsiders.settling:
                return SECOND_LOOK_SECONDS
            if set(line.shortages) == {"cards"}:
                self._give_up()
                return 0.0
            ends = None
        if now < self._quiet_until:
            return min(self._quiet_until, ends or math.inf) - now
        self._tell(step, shortage, None if ends is None else ends - now)
        return min(_NEWS_EVERY_SECONDS, (ends or math.inf) - now)

    def _advance(self, at: float) -> None:
        opened = len(self.ticket.steps)
        old, new = self._plan.steps[opened - 1 : opened + 1]
        waited, holders = at - self._began[-1], "; ".join(self._holders(old))
        self._emit(
            events.Advanced(self._task, old.profile.label, new.profile.label, waited, holders)
        )
        self._began.append(at)
        self._ledger.ask(self.ticket, self._plan.steps[: opened + 1])

    def _give_up(self) -> None:
        if self._looked_again:
            raise self.failure("Lengthen the waits, add a CPU profile, or see `taskberth status`")
        # What this run knows may be old, if it was stopped or nobody had cause to wake it.
        self._looked_again = True
        self._ledger.settle()

    def _tell(self, step: Step, shortage: Shortage, seconds_left: float | None) -> None:
        self._looked_again = False
        holders = "; ".join(self._holders(step)) if shortage == "cards" else ""
        news = step, shortage, seconds_left is None, holders
        if news != self._told:
            self._told = news
            self._emit(
                events.Waiting(self._task, step.profile.label, shortage, holders, seconds_left)
            )

    def _holders(self, step: Step) -> Iterator[str]:
        ledger = self._ledger
        labels = {card.uuid: card.label for offer in step.offers for card in offer.cards}
        held = {card.uuid for grant in ledger.grants.values() for card in grant.cards}
        if over_gpu_cap(ledger.limits, held, step.profile.gpu_count):
            yield f"this run's max_gpus is {ledger.limits.gpus}"
        for uuid in cards_of(step)[:_MOST_HOLDERS_NAMED]:
            names = ["this run" for grant in ledger.grants.values() if uuid in grant.holding.cards]
            for entry in ledger.others:
                peer = ledger.peers[entry.run]
                state = "" if peer.state == "running" else f"{peer.state} "
                names += [
                    f"{holding.task} of {user_name(peer.uid)}'s {state}run {entry.run}"
                    for holding in entry.holdings
                    if uuid in holding.cards
                ]
            if names:
                named = list(dict.fromkeys(names))[:_MOST_HOLDERS_NAMED]
                yield f"{labels[uuid]} is held by {', '.join(named)}"
            elif uuid in ledger.outsiders.obstacles:
                yield f"{labels[uuid]} is {ledger.outsiders.obstacles[uuid]}"
            else:
                yield f"{labels[uuid]} is free, but kept for others or too few"

    def failure(self, remedy: str) -> NoProfileAvailable:
        now, began = time.monotonic(), iter(self._began)
        lines = []
        for entry in self._plan.entries:
            if isinstance(entry, Step):
                waited, holders = show_seconds(now - next(began)), ", ".join(self._holders(entry))
                lines.append(f"{entry.profile.label}: waited {waited} ({holders})")
            else:
                lines.append(str(entry))
        return NoProfileAvailable(self._task, lines, remedy)

"""What one run's waits are timed by: when cards were short, and when it last held one itself."""

import math
import time
from collections.abc import Mapping, Sequence

from taskberth.capacity.placement import Shortage
from taskberth.capacity.plan import Step
from taskberth.capacity.stopwatch import Stopwatch
from taskberth.capacity.tickets import Grant, Line, cards_of
from taskberth.machine.cards import CardUuid


class WaitClocks:
    """Use it under the ledger's mutex. `capped`: max_gpus is set."""

    def __init__(self, grants: Mapping[str, Grant], capped: bool) -> None:
        self._grants, self._capped = grants, capped
        self._stopwatches: dict[object, Stopwatch] = {}
        self._released_at: dict[CardUuid, float] = {}

    def stopwatch(self, step: Step) -> Stopwatch:
        """Runs while this run waits for that step and its cards are taken."""
        key = cards_of(step), step.profile.gpu_count, step.gpu_share_mib
        return self._stopwatches.setdefault(key, Stopwatch())

    def last_held(self, cards: frozenset[CardUuid]) -> float:
        """When this run last held one of these cards: inf if it does now, -inf if it never has."""
        held_at = self._released_at | {
            card: math.inf for grant in self._grants.values() for card in grant.holding.cards
        }
        # Under max_gpus, any card that the run holds keeps it from the others.
        times = (at for card, at in held_at.items() if self._capped or card in cards)
        return max(times, default=-math.inf)

    def note_release(self, grant: Grant) -> None:
        self._released_at |= dict.fromkeys(grant.holding.cards, time.monotonic())

    def update(self, lines: Sequence[Line], shortages: Sequence[tuple[Shortage, ...]]) -> None:
        """Start and pause the stopwatches, and tell the tasks whose time left has changed."""
        running = set()
        for line, short_of in zip(lines, shortages, strict=True):
            for step, shortage in zip(line.steps, short_of, strict=False):
                if shortage == "cards":
                    running.add(self.stopwatch(step))
            is_timed = line.steps[-1].wait_seconds is not None
            behind = is_timed and self.last_held(line.cards) == math.inf
            if short_of != line.shortages or (line.behind_own_run and not behind):
                line.notify()
            line.shortages, line.behind_own_run = short_of, behind
        now = time.monotonic()
        for stopwatch in self._stopwatches.values():
            stopwatch.set(stopwatch in running, now)

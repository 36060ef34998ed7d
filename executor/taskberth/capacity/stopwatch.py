"""How long a run has been kept from some cards."""

import math
from bisect import bisect_right


class Stopwatch:
    """Remembers when it ran, so that a wait can be measured from any past moment.

    That lets a task's wait start when the task became ready, though a thread takes it up later.
    """

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._totals: list[float] = []  # the time run by the end of each span; inf while running

    @property
    def running(self) -> bool:
        return bool(self._totals) and self._totals[-1] == math.inf

    def set(self, running: bool, now: float) -> None:
        if running and not self.running:
            self._starts.append(now)
            self._totals.append(math.inf)
        elif self.running and not running:
            self._totals[-1] = self.reading(now)

    def reading(self, at: float) -> float:
        span = bisect_right(self._starts, at) - 1
        if span < 0:
            return 0.0
        return min(self._total_before(span) + at - self._starts[span], self._totals[span])

    def runs_out(self, start: float, seconds: float) -> float | None:
        """When a wait begun at `start` ends, in the past or the future. None while it is paused."""
        target = self.reading(start) + seconds
        span = bisect_right(self._totals, target)
        if span == len(self._totals):
            return None
        return max(start, self._starts[span] + target - self._total_before(span))

    def _total_before(self, span: int) -> float:
        return self._totals[span - 1] if span else 0.0

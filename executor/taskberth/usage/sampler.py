"""One thread that samples all of a run's commands. No command ever waits for it."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from taskberth.machine.cards import Card
from taskberth.machine.machine import Machine
from taskberth.runs.usage import Usage
from taskberth.runtimes.base import Process
from taskberth.runtimes.footprint import HasTotals, MeasuredElsewhere
from taskberth.usage.tally import CardTally, Tally
lazy from taskberth.usage.meters import Meter, open_meter

# Finding a container's cgroup costs a call to its engine, which shorter tasks are spared.
_FIRST_LOOK_SECONDS = 0.25
# A cgroup goes with its container, and with it what was used since the last sample. So the gap
# stays a small part of the command's age.
_GAP_PER_AGE, _LEAST_GAP_SECONDS, _MOST_GAP_SECONDS = 0.04, 0.05, 1.0
# Where readings are dear, as with hundreds of processes, the gaps grow to keep within this.
_SHARE_OF_A_CORE, _MOST_DEAR_GAP_SECONDS = 0.03, 10.0
# The gaps double from the first, so that a live run soon has figures and a long one few lines.
_FIRST_NEWS_SECONDS, _MOST_NEWS_GAP_SECONDS = 10.0, 60.0


class Measurement:
    def __init__(
        self,
        process: Process,
        cards: Sequence[Card],
        shared: bool,
        on_news: Callable[[Usage], None] | None,
    ) -> None:
        self._process, self._cards, self._shared, self._on_news = process, cards, shared, on_news
        self._tally = Tally({card.uuid: CardTally(card.memory_mib, shared) for card in cards})
        self._meter: Meter | None = None
        self._lock = threading.RLock()
        self._ended = False
        self._began = time.monotonic()
        self._news_due = self._began + _FIRST_NEWS_SECONDS
        self._is_far = isinstance(process, MeasuredElsewhere)
        self.due = self._news_due if self._is_far else self._began + _FIRST_LOOK_SECONDS

    @property
    def usage(self) -> Usage:
        """So far, and final once the `with` has ended."""
        if isinstance(self._process, MeasuredElsewhere):
            return self._process.usage or Usage()
        with self._lock:
            return self._tally.usage()

    def visit(self, machine: Machine, among: int) -> None:
        """A far command has news too, though empty: it tells how long a killed run lived."""
        if not self._is_far:
            self._sample(machine, among)
        if (now := time.monotonic()) >= self._news_due:
            self._news_due = now + min(now - self._began, _MOST_NEWS_GAP_SECONDS)
            if self._on_news and not self._ended:
                self._on_news(self.usage)
        if self._is_far:
            self.due = self._news_due

    def _sample(self, machine: Machine, among: int) -> None:
        self._meter = meter = self._meter or open_meter(self._process.footprint)
        worked = time.thread_time()
        sample = meter.read() if meter else None
        now = time.monotonic()
        activities = {card.uuid: machine.nvml.activity(card.uuid) for card in self._cards}
        pids = set(meter.pids() if meter and self._shared else ())
        age, cost = now - self._began, time.thread_time() - worked
        gap = min(max(age * _GAP_PER_AGE, _LEAST_GAP_SECONDS), _MOST_GAP_SECONDS)
        self.due = now + max(gap, min(cost * among / _SHARE_OF_A_CORE, _MOST_DEAR_GAP_SECONDS))
        with self._lock:
            if self._ended:  # the cards may be another task's by now
                return
            if sample:
                self._tally.add(age, sample)
            for uuid, activity in activities.items():
                self._tally.cards[uuid].add(age, activity, pids)

    def end(self) -> None:
        with self._lock:
            self._ended = True
            if isinstance(self._process, HasTotals) and self._process.totals:
                self._tally.finish(self._process.totals)


class Sampler:
    """Thread-safe. Its thread lives only while there is something to measure."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._changed = threading.Condition()
        self._open: set[Measurement] = set()
        self._wakes_at: float | None = None  # None while there is no thread
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def measuring(
        self,
        process: Process,
        cards: Sequence[Card] = (),
        shared: bool = False,
        on_news: Callable[[Usage], None] | None = None,
    ) -> Iterator[Measurement]:
        """Wait for the process inside, and release its cards only after.

        `shared` says that others may use the cards too. `on_news` gets the usage now and then.
        """
        measurement = Measurement(process, cards, shared, on_news)
        self._add(measurement)
        try:
            yield measurement
        finally:
            measurement.end()
            with self._changed:
                self._open.discard(measurement)

    def close(self) -> None:
        """Once nothing is measured: wait for the thread, which may be asleep until a next look."""
        with self._changed:
            self._changed.notify()
        if self._thread:
            self._thread.join(_MOST_GAP_SECONDS)

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._work, name="sampler", daemon=True)
        thread.start()
        self._thread = thread

    def _add(self, measurement: Measurement) -> None:
        with self._changed:
            self._open.add(measurement)
            if self._wakes_at is None:
                # The command runs already, and must be waited for even if no thread can be had.
                with contextlib.suppress(RuntimeError):
                    self._start_thread()
                    self._wakes_at = measurement.due
            elif measurement.due < self._wakes_at:
                self._changed.notify()

    def _work(self) -> None:
        try:
            while measurement := self._next_due():
                measurement.due = math.inf  # so that a fault in reading one spares the others
                measurement.visit(self._machine, len(self._open))
        except BaseException:
            self._start_thread()
            raise

    def _next_due(self) -> Measurement | None:
        with self._changed:
            while self._open:
                first = min(self._open, key=lambda measurement: measurement.due)
                if (left := first.due - time.monotonic()) <= 0:
                    return first
                self._wakes_at = first.due
                self._changed.wait(min(left, _MOST_DEAR_GAP_SECONDS))
            self._wakes_at = None
            return None

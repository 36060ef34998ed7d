"""Threads for an engine's calls, in place of its one pool of a thread per core.

In that pool, tasks that wait for a GPU would keep CPU tasks from starting, and a thread for every
waiter would not scale. So each call of the workflow has a queue of its own, served by a few more
threads than the machine can run tasks.

Threads that all run Python only fight over the interpreter, which makes cache hits a third slower.
So one thread of a queue, its starter, takes job after job. Another takes over only when the starter
steps aside to wait for a reservation, or is slow, as when it hashes or pulls. For the same reason,
a starter holds back its results until then, so that the engine's thread sleeps meanwhile.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple
lazy from concurrent.futures import Future

from taskberth.errors import Cancelled

_SPARE_THREADS = 16  # for GPU tasks, which do not wait for cores, and for hits behind waiters
_THREADS_IN_ALL = 96  # beyond the cores; each may hold a log open. Past it, a queue gets one more
_SLOW_SECONDS = 0.02  # ten times a cache hit

_this_thread = threading.local()


def step_aside() -> None:
    """If a TaskQueue runs this thread, let its next job begin."""
    if hand_over := getattr(_this_thread, "hand_over", None):
        hand_over()


type _Future = Future[Any]  # an alias is evaluated late, so `exec` does not load its module


class _Job(NamedTuple):
    future: _Future
    work: Callable[[], Any]
    submitted: float


class _Queue:
    def __init__(self) -> None:
        self.jobs: deque[_Job] = deque()
        self.threads = 0
        self.starter: threading.Thread | None = None
        self.started_at = 0.0  # the starter's job
        self.results: deque[tuple[Future[Any], Any]] = deque()  # that the starter has held back

    def hand_in_results(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                future, result = self.results.popleft()
                future.set_result(result)


class TaskQueue:
    def __init__(
        self, cpus: int, dropped: Callable[[], Exception] = Cancelled, at_most: int = 0
    ) -> None:
        """`dropped` makes the error of a job that never starts. `at_most` bounds all jobs."""
        self._per_queue = at_most or min(cpus, 512) + _SPARE_THREADS
        self._in_all = at_most or min(cpus, 512) + _THREADS_IN_ALL
        self._one_queue, self._dropped = bool(at_most), dropped
        self._changed = threading.Condition()
        self._queues: dict[str, _Queue] = {}
        self._threads = 0
        self._watching = self._closed = False
        self._submitted_at = 0.0

    def submit(self, name: str, work: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with self._changed:
            if self._closed:
                future.set_exception(self._dropped())
            else:
                queue = self._queues.setdefault("" if self._one_queue else name, _Queue())
                self._submitted_at = time.monotonic()
                queue.jobs.append(_Job(future, work, self._submitted_at))
                self._serve(queue)
        return future

    def queued_seconds(self) -> float:
        """How long the calling thread's task waited here."""
        return float(getattr(_this_thread, "queued_seconds", 0.0))

    def close(self) -> None:
        """Drop what has not started, and wait for the rest."""
        with self._changed:
            self._closed = True
            for queue in self._queues.values():
                while queue.jobs:
                    if (future := queue.jobs.popleft().future).set_running_or_notify_cancel():
                        future.set_exception(self._dropped())
            self._changed.wait_for(lambda: not self._threads)

    def _serve(self, queue: _Queue) -> None:
        if not queue.jobs:
            return
        has_room = queue.threads < self._per_queue and self._threads < self._in_all
        if not queue.starter and (has_room or not queue.threads):
            queue.threads += 1
            self._threads += 1
            queue.starter = threading.Thread(target=self._work, args=(queue,), name="call")
            queue.started_at = time.monotonic()
            queue.starter.start()
        if queue.starter and not self._watching:
            self._watching = True
            threading.Thread(target=self._replace_slow_starters, daemon=True).start()

    def _replace_starter(self, queue: _Queue, starter: threading.Thread | None) -> None:
        with self._changed:
            if queue.starter is starter:
                queue.starter = None
                self._serve(queue)
        queue.hand_in_results()

    def _replace_slow_starters(self) -> None:
        while True:
            time.sleep(_SLOW_SECONDS)
            with self._changed:
                watched = [queue for queue in self._queues.values() if queue.jobs and queue.starter]
                if not watched:
                    self._watching = False
                    return
                for queue in watched:
                    # While the engine submits a scatter, a starter only lacks the interpreter.
                    since = max(queue.started_at, self._submitted_at)
                    if time.monotonic() - since > _SLOW_SECONDS:
                        self._replace_starter(queue, queue.starter)

    def _work(self, queue: _Queue) -> None:
        me = threading.current_thread()
        _this_thread.hand_over = lambda: self._replace_starter(queue, me)
        while job := self._take(queue, me):
            if not queue.jobs:  # nothing watches the last job for slowness
                queue.hand_in_results()
            if job.future.set_running_or_notify_cancel():
                _this_thread.queued_seconds = time.monotonic() - job.submitted
                try:
                    queue.results.append((job.future, job.work()))
                except BaseException as error:
                    job.future.set_exception(error)
            if queue.starter is not me or not queue.jobs:
                queue.hand_in_results()
        queue.hand_in_results()

    def _take(self, queue: _Queue, me: threading.Thread) -> _Job | None:
        """None ends the thread."""
        with self._changed:
            if queue.starter in (me, None):
                queue.starter, queue.started_at = me if queue.jobs else None, time.monotonic()
                if queue.jobs:
                    self._serve(queue)
                    return queue.jobs.popleft()
            queue.threads -= 1
            self._threads -= 1
            for other in self._queues.values():
                self._serve(other)
            self._changed.notify_all()
            return None

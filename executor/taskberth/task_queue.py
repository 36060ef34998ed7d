"""Threads for an engine's calls, in place of its one pool of a thread per core.

In that pool, tasks that wait for a GPU would keep CPU tasks from starting, and a thread for every
waiter would not scale. So each call of the workflow has a queue of its own, served by a few more
threads than the machine can run tasks.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from taskberth.errors import Cancelled

_SPARE_THREADS = 16  # for GPU tasks, which do not wait for cores, and for hits behind waiters
_THREADS_IN_ALL = 96  # beyond the cores; each may hold a log open. Past it, a queue gets one more

_Job = tuple["Future[Any]", Callable[[], Any], float]


class TaskQueue:
    def __init__(
        self, cpus: int, dropped: Callable[[], Exception] = Cancelled, at_most: int = 0
    ) -> None:
        """`dropped` makes the error of a job that never starts. `at_most` bounds all jobs."""
        self._per_queue = at_most or min(cpus, 512) + _SPARE_THREADS
        self._in_all = at_most or min(cpus, 512) + _THREADS_IN_ALL
        self._one_queue, self._dropped = bool(at_most), dropped
        self._changed = threading.Condition()
        self._queues: dict[str, deque[_Job]] = {}
        self._threads: Counter[str] = Counter()
        self._closed = False
        self._current = threading.local()

    def submit(self, name: str, job: Callable[[], Any]) -> "Future[Any]":
        future: Future[Any] = Future()
        name = "" if self._one_queue else name
        with self._changed:
            if self._closed:
                future.set_exception(self._dropped())
            else:
                self._queues.setdefault(name, deque()).append((future, job, time.monotonic()))
                self._add_thread(name)
        return future

    def queued_seconds(self) -> float:
        """How long the calling thread's task waited here."""
        return float(getattr(self._current, "queued_seconds", 0.0))

    def close(self) -> None:
        """Drop what has not started, and wait for the rest."""
        with self._changed:
            self._closed = True
            for queue in self._queues.values():
                while queue:
                    if (future := queue.popleft()[0]).set_running_or_notify_cancel():
                        future.set_exception(self._dropped())
            self._changed.wait_for(lambda: not self._threads.total())

    def _add_thread(self, name: str) -> None:
        has = self._threads[name]
        room = has < self._per_queue and self._threads.total() < self._in_all
        if self._queues[name] and (room or not has):
            self._threads[name] += 1
            threading.Thread(target=self._work, args=(name,), name=f"call-{name}").start()

    def _work(self, name: str) -> None:
        while True:
            with self._changed:
                if not self._queues[name]:
                    self._threads[name] -= 1
                    for other in self._queues:
                        self._add_thread(other)
                    self._changed.notify_all()
                    return
                future, job, submitted = self._queues[name].popleft()
                self._add_thread(name)
            if future.set_running_or_notify_cancel():
                self._current.queued_seconds = time.monotonic() - submitted
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)

"""Keeps Slurm's queue in step with what a run's tasks wait for.

One thread submits, cancels and polls, so its pace does not depend on the number of tasks. Another
reads the jobs' own news, which needs no poll and tells of every start and every success.
"""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from taskberth.errors import LaunchError, TaskberthError
from taskberth.machine.slurm_client import SlurmError
from taskberth.runs.tail import last_lines
from taskberth.settings import Settings
from taskberth.slurm.controller import FORGOTTEN, Controller, JobSize, JobStatus
from taskberth.slurm.mailbox import LOG, Ended, Mailbox, Started, pauses
from taskberth.slurm.rationing import Demand, ration

_LEAST_POLL_SECONDS, _MOST_POLL_SECONDS = 2.0, 30.0
_OUTAGE_SECONDS = 1800.0  # after which waiting tasks fail; running ones need no controller
_SUBMITS_PER_TURN = 10  # between looks at what is still wanted
_SITE_LIMIT_SECONDS = 60.0  # it counts the user's other jobs too, so it is tried again


class Job:
    def __init__(self, size: JobSize, box: Mailbox) -> None:
        self.size, self.box = size, box
        self.id = ""
        self.status = JobStatus("PENDING")
        self.started: Started | None = None
        self.ended: Ended | None = None
        self.changed = threading.Event()

    @property
    def log_tail(self) -> list[str]:
        return last_lines(str(self.box.path / LOG))

    @property
    def place(self) -> str:
        return f"Slurm job {self.id}" + (f" on {self.started.node}" if self.started else "")


class Customer(Protocol):
    """Called with the lock held."""

    def wanted(self) -> Mapping[JobSize, int]:
        """How many tasks wait for each size, the most pressing first."""

    def offer(self, job: Job) -> None:
        """A job has started. It is the customer's to use or dismiss."""

    def refuse(self, size: JobSize, reason: str) -> None:
        """Slurm will never run a job of this size."""

    def fail(self, error: TaskberthError, size: JobSize | None = None) -> None:
        """End the waits for this size, or all."""

    def reconsider(self) -> None:
        """A poll has told more of the pending jobs."""

    def warn(self, text: str) -> None: ...


class Jobs:
    """Call its methods, but for `close`, with `lock` held."""

    def __init__(
        self, folder: Path, settings: Settings, lock: threading.RLock, customer: Customer
    ) -> None:
        self._settings, self._lock, self._customer = settings, lock, customer
        self._controller = Controller(folder, settings.slurm.options)
        self._numbers = itertools.count(1)
        self._live: dict[str, Job] = {}  # by their folders' names, oldest first
        self._to_cancel: list[str] = []
        self._may_have_strays = False
        self._site_limit, self._site_limit_until = 0, 0.0
        self._polled_at, self._poll_seconds = time.monotonic(), _LEAST_POLL_SECONDS
        self._is_poll_awaited = False
        self._wake, self._expect_news = threading.Event(), threading.Event()
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=work, name="slurm", daemon=True)
            for work in (self._attend, self._read_news)
        ]
        for thread in self._threads:
            thread.start()

    def pending(self, size: JobSize) -> list[Job]:
        return [job for job in self._live.values() if job.size == size and not job.started]

    def wants_changed(self) -> None:
        self._wake.set()

    def expect_news(self) -> None:
        self._expect_news.set()

    def poll_soon(self) -> None:
        self._is_poll_awaited = True
        self._wake.set()

    def dismiss(self, job: Job) -> None:
        """Without its folder it runs nothing, so it does no harm if it starts meanwhile."""
        if self._live.pop(job.box.path.name, None):
            job.box.remove()
            if job.id and not (job.ended or job.status.is_final):
                self._to_cancel.append(job.id)
            self._wake.set()

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._expect_news.set()
        for thread in self._threads:
            thread.join()
        try:
            self._controller.close(bool(self._live or self._to_cancel or self._may_have_strays))
        except SlurmError as error:
            self._customer.warn(f"{error}. Jobs that are still queued will end as they start")

    def _attend(self) -> None:
        failing_since = math.inf
        while not self._closed.is_set():
            self._wake.clear()
            try:
                self._take_turn()
                failing_since = math.inf
            except (SlurmError, OSError) as error:
                now = time.monotonic()
                failing_since = min(failing_since, now)
                self._report_trouble(error, now - failing_since)
                self._closed.wait(
                    min(_LEAST_POLL_SECONDS + now - failing_since, _MOST_POLL_SECONDS)
                )
            else:
                self._wake.wait(self._next_poll - time.monotonic() if self._live else None)

    def _report_trouble(self, error: SlurmError | OSError, seconds: float) -> None:
        with self._lock:
            if isinstance(error, OSError):
                folder = self._controller.folder
                self._customer.fail(LaunchError(f"cannot write in {folder}: {error.strerror}"))
            elif seconds > _OUTAGE_SECONDS and not any(job.started for job in self._live.values()):
                self._customer.fail(error)
            else:
                self._customer.warn(f"{error}. Trying again")

    @property
    def _next_poll(self) -> float:
        return self._polled_at + (
            _LEAST_POLL_SECONDS if self._is_poll_awaited else self._poll_seconds
        )

    @property
    def _knows_site_limit(self) -> bool:
        return time.monotonic() < self._site_limit_until

    def _take_turn(self) -> None:
        if self._live and time.monotonic() >= self._next_poll:
            self._poll()
        with self._lock:
            missing = self._trim()
            doomed, self._to_cancel = self._to_cancel, []
        if doomed:
            try:
                self._controller.cancel(doomed)
            except SlurmError:
                self._may_have_strays = True
        for size in missing[:_SUBMITS_PER_TURN]:
            if not (self._closed.is_set() or self._submit(size)):
                break
        if missing:
            self._wake.set()

    def _trim(self) -> list[JobSize]:
        """Dismiss the pending jobs that are too many, and return the sizes to submit."""
        wanted = self._customer.wanted()
        pending: dict[JobSize, list[Job]] = {size: [] for size in wanted}
        started = [job for job in self._live.values() if job.started]
        for job in self._live.values():
            if not job.started:
                pending.setdefault(job.size, []).append(job)
        most_gpus = self._settings.max_gpus
        most_jobs = self._site_limit if self._knows_site_limit else self._settings.slurm.max_jobs
        counts = ration(
            [Demand(wanted.get(size, 0), len(jobs), size.gpus) for size, jobs in pending.items()],
            most_jobs - len(started),
            math.inf if most_gpus is None else most_gpus - sum(job.size.gpus for job in started),
        )
        missing = []
        for (size, jobs), count in zip(pending.items(), counts, strict=True):
            for job in jobs[count:]:
                self.dismiss(job)
            missing += [(place, size) for place in range(len(jobs), count)]
        return [size for _, size in sorted(missing, key=lambda pair: pair[0])]

    def _submit(self, size: JobSize) -> bool:
        """False if Slurm refused it."""
        job = Job(size, Mailbox(self._controller.folder / str(next(self._numbers))))
        job.box.path.mkdir()
        try:
            job.id = self._controller.submit(size, job.box)
        except SlurmError as error:
            job.box.remove()
            with self._lock:
                if error.is_submit_limit and self._live and not self._knows_site_limit:
                    # No outage, however long it lasts. As a cap, it leaves room for a fallback.
                    self._site_limit = len(self._live)
                    self._site_limit_until = time.monotonic() + _SITE_LIMIT_SECONDS
                elif error.may_pass:  # a request that timed out may have been taken all the same
                    self._may_have_strays = True
                    raise
                else:
                    self._customer.refuse(size, str(error))
            return False
        with self._lock:
            self._live[job.box.path.name] = job
        self._expect_news.set()
        return True

    def _poll(self) -> None:
        self._is_poll_awaited, self._polled_at = False, time.monotonic()
        self._poll_seconds = min(2 * self._poll_seconds, _MOST_POLL_SECONDS)
        statuses = self._controller.poll()
        with self._lock:
            self._collect_news()  # what a job wrote before its end outranks that
            for job in list(self._live.values()):
                if not job.status.is_final:
                    job.status = statuses.get(job.id, FORGOTTEN)
                if job.started:
                    job.changed.set()
                elif job.status.is_final or job.status.is_hopeless(job.size):
                    self._never_started(job)
            self._customer.reconsider()

    def _never_started(self, job: Job) -> None:
        """After a fault of the cluster's, or an idle end, another job takes its place."""
        state = job.status.state
        if job.status.is_hopeless(job.size):
            self._customer.refuse(job.size, f"Slurm holds such a job for {job.status.reason}")
        elif state == "CANCELLED":
            error = LaunchError(f"somebody cancelled Slurm job {job.id}. Run it again")
            self._customer.fail(error, job.size)
        elif state in ("FAILED", "OUT_OF_MEMORY", "TIMEOUT", "DEADLINE"):
            said = " ".join(job.log_tail[-3:]) or "it wrote no log"
            error = LaunchError(
                f"Slurm job {job.id} ended as {state} before it could take a task ({said}). The "
                f"nodes must share {self._controller.folder.parent} (folder under [slurm]) and "
                "this installation of taskberth"
            )
            self._customer.fail(error, job.size)
        self.dismiss(job)

    def _read_news(self) -> None:
        while not self._closed.is_set():
            self._expect_news.clear()
            for pause in pauses():
                with self._lock:
                    has_news = self._collect_news()
                if has_news or self._expect_news.wait(pause if self._live else None):
                    break

    def _collect_news(self) -> bool:
        news, found = self._controller.news, False
        with contextlib.suppress(OSError):  # a poll will tell of the job's end
            jobs = [(self._live.get(name.partition(".")[0]), name) for name in news.names()]
            # A job may be quicker to start than we are to list it; then its news must wait.
            known = [(job, name) for job, name in jobs if job]
            for job, name in sorted(known, key=lambda pair: not pair[0].size.gpus):
                found = True
                if isinstance(message := news.take(name), Started):
                    job.started = message
                    self._customer.offer(job)
                else:
                    job.ended = message
                    job.changed.set()
            for _, name in jobs:
                if not (self._controller.folder / name.partition(".")[0]).exists():
                    (news.path / name).unlink(missing_ok=True)
        return found

"""An attempt in a Slurm job, as the run sees it."""

import contextlib
import itertools
import os
import re
import signal
import stat
import threading
import time
from collections.abc import Callable
from functools import partial

from taskberth.errors import LaunchError
from taskberth.runs.usage import Usage
from taskberth.runtimes.base import Allotment, Exit, Image, Interrupted, Launch, TimedOut
from taskberth.settings import Settings
from taskberth.slurm import relay
from taskberth.slurm.jobs import Job, Jobs
from taskberth.slurm.mailbox import ORDER, SIGNAL, STREAMS, Failure, Order

_KILLED = 128 + signal.SIGKILL
_ANSWER_TO_KILL_SECONDS = 10.0  # then the job is left to scancel
_VERDICT_SECONDS = 60.0  # from a failure until Slurm has said how the job ended
# With OverMemoryKill in place of cgroups, only the log tells: the state is FAILED or CANCELLED.
_OVER_MEMORY = re.compile(r"error: .*exceeded (job |virtual )?memory limit", re.IGNORECASE)
_INTERRUPTIONS = {
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
}


class JobProcess:
    def __init__(self, job: Job, jobs: Jobs, warn: Callable[[str], None]) -> None:
        self._job, self._jobs, self._warn = job, jobs, warn
        self._signals = itertools.count()
        self._give_up_at: float | None = None
        self._was_signalled = False
        self._over = threading.Event()
        self._receivers: list[threading.Thread] = []
        self._folder: str | None = None

    def order(
        self,
        settings: Settings,
        runtime: str,
        launch: Launch,
        image: Image | None,
        allotment: Allotment,
    ) -> None:
        box, self._folder = self._job.box, launch.capture.folder if launch.capture else None
        paths = () if launch.stream_files else tuple(_path_of(fd, launch) for fd in launch.streams)
        try:
            box.put(ORDER, Order(settings, runtime, launch, image, allotment, paths))
        except OSError as error:
            raise LaunchError(f"cannot write in {box.path}: {error.strerror}") from None
        self._jobs.expect_news()
        for name, descriptor, path in zip(STREAMS, launch.streams, paths, strict=False):
            if path is None and name == "stdin":
                relay.in_thread(partial(relay.send, descriptor, box, name, self._over))
            elif path is None:
                work = partial(relay.receive, box, name, descriptor, self._over)
                self._receivers.append(relay.in_thread(work))

    def signal(self, number: int) -> None:
        self._was_signalled = True
        with contextlib.suppress(OSError):  # it has ended
            self._job.box.put(f"{SIGNAL}.{next(self._signals):09}", int(number))
        self._jobs.expect_news()
        if number == signal.SIGKILL:
            self._give_up_at = time.monotonic() + _ANSWER_TO_KILL_SECONDS
            self._job.changed.set()

    def footprint(self) -> None:
        return None

    @property
    def usage(self) -> Usage | None:
        return self._job.ended.usage if self._job.ended else None

    def wait(self) -> Exit | Interrupted | TimedOut:
        try:
            self._await_end()
        finally:
            self._over.set()
            for thread in self._receivers:
                thread.join()
        for text in self._job.ended.warnings if self._job.ended else ():
            self._warn(text)
        if self._folder:  # NFS shows another machine's new files only after a listing
            with contextlib.suppress(OSError):
                os.listdir(self._folder)
        return self._outcome()

    def _await_end(self) -> None:
        """Slurm's signals look like the command's own failure, so only a success needs no poll."""
        job = self._job
        while True:
            job.changed.clear()
            if job.status.is_final:
                return
            if ended := job.ended:
                failed = isinstance(ended.end, Exit) and ended.end.code and not self._was_signalled
                if not (failed or ended.signals):
                    return
                self._give_up_at = self._give_up_at or time.monotonic() + _VERDICT_SECONDS
                self._jobs.poll_soon()
            left = self._give_up_at and self._give_up_at - time.monotonic()
            if left is not None and left <= 0:
                return
            job.changed.wait(left)

    def _outcome(self) -> Exit | Interrupted | TimedOut:
        job, ended, state = self._job, self._job.ended, self._job.status.state
        end = ended and ended.end
        if ended and end == Exit(0) and not ended.signals:
            return Exit(0)
        if state == "OUT_OF_MEMORY" or any(map(_OVER_MEMORY.search, job.log_tail)):
            return Exit(
                end.code if isinstance(end, Exit) and end.code else _KILLED, oom_killed=True
            )
        if state in ("TIMEOUT", "DEADLINE"):
            self._warn("a job met Slurm's time limit. To ask for more, set time under [slurm]")
            return TimedOut(job.status.limit_seconds)
        if state in _INTERRUPTIONS:
            return Interrupted(f"{job.place} {_INTERRUPTIONS[state]}")
        if state == "CANCELLED":
            raise LaunchError(f"somebody cancelled {job.place}. Run it again")
        if isinstance(end, Failure):
            raise end.error(job.place)
        if not (ended and end) or signal.SIGTERM in ended.signals:
            said = "".join(f" ({line})" for line in job.log_tail[-1:])
            return Interrupted(f"{job.place} ended before its command did{said}")
        return end


def _path_of(descriptor: int, launch: Launch) -> str | None:
    """Where a node can open this stream itself: /dev/null, or one of the task's own files."""
    path, status = os.readlink(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor)
    is_tasks_own = launch.capture and descriptor > 2 and stat.S_ISREG(status.st_mode)
    return path if path == os.devnull or (is_tasks_own and status.st_nlink) else None

"""Watches over running commands, whatever the runtime: stops them, and says how each ended."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec

from taskberth.runtimes.base import Interrupted, Process, TimedOut
from taskberth.units import show_mib

_SIGKILL_CODE = 128 + signal.SIGKILL


class Exited(msgspec.Struct, frozen=True):
    code: int

    def __str__(self) -> str:
        return f"exited with code {self.code}"


class OutOfMemory(msgspec.Struct, frozen=True):
    code: int
    limit_mib: int | None
    certain: bool  # Docker can miss the kernel's notice, and then SIGKILL is the only sign

    def __str__(self) -> str:
        what = "ran out of memory" if self.certain else "was killed, probably out of memory"
        return f"{what} at its limit of {show_mib(self.limit_mib)}" if self.limit_mib else what


class Stopped(msgspec.Struct, frozen=True):
    def __str__(self) -> str:
        return "was stopped, as the run was cancelled"


Outcome = Exited | OutOfMemory | TimedOut | Interrupted | Stopped


class Supervisor:
    def __init__(self, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._lock = threading.RLock()
        self._running: dict[Process, threading.Event] = {}  # set at its end
        self._stopped_for: dict[Process, Literal["time", "cancel"]] = {}
        self.has_forwarded = False
        self._cancelled = False
        self._held: list[int] | None = None

    def watch(self, process: Process, timeout: float | None, limit_mib: int | None) -> Outcome:
        with self._lock:
            self._running[process] = threading.Event()
            if self._cancelled:
                self._stop(process, "cancel")
            elif timeout:
                self._later(process, timeout, self._stop, process, "time")
            for number in self._held or ():
                self._later(process, 0, process.signal, number)
            self._held = None
        try:
            end = process.wait()
        finally:
            with self._lock:
                self._running.pop(process).set()
                cause = self._stopped_for.pop(process, None)
        # A task that exits 0 on SIGTERM has not done its work, so the cause outranks the code.
        if cause:
            return Stopped() if cause == "cancel" else TimedOut(timeout or 0)
        if isinstance(end, Interrupted | TimedOut):
            return end
        unexplained_kill = end.code == _SIGKILL_CODE and limit_mib and not self.has_forwarded
        if end.code and (end.oom_killed or unexplained_kill):
            return OutOfMemory(end.code, limit_mib, certain=end.oom_killed)
        return Exited(end.code)

    def cancel(self) -> None:
        """SIGTERM to every command, now and later, and SIGKILL after the grace period."""
        with self._lock:
            self._cancelled = True
            for process in self._running:
                self._stop(process, "cancel")

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Keep forwarded signals for the next command, which may run before it is watched."""
        self._held = []
        try:
            yield
        finally:
            self._held = None

    def forward(self, number: int) -> bool:
        """Pass a signal on, and leave the rest to the commands. False if none is running."""
        with self._lock:
            processes = list(self._running)
            self.has_forwarded = True
            if self._held is not None:
                self._held.append(number)
                return True
        for process in processes:
            process.signal(number)
        return bool(processes)

    def _stop(self, process: Process, cause: Literal["time", "cancel"]) -> None:
        with self._lock:
            if process in self._running and process not in self._stopped_for:
                self._stopped_for[process] = cause
                self._later(process, 0, process.signal, signal.SIGTERM)
                self._later(process, self._grace_seconds, process.signal, signal.SIGKILL)

    def _later(
        self, process: Process, seconds: float, action: Callable[..., None], *arguments: object
    ) -> None:
        deadline, ended = time.monotonic() + seconds, self._running[process]

        def act_in_time() -> None:
            # On a Python built without sem_clockwait, setting the clock ahead ends a wait early.
            while (left := deadline - time.monotonic()) > 0:
                if ended.wait(min(left, threading.TIMEOUT_MAX)):
                    return
            if not ended.is_set():
                action(*arguments)

        threading.Thread(target=act_in_time, daemon=True).start()

"""The host runtime: a command as a process group on this machine, with no isolation."""

import contextlib
import os
import signal
import subprocess
import threading
from typing import IO

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Allotment, Exit, Image, Launch, Owner
from taskberth.runtimes.folders import take_back
from taskberth.runtimes.footprint import Footprint, Totals
from taskberth.runtimes.job_control import wait_in_foreground
from taskberth.runtimes.processes import TaskProcesses, memory_bytes
from taskberth.units import MIB

_MEMORY_CHECK_SECONDS = 0.5


class CommandNotRunnable(LaunchError):
    def __init__(self, program: str, error: OSError) -> None:
        missing = isinstance(error, FileNotFoundError)
        remedy = "Check its name and PATH" if missing else "Check its mode and its #! line"
        super().__init__(f"cannot run {program}: {error.strerror}. {remedy}")
        self.exit_code = 127 if missing else 126


class HostRuntime:
    name = "host"
    engine_id: str | None = None

    def __init__(self, owner: Owner) -> None:
        self._owner = owner

    def resolve(self, reference: str) -> None:
        return None

    def fetch(self, image: Image) -> None:
        return None

    def start(self, launch: Launch, image: Image | None, allotment: Allotment) -> HostProcess:
        try:
            return HostProcess(launch, allotment, self._owner)
        except OSError as error:
            if error.filename == launch.argv[0]:
                raise CommandNotRunnable(launch.argv[0], error) from None
            raise LaunchError(f"cannot start {launch.argv[0]}: {error}") from None

    def close(self, thorough: bool) -> bool:
        return True


class HostProcess:
    """The command leads its group, as in a shell, or one like `timeout` would leave it."""

    def __init__(self, launch: Launch, allotment: Allotment, owner: Owner) -> None:
        self._allotment, self._capture = allotment, launch.capture
        # Only one command can have the terminal. The others run in sessions with none.
        self._shares_terminal = (
            not launch.capture and threading.current_thread() is threading.main_thread()
        )
        self._oom_killed = False
        self.totals: Totals | None = None
        self._signals_sent: set[int] = set()
        self._reaping = threading.RLock()
        self._processes = TaskProcesses(allotment.lease, owner.lock_fd)
        try:
            self._main = self._spawn(launch)
            self._processes.started(self._main.pid)
        except BaseException:
            self._processes.kill_all()
            raise

    def _spawn(self, launch: Launch) -> subprocess.Popen[bytes]:
        inherited = os.environ if launch.inherit_env else {}
        env = {**inherited, **launch.env, **self._allotment.env, **self._processes.env}
        with contextlib.ExitStack() as files:
            streams: list[int | IO[bytes]] = [*launch.streams]
            if paths := launch.stream_files:
                streams = [subprocess.DEVNULL, *(files.enter_context(open(p, "ab")) for p in paths)]
            return subprocess.Popen(
                launch.argv,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                close_fds=bool(launch.capture),  # else keep the caller's, as in `exec -- cat <(…)`
                cwd=launch.workdir,
                env=env | {"PWD": launch.workdir},
                process_group=0 if self._shares_terminal else None,
                start_new_session=not self._shares_terminal,
            )

    def signal(self, number: int) -> None:
        self._signals_sent.add(number)
        with self._reaping, contextlib.suppress(ProcessLookupError, PermissionError):
            if self._main.returncode is None:  # until it is reaped, its number cannot be reused
                os.killpg(self._main.pid, number)

    def footprint(self) -> Footprint:
        return Footprint(self._processes.living())

    def wait(self) -> Exit:
        ended, had_terminal = threading.Event(), False
        try:
            if self._allotment.memory_limit_mib:
                threading.Thread(target=self._enforce_memory, args=(ended,), daemon=True).start()
            if self._shares_terminal:
                had_terminal = wait_in_foreground(self._main.pid)
            os.waitid(os.P_PID, self._main.pid, os.WEXITED | os.WNOWAIT)
        finally:
            ended.set()
            self.signal(signal.SIGKILL)
            self._processes.kill_all()
            with self._reaping:
                _, status, used = os.wait4(self._main.pid, 0)
                code = self._main.returncode = os.waitstatus_to_exitcode(status)
        if self._capture:
            take_back(self._capture.folder)
        self.totals = Totals(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
        if had_terminal and code == -signal.SIGINT and signal.SIGINT not in self._signals_sent:
            os.killpg(0, signal.SIGINT)  # Ctrl-C was meant for us and a calling script too
        return Exit(code if code >= 0 else 128 - code, self._oom_killed)

    def _enforce_memory(self, ended: threading.Event) -> None:
        """With no cgroup to do it, sample."""
        while not ended.wait(_MEMORY_CHECK_SECONDS):
            limit = (self._allotment.memory_limit_mib or 0) * MIB
            used = memory_bytes(self._processes.living(), exact_above=limit)
            if (used or 0) > limit and not ended.is_set():
                self._oom_killed = True
                self.signal(signal.SIGKILL)

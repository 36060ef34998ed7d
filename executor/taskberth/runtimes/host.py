"""The host runtime: a command as a process group on this machine, with no isolation."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from typing import IO

import psutil

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Allotment, Exit, Image, Launch, Owner, StillRunning
from taskberth.runtimes.job_control import wait_in_foreground
from taskberth.units import MIB

# In every task's environment, by which its processes are found even after they leave its group.
LEASE = "TASKBERTH_TASK_LEASE"

# Leads the task's process group, and reads a pipe that closes only when the run dies. It holds the
# run's ledger entry open, so the entry stays alive until the task is dead.
_WATCHDOG = f"""
trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU
echo; read -r _
for round in 1 2 3; do
    for file in $(grep -lszx "{LEASE}=$1" /proc/[0-9]*/environ); do
        file=${{file#/proc/}}; kill -9 "${{file%/environ}}"
    done
done
kill -9 0
"""

_MEMORY_CHECK_SECONDS = 0.5
_DEATH_WAIT_SECONDS = 60.0  # a process stuck in a driver can outlast SIGKILL


class CommandNotRunnable(LaunchError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {error.strerror}. Check its name and PATH")
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126


class HostRuntime:
    name = "host"
    engine_id: str | None = None

    def __init__(self, owner: Owner) -> None:
        self._owner = owner

    def resolve(self, reference: str) -> None:
        return None

    def start(self, launch: Launch, image: Image | None, allotment: Allotment) -> "HostProcess":
        return HostProcess(launch, allotment, self._owner)

    def close(self, thorough: bool) -> bool:
        return True


class HostProcess:
    def __init__(self, launch: Launch, allotment: Allotment, owner: Owner) -> None:
        self._allotment = allotment
        self._interactive = launch.capture is None
        self._older_pids = set(psutil.pids())
        self._oom_killed = False
        self._group_lock = threading.Lock()
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "taskberth-watchdog", allotment.lease],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=() if owner.lock_fd is None else (owner.lock_fd,),
            env={"PATH": os.environ.get("PATH", os.defpath) + os.pathsep + os.defpath},
            cwd="/",
            process_group=0,
        )
        self._group = self._watchdog.pid
        try:
            assert self._watchdog.stdout
            with self._watchdog.stdout as ready:  # a signal to the group could kill it before this
                ready.read(1)
            self._main = self._spawn(launch)
        except BaseException as error:
            self._end_group()
            if isinstance(error, OSError):
                raise CommandNotRunnable(launch.argv[0], error) from None
            raise

    def _spawn(self, launch: Launch) -> "subprocess.Popen[bytes]":
        allotment = self._allotment
        env = {**os.environ, **launch.env, **allotment.env}
        env |= {LEASE: allotment.lease, "PWD": launch.workdir}
        with contextlib.ExitStack() as files:
            streams: list[int | IO[bytes]] = [*launch.streams]
            if capture := launch.capture:
                outputs = [
                    files.enter_context(open(p, "ab")) for p in (capture.stdout, capture.stderr)
                ]
                streams = [subprocess.DEVNULL, *outputs]
            return subprocess.Popen(
                launch.argv,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                close_fds=not self._interactive,  # keeps the caller's, as in `exec -- cat <(…)`
                cwd=launch.workdir,
                env=env,
                process_group=self._group,
            )

    def signal(self, number: int) -> None:
        with self._group_lock, contextlib.suppress(ProcessLookupError):
            if self._watchdog.returncode is None:  # until it is reaped, its number cannot be reused
                os.killpg(self._group, number)

    def wait(self) -> Exit:
        ended = threading.Event()
        if self._allotment.memory_limit_mib:
            threading.Thread(target=self._enforce_memory, args=(ended,), daemon=True).start()
        try:
            if self._interactive:
                self._main.returncode = wait_in_foreground(self._main.pid, self._group)
            code = self._main.wait()
        finally:
            ended.set()
            self._end_group()
        return Exit(code if code >= 0 else 128 - code, self._oom_killed)

    def _end_group(self) -> None:
        self.signal(signal.SIGKILL)
        deadline = time.monotonic() + _DEATH_WAIT_SECONDS
        while survivors := self._members():
            for process in survivors:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            if time.monotonic() > deadline:
                pids = ", ".join(str(process.pid) for process in survivors)
                raise StillRunning(f"processes {pids} outlived SIGKILL; check on them with ps")
            time.sleep(0.001)
        with self._group_lock:
            self._watchdog.communicate()

    def _members(self) -> list[psutil.Process]:
        """The task's live processes, but for any that left both its group and its environment."""
        members = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                in_group = pid != self._group and os.getpgid(pid) == self._group
                if in_group or (pid != self._group and pid not in self._older_pids):
                    process = psutil.Process(pid)
                    ours = in_group or process.environ().get(LEASE) == self._allotment.lease
                    if ours and process.status() != psutil.STATUS_ZOMBIE:
                        members.append(process)
        return members

    def _enforce_memory(self, ended: threading.Event) -> None:
        """With no cgroup to do it, sample. Files mapped into memory do not count."""
        limit = (self._allotment.memory_limit_mib or 0) * MIB
        while not ended.wait(_MEMORY_CHECK_SECONDS):
            resident, proportional = 0, 0
            members = self._members()
            for process in members:
                with contextlib.suppress(psutil.Error):
                    memory = process.memory_info()
                    resident += memory.rss - memory.shared
            # Forked workers share pages, which only the slower count divides among them.
            for process in members if resident > limit else ():
                with contextlib.suppress(psutil.Error):
                    proportional += process.memory_full_info().pss
            if proportional > limit:
                self._oom_killed = True
                self.signal(signal.SIGKILL)

"""Finds and kills the processes of a host task, wherever they have gone.

A task's processes are those in its group, and those whose environment names its lease. One that
leaves the group and also clears its environment is not found.
"""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence

from taskberth.runtimes.base import StillRunning

# The leases that a process runs under, joined by spaces: several if taskberth runs taskberth.
LEASES = "TASKBERTH_TASK_LEASES"

_DEATH_WAIT_SECONDS = 60.0  # a process stuck in a driver can outlast SIGKILL

# If all but the largest process hold less than this part, it cannot matter what they share.
_NEGLIGIBLE_SHARE = 0.02

# Its input gives the task's group, and then ends only if the run dies. Three rounds, as a process
# may fork between the search and the kill.
_WATCHDOG = f"""
read -r group; read -r _
[ -n "$group" ] && kill -9 "-$group"
for round in 1 2 3; do
    for file in $(grep -lszxE "{LEASES}=(.* )?$1( .*)?" /proc/[0-9]*/environ); do
        file=${{file#/proc/}}; kill -9 "${{file%/environ}}"
    done
done
"""


class TaskProcesses:
    """Make it before the task starts. A watchdog kills the task if this process dies first.

    The watchdog holds `lock_fd` open, so that the run's ledger entry stays alive until then.
    """

    def __init__(self, lease: str, lock_fd: int | None) -> None:
        self._lease = os.fsencode(lease)
        self._older = _pids()
        self._group: int | None = None
        self.env = {LEASES: f"{os.environ.get(LEASES, '')} {lease}".lstrip()}
        path = os.environ.get("PATH", os.defpath) + os.pathsep + os.defpath
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "taskberth-watchdog", lease],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=() if lock_fd is None else (lock_fd,),
            env={"PATH": path, LEASES: os.environ.get(LEASES, "")},
            cwd="/",
            start_new_session=True,
        )

    def started(self, group: int) -> None:
        self._group = group
        assert self._watchdog.stdin
        with contextlib.suppress(BrokenPipeError):
            self._watchdog.stdin.write(b"%d\n" % group)

    def living(self) -> list[int]:
        return [pid for pid in _pids() if self._is_living_member(pid)]

    def kill_all(self) -> None:
        """Returns once they are dead. Reap the group's leader only after, to keep its number."""
        deadline = time.monotonic() + _DEATH_WAIT_SECONDS
        while survivors := self.living():
            for pid in survivors:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            if time.monotonic() > deadline:
                pids = ", ".join(map(str, survivors))
                raise StillRunning(f"processes {pids} outlived SIGKILL; check on them with ps")
            time.sleep(0.001)
        self._watchdog.kill()
        self._watchdog.communicate()

    def _is_living_member(self, pid: int) -> bool:
        try:
            if os.getpgid(pid) != self._group and (pid in self._older or not self._has_lease(pid)):
                return False
            # A zombie with more threads than its first is still at work.
            fields = stat_fields(pid)
            return fields[0] != b"Z" or int(fields[17]) > 1
        except OSError, IndexError:  # gone, or another user's
            return False

    def _has_lease(self, pid: int) -> bool:
        leases = (b"\0" + _read(pid, "environ")).partition(f"\0{LEASES}=".encode())[2]
        return self._lease in leases.partition(b"\0")[0].split()


def stat_fields(pid: int) -> list[bytes]:
    """Those after the name, from the state on. Raises OSError if the process is gone."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def memory_bytes(pids: Sequence[int], exact_above: int = 0) -> int | None:
    """What they hold together. Mapped files do not count, as the kernel can drop their pages.

    Forked workers share pages, which only a slower count divides among them. A result of up to
    `exact_above` may count those more than once.
    """
    sizes = {pid: size for pid in pids if (size := _sum_of(pid, "status", b"Rss")) is not None}
    if not sizes:
        return None
    total = sum(sizes.values())
    if total <= exact_above or total - max(sizes.values()) < _NEGLIGIBLE_SHARE * total:
        return total
    # An old kernel or a setuid program has no such count.
    shares = {pid: _sum_of(pid, "smaps_rollup", b"Pss_") or size for pid, size in sizes.items()}
    # One that has ended meanwhile has left its share to the others.
    return sum(share for pid, share in shares.items() if _sum_of(pid, "status", b"Rss"))


def _sum_of(pid: int, file: str, prefix: bytes) -> int | None:
    try:
        found = re.findall(rb"\n%s(?:Anon|Shmem):\s+(\d+)" % prefix, _read(pid, file))
    except OSError:
        return None
    return 1024 * sum(map(int, found)) if found else None


def _pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()

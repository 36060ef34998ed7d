"""One run's dealings with Slurm's controller, and the watchdog that outlives the run."""

import contextlib
import math
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec

from taskberth.errors import LaunchError
from taskberth.machine.cluster import Kind, slurm_seconds
from taskberth.machine.slurm_client import SlurmError, ask_slurm, client_environment
from taskberth.slurm.mailbox import HEARTBEAT, LOG, NEWS, Mailbox

# As no local limit is lower. A CWL tool may book less than the agent itself takes.
_LEAST_MIB = 1024
_FINAL_STATES = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
# Why a job can be pending for ever.
_HOPELESS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|Invalid(Account|QOS)|\w+NotAllowed|BadConstraints"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+|MaxMemPerLimit"
)

# Its input ends when the run does, however that ends. It beats on while the run is only stopped.
_WATCHDOG = f"""
folder=$1; shift
(beat=0; while sleep 10; do echo $((beat += 1)) > "$folder/{HEARTBEAT}"; done) &
read -r _
kill $!
rm -rf "$folder"
"$@"
kill 0
"""


class JobSize(msgspec.Struct, frozen=True):
    """What sbatch is asked for. Jobs of one size are alike until they get their orders."""

    kind: Kind
    gpus: int
    cpus: int
    memory_mib: int | None  # None where Slurm does not count it
    minutes: int | None  # None leaves it to the partition

    @classmethod
    def of(cls, kind: Kind, gpus: int, cpus: int, memory_mib: int, seconds: float | None) -> Self:
        most_mib = kind.most_memory_mib(gpus, cpus)
        minutes = math.ceil(min(seconds, kind.most_seconds) / 60) if seconds else None
        return cls(
            kind, gpus, cpus, most_mib and min(max(memory_mib, _LEAST_MIB), most_mib), minutes
        )

    def flags(self, site_options: Sequence[str]) -> list[str]:
        return [
            *site_options,
            *self.kind.options,
            f"--partition={self.kind.partition}",
            *([f"--gres={self.kind.gres}:{self.gpus}"] if self.gpus else ()),
            *("--nodes=1", "--ntasks=1", f"--cpus-per-task={self.cpus}"),
            *([f"--mem={self.memory_mib}M"] if self.memory_mib else ()),
            *([f"--time={self.minutes}"] if self.minutes else ()),
        ]


class JobStatus(msgspec.Struct, frozen=True):
    state: str
    reason: str = "None"
    limit_seconds: float = 0.0

    @property
    def is_final(self) -> bool:
        return self.state in _FINAL_STATES or self == FORGOTTEN

    @property
    def was_passed_over(self) -> bool:
        """Slurm has looked at it, and could not start it."""
        return self.state == "PENDING" and self.reason not in ("None", "SchedDefer", "Prolog")

    def is_hopeless(self, size: JobSize) -> bool:
        """With a list of partitions, the reason may be that of only the last that Slurm tried."""
        is_held = self.state == "PENDING" and bool(_HOPELESS.fullmatch(self.reason))
        return is_held and "," not in size.kind.partition


FORGOTTEN = JobStatus("FORGOTTEN")  # the controller drops a job some minutes after its end


def cancel_all_command(run: str) -> list[str]:
    return ["scancel", *_selection(run)]


def _selection(run: str) -> list[str]:
    return [f"--user={os.getuid()}", f"--name=taskberth-{run}"]


class Controller:
    """Makes the run's folder, whose name is the run's id. Its methods raise SlurmError."""

    def __init__(self, folder: Path, options: Sequence[str]) -> None:
        self.folder, self.news, self._options = folder, Mailbox(folder / NEWS), options
        try:
            folder.mkdir(mode=0o700, parents=True)
            self.news.path.mkdir()
        except OSError as error:
            raise LaunchError(
                f"cannot make {folder}: {error.strerror}. Set folder under [slurm] in the settings"
            ) from None
        self._watchdog = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                _WATCHDOG,
                "taskberth-watchdog",
                folder,
                *cancel_all_command(folder.name),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=client_environment(),
            cwd="/",
            start_new_session=True,
        )

    def submit(self, size: JobSize, box: Mailbox) -> str:
        """Returns the job's id."""
        flags = [
            *size.flags(self._options),
            f"--job-name=taskberth-{self.folder.name}",
            # A job that Slurm ran again would find no order. Retries are ours.
            *("--no-requeue", "--export=ALL", f"--chdir={box.path}", f"--output={LOG}"),
        ]
        agent = [sys.executable, "-P", "-m", "taskberth.slurm.agent", str(box.path), str(size.gpus)]
        assert self._watchdog.stdin
        # If the run dies now, the watchdog must wait for this job before it cancels them all.
        held = [self._watchdog.stdin.fileno()]
        script = f"#!/bin/sh\nexec {shlex.join(agent)}\n"
        printed = ask_slurm("sbatch", "--parsable", *flags, script=script, keep_open=held)
        if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", printed, re.MULTILINE)):
            raise SlurmError(f"sbatch printed no job id, but {printed[-200:]!r}")
        return str(ids[-1])

    def poll(self) -> dict[str, JobStatus]:
        """All of the run's jobs, in one request."""
        flags = "--noheader", "--all", "--states=all", "--format=%i|%T|%l|%r"
        listing = ask_slurm("squeue", *flags, *_selection(self.folder.name))
        rows = re.findall(r"^(\d+)\|(\w+)\|(.*?)\|(.*)$", listing, re.MULTILINE)
        return {job: JobStatus(state, why, slurm_seconds(time)) for job, state, time, why in rows}

    def cancel(self, ids: Sequence[str]) -> None:
        ask_slurm("scancel", "--quiet", *ids)

    def close(self, jobs_remain: bool) -> None:
        """Jobs that cannot be cancelled now end by themselves, as they find their folders gone."""
        try:
            if jobs_remain:
                ask_slurm(*cancel_all_command(self.folder.name))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()
            Mailbox(self.folder).remove()

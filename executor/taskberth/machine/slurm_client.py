"""Runs Slurm's commands."""

import os
import subprocess
from collections.abc import Sequence

from taskberth.errors import TaskberthError

_ANSWER_SECONDS = 120
_PING = "Check the controller with `scontrol ping`"

# These filter or reshape what the commands do, or describe the job that we ourselves run in.
_DROPPED = ("SLURM_", "SLURMD_", "SINFO_", "SQUEUE_", "SCANCEL_", "SBATCH_", "CUDA_VISIBLE_DEVICES")
_KEPT = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"),
    *("SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_RESERVATION", "SBATCH_WCKEY"),
)

_SIGNS_OF_AN_OUTAGE = (
    *("timed out", "unable to contact", "temporarily", "zero bytes", "rate limit", "standby mode"),
    *("communication connection", "message send", "message receive", "missing socket"),
)


class SlurmError(TaskberthError):
    """A command of Slurm's failed."""

    @property
    def is_submit_limit(self) -> bool:
        """The user has as many jobs as the site allows, as in QOSMaxSubmitJobPerUserLimit."""
        return "SubmitJob" in str(self)

    @property
    def may_pass(self) -> bool:
        text = str(self).lower()
        return self.is_submit_limit or any(sign in text for sign in _SIGNS_OF_AN_OUTAGE)


def client_environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k in _KEPT or not k.startswith(_DROPPED)}


def ask_slurm(*argv: str, script: str = "", keep_open: Sequence[int] = ()) -> str:
    """What the command prints."""
    try:
        done = subprocess.run(
            argv,
            input=os.fsencode(script),
            capture_output=True,
            env=client_environment(),
            timeout=_ANSWER_SECONDS,
            pass_fds=keep_open,
            cwd="/",
            start_new_session=True,  # Ctrl-C must not end the command that cancels the jobs
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{argv[0]} timed out. {_PING}") from None
    except OSError as error:
        raise SlurmError(
            f"cannot run {argv[0]}: {error.strerror}. Put Slurm's commands on PATH, or use "
            "--scheduler local"
        ) from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        said = "; ".join(dict.fromkeys(line.rpartition("error: ")[2] for line in lines if line))
        said += f". {_PING}" * ("Unable to contact" in said)
        raise SlurmError(f"{argv[0]} failed: {said or f'exit code {done.returncode}'}")
    return done.stdout.decode(errors="replace")

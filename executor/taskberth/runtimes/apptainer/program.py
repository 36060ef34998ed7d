"""The `apptainer` command, and the environment to run it in."""

import os
import shutil
import subprocess

from taskberth.errors import LaunchError

_PREFIXES = ("APPTAINER", "SINGULARITY")
# Its other variables stand for flags, and would give a task mounts, cards or variables unasked.
_KEPT_FOR_TASKS = ("_TMPDIR", "_CONFIGDIR", "_CONFIG_FILE", "_USERNS", "_UNSQUASH")


def find_program() -> str | None:
    return shutil.which("apptainer") or shutil.which("singularity")


class Program:
    """Raises LaunchError if there is none that runs."""

    def __init__(self) -> None:
        remedy = "Install it or load its module, or choose another --runtime"
        if not (path := find_program()):
            raise LaunchError(f"neither apptainer nor singularity is on PATH. {remedy}")
        self.path = os.path.abspath(path)
        try:
            said = subprocess.run([self.path, "--version"], capture_output=True, check=True).stdout
            name, *_, self.version = said.decode().split()
        except OSError, ValueError, subprocess.CalledProcessError:
            raise LaunchError(f"`{self.path} --version` fails. {remedy}") from None
        self.title = "Apptainer" if name == "apptainer" else "Singularity"
        self.variable_prefix = f"{self.title.upper()}ENV_"
        # A conda package finds mksquashfs and squashfuse only on PATH, even if it is linked to.
        folder = os.path.dirname(os.path.realpath(path))
        self.env = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:{folder}"}
        self.env_for_tasks = {
            name: value
            for name, value in self.env.items()
            if not name.startswith(_PREFIXES)
            or (name.endswith(_KEPT_FOR_TASKS) and "ENV_" not in name)
        }

"""A Podman API service of the run's own, so that nothing has to be set up or kept running.

It costs one start of Podman for the run, where the command line costs several for each task.
Containers do not depend on it: each has its own monitor.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time

from taskberth.errors import LaunchError

_START_SECONDS = 120  # the first start after a reboot rebuilds Podman's state
# Standard input ends when the run does, however that happens.
_SUPERVISE = """
exec 3<&0 </dev/null
"$1" system service --time=0 "unix://$2/socket" 3<&- &
service=$!
{ read -r _ <&3; kill "$service"; rm -rf "$2"; } &
wait "$service"
"""


class Service:
    """Raises LaunchError if it does not start."""

    def __init__(self) -> None:
        if not (program := shutil.which("podman")):
            raise LaunchError("podman is not on PATH. Install it, or choose another --runtime")
        # Not under TMPDIR, as a socket's path ends at 108 bytes. The folder keeps others out.
        folder = tempfile.mkdtemp(prefix="taskberth-podman-", dir="/tmp")
        self.address = f"unix://{folder}/socket"
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SUPERVISE, "taskberth-podman", os.path.abspath(program), folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                start_new_session=True,  # it must outlast Ctrl-C, to stop the containers
            )
            deadline = time.monotonic() + _START_SECONDS
            while not self._listens():
                if not self.is_running or time.monotonic() > deadline:
                    log.seek(0)
                    cause = " ".join(log.read().rpartition("Error:")[2].split())[-500:]
                    self._shell.kill()
                    self.close()
                    raise LaunchError(
                        f"Podman does not start: {cause.rstrip('.') or 'it says nothing'}. "
                        "Check it with `podman info`, or choose another --runtime"
                    )
                time.sleep(0.005)

    @property
    def is_running(self) -> bool:
        return self._shell.poll() is None

    def close(self) -> None:
        assert self._shell.stdin
        self._shell.stdin.close()
        self._shell.wait()

    def _listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.address.removeprefix("unix://")) == 0

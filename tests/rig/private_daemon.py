"""A dockerd of the tests' own.

It has its own folders, socket and network namespace, so it leaves the machine's firewall, images
and containers alone and reaches nothing.
"""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from docker.errors import DockerException

from tests.rig.daemon import Daemon
from tests.rig.missing import RigUnavailable
from tests.rig.scratch import scratch_folder
from tests.rig.waiting import wait_until

# The socket gives root's powers, so it is opened to a group that no account has, not to everyone.
# The tests' other users are given that group.
SOCKET_GID = 64999
# systemd's way to hand over a listening socket, which here comes as standard input.
_PASS_SOCKET = 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null'


class PrivateDaemon(Daemon):
    """A context manager. With `gpu_hook=False` it fails as Docker does without NVIDIA's toolkit.

    With `socket_activated` its socket stays open while it is down, as under systemd.
    """

    def __init__(self, gpu_hook=True, socket_activated=False):
        if os.geteuid() != 0:
            raise RigUnavailable("only root can start a private Docker daemon")
        for program in ("dockerd", "ip", "nsenter"):
            if not shutil.which(program):
                raise RigUnavailable(f"a private Docker daemon needs {program}")
        self._gpu_hook, self._socket_activated = gpu_hook, socket_activated
        self._listener = None

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = stack.enter_context(scratch_folder("docker"))
            self._name = self._folder.name.replace("_", "0")  # containerd refuses "a_" or "a-_b"
            super().__init__(f"unix://{self._folder}/docker.sock")
            stack.callback(_unmount_below, self._folder)
            _set_up(["ip", "netns", "add", self._name])
            stack.callback(subprocess.run, ["ip", "netns", "delete", self._name], check=True)
            _set_up(self.in_namespace("ip", "link", "set", "lo", "up"))
            self._write_files()
            if self._socket_activated:
                self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                self._listener.bind(str(self.socket))
                self._listener.listen(128)
            self.start()
            stack.callback(self.stop)
            stack.callback(self._remove_all_containers)
            self.import_image()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def in_namespace(self, *command):
        """The command line that runs `command` on the daemon's network, say a loopback registry."""
        # Not `ip netns exec`, which remounts /sys and so hides the cgroups.
        return ["nsenter", f"--net=/run/netns/{self._name}", *command]

    def start(self):
        folder = self._folder
        command = self.in_namespace(
            *(("sh", "-c", _PASS_SOCKET, "sh") if self._listener else ()),
            "dockerd",
            f"--host={'fd://' if self._listener else self.host}",
            f"--group={SOCKET_GID}",
            f"--config-file={folder}/daemon.json",
            f"--data-root={folder}/data",
            f"--exec-root={folder}/exec",
            f"--pidfile={folder}/pid",
            # dockerd uses the machine's containerd if one is running.
            f"--containerd-namespace={self._name}",
            f"--containerd-plugins-namespace={self._name}-plugins",
            "--shutdown-timeout=1",
        )
        with (folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command,
                env={**os.environ, "PATH": f"{folder}/bin:{os.environ['PATH']}"},
                stdin=self._listener or subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C must not stop it before its containers are gone
            )
        with ExitStack() as unless_started:
            unless_started.callback(self.stop)
            with suppress(TimeoutError):
                wait_until(lambda: self._process.poll() is not None or self.answers(), timeout=60)
            if not self.answers():
                raise RigUnavailable(f"dockerd did not start:\n{self.log[-2000:]}")
            unless_started.pop_all()

    def stop(self):
        self._process.terminate()
        try:
            self._process.wait(timeout=30)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def restart(self):
        """Stop the daemon, and with it its containers, and start it with the same images."""
        self.stop()
        self.start()

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def _write_files(self):
        (self._folder / "daemon.json").write_text("{}\n")
        if self._gpu_hook:
            # Finding this name on its PATH makes dockerd accept requests for NVIDIA devices.
            hook = self._folder / "bin" / "nvidia-container-runtime-hook"
            hook.parent.mkdir()
            hook.write_text("#!/bin/sh\nexit 0\n")
            hook.chmod(0o755)

    def _remove_all_containers(self):
        # Left to dockerd's shutdown, each would get ten seconds to stop.
        with suppress(DockerException, OSError):  # a test may have left the daemon stopped
            self.remove_containers(c["Id"] for c in self.client.api.containers(all=True))
            self.client.close()


def _set_up(command):
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RigUnavailable(f"`{' '.join(command)}` failed: {result.stderr.strip()}")


def _unmount_below(folder):
    """dockerd leaves mounts behind, such as the host's network namespace."""
    mount_points = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for mount_point in reversed(mount_points):
        if Path(mount_point).is_relative_to(folder):
            subprocess.run(["umount", "--lazy", mount_point], check=True)

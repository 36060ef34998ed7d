"""Mount and network namespaces in which an engine can be set up as on a machine of its own.

Its /etc, /var/lib, /run and /dev/shm are private, and it reaches nothing. The rest is shared, so
tests see the same files and processes as their commands do.
"""

import os
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.rig.docker import may_start_daemon
from tests.rig.missing import RigUnavailable
from tests.rig.scratch import scratch_folder

USER = 61001  # who has an account here, and the subordinate ids that rootless engines need

_SET_UP = f"""
for place in /etc /var/lib; do
    mkdir -p "$1/upper$place" "$1/work$place"
    mount -t overlay -o "lowerdir=$place,upperdir=$1/upper$place,workdir=$1/work$place" none $place
done
mount -t tmpfs -o mode=755 none /run
mount -t tmpfs none /dev/shm
mkdir -p /run/cdi /run/lock
rm -rf /etc/cdi /etc/resolv.conf
touch /etc/resolv.conf
echo "tester:x:{USER}:{USER}::$1/home:/bin/sh" >>/etc/passwd
echo tester:x:{USER}: >>/etc/group
echo tester:700000:65536 | tee /etc/subuid >/etc/subgid
# Open to all, as udev makes them. A machine with no udev leaves them to root.
mknod -m 666 /run/fuse c 10 229 && mount --bind /run/fuse /dev/fuse
mknod -m 666 /run/tun c 10 200 && mount --bind /run/tun /dev/net/tun
mount --make-rshared /
ip link set lo up
echo ready
read -r _
"""


class Sandbox:
    def __init__(self, folder, pid):
        self.folder, self._pid = folder, pid

    def enter(self, cwd="/"):
        """Goes in front of a command."""
        return ["nsenter", f"--target={self._pid}", "--mount", "--net", "env", f"--chdir={cwd}"]

    def path(self, inside):
        return Path(f"/proc/{self._pid}/root{inside}")


@contextmanager
def sandbox(purpose):
    if os.geteuid() != 0 or not may_start_daemon():
        raise RigUnavailable(f"{purpose} needs root, and TASKBERTH_TEST_START_DOCKER=1")
    with scratch_folder(purpose) as folder, ExitStack() as stack:
        command = ["unshare", "--mount", "--net", "sh", "-ec", _SET_UP, "sh", folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        holder = stack.enter_context(subprocess.Popen(command, start_new_session=True, **pipes))
        if (said := holder.stdout.readline()) != b"ready\n":
            raise RigUnavailable(f"cannot make a sandbox for {purpose}: {said.decode()}")
        stack.callback(_kill_those_in, os.readlink(f"/proc/{holder.pid}/ns/net"))
        yield Sandbox(folder, holder.pid)


def _kill_those_in(namespace):
    """Such as the process that rootless Podman leaves to keep its user namespace."""
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.readlink(f"/proc/{process.pid}/ns/net") == namespace:
                process.kill()

"""A task as the arguments and variables of `apptainer exec`."""

import csv
import io
import os
import re

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Allotment, Image, Launch, Mount
from taskberth.runtimes.processes import LEASES

_VARIABLE_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")


def task_variables(launch: Launch, allotment: Allotment) -> dict[str, str]:
    cards = ",".join(allotment.cards)
    variables = {
        "HOME": "/tmp",  # the caller's own is not mounted
        **launch.env,
        **allotment.env,
        "CUDA_VISIBLE_DEVICES": cards,
        "NVIDIA_VISIBLE_DEVICES": cards or "void",
        LEASES: allotment.lease,  # so that the memory of those that leave the group counts
    }
    for name in variables:
        if not _VARIABLE_NAME.fullmatch(name):  # it pastes them into a shell script
            raise LaunchError(
                f"Apptainer cannot set a variable named {name!r}. Use only letters, digits and _"
            )
    return variables


def arguments(
    launch: Launch, image: Image, allotment: Allotment, home: str, scratch: str
) -> list[str]:
    """`scratch` holds /tmp and /var/tmp, which would else be a few MiB of memory."""
    if ":" in home:
        raise LaunchError(f"Apptainer cannot set HOME to {home}. Choose a path with no colon")
    words = ["--quiet", "exec", "--containall", "--no-eval", "--no-mount=home,cwd,hostfs"]
    words += [f"--workdir={scratch}", f"--home={home}", f"--pwd={launch.workdir}"]
    words.append("--nv" if allotment.cards else "--no-nv")
    if not launch.read_only_root:
        words.append("--writable-tmpfs")
    if os.geteuid() == 0 and not launch.privileged:
        words.append("--no-privs")
    if launch.network not in (None, "host"):
        words += ["--net", f"--network={launch.network}"]
    # It mounts them in the order given, and an outer one would hide those before it.
    words += map(_mount_flag, sorted(launch.mounts, key=lambda mount: mount.target.count("/")))
    entrypoint = image.entrypoint if launch.keep_entrypoint else ()
    return [*words, image.origins[0], *entrypoint, *launch.argv]


def _mount_flag(mount: Mount) -> str:
    """`--bind` would split a path at its commas and colons."""
    fields = [f"src={mount.source}", f"dst={mount.target}", *(() if mount.writable else ["ro"])]
    csv.writer(line := io.StringIO()).writerow(fields)
    return "--mount=" + line.getvalue().removesuffix("\r\n")

"""A task as the arguments and variables of `apptainer exec`."""

import csv
import io
import os
import re

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Allotment, Image, Launch, Mount
from taskberth.runtimes.processes import LEASES

_VARIABLE_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")
# Its description of a container ends at 1 MiB, and gives each mount's target three times.
_MOST_BYTES, _BYTES_PER_MOUNT = 1_000_000, 55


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
    # It lists every mount in these, for nested containers, and a variable ends at 128 KiB.
    variables |= {"APPTAINER_BIND": "", "SINGULARITY_BIND": ""}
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
    size = sum(len(os.fsencode(m.source + m.target * 3)) + _BYTES_PER_MOUNT for m in launch.mounts)
    if size > _MOST_BYTES:
        raise LaunchError(
            f"Apptainer cannot mount {len(launch.mounts)} inputs. Pass the folder that holds them, "
            "or give the task copies with writable_inputs = true under [tasks] in the settings"
        )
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

"""Where the ledger is, and whether it is really the whole machine's."""

import os
import re
from pathlib import Path

import msgspec

from taskberth.settings import Settings

# Set for host tasks: the private ledger for any taskberth that they start, and its bounds.
PARENT_LEDGER = "TASKBERTH_TASK_LEDGER"
PARENT_CPUS = "TASKBERTH_TASK_CPUS"
PARENT_MEMORY_LIMIT = "TASKBERTH_TASK_MEMORY_LIMIT_MIB"

_CONTAINER_MARKERS = (
    "/.dockerenv",
    "/run/.containerenv",
    "/var/run/secrets/kubernetes.io",
    "/run/systemd/container",
)


class Location(msgspec.Struct, frozen=True):
    path: Path
    nested: bool = False

    @property
    def mode(self) -> int:
        """For a folder that has to be made: sticky like /tmp, so no user can delete another's."""
        return 0o755 if self.nested else 0o1777


def find_ledger(settings: Settings) -> Location:
    if parent := os.environ.get(PARENT_LEDGER):
        return Location(Path(parent), nested=True)
    if settings.ledger_dir:
        return Location(settings.ledger_dir)
    return Location(
        Path("/run/taskberth" if os.path.isdir("/run/taskberth") else "/var/tmp/taskberth")
    )


def within_parent_grant(settings: Settings) -> Settings:
    """Inside a host task, hand out only what that task was granted."""
    if not os.environ.get(PARENT_LEDGER):
        return settings
    cpus, memory = os.environ.get(PARENT_CPUS, ""), os.environ.get(PARENT_MEMORY_LIMIT, "")
    return msgspec.structs.replace(
        settings,
        max_cpus=int(cpus) if cpus.isdecimal() else settings.max_cpus,
        max_memory=int(memory) if memory.isdecimal() else settings.max_memory,
    )


def privacy_problem(location: Location, root: str = "") -> str | None:
    """Why other runs on this machine may not see this ledger, if there is a reason to think so."""
    if location.nested:
        return None
    path = os.path.realpath(location.path)
    try:
        mount_point, source, file_system = mount_of(path, f"{root}/proc/self/mountinfo")
    except OSError:
        return None
    in_container = any(os.path.exists(root + marker) for marker in _CONTAINER_MARKERS)
    # A virtual machine built from an image keeps /.dockerenv, but its root is a whole disk.
    whole_disk = source == "/" and file_system in ("ext4", "xfs")
    on_image = mount_point == "/" and not whole_disk
    if "/systemd-private-" in source:
        cause = "systemd's PrivateTmp gives this service its own copy of that folder"
        remedy = "Make /run/taskberth, or add BindPaths=/var/tmp/taskberth to the unit"
    elif in_container and (on_image or (file_system == "tmpfs" and source == "/")):
        cause = "it is inside this container"
        remedy = "Share the host's, as in: docker run -v /var/tmp/taskberth:/var/tmp/taskberth"
    else:
        return None
    return (
        f"the ledger in {path} is private, as {cause}, so other runs on the machine may book the "
        f"same cards. {remedy}"
    )


def mount_of(path: str, mountinfo: str) -> tuple[str, str, str]:
    """The mount point that holds a path, the folder mounted there, and the file system's type."""
    best = "", "", ""
    with open(mountinfo, errors="surrogateescape") as lines:
        for fields in map(str.split, lines):
            point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), fields[4])
            if len(point) >= len(best[0]) and f"{path}/".startswith(point.rstrip("/") + "/"):
                best = point, fields[3], fields[fields.index("-") + 1]
    return best

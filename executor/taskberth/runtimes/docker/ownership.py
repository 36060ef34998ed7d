"""Gives a task's files back to the caller, with only its own folder in reach and no link followed.

The task's own container does it as its last act. A second container is for when that could not
happen, as after SIGKILL.
"""

import contextlib
import enum
import os
import stat
from collections.abc import Iterator

from taskberth.runtimes.base import Image, Launch
from taskberth.runtimes.docker.engine import Engine

# The folder is mounted here a second time, where the inputs mounted inside it do not show.
FOLDER = "/.taskberth/folder"
STDOUT, STDERR = "/.taskberth/stdout", "/.taskberth/stderr"
EXIT_MARK = b"taskberth-exit "

_RUN = f'"$@" >>{STDOUT} 2>>{STDERR}'
# The trap outlives a SIGTERM to the group. Leftover processes die before the owner changes.
_RUN_THEN = f"trap : HUP INT QUIT TERM; {_RUN}; code=$?; kill -9 -1 2>/dev/null"


class Restorer(enum.Enum):
    NOBODY = enum.auto()  # the task runs as the caller, or the caller is root and can do it after
    WRAPPER = enum.auto()  # the task runs as root, so its wrapper can
    EXEC = enum.auto()  # the wrapper prints the exit code and waits for a command run as root


def choose_restorer(engine: Engine, launch: Launch, image: Image) -> Restorer:
    if not launch.capture or launch.as_caller or (os.geteuid() == 0 and not engine.rootless):
        return Restorer.NOBODY
    return Restorer.WRAPPER if image.runs_as_root else Restorer.EXEC


def chown_command(engine: Engine) -> list[str]:
    return ["chown", "-hR", engine.caller, FOLDER]


def wrapper_script(engine: Engine, restorer: Restorer) -> str:
    if restorer is Restorer.WRAPPER:
        return f"{_RUN_THEN}; {' '.join(chown_command(engine))}; exit $code"
    if restorer is Restorer.EXEC:
        return f'{_RUN_THEN}; echo "{EXIT_MARK.decode()}$code"; kill -STOP $$; exit $code'
    return f"exec {_RUN}"


def open_to_group(folder: str) -> None:
    """An image's user may be anyone, but is given the caller's group."""
    for path, found in _walk(folder):
        if not stat.S_ISLNK(found.st_mode):
            bits = 0o770 if stat.S_ISDIR(found.st_mode) else 0o660
            if found.st_mode & bits != bits:
                os.chmod(path, stat.S_IMODE(found.st_mode) | bits)


def take_back(folder: str) -> bool:
    """Do what the caller can do alone. False if something still belongs to another user."""
    uid, gid = os.geteuid(), os.getegid()
    for path, found in _walk(folder):
        if found.st_uid != uid:
            try:
                os.chown(path, uid, gid, follow_symlinks=False)
            except OSError:
                return False
        if stat.S_ISDIR(found.st_mode) and found.st_mode & 0o700 != 0o700:
            os.chmod(path, stat.S_IMODE(found.st_mode) | 0o700)
    return True


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Each folder comes before it is read, so that the consumer can make it readable."""
    paths = [top]
    while paths:
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(path := paths.pop())
            yield path, found
            if stat.S_ISDIR(found.st_mode):
                paths += (f"{path}/{name}" for name in os.listdir(path))

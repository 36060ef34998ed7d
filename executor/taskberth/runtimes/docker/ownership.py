"""Gives a task's files back to the caller, with only its own folder in reach and no link followed.

The task's own container does it as its last act. A second container is for when that could not
happen, as after SIGKILL.
"""

import contextlib
import enum
import os
from collections.abc import Mapping

from taskberth.runtimes.base import Image, Launch
from taskberth.runtimes.docker.engine import ENGINE_ERRORS, Engine, remove_container

# The folder is mounted here a second time, where the inputs mounted inside it do not show.
FOLDER = "/.taskberth/folder"
STDOUT, STDERR = "/.taskberth/stdout", "/.taskberth/stderr"
EXIT_MARK = b"taskberth-exit "
OWNER_LABEL = "taskberth.owner"  # for whoever clears up after a killed run

_RUN = f'"$@" >>{STDOUT} 2>>{STDERR}'
# The trap outlives a SIGTERM to the group. Leftover processes die before the owner changes.
_RUN_THEN = f"trap : HUP INT QUIT TERM; {_RUN}; code=$?; kill -9 -1 2>/dev/null"


class Restorer(enum.Enum):
    NOBODY = enum.auto()  # there is no wrapper, the task runs as the caller, or root is the caller
    WRAPPER = enum.auto()  # the task runs as root, so its wrapper can
    EXEC = enum.auto()  # the wrapper prints the exit code and waits for a command run as root


def choose_restorer(engine: Engine, launch: Launch, image: Image) -> Restorer:
    caller_is_root = os.geteuid() == 0 and not engine.rootless
    if not launch.stream_files or launch.as_caller or caller_is_root:
        return Restorer.NOBODY
    return Restorer.WRAPPER if image.runs_as_root else Restorer.EXEC


def chown_command(owner: str) -> list[str]:
    return ["chown", "-hR", owner, FOLDER]


def chown_in_container(
    engine: Engine, image: str, folder: str, owner: str, labels: Mapping[str, str]
) -> None:
    """`folder` is on the daemon's host. Look at its files to learn whether this worked."""
    name = f"taskberth-chown-{os.urandom(8).hex()}"
    config = {
        "Image": image,
        "Entrypoint": chown_command(owner),
        "User": "0",
        "Env": ["NVIDIA_VISIBLE_DEVICES=void"],
        "Labels": labels,
        "HostConfig": {
            "Mounts": [{"Type": "bind", "Source": folder, "Target": FOLDER}],
            "NetworkMode": "none",
            "SecurityOpt": engine.security_options,
        },
    }
    with engine.api() as api:
        with contextlib.suppress(*ENGINE_ERRORS):
            engine.create(config, name)
            api.start(name)
            engine.wait(name, None)
        remove_container(api, name)


def wrapper_script(engine: Engine, restorer: Restorer) -> str:
    if restorer is Restorer.WRAPPER:
        return f"{_RUN_THEN}; {' '.join(chown_command(engine.caller))}; exit $code"
    if restorer is Restorer.EXEC:
        return f'{_RUN_THEN}; echo "{EXIT_MARK.decode()}$code"; kill -STOP $$; exit $code'
    return f"exec {_RUN}"

"""What every runtime is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import msgspec

from taskberth.errors import LaunchError
from taskberth.runtimes.footprint import Footprint
from taskberth.units import show_seconds


class Image(msgspec.Struct, frozen=True):
    reference: str
    digest: str
    runs_as_root: bool = True
    entrypoint: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()  # where the same bytes can be had: NAME@DIGEST, or a SIF's path
    stamp: str = ""  # of a file, to tell that it has not changed since it was hashed


def required(image: Image | None) -> Image:
    if not image:
        raise LaunchError("the name of the task's image is empty; give one")
    return image


class Mount(msgspec.Struct, frozen=True):
    source: str
    target: str
    writable: bool = False


class Capture(msgspec.Struct, frozen=True):
    """Host paths of a task that runs in a folder of its own, and never has the terminal."""

    stdout: str | None  # with both None, the launch's streams are used, and no shell is needed
    stderr: str | None
    folder: str  # all in it is given back to the caller when the task ends
    scratch: str  # where the runtime may keep files while the task runs


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    """One attempt's command. The host runtime mounts nothing, so there `workdir` is a host path."""

    argv: Sequence[str]
    workdir: str
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = {}  # beyond the task's own: values that follow from its inputs
    capture: Capture | None = None
    streams: tuple[int, int, int] = (0, 1, 2)  # passed through, unless the capture names files
    as_caller: bool = False  # rather than as the image's user
    network: str | None = None  # None for a private one with a route out
    privileged: bool = False
    keep_entrypoint: bool = False  # the image's, which is then given `argv`
    read_only_root: bool = False
    inherit_env: bool = True  # on the host, whether it starts from this process's environment

    @property
    def stream_files(self) -> tuple[str, str] | None:
        """The files for standard output and error, or None if `streams` are passed through."""
        capture = self.capture
        if capture and capture.stdout and capture.stderr:
            return capture.stdout, capture.stderr
        return None


class Allotment(msgspec.Struct, frozen=True, kw_only=True):
    """What the command may use."""

    lease: str
    cards: tuple[str, ...]
    cpus: int
    memory_limit_mib: int | None
    shm_mib: int
    env: Mapping[str, str]


class Owner(msgspec.Struct, frozen=True):
    """The run that a runtime works for, as the ledger knows it."""

    run: str
    entry_id: str
    lock_fd: int | None  # the run counts as alive while any process has this open


class Exit(msgspec.Struct, frozen=True):
    code: int  # 128 + N after signal N
    oom_killed: bool = False  # some process was, which need not be the main one


class Interrupted(msgspec.Struct, frozen=True):
    """The attempt ended through no fault of its own."""

    reason: str

    def __str__(self) -> str:
        return f"was interrupted: {self.reason}"


class TimedOut(msgspec.Struct, frozen=True):
    seconds: float

    def __str__(self) -> str:
        return f"was stopped at its time limit of {show_seconds(self.seconds)}"


class StillRunning(LaunchError):
    """The command could not be seen to end, so what it holds must stay booked."""


class Process(Protocol):
    def wait(self) -> Exit | Interrupted | TimedOut:
        """Returns once the command and all that it started are dead."""

    def signal(self, number: int) -> None:
        """Safe from any thread, and after the end."""

    def footprint(self) -> Footprint | None:
        """None if that is unknown, or the command has ended. Safe from any thread."""


class Runtime(Protocol):
    name: str
    engine_id: str | None

    def resolve(self, reference: str) -> Image | None:
        """Pull the image if it is not here. None from a runtime that uses no images."""

    def fetch(self, image: Image) -> None:
        """Make an image that another machine resolved runnable here, or raise LaunchError."""

    def start(self, launch: Launch, image: Image | None, allotment: Allotment) -> Process: ...

    def close(self, thorough: bool) -> bool:
        """False if something remains. `thorough` also waits for what would soon go by itself."""

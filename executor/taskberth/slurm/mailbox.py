"""How a run and its jobs talk: by files in a private folder that all nodes share.

No port is opened, and no firewall is in the way. A message appears whole, by a rename. Readers
list a folder rather than try a name, since NFS remembers for a while that a name was absent.
"""

import os
import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from taskberth.machine.cards import Card
from taskberth.profiles.card_needs import Version
from taskberth.runs.usage import Usage
from taskberth.runtimes.base import Allotment, Exit, Image, Interrupted, Launch
from taskberth.settings import Settings

HEARTBEAT = "heartbeat"  # in the run's folder, and rewritten for as long as the run lives
NEWS = "news"  # the folder to which all jobs write
ORDER, SIGNAL, LOG = "order", "signal", "log"  # in a job's own folder
STREAMS = "stdin", "stdout", "stderr"


class Failure(msgspec.Struct, frozen=True):
    """An error, in a form that pickle can rebuild whatever its class's constructor takes."""

    kind: type[Exception]
    text: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, error: Exception) -> Failure:
        return cls(type(error), str(error), vars(error))

    def error(self, place: str) -> Exception:
        error = self.kind.__new__(self.kind)
        error.args = (f"{place}: {self.text}",)
        vars(error).update(self.fields)
        return error


class Started(msgspec.Struct, frozen=True):
    """The job is on a node, and waits for its order."""

    node: str
    cards: tuple[Card, ...] = ()
    driver_cuda: Version | None = None
    failure: Failure | None = None


class Order(msgspec.Struct, frozen=True):
    settings: Settings
    runtime: str
    launch: Launch
    image: Image | None
    allotment: Allotment
    stream_paths: tuple[str | None, ...]  # for each of STREAMS; None if it is relayed


class Ended(msgspec.Struct, frozen=True):
    end: Exit | Interrupted | Failure
    usage: Usage
    warnings: tuple[str, ...]
    signals: frozenset[int]  # that Slurm sent, which put the exit code in doubt


class Mailbox:
    def __init__(self, path: Path) -> None:
        self.path = path

    def names(self) -> set[str]:
        """Raises OSError once the folder is gone."""
        return {name for name in os.listdir(self.path) if not name.startswith(".")}

    def put(self, name: str, message: object) -> None:
        draft = self.path / f".{name}"
        draft.write_bytes(pickle.dumps(message))
        draft.rename(self.path / name)

    def take(self, name: str) -> Any:
        """Only this user can write here, so a pickle is as safe as their own scripts."""
        message = pickle.loads((self.path / name).read_bytes())
        (self.path / name).unlink()
        return message

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def pauses() -> Iterator[float]:
    """Between looks at a folder: short while more is likely to come, then easy on the server."""
    pause = 0.005
    while True:
        yield pause
        pause = min(pause * 1.2, 0.5)

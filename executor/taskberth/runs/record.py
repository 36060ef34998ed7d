"""A run's record: one JSON line for each event, written as it happens."""

import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Union

import msgspec

from taskberth.errors import UsageError
from taskberth.runs.events import Event

RECORD_VERSION = 1


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


class Record:
    """Raises OSError if it cannot be made. Records are private, as they hold input values."""

    def __init__(self, state_folder: Path, run: str) -> None:
        folder = state_folder / "runs"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = folder / f"{run}.jsonl"
        self._lock = threading.Lock()
        self._file = open(self.path, "xb", buffering=0)  # noqa: SIM115
        self._write({"version": RECORD_VERSION, "time": time.time()})

    def add(self, event: Event) -> None:
        self._write({"time": round(time.time(), 4), **msgspec.to_builtins(event)})

    def _write(self, fields: dict[str, object]) -> None:
        try:
            line = msgspec.json.encode(fields)
        except UnicodeEncodeError:  # a file name that is not UTF-8
            import json

            line = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        with self._lock:
            if not self._file.closed:
                self._file.write(line + b"\n")

    def close(self) -> None:
        with self._lock:
            self._file.close()


class _Header(msgspec.Struct):
    version: int
    time: float


def find_record(state_folder: Path, run: str) -> Path:
    """`run` is an id, a part of one, or `last`."""
    paths = sorted((state_folder / "runs").glob("*.jsonl"))
    if not paths:
        raise UsageError(f"no run is recorded in {state_folder}; start one with `taskberth run`")
    if run == "last":
        last_second = [path for path in paths if path.name[:15] == paths[-1].name[:15]]
        return max(last_second, key=lambda path: _header(path).time)
    found = [path for path in paths if run in path.stem]
    if len(found) != 1:
        latest = ", ".join(path.stem for path in (found or paths)[-3:])
        problem = f"{len(found)} runs match {run!r}" if found else f"no run matches {run!r}"
        raise UsageError(f"{problem}; use `last`, or an id such as {latest}")
    return found[0]


def _header(path: Path) -> _Header:
    with open(path, "rb") as file:
        try:
            return msgspec.json.decode(file.readline(), type=_Header)
        except ValueError:
            return _Header(RECORD_VERSION, 0.0)


def read_events(path: Path) -> Iterator[Event]:
    """Passes over lines cut short by a kill, and events that a later release added."""
    if (version := _header(path).version) > RECORD_VERSION:
        raise UsageError(f"{path} has record version {version}; upgrade taskberth to read it")
    decode = msgspec.json.Decoder(Union[*Event.__subclasses__()]).decode
    with open(path, "rb") as file:
        for line in file:
            try:
                yield decode(line)
            except ValueError:
                continue

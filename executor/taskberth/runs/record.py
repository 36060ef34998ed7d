"""A run's record: one JSON line for each event, written as it happens.

The writer locks the file for as long as it lives, which is how readers tell a live run from a
killed one.
"""

import contextlib
import fcntl
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Union
lazy import json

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
        host = None
        with contextlib.suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_EX)
            host = os.uname().nodename
        self._write({"version": RECORD_VERSION, "time": time.time(), "locked_on": host})

    def add(self, event: Event) -> None:
        self._write({"time": round(time.time(), 4), **msgspec.to_builtins(event)})

    def _write(self, fields: dict[str, object]) -> None:
        try:
            line = msgspec.json.encode(fields)
        except UnicodeEncodeError:  # a file name that is not UTF-8
            text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))  # as msgspec's
            line = text.encode(errors="replace")
        with self._lock:
            if not self._file.closed:
                self._file.write(line + b"\n")

    def close(self) -> None:
        with self._lock:
            self._file.close()


class _Stamp(msgspec.Struct):
    time: Annotated[float, msgspec.Meta(ge=0, le=2**35)]  # damage must not overflow a calendar


class Header(_Stamp):
    version: Annotated[int, msgspec.Meta(le=2**16)]
    locked_on: str | None = None  # the machine, if its file system has locks


def list_records(state_folder: Path) -> list[Path]:
    """Oldest first, to the second."""
    folder = state_folder / "runs"
    try:
        with os.scandir(folder) as entries:
            names = [
                each.name for each in entries if each.name.endswith(".jsonl") and each.is_file()
            ]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UsageError(f"cannot list {folder}: {error.strerror}. Check state_dir") from None
    return [folder / name for name in sorted(names)]


def find_record(state_folder: Path, run: str | None) -> Path:
    """`run` is an id, a part of one, `last` (the default), or the path of a record."""
    run = run or "last"
    if run.endswith(".jsonl"):
        if not os.path.isfile(run):
            raise UsageError(f"there is no record {run}; check the path")
        return Path(run)
    if not (paths := list_records(state_folder)):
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


def parse_header(line: bytes) -> Header:
    try:
        return msgspec.json.decode(line, type=Header)
    except ValueError, RecursionError:
        return Header(0.0, RECORD_VERSION)


def _header(path: Path) -> Header:
    with open(path, "rb") as file:
        return parse_header(file.readline())


@functools.cache
def _decoders() -> tuple[Callable[[bytes], _Stamp], Callable[[bytes], Event]]:
    """Making them takes longer than reading a short record."""
    any_event = Union[*Event.__subclasses__()]  # type: ignore[valid-type]
    return msgspec.json.Decoder(_Stamp).decode, msgspec.json.Decoder(any_event).decode


def parse_events(lines: Iterable[bytes]) -> Iterator[tuple[float, Event]]:
    """Passes over lines cut short by a kill, and events that a later release added."""
    stamp, event = _decoders()
    for line in lines:
        try:
            yield stamp(line).time, event(line)
        except ValueError, RecursionError:
            continue


def read_timed_events(
    path: Path, wanted: Callable[[bytes], object] | None = None
) -> Iterator[tuple[float, Event]]:
    """Only those on lines that are `wanted`, which spares the decoding of the rest."""
    if (version := _header(path).version) > RECORD_VERSION:
        raise UsageError(f"{path} has record version {version}; upgrade taskberth to read it")
    with open(path, "rb") as file:
        yield from parse_events(filter(wanted, file))


def read_events(path: Path) -> Iterator[Event]:
    return (event for _, event in read_timed_events(path))

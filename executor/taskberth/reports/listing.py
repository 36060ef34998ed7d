"""Each run in brief, from the two ends of its record alone, and the removal of old records."""

import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from taskberth.runs import events
from taskberth.runs.record import RECORD_VERSION, list_records, parse_events, parse_header

# Unknown: it has no end, and its lock cannot be seen from here, or its record cannot be read.
State = Literal["running", "succeeded", "failed", "cancelled", "killed", "unknown"]

_TAIL_BYTES = 8192
_FIRST_LINE_SECONDS = 60  # a record is made before it is locked, and locked before it is written


class Brief(msgspec.Struct, kw_only=True):
    run: str
    name: str = ""
    state: State = "unknown"
    started: float | None = None
    seconds: float | None = None  # for a killed run, until it was last heard of
    calls: int | None = None
    record: str


def read_brief(path: Path) -> Brief:
    brief = Brief(run=path.stem, record=str(path))
    try:
        with open(path, "rb") as file:
            _fill(brief, file)
    except OSError:
        brief.state = "unknown"
    return brief


def _fill(brief: Brief, file: BinaryIO) -> None:
    # Before reading, or a run that ends in between would seem killed.
    is_locked, status = _is_locked(file), os.fstat(file.fileno())
    header = parse_header(file.readline())
    brief.started = last = header.time or None
    if header.version > RECORD_VERSION:
        return
    for at, event in parse_events([file.readline()]):
        if isinstance(event, events.Started):
            brief.run, brief.name, brief.started = event.run, event.name, brief.started or at
    file.seek(max(0, status.st_size - _TAIL_BYTES))
    for at, event in parse_events(file):
        last = at
        if isinstance(event, events.Ended):
            brief.state, brief.seconds, brief.calls = event.state, event.seconds, event.calls
            return
    if is_locked or (not status.st_size and time.time() - status.st_mtime < _FIRST_LINE_SECONDS):
        brief.state, last = "running", time.time()
    elif is_locked is False and (header.locked_on == os.uname().nodename or not header.time):
        brief.state = "killed"
    if brief.started and last:
        brief.seconds = max(0.0, last - brief.started)


def _is_locked(file: BinaryIO) -> bool | None:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def newest_first(state_folder: Path) -> Iterator[Brief]:
    """Reads a record only when it is asked for."""
    batch: list[Path] = []
    paths = list_records(state_folder)
    while paths:
        batch.append(paths.pop())
        if not paths or paths[-1].name[:15] != batch[0].name[:15]:  # ids tell only the second
            yield from sorted(map(read_brief, batch), key=lambda brief: -(brief.started or 0))
            batch = []


def prunable(state_folder: Path, older_than: float, keep: int) -> Iterator[Brief]:
    """Never a run that is or may be running."""
    for place, brief in enumerate(newest_first(state_folder)):
        if place >= keep and brief.state not in ("running", "unknown"):
            ended = (brief.started or 0) + (brief.seconds or 0)
            if not older_than or time.time() - ended >= older_than:
                yield brief

"""Progress as plain lines."""

import contextlib
import sys
import time
from collections.abc import Callable

from taskberth.runs import events
from taskberth.runs.summary import Summary
from taskberth.runs.wording import describe, printable
from taskberth.units import show_bytes
lazy from taskberth.runs.live import LiveProgress

_PROGRESS_LINE_EVERY_SECONDS = 10.0


class PlainProgress:
    """A listener that hands each line, and whether it is a warning, to `write`."""

    def __init__(self, write: Callable[[str, bool], None] | None = None) -> None:
        self._write = write or _to_stderr
        self._told_at: dict[str, float] = {}
        self._not_cached: set[tuple[str, str]] = set()
        self.summary = Summary()

    def __call__(self, event: events.Event) -> None:
        self.summary.add(event)
        if isinstance(event, events.NotCached):  # once for a task, not for each of its shards
            if (event.task, event.reason) in self._not_cached:
                return
            self._not_cached.add((event.task, event.reason))
        if isinstance(event, events.Ended):
            lines = self.summary.lines(event)
        else:
            line = self._progress(event) if isinstance(event, events.Progress) else describe(event)
            lines = [line] if line else []
        for line in lines:
            self._write(printable(line), line.startswith("warning: "))

    def _progress(self, event: events.Progress) -> str | None:
        now = time.monotonic()
        if event.finished:
            self._told_at.pop(event.activity, None)
        elif now - self._told_at.get(event.activity, -1e9) >= _PROGRESS_LINE_EVERY_SECONDS:
            self._told_at[event.activity] = now
            amounts = f": {show_bytes(event.done_bytes)} of {show_bytes(event.total_bytes)}"
            return event.activity + (amounts if event.total_bytes else "")
        return None


class BriefProgress(PlainProgress):
    """For one command, whose own output matters more: says nothing if it starts as it asked to."""

    def __init__(self) -> None:
        super().__init__(lambda line, is_warning: _to_stderr(line, is_warning, "taskberth:"))
        self._has_waited = False

    def __call__(self, event: events.Event) -> None:
        self._has_waited |= isinstance(event, events.Waiting)
        if isinstance(event, events.Reserved) and not (event.fell_back or self._has_waited):
            return
        if not isinstance(event, events.Started | events.Pinned | events.Finished | events.Ended):
            super().__call__(event)


def _to_stderr(line: str, is_warning: bool, prefix: str = "") -> None:
    with contextlib.suppress(OSError):  # a closed log must not fail the run
        sys.stderr.write(f"{prefix or time.strftime('%H:%M:%S')} {line}\n")


def progress_for_stderr() -> Callable[[events.Event], None]:
    if sys.stderr.isatty():
        return LiveProgress()
    return PlainProgress()

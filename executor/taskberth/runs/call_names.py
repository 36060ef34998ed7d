"""Events name their call, so no two calls of a run may have one name."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import Protocol
lazy from fnmatch import fnmatchcase

from taskberth.errors import UsageError


class CallNames:
    """Nextflow names a call by its tag, which several may share. Those become `name #2` and so on.

    A failed call gives its name back, so that a retry opened as a new call goes on under it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._given: Counter[str] = Counter()
        self._returned: dict[str, list[str]] = {}

    def take(self, wanted: str) -> str:
        with self._lock:
            if returned := self._returned.get(wanted):
                return returned.pop(0)
            self._given[wanted] += 1
            return wanted if self._given[wanted] == 1 else f"{wanted} #{self._given[wanted]}"

    def give_back(self, wanted: str, name: str) -> None:
        with self._lock:
            self._returned.setdefault(wanted, []).append(name)

    def __len__(self) -> int:
        with self._lock:
            return self._given.total()


class _Named(Protocol):
    call: str
    task: str


def matching[Call: _Named](calls: Sequence[Call], pattern: str, run: str) -> list[Call]:
    """Those whose own name or whose task's is `pattern`, or matches it. Raises if none does."""
    found = [
        each
        for each in calls
        if any(name == pattern or fnmatchcase(name, pattern) for name in (each.task, each.call))
    ]
    if not found:
        tasks = ", ".join(dict.fromkeys(each.task for each in calls)) or "none"
        raise UsageError(f"no task of run {run} matches {pattern!r}; it had: {tasks}")
    return found

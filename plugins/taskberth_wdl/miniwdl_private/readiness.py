"""Finds the jobs of a workflow that can run, in time that does not grow with a scatter's width.

After each call, miniwdl tests every waiting job against all that it depends on. Here each job is
passed over until the one unfinished job that it is known to need has finished.
"""

from collections.abc import Iterator
from typing import Any

from WDL.runtime._workflow_state import StateMachine


class WatchfulStateMachine(StateMachine):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        first_jobs, self.waiting = self.waiting, _Waiting(self)
        self.finished = _Finished(self.waiting)
        for job in first_jobs:
            self.waiting.add(job)


class _Waiting(set[str]):
    """Holds all waiting jobs, but shows a loop only those that can run."""

    def __init__(self, state: StateMachine) -> None:
        self._state = state
        self._ready: set[str] = set()
        self._behind: dict[str, list[tuple[str, Iterator[str]]]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._ready)

    def add(self, job: str) -> None:
        super().add(job)
        self._watch(job, iter(self._state.jobs[job].dependencies))

    def remove(self, job: str) -> None:
        super().remove(job)
        self._ready.remove(job)

    def note_finished(self, job: str) -> None:
        for watcher, unchecked in self._behind.pop(job, ()):
            self._watch(watcher, unchecked)

    def _watch(self, job: str, unchecked: Iterator[str]) -> None:
        for needed in unchecked:
            if needed not in self._state.finished:
                self._behind.setdefault(needed, []).append((job, unchecked))
                return
        self._ready.add(job)


class _Finished(set[str]):
    def __init__(self, waiting: _Waiting) -> None:
        self._waiting = waiting

    def add(self, job: str) -> None:
        super().add(job)
        self._waiting.note_finished(job)

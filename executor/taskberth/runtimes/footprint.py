"""Where the use of a running command can be measured, and what a process may add to that."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import msgspec

from taskberth.runs.usage import Usage


class Footprint(msgspec.Struct, frozen=True):
    pids: Sequence[int]  # as the engine numbers them; with a container id, one is enough
    container_id: str | None = None  # of a container with a cgroup, whose path holds this id


class Totals(msgspec.Struct, frozen=True):
    """The kernel's count for a process that has ended, and for all that it waited for."""

    cpu_seconds: float
    largest_process_bytes: int


@runtime_checkable
class HasTotals(Protocol):
    @property
    def totals(self) -> Totals | None:
        """Set once `wait` has returned."""


@runtime_checkable
class MeasuredElsewhere(Protocol):
    """A process on another machine. Neither it nor its cards are sampled here."""

    @property
    def usage(self) -> Usage | None:
        """None from the start, and set, if it is known, once `wait` has returned."""

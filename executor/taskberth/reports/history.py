"""A run as its record tells it. Times are Unix seconds; what has not ended ends with the run."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from taskberth.profiles.profile import Profile
from taskberth.reports.listing import Brief
from taskberth.runs.cache_outcomes import CacheOutcome
from taskberth.runs.usage import Usage

State = Literal[
    "preparing",
    "waiting",
    "running",
    "succeeded",
    "cached",
    "tolerated",  # it failed, and the run succeeded
    "failed",
    "cancelled",
    "killed",
]
OPEN: tuple[State, ...] = ("preparing", "waiting", "running")


class Wait(msgspec.Struct):
    """The time for which one profile was the last that the call would accept."""

    profile: str
    began: float
    seconds: float
    attempt: int
    reason: str = ""
    ran_out: bool = False


class Attempt(msgspec.Struct, kw_only=True):
    number: int
    state: State = "running"
    began: float  # when it got its grant
    ended: float
    asked: Profile | None = None
    resource_type: str
    cards: dict[str, str]
    cpus: int
    memory_mib: int
    gpu_share_mib: int | None = None
    fell_back: bool = False
    job: str | None = None
    outcome: str | None = None
    description: str | None = None
    exit_code: int | None = None
    usage: Usage = Usage()
    stdout: str | None = None
    stderr: str | None = None
    stderr_tail: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return self.ended - self.began

    @property
    def mean_cpus(self) -> float | None:
        """Of an attempt that has ended, as the usage of another is up to a minute old."""
        if self.usage.cpu_seconds is None or not (self.outcome and self.seconds):
            return None
        return self.usage.cpu_seconds / self.seconds

    @property
    def peak_cpus(self) -> float | None:
        return most(self.usage.peak_cpus, self.mean_cpus)

    @property
    def gpu_load_percent(self) -> float | None:
        loads = [card.mean_load_percent for card in self.usage.cards.values()]
        return sum(filter(None, loads)) / len(loads) if loads and None not in loads else None

    @property
    def gpu_memory_mib(self) -> float | None:
        """The peak on its fullest card."""
        return most(*(card.peak_memory_mib for card in self.usage.cards.values()))

    def part_of(self, card: str) -> float:
        """How much of the card it held."""
        used = self.usage.cards.get(card)
        total_mib = used.total_memory_mib if used else None
        return min(1.0, self.gpu_share_mib / total_mib) if self.gpu_share_mib and total_mib else 1.0


class Saving(msgspec.Struct):
    """What a cache hit's stored attempt took."""

    resource_type: str
    seconds: float
    gpus: int


class Call(msgspec.Struct, kw_only=True):
    call: str
    task: str
    state: State = "preparing"
    ready: float
    ended: float
    profiles: tuple[Profile, ...] = ()
    waits: list[Wait] = []
    attempts: list[Attempt] = []
    cache: CacheOutcome | None = None
    saved: Saving | None = None
    error: str | None = None

    @property
    def waited_seconds(self) -> float:
        return sum(wait.seconds for wait in self.waits)

    @property
    def ran_seconds(self) -> float:
        return sum(attempt.seconds for attempt in self.attempts)

    @property
    def cause(self) -> str | None:
        """Why it failed."""
        return self.error or (self.attempts[-1].description if self.attempts else None)

    def waits_for(self, attempt: int) -> list[Wait]:
        return [wait for wait in self.waits if wait.attempt == attempt]

    def rows(self) -> list[Attempt | None]:
        """Its attempts, and None for one that it has not got, or never needed."""
        has_more = not self.attempts or self.waits_for(len(self.attempts) + 1)
        return [*self.attempts, *([None] if has_more else [])]


class History(msgspec.Struct, kw_only=True):
    brief: Brief
    began: float
    ended: float
    max_wait: float | None = None
    error: str | None = None  # of a run that failed, unless a call has it
    warnings: list[str] = []
    notes: list[str] = []
    calls: list[Call] = []  # in the order in which they became ready

    def attempts(self) -> Iterator[tuple[Call, Attempt]]:
        return ((call, attempt) for call in self.calls for attempt in call.attempts)

    def failures(self) -> list[Call]:
        """Likeliest cause first. The engine may have gone on after those that raised no error."""
        failed = (call for call in self.calls if call.state == "failed")
        return sorted(failed, key=lambda call: (0, call.ended) if call.error else (1, -call.ended))

    def by_task(self) -> dict[str, list[Call]]:
        tasks: dict[str, list[Call]] = {}
        for call in self.calls:
            tasks.setdefault(call.task, []).append(call)
        return tasks


def most(*readings: float | None) -> float | None:
    """The largest of those that are known."""
    return max((reading for reading in readings if reading is not None), default=None)

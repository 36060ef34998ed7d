"""Sums over a run's calls: for the whole run, and for each task on each kind of resource."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

import msgspec

from taskberth.reports.history import Attempt, History, most


class Totals(msgspec.Struct, kw_only=True):
    calls: dict[str, int]  # by state
    fallbacks: int
    retries: int
    waited_seconds: float
    ran_seconds: float
    gpu_seconds: float  # that cards were held
    gpu_load_percent: float | None
    saved_seconds: float
    saved_gpu_seconds: float


class TaskUse(msgspec.Struct, kw_only=True):
    """Sizes and peaks are the largest of any attempt."""

    task: str
    resource_type: str
    attempts: int
    median_seconds: float
    total_seconds: float
    cpus: int
    peak_cpus: float | None
    memory_mib: int
    peak_memory_bytes: float | None
    gpus: int
    gpu_load_percent: float | None
    gpu_memory_mib: float | None  # its share, or else the card's
    peak_gpu_memory_mib: float | None


def totals(history: History) -> Totals:
    attempts = [attempt for _, attempt in history.attempts()]
    savings = [call.saved for call in history.calls if call.saved]
    return Totals(
        calls=dict(Counter(call.state for call in history.calls)),
        fallbacks=sum(attempt.fell_back for attempt in attempts if attempt.number == 1),
        retries=sum(attempt.number > 1 for attempt in attempts),
        waited_seconds=sum(call.waited_seconds for call in history.calls),
        ran_seconds=sum(attempt.seconds for attempt in attempts),
        gpu_seconds=sum(a.seconds * a.part_of(card) for a in attempts for card in a.cards),
        gpu_load_percent=mean_load(attempts),
        saved_seconds=sum(saving.seconds for saving in savings),
        saved_gpu_seconds=sum(saving.seconds * saving.gpus for saving in savings),
    )


def task_uses(history: History) -> list[TaskUse]:
    groups: dict[tuple[str, str], list[Attempt]] = {}
    for call, attempt in history.attempts():
        groups.setdefault((call.task, attempt.resource_type), []).append(attempt)
    uses = [_use(*names, attempts) for names, attempts in groups.items()]
    return sorted(uses, key=lambda use: -use.total_seconds)


def _use(task: str, resource_type: str, attempts: Sequence[Attempt]) -> TaskUse:
    sizes = (
        a.gpu_share_mib or c.total_memory_mib for a in attempts for c in a.usage.cards.values()
    )
    return TaskUse(
        task=task,
        resource_type=resource_type,
        attempts=len(attempts),
        median_seconds=median(attempt.seconds for attempt in attempts),
        total_seconds=sum(attempt.seconds for attempt in attempts),
        cpus=max(attempt.cpus for attempt in attempts),
        peak_cpus=most(*(attempt.peak_cpus for attempt in attempts)),
        memory_mib=max(attempt.memory_mib for attempt in attempts),
        peak_memory_bytes=most(*(attempt.usage.peak_memory_bytes for attempt in attempts)),
        gpus=max(len(attempt.cards) for attempt in attempts),
        gpu_load_percent=mean_load(attempts),
        gpu_memory_mib=most(*sizes),
        peak_gpu_memory_mib=most(*(attempt.gpu_memory_mib for attempt in attempts)),
    )


def mean_load(attempts: Iterable[Attempt]) -> float | None:
    """Over the time for which it is known."""
    known = [
        (load, attempt.seconds * len(attempt.cards))
        for attempt in attempts
        if attempt.cards and (load := attempt.gpu_load_percent) is not None
    ]
    seconds = sum(weight for _, weight in known)
    return sum(load * weight for load, weight in known) / seconds if seconds else None


def levels(spans: Iterable[tuple[float, float, float]]) -> list[tuple[float, float]]:
    """From each span's start, end and amount, the sum after each time at which it changes."""
    changes: dict[float, float] = {}
    for began, ended, amount in spans:
        changes[began] = changes.get(began, 0) + amount
        changes[ended] = changes.get(ended, 0) - amount
    level, steps = 0.0, []
    for at in sorted(changes):
        level += changes[at]
        steps.append((at, level))
    return steps

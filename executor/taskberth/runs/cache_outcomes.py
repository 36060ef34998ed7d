"""What the cache did for each call of a recorded run."""

from pathlib import Path

import msgspec

from taskberth.runs import events
from taskberth.runs.record import read_events


class CacheOutcome(msgspec.Struct):
    call: str
    task: str
    outcome: str  # hit, miss, not cached or rechecked
    entry: str | None = None  # the one that was served, or the nearest
    reasons: list[str] = []


def cache_outcomes(record: Path) -> list[CacheOutcome]:
    by_call: dict[str, CacheOutcome] = {}
    for event in read_events(record):
        if outcome := cache_outcome(by_call.get(getattr(event, "call", "")), event):
            by_call[outcome.call] = outcome
    return sorted(by_call.values(), key=lambda outcome: outcome.call)


def cache_outcome(so_far: CacheOutcome | None, event: events.Event) -> CacheOutcome | None:
    """A call's, after one more of its events."""
    match event:
        case events.CacheHit():
            return CacheOutcome(event.call, event.task, "hit", event.key)
        case events.CacheMiss():
            return CacheOutcome(event.call, event.task, "miss", event.nearest, list(event.reasons))
        case events.NotCached() if so_far:
            so_far.reasons.append(f"not stored: {event.reason}")
        case events.NotCached():
            return CacheOutcome(event.call, event.task, "not cached", None, [event.reason])
        case events.Rechecked():
            reasons = list(event.differences) or ["its outputs are the same"]
            return CacheOutcome(event.call, event.task, "rechecked", None, reasons)
    return so_far

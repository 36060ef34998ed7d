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
        match event:
            case events.CacheHit():
                by_call[event.call] = CacheOutcome(event.call, event.task, "hit", event.key)
            case events.CacheMiss():
                reasons = list(event.reasons)
                by_call[event.call] = CacheOutcome(
                    event.call, event.task, "miss", event.nearest, reasons
                )
            case events.NotCached() if event.call in by_call:
                by_call[event.call].reasons.append(f"not stored: {event.reason}")
            case events.NotCached():
                by_call[event.call] = CacheOutcome(
                    event.call, event.task, "not cached", None, [event.reason]
                )
            case events.Rechecked():
                reasons = list(event.differences) or ["its outputs are the same"]
                by_call[event.call] = CacheOutcome(
                    event.call, event.task, "rechecked", None, reasons
                )
    return sorted(by_call.values(), key=lambda outcome: outcome.call)

"""Lays a run out in lanes: for each card, for CPU work and for waits."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from taskberth.reports.figures import levels
from taskberth.reports.history import History
from taskberth.reports.wording import WAIT_WORTH_SAYING_SECONDS
from taskberth.units import show_seconds

_MOST_WAIT_LANES = 12  # more are shown as a count over time
_LEAST_WAIT_DRAWN = 0.002  # of the run, which is about two pixels
_FOR_CARDS, _FOR_CORES = "waiting for a GPU", "waiting for cores or memory"


class Bar(msgspec.Struct, array_like=True):
    began: float  # seconds into the run
    seconds: float
    kind: str  # for work its task, and for a wait what it lacks
    row: int  # of the table of calls
    note: str = ""
    lane: int = 0


class Group(msgspec.Struct):
    """Lanes under one label."""

    label: str
    lanes: int
    bars: list[Bar]


class Timeline(msgspec.Struct):
    seconds: float
    work: list[Group]
    waits: Group | None
    queue: dict[str, list[tuple[float, float]]]  # in place of `waits`: how many wait from each time
    hits: list[Bar]


def lay_out(history: History, first_rows: Mapping[str, int]) -> Timeline:
    """`first_rows` has each call's first row in the table."""
    length = history.ended - history.began
    labels: dict[str, str] = {}
    work: dict[str, list[Bar]] = {}
    waits, hits = [], []

    def bar(began: float, seconds: float, kind: str, row: int, note: str = "") -> Bar:
        return Bar(round(began - history.began, 3), round(seconds, 3), kind, row, note)

    for call in history.calls:
        row = first_rows[call.call]
        for place, attempt in enumerate(call.attempts):
            labels |= attempt.cards
            for card in attempt.cards or [""]:
                done = bar(attempt.began, attempt.seconds, call.task, row + place)
                work.setdefault(card, []).append(done)
        for wait in call.waits:
            if wait.seconds > max(length * _LEAST_WAIT_DRAWN, WAIT_WORTH_SAYING_SECONDS):
                kind = _FOR_CORES if wait.profile == "cpu" else _FOR_CARDS
                note = f"waited {show_seconds(wait.seconds)} for {wait.profile}"
                note += f": {wait.reason}" if wait.reason else ""
                waits.append(bar(wait.began, wait.seconds, kind, row + wait.attempt - 1, note))
        if call.saved:
            hits.append(bar(call.ended, 0, call.task, row))
    cards = sorted(labels, key=lambda uuid: (len(labels[uuid].partition(" (")[0]), labels[uuid]))
    groups = [_packed(labels.get(card, "CPU"), work[card]) for card in [*cards, ""] if card in work]
    waiting = _packed("waiting", waits)
    if waiting.lanes > _MOST_WAIT_LANES:
        return Timeline(length, groups, None, _queue(waits), hits)
    return Timeline(length, groups, waiting if waits else None, {}, hits)


def _packed(label: str, bars: Iterable[Bar]) -> Group:
    """Each bar takes the first lane that is free."""
    group = Group(label, 0, sorted(bars, key=lambda bar: bar.began))
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for bar in group.bars:
        while busy and busy[0][0] <= bar.began + 0.0015:  # as both were rounded
            heapq.heappush(free, heapq.heappop(busy)[1])
        bar.lane = heapq.heappop(free) if free else group.lanes
        group.lanes = max(group.lanes, bar.lane + 1)
        heapq.heappush(busy, (bar.began + bar.seconds, bar.lane))
    return group


def _queue(waits: Sequence[Bar]) -> dict[str, list[tuple[float, float]]]:
    return {
        kind: levels((b.began, round(b.began + b.seconds, 3), 1) for b in waits if b.kind == kind)
        for kind in sorted({bar.kind for bar in waits})
    }

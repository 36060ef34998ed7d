"""How long your runs held cards in a period, by run, by workflow and by card."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from taskberth.errors import UsageError
from taskberth.reports.history import History
from taskberth.reports.listing import Brief, read_brief
from taskberth.reports.reading import read_history
from taskberth.runs.record import list_records

_HOLDS_A_CARD = b'"cards":{"'
# Grants of cards, their usage, and whatever may end them: a third of a record's lines.
_BEARS_ON_CARDS = re.compile(rb'"(?:cards":\{"|event":"(?:finished|callfailed|ended))')


class Share(msgspec.Struct):
    id: str
    name: str
    hours: float = 0.0
    measured_hours: float = 0.0  # for which the load is known
    busy_hours: float = 0.0  # of those, weighed by the load

    @property
    def load_percent(self) -> float | None:
        return 100 * self.busy_hours / self.measured_hours if self.measured_hours else None


class GpuHours(msgspec.Struct):
    since: float
    hours: float
    runs: list[Share]
    workflows: list[Share]
    cards: list[Share]
    unread: list[str]  # why each record that was left out could not be read


class _Holding(NamedTuple):
    began: float
    ended: float
    card: str
    label: str
    part: float
    load_percent: float | None
    run: Brief


def gpu_hours(state_folder: Path, seconds: float) -> GpuHours:
    since = max(0.0, time.time() - seconds)
    holdings: list[_Holding] = []
    unread = []
    for path in list_records(state_folder):
        try:
            is_recent = os.stat(path).st_mtime >= since or read_brief(path).state == "running"
            if is_recent and _HOLDS_A_CARD in path.read_bytes():
                holdings += _holdings(read_history(path, _BEARS_ON_CARDS.search))
        except FileNotFoundError:
            continue  # pruned meanwhile
        except (OSError, UsageError) as error:
            unread.append(str(error))
    groups: tuple[dict[str, Share], ...] = {}, {}, {}
    counted_until: dict[str, float] = {}  # by card; a nested run holds what its parent does
    for held in sorted(holdings, key=lambda held: held.began):
        if (left := held.ended - max(held.began, counted_until.get(held.card, since))) > 0:
            _add(held, left / 3600 * held.part, *groups)
            if held.part == 1:
                counted_until[held.card] = held.ended
    runs, workflows, cards = (sorted(g.values(), key=lambda share: -share.hours) for g in groups)
    return GpuHours(since, sum(share.hours for share in runs), runs, workflows, cards, unread)


def _holdings(history: History) -> Iterator[_Holding]:
    for _, each in history.attempts():
        for uuid, label in each.cards.items():
            load = used.mean_load_percent if (used := each.usage.cards.get(uuid)) else None
            yield _Holding(
                each.began, each.ended, uuid, label, each.part_of(uuid), load, history.brief
            )


def _add(held: _Holding, hours: float, *groups: dict[str, Share]) -> None:
    run = held.run
    names = (run.run, run.name), (run.name, run.name), (held.card, held.label)
    for group, (key, name) in zip(groups, names, strict=True):
        share = group.get(key) or group.setdefault(key, Share(key, name))
        share.hours += hours
        if held.load_percent is not None:
            share.measured_hours += hours
            share.busy_hours += hours * held.load_percent / 100

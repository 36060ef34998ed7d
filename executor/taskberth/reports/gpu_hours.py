"""How long your runs held cards in a period, by run, by workflow and by card."""

import os
import re
import time
from pathlib import Path

import msgspec

from taskberth.errors import UsageError
from taskberth.reports.history import History
from taskberth.reports.listing import read_brief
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


def gpu_hours(state_folder: Path, seconds: float) -> GpuHours:
    since = max(0.0, time.time() - seconds)
    groups: tuple[dict[str, Share], ...] = {}, {}, {}
    unread = []
    for path in list_records(state_folder):
        try:
            is_recent = os.stat(path).st_mtime >= since or read_brief(path).state == "running"
            if is_recent and _HOLDS_A_CARD in path.read_bytes():
                _add(read_history(path, _BEARS_ON_CARDS.search), since, *groups)
        except FileNotFoundError:
            continue  # pruned meanwhile
        except (OSError, UsageError) as error:
            unread.append(str(error))
    runs, workflows, cards = (sorted(g.values(), key=lambda share: -share.hours) for g in groups)
    return GpuHours(since, sum(share.hours for share in runs), runs, workflows, cards, unread)


def _add(history: History, since: float, *groups: dict[str, Share]) -> None:
    brief = history.brief
    for _, attempt in history.attempts():
        if (seconds := attempt.ended - max(attempt.began, since)) <= 0:
            continue
        for uuid, label in attempt.cards.items():
            hours, used = seconds / 3600 * attempt.part_of(uuid), attempt.usage.cards.get(uuid)
            names = (brief.run, brief.name), (brief.name, brief.name), (uuid, label)
            for group, (key, name) in zip(groups, names, strict=True):
                share = group.get(key) or group.setdefault(key, Share(key, name))
                share.hours += hours
                if used and used.mean_load_percent is not None:
                    share.measured_hours += hours
                    share.busy_hours += hours * used.mean_load_percent / 100

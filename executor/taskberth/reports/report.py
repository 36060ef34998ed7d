"""All that is worked out from one run's record. As JSON, this is `taskberth report --json`."""

import contextlib
import functools
import itertools
from pathlib import Path

import msgspec

from taskberth.errors import UsageError
from taskberth.reports.advice import advise
from taskberth.reports.critical_path import Link, critical_path
from taskberth.reports.figures import TaskUse, Totals, task_uses, totals
from taskberth.reports.history import History
from taskberth.reports.listing import Brief, newest_first
from taskberth.reports.reading import read_history
from taskberth.reports.settings_lines import Advice, settings_text

REPORT_VERSION = 1
_RECORDS_SEARCHED, _EARLIER_RUNS_READ = 200, 5


class Report(msgspec.Struct, kw_only=True):
    version: int = REPORT_VERSION
    totals: Totals
    tasks: list[TaskUse]
    critical_path: list[Link]
    headroom: float
    advice: list[Advice]
    settings: str  # the advice, ready to paste
    history: History


def make_report(record: Path, state_folder: Path, headroom: float) -> Report:
    history = read_history(record)
    earlier = functools.cache(lambda: _earlier_runs(history.brief, state_folder))
    advice = advise(history, earlier, headroom)
    return Report(
        totals=totals(history),
        tasks=task_uses(history),
        critical_path=critical_path(history),
        headroom=headroom,
        advice=advice,
        settings=settings_text(advice),
        history=history,
    )


def _earlier_runs(run: Brief, state_folder: Path) -> list[History]:
    briefs = itertools.islice(newest_first(state_folder), _RECORDS_SEARCHED)
    alike = (b for b in briefs if b.name == run.name and (b.started or 0) < (run.started or 0))
    histories = []
    for brief in itertools.islice(alike, _EARLIER_RUNS_READ):
        with contextlib.suppress(UsageError):
            histories.append(read_history(Path(brief.record)))
    return histories

"""CSV: a row for the run and one for each attempt, in HealthOmics' run analyzer's columns."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from taskberth.reports import needs
from taskberth.reports.figures import levels
from taskberth.reports.history import Attempt, Call, most
from taskberth.reports.report import Report
from taskberth.runs.variables import run_variables, task_variables
from taskberth.runs.wording import printable
from taskberth.units import GIB, MIB_PER_GIB

Row = dict[str, object]

# The analyzer's, less those of instances, prices and storage; then our own, from `task` on.
COLUMNS = (
    *("uuid", "arn", "type", "name", "startTime", "stopTime", "runningSeconds"),
    *("cpusRequested", "gpusRequested", "memoryRequestedGiB"),
    *("recommendedCpus", "recommendedMemoryGiB", "cpuUtilizationRatio", "memoryUtilizationRatio"),
    *("cpusReserved", "cpusMaximum", "cpusAverage", "gpusReserved"),
    *("memoryReservedGiB", "memoryMaximumGiB", "memoryAverageGiB"),
    *("task", "attempt", "state", "exitCode", "resourceType", "cards", "fellBack"),
    *("waitingSeconds", "cpuSeconds", "gpuLoadAveragePercent", "gpuLoadMaximumPercent"),
    *("gpuMemoryMaximumGiB", "cache", "savedSeconds", "onCriticalPath"),
)


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """What is unknown is left empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def report_csv(report: Report) -> str:
    return to_csv(COLUMNS, [_run_row(report), *_task_rows(report)])


def _run_row(report: Report) -> Row:
    history, totals = report.history, report.totals
    attempts = [attempt for _, attempt in history.attempts()]

    def at_once(amount: Callable[[Attempt], float]) -> float:
        steps = levels((each.began, each.ended, amount(each)) for each in attempts)
        return max((level for _, level in steps), default=0)

    names = run_variables(history.brief.run)
    return {
        "uuid": names["AWS_WORKFLOW_RUN_UUID"],
        "arn": names["AWS_WORKFLOW_RUN"],
        "type": "run",
        "name": history.brief.name,
        **_times(history.began, history.ended, history.brief.state),
        "cpusReserved": at_once(lambda attempt: attempt.cpus),
        "gpusReserved": at_once(lambda attempt: sum(map(attempt.part_of, attempt.cards))),
        "memoryReservedGiB": at_once(lambda attempt: attempt.memory_mib) / MIB_PER_GIB,
        "waitingSeconds": totals.waited_seconds,
        "gpuLoadAveragePercent": totals.gpu_load_percent,
        "savedSeconds": totals.saved_seconds,
    }


def _task_rows(report: Report) -> Iterator[Row]:
    critical = {link.call for link in report.critical_path}
    for call in report.history.calls:
        for number, attempt in enumerate(call.rows(), 1):
            yield {
                "type": "task",
                "name": call.call,
                "task": call.task,
                "state": call.state,
                "waitingSeconds": sum(wait.seconds for wait in call.waits_for(number)),
                "cache": call.cache and call.cache.outcome,
                "savedSeconds": call.saved and call.saved.seconds,
                "onCriticalPath": int(call.call in critical),
                **(_attempt_cells(report, call, attempt) if attempt else {}),
            }


def _attempt_cells(report: Report, call: Call, attempt: Attempt) -> Row:
    names = task_variables(report.history.brief.run, f"{call.call}.{attempt.number}")
    asked, usage, is_whole = attempt.asked, attempt.usage, attempt.state == "succeeded"
    peak_gib = _per(usage.peak_memory_bytes, GIB)
    needed_mib = needs.memory_mib_needed(attempt, report.headroom) if is_whole else None
    return {
        "uuid": names["AWS_WORKFLOW_TASK_UUID"],
        "arn": names["AWS_WORKFLOW_TASK"],
        **_times(attempt.began, attempt.ended, attempt.state),
        "cpusRequested": asked and asked.cpus,
        "gpusRequested": asked and asked.gpu_count,
        "memoryRequestedGiB": asked and asked.memory_mib / MIB_PER_GIB,
        "recommendedCpus": needs.cpus_needed(attempt) if is_whole else None,
        "recommendedMemoryGiB": _per(needed_mib, MIB_PER_GIB),
        "cpuUtilizationRatio": _per(attempt.peak_cpus, attempt.cpus),
        "memoryUtilizationRatio": _per(peak_gib, attempt.memory_mib / MIB_PER_GIB),
        "cpusReserved": attempt.cpus,
        "cpusMaximum": attempt.peak_cpus,
        "cpusAverage": attempt.mean_cpus,
        "gpusReserved": len(attempt.cards),
        "memoryReservedGiB": attempt.memory_mib / MIB_PER_GIB,
        "memoryMaximumGiB": peak_gib,
        "memoryAverageGiB": _per(usage.mean_memory_bytes, GIB),
        "attempt": attempt.number,
        "exitCode": attempt.exit_code,
        "resourceType": attempt.resource_type,
        "cards": " ".join(attempt.cards),
        "fellBack": int(attempt.fell_back),
        "cpuSeconds": usage.cpu_seconds,
        "gpuLoadAveragePercent": attempt.gpu_load_percent,
        "gpuLoadMaximumPercent": most(*(card.peak_load_percent for card in usage.cards.values())),
        "gpuMemoryMaximumGiB": _per(attempt.gpu_memory_mib, MIB_PER_GIB),
    }


def _times(began: float, ended: float, state: str) -> Row:
    start, stop = (
        datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        for at in (began, ended)
    )
    return {
        "startTime": start,
        "stopTime": None if state == "running" else stop,
        "runningSeconds": ended - began,
        "state": state,
    }


def _per(amount: float | None, unit: float) -> float | None:
    return None if amount is None or not unit else amount / unit

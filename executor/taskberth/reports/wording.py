"""A history's parts as text, for the terminal and the page alike."""

import time
from collections.abc import Callable, Iterator, Sequence

from taskberth.reports.figures import Totals
from taskberth.reports.history import Attempt, Call, History, Wait
from taskberth.units import MIB, counted, show_bytes, show_mib, show_seconds

UNKNOWN = "?"
HEADINGS = ("call", "state", "waited", "ran on", "took", "cores", "memory", "gpu", "cache")
WAIT_WORTH_SAYING_SECONDS = 0.05


def known(value: float | None, show: Callable[[float], str]) -> str:
    return UNKNOWN if value is None else show(value)


def show_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def show_percent(percent: float) -> str:
    return f"{percent:.0f}%"


def show_cores(cores: float) -> str:
    return f"{cores:.1f}"


def show_gpu_memory(mib: float) -> str:
    return show_bytes(mib * MIB)


def headline(history: History) -> str:
    state, took = history.brief.state, show_seconds(history.ended - history.began)
    ending = {
        "running": f"running for {took}",
        "killed": f"killed, last heard of after {took}",
        "unknown": f"running elsewhere or killed, last heard of after {took}",
    }.get(state, f"{state} after {took}")
    return f"started {show_time(history.began)}, {ending}"


def show_calls(totals: Totals) -> str:
    parts = [f"{count} {state}" for state, count in totals.calls.items()]
    parts += [f"{totals.fallbacks} on a later profile"] if totals.fallbacks else []
    parts += [counted(totals.retries, "retry")] if totals.retries else []
    return ", ".join(parts) or "none"


def show_waits(waits: Sequence[Wait]) -> str:
    return ", then ".join(
        f"{show_seconds(wait.seconds)} for {wait.profile}"
        for wait in waits
        if wait.ran_out or wait.seconds >= WAIT_WORTH_SAYING_SECONDS
    )


def table_rows(call: Call) -> Iterator[tuple[Attempt | None, list[str]]]:
    """Cells under HEADINGS, for each attempt."""
    rows = call.rows()
    for number, attempt in enumerate(rows, 1):
        state: str = attempt.state if attempt and number < len(rows) else call.state
        if attempt and attempt.outcome == "OutOfMemory":
            state += " (memory)"
        elif attempt and attempt.exit_code:
            state += f" (exit {attempt.exit_code})"
        cache = call.cache.outcome if call.cache and number == 1 else ""
        if call.saved:
            cache += f", saved {show_seconds(call.saved.seconds)}"
        name = call.call if len(rows) == 1 else f"{call.call} (try {number})"
        used = _attempt_cells(attempt) if attempt else [""] * 5
        yield attempt, [name, state, show_waits(call.waits_for(number)), *used, cache]


def _attempt_cells(attempt: Attempt) -> list[str]:
    place, gpu = attempt.resource_type, ""
    if attempt.cards:
        place += ": " + ", ".join(label.partition(" (")[0] for label in attempt.cards.values())
        load, memory = attempt.gpu_load_percent, attempt.gpu_memory_mib
        gpu = f"{known(load, show_percent)}, {known(memory, show_gpu_memory)}"
    return [
        place + " (fallback)" * attempt.fell_back,
        show_seconds(attempt.seconds),
        f"{known(attempt.peak_cpus, show_cores)} of {attempt.cpus}",
        f"{known(attempt.usage.peak_memory_bytes, show_bytes)} of {show_mib(attempt.memory_mib)}",
        gpu,
    ]

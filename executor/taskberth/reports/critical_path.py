"""The chain of calls that decided a run's length, inferred from times alone."""

from bisect import bisect_right

import msgspec

from taskberth.reports.history import Call, History


class Link(msgspec.Struct):
    """The parts add up to the time from the end of the link before, or the start of the run."""

    call: str
    task: str
    engine_seconds: float  # until the engine handed it over
    preparing_seconds: float  # pulls, digests, the cache and staging
    waiting_seconds: float
    running_seconds: float


def critical_path(history: History) -> list[Link]:
    """From the end backwards: each call was let go by the last to end before it was ready."""
    calls = sorted(history.calls, key=lambda call: call.ended)
    ends = [call.ended for call in calls]
    links: list[Link] = []
    place = len(calls) - 1
    while place >= 0:
        call = calls[place]
        place = bisect_right(ends, call.ready, hi=place) - 1
        links.append(_link(call, ends[place] if place >= 0 else history.began))
    return links[::-1]


def _link(call: Call, after: float) -> Link:
    waited, ran = call.waited_seconds, call.ran_seconds
    prepared = max(0.0, call.ended - call.ready - waited - ran)
    return Link(call.call, call.task, max(0.0, call.ready - after), prepared, waited, ran)

"""Each event as a line for a person."""

import re

from taskberth.profiles.profile import show_size
from taskberth.runs import events
from taskberth.units import show_seconds

_WAIT_WORTH_SAYING_SECONDS = 1.0
_MOST_REASONS = 3


def describe(event: events.Event) -> str | None:
    """None for events that only the record keeps."""
    match event:
        case events.Started():
            return f"run {event.run}: {event.name}"
        case events.Notice():
            return f"warning: {event.text}" if event.level == "warning" else event.text
        case events.Pinned():
            return f"image {event.image} is {short_digest(event.digest)} for this run"
        case events.CacheHit():
            ran = f"{show_seconds(event.seconds)} on {event.resource_type}"
            return f"{event.call}: from the cache (it ran {ran})"
        case events.CacheMiss():
            more = len(event.reasons) - _MOST_REASONS
            reasons = [*event.reasons[:_MOST_REASONS], *([f"{more} more"] if more > 0 else [])]
            return f"{event.call}: cache miss: {'; '.join(reasons)}"
        case events.NotCached():
            return f"{event.call}: not cached: {event.reason}"
        case events.Rechecked() if event.differences:
            return f"{event.call}: DIFFERS from its cached result: {'; '.join(event.differences)}"
        case events.Rechecked():
            return f"{event.call}: equals its cached result"
        case events.Waiting():
            return f"{event.call}: {waiting_for(event, event.seconds_left)}"
        case events.Advanced():
            waited = f"no {event.profile} after {show_seconds(event.waited_seconds)}"
            return (
                f"{event.call}: {waited} ({event.holders}); now also accepts {event.next_profile}"
            )
        case events.Reserved():
            text = f"{event.call}: runs {landing(event)}"
            if event.waited_seconds >= _WAIT_WORTH_SAYING_SECONDS:
                text += f", after {show_seconds(event.waited_seconds)} of waiting"
            return text + (f" (attempt {event.attempt})" if event.attempt > 1 else "")
        case events.Finished():
            what = "finished" if event.exit_code == 0 else event.description
            return f"{event.call}: {what} after {show_seconds(event.seconds)}"
    return None


def waiting_for(event: events.Waiting, seconds_left: float | None) -> str:
    if event.shortage != "cards":
        return f"waits for {event.shortage} ({event.profile} profile)"
    left = "" if seconds_left is None else f", {show_seconds(seconds_left)} left"
    return f"waits for {event.profile}{left}: {event.holders}"


def landing(event: events.Reserved) -> str:
    cards = f"{', '.join(event.cards.values())}, " if event.cards else ""
    job = f", in {event.job}" if event.job else ""
    return f"on {event.resource_type}: {cards}{show_size(event.cpus, event.memory_mib)}{job}"


def short_digest(digest: str) -> str:
    kind, colon, digits = digest.rpartition(":")
    return f"{kind}{colon}{digits[:12]}…"


def printable(text: str) -> str:
    """Names come from users, some of them other users, and must not drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)

"""Replays a record into a history. Any line may be missing, as after a kill or damage."""

from collections.abc import Callable
from pathlib import Path

from taskberth.errors import UsageError
from taskberth.profiles.profile import Profile
from taskberth.reports.history import OPEN, Attempt, Call, History, Saving, Wait
from taskberth.reports.listing import read_brief
from taskberth.runs import events
from taskberth.runs.cache_outcomes import cache_outcome
from taskberth.runs.record import read_timed_events
from taskberth.runs.usage import LARGEST


def read_history(path: Path, wanted: Callable[[bytes], object] | None = None) -> History:
    """`wanted` picks the lines to read."""
    brief = read_brief(path)
    history = History(brief=brief, began=brief.started or 0, ended=0)
    replays: dict[str, _Replay] = {}
    try:
        for at, event in read_timed_events(path, wanted):
            history.began, history.ended = history.began or at, max(history.ended, at)
            if (name := getattr(event, "call", None)) is not None:
                if name not in replays:
                    replays[name] = _Replay(Call(call=name, task=name, ready=at, ended=at))
                replays[name].add(at, event)
            elif isinstance(event, events.Started):
                history.max_wait = event.max_wait
            elif isinstance(event, events.RunFailed):
                history.error = event.error
            elif isinstance(event, events.Notice):
                (history.warnings if event.level == "warning" else history.notes).append(event.text)
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}; see `taskberth runs list`"
        ) from None
    if not history.began:
        raise UsageError(f"{path} holds no run's record; see `taskberth runs list`")
    is_open = brief.calls is None  # which only its end tells
    history.ended = max(history.ended, history.began + (brief.seconds or 0) * is_open)
    history.calls = [replay.close(history) for replay in replays.values()]
    history.calls.sort(key=lambda call: call.ready)
    if any(call.error for call in history.failures()):  # which the run's error only repeats
        history.error = None
    return history


class _Replay:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._profiles: tuple[Profile, ...] = ()  # a retry may have others than the call began with
        self._waits: list[Wait] = []  # toward the next attempt
        self._launched: float | None = None

    def add(self, at: float, event: events.Event) -> None:
        call = self._call
        call.task = getattr(event, "task", call.task)
        running = call.attempts[-1] if call.state == "running" else None
        match event:
            case events.Ready() if all(map(_is_sound, event.profiles)):
                if not (call.profiles or call.attempts):
                    call.profiles, call.ready = (
                        event.profiles,
                        at - _within(event.queued_seconds, at),
                    )
                    call.ended = call.ready
                self._profiles, call.state, call.error = event.profiles, "preparing", None
            case events.Waiting():
                self._wait_on(event.profile).reason = event.holders or f"short of {event.shortage}"
            case events.Advanced():
                wait = self._wait_on(event.profile)
                wait.seconds, wait.reason = _within(event.waited_seconds, at), event.holders
                wait.ran_out = True
                self._wait_on(event.next_profile)
            case events.Reserved():
                self._reserve(at, event)
            case events.Launched() if running:
                running.stdout, running.stderr, self._launched = event.stdout, event.stderr, at
            case events.Measured() if running:
                running.usage = event.usage
            case events.Finished() if running:
                self._finish(at, running, event)
            case events.CallFailed():
                self._end_waits(at)
                call.state = "cancelled" if event.cancelled else "failed"
                call.error, call.ended = event.error, at
                if running:
                    running.state, running.ended = call.state, max(at, running.began)
            case _:
                call.cache = cache_outcome(call.cache, event)
                if isinstance(event, events.CacheHit):
                    call.state, call.ended = "cached", at
                    call.saved = Saving(event.resource_type, event.seconds, event.gpus)

    def close(self, history: History) -> Call:
        call, run_state = self._call, history.brief.state
        if call.state in OPEN:
            self._end_waits(history.ended)
            call.ended = history.ended
            if run_state == "succeeded" and call.attempts:  # reserved from Python, with no launch
                call.state = "succeeded"
            elif run_state not in ("running", "unknown"):
                call.state = "killed" if run_state == "killed" else "cancelled"
            if call.attempts and call.attempts[-1].state == "running":
                call.attempts[-1].state, call.attempts[-1].ended = call.state, history.ended
        elif call.state == "failed" and not call.error and run_state == "succeeded":
            call.state = call.attempts[-1].state = "tolerated"
        call.ended = max(call.ended, call.ready)
        return call

    def _wait_on(self, profile: str) -> Wait:
        self._call.state, self._call.error = "waiting", None
        if not self._waits or self._waits[-1].ran_out:
            self._waits.append(Wait(profile, 0, 0, len(self._call.attempts) + 1))
        return self._waits[-1]

    def _end_waits(self, at: float, seconds: float | None = None) -> None:
        """With no grant, nothing says how long they took, and they count from the last end."""
        began = self._call.ended if seconds is None else at - _within(seconds, at)
        for wait in self._waits:
            left = max(0.0, at - began)
            wait.began, wait.seconds = began, min(wait.seconds, left) if wait.ran_out else left
            began += wait.seconds
        self._call.waits += self._waits
        self._waits = []

    def _reserve(self, at: float, event: events.Reserved) -> None:
        call = self._call
        asked = self._profiles[event.profile] if 0 <= event.profile < len(self._profiles) else None
        self._wait_on(asked.label if asked else event.resource_type)
        self._end_waits(at, event.waited_seconds)
        call.state, call.ended, self._launched = "running", at, None
        attempt = Attempt(
            number=len(call.attempts) + 1,
            began=at,
            ended=at,
            asked=asked,
            resource_type=event.resource_type,
            cards=event.cards,
            cpus=event.cpus,
            memory_mib=event.memory_mib,
            gpu_share_mib=event.gpu_share_mib,
            fell_back=event.fell_back,
            job=event.job,
        )
        call.attempts.append(attempt)

    def _finish(self, at: float, attempt: Attempt, event: events.Finished) -> None:
        # Its grant went to the next call a moment before the event was written.
        released = min(at, (self._launched or at) + event.seconds)
        self._call.ended = attempt.ended = max(attempt.began, released)
        attempt.outcome, attempt.description = event.outcome, event.description
        attempt.exit_code, attempt.usage = event.exit_code, event.usage
        attempt.stderr_tail = event.stderr_tail
        if event.outcome == "Stopped":
            attempt.state = "cancelled"
        else:
            attempt.state = "succeeded" if event.exit_code == 0 or event.accepted else "failed"
        self._call.state = attempt.state


def _is_sound(profile: Profile) -> bool:
    sizes = profile.cpus, profile.memory_mib, profile.gpu_count, profile.wait_seconds or 0
    return all(0 <= size <= LARGEST for size in sizes)


def _within(seconds: float, at: float) -> float:
    """So that a damaged duration leads to no time before the calendar's start."""
    return min(max(seconds, 0.0), at)

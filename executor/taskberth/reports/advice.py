"""What to ask for next time. Silent where the figures are unknown or too few."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any

import msgspec

from taskberth.profiles.profile import Profile
from taskberth.reports import needs
from taskberth.reports.figures import mean_load
from taskberth.reports.history import Attempt, Call, History, most
from taskberth.reports.settings_lines import Advice, can_be_written, fallback_line, size_text
from taskberth.units import MIB, counted, show_bytes, show_mib, show_seconds

# Shorter attempts have too few samples to judge a task by. What they did show is still a floor.
_LEAST_SECONDS = 2.0
_WORTH_SHRINKING = 0.75  # a new size costs the task its cache entries
_NO_CONTEXT_MIB = 100  # CUDA takes more than this before it does anything
_LOAD_THAT_LEAVES_ROOM = 50
_WAIT_OFF_BY = 2  # times, and by a minute at least


def advise(
    history: History, earlier: Callable[[], Iterable[History]], headroom: float = needs.HEADROOM
) -> list[Advice]:
    """`earlier` gives the workflow's past runs, for run times that this one lacks."""
    tasks = [_Task(name, calls, headroom) for name, calls in history.by_task().items()]
    tasks = [task for task in tasks if task.profiles]
    shares = {task: share for task in tasks if (share := task.share_mib())}
    sharers = sum(len(task.on_gpus) for task in shares)
    for task in tasks:
        if task.left_cards_unused():
            task.drop_cards()
        else:
            if task in shares and sharers > 1:
                task.share(shares[task])
            task.fit_wait(history.max_wait, earlier)
        task.fit_sizes()
    return [task.advice() for task in tasks if task.reasons]


class _Task:
    def __init__(self, name: str, calls: Sequence[Call], headroom: float) -> None:
        self._name, self._calls, self._headroom = name, calls, headroom
        self._attempts = [attempt for call in calls for attempt in call.attempts]
        # One that failed, is still running or came from the cache may need more than the others.
        self._all_seen = all(call.state == "succeeded" for call in calls)
        self.on_gpus = [a for a in self._attempts if a.cards and _is_telling(a)]
        self.profiles = list(calls[0].profiles)
        self._is_alike = all(call.profiles == calls[0].profiles for call in calls)
        self._has_one_profile = all(len(call.profiles) == 1 for call in calls)
        self._settings: dict[str, str] = {}
        self._max_wait: float | None = None
        self.reasons: list[str] = []

    def advice(self) -> Advice:
        lines = [f"{key} = {value}" for key, value in self._settings.items()]
        if tuple(self.profiles) != self._calls[0].profiles:
            lines.append(fallback_line(self.profiles))
        return Advice(self._name, self.reasons, lines, self._max_wait)

    def left_cards_unused(self) -> bool:
        held = [attempt for attempt in self._attempts if attempt.cards]
        return (
            self._all_seen
            and bool(held)
            and all(attempt.usage.cards for attempt in held)
            and all(
                card.peak_load_percent == 0
                and card.peak_memory_mib is not None
                and card.peak_memory_mib < _NO_CONTEXT_MIB
                for attempt in held
                for card in attempt.usage.cards.values()
            )
            and bool(self.on_gpus)
        )

    def drop_cards(self) -> None:
        held = show_seconds(sum(a.seconds * len(a.cards) for a in self._attempts))
        self.reasons.append(f"It held a GPU for {held} and never used it.")
        self._settings["gpus"] = "0"

    def share_mib(self) -> int | None:
        """A share of which two fit on each card that it had, if it leaves time for another."""
        if not (self._all_seen and self.on_gpus) or self.left_cards_unused():
            return None
        if any(len(a.cards) > 1 or a.gpu_share_mib or not a.usage.cards for a in self.on_gpus):
            return None
        if any(attempt.job for attempt in self.on_gpus):  # Slurm gives only whole cards
            return None
        held = [attempt for attempt in self._attempts if attempt.cards]
        share = _of_all(held, lambda a: needs.gpu_memory_mib_needed(a, self._headroom))
        room = min(c.total_memory_mib or 0 for a in self.on_gpus for c in a.usage.cards.values())
        load = mean_load(self.on_gpus)
        fits = share and 2 * share <= room and load is not None and load < _LOAD_THAT_LEAVES_ROOM
        return share if fits else None

    def share(self, share_mib: int) -> None:
        peak = show_mib(round(most(*(a.gpu_memory_mib for a in self._attempts)) or 0))
        load = f"{mean_load(self.on_gpus):.0f}%"
        self.reasons.append(f"It used {peak} of its card at {load} load, so it could share one.")
        self._settings["gpu_memory"] = size_text(share_mib)

    def fit_sizes(self) -> None:
        if not (self._all_seen and (self._has_one_profile or self._can_rewrite)):
            return
        if self._has_one_profile:
            self._fit_size(0, self._attempts)
        elif "gpus" not in self._settings:  # which would leave a profile that may not have run
            for place, profile in enumerate(self._calls[0].profiles):
                self._fit_size(place, [a for a in self._attempts if _is_on(a, profile)])

    def _fit_size(self, place: int, attempts: Sequence[Attempt]) -> None:
        on = "It" if self._has_one_profile else f"On {self.profiles[place].label} it"
        cpus = _of_all(attempts, needs.cpus_needed)
        if cpus and cpus <= _WORTH_SHRINKING * (had := min(a.cpus for a in attempts)):
            peak = most(*(a.peak_cpus for a in attempts))
            self.reasons.append(f"{on} used at most {peak:.1f} of {counted(had, 'core')}.")
            self._change(place, "cpus", str(cpus), cpus=cpus)
        mib = _of_all(attempts, lambda a: needs.memory_mib_needed(a, self._headroom))
        peak = most(*(a.usage.peak_memory_bytes or a.usage.spike_memory_bytes for a in attempts))
        if too_small := [a.memory_mib for a in attempts if a.outcome == "OutOfMemory"]:
            if (mib := max(a.memory_mib for a in attempts)) <= max(too_small):
                return
            self.reasons.append(f"{on} ran out of memory at {show_mib(max(too_small))}.")
        elif mib and mib <= _WORTH_SHRINKING * (had := min(a.memory_mib for a in attempts)):
            self.reasons.append(f"{on} used at most {show_bytes(peak or 0)} of {show_mib(had)}.")
        elif mib and peak and peak > MIB * (had := max(a.memory_mib for a in attempts)):
            self.reasons.append(f"{on} used {show_bytes(peak)}, and booked only {show_mib(had)}.")
        else:
            return
        self._change(place, "memory", size_text(mib), memory_mib=mib)

    def _change(self, place: int, key: str, text: str, **fields: Any) -> None:
        """The plain keys set every profile, so a task with several gets them all written out."""
        if self._has_one_profile:
            self._settings[key] = text
        else:
            self.profiles[place] = msgspec.structs.replace(self.profiles[place], **fields)

    @property
    def _can_rewrite(self) -> bool:
        return self._is_alike and all(map(can_be_written, self.profiles))

    def fit_wait(self, max_wait: float | None, earlier: Callable[[], Iterable[History]]) -> None:
        """Waiting pays for as long as the GPU would save."""
        waits = [wait for call in self._calls for wait in call.waits]
        waited_on = {wait.profile for wait in waits if wait.ran_out or wait.seconds >= 1}
        places = [n for n, p in enumerate(self.profiles) if p.gpu_type and p.label in waited_on]
        if not places or self.profiles[-1].gpu_type:
            return
        on_gpu, on_cpu = _run_times(self._calls)
        if not (on_gpu and on_cpu):
            past = _run_times(c for run in earlier() for c in run.calls if c.task == self._name)
            on_gpu, on_cpu = on_gpu or past[0], on_cpu or past[1]
        if not (on_gpu and on_cpu):
            return
        gpu, cpu = median(on_gpu), median(on_cpu)
        limits = [(self.profiles[place].wait_seconds, max_wait) for place in places]
        now = sum(min((s for s in each if s is not None), default=math.inf) for each in limits)
        each = 60.0 * math.ceil(max(0, round(cpu - gpu)) / len(places) / 60)
        best = each * len(places)
        if abs(now - best) < 60 or best / _WAIT_OFF_BY <= now <= best * _WAIT_OFF_BY:
            return
        reason = (
            f"It runs {show_seconds(gpu)} on a GPU and {show_seconds(cpu)} without, so a wait of "
            f"{show_seconds(min(now, 1e9))} is too {'long' if now > best else 'short'}; "
            f"about {show_seconds(best)} pays."
        )
        if not self._can_rewrite:
            self.reasons.append(f"{reason} Change it where its profiles are written.")
            return
        self.reasons.append(reason)
        for place in places:
            self._change(place, "", "", wait_seconds=each)
        if max_wait is not None and max_wait < each:
            self._max_wait = each


def _is_good(attempt: Attempt) -> bool:
    return attempt.state == "succeeded"


def _is_telling(attempt: Attempt) -> bool:
    return _is_good(attempt) and attempt.seconds >= _LEAST_SECONDS


def _is_on(attempt: Attempt, profile: Profile) -> bool:
    """By its label, as a retry may have asked for more."""
    return attempt.asked is not None and attempt.asked.label == profile.label


def _of_all(attempts: Sequence[Attempt], need: Callable[[Attempt], int | None]) -> int | None:
    """The largest need, if there are telling attempts and that of each is known."""
    telling = [need(attempt) for attempt in attempts if _is_telling(attempt)]
    return max(filter(None, map(need, attempts))) if telling and None not in telling else None


def _run_times(calls: Iterable[Call]) -> tuple[list[float], list[float]]:
    """Of successes with cards and with none. A cache hit tells of its stored attempt."""
    on_gpu: list[float] = []
    on_cpu: list[float] = []
    for call in calls:
        if call.saved:
            (on_gpu if call.saved.gpus else on_cpu).append(call.saved.seconds)
        for attempt in filter(_is_good, call.attempts):
            (on_gpu if attempt.cards else on_cpu).append(attempt.seconds)
    return on_gpu, on_cpu

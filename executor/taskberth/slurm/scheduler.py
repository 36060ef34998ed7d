"""Gives each attempt a Slurm job.

A job holds no command. It starts an agent, which reports in and waits; the task that has waited
longest for a job of that size then sends it an order. So a task can have jobs queued for several
profiles at once, and still runs only once: any other that starts gets no order, and is cancelled.
"""

import copy
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

import msgspec

from taskberth.capacity.entry import Holding
from taskberth.capacity.fallback import Expect
from taskberth.capacity.plan import Offer, Plan, Skipped, Step
from taskberth.capacity.tickets import Grant
from taskberth.errors import Cancelled, LaunchError, NoProfileAvailable, TaskberthError
from taskberth.machine.cluster import Cluster, Kind
from taskberth.runs import events
from taskberth.runtimes.base import Allotment, Image, Launch, Owner, Process, Runtime
from taskberth.slurm.controller import JobSize
from taskberth.slurm.jobs import Job, Jobs
from taskberth.slurm.process import JobProcess
from taskberth.units import show_seconds

_QUIET_SECONDS = 5.0  # an idle cluster takes a few to start a job
_START_UP_SECONDS = 600.0  # of a job's time, beyond its command's own limit: for a pull, say
# From a task's end until Slurm has ended its job, run the epilog, and looked at the queue again.
_HANDOVER_SECONDS = 60.0


class _Waiter:
    def __init__(
        self, call: str, ready_at: float, steps: dict[Step, dict[JobSize, Offer | None]]
    ) -> None:
        self.call, self.steps = call, list(steps.items())
        self.began = [ready_at]  # when each open step's wait began
        self.open = {size: (self.steps[0][0], offer) for size, offer in self.steps[0][1].items()}
        self.result: Grant | Exception | None = None
        self.told: object = None
        self.changed = threading.Event()

    @property
    def latest(self) -> tuple[Step, dict[JobSize, Offer | None]]:
        return self.steps[len(self.began) - 1]

    def open_next(self, at: float) -> None:
        self.began.append(at)
        step, offers = self.latest
        self.open = {size: (step, offer) for size, offer in offers.items()} | self.open


class SlurmScheduler:
    def __init__(self, run: str, cluster: Cluster, emit: Callable[[events.Event], None]) -> None:
        self._cluster, self._settings, self._emit = cluster, cluster.settings, emit
        self.owner = Owner(run, "", None)
        self.most_tasks = self._settings.slurm.max_jobs
        self._lock = threading.RLock()
        self._jobs: Jobs | None = None  # a run that the cache serves needs none
        self._waiters: list[_Waiter] = []
        self._held: dict[str, Job] = {}  # by lease
        self._handed_over_at: dict[Kind, float] = {}
        self._refused: dict[JobSize, str] = {}
        self._cancelled = False

    def reserve(
        self, plan: Plan, call: str, ready_at: float, timeout: float | None, expect: Expect | None
    ) -> Grant:
        if not plan.steps:
            remedy = (
                "Add a CPU profile (for exec, --or-cpu), or list the types with `taskberth gpus`"
            )
            raise NoProfileAvailable(call, map(str, plan.entries), remedy)
        plan = Plan(tuple(self._fitted(e) if isinstance(e, Step) else e for e in plan.entries))
        waiter = _Waiter(call, ready_at, {step: self._sizes(step, timeout) for step in plan.steps})
        quiet_until = time.monotonic() + _QUIET_SECONDS
        with self._lock:
            if self._cancelled:
                raise Cancelled
            jobs = self._open_jobs()
            self._waiters.append(waiter)
            jobs.wants_changed()
        try:
            while True:
                with self._lock:
                    waiter.changed.clear()
                    if isinstance(waiter.result, Grant):
                        return waiter.result
                    if waiter.result:
                        raise waiter.result
                    pause = self._tick(waiter, jobs, plan, time.monotonic() > quiet_until)
                waiter.changed.wait(pause)
        except BaseException as error:
            with self._lock:
                if isinstance(waiter.result, Grant):
                    self.release(waiter.result)
                self._end_wait(waiter, error if isinstance(error, Exception) else Cancelled())
            raise

    def host_variables(self, grant: Grant, limit_mib: int | None) -> dict[str, str]:
        return {"TASKBERTH_SCHEDULER": "local"}  # a run that the task starts stays in its job

    def start(
        self, runtime: Runtime, launch: Launch, image: Image | None, allotment: Allotment
    ) -> Process:
        assert self._jobs
        process = JobProcess(self._held[allotment.lease], self._jobs, self.warn)
        process.order(self._settings, runtime.name, launch, image, allotment)
        return process

    def release(self, grant: Grant) -> None:
        with self._lock:
            if self._jobs and (job := self._held.pop(grant.lease, None)):
                self._handed_over_at[job.size.kind] = time.monotonic() + _HANDOVER_SECONDS
                self._jobs.dismiss(job)

    def set_engine(self, engine: str) -> None:
        """This machine's engine only resolves images."""

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            self.fail(Cancelled())

    def close(self, containers_remain: bool) -> None:
        self.cancel()
        if self._jobs:
            self._jobs.close()

    def wanted(self) -> dict[JobSize, int]:
        """A size that some task has fallen back to goes before one that is only kept open."""
        counts = Counter(size for waiter in self._waiters for size in waiter.open)
        latest = [size for waiter in self._waiters for size in waiter.latest[1]]
        return {size: counts[size] for size in [*latest, *counts] if size not in self._refused}

    def offer(self, job: Job) -> None:
        assert self._jobs
        assert job.started
        waiters = [waiter for waiter in self._waiters if job.size in waiter.open]
        if not waiters:
            self._jobs.dismiss(job)
            return
        waiter, started = min(waiters, key=lambda waiter: waiter.began[0]), job.started
        step, offer = waiter.open[job.size]
        if error := _why_unfit(job, step):
            self._jobs.dismiss(job)
            self._end_wait(waiter, error)
            return
        lease, uuids = f"{self.owner.run}.{job.id}", tuple(card.uuid for card in started.cards)
        holding = Holding(waiter.call, time.monotonic(), step.cpus, step.memory_mib, uuids, 0)
        self._held[lease] = job
        place = offer.cards if offer else (), job.id, started.node
        self._end_wait(waiter, Grant(lease, step, offer, started.cards, holding, "", *place))

    def refuse(self, size: JobSize, reason: str) -> None:
        self._refused[size] = reason
        self.reconsider()

    def fail(self, error: TaskberthError, size: JobSize | None = None) -> None:
        for waiter in list(self._waiters):
            if size is None or size in waiter.open:
                self._end_wait(waiter, copy.copy(error))  # each thread raises its own

    def reconsider(self) -> None:
        for waiter in self._waiters:
            waiter.changed.set()

    def warn(self, text: str) -> None:
        self._emit(events.Notice("warning", text))

    def _open_jobs(self) -> Jobs:
        if not self._jobs:
            parent = self._settings.slurm.shared_folder(self._settings.state_folder)
            self._jobs = Jobs(parent / self.owner.run, self._settings, self._lock, self)
        return self._jobs

    def _kinds(self, step: Step) -> Iterator[tuple[Kind, Offer | None]]:
        for offer in step.offers or (None,):
            kind = offer.cards[0] if offer else self._cluster.cpu_kind
            assert isinstance(kind, Kind)
            yield kind, offer

    def _fitted(self, step: Step) -> Step:
        """A retry's memory grows up to that of the largest node, which may lack its cards."""
        size = step.profile.gpu_count, step.cpus
        most = [mib for kind, _ in self._kinds(step) if (mib := kind.most_memory_mib(*size))]
        return msgspec.structs.replace(step, memory_mib=min([step.memory_mib, *most]))

    def _sizes(self, step: Step, timeout: float | None) -> dict[JobSize, Offer | None]:
        seconds = timeout + _START_UP_SECONDS if timeout else self._settings.slurm.time
        return {
            JobSize.of(kind, step.profile.gpu_count, step.cpus, step.memory_mib, seconds): offer
            for kind, offer in self._kinds(step)
        }

    def _end_wait(self, waiter: _Waiter, result: Grant | Exception) -> None:
        if self._jobs and waiter in self._waiters:
            self._waiters.remove(waiter)
            waiter.result = result
            waiter.changed.set()
            self._jobs.wants_changed()

    def _tick(self, waiter: _Waiter, jobs: Jobs, plan: Plan, may_speak: bool) -> float | None:
        """Move on if the wait has run out, and return the seconds until the next look."""
        now, (step, sizes) = time.monotonic(), waiter.latest
        usable = [size for size in sizes if size not in self._refused]
        is_last = len(waiter.began) == len(waiter.steps)
        ends = self._wait_ends(waiter, usable, is_last) if usable else now
        if ends <= now:
            # However short the wait, Slurm must have had its chance to start the job.
            oldest = [job.status for size in usable for job in jobs.pending(size)[:1]]
            if usable and not (oldest and all(status.was_passed_over for status in oldest)):
                if oldest:
                    jobs.poll_soon()
                return _QUIET_SECONDS if oldest else 1.0
            if is_last:
                raise self._failure(waiter, jobs, plan)
            waited, why = now - waiter.began[-1], self._why_not(sizes, jobs)
            waiter.open_next(now)
            following = waiter.latest[0].profile.label
            self._emit(events.Advanced(waiter.call, step.profile.label, following, waited, why))
            jobs.wants_changed()
            return 0.0
        news = step, (why := self._why_not(sizes, jobs)), ends == math.inf
        if may_speak and news != waiter.told:
            waiter.told, left = news, None if ends == math.inf else ends - now
            self._emit(events.Waiting(waiter.call, step.profile.label, "cards", why, left))
        return min(ends - now, 60.0 if may_speak else _QUIET_SECONDS)

    def _wait_ends(self, waiter: _Waiter, sizes: list[JobSize], is_last: bool) -> float:
        began, seconds = waiter.began[-1], waiter.latest[0].wait_seconds
        if is_last:  # a run does not fail behind its own queue
            kinds = {size.kind for size in sizes}
            if any(job.size.kind in kinds for job in self._held.values()):
                return math.inf
            began = max(began, *(self._handed_over_at.get(kind, began) for kind in kinds))
        return math.inf if seconds is None else began + seconds

    def _why_not(self, sizes: dict[JobSize, Offer | None], jobs: Jobs) -> str:
        def why(size: JobSize) -> str:
            if size in self._refused:
                return self._refused[size]
            if not (pending := jobs.pending(size)):
                return "this run is at its max_jobs or max_gpus, or at the site's limit on jobs"
            reason = pending[0].status.reason if pending[0].status.was_passed_over else ""
            return f"queued for {size.kind.label}" + (f", for reason {reason}" if reason else "")

        return "; ".join(dict.fromkeys(map(why, sizes)))

    def _failure(self, waiter: _Waiter, jobs: Jobs, plan: Plan) -> NoProfileAvailable:
        now, began, sizes = time.monotonic(), iter(waiter.began), dict(waiter.steps)
        lines = [
            str(entry)
            if isinstance(entry, Skipped)
            else f"{entry.profile.label}: waited {show_seconds(now - next(began, now))} "
            f"({self._why_not(sizes[entry], jobs)})"
            for entry in plan.entries
        ]
        was_refused = not waiter.open.keys().isdisjoint(self._refused)
        remedy = (
            "Mend [slurm] in the settings"
            if was_refused
            else "Lengthen the waits, add a CPU profile, or see squeue"
        )
        return NoProfileAvailable(waiter.call, lines, remedy)


def _why_unfit(job: Job, step: Step) -> Exception | None:
    assert job.started
    started, needs = job.started, step.profile.card_needs
    if started.failure:
        return started.failure.error(job.place)
    for card in started.cards:
        if needs and not needs.met_by(card.capability, started.driver_cuda):
            return LaunchError(
                f"{job.place} got a {card.model}, and the task needs {needs}. Give the task a "
                "gpu_type that has it, in the settings"
            )
    return None

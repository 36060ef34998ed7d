"""The life of one call:

    resolve image and inputs → lookup → reserve → launch → release → store → record

An engine calls these steps from its own hooks and keeps its own retry loop. Nothing slow happens
between `reserve` and the end of `launch`, which releases the grant.
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import msgspec

from taskberth.capacity.fallback import Expect
from taskberth.capacity.plan import Plan, Shape, Step
from taskberth.capacity.tickets import Grant
from taskberth.errors import Cancelled, TaskFailed
from taskberth.profiles.profile import Profile
from taskberth.run import Run
from taskberth.runs import events
from taskberth.runs.tail import last_lines
from taskberth.runs.usage import Usage
from taskberth.runs.variables import RUN_VARIABLES, task_variables
from taskberth.runtimes.base import Allotment, Launch, StillRunning, TimedOut
from taskberth.runtimes.log_files import log_files
from taskberth.runtimes.standby import Standby, StartsHeld
from taskberth.runtimes.supervisor import Exited, Outcome, OutOfMemory, Stopped
from taskberth.task_queue import step_aside
lazy from taskberth.cache.cached_call import CachedCall
lazy from taskberth.cache.files import Unusable, why
lazy from taskberth.cache.key import Identity
lazy from taskberth.cache.manifest import Outputs


class Task(msgspec.Struct, frozen=True, kw_only=True):
    """One call of a task, as an engine has translated it."""

    name: str
    call: str  # tells this call from the run's others, as in "align-3"
    profiles: tuple[Profile, ...]
    image: str | None  # None runs on the host
    env: Mapping[str, str] = {}
    timeout_seconds: float | None = None
    queued_seconds: float = 0.0  # that it was ready, but had no thread; counts toward its wait
    memory_ceiling_mib: int | None = None  # the limit, on a profile whose memory is only booked
    shm_mib: int | None = None


class Call:
    """Use it in a `with`, which releases whatever it still holds. One thread at a time."""

    def __init__(self, run: Run, task: Task) -> None:
        self._run, self.task = run, task
        self._plan = run.plan(task.name, task.profiles)
        self._profiles = tuple(entry.profile for entry in self._plan.entries)
        self._name = run.call_names.take(task.call)
        self._has_name, self._has_failed = True, False
        self.grant: Grant | None = None
        self._standby: Standby | None = None
        run.emit(events.Ready(self._name, task.name, self._profiles, round(task.queued_seconds, 4)))
        try:
            self.runtime = run.runtime(task.image)
            # A call that can run nowhere fails in `reserve`, and needs no pull for that.
            self.image = run.image(task.image) if task.image and self._plan.steps else None
        except Exception as error:
            self._leave(error)
            raise
        self._cached: CachedCall | None = None
        self._key_shape: Shape | None = None
        self._ceiling_mib = task.memory_ceiling_mib
        self._attempt = 0
        self._seconds = 0.0

    def lookup[Result](
        self, identity: Identity, into: str, decode: Callable[[Outputs], Result]
    ) -> Result | None:
        """On a hit, restore its files under `into`, and return its values, decoded."""
        self._open_cache(identity)
        if not self._cached:
            return None
        if self._run.settings.recheck and (step := self._cached.step_with_entry(self._plan.steps)):
            wait = self._run.settings.max_wait if step.offers else None
            self._plan = Plan((msgspec.structs.replace(step, wait_seconds=wait),))
            return None
        return self._cached.lookup(self._plan.steps, into, decode)

    def store_only(self, identity: Identity) -> None:
        """In place of `lookup`: run in any case, and let `store` keep the result."""
        self._open_cache(identity)

    def not_cached(self, reason: str) -> None:
        self._cached = None
        self._run.emit(events.NotCached(self._name, self.task.name, reason))

    @property
    def gains_by_early_launch(self) -> bool:
        """Whether `reserve` can make use of the launch."""
        wants_cards = any(step.offers for step in self._plan.steps[:1])
        return wants_cards and isinstance(self.runtime, StartsHeld)

    def reserve(self, launch: Launch | None = None) -> Grant:
        """Wait for the first profile that can be had. Raises NoProfileAvailable if none can.

        Give the `launch` if it is the same on any grant, and it may be made ready meanwhile.
        """
        step_aside()
        task, asked_at = self.task, time.monotonic()
        ready_at = asked_at - (0 if self._attempt else task.queued_seconds)
        expect = self._stand_by(launch) if launch else None
        try:
            grant = self._run.scheduler.reserve(
                self._plan, self._name, ready_at, task.timeout_seconds, expect
            )
        except BaseException:
            self.release()
            raise
        self.grant, shape = grant, grant.shape
        self._attempt += 1
        if not self._key_shape:
            self._run.note_compromises(task.name, grant)
        # A result is kept under the cards that made it, and the size that a lookup will ask for.
        first = self._key_shape or shape
        self._key_shape = msgspec.structs.replace(grant.key_shape, memory_mib=first.memory_mib)
        reserved = events.Reserved(
            call=self._name,
            task=task.name,
            attempt=self._attempt,
            resource_type=shape.resource_type,
            cards=grant.card_labels,
            cpus=shape.cpus,
            memory_mib=shape.memory_mib,
            waited_seconds=time.monotonic() - ready_at,
            fell_back=grant.step.profile != self._profiles[0],
            profile=self._profiles.index(grant.step.profile),
            gpu_share_mib=shape.gpu_share_mib,
            job=grant.job and f"Slurm job {grant.job} on {grant.node}",
        )
        self._run.emit(reserved)
        return grant

    def launch(self, launch: Launch, accepts: Callable[[int], bool] | None = None) -> Outcome:
        """Run the command on what was reserved, and release that as soon as the command is dead.

        `accepts` tells which exit codes besides 0 mean success.
        """
        stdout, stderr = log_files(launch)
        try:
            self._run.check_cancel()
            self._run.emit(events.Launched(self._name, self._attempt, stdout, stderr))
            began = time.monotonic()
            outcome, usage = self._run_measured(launch)
            self._seconds = time.monotonic() - began
        except StillRunning as error:
            self.grant = None  # stays booked
            raise TaskFailed(str(error)) from None
        finally:
            self.release()
        is_accepted = bool(accepts and isinstance(outcome, Exited) and accepts(outcome.code))
        self._has_failed = outcome != Exited(0) and not is_accepted
        finished = events.Finished(
            call=self._name,
            attempt=self._attempt,
            outcome=type(outcome).__name__,
            description=str(outcome),
            seconds=self._seconds,
            exit_code=getattr(outcome, "code", None),
            usage=usage,
            stderr_tail=tuple(last_lines(stderr)) if stderr and self._has_failed else (),
            accepted=is_accepted,
        )
        self._run.emit(finished)
        if isinstance(outcome, Stopped):
            raise Cancelled
        if isinstance(outcome, TimedOut):
            raise TaskFailed(f"{self._name} {outcome}. Raise the limit if it needs longer")
        return outcome

    def next_attempt(self, after: Outcome | None, memory_growth: float = 2) -> Grant:
        """Reserve the same profile again, with a fresh wait, and more memory if that ran out."""
        assert self.grant
        step, offer = self.grant.step, self.grant.offer
        memory_mib = step.memory_mib
        if isinstance(after, OutOfMemory):
            memory_mib = math.ceil(memory_growth * memory_mib)
            if memory_mib > (step.profile.max_memory_mib or math.inf):
                raise TaskFailed(
                    f"INVALID_TASK_RESOURCE_VALUE: {self._name} {after}, and a retry would "
                    "need more than its omicsMaxMemory. Raise that"
                )
            memory_mib = min(memory_mib, self._run.machine.limits.memory_mib)
            if self._ceiling_mib:
                self._ceiling_mib = math.ceil(memory_growth * self._ceiling_mib)
        offers = step.offers
        if offer and "," not in step.profile.label:  # an expanded search begins anew
            offers = tuple(each for each in offers if each.resource_type == offer.resource_type)
        again: Step = msgspec.structs.replace(step, offers=offers, memory_mib=memory_mib)
        self.release()
        self._plan = Plan((again,))
        return self.reserve()

    def store(
        self, paths: Mapping[str, str], other_outputs: dict[str, Any], at_once: bool = False
    ) -> None:
        """Keep a success: files and folders by the names to restore them to, and JSON values.

        `at_once` stores whatever the cache's behaviour, for files that are about to be deleted.
        """
        if not (self._cached and self._key_shape):
            return
        try:
            self._cached.keep(self._key_shape, self._seconds, paths, other_outputs, at_once)
        except (OSError, Unusable) as error:
            self.not_cached(why(error))

    def release(self) -> None:
        if self._standby:
            self._standby.expect(None)
            self._standby = None
        if self.grant:
            self._run.scheduler.release(self.grant)

    def allotment(self) -> Allotment:
        """What the reserved profile gives a command, with its variables."""
        assert self.grant
        return self._allotment_on(self.grant, self._attempt)

    def _stand_by(self, launch: Launch) -> Expect | None:
        if not (isinstance(self.runtime, StartsHeld) and self.image and launch.stream_files):
            return None
        self._standby = standby = Standby(self.runtime, launch, self.image)
        attempt = self._attempt + 1
        return lambda grant: standby.expect(self._allotment_on(grant, attempt) if grant else None)

    def _allotment_on(self, grant: Grant, attempt: int) -> Allotment:
        shape, run = grant.shape, self._run
        limit_mib = shape.memory_mib if shape.limits_memory else self._ceiling_mib
        shm_mib = self.task.shm_mib or run.settings.shm_size
        env = {
            **task_variables(run.id, f"{self._name}.{attempt}"),
            **self.task.env,
            "AWS_HEALTHOMICS_RESOURCE_TYPE": shape.resource_type,
            "TASKBERTH_TASK_CPUS": str(shape.cpus),
            "TASKBERTH_TASK_MEMORY_MIB": str(shape.memory_mib),
            "TASKBERTH_TASK_GPU_NAMES": ",".join(shape.card_models),
        }
        if shape.gpu_share_mib:
            env["TASKBERTH_TASK_GPU_MEMORY_MIB"] = str(shape.gpu_share_mib)
        if not self.image:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(card.uuid for card in grant.cards)
            env |= run.scheduler.host_variables(grant, limit_mib)
        return Allotment(
            lease=grant.lease,
            cards=tuple(card.uuid for card in grant.cards),
            cpus=shape.cpus,
            memory_limit_mib=limit_mib,
            # Shared memory counts toward the limit, so a generous size takes nothing away.
            shm_mib=shm_mib or limit_mib or -(-run.machine.limits.memory_mib // 2),
            env=env,
        )

    def _run_measured(self, launch: Launch) -> tuple[Outcome, Usage]:
        assert self.grant
        run, grant, allotment = self._run, self.grant, self.allotment()
        name, attempt = self._name, self._attempt
        process = self._standby.go(allotment) if self._standby else None
        process = process or run.scheduler.start(self.runtime, launch, self.image, allotment)
        with run.sampler.measuring(
            process,
            grant.cards,
            shared=bool(grant.step.gpu_share_mib),
            on_news=lambda usage: run.emit(events.Measured(name, attempt, usage)),
        ) as measurement:
            limits = self.task.timeout_seconds, allotment.memory_limit_mib
            outcome = run.supervisor.watch(process, *limits)
        return outcome, measurement.usage

    def _open_cache(self, identity: Identity) -> None:
        if not (self._plan.steps and (cache := self._run.cache())):
            return
        task = self.task
        if any(RUN_VARIABLES in text for text in identity.definition.values()):
            self.not_cached(f"it reads an {RUN_VARIABLES}* variable, and those differ in each run")
            return
        try:
            self._cached = CachedCall(cache, task.name, self._name, identity, task.env, self.image)
        except (OSError, Unusable) as error:
            self.not_cached(why(error))

    def __enter__(self) -> Self:
        if not self._has_name:  # entered again, for a retry
            self._name, self._has_name = self._run.call_names.take(self.task.call), True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._leave(error)

    def _leave(self, error: BaseException | None) -> None:
        self.release()
        if error:
            self._run.emit(events.CallFailed(self._name, str(error), _is_cancel(error)))
        if error or self._has_failed:
            self._has_name = False
            self._run.call_names.give_back(self.task.call, self._name)


def _is_cancel(error: BaseException | None) -> bool:
    """An engine may have wrapped it in an error of its own."""
    while error and not isinstance(error, Cancelled | KeyboardInterrupt):
        error = error.__context__
    return error is not None

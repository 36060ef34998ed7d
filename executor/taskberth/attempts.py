"""Reserves, launches and retries one call, for callers that have no retry loop of their own."""

from collections.abc import Callable, Container
from contextlib import AbstractContextManager
from typing import ClassVar

import msgspec

from taskberth.capacity.plan import Shape
from taskberth.errors import LaunchError
from taskberth.executor import Call
from taskberth.runtimes.base import Interrupted, Launch
from taskberth.runtimes.supervisor import Exited, OutOfMemory


class Retries(msgspec.Struct, frozen=True, kw_only=True):
    USUAL_INTERRUPTIONS: ClassVar[int] = 2  # as often as HealthOmics retries its own faults

    interruptions: int = 0
    out_of_memory: int = 0
    memory_growth: float = 2.0
    success_codes: Container[int] = ()  # never retried, whatever caused them


NO_RETRIES = Retries()


def run_attempts(
    call: Call,
    launch_on: Callable[[Shape], AbstractContextManager[Launch]],
    retries: Retries = NO_RETRIES,
    start_afresh: Callable[[], None] = lambda: None,
) -> Exited | OutOfMemory:
    """How the last attempt ended. Raises LaunchError if that one was interrupted.

    `launch_on` runs while the grant is held, so slow work for a retry belongs in `start_afresh`.
    """
    left = {Interrupted: retries.interruptions, OutOfMemory: retries.out_of_memory, Exited: 0}
    grant = call.reserve()
    while True:
        with launch_on(grant.shape) as launch:
            outcome = call.launch(launch, retries.success_codes.__contains__)
        assert isinstance(outcome, Exited | OutOfMemory | Interrupted)
        if isinstance(outcome, Interrupted):
            if not left[Interrupted]:
                raise LaunchError(f"{call.task.call} {outcome}. Run it again")
        elif not left[type(outcome)] or outcome.code in retries.success_codes:
            return outcome
        left[type(outcome)] -= 1
        start_afresh()
        grant = call.next_attempt(outcome, retries.memory_growth)

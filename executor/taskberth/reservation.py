"""Reserving cards from Python, for work that the caller runs itself."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from taskberth.capacity.location import PARENT_CPUS, PARENT_LEDGER, PARENT_MEMORY_LIMIT
from taskberth.errors import UsageError, did_you_mean
from taskberth.executor import Call, Task
from taskberth.machine.machine import Machine
from taskberth.profiles.accelerators import ANY_GPU, HEALTHOMICS_TYPES, default_wait_minutes
from taskberth.profiles.profile import Profile
from taskberth.run import Listener, Run
from taskberth.runs.progress import BriefProgress
from taskberth.settings import Settings, whole_number
from taskberth.units import MIB, parse_mib, parse_seconds


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What to reserve, written as for `taskberth exec`."""

    gpus: Sequence[str] = ()  # in order of preference, each "TYPE" or "TYPE:COUNT"
    or_cpu: bool = False
    cpus: int = 1
    memory: str | None = None
    wait: str | None = None  # for each GPU profile

    def profiles(self, machine: Machine) -> tuple[Profile, ...]:
        try:
            memory_bytes = None if self.memory is None else parse_mib(self.memory) * MIB
            cpus = whole_number(1)(str(self.cpus))
            wait = None if self.wait is None else parse_seconds(self.wait)
            listed = [self.gpus] if isinstance(self.gpus, str) else self.gpus
            gpus = [_parse_gpu(text, machine) for text in listed]
        except ValueError as error:
            raise UsageError(str(error)) from None
        if len(gpus) > 10:
            raise UsageError(f"{len(gpus)} GPU profiles were given; give at most 10")
        has_fallback = len(gpus) > 1 or self.or_cpu
        profiles = []
        for name, count in gpus:
            default_wait = 60.0 * default_wait_minutes(name) if has_fallback else None
            profile = Profile.plain(name, count, cpus, memory_bytes)
            seconds = default_wait if wait is None else wait
            profiles.append(msgspec.structs.replace(profile, wait_seconds=seconds))
        if self.or_cpu or not gpus:
            profiles.append(Profile.plain(None, 0, cpus, memory_bytes))
        return tuple(profiles)


def _parse_gpu(text: str, machine: Machine) -> tuple[str, int]:
    """A type that no card here has is no error, so that one command serves many machines."""
    name, colon, count = text.strip().partition(":")
    local = machine.settings.local_types
    name = name if name in local else name.lower()
    if name != ANY_GPU and name not in local and not name.startswith("nvidia-"):
        known = [*HEALTHOMICS_TYPES, *local]
        near = did_you_mean(f"nvidia-{name}", known)
        raise ValueError(f"{name!r} is not a GPU type{near}; use `any`, or see `taskberth gpus`")
    return name, whole_number(1, 1024)(count) if colon else 1


class Reservation(msgspec.Struct, frozen=True, kw_only=True):
    resource_type: str  # "cpu", or the type obtained
    gpu_uuids: tuple[str, ...]
    cpus: int
    memory_mib: int
    env: Mapping[str, str]  # CUDA_VISIBLE_DEVICES and the task variables, for you to apply


@contextlib.contextmanager
def one_call_run(name: str, settings: Settings, listener: Listener | None) -> Iterator[Run]:
    run = Run(name, settings, listener or BriefProgress(), many_calls=False)
    try:
        yield run
    except BaseException:
        run.close("failed")
        raise
    run.close("succeeded")


@contextlib.contextmanager
def reserve(
    request: Request, *, settings: Settings | None = None, listener: Listener | None = None
) -> Iterator[Reservation]:
    """Wait for the request, and hold it until the block ends or this process dies.

    Raises NoProfileAvailable if the waits run out. Nothing is enforced: use only what you got.
    """
    name = os.path.basename(sys.argv[0]) or "python"
    # The work is this process's own, so it cannot be sent to another machine.
    settings = msgspec.structs.replace(settings or Settings.load(), scheduler="local")
    with one_call_run(name, settings, listener) as run:
        task = Task(name=name, call=name, profiles=request.profiles(run.machine), image=None)
        with Call(run, task) as call:
            shape, allotment = call.reserve().shape, call.allotment()
            with _nested_only_meanwhile(allotment.env[PARENT_LEDGER]):
                yield Reservation(
                    resource_type=shape.resource_type,
                    gpu_uuids=allotment.cards,
                    cpus=shape.cpus,
                    memory_mib=shape.memory_mib,
                    env=allotment.env,
                )


@contextlib.contextmanager
def _nested_only_meanwhile(private_ledger: str) -> Iterator[None]:
    """Left in `os.environ`, a private ledger would go on handing out cards that were given back.

    CUDA_VISIBLE_DEVICES stays: once CUDA has read it, this process can use no other cards.
    """
    nesting = PARENT_LEDGER, PARENT_CPUS, PARENT_MEMORY_LIMIT
    before = {name: os.environ[name] for name in nesting if name in os.environ}
    try:
        yield
    finally:
        if os.environ.get(PARENT_LEDGER) == private_ledger:
            for name in nesting:
                os.environ.pop(name, None)
            os.environ.update(before)

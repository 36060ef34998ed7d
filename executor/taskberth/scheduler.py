"""Who gives a run's calls a place to run: this machine's ledger, or Slurm."""

from collections.abc import Callable
from typing import Protocol

from taskberth.capacity.fallback import Expect, wait_for_grant
from taskberth.capacity.ledger import Ledger
from taskberth.capacity.location import PARENT_LEDGER, PARENT_MEMORY_LIMIT, within_parent_grant
from taskberth.capacity.plan import Plan
from taskberth.capacity.tickets import Grant
from taskberth.machine.cluster import Cluster
from taskberth.machine.machine import Machine
from taskberth.runs import events
from taskberth.runtimes.base import Allotment, Image, Launch, Owner, Process, Runtime
from taskberth.runtimes.choice import stop_containers
from taskberth.settings import Settings
lazy from taskberth.slurm.scheduler import SlurmScheduler


class Scheduler(Protocol):
    """Thread-safe."""

    owner: Owner
    most_tasks: int  # that can run at once, GPU tasks aside

    def reserve(
        self, plan: Plan, call: str, ready_at: float, timeout: float | None, expect: Expect | None
    ) -> Grant:
        """`timeout` is the command's. Raises NoProfileAvailable if the waits run out."""

    def host_variables(self, grant: Grant, limit_mib: int | None) -> dict[str, str]:
        """For a command that runs in no container."""

    def start(
        self, runtime: Runtime, launch: Launch, image: Image | None, allotment: Allotment
    ) -> Process: ...

    def release(self, grant: Grant) -> None:
        """Call only once nothing runs under the grant. Releasing twice is harmless."""

    def set_engine(self, engine: str) -> None:
        """Name the container engine before its first container exists."""

    def cancel(self) -> None:
        """Fail every wait, now and later. Grants stay until they are released."""

    def close(self, containers_remain: bool) -> None: ...


def open_machine(settings: Settings) -> Machine:
    """Where tasks would run, with the settings that hold there."""
    if settings.scheduler == "slurm":
        return Cluster(settings)
    return Machine(within_parent_grant(settings))


def open_scheduler(
    run: str, name: str, machine: Machine, emit: Callable[[events.Event], None]
) -> Scheduler:
    if isinstance(machine, Cluster):
        return SlurmScheduler(run, machine, emit)
    return LocalScheduler(run, name, machine, emit)


class LocalScheduler:
    def __init__(
        self, run: str, name: str, machine: Machine, emit: Callable[[events.Event], None]
    ) -> None:
        self._emit = emit
        self._ledger = ledger = Ledger(
            run, name, machine, stop_containers, lambda text: emit(events.Notice("warning", text))
        )
        own = ledger.own
        self.owner = Owner(run, own.file_id if own else "", own.lock_fd if own else None)
        self.most_tasks = machine.limits.cpus

    def reserve(
        self, plan: Plan, call: str, ready_at: float, timeout: float | None, expect: Expect | None
    ) -> Grant:
        return wait_for_grant(self._ledger, plan, call, ready_at, self._emit, expect)

    def host_variables(self, grant: Grant, limit_mib: int | None) -> dict[str, str]:
        variables = {PARENT_LEDGER: self._ledger.nested_folder(grant)}
        return variables | ({PARENT_MEMORY_LIMIT: str(limit_mib)} if limit_mib else {})

    def start(
        self, runtime: Runtime, launch: Launch, image: Image | None, allotment: Allotment
    ) -> Process:
        return runtime.start(launch, image, allotment)

    def release(self, grant: Grant) -> None:
        self._ledger.release(grant)

    def set_engine(self, engine: str) -> None:
        self._ledger.set_engine(engine)

    def cancel(self) -> None:
        self._ledger.cancel()

    def close(self, containers_remain: bool) -> None:
        self._ledger.close(containers_remain)

"""Who holds and who waits, read from the ledger without taking part in it."""

import pwd
import time
from typing import Any

import msgspec

from taskberth.capacity.entry import Demand, Entry
from taskberth.capacity.folder import LedgerFolder, Peer, RunState, ledger_error
from taskberth.capacity.location import find_ledger
from taskberth.capacity.outsiders import obstacle
from taskberth.capacity.placement import Shortage, over_gpu_cap, place
from taskberth.capacity.remains import holds_nothing
from taskberth.errors import GpuFault
from taskberth.machine.machine import Machine


class Who(msgspec.Struct, frozen=True, kw_only=True):
    run: str
    name: str
    user: str
    pid: int
    state: RunState
    task: str
    seconds: float


class Holder(Who, frozen=True, kw_only=True):
    cards: tuple[str, ...]
    gpu_share_mib: int | None
    cpus: int
    memory_mib: int


class Waiter(Who, frozen=True, kw_only=True):
    tasks: int
    priority: int
    profiles: tuple[str, ...]
    reason: str


class Outsider(msgspec.Struct, frozen=True):
    card: str
    reason: str


class Status(msgspec.Struct):
    ledger: str
    holders: list[Holder] = []
    waiters: list[Waiter] = []
    outsiders: list[Outsider] = []
    problems: list[str] = []


def read_status(machine: Machine) -> Status:
    folder = LedgerFolder(find_ledger(machine.settings).path)
    status = Status(str(folder.path))
    try:
        peers = [peer for peer in folder.scan() if peer.alive or not holds_nothing(peer, folder)]
    except OSError as error:
        raise ledger_error(folder.path, error) from None
    status.problems += [f"{peer.run}.run is damaged" for peer in peers if peer.damaged]
    runs = [(peer, peer.entry) for peer in peers if peer.entry]
    stopped = {peer.run for peer in peers if peer.state == "stopped"}
    placement = place([entry for _, entry in runs], stopped)
    in_line = {run: position for position, run in enumerate(placement.queue)}
    for peer, entry in sorted(runs, key=lambda run: in_line.get(run[0].run, len(in_line))):
        for holding in entry.holdings:
            holder = Holder(
                **_who(peer, entry, holding.task, holding.since),
                cards=holding.cards,
                gpu_share_mib=holding.share_mib or None,
                cpus=holding.cpus,
                memory_mib=holding.memory_mib,
            )
            status.holders.append(holder)
        for index, demand in enumerate(entry.demands):
            waiter = Waiter(
                **_who(peer, entry, demand.task, demand.since),
                tasks=demand.tasks,
                priority=entry.priority,
                profiles=tuple(want.label for want in demand.wants),
                reason=_reason(peer, demand, placement.shortages.get((entry.run, index), ())),
            )
            status.waiters.append(waiter)
    _add_outsiders(status, machine)
    return status


def _add_outsiders(status: Status, machine: Machine) -> None:
    held = {card for holder in status.holders for card in holder.cards}
    try:
        for card in machine.cards:
            threshold = None if card.uuid in held else machine.settings.outsider_memory
            if reason := obstacle(machine.read(card.uuid), threshold):
                status.outsiders.append(Outsider(card.uuid, reason))
        status.problems += machine.faults
    except GpuFault as fault:
        status.problems.append(str(fault))


def _who(peer: Peer, entry: Entry, task: str, since: float) -> dict[str, Any]:
    seconds = round(min(max(time.monotonic() - since, 0.0), 1e9), 1)
    who = Who(
        run=entry.run,
        name=entry.name,
        user=user_name(peer.uid),
        pid=entry.pid,
        state=peer.state,
        task=task,
        seconds=seconds,
    )
    return msgspec.structs.asdict(who)


def _reason(peer: Peer, demand: Demand, shortages: tuple[Shortage, ...]) -> str:
    assert peer.entry
    if peer.state == "stopped":
        return "passed over"
    held = {card for holding in peer.entry.holdings for card in holding.cards}
    if "cards" in shortages and over_gpu_cap(peer.entry.limits, held, demand.wants[0].gpu_count):
        return f"at its max_gpus of {peer.entry.limits.gpus}"
    return f"short of {' and '.join(dict.fromkeys(shortages))}" if shortages else "next"


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"

"""One run's entry in the ledger: what it holds and what it waits for.

An entry may come from another user, so every amount is bounded as it is decoded. Times are
CLOCK_MONOTONIC, which all processes of one boot share. Later versions may add fields, but must
keep these and their meaning: runs of different versions share a ledger.
"""

import itertools
from collections.abc import Iterable
from typing import Annotated

import msgspec

from taskberth.machine.cards import CardUuid
from taskberth.machine.limits import Amount, Limits

ENTRY_VERSION = 1
MAX_DEMANDS, MAX_NAME = 100, 200
MAX_WEIGHT = 5000  # of one entry's demands together; bounds the work that it causes others

_Small = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31)]
_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME)]
_Cards = Annotated[tuple[CardUuid, ...], msgspec.Meta(max_length=1024)]


class Pool(msgspec.Struct, frozen=True, omit_defaults=True):
    """Cards of which any will do, less those that the run sees an outsider on."""

    cards: _Cards
    card_mib: Amount = 0  # how much of each card may be booked in shares
    settling: _Cards = ()  # more that it expects at once: just released, but not yet idle
    unshared: frozenset[CardUuid] = frozenset()  # those of its cards that admit one process


class Want(msgspec.Struct, frozen=True, omit_defaults=True):
    """One profile of a waiting task."""

    label: _Name
    cpus: Amount
    memory_mib: Amount
    gpu_count: Amount = 0
    pools: Annotated[tuple[Pool, ...], msgspec.Meta(max_length=64)] = ()
    share_mib: Amount = 0  # 0 asks for whole cards
    is_fallback: bool = False


class Demand(msgspec.Struct, frozen=True):
    """All of a run's waiting tasks that accept the same profiles."""

    task: _Name  # the one that has waited longest
    tasks: Amount
    since: float
    wants: Annotated[tuple[Want, ...], msgspec.Meta(min_length=1, max_length=64)]

    @property
    def weight(self) -> int:
        """How many wants, pools and cards it lists."""
        pools = (pool for want in self.wants for pool in want.pools)
        cards = (len(pool.cards) + len(pool.settling) + len(pool.unshared) for pool in pools)
        return len(self.wants) + sum(1 + count for count in cards)


class Holding(msgspec.Struct, frozen=True, omit_defaults=True):
    task: _Name
    since: float
    cpus: Amount
    memory_mib: Amount
    cards: _Cards = ()
    share_mib: Amount = 0


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    version: int = ENTRY_VERSION
    run: _Name
    name: _Name
    boot: _Name = ""
    pid: _Small = 0  # for people only: it may belong to another PID namespace
    engine: _Name | None = None  # the container engine that its tasks run in
    priority: _Small = 0
    limits: Limits
    # When it last got or gave back a card, and cores. A newcomer starts with its arrival.
    gpus_served_at: float = 0.0
    cpus_served_at: float = 0.0
    holdings: tuple[Holding, ...] = ()
    demands: Annotated[tuple[Demand, ...], msgspec.Meta(max_length=MAX_DEMANDS)] = ()


def within_weight(demands: Iterable[Demand]) -> tuple[Demand, ...]:
    """As many of the first demands as one entry may show."""
    shown, weight = [], 0
    for demand in itertools.islice(demands, MAX_DEMANDS):
        if (weight := weight + demand.weight) > MAX_WEIGHT:
            break
        shown.append(demand)
    return tuple(shown)


def entry_name(text: str) -> str:
    """Short enough for others to accept, and valid UTF-8 even if it came from a file's name."""
    return text[:MAX_NAME].encode(errors="replace").decode()

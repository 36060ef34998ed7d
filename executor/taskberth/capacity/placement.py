"""Who gets what is free. Pure: runs that read the same entries reach the same answer."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from taskberth.capacity.entry import Demand, Entry, Holding, Pool, Want
from taskberth.machine.cards import CardUuid

Shortage = Literal["cards", "memory", "cores"]
Distances = Mapping[frozenset[CardUuid], int]

# Bounds the work that one entry can cause. Its run takes these, and then asks again.
_MOST_ASSIGNMENTS_PER_RUN = 64
_MOST_CARD_SETS_COMPARED = 5000


class Assignment(msgspec.Struct, frozen=True):
    run: str
    demand: int
    want: int
    pool: int | None
    cards: tuple[CardUuid, ...]


class Placement(msgspec.Struct):
    assignments: list[Assignment] = []
    # By run and demand: what each of its wants is short of.
    shortages: dict[tuple[str, int], tuple[Shortage, ...]] = {}
    queue: list[str] = []  # the runs that want something, first in line first


class _RunUse(msgspec.Struct):
    cards: set[CardUuid] = set()
    cpus: int = 0
    cpu_task_cpus: int = 0
    memory_mib: int = 0


class _Books:
    """What is held, and what waiting requests have laid claim to."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.runs: dict[str, _RunUse] = {}
        self.all = _RunUse()
        self.on_card: dict[CardUuid, list[Holding]] = {}
        self.claimed_cards: set[CardUuid] = set()
        self.claimed_cpus = 0
        self.claimed_mib = 0
        self.fallback_claimed_mib = 0  # holds off CPU work only
        for entry in entries:
            self.runs[entry.run] = _RunUse()
            for holding in entry.holdings:
                self.book(entry, holding)

    def book(self, entry: Entry, holding: Holding) -> None:
        for use in (self.all, self.runs[entry.run]):
            use.cards.update(holding.cards)
            use.cpus += holding.cpus
            use.cpu_task_cpus += 0 if holding.cards else holding.cpus
            use.memory_mib += holding.memory_mib
        for card in holding.cards:
            self.on_card.setdefault(card, []).append(holding)

    def free_cards(self, want: Want, pool: Pool) -> list[CardUuid]:
        """Shared cards come first, so that shares fill one card before they take another."""
        free = [card for card in dict.fromkeys(pool.cards) if self._has_room(card, want, pool)]
        return sorted(free, key=lambda card: card not in self.on_card)

    def _has_room(self, card: CardUuid, want: Want, pool: Pool) -> bool:
        if card in self.claimed_cards:
            return False
        shares = [holding.share_mib for holding in self.on_card.get(card, ())]
        if not shares:
            return True
        return (
            bool(want.share_mib) and all(shares) and sum(shares) + want.share_mib <= pool.card_mib
        )

    def over_gpu_cap(self, entry: Entry, cards: Iterable[CardUuid]) -> bool:
        cap = entry.limits.gpus
        return cap is not None and len(self.runs[entry.run].cards.union(cards)) > cap

    def spare_mib(self, entry: Entry, want: Want) -> int:
        """The machine's memory that would be left after this grant."""
        claimed = self.claimed_mib + (0 if want.gpu_count else self.fallback_claimed_mib)
        return entry.limits.machine_memory_mib - self.all.memory_mib - claimed - want.memory_mib

    def size_shortage(self, entry: Entry, want: Want) -> Shortage | None:
        limits, own = entry.limits, self.runs[entry.run]
        if self.spare_mib(entry, want) < 0 or own.memory_mib + want.memory_mib > limits.memory_mib:
            return "memory"
        if want.gpu_count:
            return None
        # GPU tasks never wait for cores, so they may book them all. One CPU task still runs.
        if (self.all.cpu_task_cpus or self.claimed_cpus) and (
            self.all.cpus + self.claimed_cpus + want.cpus > limits.machine_cpus
        ):
            return "cores"
        return "cores" if own.cpu_task_cpus and own.cpus + want.cpus > limits.cpus else None

    def claim(self, entry: Entry, want: Want, shortage: Shortage) -> None:
        """Keep what is freed for this request, unless its own run's limits hold it back."""
        limits, own = entry.limits, self.runs[entry.run]
        if shortage == "cards":
            # Cards held by outsiders may never be freed, so those do not justify a claim.
            pools = [pool for pool in want.pools if len(pool.cards) >= want.gpu_count]
            capped = limits.gpus is not None and len(own.cards) + want.gpu_count > limits.gpus
            if pools and not capped:
                nearest = max(pools, key=lambda pool: len(self.free_cards(want, pool)))
                self.claimed_cards.update(nearest.cards)
        elif shortage == "cores":
            if limits.cpus >= limits.machine_cpus or own.cpus + want.cpus <= limits.cpus:
                self.claimed_cpus += want.cpus
        elif limits.memory_mib >= limits.machine_memory_mib or (
            own.memory_mib + want.memory_mib <= limits.memory_mib
        ):
            if want.is_fallback:
                self.fallback_claimed_mib += want.memory_mib
            else:
                self.claimed_mib += want.memory_mib

    def needed_once_cards_free(self, want: Want) -> int:
        """The memory a GPU request needs beyond what the holders of its cards will give back."""
        given_back = (
            sum(holding.memory_mib for holding in self.on_card.get(card, ()))
            for pool in want.pools
            for card in pool.cards
        )
        return want.memory_mib - min(given_back, default=0)


class _Request(msgspec.Struct):
    entry: Entry
    index: int
    demand: Demand
    tasks: int
    just_served: bool = False


def place(entries: Sequence[Entry], distances: Distances | None = None) -> Placement:
    """Serve requests by priority, then the run holding least, then least recently served, then age.

    A request that does not fit keeps a claim, so that smaller ones behind it cannot starve it.
    """
    books, placement = _Books(entries), Placement()
    pending = [
        _Request(entry, index, demand, demand.tasks)
        for entry in entries
        for index, demand in enumerate(entry.demands)
        if demand.tasks
    ]
    served: Counter[str] = Counter()

    def rank(request: _Request) -> tuple[int, int, float, float, str, int]:
        entry, use = request.entry, books.runs[request.entry.run]
        if request.demand.wants[0].gpu_count:
            held, served_at = len(use.cards), entry.gpus_served_at
        else:
            held, served_at = use.cpu_task_cpus, entry.cpus_served_at
        served_at = math.inf if request.just_served else served_at
        return -entry.priority, held, served_at, request.demand.since, entry.run, request.index

    pending.sort(key=rank)
    placement.queue = list(dict.fromkeys(request.entry.run for request in pending))
    heap = [(rank(request), number) for number, request in enumerate(pending)]
    while heap:
        stale_rank, number = heapq.heappop(heap)
        request = pending[number]
        if stale_rank != rank(request):  # its run was served since, which can only move it back
            heapq.heappush(heap, (rank(request), number))
            continue
        if served[request.entry.run] == _MOST_ASSIGNMENTS_PER_RUN:
            continue
        answer = _serve(request, pending, books, distances or {})
        if isinstance(answer, Assignment):
            placement.assignments.append(answer)
            served[request.entry.run] += 1
            request.tasks -= 1
            request.just_served = True
            if request.tasks:
                heapq.heappush(heap, (rank(request), number))
        else:
            placement.shortages[request.entry.run, request.index] = answer
    return placement


def _serve(
    request: _Request, pending: Sequence[_Request], books: _Books, distances: Distances
) -> Assignment | tuple[Shortage, ...]:
    """The earliest want that fits, booked; or what each is short of, claimed."""
    entry, wants = request.entry, request.demand.wants
    shortages: list[Shortage] = []
    for number, want in enumerate(wants):
        pool, cards = _pick_cards(entry, want, books, distances)
        shortage = "cards" if len(cards) < want.gpu_count else books.size_shortage(entry, want)
        if not shortage and want.is_fallback and _would_idle_a_gpu(request, want, pending, books):
            shortage = "memory"
        if not shortage:
            books.book(entry, _holding(want, cards))
            return Assignment(entry.run, request.index, number, pool, cards)
        shortages.append(shortage)
    for want, shortage in zip(wants, shortages, strict=True):
        books.claim(entry, want, shortage)
    return tuple(shortages)


def _pick_cards(
    entry: Entry, want: Want, books: _Books, distances: Distances
) -> tuple[int | None, tuple[CardUuid, ...]]:
    def spread(cards: tuple[CardUuid, ...]) -> int:
        return sum(distances.get(frozenset(pair), 0) for pair in itertools.combinations(cards, 2))

    for number, pool in enumerate(want.pools):
        free = books.free_cards(want, pool)
        if len(free) < want.gpu_count:
            continue
        cards = tuple(free[: want.gpu_count])
        if distances and 1 < want.gpu_count <= 16:
            choices = itertools.combinations(free, want.gpu_count)
            cards = min(itertools.islice(choices, _MOST_CARD_SETS_COMPARED), key=spread)
        if not books.over_gpu_cap(entry, cards):
            return number, tuple(sorted(cards, key=pool.cards.index))
    return None, ()


def _would_idle_a_gpu(
    request: _Request, fallback: Want, pending: Sequence[_Request], books: _Books
) -> bool:
    """Whether this CPU fallback would leave too little memory for the first waiting GPU request."""
    beside_mib = request.entry.limits.machine_memory_mib - fallback.memory_mib
    for other in pending:
        if other.tasks <= (other is request):
            continue
        wants = [want for want in other.demand.wants if want.gpu_count]
        if other.demand.wants[-1].is_fallback:
            # Tasks that have all fallen back would otherwise keep each other from the CPU for ever.
            wants = [want for want in wants if want.memory_mib <= beside_mib]
        if wants:
            needed = max(map(books.needed_once_cards_free, wants))
            return books.spare_mib(request.entry, fallback) < needed
    return False


def still_fits(own: Entry, assignments: Iterable[Assignment], others: Iterable[Entry]) -> bool:
    """Whether `own`'s assignments fit beside what the others hold by now."""
    books = _Books([own, *others])
    for assignment in assignments:
        want = own.demands[assignment.demand].wants[assignment.want]
        if assignment.pool is not None:
            free = books.free_cards(want, want.pools[assignment.pool])
            if not set(assignment.cards) <= set(free):
                return False
        if books.size_shortage(own, want):
            return False
        books.book(own, _holding(want, assignment.cards))
    return True


def _holding(want: Want, cards: tuple[CardUuid, ...]) -> Holding:
    return Holding("", 0.0, want.cpus, want.memory_mib, cards, want.share_mib)

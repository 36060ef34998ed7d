"""Who gets what is free. Pure: runs that read the same entries reach the same answer."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from taskberth.capacity.entry import Demand, Entry, Holding, Pool, Want
from taskberth.machine.cards import CardUuid
from taskberth.machine.limits import Limits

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


class _Use(msgspec.Struct):
    """What one run, or several, hold, and what waiting requests have laid claim to."""

    cards: set[CardUuid] = set()
    cpus: int = 0
    cpu_task_cpus: int = 0
    memory_mib: int = 0
    claimed_cards: set[CardUuid] = set()
    claimed_cpus: int = 0
    claimed_mib: int = 0
    fallback_claimed_mib: int = 0  # holds off CPU work only

    def add(self, holding: Holding) -> None:
        self.cards.update(holding.cards)
        self.cpus += holding.cpus
        self.cpu_task_cpus += 0 if holding.cards else holding.cpus
        self.memory_mib += holding.memory_mib

    def spare_mib(self, limit_mib: int, want: Want) -> int:
        """The memory that would be left after this grant."""
        claimed = self.claimed_mib + (0 if want.gpu_count else self.fallback_claimed_mib)
        return limit_mib - self.memory_mib - claimed - want.memory_mib

    def lacks_cores(self, limit: int, want: Want) -> bool:
        """GPU tasks never wait for cores, so they may book them all. One CPU task still runs."""
        contested = bool(self.cpu_task_cpus or self.claimed_cpus) and not want.gpu_count
        return contested and self.cpus + self.claimed_cpus + want.cpus > limit

    def claim_memory(self, want: Want) -> None:
        if want.is_fallback:
            self.fallback_claimed_mib += want.memory_mib
        else:
            self.claimed_mib += want.memory_mib


class _CardUse(msgspec.Struct):
    shared_mib: float = 0  # inf if it is held whole
    holders_memory_mib: int = 0


class _Books:
    def __init__(self, entries: Iterable[Entry], stopped: Container[str] = ()) -> None:
        self.runs: dict[str, _Use] = {}
        self.budgets: dict[str, _Use] = {}  # by run, what counts against its own cores and memory
        self.all = _Use()
        self.stuck = _Use()  # held by stopped runs, which may never give it back
        self.on_card: dict[CardUuid, _CardUse] = {}
        self.at_gpu_cap: set[str] = set()  # runs with a request that waits for room under max_gpus
        allocations: dict[str, _Use] = {}
        for entry in entries:
            self.runs[entry.run] = self.budgets[entry.run] = _Use()
            if job := entry.limits.allocation:
                self.budgets[entry.run] = allocations.setdefault(job, _Use())
            for holding in entry.holdings:
                self.book(entry, holding)
                if entry.run in stopped:
                    self.stuck.add(holding)

    def book(self, entry: Entry, holding: Holding) -> None:
        self.all.add(holding)
        self.runs[entry.run].add(holding)
        if entry.limits.allocation:
            self.budgets[entry.run].add(holding)
        for card in holding.cards:
            use = self.on_card.setdefault(card, _CardUse())
            use.shared_mib += holding.share_mib or math.inf
            use.holders_memory_mib += holding.memory_mib

    def free_cards(self, want: Want, pool: Pool) -> list[CardUuid]:
        """Shared cards come first, so that shares fill one card before they take another."""
        free = [card for card in dict.fromkeys(pool.cards) if self._has_room(card, want, pool)]
        return sorted(free, key=lambda card: card not in self.on_card)

    def _has_room(self, card: CardUuid, want: Want, pool: Pool) -> bool:
        if card in self.all.claimed_cards:
            return False
        if not (use := self.on_card.get(card)):
            return True
        fits = use.shared_mib + (want.share_mib or math.inf) <= pool.card_mib
        return fits and card not in pool.unshared

    def within_gpu_cap(self, entry: Entry, free: list[CardUuid], count: int) -> list[CardUuid]:
        """Those of the free cards of which the run may take any `count`."""
        held = self.runs[entry.run].cards
        if entry.run in self.at_gpu_cap:
            return []
        if not over_gpu_cap(entry.limits, held, count):
            return free
        # A further share of a card that it holds already does not count.
        unheld = [card for card in free if card not in held]
        room = max((entry.limits.gpus or 0) - len(held), 0)
        return [card for card in free if card in held] + unheld[:room]

    def size_shortage(self, entry: Entry, want: Want) -> Shortage | None:
        limits, own = entry.limits, self.budgets[entry.run]
        spare_mib = self.all.spare_mib(limits.machine_memory_mib, want)
        if min(spare_mib, own.spare_mib(limits.memory_mib, want)) < 0:
            return "memory"
        if self.all.lacks_cores(limits.machine_cpus, want) or own.lacks_cores(limits.cpus, want):
            return "cores"
        return None

    def claim(self, entry: Entry, want: Want, shortage: Shortage) -> None:
        """Keep what is freed for this request.

        One that its run's own limits hold back claims against that run alone. One that needs what
        an outsider or a stopped run holds claims nothing, as that may never be freed.
        """
        limits, own = entry.limits, self.budgets[entry.run]
        if shortage == "cards":
            self._claim_cards(entry, want)
        elif shortage == "cores":
            if limits.cpus < limits.machine_cpus and own.lacks_cores(limits.cpus, want):
                own.claimed_cpus += want.cpus
            elif not self.stuck.lacks_cores(limits.machine_cpus, want):
                self.all.claimed_cpus += want.cpus
        elif limits.memory_mib < limits.machine_memory_mib and (
            own.spare_mib(limits.memory_mib, want) < 0
        ):
            own.claim_memory(want)
        elif self.stuck.spare_mib(limits.machine_memory_mib, want) >= 0:
            self.all.claim_memory(want)

    def _claim_cards(self, entry: Entry, want: Want) -> None:
        pools = [
            pool
            for pool in want.pools
            if len({*pool.cards, *pool.settling} - self.stuck.cards) >= want.gpu_count
        ]
        if not pools:
            return
        nearest = max(pools, key=lambda pool: len(self.free_cards(want, pool)))
        held = self.runs[entry.run].cards
        if entry.run in self.at_gpu_cap or over_gpu_cap(entry.limits, held, want.gpu_count):
            self.at_gpu_cap.add(entry.run)
        else:
            self.all.claimed_cards.update(nearest.cards, nearest.settling)

    def needed_once_cards_free(self, want: Want) -> int:
        """The memory a GPU request needs beyond what the holders of its cards will give back."""
        given_back = (
            self.on_card[card].holders_memory_mib if card in self.on_card else 0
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


def place(
    entries: Sequence[Entry],
    stopped: Container[str] = (),
    distances: Mapping[str, Distances] | None = None,
) -> Placement:
    """Serve requests by priority, then the run holding least, then least recently served, then age.

    A request that does not fit keeps a claim, so that smaller ones behind it cannot starve it.
    The `stopped` runs are passed over. A run named in `distances` gets the best-connected cards.
    """
    books, placement = _Books(entries, stopped), Placement()
    pending = [
        _Request(entry, index, demand, demand.tasks)
        for entry in entries
        for index, demand in enumerate(entry.demands)
        if demand.tasks and entry.run not in stopped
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
        answer = _serve(request, pending, books, (distances or {}).get(request.entry.run, {}))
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
        falls_back = want.is_fallback and number == len(wants) - 1
        if not shortage and falls_back and _would_idle_a_gpu(request, want, pending, books):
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
        free = books.within_gpu_cap(entry, books.free_cards(want, pool), want.gpu_count)
        if len(free) < want.gpu_count:
            continue
        cards = tuple(free[: want.gpu_count])
        if distances and 1 < want.gpu_count <= 16:
            choices = itertools.combinations(free, want.gpu_count)
            cards = min(itertools.islice(choices, _MOST_CARD_SETS_COMPARED), key=spread)
        chosen = set(cards)
        return number, tuple(card for card in dict.fromkeys(pool.cards) if card in chosen)
    return None, ()


def _would_idle_a_gpu(
    request: _Request, fallback: Want, pending: Sequence[_Request], books: _Books
) -> bool:
    """Whether this CPU fallback would leave too little memory for the first waiting GPU request."""
    machine_mib = request.entry.limits.machine_memory_mib
    beside_mib = machine_mib - fallback.memory_mib
    for other in pending:
        if other.tasks <= (other is request):
            continue
        wants = [want for want in other.demand.wants if want.gpu_count]
        if other.demand.wants[-1].is_fallback:
            # Tasks that have all fallen back would otherwise keep each other from the CPU for ever.
            wants = [want for want in wants if want.memory_mib <= beside_mib]
        if wants:
            needed = max(map(books.needed_once_cards_free, wants))
            return books.all.spare_mib(machine_mib, fallback) < needed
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


def over_gpu_cap(limits: Limits, held: set[CardUuid], count: int) -> bool:
    """Whether `count` more cards would take a run past its max_gpus."""
    return limits.gpus is not None and len(held) + count > limits.gpus


def _holding(want: Want, cards: tuple[CardUuid, ...]) -> Holding:
    return Holding("", 0.0, want.cpus, want.memory_mib, cards, want.share_mib)

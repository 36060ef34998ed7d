"""This run's waiting tasks, grouped so that cost follows the distinct requests, not the tasks."""

import threading
from collections.abc import Iterable, Iterator
lazy import copy

import msgspec

from taskberth.capacity.entry import Demand, Holding, Pool, Want, entry_name
from taskberth.capacity.outsiders import Outsiders
from taskberth.capacity.placement import Shortage
from taskberth.capacity.plan import Offer, Shape, Step
from taskberth.errors import TaskberthError
from taskberth.machine.cards import Card, CardUuid


class Grant(msgspec.Struct, frozen=True):
    """What a task holds until it is released."""

    lease: str  # "RUN.N": unique on this machine
    step: Step
    offer: Offer | None
    cards: tuple[Card, ...]
    holding: Holding
    nested_name: str  # of its private ledger; unguessable, so that no other user makes it first
    planned_cards: tuple[Card, ...] = ()  # where a plan cannot know the cards, what stood for them
    job: str | None = None  # Slurm's, which runs on `node`
    node: str | None = None

    @property
    def shape(self) -> Shape:
        return self.step.shape(self.offer, self.cards)

    @property
    def card_labels(self) -> dict[str, str]:
        return {
            card.uuid: " of ".join(filter(None, (card.label, self.node))) for card in self.cards
        }

    @property
    def key_shape(self) -> Shape:
        """The one among its step's shapes that a lookup will ask for."""
        return self.step.shape(self.offer, self.planned_cards or self.cards)


class Ticket:
    """One waiting task. `changed` is set on a grant, an error, or news for its clock."""

    def __init__(self, task: str, ready_at: float, steps: tuple[Step, ...]) -> None:
        self.task = entry_name(task)
        self.ready_at = ready_at
        self.steps = steps  # those open so far
        self.grant: Grant | None = None
        self.follows: Grant | None = None  # its run's own, whose cards it is next in line for
        self.error: TaskberthError | None = None
        self.changed = threading.Event()


class Line:
    """Tickets that accept the same steps, in order of arrival."""

    def __init__(self, steps: tuple[Step, ...]) -> None:
        self.steps = steps
        self.tickets: dict[Ticket, None] = {}
        self.shortages: tuple[Shortage, ...] = ()
        self.behind_own_run = False  # its run holds one of its cards
        self.cards = frozenset(card for step in steps for card in cards_of(step))

    def notify(self) -> None:
        for ticket in self.tickets:
            ticket.changed.set()

    def name_successor(self, grants: Iterable[Grant]) -> None:
        """Tell the first in line which of its run's grants it is likely to follow: the oldest."""
        first, step = next(iter(self.tickets)), self.steps[0]
        if not step.offers:
            return
        follows = next((grant for grant in grants if grant.step is step), None)
        if follows is not first.follows:
            first.follows = follows
            first.changed.set()

    def demand(self, outsiders: Outsiders) -> Demand:
        first = next(iter(self.tickets))
        wants = tuple(_want(step, outsiders) for step in self.steps)
        return Demand(first.task, len(self.tickets), first.ready_at, wants)


class Lines:
    def __init__(self) -> None:
        self._by_steps: dict[tuple[Step, ...], Line] = {}

    def __iter__(self) -> Iterator[Line]:
        return iter(list(self._by_steps.values()))

    def __bool__(self) -> bool:
        return bool(self._by_steps)

    def oldest_first(self) -> list[Line]:
        return sorted(self, key=lambda line: next(iter(line.tickets)).ready_at)

    def of(self, ticket: Ticket) -> Line | None:
        line = self._by_steps.get(ticket.steps)
        return line if line and ticket in line.tickets else None

    def add(self, ticket: Ticket) -> None:
        if ticket.steps not in self._by_steps:
            self._by_steps[ticket.steps] = Line(ticket.steps)
        self._by_steps[ticket.steps].tickets[ticket] = None

    def remove(self, ticket: Ticket) -> None:
        if line := self.of(ticket):
            del line.tickets[ticket]
            if not line.tickets:
                del self._by_steps[ticket.steps]

    def fail(self, line: Line, error: TaskberthError) -> None:
        del self._by_steps[line.steps]
        for ticket in line.tickets:
            ticket.error = copy.copy(error)  # each thread raises its own
        line.notify()


def cards_of(step: Step) -> tuple[CardUuid, ...]:
    return tuple(dict.fromkeys(card.uuid for offer in step.offers for card in offer.cards))


def _want(step: Step, outsiders: Outsiders) -> Want:
    share_mib = step.gpu_share_mib or 0
    pools = tuple(
        Pool(
            tuple(card.uuid for card in offer.cards if card.uuid not in outsiders.obstacles),
            min(card.memory_mib or 0 for card in offer.cards),
            tuple(card.uuid for card in offer.cards if card.uuid in outsiders.settling),
            frozenset(card.uuid for card in offer.cards if not card.shareable),
        )
        for offer in step.offers
    )
    label, count = entry_name(step.profile.label), step.profile.gpu_count
    return Want(label, step.cpus, step.memory_mib, count, pools, share_mib, step.is_fallback)

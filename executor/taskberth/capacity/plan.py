"""Fits a task's profiles to this machine. Nothing here depends on what is busy."""

import itertools
from collections.abc import Iterator, Sequence

import msgspec

from taskberth.errors import GpuFault
from taskberth.machine.cards import Card
from taskberth.machine.cluster import Cluster
from taskberth.machine.machine import Machine
from taskberth.profiles.accelerators import ACCELERATORS, ANY_GPU, members
from taskberth.profiles.profile import Profile, show_size
from taskberth.units import MIB_PER_GIB, counted, show_mib


class Shape(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """All that a task can tell about what it was granted, and so a part of its cache key."""

    resource_type: str
    card_models: tuple[str, ...] = ()
    cpus: int
    memory_mib: int
    limits_memory: bool
    gpu_share_mib: int | None = None


class Offer(msgspec.Struct, frozen=True):
    """Cards of which any will do."""

    resource_type: str | None  # None: the type of the first card obtained
    cards: tuple[Card, ...]
    stand_in: bool = False


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """A profile that this machine can serve, at the size it will get."""

    profile: Profile
    offers: tuple[Offer, ...] = ()  # none for a CPU profile
    cpus: int
    memory_mib: int
    gpu_share_mib: int | None = None
    wait_seconds: float | None = None
    is_fallback: bool = False  # a CPU profile behind a usable GPU profile

    @property
    def shrinkage(self) -> str | None:
        asked = self.profile.cpus, self.profile.memory_mib
        if (self.cpus, self.memory_mib) == asked:
            return None
        return f"shrinks from {show_size(*asked)} to {show_size(self.cpus, self.memory_mib)}"

    def shape(self, offer: Offer | None = None, cards: Sequence[Card] = ()) -> Shape:
        return Shape(
            resource_type=(offer.resource_type or cards[0].own_type) if offer else "cpu",
            card_models=tuple(card.model for card in cards),
            cpus=self.cpus,
            memory_mib=self.memory_mib,
            limits_memory=self.profile.limits_memory,
            gpu_share_mib=self.gpu_share_mib,
        )

    def shapes(self) -> Iterator[Shape]:
        """Each grant that this step could give."""
        if not self.offers:
            yield self.shape()
        for offer in self.offers:
            choices = itertools.combinations(offer.cards, self.profile.gpu_count)
            if len({card.model for card in offer.cards}) == 1:
                yield self.shape(offer, next(choices))
            else:
                yield from dict.fromkeys(self.shape(offer, cards) for cards in choices)


class Skipped(msgspec.Struct, frozen=True):
    """A profile that this machine could never serve."""

    profile: Profile
    reason: str

    def __str__(self) -> str:
        return f"{self.profile.label}: skipped, as {self.reason}"


class Plan(msgspec.Struct, frozen=True):
    entries: tuple[Step | Skipped, ...]  # one for each profile, in order

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(entry for entry in self.entries if isinstance(entry, Step))


def make_plan(profiles: Sequence[Profile], machine: Machine, share_mib: int | None = None) -> Plan:
    """Raises GpuFault where a broken card, rather than an absent one, rules a profile out."""
    entries: list[Step | Skipped] = []
    for profile in profiles:
        if (most := machine.limits.gpus) is not None and profile.gpu_count > most:
            entry: Step | Skipped = Skipped(profile, f"max_gpus is {most}")
        elif isinstance(machine, Cluster):
            entry = _cluster_step(profile, machine)
        elif profile.gpu_type:
            entry = _gpu_step(profile, profiles, machine, share_mib)
        else:
            entry = _cpu_step(profile, Plan(tuple(entries)).steps, machine)
        if isinstance(entry, Step) and entry.shrinkage and not machine.settings.shrink:
            size = show_size(profile.cpus, profile.memory_mib)
            entry = Skipped(profile, f"it needs {size}, and the setting shrink is off")
        entries.append(entry)
    return Plan(tuple(entries))


def _cpu_step(profile: Profile, gpu_steps: Sequence[Step], machine: Machine) -> Step:
    """An oversized profile leaves room for its own task's GPU profile to run beside it."""
    limits = machine.limits
    cpus, memory_mib = profile.cpus, profile.memory_mib
    if cpus > limits.cpus:
        cpus = max(1, limits.cpus - max((step.cpus for step in gpu_steps), default=0))
    if memory_mib > limits.memory_mib:
        left = [limits.memory_mib - step.memory_mib for step in gpu_steps] or [limits.memory_mib]
        # Beside a GPU profile that fills the machine nothing is left, so that one does not count.
        usable = [mib for mib in left if mib >= MIB_PER_GIB or not gpu_steps]
        memory_mib = min(usable, default=-(-limits.memory_mib // 2))
    return Step(profile=profile, cpus=cpus, memory_mib=memory_mib, is_fallback=bool(gpu_steps))


def _gpu_step(
    profile: Profile, profiles: Sequence[Profile], machine: Machine, share_mib: int | None
) -> Step | Skipped:
    limits = machine.limits
    able = [card for card in machine.cards if _meets_needs(card, profile, machine)]
    cards = [
        card
        for card in able
        if not (card.is_slice and profile.gpu_count > 1)  # CUDA uses one slice per process
        and (card.memory_mib or 0) >= (share_mib or 0)
        and not machine.read(card.uuid).prohibited
    ]
    offers = _offers(profile, profiles, cards, machine)
    if not offers:
        if machine.faults:
            raise GpuFault(
                f"no healthy card serves {profile.label}, and NVML reports "
                f"{'; '.join(machine.faults)}. Check it with nvidia-smi, or leave the card out "
                "with CUDA_VISIBLE_DEVICES"
            )
        if machine.cards and not able:
            return Skipped(profile, f"no card here has {profile.card_needs}")
        reason = _why_not(machine, share_mib, len(able) - len(cards))
        if machine.cards and not set(members(profile.gpu_type or "")) & {ANY_GPU, *ACCELERATORS}:
            served = {name for card in machine.cards for name in machine.serving.types(card)}
            reason += f"; their types are {', '.join(sorted(served))}"
        lacking = len(machine.cards) - len(able)
        return Skipped(profile, f"{reason}; it needs {profile.card_needs}" if lacking else reason)
    return Step(
        profile=profile,
        offers=offers,
        cpus=min(profile.cpus, limits.cpus),
        memory_mib=min(profile.memory_mib, limits.memory_mib),
        gpu_share_mib=share_mib,
        wait_seconds=_wait_seconds(profile, machine),
    )


def _wait_seconds(profile: Profile, machine: Machine) -> float | None:
    waits = profile.wait_seconds, machine.settings.max_wait
    return min((wait for wait in waits if wait is not None), default=None)


def _cluster_step(profile: Profile, cluster: Cluster) -> Step | Skipped:
    """A job runs on one node, so it gets the most that any node with its cards can give."""
    count, wanted = profile.gpu_count, members(profile.gpu_type or "")
    kinds = [
        kind
        for name in wanted
        for kind in (cluster.gpu_kinds if count else [cluster.cpu_kind])
        if not count or name in (ANY_GPU, kind.own_type)
    ]
    sizes = {
        kind: max(
            (min(node.memory_mib, profile.memory_mib), min(node.cpus, profile.cpus))
            for node in nodes
        )
        for kind in kinds
        if (nodes := [node for node in kind.nodes if node.gpus >= count])
    }
    if not sizes:
        return Skipped(profile, cluster.why_not(kinds))
    memory_mib, cpus = best = max(sizes.values())
    if not count:
        return Step(profile=profile, cpus=cpus, memory_mib=memory_mib)
    offers = tuple(
        Offer(kind.gpu_type, (kind,) * count) for kind, size in sizes.items() if size == best
    )
    wait = _wait_seconds(profile, cluster)
    return Step(profile=profile, offers=offers, cpus=cpus, memory_mib=memory_mib, wait_seconds=wait)


def _meets_needs(card: Card, profile: Profile, machine: Machine) -> bool:
    if not (needs := profile.card_needs):
        return True
    return needs.met_by(card.capability, machine.nvml.cuda_version if needs.least_cuda else None)


def _offers(
    profile: Profile, profiles: Sequence[Profile], cards: Sequence[Card], machine: Machine
) -> tuple[Offer, ...]:
    count, serving = profile.gpu_count, machine.serving
    if profile.gpu_type == ANY_GPU:
        return _by_model(None, cards, count)
    types = members(profile.gpu_type or "")
    own = {name: [card for card in cards if name in serving.types(card)] for name in types}
    if offers := tuple(offer for name in types for offer in _by_model(name, own[name], count)):
        return offers
    named_elsewhere = {name for other in profiles for name in members(other.gpu_type or "")}
    named_elsewhere.difference_update(types)
    spare = [card for card in cards if named_elsewhere.isdisjoint(serving.types(card))]
    for name in types:
        able = [card for card in spare if card in own[name] or serving.can_stand_in(card, name)]
        taken = {card for offer in offers for card in offer.cards}
        offers += _by_model(name, [card for card in able if card not in taken], count, True)
    return offers


def _by_model(
    resource_type: str | None, cards: Sequence[Card], count: int, stand_in: bool = False
) -> tuple[Offer, ...]:
    """A task's cards are of one model, unless no model has enough of them."""
    groups: dict[str, list[Card]] = {}
    # The smallest stand-in first keeps large cards for tasks that need them.
    for card in sorted(cards, key=lambda card: (card.memory_mib or 0) if stand_in else 0):
        groups.setdefault(card.model, []).append(card)
    enough = [group for group in groups.values() if len(group) >= count]
    if not enough and len(cards) >= count:
        enough = [list(itertools.chain(*groups.values()))]
    return tuple(Offer(resource_type, tuple(group), stand_in) for group in enough)


def _why_not(machine: Machine, share_mib: int | None, ruled_out: int) -> str:
    if not machine.cards:
        return machine.why_no_cards
    models = [card.model for card in machine.cards]
    have = ", ".join(f"{models.count(model)} × {model}" for model in dict.fromkeys(models))
    reason = f"this machine's cards ({have}) cannot serve it"
    if share_mib:
        return f"{reason} with a share of {show_mib(share_mib)}"
    if ruled_out:
        return f"{reason} ({counted(ruled_out, 'card')} prohibited, or MIG slices, which go singly)"
    return reason

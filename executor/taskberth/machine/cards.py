"""A GPU, and the accelerator types that it serves."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import NewType

import msgspec

from taskberth.profiles.accelerators import A10G, ACCELERATORS, T4

CardUuid = NewType("CardUuid", str)

# Words of a model's name that do not tell one type from another.
_NOISE = re.compile(r"nvidia|tesla|geforce|grid|generation|pcie|nvl|sxm\d*|hbm\d\w*|\d+gb")
_AWS_SPELLING = {"nvidia-t4": T4, "nvidia-a10g": A10G}

# ECC and driver versions move the reported size by a few percent.
_STAND_IN_MEMORY_SHARE = 0.95


class Card(msgspec.Struct, frozen=True):
    """A whole GPU or a MIG slice."""

    uuid: CardUuid
    index: int  # for people and CUDA_VISIBLE_DEVICES only, since it can change at a reboot
    model: str
    memory_mib: int | None
    capability: tuple[int, int] | None
    shareable: bool = True  # False in the compute mode that admits one process

    @property
    def is_slice(self) -> bool:
        return self.uuid.startswith("MIG-")

    @property
    def own_type(self) -> str:
        """`NVIDIA H100 80GB HBM3` is `nvidia-h100`. A slice or vGPU is not its parent's type."""
        words = [word for word in re.split(r"[\s-]+", self.model.lower()) if word]
        if self.is_slice and "mig" not in words:  # a driver may give it its parent's name
            words.append("mig")
        name = "-".join(["nvidia", *(word for word in words if not _NOISE.fullmatch(word))])
        return _AWS_SPELLING.get(name, name)

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.model})"


class Serving:
    """Which card serves which type, under the user's settings."""

    def __init__(self, listed: Mapping[str, Sequence[str]], stand_ins: bool) -> None:
        self._listed = {name.lower(): types for name, types in listed.items()}
        self._stand_ins = stand_ins

    def types(self, card: Card) -> tuple[str, ...]:
        return tuple(dict.fromkeys([card.own_type, *(self._listed_for(card) or ())]))

    def can_stand_in(self, card: Card, gpu_type: str) -> bool:
        """A card that the settings list serves just those types, and stands in for none."""
        wanted = ACCELERATORS.get(gpu_type)
        if not (self._stand_ins and wanted and card.memory_mib and card.capability):
            return False
        return (
            self._listed_for(card) is None
            and card.memory_mib >= _STAND_IN_MEMORY_SHARE * wanted.reported_mib
            and card.capability[0] >= wanted.capability_major
        )

    def _listed_for(self, card: Card) -> Sequence[str] | None:
        for name in (card.uuid, card.model, card.own_type):
            if name.lower() in self._listed:
                return self._listed[name.lower()]
        return None


def visible(
    cards: Sequence[Card], cuda_visible_devices: str | None, broken: Container[int] = ()
) -> list[Card]:
    """Filter as CUDA does, since NVML does not: an entry that names no card ends the list.

    The index of a `broken` card does not end it.
    """
    if cuda_visible_devices is None:
        return list(cards)
    chosen: list[Card] = []
    for entry in (entry.strip() for entry in cuda_visible_devices.split(",")):
        if re.fullmatch(r"[0-9]{1,4}", entry):
            if int(entry) in broken:
                continue
            named = [card for card in cards if card.index == int(entry)]
        else:
            named = [card for card in cards if entry and card.uuid.startswith(entry)]
            if len(named) > 1:
                break
        if not named:
            break
        chosen += [card for card in named if card not in chosen]
    return chosen

"""This machine as one caller sees it."""

import os
from functools import cached_property

from taskberth.machine.allocation import slurm_allocation
from taskberth.machine.cards import Card, CardUuid, Serving, visible
from taskberth.machine.limits import Limits, find_limits
from taskberth.settings import Settings
lazy from taskberth.machine.nvml import Nvml, Reading


class Machine:
    """NVML is loaded on first need, so that CPU work neither waits for it nor fails with it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.serving = Serving(settings.serves, settings.stand_ins)
        self.visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
        # Slurm names the cards that it gave, and need not hide the others.
        self._none_allocated = self.visible_devices is None and bool(slurm_allocation())
        self._gpus_off = self._none_allocated or self.visible_devices in ("", "-1")

    @cached_property
    def limits(self) -> Limits:
        return find_limits(self.settings)

    @cached_property
    def nvml(self) -> Nvml:
        return Nvml()

    @cached_property
    def cards(self) -> list[Card]:
        """The cards that this caller may use. Raises GpuFault if the driver is broken."""
        if self._gpus_off:
            return []
        return visible(self.nvml.cards, self.visible_devices, broken=self.nvml.faults)

    @property
    def why_no_cards(self) -> str:
        if self._none_allocated:
            return "this Slurm job was given no GPU"
        hidden = self.visible_devices is not None
        return "CUDA_VISIBLE_DEVICES leaves no GPU" if hidden else "this machine has no GPU"

    @property
    def faults(self) -> list[str]:
        """Broken cards that may have been meant for this caller."""
        named = len(self.visible_devices.split(",")) if self.visible_devices else None
        return [] if self._gpus_off or named == len(self.cards) else [*self.nvml.faults.values()]

    @cached_property
    def distances(self) -> dict[frozenset[CardUuid], int]:
        return self.nvml.distances(self.cards)

    def read(self, uuid: CardUuid) -> Reading:
        return self.nvml.read(uuid)

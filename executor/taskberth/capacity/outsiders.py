"""Cards that the ledger shows as free, but that cannot be handed out."""

import time
from collections.abc import Iterable

from taskberth.machine.cards import CardUuid
from taskberth.machine.machine import Machine
from taskberth.units import show_mib
lazy from taskberth.machine.nvml import Reading

# The driver may take a moment to free the memory of a task that has just ended.
SETTLING_SECONDS = 2.0


class Outsiders:
    def __init__(self, machine: Machine, nested: bool) -> None:
        self._machine = machine
        self._nested = nested  # then whatever else is on the cards belongs to the same grant
        self.obstacles: dict[CardUuid, str] = {}
        self.faults: dict[CardUuid, str] = {}
        self.settling: set[CardUuid] = set()  # obstacles on cards that were booked a moment ago
        self._booked: set[CardUuid] = set()
        self._freed_at: dict[CardUuid, float] = {}

    def look_at(self, cards: Iterable[CardUuid], booked: set[CardUuid]) -> None:
        """The use of a `booked` card is its holders', but it can still be lost or prohibited."""
        now = time.monotonic()
        freed_at = self._freed_at | dict.fromkeys(self._booked - booked, now)
        self._freed_at = {card: at for card, at in freed_at.items() if now - at < SETTLING_SECONDS}
        self._booked = booked
        threshold = None if self._nested else self._machine.settings.outsider_memory
        readings = {card: self._machine.read(card) for card in cards}
        found = {
            card: obstacle(reading, None if card in booked else threshold)
            for card, reading in readings.items()
        }
        self.obstacles = {card: text for card, text in found.items() if text}
        self.faults = {card: reading.fault for card, reading in readings.items() if reading.fault}
        self.settling = self.obstacles.keys() & self._freed_at.keys()

    def any_left(self) -> bool:
        """Whether an obstacle has gone since the last look."""
        before = len(self.obstacles)
        self.look_at(list(self.obstacles), self._booked)
        return len(self.obstacles) < before


def obstacle(reading: Reading, threshold_mib: int | None) -> str | None:
    if reading.fault:
        return f"faulty: {reading.fault}"
    if reading.prohibited:
        return "in the prohibited compute mode"
    if threshold_mib is None or not reading.in_use(threshold_mib):
        return None
    details = [f"pid {pid}" for pid in reading.computing_pids[:3]]
    if reading.used_mib:
        details.append(show_mib(reading.used_mib))
    return f"in use outside taskberth ({', '.join(details)})"

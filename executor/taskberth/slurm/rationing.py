"""How many jobs of each size should be pending, within a run's caps. Pure."""

import math
from collections.abc import Sequence

import msgspec


class Demand(msgspec.Struct, frozen=True):
    tasks: int  # that wait for a job of this size
    pending: int
    gpus: int  # in each job


def ration(demands: Sequence[Demand], room: int, gpu_room: float = math.inf) -> list[int]:
    """Equal shares, with what does not divide going to the earlier demands.

    A cancelled job loses its place in Slurm's queue, so a size keeps up to twice its share for as
    long as no other goes without.
    """
    shares = _fill([0] * len(demands), [d.tasks for d in demands], demands, room, gpu_room)
    pairs = list(zip(demands, shares, strict=True))
    kept = [min(demand.pending, demand.tasks, 2 * share) for demand, share in pairs]
    counts = _fill(kept, shares, demands, room, gpu_room)
    starved = any(share and not count for share, count in zip(shares, counts, strict=True))
    return shares if starved or not _fits(counts, demands, room, gpu_room) else counts


def _fill(
    counts: list[int], most: Sequence[int], demands: Sequence[Demand], room: int, gpu_room: float
) -> list[int]:
    """Add one to each in turn, while there is room."""
    room -= sum(counts)
    gpu_room -= _gpus(counts, demands)
    before = None
    while room != before:
        before = room
        for index, demand in enumerate(demands):
            if room > 0 and counts[index] < most[index] and demand.gpus <= max(gpu_room, 0):
                counts[index] += 1
                room -= 1
                gpu_room -= demand.gpus
    return counts


def _fits(counts: Sequence[int], demands: Sequence[Demand], room: int, gpu_room: float) -> bool:
    return sum(counts) <= room and _gpus(counts, demands) <= gpu_room


def _gpus(counts: Sequence[int], demands: Sequence[Demand]) -> int:
    return sum(count * demand.gpus for count, demand in zip(counts, demands, strict=True))

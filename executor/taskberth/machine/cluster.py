"""A Slurm cluster, as far as a plan needs it: the kinds of node that a job can ask for."""

import math
import re
from collections.abc import Sequence
from functools import cached_property

import msgspec

from taskberth.errors import UsageError, did_you_mean
from taskberth.machine.cards import Card, CardUuid
from taskberth.machine.limits import Limits
from taskberth.machine.machine import Machine
from taskberth.settings.slurm import SlurmType
from taskberth.units import MIB_PER_GIB, counted
lazy from taskberth.machine.slurm_client import ask_slurm

# As in "gpu:l4:2(S:0-1)", or "gpu:2" with no type.
_GPU_GRES = re.compile(r"(?:^|,)(gpu(?::[^:,()]+)??)(?::no_consume)?:(\d+)(?=$|[,(])")
# Where slurm.conf gives no RealMemory, a node claims 1 MiB. Then no task is to shrink.
_UNCOUNTED_MIB = 4096 * MIB_PER_GIB


class Node(msgspec.Struct, frozen=True):
    cpus: int
    memory_mib: int
    gpus: int


class Kind(Card, frozen=True, kw_only=True):
    """Where a job can go. With a GRES it stands for a card, since Slurm tells no more of one."""

    gpu_type: str | None
    gres: str | None
    partition: str
    options: tuple[str, ...]
    nodes: tuple[Node, ...]
    most_seconds: float

    @property
    def own_type(self) -> str:
        return self.gpu_type or "gpu"

    @property
    def label(self) -> str:
        return f"{self.gres or 'cores'} in partition {self.partition}"

    def most_memory_mib(self, gpus: int, cpus: int) -> int | None:
        """For a job that some node fits. None if Slurm does not count the nodes' memory."""
        most = max(n.memory_mib for n in self.nodes if n.gpus >= gpus and n.cpus >= cpus)
        return None if most == _UNCOUNTED_MIB else most


class _Row(msgspec.Struct, frozen=True):
    """Nodes of one partition that are alike."""

    partition: str
    is_default: bool
    most_seconds: float
    cpus: int
    memory_mib: int
    gpus: dict[str, int]  # by GRES; "gpu" counts all


class Cluster(Machine):
    """Asks Slurm once. Raises SlurmError, or UsageError if the settings name what is not there."""

    @cached_property
    def cpu_kind(self) -> Kind:
        return self._kind(None, None, self._main_partition)

    @cached_property
    def gpu_kinds(self) -> list[Kind]:
        """Those in the settings, or with none there, one for each GRES type."""
        listed = self.settings.slurm.types
        pairs: list[tuple[str | None, SlurmType]] = [*listed.items()]
        if not listed:
            for gres in sorted({gres for row in self._rows for gres in row.gpus} - {"gpu"}):
                model = gres.removeprefix("gpu:").replace("_", " ")
                pairs.append(
                    (Card(CardUuid(""), 0, model, None, None).own_type, SlurmType(gres=gres))
                )
            if any(row.gpus.keys() == {"gpu"} for row in self._rows):
                pairs.append((None, SlurmType()))
        return [
            self._kind(name, how.gres, how.partition or self._partition_with(how.gres), how.options)
            for name, how in pairs
        ]

    @cached_property
    def cards(self) -> list[Card]:
        """As many of each kind as one node has."""
        return [kind for kind in self.gpu_kinds for _ in range(most_gpus([kind]))]

    @cached_property
    def limits(self) -> Limits:
        """Those of the largest nodes."""
        nodes = [node for kind in (self.cpu_kind, *self.gpu_kinds) for node in kind.nodes]
        cpus, memory_mib = max(n.cpus for n in nodes), max(n.memory_mib for n in nodes)
        return Limits(cpus, memory_mib, cpus, memory_mib, self.settings.max_gpus)

    def why_not(self, matching: Sequence[Kind]) -> str:
        """Why no node serves a GPU profile whose types these kinds have."""
        if matching:
            return f"no node has more than {counted(most_gpus(matching), 'such card')}"
        if not self.gpu_kinds:
            return "the cluster has no GPU"
        have = ", ".join(dict.fromkeys(kind.own_type for kind in self.gpu_kinds))
        return f"the cluster's types ({have}) do not include it; [slurm.types] can name a stand-in"

    @cached_property
    def _rows(self) -> list[_Row]:
        site = self.settings.slurm
        named = site.partition or any(how.partition for how in site.types.values())
        hidden_too = ["--all"] if named else []
        listing = ask_slurm(
            "sinfo", "--noheader", "--exact", "--format=%P|%l|%c|%m|%G", *hidden_too
        )
        return [row for line in listing.splitlines() if (row := _read_row(line))]

    @cached_property
    def _main_partition(self) -> str:
        default = next((row.partition for row in self._rows if row.is_default), None)
        if not (partition := self.settings.slurm.partition or default):
            raise UsageError("Slurm has no default partition. Set partition under [slurm]")
        return partition

    def _partition_with(self, gres: str) -> str:
        """The main one if it will do, or else the one whose jobs may run longest."""
        if not (rows := [row for row in self._rows if gres in row.gpus]):
            return self._main_partition
        main = self._main_partition.split(",")
        return max(rows, key=lambda row: (row.partition in main, row.most_seconds)).partition

    def _kind(
        self, gpu_type: str | None, gres: str | None, partition: str, options: tuple[str, ...] = ()
    ) -> Kind:
        names, known = partition.split(","), sorted({row.partition for row in self._rows})
        for name in sorted({*names} - {*known}):
            raise UsageError(
                f"Slurm has no partition {name}{did_you_mean(name, known)}; it has "
                f"{', '.join(known)}. Mend [slurm] in the settings"
            )
        rows = [r for r in self._rows if r.partition in names and (not gres or gres in r.gpus)]
        if not rows:
            there = sorted({f"{g} in {row.partition}" for row in self._rows for g in row.gpus})
            raise UsageError(
                f"[slurm.types.{gpu_type}]: no node of partition {partition} has {gres}; Slurm has "
                f"{', '.join(there) or 'no GPU'}. Mend the settings"
            )
        # It enters cache keys. A GRES with no type says nothing by itself.
        model = " ".join(["Slurm", gres or "", *((partition, *options) if gres == "gpu" else ())])
        return Kind(
            uuid=CardUuid(model),
            index=0,
            model=model,
            memory_mib=None,
            capability=None,
            gpu_type=gpu_type,
            gres=gres,
            partition=partition,
            options=options,
            nodes=tuple(Node(r.cpus, r.memory_mib, r.gpus.get(gres or "", 0)) for r in rows),
            most_seconds=max(row.most_seconds for row in rows),
        )


def most_gpus(kinds: Sequence[Kind]) -> int:
    """On one node."""
    return max(node.gpus for kind in kinds for node in kind.nodes)


def slurm_seconds(text: str) -> float:
    """Of "1-02:03:04", "2:03:04" or "3:04". Words such as "infinite" are no limit."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60.0 + seconds


def _read_row(line: str) -> _Row | None:
    """None for a partition with no nodes, and for what a site's wrapper prints."""
    if not (found := re.fullmatch(r"(\S+?)(\*?)\|(.*?)\|([1-9]\d*)\+?\|(\d+)\+?\|(.*)", line)):
        return None
    partition, star, time, cpus, memory, gres = found.groups()
    gpus: dict[str, int] = {}
    for name, count in _GPU_GRES.findall(gres):
        for key in {name, "gpu"}:
            gpus[key] = gpus.get(key, 0) + int(count)
    memory_mib = int(memory) if int(memory) > 1 else _UNCOUNTED_MIB
    return _Row(partition, bool(star), slurm_seconds(time), int(cpus), memory_mib, gpus)

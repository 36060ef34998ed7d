"""taskberth gpus"""

import sys
from argparse import ArgumentParser, Namespace

import msgspec

from taskberth.capacity.status import read_status
from taskberth.cli import options
from taskberth.cli.output import print_json, print_table
from taskberth.errors import LedgerError
from taskberth.machine.cluster import Cluster, most_gpus
from taskberth.machine.machine import Machine
from taskberth.profiles.accelerators import ACCELERATORS
from taskberth.runs.wording import printable
from taskberth.units import show_mib


class Described(msgspec.Struct, frozen=True, kw_only=True):
    index: int
    uuid: str
    model: str
    memory_mib: int | None
    compute_capability: str | None
    serves: tuple[str, ...]
    can_stand_in_for: tuple[str, ...]
    state: str


class ClusterType(msgspec.Struct, frozen=True):
    serves: str
    gres: str | None
    partition: str
    most_per_node: int


def configure(parser: ArgumentParser) -> None:
    options.add_json(parser)
    options.add_settings(parser, ["scheduler"])


def main(arguments: Namespace) -> int:
    settings = options.load_settings(arguments)
    if settings.scheduler == "slurm":
        _show_cluster(Cluster(settings), arguments.json)
        return 0
    machine = Machine(settings)
    cards = _describe(machine)
    if arguments.json:
        print_json({"cards": cards, "faults": machine.faults})
    elif cards:
        print_table(
            ["gpu", "model", "memory", "serves", "can stand in for", "uuid", "state"],
            [
                (
                    card.index,
                    card.model,
                    show_mib(card.memory_mib) if card.memory_mib else "unknown",
                    ", ".join(card.serves),
                    ", ".join(card.can_stand_in_for) or "-",
                    card.uuid,
                    card.state,
                )
                for card in cards
            ],
        )
    elif not machine.faults:
        print(f"No cards: {machine.why_no_cards}. Tasks will run their CPU profiles.")
    for fault in machine.faults:
        print(f"taskberth: {fault}. Check it with nvidia-smi", file=sys.stderr)
    return 1 if machine.faults else 0


def _show_cluster(cluster: Cluster, as_json: bool) -> None:
    types = [
        ClusterType(kind.gpu_type or "any", kind.gres, kind.partition, most_gpus([kind]))
        for kind in cluster.gpu_kinds
    ]
    if as_json:
        print_json({"types": types})
    elif types:
        rows = [msgspec.structs.astuple(each) for each in types]
        print_table(["serves", "gres", "partition", "most on a node"], rows)
    else:
        print("No cards: the cluster has no GPU. Tasks will run their CPU profiles.")


def _describe(machine: Machine) -> list[Described]:
    if not machine.cards:
        return []
    states, serving = _states(machine), machine.serving
    return [
        Described(
            index=card.index,
            uuid=card.uuid,
            model=card.model,
            memory_mib=card.memory_mib,
            compute_capability=".".join(map(str, card.capability or ())) or None,
            serves=serving.types(card),
            can_stand_in_for=tuple(
                name
                for name in ACCELERATORS
                if name not in serving.types(card) and serving.can_stand_in(card, name)
            ),
            state=states.get(card.uuid, "free"),
        )
        for card in machine.cards
    ]


def _states(machine: Machine) -> dict[str, str]:
    """Of the cards that are not free."""
    try:
        status = read_status(machine)
    except LedgerError as error:
        print("taskberth:", printable(str(error)), file=sys.stderr)
        return {card.uuid: "unknown" for card in machine.cards}
    users: dict[str, set[str]] = {}
    for holder in status.holders:
        for card in holder.cards:
            users.setdefault(card, set()).add(holder.user)
    held = {card: f"held by {', '.join(sorted(names))}" for card, names in users.items()}
    return held | {outsider.card: outsider.reason for outsider in status.outsiders}

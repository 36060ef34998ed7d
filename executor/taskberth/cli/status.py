"""taskberth status"""

import sys
import time
from argparse import ArgumentParser, Namespace

import msgspec

from taskberth.capacity.status import Status, Who, read_status
from taskberth.cli import options
from taskberth.cli.output import print_json, print_table
from taskberth.errors import GpuFault
from taskberth.machine.machine import Machine
from taskberth.profiles.profile import show_size
from taskberth.runs.wording import printable
from taskberth.units import show_mib, show_seconds

_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--watch", action="store_true", help="show it every second, until Ctrl-C")
    options.add_json(parser)
    options.add_settings(parser)


def main(arguments: Namespace) -> int:
    machine = Machine(options.load_settings(arguments))
    if machine.settings.scheduler == "slurm":
        print("taskberth: this is the local ledger; `squeue --me` lists jobs", file=sys.stderr)
    try:
        labels: dict[str, str] = {card.uuid: card.label for card in machine.cards}
    except GpuFault:
        labels = {}  # the status names the fault
    while True:
        status = read_status(machine)
        if arguments.json and arguments.watch:
            print(msgspec.json.encode(status).decode())  # a line each time, for a program to follow
        elif arguments.json:
            print_json(status)
        else:
            if arguments.watch and sys.stdout.isatty():
                sys.stdout.write(_CLEAR_SCREEN)
            _print(status, labels)
        if not arguments.watch:
            return 0
        sys.stdout.flush()
        time.sleep(1)


def _print(status: Status, labels: dict[str, str]) -> None:
    print(f"Ledger {printable(status.ledger)}: {len(status.holders)} holding, ", end="")
    print(f"{sum(waiter.tasks for waiter in status.waiters)} waiting")
    holders = []
    for holder in status.holders:
        cards = ", ".join(labels.get(card, card) for card in holder.cards) or "-"
        share = f", {show_mib(holder.gpu_share_mib)} of each" if holder.gpu_share_mib else ""
        holders.append((*_who(holder), show_size(holder.cpus, holder.memory_mib), cards + share))
    waiters = [
        (*_who(waiter), waiter.tasks, waiter.priority, " or ".join(waiter.profiles), waiter.reason)
        for waiter in status.waiters
    ]
    outsiders = [(labels.get(out.card, out.card), out.reason) for out in status.outsiders]
    who = ["user", "run", "pid", "for"]
    for headings, rows in (
        (["holder", *who, "size", "cards"], holders),
        (["waiter", *who, "tasks", "priority", "accepts", "reason"], waiters),
        (["card", "not available, as it is"], outsiders),
    ):
        if rows:
            print()
            print_table(headings, rows)
    for problem in status.problems:
        print("warning:", printable(problem))


def _who(who: Who) -> tuple[object, ...]:
    run = who.run if who.state == "running" else f"{who.run} ({who.state})"
    return who.task, who.user, run, who.pid, show_seconds(who.seconds)

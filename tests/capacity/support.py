"""Pretended machines, for tests that run in the test's own process, and users' commands."""

import fcntl
import json
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from taskberth.capacity.entry import Entry, Holding
from taskberth.capacity.fallback import wait_for_grant
from taskberth.capacity.ledger import Ledger
from taskberth.capacity.plan import make_plan
from taskberth.capacity.remains import boot_id
from taskberth.capacity.tickets import Ticket
from taskberth.machine.cards import Card
from taskberth.machine.limits import Limits
from taskberth.machine.machine import Machine
from taskberth.machine.nvml import Reading
from taskberth.profiles.profile import Profile
from taskberth.settings import Settings
from tests.rig.gpus import MODELS
from tests.rig.waiting import wait_until

GIB = 1024
USERS = 61001, 61002, 61003
LIMITS = Limits(8, 64 * GIB, 8, 64 * GIB)


class PretendedNvml:
    """Cards named GPU-0, GPU-1 and so on. A test sets their `readings`."""

    cuda_version = (12, 4)

    def __init__(self, *models):
        self.cards = [Card(f"GPU-{n}", n, *MODELS[model]) for n, model in enumerate(models)]
        self.faults, self.readings = {}, {}

    def read(self, uuid):
        return self.readings.get(uuid, Reading(used_mib=0))

    def distances(self, cards):
        return {}


def machine_with(nvml, **settings):
    machine = Machine(Settings(**{"max_cpus": 8, "max_memory": 64 * GIB, **settings}))
    machine.nvml = nvml
    return machine


def gpu(kind="any", count=1, *, gib=1, cpus=1, wait=None, **fields):
    return Profile(
        gpu_type=kind, gpu_count=count, cpus=cpus, memory_mib=gib * GIB, wait_seconds=wait, **fields
    )


def cpu(cpus=1, gib=1):
    return Profile(cpus=cpus, memory_mib=gib * GIB)


class Participant:
    """A run's side of the ledger."""

    def __init__(self, name, machine, stop_containers):
        self.machine, self.warnings, self.events = machine, [], []
        self.ledger = Ledger(name, name, machine, stop_containers, self.warnings.append)
        self._threads = ThreadPoolExecutor(64)

    def ask(self, *profiles, share=None):
        """A ticket that accepts all of the profiles from the start."""
        ticket = Ticket("task", time.monotonic(), ())
        self.ledger.ask(ticket, make_plan(profiles, self.machine, share).steps)
        return ticket

    def take(self, *profiles, share=None):
        return granted(self.ask(*profiles, share=share))

    def fall_back(self, *profiles, ready_at=None):
        """The future grant of a task that waits for each profile in turn, once it is in line."""
        task = f"task-{time.monotonic_ns()}"
        plan, ready_at = make_plan(profiles, self.machine), ready_at or time.monotonic()
        future = self._threads.submit(
            wait_for_grant, self.ledger, plan, task, ready_at, self.events.append
        )
        wait_until(lambda: future.done() or task in self._waiting_tasks())
        return future

    def _waiting_tasks(self):
        with self.ledger.mutex:
            return [ticket.task for line in self.ledger.lines for ticket in line.tickets]

    def close(self):
        self.ledger.close()
        self._threads.shutdown()


def granted(ticket):
    wait_until(lambda: ticket.grant or ticket.error, what="a grant")
    assert ticket.error is None
    return ticket.grant


def entry_line(body):
    return b"%08x %s\n" % (zlib.crc32(body), body)


def write_entry(folder: Path, run, *cards, **fields):
    """What a killed run leaves behind."""
    holdings = (Holding("old", 0.0, 1, GIB, cards),)
    defaults = {"boot": boot_id(), "limits": LIMITS, "holdings": holdings}
    entry = Entry(run=run, name=run, **defaults | fields)
    folder.mkdir(exist_ok=True)
    (path := folder / f"{run}.run").write_bytes(entry_line(msgspec.json.encode(entry)))
    return path


def keep_alive(path):
    """Lock an entry as its run would, until the returned file is closed."""
    file = path.open()
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def start_holding(lab, name, *flags, **options):
    """`exec` of a command that prints its cards, and runs until `let_go`."""
    script = (
        'echo "got ${NVIDIA_VISIBLE_DEVICES:-$CUDA_VISIBLE_DEVICES}."; '
        f"until [ -e {name}.done ]; do sleep 0.05; done"
    )
    return lab.start("taskberth", "exec", *flags, "--", "sh", "-c", script, **options)


def hold(lab, name, *flags, **options):
    process = start_holding(lab, name, *flags, **options)
    process.wait_for_stdout("got")
    return process


def queue_up(lab, name, *flags, **options):
    process = start_holding(lab, name, *flags, **options)
    process.wait_for_stderr("waits for")
    return process


def cards_held(process):
    process.wait_for_stdout(".\n")
    return process.stdout.removeprefix("got ").removesuffix(".\n")


def refusal(lab, *flags, code=75, **options):
    """What an `exec` that does not get to run says."""
    result = lab.run("taskberth", "exec", *flags, "--", "echo", "ran", check=False, **options)
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def let_go(lab, name):
    (lab.work / f"{name}.done").touch()


def landing(lab, *flags, **options):
    """The cards that one `exec` gets."""
    command = "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"
    return lab.run("taskberth", "exec", *flags, "--", *command, **options).stdout.strip()


def status(lab, **options):
    return json.loads(lab.run("taskberth", "status", "--json", **options).stdout)

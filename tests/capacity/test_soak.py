"""Processes of three users compete for four cards, while some of them are killed.

The tasks' own log is the evidence. TASKBERTH_TEST_SOAK=full runs it at full size.
"""

import itertools
import os
import random
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.capacity.support import USERS, landing, status
from tests.rig.waiting import wait_until

WORKER = Path(__file__).with_name("soak_worker.py")
IS_FULL = os.environ.get("TASKBERTH_TEST_SOAK") == "full"
PROCESSES, LEASES, KILLS = (16, 5000, 50) if IS_FULL else (6, 300, 6)
SEED = int(os.environ.get("TASKBERTH_TEST_SOAK_SEED", "1"))
# A run with two tasks in line waits for two turns of all the others. The rest is slack.
MOST_OVERTAKEN = 10 * PROCESSES


def double_bookings(log):
    """Leases that were still using a card after the next one had begun to."""
    order, found = {}, set()
    for _, lease, cards in (line for line in log if line[0] == "uses"):
        for card in cards.split(","):
            leases = order.setdefault(card, {})
            leases.setdefault(lease, len(leases))
            if leases[lease] != len(leases) - 1:
                found.add((card, lease))
    return found


def most_overtaken(log):
    """The most grants that went to others after a task had said that it waits."""
    grants, waiting_since, most = 0, {}, 0
    for verb, worker, call in log:
        if verb == "waits":
            waiting_since.setdefault((worker, call), grants)
        elif verb == "gets":
            most = max(most, grants - min(waiting_since.values(), default=grants))
            waiting_since.pop((worker, call), None)
            grants += 1
        elif verb == "killed":
            waiting_since = {key: at for key, at in waiting_since.items() if key[0] != worker}
    return most


def test_the_checks_can_fail():
    in_turn = [("uses", "x", "a,b"), ("uses", "x", "a,b"), ("uses", "y", "b")]
    assert not double_bookings(in_turn)
    assert double_bookings([*in_turn, ("uses", "x", "a,b")]) == {("b", "x")}
    assert most_overtaken([("waits", "x", "t"), *[("gets", "y", "t")] * 9, ("gets", "x", "t")]) == 9


@pytest.mark.timeout(1800 if IS_FULL else 180)
def test_soak(lab, gpus):
    cards = gpus.install(*["L4"] * 4)
    lab.env["TASKBERTH_MAX_MEMORY"] = "64GiB"
    (log_file := lab.write("log", "")).chmod(0o666)
    chance, numbers = random.Random(SEED), itertools.count()

    def start(slot):
        name, kind = f"worker{next(numbers)}", ("workflow", "commands")[slot % 2]
        user = USERS[slot % len(USERS)]
        return name, lab.start(sys.executable, WORKER, name, kind, chance.random(), user=user)

    def wait_for_leases(count):
        def reached():
            for _, process in workers:
                assert process.running, process.stderr
            return log_file.read_bytes().count(b"gets ") >= count

        wait_until(reached, timeout=170, what=f"{count} leases")

    workers = [start(slot) for slot in range(PROCESSES)]
    for count in sorted(chance.sample(range(1, LEASES), KILLS)):
        wait_for_leases(count)
        name, victim = workers[slot := chance.randrange(PROCESSES)]
        os.kill(victim.pid, signal.SIGKILL)
        assert victim.finish(check=False).returncode == -signal.SIGKILL
        with log_file.open("a") as appending:
            appending.write(f"killed {name} -\n")
        workers[slot] = start(slot)
    wait_for_leases(LEASES)
    lab.write("stop", "")
    for _, process in workers:
        process.finish()

    log = [line.split() for line in log_file.read_text().splitlines()]
    held = {lease: held.split(",") for verb, lease, held in log if verb == "uses"}
    sizes = Counter(map(len, held.values()))
    print(f"leases by cards: {dict(sizes)}; most overtaken: {most_overtaken(log)}")
    assert {card for uuids in held.values() for card in uuids} == {card.uuid for card in cards}
    assert set(sizes) == {1, 2, 4}
    assert not double_bookings(log)
    assert 0 < most_overtaken(log) <= MOST_OVERTAKEN
    wait_until(lambda: not status(lab)["holders"], what="the last watchdog")
    for user in USERS:  # each clears away its own dead entries
        assert landing(lab, "--gpu", "any:4", "--wait", "0s", user=user).count("GPU-") == 4
    assert not list(lab.ledger_dir.glob("*.run"))

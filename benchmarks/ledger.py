"""What sharing the machine costs. The card is the tests' NVML double."""

import itertools
import statistics
import sys
import time

import psutil

from benchmarks.bench import Row, medians
from tests.rig.waiting import wait_until

# Holds the card for long enough that the others are waiting, and prints when it had it.
TAKE_TURNS = """
import sys, time, taskberth
for _ in range(int(sys.argv[1])):
    with taskberth.reserve(taskberth.Request(gpus=["any"]), listener=lambda event: None):
        got = time.monotonic()
        time.sleep(0.05)
        gave = time.monotonic()
    print(got, gave, flush=True)
"""
_WATCH_SECONDS = 125  # one round of the waiters' slowest poll


def handover(bench):
    bench.gpus.install("L4")
    takers = [bench.lab.start(sys.executable, "-c", TAKE_TURNS, "40") for _ in range(3)]
    lines = [line.split() for taker in takers for line in taker.finish().stdout.splitlines()]
    turns = sorted((float(got), float(gave)) for got, gave in lines)
    gap = statistics.median(got - gave for (_, gave), (got, _) in itertools.pairwise(turns))
    yield Row(
        "A freed card reaches another process", gap * 1000, "the target", 20, "ms", least_ratio=1
    )


def start_up(bench):
    bench.gpus.install("L4")
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "exec -- true": ["taskberth", "exec", "--", "true"],
        "exec --gpu any -- true": ["taskberth", "exec", "--gpu", "any", "--", "true"],
        "gpus": ["taskberth", "gpus"],
        "status": ["taskberth", "status"],
        "--help": ["taskberth", "--help"],
    }
    seconds = medians({name: lambda c=c: bench.run(*c).seconds for name, c in commands.items()}, 41)
    bare = seconds.pop("python -c pass")
    for name, ours in seconds.items():
        target = None if "--gpu" in name else 1
        yield Row(
            f"taskberth {name}", ours * 1000, "10 × python -c pass", bare * 10_000, "ms", target
        )


def idle_waiters(bench):
    lab = bench.lab
    bench.gpus.install("L4")
    lab.start(
        "taskberth", "exec", "--gpu", "any", "--", "sh", "-c", "echo held; sleep 900"
    ).wait_for_stdout("held")
    waiters = [lab.start("taskberth", "exec", "--gpu", "any", "--", "true") for _ in range(100)]
    wait_until(lambda: all("waits for" in waiter.stderr for waiter in waiters), timeout=120)
    before = _cpu_seconds(waiters)
    time.sleep(_WATCH_SECONDS)
    share = (_cpu_seconds(waiters) - before) / _WATCH_SECONDS
    yield Row(
        "100 waiting processes, share of a core", share * 100, "the target", 5, "%", least_ratio=1
    )


BENCHMARKS = [handover, start_up, idle_waiters]


def _cpu_seconds(processes):
    """From the scheduler's own count, as a tick is longer than any of these wake-ups."""
    nanoseconds = 0
    for process in processes:
        for thread in psutil.Process(process.pid).threads():
            with open(f"/proc/{process.pid}/task/{thread.id}/schedstat") as counts:
                nanoseconds += int(counts.read().split()[0])
    return nanoseconds / 1e9

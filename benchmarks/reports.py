"""What measuring costs a run, and how quickly its record is read and shown."""

import statistics
import sys
import time

from benchmarks.bench import WORKLOADS, Row, medians
from tests.reports.made_up import pipeline
from tests.rig.browser import open_browser

# Whole runs differ by more than 2% from one to the next, so two sets of them cannot show it.
# This runs taskberth with a stopwatch on all that measuring does, and counts all of that as delay:
# loading it, its part in each task's thread, its own thread, and the engine's answers in full.
TIMED = """
import atexit, contextlib, sys, time
import taskberth.machine.machine, taskberth.runs.events, taskberth.runtimes.base
spent, began = [], time.thread_time()
from taskberth.usage.sampler import Sampler
spent.append(time.thread_time() - began)
from taskberth.cli.main import main
from taskberth.runtimes.docker.container import Container

def timed(function, clock):
    def call(*arguments):
        began = clock()
        try:
            return function(*arguments)
        finally:
            spent.append(clock() - began)
    return call

@contextlib.contextmanager
def measuring(*arguments, inner=Sampler.measuring, **options):
    manager = inner(*arguments, **options)
    yield timed(manager.__enter__, time.thread_time)()
    timed(manager.__exit__, time.thread_time)(None, None, None)

Sampler.measuring = measuring
Sampler._work = timed(Sampler._work, time.thread_time)
Container.footprint = timed(Container.footprint, time.perf_counter)
atexit.register(lambda: time.sleep(0.3) or print("measuring took", sum(spent), file=sys.stderr))
sys.exit(main())
"""
_LINGERS_SECONDS = 0.3  # for the sampler's thread to end, and add its time


def sampling(bench):
    image = bench.lab.docker.image
    scatter = ["run", WORKLOADS / "scatter.wdl", f"image={image}", "n=40"]
    for what, words, rounds in (
        ("40 short WDL tasks", scatter, 5),
        ("one task of 10 s", ["exec", "--image", image, "sleep", "10"], 1),
    ):
        runs = [bench.run(sys.executable, "-c", TIMED, *words) for _ in range(rounds)]
        spent = statistics.median(float(run.stderr.split()[-1]) for run in runs)
        whole = statistics.median(run.seconds for run in runs) - _LINGERS_SECONDS
        yield Row(f"Sampling, in {what}", spent, "the whole run", whole, least_ratio=50)


def page(bench):
    for calls in (5, 5000):
        path = bench.lab.work / f"{calls}.html"
        bench.run("taskberth", "report", pipeline(calls).write(bench.lab.work), "-o", path)
        seconds = statistics.median(_opening(path) for _ in range(3))
        yield Row(f"Opening the page of {calls:,} calls", seconds, "the limit", 3, least_ratio=1)


def _opening(path):
    """In a new browser, so that no script is compiled already."""
    with open_browser() as browser:
        time.sleep(1.5)  # it goes on starting after its first answers
        began = time.perf_counter()
        browser.open(path)
        if browser.problems:
            raise RuntimeError(f"the page failed: {browser.problems}")
        return time.perf_counter() - began


def reading(bench):
    def timed(*words):
        return lambda: bench.run("taskberth", *words).seconds

    commands = ["runs list", "runs show", "report", "report --csv", "report --since 30d"]
    for what, sizes in (("a run of 5", [5]), ("1,000 runs, 10 of 5,000", [5] * 990 + [5000] * 10)):
        for number, calls in enumerate(sizes):
            pipeline(calls, time.time() - 86400 + number).write(bench.lab.state_dir())
        seconds = medians({c: timed(*c.split()) for c in ["status", *commands]}, rounds=3)
        for command in commands:
            yield Row(f"{command}, {what}", seconds[command], "status", seconds["status"])


BENCHMARKS = [sampling, page, reading]

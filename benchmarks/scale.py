"""From 1,000 tasks to 10,000, on the host runtime: first with an empty cache, then all hits."""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from benchmarks.bench import WORKLOADS, Row
from tests.rig.nextflow import fetch

# One task gives the start-up time, which is taken off. The 1,000 run on both sides of the 10,000,
# as a machine's speed may drift meanwhile.
_SIZES = 1, 1_000, 10_000, 1_000
_MOST_GROWTH, _MOST_MIB = 1.3, 500e6 / 2**20
_LOOK_SECONDS = 0.25


@dataclass
class _Cost:
    seconds: float = 0
    mib: float = 0
    server_mib: float = 0  # for Nextflow, the run's process becomes the JVM, and this is ours
    threads: int = 0
    files: int = 0


def wdl(bench):
    yield from _scale(bench, "WDL", lambda n: [WORKLOADS / "scatter.wdl", "image=unused", f"n={n}"])


def cwl(bench):
    def work(tasks):
        inputs = bench.lab.write("numbers.json", json.dumps({"numbers": list(range(tasks))}))
        return [WORKLOADS / "scatter.cwl", "-i", inputs]

    yield from _scale(bench, "CWL", work)


def nextflow(bench):
    bench.lab.env |= fetch().env
    yield from _scale(bench, "Nextflow", lambda n: [WORKLOADS / "scatter.nf", f"tasks={n}"])


BENCHMARKS = [wdl, cwl, nextflow]


def _scale(bench, language, work):
    tools = bench.lab.write("tools.txt", "any")
    flags = "--runtime=host", f"--environment={tools}", "--cache-behavior=always"
    _watch(bench, [*work(1), "--runtime=host"], "1 task ran")  # fills what is kept between runs
    cold, warm = [], []
    for tasks in _SIZES:
        command = [*work(tasks), *flags, f"--cache={bench.new_folder()}"]
        cold.append(_watch(bench, command, f" {tasks} task"))
        warm.append(_watch(bench, command, f" {tasks} hit"))
    for heat, (start, few, many, few_again) in {"cold": cold, "warm": warm}.items():
        what = f"10,000 {language} tasks, {heat}"
        few_ms = (few.seconds + few_again.seconds) / 2 - start.seconds
        many_ms = (many.seconds - start.seconds) / 10
        yield Row(f"{what}: each", many_ms, "of 1,000", few_ms, "ms", 1 / _MOST_GROWTH)
        yield Row(f"{what}: memory", many.mib + many.server_mib, "500 MB", _MOST_MIB, "MiB", 1)
        if many.server_mib:
            yield Row(f"{what}: our server's part", many.server_mib, "the JVM's", many.mib, "MiB")
        yield Row(f"{what}: threads", many.threads, "of 1,000", few.threads, "", 0.5)
        yield Row(f"{what}: open files", many.files, "of 1,000", few.files, "", 0.5)


def _watch(bench, command, expected):
    cost, folder, began = _Cost(), bench.new_folder(), time.perf_counter()
    run = bench.lab.start("taskberth", "run", *command, "--dir", folder)
    process = psutil.Process(run.pid)
    while run.running:
        with suppress(psutil.Error, OSError):
            cost.threads = max(cost.threads, process.num_threads())
            cost.files = max(cost.files, process.num_fds())
            cost.mib = max(cost.mib, _peak_mib(process))
            for child in process.children():
                if process.name() == "java" and child.name().startswith("python"):
                    cost.server_mib = max(cost.server_mib, _peak_mib(child))
        time.sleep(min(_LOOK_SECONDS, (time.perf_counter() - began) / 50))
    cost.seconds = time.perf_counter() - began
    if expected not in (said := run.finish().stderr).replace(",", ""):
        raise RuntimeError(f"expected {expected!r} in:\n{said[-3000:]}")
    shutil.rmtree(folder)
    return cost


def _peak_mib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return (
            max((int(line.split()[1]) for line in status if line[:6] == "VmHWM:"), default=0) / 1024
        )

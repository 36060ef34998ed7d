"""What every benchmark works with: a scratch user, a stopwatch, and the rows that it reports."""

import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

WORKLOADS = Path(__file__).with_name("workloads")

_ROUNDS = 5
_SECONDS_PER_CONTENDER = 25  # a slow peer gets fewer rounds


@dataclass
class Row:
    what: str
    ours: float
    peer: str
    theirs: float
    unit: str = "s"
    least_ratio: float | None = None  # the target for theirs / ours

    @property
    def missed(self):
        return self.least_ratio is not None and self.theirs < self.least_ratio * self.ours

    def __str__(self):
        ratio = f"{self.theirs / self.ours:.2f}×" if self.ours else "-"
        target = (
            f"{self.least_ratio:.3g}× {'MISSED' if self.missed else 'met'}"
            if self.least_ratio
            else ""
        )
        ours, theirs = (f"{value:.3g} {self.unit}" for value in (self.ours, self.theirs))
        return (
            f"{self.what:52} {ours:>10}  {self.peer:32} {theirs:>10} {ratio:>8}  {target}".rstrip()
        )


@dataclass
class Usage:
    seconds: float
    peak_mib: float
    disk_read_mib: float
    stderr: str


class Bench:
    def __init__(self, lab, gpus, nvml_library):
        self.lab, self.gpus, self.nvml_library = lab, gpus, nvml_library
        self._folders = 0

    def new_folder(self):
        self._folders += 1
        return str(self.lab.work / f"run{self._folders}")

    def run(self, *command, env=None):
        """The whole process, from its start to its exit. Raises if it fails."""
        variables = {**self.lab.environment(), **{k: str(v) for k, v in (env or {}).items()}}
        with open(self.lab.root / "stderr", "w+") as stderr:
            began = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.lab.work,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            process.returncode = os.waitstatus_to_exitcode(status)
            stderr.seek(0)
            said = stderr.read()
        if process.returncode:
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{said[-3000:]}")
        return Usage(seconds, usage.ru_maxrss / 1024, usage.ru_inblock / 2048, said)


def medians(contenders, rounds=_ROUNDS):
    """Call each function in turn, round after round, so that drift falls on all alike."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            if sum(samples[name]) < _SECONDS_PER_CONTENDER:
                samples[name].append(measure())
    return {name: statistics.median(values) for name, values in samples.items()}


def expect(usage, text, times=1):
    """A timing counts only if the run did what it was meant to."""
    if usage.stderr.count(text) != times:
        raise RuntimeError(f"expected {text!r} {times} times in:\n{usage.stderr[-3000:]}")
    return usage

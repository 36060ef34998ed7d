"""How often a run asks Slurm's controller for news, on the tests' own cluster."""

import time

from benchmarks.bench import Row
from tests.rig.slurm import Slurm

WORKFLOW = """version 1.1
task nap {
  input { Int seconds }
  command <<< sleep ~{seconds} >>>
}
workflow naps {
  input { Int tasks  Int seconds }
  scatter (i in range(tasks)) { call nap { input: seconds = seconds } }
}
"""


def polls(bench):
    """The ten tasks last a minute, so that both runs are watched for at least that long."""
    with Slurm(bench.nvml_library) as cluster:
        log = cluster.serve(bench.lab)
        few, many = (_most_in_a_minute(bench, log, *work) for work in ((10, 65), (1000, 0)))
    yield Row("Most polls in a minute, 1,000 Slurm tasks", many, "10 tasks", few, "polls", 1)


BENCHMARKS = [polls]


def _most_in_a_minute(bench, log, tasks, seconds):
    log.write_text("")
    work = bench.lab.write("naps.wdl", WORKFLOW), f"tasks={tasks}", f"seconds={seconds}"
    run = bench.lab.start("taskberth", "run", *work, "--scheduler=slurm", "--runtime=host")
    polled_at = []
    with log.open() as commands:
        while run.running:
            polled_at += [time.monotonic() for line in commands if line.startswith("squeue")]
            time.sleep(0.1)
    if f"{tasks} tasks ran" not in run.finish().stderr.replace(",", ""):
        raise RuntimeError(f"not all tasks ran:\n{run.stderr[-3000:]}")
    return max(sum(0 <= later - at < 60 for later in polled_at) for at in polled_at)

"""What each executor adds to short Nextflow tasks on Docker."""

from pathlib import Path

from benchmarks.bench import WORKLOADS, Row, medians
from tests.rig.images import TINY
from tests.rig.nextflow import fetch

_TASKS = 200
_ROUNDS = 3


def scatter(bench):
    env = fetch().env

    def run(tasks, *command):
        folder = bench.new_folder()
        seconds = bench.run(*command, folder, env=env).seconds
        if (made := len(list(Path(folder).rglob("square.txt")))) != tasks:
            raise RuntimeError(f"{command} made {made} of {tasks} files")
        return seconds

    workload = WORKLOADS / "scatter.nf"
    local = "nextflow", "run", workload, "-ansi-log", "false", f"--tasks={_TASKS}"
    local += "-with-docker", TINY
    run(1, "taskberth", "run", workload, "tasks=1", "--dir")  # compiles the plugin
    contenders = {
        "ours": lambda: run(_TASKS, "taskberth", "run", workload, f"tasks={_TASKS}", "--dir"),
        "theirs": lambda: run(_TASKS, *local, "-work-dir"),
    }
    ours, theirs = medians(contenders, _ROUNDS).values()
    what = f"{_TASKS} short Nextflow tasks, taskberth run"
    yield Row(what, ours, "nextflow run -with-docker", theirs, least_ratio=2)


BENCHMARKS = [scatter]

"""What each runner adds to short CWL steps on Docker."""

import json

from benchmarks.bench import WORKLOADS, Row, expect, medians

_STEPS = 40
_COLD_ROUNDS = 3  # as cwltool sleeps a second for each step


def scatter(bench):
    run = _scatter_runner(bench)
    contenders = {
        "ours": lambda: expect(run("taskberth-cwl"), f"{_STEPS} tasks ran").seconds,
        "theirs": lambda: run("cwltool", "--parallel").seconds,
    }
    contenders["ours"]()  # writes its bytecode and its compiled schemas
    ours, theirs = medians(contenders, _COLD_ROUNDS).values()
    what = f"{_STEPS} short CWL steps, taskberth-cwl"
    yield Row(what, ours, "cwltool --parallel", theirs, least_ratio=5)


def warm_rerun(bench):
    run = _scatter_runner(bench)
    ours = "taskberth-cwl", f"--cachedir={bench.new_folder()}"
    theirs = "cwltool", f"--cachedir={bench.new_folder()}"
    run(*ours)
    run(*theirs, "--parallel")

    def cwltool(*flags):
        return lambda: expect(run(*theirs, *flags), "Using cached output", _STEPS).seconds

    seconds = medians(
        {
            "ours": lambda: expect(run(*ours), f"{_STEPS} hits").seconds,
            "cwltool --cachedir": cwltool(),
            "cwltool --cachedir --parallel": cwltool("--parallel"),
        }
    )
    our_seconds = seconds.pop("ours")
    for peer, their_seconds in seconds.items():
        what = f"{_STEPS} CWL cache hits, taskberth-cwl"
        yield Row(what, our_seconds, peer, their_seconds, least_ratio=1)


BENCHMARKS = [scatter, warm_rerun]


def _scatter_runner(bench):
    inputs = bench.lab.write("numbers.json", json.dumps({"numbers": list(range(_STEPS))}))
    work = WORKLOADS / "scatter.cwl", inputs
    return lambda *command: bench.run(*command, "--outdir", bench.new_folder(), *work)

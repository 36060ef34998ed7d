"""What each runner adds to short CWL steps on Podman and on Apptainer, with no root."""

import json
import os
import sys

from benchmarks.bench import WORKLOADS, Row, expect, medians
from taskberth.runtimes.apptainer.program import Program
from tests.rig.engines import ENGINES
from tests.rig.missing import RigUnavailable
from tests.rig.user import as_user

_STEPS = 40
_ROUNDS = 3  # as cwltool sleeps a second for each step


def podman(bench):
    def alone(engine):
        return ["podman", "run", "--rm", "--network=none", bench.lab.docker.image, "true"]

    yield from _compare(bench, "rootless podman", "--podman", alone, lambda engine: {})


def apptainer(bench):
    def alone(engine):
        sif = engine.sif(bench.lab.docker.image)
        return ["apptainer", "exec", "--containall", sif, "true"]

    def for_cwltool(engine):
        """It calls `singularity`, and finds the converted image by a name of its own."""
        (engine.programs / "singularity").symlink_to(engine.programs / "apptainer")
        (engine.home / "lab_s_tiny:1.sif").symlink_to(engine.sif(bench.lab.docker.image))
        return {"CWL_SINGULARITY_CACHE": engine.home}

    yield from _compare(bench, "apptainer", "--singularity", alone, for_cwltool)


BENCHMARKS = [podman, apptainer]


def _compare(bench, rig, flag, alone, for_cwltool):
    """The target is twice cwltool's speed or, failing that, 1.3 times the runtime's own time."""
    lab = bench.lab
    inputs = lab.write("numbers.json", json.dumps({"numbers": list(range(_STEPS))}))
    try:
        engine = ENGINES[rig](lab.docker).__enter__()
    except RigUnavailable as reason:
        print(f"Skipped: {reason}", file=sys.stderr)
        return
    try:
        engine.serve(lab)
        enter = *engine.sandbox.enter(lab.work), *as_user(engine.user)
        peer_env = for_cwltool(engine)
        if engine.name == "apptainer":
            lab.env["PATH"] = f"{os.path.dirname(sys.executable)}:{Program().env['PATH']}"

        def run(*program, env=None):
            work = "--outdir", bench.new_folder(), WORKLOADS / "scatter.cwl", inputs
            return bench.run(*enter, *program, flag, *work, env=env)

        def floor():
            cores = len(os.sched_getaffinity(0))
            script = f'seq {_STEPS} | xargs -P {cores} -n 1 "$@"'
            return bench.run(*enter, "sh", "-c", script, "sh", *alone(engine)).seconds

        contenders = {
            "ours": lambda: expect(run("taskberth-cwl"), f"{_STEPS} tasks ran").seconds,
            "cwltool": lambda: run("cwltool", "--parallel", env=peer_env).seconds,
            "floor": floor,
        }
        contenders["ours"]()  # writes its bytecode and its compiled schemas
        ours, cwltool, least = medians(contenders, _ROUNDS).values()
    finally:
        lab.engine = None
        engine.__exit__()
    what, title = f"{_STEPS} short CWL steps, taskberth-cwl {flag}", engine.name.title()
    rows = (
        Row(what, ours, f"cwltool --parallel {flag}", cwltool, least_ratio=2),
        Row(what, ours, f"{title}'s command alone", least, least_ratio=1 / 1.3),
    )
    for row, other in (rows, rows[::-1]):
        if row.missed and not other.missed:
            row.least_ratio = None
    yield from rows

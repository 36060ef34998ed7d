"""Small WDL tasks, and ways to look at what they did."""

import json
import os
from pathlib import Path

import psutil

from tests.rig.images import TINY
from tests.rig.sandbox import USER as USER
from tests.rig.waiting import wait_until

# Tells the test that the task is running, and waits for `let_go`.
PAUSE = "touch paused; until [ -e go ]; do sleep 0.05; done"
ONE_GPU = 'acceleratorType: "nvidia-l4" acceleratorCount: 1'
# Stands for `taskberth`. A task's time limit, which is a minute at least, runs out at PAUSE.
HURRIED = """
import glob, sys, time
from taskberth.cli.main import main
from taskberth.runtimes.supervisor import Supervisor

def watch(self, process, timeout, *rest, watch=Supervisor.watch):
    while not glob.glob("runs/*/work/paused"):
        time.sleep(0.02)
    return watch(self, process, timeout and 0.01, *rest)

Supervisor.watch = watch
sys.exit(main())
"""
TIMED = 'omicsTimeout: "1m"'


def task(command, runtime="", image=TINY, name="t", inputs=""):
    return f"""
task {name} {{
  input {{ {inputs} }}
  command <<<
{command}
  >>>
  output {{ String out = read_string(stdout()) }}
  runtime {{ docker: "{image}" {runtime} }}
}}
"""


def in_turn(first, second):
    """Two tasks in a workflow. The second is called `u`, and has an input `after`."""
    calls = "call t call u { input: after = t.out }"
    outputs = "output { String first = t.out String second = u.out }"
    return f"{first}{second}workflow w {{ {calls} {outputs} }}"


def start(lab, source, *arguments, folder="runs", **options):
    document = lab.write("main.wdl", f"version 1.1\n{source}")
    program = ("python", "-c", HURRIED) if TIMED in source else ("taskberth",)
    return lab.start(*program, "run", document, "--dir", folder, *arguments, **options)


def outputs(run):
    """Wait for success, and return the outputs by their short names."""
    __tracebackhide__ = True
    found = json.loads(run.finish().stdout)["outputs"]
    return {name.rpartition(".")[2]: value for name, value in found.items()}


def printed(lab, source, *arguments, **options):
    __tracebackhide__ = True
    return outputs(start(lab, source, *arguments, **options))["out"]


def failure(run):
    """Wait for a failure with no traceback, and return what the run said."""
    __tracebackhide__ = True
    result = run.finish(check=False)
    assert result.returncode != 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


def paused(lab, run, count=1):
    """The work folders of the tasks that have reached PAUSE."""

    def found():
        assert run.running, run.stderr
        marks = sorted(lab.work.rglob("paused"))
        return len(marks) >= count and [mark.parent for mark in marks]

    return wait_until(found, timeout=90, what="the task to start")


def let_go(*folders):
    for folder in folders:
        # A rootless engine could not give a file of root's back to the caller.
        owner = os.stat(folder)
        (mark := Path(folder).parent / "go").touch()
        os.chown(mark, owner.st_uid, owner.st_gid)
        mark.rename(Path(folder, "go"))


def sleepers(seconds):
    """The `sleep`s of that length, in any container too. Tests tell theirs apart by it."""
    wanted = ["sleep", str(seconds)]
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == wanted]


def card_is_free(lab, **options):
    take = ["taskberth", "exec", "--gpu", "any", "--wait", "0s", "--", "true"]
    return lab.run(*take, check=False, **options).returncode == 0


def containers_of_run(daemon, container):
    """Returns a function that lists all containers of the same run, holders included."""
    run = daemon.client.api.inspect_container(container)["Config"]["Labels"]["taskberth.run"]
    return lambda: daemon.client.api.containers(all=True, filters={"label": f"taskberth.run={run}"})

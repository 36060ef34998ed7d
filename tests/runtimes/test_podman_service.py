"""The service that a run starts for itself."""

import os
import signal

import psutil

from tests.rig.waiting import wait_until
from tests.runtimes.runtimes import on
from tests.runtimes.tasks import PAUSE, in_turn, let_go, outputs, paused, start, task


def service_of(run):
    children = psutil.Process(run.pid).children()
    [shell] = [child for child in children if "taskberth-podman" in child.cmdline()]
    [service] = [child for child in shell.children() if child.name() == "podman"]
    return service, shell.cmdline()[-1]


@on("podman", "rootless podman")
def test_it_and_the_holders_go_when_the_run_is_killed(lab, runtime):
    run = start(lab, in_turn(task(PAUSE), task("true", name="u", inputs="String after")))
    paused(lab, run)
    service, folder = service_of(run)
    assert len(runtime.containers()) == 2
    run.send_signal(signal.SIGKILL)
    wait_until(lambda: not service.is_running() or service.status() == psutil.STATUS_ZOMBIE)
    wait_until(lambda: not os.path.exists(folder) and len(runtime.containers()) == 1)


@on("podman")
def test_if_it_dies_the_task_is_retried_on_a_new_one(lab, runtime):
    run = start(lab, task(f"{PAUSE}; echo whole"))
    paused(lab, run)
    service_of(run)[0].kill()
    let_go(*paused(lab, run, count=2))
    assert outputs(run) == {"out": "whole"}
    assert "interrupted: the Podman service stopped" in run.stderr
    wait_until(lambda: runtime.containers() == [])


@on("podman")
def test_a_task_whose_container_is_removed_is_retried(lab, runtime):
    run = start(lab, task(f"{PAUSE}; echo whole"))
    paused(lab, run)
    lab.engine.run("podman", "rm", "--force", "--latest")
    let_go(*paused(lab, run, count=2))
    assert outputs(run) == {"out": "whole"}
    assert "interrupted: its container was removed" in run.stderr

"""The Docker daemon stops in the middle of a task."""

import signal

import pytest

from tests.runtimes.tasks import (
    ONE_GPU,
    PAUSE,
    card_is_free,
    failure,
    let_go,
    outputs,
    paused,
    task,
)

IMPATIENT = """
import sys
from taskberth.cli.main import main
from taskberth.runtimes.docker import engine
engine.RESTART_SECONDS = 0.5
sys.exit(main())
"""
# As on a loaded machine: it asks how the task ended only when the daemon is back.
LATE = """
import os, sys, time
from taskberth.cli.main import main
from taskberth.runtimes.docker.container import Container

def wait(self, wait=Container.wait):
    while not os.path.exists("restarted"):
        time.sleep(0.02)
    return wait(self)

Container.wait = wait
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("socket_activated", "program"),
    [(False, ["taskberth"]), (True, ["taskberth"]), (False, ["python", "-c", LATE])],
    ids=["plain", "under systemd", "unnoticed"],
)
def test_the_task_is_interrupted_and_retried(lab, private_docker, socket_activated, program):
    daemon = private_docker(socket_activated=socket_activated)
    # Told to stop, it exits as if it had done its work.
    lab.write("main.wdl", "version 1.1\n" + task(f"trap 'exit 0' TERM; {PAUSE}; echo whole"))
    run = lab.start(*program, "run", "main.wdl")
    paused(lab, run)
    daemon.restart()
    lab.write("restarted", "")
    let_go(*paused(lab, run, count=2))
    assert outputs(run) == {"out": "whole"}
    assert "interrupted: the Docker daemon stopped" in run.stderr


def test_a_daemon_that_stays_down(lab, private_docker, gpus):
    daemon = private_docker()
    gpus.install("L4", "L4")
    lab.write("main.wdl", "version 1.1\n" + task(PAUSE, ONE_GPU))
    run = lab.start("python", "-c", IMPATIENT, "run", "main.wdl")
    paused(lab, run)
    options = ["--gpu", "any", "--image", daemon.image]
    command = lab.start("taskberth", "exec", *options, "sh", "-c", "echo up; sleep 1000")
    command.wait_for_stdout("up")
    daemon.stop()
    command.send_signal(signal.SIGINT)
    for process in run, command:
        assert "the Docker daemon stopped answering" in failure(process)
    assert not card_is_free(lab)  # for all that anyone can tell, the containers still run

    daemon.start()
    lab.run("taskberth", "exec", "--gpu", "any:2", "true")
    assert lab.containers() == []

"""taskberth itself in a container that has the daemon's socket, as on a CI runner."""

import json
import os
import sys

import pytest
from docker.types import Mount

from tests.rig.gpus import UNKNOWN_ERROR
from tests.rig.missing import missing
from tests.rig.user import REPOSITORY
from tests.rig.waiting import wait_until
from tests.runtimes.tasks import PAUSE, let_go, task

# The image has no Python, so it borrows this machine's.
BORROWED = ("/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, str(REPOSITORY))
SOCKET = "/var/run/docker.sock"


@pytest.fixture
def runner(lab, docker, gpus):
    """Starts a script in a container whose /builds is the lab's work folder."""
    if not docker.socket:
        missing("needs a daemon with a Unix socket")

    def run(script, ledger=None):
        doubles = (
            os.path.dirname(gpus.env["NVML_DOUBLE_CARDS"]),
            *gpus.env["LD_LIBRARY_PATH"].split(":"),
        )
        borrowed = {path for path in (*BORROWED, *doubles) if os.path.exists(path)}
        mounts = [Mount(path, path, "bind", read_only=True) for path in borrowed]
        shared = {"/builds": lab.work, SOCKET: docker.socket, "/var/tmp/taskberth": ledger}
        mounts += [
            Mount(target, str(source), "bind") for target, source in shared.items() if source
        ]
        return docker.client.containers.run(
            docker.image,
            ["/bin/sh", "-c", script],
            mounts=mounts,
            working_dir="/builds",
            environment={**gpus.env, "PATH": f"{sys.prefix}/bin:/bin"},
            network_mode="none",
            detach=True,
        )

    return run


def output(container):
    container.wait(timeout=120)
    return container.logs().decode()


def test_paths_are_translated_to_the_daemons(lab, docker, runner):
    lab.write("job/note", "seen")
    lab.write("job/main.wdl", "version 1.1\n" + task("cat '~{note}'", inputs="File note"))
    job = runner(f"""
        cd job; taskberth exec --image {docker.image} -- cp note copy
        taskberth run main.wdl note=copy
        cd /tmp; taskberth exec --image {docker.image} -- true; echo code $?
    """)
    said = output(job)
    assert '"t.out": "seen"' in said
    assert "/tmp is only inside the container" in said
    assert "code 125" in said


def test_a_private_ledger_is_warned_of_and_a_shared_one_works(lab, gpus, runner):
    gpus.install("L4")
    holder = lab.start("taskberth", "exec", "--gpu", "any", "sh", "-c", "echo up; sleep 1000")
    holder.wait_for_stdout("up")
    ask = "taskberth exec --gpu any --wait 0s -- true; echo code $?"
    assert "is private" in output(runner(ask))
    said = output(runner(ask, ledger=lab.ledger_dir))
    assert "is private" not in said
    assert "code 75" in said


def test_losing_nvml_mid_run_is_a_fault_and_frees_nothing(lab, gpus, runner):
    [card] = gpus.install("L4")
    lab.ledger_dir.mkdir()
    script = f"""
        taskberth exec --gpu any -- sh -c '{PAUSE}; echo holder done' &
        until [ -e paused ]; do sleep 0.05; done
        (taskberth exec --gpu any --or-cpu --wait 1h -- echo ran; echo waiter $?) &
        until [ -e lost ]; do sleep 0.05; done
        taskberth exec --gpu any --or-cpu --wait 0s -- echo ran; echo newcomer $?
        wait
    """
    job = runner(script, ledger=lab.ledger_dir)
    wait_until(lambda: b"waits for" in job.logs(), timeout=90)
    gpus.fail(UNKNOWN_ERROR)
    lab.write("lost", "")
    wait_until(lambda: b"newcomer" in job.logs(), timeout=90)
    [holder] = json.loads(lab.run("taskberth", "status", "--json").stdout)["holders"]
    assert holder["cards"] == [card.uuid]
    let_go(lab.work)
    lines = output(job).splitlines()
    assert {"waiter 125", "newcomer 125", "holder done"} <= set(lines)
    assert "ran" not in lines
    assert sum("Unknown Error" in line for line in lines) >= 2

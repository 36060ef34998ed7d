"""Finding, pulling and pinning images."""

import json
import signal
from uuid import uuid4

import pytest

from tests.rig.registry import ADDRESS, Registry
from tests.runtimes.runtimes import on
from tests.runtimes.tasks import (
    PAUSE,
    failure,
    in_turn,
    let_go,
    outputs,
    paused,
    printed,
    start,
    task,
)


def test_pulls(lab, private_docker):
    """One test, since a daemon and a registry are slow to start."""
    private_docker()
    registry = Registry(lab)
    image = registry.publish("tools:1", {"/note": "pulled"})

    def attempt(reference):
        return lab.start("taskberth", "exec", "--image", reference, "--", "cat", "/note")

    assert "docker login" in failure(attempt(image))
    registry.log_in("wrong")
    assert "unauthorized" in failure(attempt(image))
    registry.log_in()
    assert f"cannot get the image '{ADDRESS}/absent:1'" in failure(attempt(f"{ADDRESS}/absent:1"))

    registry.process.send_signal(signal.SIGSTOP)
    stalled = attempt(image)
    stalled.wait_for_stderr(f"pulling {image}")
    stalled.send_signal(signal.SIGINT)
    # Well before the daemon would give up on the registry and report a failure.
    assert stalled.finish(check=False).returncode == 130
    registry.process.send_signal(signal.SIGCONT)

    image = registry.publish("tools:2", {"/note": "pulled"})
    run = start(lab, task("cat /note", image=image))
    assert outputs(run) == {"out": "pulled"}
    assert f"pulling {image}" in run.stderr

    registry.process.close()
    again = attempt(image).finish()
    assert (again.stdout, again.stderr) == ("pulled", "")


def test_a_malformed_name_is_refused(lab, docker):
    assert "cannot get the image" in failure(start(lab, task("true", image="No Such:Image")))


def test_a_tag_that_moves_mid_run_changes_nothing(lab, docker):
    image = docker.import_image(f"lab/moving:{uuid4().hex}", files={"/version": "old"})
    old = docker.client.images.get(image).id
    second = task("cat /version", image=image, name="u", inputs="String after")
    run = start(lab, in_turn(task(f"cat /version; {PAUSE}", image=image), second))
    folders = paused(lab, run)
    docker.import_image(image, files={"/version": "new"})
    let_go(*folders)
    assert outputs(run) == {"first": "old", "second": "old"}
    assert printed(lab, task("cat /version", image=image)) == "new"
    assert docker.client.images.get(image).id != old


def test_with_no_daemon_nothing_runs_on_the_host(lab):
    said = failure(start(lab, task(f"touch {lab.work}/ran")))
    assert "no Docker daemon answers" in said
    assert "--runtime host" in said
    assert not (lab.work / "ran").exists()


FETCH = """
import sys, threading
import msgspec
from taskberth.errors import LaunchError
from taskberth.runtimes.base import Image, Owner
from taskberth.runtimes.choice import open_runtime
from taskberth.settings import Settings

settings = Settings.load()
owner, quiet = Owner("run", "", None), lambda event: None
runtime = open_runtime(settings.runtime, settings, owner, False, quiet, threading.Event())
try:
    if sys.argv[1] == "resolve":
        print(msgspec.json.encode(runtime.resolve(sys.argv[2])).decode())
    else:
        runtime.fetch(msgspec.json.decode(sys.argv[2], type=Image))
except LaunchError as error:
    print(error)
finally:
    runtime.close(True)
"""


def ask(lab, *words):
    return lab.run("python", "-c", FETCH, *words).stdout


@on("podman")
@pytest.mark.thorough
def test_another_machine_fetches_the_same_bytes_though_the_tag_has_moved(lab, runtime):
    registry = Registry(lab)
    reference = registry.publish("tools:1", {"/note": "old"})
    assert "podman login" in ask(lab, "resolve", reference)
    registry.log_in()
    image = ask(lab, "resolve", reference)
    digest = json.loads(image)["digest"]
    registry.publish("tools:1", {"/note": "new"})
    lab.engine.run("podman", "rmi", digest)
    assert ask(lab, "fetch", image) == ""
    assert lab.run("taskberth", "exec", "--image", digest, "cat", "/note").stdout == "old"
    registry.process.close()
    assert ask(lab, "fetch", image) == ""
    lab.engine.run("podman", "rmi", digest)
    assert "Push it to a registry" in ask(lab, "fetch", image)

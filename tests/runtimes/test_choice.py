"""Which runtime is used when none is named, and what each says of its images."""

import json

from tests.rig.daemon import Daemon
from tests.rig.images import TINY
from tests.rig.waiting import wait_until
from tests.runtimes.runtimes import on
from tests.runtimes.tasks import failure, start, task


def engine_used(lab):
    checks = json.loads(lab.run("taskberth", "doctor", "--json", check=False).stdout)["checks"]
    return next(check["detail"] for check in checks if check["check"] == "engine").split()[0]


@on("podman", "apptainer as root")
def test_the_first_engine_that_answers_is_used(lab, runtime, docker):
    del lab.env["TASKBERTH_RUNTIME"]
    assert engine_used(lab) == "Docker"
    lab.docker = None
    assert engine_used(lab) == runtime.kind.title()
    assert lab.run("taskberth", "exec", "--image", TINY, "echo", "ran").stdout == "ran\n"


@on("podman")
def test_podmans_socket_is_not_taken_for_dockers(lab, runtime):
    socket = f"unix://{lab.root}/podman.sock"
    lab.start("podman", "system", "service", "--time=0", socket)
    wait_until(Daemon(socket).answers)
    lab.env |= {"DOCKER_HOST": socket, "CONTAINER_HOST": socket, "TASKBERTH_RUNTIME": ""}
    assert "Use --runtime podman" in failure(start(lab, task("true"), "--runtime", "docker"))
    run = lab.run("taskberth", "exec", "--image", TINY, "sh", "-c", "echo $container")
    assert run.stdout == "podman\n"


def test_an_engine_that_is_named_and_does_not_work(lab):
    for name, cause in ("podman", "this test has no podman"), ("apptainer", "--version` fails"):
        said = failure(start(lab, task("true"), "--runtime", name))
        assert cause in said
        assert "--runtime" in said


@on("docker", "podman", "apptainer")
def test_check_tells_which_images_are_here(lab, runtime):
    tasks = task("true", image=f"docker://{TINY}") + task("true", image="lab/absent:1", name="u")
    lab.write("main.wdl", f"version 1.1\n{tasks}workflow w {{ call t call u }}")
    images = json.loads(lab.run("taskberth", "check", "main.wdl", "--json").stdout)["images"]
    assert [image["state"] for image in images] == ["here", "to be pulled"]


def test_docker_says_what_to_do_with_a_sif_file(lab, docker):
    assert "--runtime apptainer" in failure(start(lab, task("true", image="tools.sif")))
    checked = lab.run("taskberth", "check", "main.wdl")
    assert "only Apptainer runs" in " ".join((checked.stdout + checked.stderr).split())

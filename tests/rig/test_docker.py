"""The tests' daemons, images and the wrapper that shares a daemon."""

from pathlib import Path

import pytest
from docker.types import DeviceRequest

from tests.rig.missing import missing
from tests.rig.user import REPOSITORY
from tests.rig.waiting import wait_until


def output_of(daemon, script, image=None, network="none", **options):
    container = daemon.client.containers.create(
        image or daemon.image, ["/bin/bash", "-c", script], network_mode=network, **options
    )
    try:
        container.start()
        container.wait()
        return container.logs().decode().strip()
    finally:
        container.remove(force=True)


def test_a_device_request_reaches_the_container(docker, gpus):
    docker.require_gpus()
    _, card = gpus.install("L4", "L4")
    request = DeviceRequest(driver="nvidia", device_ids=[card.uuid], capabilities=[["gpu"]])
    assert output_of(docker, "echo $NVIDIA_VISIBLE_DEVICES", device_requests=[request]) == card.uuid


def test_image_variants(docker):
    image = docker.import_image("lab/rig:1", "USER 1234", "ENV A=b", files={"/etc/note": "c"})
    assert output_of(docker, "touch /tmp/x && echo $UID $A $(cat /etc/note)", image) == "1234 b c"


def test_an_image_changes_only_with_its_content(docker):
    def image_id(text):
        return docker.client.images.get(docker.import_image("lab/rig:2", files={"v": text})).id

    assert image_id("1") == image_id("1") != image_id("2")


def test_another_user_reaches_the_daemon(lab, docker):
    ping = "import docker; print(docker.from_env().ping())"
    assert lab.run("python", "-c", ping, user=61001).stdout == "True\n"


def test_a_private_daemon_without_the_hook_restarts(private_docker):
    daemon = private_docker(gpu_hook=False)
    assert not daemon.accepts_gpus
    daemon.restart()
    assert output_of(daemon, "echo back") == "back"


def test_a_command_can_serve_on_the_daemons_loopback(lab, private_docker):
    daemon = private_docker()
    lab.start(*daemon.in_namespace("python", "-m", "http.server", "--bind", "127.0.0.1", "5000"))
    lab.write("page", "served")
    fetch = ["wget", "-qO-", "http://127.0.0.1:5000/page"]
    wait_until(lambda: lab.run(*daemon.in_namespace("busybox", *fetch), check=False).stdout)
    assert output_of(daemon, " ".join(fetch), network="host") == "served"


@pytest.mark.usefixtures("private_docker")
def test_the_wrapper_cleans_up_its_daemon(lab):
    if lab.run("sh", "-c", "[ $(id -u) = 0 ] && command -v dockerd", check=False).returncode:
        missing("only root with dockerd installed can start a private daemon")
    script = 'test -S "${DOCKER_HOST#unix://}" && echo "$TASKBERTH_TEST_DOCKER_HOST"'
    result = run_wrapper(lab, script, env={"TASKBERTH_TEST_START_DOCKER": "1"})
    folder = Path(result.stdout.strip().removeprefix("unix://")).parent
    assert result.returncode == 0, result.stderr
    assert not folder.exists()
    assert not Path("/run/netns", folder.name.replace("_", "0")).exists()


def test_the_wrapper_runs_its_command_without_a_daemon(lab):
    result = run_wrapper(lab, "exit 7", env={"CI": None})
    assert result.returncode == 7
    assert "Running without Docker" in result.stderr


def run_wrapper(lab, script, env):
    wrapper = ["python", "-m", "tests.rig.docker", "--"]
    return lab.run(*wrapper, "sh", "-c", script, env=env, cwd=REPOSITORY, check=False)

"""A container gets the cards that were reserved for it, and no others."""

from tests.runtimes.tasks import (
    ONE_GPU,
    PAUSE,
    card_is_free,
    failure,
    let_go,
    outputs,
    paused,
    printed,
    start,
    task,
)

SHOW = "echo $NVIDIA_VISIBLE_DEVICES"


def cuda_image(docker):
    return docker.import_image("lab/all-gpus:1", "ENV NVIDIA_VISIBLE_DEVICES=all")


def test_two_cards_come_as_one_request(lab, docker, gpus):
    docker.require_gpus()
    first, _, second = gpus.install("L4", "T4", "L4")
    two = 'acceleratorType: "nvidia-l4" acceleratorCount: 2'
    run = start(lab, task(f"{SHOW}; {PAUSE}", two, cuda_image(docker)))
    folders = paused(lab, run)
    [container] = lab.containers()
    [request] = docker.client.api.inspect_container(container)["HostConfig"]["DeviceRequests"]
    let_go(*folders)
    assert sorted(request["DeviceIDs"]) == sorted([first.uuid, second.uuid])
    assert sorted(outputs(run)["out"].split(",")) == sorted(request["DeviceIDs"])


def test_a_cpu_task_gets_none_though_its_image_asks_for_all(lab, docker, gpus):
    gpus.install("L4")
    assert printed(lab, task(SHOW, image=cuda_image(docker))) == "void"


def test_a_variable_cannot_widen_the_grant(lab, docker, gpus):
    docker.require_gpus()
    _, card = gpus.install("T4", "L4")
    image = cuda_image(docker)
    options = ["--gpu", "nvidia-l4", "--image", image, "-e", "NVIDIA_VISIBLE_DEVICES=all"]
    assert lab.run("taskberth", "exec", *options, "sh", "-c", SHOW).stdout == f"{card.uuid}\n"


def test_a_missing_toolkit_is_named(lab, private_docker, gpus):
    daemon = private_docker(gpu_hook=False)
    gpus.install("L4")
    assert "NVIDIA Container Toolkit" in failure(start(lab, task("true", ONE_GPU)))
    assert daemon.client.api.containers(all=True) == []
    assert card_is_free(lab)

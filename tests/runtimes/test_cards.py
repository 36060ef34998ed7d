"""A task gets the cards that were reserved for it, and no others."""

import re

from tests.runtimes.runtimes import IN_CONTAINERS, on
from tests.runtimes.tasks import (
    ONE_GPU,
    PAUSE,
    card_is_free,
    failure,
    paused,
    printed,
    start,
    task,
)

# What each way of handing cards over leaves in the task's environment.
SHOW = "env | grep -E '^(NVIDIA_VISIBLE_DEVICES|CUDA_VISIBLE_DEVICES|CDI_CARD_.)='"


def cuda_image(runtime):
    image = "lab/all-gpus:1"
    if runtime.name == "host":
        return image
    return runtime.add(runtime.maker.import_image(image, "ENV NVIDIA_VISIBLE_DEVICES=all"))


def cards_in(shown):
    assert "=all" not in shown
    return set(re.findall(r"GPU-[\w-]+", shown))


@on("host", *IN_CONTAINERS, "rootless docker")
def test_a_task_gets_its_own_cards(lab, runtime):
    first, _, second = runtime.install_cards("L4", "T4", "L4")
    two = 'acceleratorType: "nvidia-l4" acceleratorCount: 2'
    shown = printed(lab, task(SHOW, two, cuda_image(runtime)))
    assert cards_in(shown) == {first.uuid, second.uuid}
    if runtime.kind in ("host", "apptainer"):
        assert "CUDA_VISIBLE_DEVICES=GPU-" in shown
    elif runtime.name == "docker":  # the only one of them that is given no CDI specification
        assert "NVIDIA_VISIBLE_DEVICES=GPU-" in shown
    else:
        assert shown.count("CDI_CARD_") == 2
        assert "NVIDIA_VISIBLE_DEVICES=void" in shown


def test_docker_is_asked_for_two_cards_in_one_request(lab, docker, gpus):
    docker.require_gpus()
    cards = gpus.install("L4", "L4")
    run = start(lab, task(PAUSE, 'acceleratorType: "nvidia-l4" acceleratorCount: 2'))
    paused(lab, run)
    [container] = lab.containers()
    [request] = docker.client.api.inspect_container(container)["HostConfig"]["DeviceRequests"]
    assert sorted(request["DeviceIDs"]) == sorted(card.uuid for card in cards)


@on(*IN_CONTAINERS)
def test_neither_the_image_nor_a_variable_gives_a_cpu_task_a_card(lab, runtime):
    runtime.install_cards("L4")
    options = ["--image", cuda_image(runtime), "-e", "NVIDIA_VISIBLE_DEVICES=all"]
    shown = lab.run("taskberth", "exec", *options, "sh", "-c", SHOW).stdout
    assert "NVIDIA_VISIBLE_DEVICES=void" in shown
    assert cards_in(shown) == set()


def test_a_variable_cannot_widen_the_grant(lab, docker, gpus):
    docker.require_gpus()
    _, card = gpus.install("T4", "L4")
    options = ["--gpu", "nvidia-l4", "--image", docker.image, "-e", "NVIDIA_VISIBLE_DEVICES=all"]
    assert cards_in(lab.run("taskberth", "exec", *options, "sh", "-c", SHOW).stdout) == {card.uuid}


@on("podman", "rootless podman")
def test_with_no_cdi_specification_the_task_does_not_run(lab, runtime, gpus):
    gpus.install("L4")
    assert "nvidia-ctk cdi generate" in failure(start(lab, task("touch ran", ONE_GPU)))
    assert not list(lab.work.rglob("ran"))
    assert runtime.containers() == []
    assert card_is_free(lab)


def test_a_missing_toolkit_is_named(lab, private_docker, gpus):
    daemon = private_docker(gpu_hook=False)
    gpus.install("L4")
    assert "NVIDIA Container Toolkit" in failure(start(lab, task("true", ONE_GPU)))
    assert daemon.client.api.containers(all=True) == []
    assert card_is_free(lab)

"""What each engine adds to short WDL tasks on Docker."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import docker

from benchmarks.bench import WORKLOADS, Row, medians

OUR_BACKEND = {"MINIWDL__SCHEDULER__CONTAINER_BACKEND": "taskberth"}


def scatter(bench):
    yield from _compare(
        bench, "40 short WDL tasks", "scatter.wdl", "wide", 40, {"miniwdl": 5, "Sprocket": 4}
    )


def chain(bench):
    yield from _compare(
        bench, "Chain of 10", "chain.wdl", "chain", None, {"miniwdl": 5, "Sprocket": 3}
    )


def one_task(bench):
    yield from _compare(
        bench, "One WDL task", "scatter.wdl", "wide", 1, {"miniwdl": 3, "Sprocket": 1}, False
    )


def per_task(bench):
    """What 40 more tasks add to a run of two, which leaves out start-up and the holders."""
    daemon = bench.lab.docker
    work = WORKLOADS / "scatter.wdl", f"image={daemon.image}"

    def timed(n):
        return bench.run("taskberth", "run", *work, f"n={n}", "-d", bench.new_folder()).seconds

    timed(2)  # writes its bytecode and its parse tables
    contenders = {
        "ours": lambda: timed(42) - timed(2),
        "floor": lambda: _docker_floor(daemon, 40, True),
    }
    ours, floor = medians(contenders).values()
    yield Row(
        "40 more WDL tasks", ours, "Docker alone, networks reused", floor, least_ratio=1 / 1.3
    )


BENCHMARKS = [scatter, per_task, chain, one_task]


def _compare(bench, what, file, name, shards, targets, holds_backend_to_target=True):
    daemon = bench.lab.docker
    work = [WORKLOADS / file, f"image={daemon.image}", *([f"n={shards}"] if shards else [])]

    def timed(program, env=None):
        return lambda: bench.run(program, "run", *work, "-d", bench.new_folder(), env=env).seconds

    contenders = {
        "taskberth run": timed("taskberth"),
        "miniwdl run": timed("miniwdl", OUR_BACKEND),
        "miniwdl": timed("miniwdl"),
    }
    # Sprocket runs a helper container from this image.
    if shutil.which("sprocket") and daemon.client.images.list("alpine:latest"):
        contenders["Sprocket"] = lambda: (
            bench.run("sprocket", "run", *work, "-e", name, "-r", bench.new_folder()).seconds
        )
    if shards and shards > 1:
        contenders["Docker alone, a network each"] = lambda: _docker_floor(daemon, shards, False)
        contenders["Docker alone, networks reused"] = lambda: _docker_floor(daemon, shards, True)
    contenders["miniwdl"] = _leaving_the_swarm(daemon, contenders["miniwdl"])
    contenders["taskberth run"]()  # writes its bytecode and its parse tables
    seconds = medians(contenders)
    ours, as_backend = seconds.pop("taskberth run"), seconds.pop("miniwdl run")
    for peer, theirs in seconds.items():
        yield Row(f"{what}, taskberth run", ours, peer, theirs, least_ratio=targets.get(peer))
    target = targets["miniwdl"] if holds_backend_to_target else None
    yield Row(
        f"{what}, as miniwdl's backend",
        as_backend,
        "miniwdl",
        seconds["miniwdl"],
        least_ratio=target,
    )


def _leaving_the_swarm(daemon, measure):
    """Stock miniwdl needs a swarm. Making one is not timed, and the daemon is left as it was."""

    def in_a_swarm():
        if daemon.client.info()["Swarm"]["LocalNodeState"] == "active":
            return measure()
        daemon.client.swarm.init(advertise_addr="127.0.0.1", listen_addr="127.0.0.1")
        try:
            return measure()
        finally:
            daemon.client.swarm.leave(force=True)

    return in_a_swarm


def _docker_floor(daemon, containers, reuse_networks):
    """Create, start, wait and remove, a container per core at a time."""
    cores = min(containers, len(os.sched_getaffinity(0)))

    def run_share(network):
        with closing(docker.APIClient(daemon.host)) as api:
            for _ in range(containers // cores):
                config = api.create_host_config(network_mode=network)
                container = api.create_container(daemon.image, ["true"], host_config=config)
                api.start(container)
                api.wait(container)
                api.remove_container(container)

    with _networks(daemon, cores, reuse_networks) as networks, ThreadPoolExecutor(cores) as pool:
        began = time.perf_counter()
        list(pool.map(run_share, networks))
        return (time.perf_counter() - began) * containers / (containers // cores * cores)


@contextmanager
def _networks(daemon, count, existing):
    holders = [
        daemon.client.containers.run(daemon.image, ["sleep", "600"], detach=True)
        for _ in range(count if existing else 0)
    ]
    try:
        yield [f"container:{holder.id}" for holder in holders] or ["bridge"] * count
    finally:
        daemon.remove_containers(holder.id for holder in holders)

"""Picks a run's runtimes, and loads only the code that they need."""

import functools
import os
import shutil
import threading
from collections.abc import Callable, Mapping

from taskberth.errors import LaunchError
from taskberth.runs import events
from taskberth.runtimes.apptainer.program import Program, find_program
from taskberth.runtimes.base import Owner, Runtime
from taskberth.settings import Settings
lazy from taskberth.runtimes.apptainer.runtime import ApptainerRuntime
lazy from taskberth.runtimes.docker.daemon import Docker, docker_answers
lazy from taskberth.runtimes.docker.engine import Engine
lazy from taskberth.runtimes.docker.orphans import stop_orphans
lazy from taskberth.runtimes.docker.runtime import DockerRuntime
lazy from taskberth.runtimes.host import HostRuntime
lazy from taskberth.runtimes.podman.engine import Podman, own_id_prefix


def open_runtime(
    name: str,
    settings: Settings,
    owner: Owner,
    many_calls: bool,
    emit: Callable[[events.Event], None],
    cancelled: threading.Event,
) -> Runtime:
    if name == "host":
        return HostRuntime(owner)
    if name == "apptainer":
        return ApptainerRuntime(settings, owner, emit, cancelled)
    return DockerRuntime(open_engine(name, settings.host_paths), owner, many_calls, emit, cancelled)


def open_engine(name: str, host_paths: Mapping[str, str] | None = None) -> Engine:
    """Docker or Podman, which must be closed. Raises LaunchError if it cannot be used."""
    engine = Podman(host_paths) if name == "podman" else Docker(host_paths)
    try:
        engine.check_usable()
    except LaunchError:
        engine.close()
        raise
    return engine


def runtime_name(settings: Settings, image: str | None) -> str:
    """A task with an image runs on the host only if the user chose that."""
    return "host" if image is None else settings.runtime or _first_that_answers()


def stop_containers(engine_id: str, run: str, entry_id: str) -> bool:
    is_podman = engine_id.startswith("podman:")
    if is_podman and not engine_id.startswith(own_id_prefix()):
        return False
    try:
        with open_engine("podman" if is_podman else "docker") as engine:
            return engine.id == engine_id and stop_orphans(engine, run, entry_id)
    except LaunchError:
        return False


@functools.cache
def _first_that_answers() -> str:
    """Once, so that a daemon's restart moves no task to another engine. Docker if none does."""
    may_have_podman = shutil.which("podman") or os.environ.get("CONTAINER_HOST")
    if not (may_have_podman or find_program()):
        return "docker"
    if docker_answers():
        return "docker"
    if may_have_podman and _starts(lambda: open_engine("podman").close()):
        return "podman"
    return "apptainer" if _starts(Program) else "docker"


def _starts(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except LaunchError:
        return False
    return True

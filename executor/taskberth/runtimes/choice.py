"""Picks a run's runtimes, and loads only the code that they need."""

import threading
from collections.abc import Callable

from taskberth.runs import events
from taskberth.runtimes.base import Owner, Runtime
from taskberth.settings import Settings


def open_runtime(
    name: str,
    settings: Settings,
    owner: Owner,
    many_calls: bool,
    emit: Callable[[events.Event], None],
    cancelled: threading.Event,
) -> Runtime:
    if name == "host":
        from taskberth.runtimes.host import HostRuntime

        return HostRuntime(owner)  # type: ignore[return-value, unused-ignore]
    from taskberth.runtimes.docker.engine import Engine
    from taskberth.runtimes.docker.runtime import DockerRuntime

    return DockerRuntime(Engine(settings.host_paths), owner, many_calls, emit, cancelled)


def runtime_name(settings: Settings, image: str | None) -> str:
    """A task with an image runs on the host only if the user chose that."""
    return "host" if image is None else settings.runtime or "docker"


def stop_containers(engine_id: str, run: str, entry_id: str) -> bool:
    from taskberth.runtimes.docker.orphans import stop_orphans

    return stop_orphans(engine_id, run, entry_id)

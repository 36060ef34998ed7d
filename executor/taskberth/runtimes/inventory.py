"""Which images the container engine already has."""

import os
from collections.abc import Iterable

from taskberth.errors import LaunchError
from taskberth.runtimes.apptainer.program import Program
from taskberth.runtimes.choice import open_engine, runtime_name
from taskberth.runtimes.references import docker_name
from taskberth.settings import Settings
lazy from taskberth.runtimes.apptainer.store import Store
lazy from taskberth.runtimes.docker.images import has_image


def local_images(settings: Settings, names: Iterable[str]) -> set[str] | None:
    """None if no engine answers."""
    try:
        if (runtime := runtime_name(settings, "")) == "apptainer":
            Program()
            return {name for name in names if os.path.isfile(Store(settings).place_of(name))}
        with open_engine(runtime, settings.host_paths) as engine:
            return {name for name in names if has_image(engine, docker_name(name))}
    except LaunchError:
        return None

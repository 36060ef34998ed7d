"""Which images the container engine already has."""

from collections.abc import Iterable

from taskberth.errors import LaunchError
from taskberth.settings import Settings


def local_images(settings: Settings, names: Iterable[str]) -> set[str] | None:
    """None if no engine answers."""
    from docker.errors import APIError

    from taskberth.runtimes.docker.engine import ENGINE_ERRORS, Engine

    here = set()
    try:
        with Engine(settings.host_paths).api() as api:
            for name in names:
                try:
                    api.inspect_image(name)
                except APIError:  # not found, or not even a name
                    continue
                here.add(name)
    except (LaunchError, *ENGINE_ERRORS):
        return None
    return here

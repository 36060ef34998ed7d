"""Finds an image here, or pulls it with the user's credentials."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import docker

from taskberth.errors import Cancelled, LaunchError
from taskberth.runs import events
from taskberth.runtimes.base import Image
from taskberth.runtimes.docker.engine import ENGINE_ERRORS, Engine, explain
from taskberth.runtimes.references import docker_name, sif_path

_PROGRESS_EVERY_SECONDS = 0.5


def resolve_image(
    engine: Engine, reference: str, emit: Callable[[events.Event], None], cancelled: threading.Event
) -> Image:
    """An image that is here is used as it is, so local builds work and nothing needs a network."""
    name = docker_name(reference)
    if "://" in name or sif_path(name):
        raise LaunchError(
            f"cannot get the image {reference!r}: {engine.title} runs only Docker images. Use "
            "--runtime apptainer, or name another for it under [images] in the settings"
        )
    try:
        with engine.api() as api:
            try:
                found = api.inspect_image(name)
            except docker.errors.NotFound:
                _pull(engine, name, emit, cancelled)
                found = api.inspect_image(name)
    except ENGINE_ERRORS as error:
        raise LaunchError(
            f"cannot get the image {reference!r}: {explain(error).rstrip('.')}. Check its name, "
            f"log in with `{engine.name} login`, or build it here"
        ) from None
    config = found.get("Config") or {}
    runs_as_root = (config.get("User") or "").partition(":")[0] in ("", "0", "root")
    entrypoint, origins = config.get("Entrypoint") or (), found.get("RepoDigests") or ()
    return Image(reference, found["Id"], runs_as_root, tuple(entrypoint), tuple(origins))


def fetch_image(
    engine: Engine, image: Image, emit: Callable[[events.Event], None], cancelled: threading.Event
) -> None:
    """By digest, as the tag may have moved since the other machine read it."""
    if has_image(engine, image.digest):
        return
    cause = "it was built on the machine that started the run, and is in no registry"
    for origin in image.origins:
        try:
            _pull(engine, origin, emit, cancelled)
        except ENGINE_ERRORS as error:
            cause = explain(error).rstrip(".")
            continue
        if has_image(engine, image.digest):
            return
        cause = f"{origin} has another id here, as on another kind of processor or image store"
    raise LaunchError(
        f"cannot get the image {image.reference!r} on {os.uname().nodename}: {cause}. Push it to "
        "a registry that this machine can read, or load it here"
    )


def has_image(engine: Engine, name: str) -> bool:
    try:
        with engine.api() as api:
            api.inspect_image(name)
    except docker.errors.APIError:  # not found, or not even a name
        return False
    except ENGINE_ERRORS as error:
        raise LaunchError(f"cannot look for the image {name!r}: {explain(error)}") from None
    return True


def _pull(
    engine: Engine,
    reference: str,
    emit: Callable[[events.Event], None],
    cancelled: threading.Event,
) -> None:
    activity = f"pulling {reference}"
    layers: dict[str, dict[str, Any]] = {}
    emit(events.Progress(activity, 0, 0))
    told_at = time.monotonic()
    try:
        # The daemon reports most failures inside the stream, under a status of 200.
        for message in _pull_messages(engine, reference, cancelled):
            if "error" in message or "errorDetail" in message:
                raise docker.errors.DockerException(message.get("error") or message["errorDetail"])
            if message.get("status") == "Downloading":
                layers[message["id"]] = message.get("progressDetail") or {}
            if time.monotonic() - told_at > _PROGRESS_EVERY_SECONDS:
                told_at = time.monotonic()
                done = sum(layer.get("current", 0) for layer in layers.values())
                total = sum(layer.get("total", 0) for layer in layers.values())
                emit(events.Progress(activity, done, total))
    finally:
        emit(events.Progress(activity, 0, 0, finished=True))


def _pull_messages(
    engine: Engine, reference: str, cancelled: threading.Event
) -> Iterator[dict[str, Any]]:
    """Read on a thread, since a registry that stalls must not keep a cancelled run waiting."""
    messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()

    def read() -> None:
        try:
            with engine.api() as api:
                for message in api.pull(reference, stream=True, decode=True):
                    messages.put(message)
                    if cancelled.is_set():
                        break
        except (*ENGINE_ERRORS, ValueError) as error:
            messages.put({"error": explain(error)})
        finally:
            messages.put(None)

    threading.Thread(target=read, daemon=True).start()
    while not cancelled.is_set():
        with contextlib.suppress(queue.Empty):
            if (message := messages.get(timeout=_PROGRESS_EVERY_SECONDS)) is None:
                return
            yield message
    raise Cancelled

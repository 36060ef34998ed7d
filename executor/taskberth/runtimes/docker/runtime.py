"""Runs each attempt in a fresh container: create, start, wait, inspect, and remove later."""

import contextlib
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import docker
import msgspec
from docker.utils.socket import SocketError, frames_iter

from taskberth.errors import LaunchError
from taskberth.runs import events
from taskberth.runtimes.base import (
    Allotment,
    Capture,
    Exit,
    Image,
    Interrupted,
    Launch,
    Mount,
    Owner,
    StillRunning,
)
from taskberth.runtimes.docker import ownership, streams
from taskberth.runtimes.docker.config import container_config
from taskberth.runtimes.docker.engine import (
    ENGINE_ERRORS,
    ENTRY_LABEL,
    RUN_LABEL,
    Engine,
    explain,
    remove_container,
    why_no_start,
)
from taskberth.runtimes.docker.holders import Holders
from taskberth.runtimes.docker.images import resolve_image

_DAEMON_RESTARTED = Interrupted("the Docker daemon stopped")


class DockerRuntime:
    name = "docker"

    def __init__(
        self,
        engine: Engine,
        owner: Owner,
        many_calls: bool,
        emit: Callable[[events.Event], None],
        cancelled: threading.Event,
    ) -> None:
        engine.check_usable()
        if not engine.info.get("MemoryLimit"):
            emit(events.Notice("warning", "this Docker daemon cannot enforce memory limits"))
        self.engine, self.emit, self.cancelled = engine, emit, cancelled
        self.engine_id: str | None = engine.id
        self.labels = {RUN_LABEL: owner.run, ENTRY_LABEL: owner.entry_id}
        # For one call, a holder would cost more than it saves.
        self.holders = Holders(engine, self.labels) if many_calls else None
        self._remover = ThreadPoolExecutor(4, thread_name_prefix="remove")
        self._not_removed: list[str] = []

    def resolve(self, reference: str) -> Image:
        return resolve_image(self.engine, reference, self.emit, self.cancelled)

    def start(self, launch: Launch, image: Image | None, allotment: Allotment) -> "Container":
        assert image
        return Container(self, launch, image, allotment)

    def remove_later(self, container: str) -> None:
        self._remover.submit(self._remove, container)

    def _remove(self, container: str) -> None:
        with self.engine.api() as api:
            if not remove_container(api, container):
                self._not_removed.append(container)

    def close(self, thorough: bool) -> bool:
        holders = self.holders.close() if self.holders else []
        for container in holders if thorough else ():
            self.remove_later(container)
        self._remover.shutdown()
        with self.engine.api() as api:
            return not [name for name in self._not_removed if not remove_container(api, name)]


class Container:
    def __init__(
        self, runtime: DockerRuntime, launch: Launch, image: Image, allotment: Allotment
    ) -> None:
        self._runtime, self._engine = runtime, runtime.engine
        self._launch, self._image = launch, image
        # Named before it exists, since a create that timed out may still have happened.
        self._name = f"taskberth-{allotment.lease}"
        self._restorer = ownership.choose_restorer(self._engine, launch, image)
        self._terminal = not launch.capture and streams.on_a_terminal(launch.streams)
        self._stream: socket.socket | None = None
        self._daemon_was_lost = False
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(runtime.remove_later, self._name)
            self._start(self._configure(allotment, cleanup), cleanup)
            self._cleanup = cleanup.pop_all()

    def _configure(self, allotment: Allotment, cleanup: contextlib.ExitStack) -> dict[str, Any]:
        runtime, launch = self._runtime, self._launch
        if allotment.cards and self._engine.is_podman:
            raise LaunchError("this socket is Podman's, which drops GPU requests. Use Docker's own")
        files: list[Mount] = []
        if capture := launch.capture:
            for path in (capture.stdout, capture.stderr):
                open(path, "ab").close()
            if not self._image.runs_as_root:
                for path in (capture.stdout, capture.stderr, capture.folder):
                    ownership.open_to_group(path)
            # A privileged task could change the namespace for those after it.
            pool = None if launch.network or launch.privileged else runtime.holders
            if pool and (holder := pool.borrow(self._image)):
                cleanup.callback(pool.give_back, holder)
                files = cleanup.enter_context(holder.private_files(capture.scratch))
                launch = msgspec.structs.replace(launch, network=f"container:{holder.container}")
        config = container_config(
            self._engine, launch, self._image, allotment, runtime.labels, self._restorer, files
        )
        if not capture:
            config |= {"OpenStdin": True, "StdinOnce": True, "Tty": self._terminal}
        return config

    def _start(self, config: dict[str, Any], cleanup: contextlib.ExitStack) -> None:
        try:
            with self._engine.api() as api:
                api.create_container_from_config(config, self._name)
                if not self._launch.capture or self._restorer is ownership.Restorer.EXEC:
                    self._stream = self._engine.attach(self._name, stdin=not self._launch.capture)
                    cleanup.enter_context(self._stream)
                api.start(self._name)
        except docker.errors.APIError as error:
            raise LaunchError(why_no_start(explain(error))) from None
        except ENGINE_ERRORS:
            self._daemon_was_lost = True  # it may have started all the same; waiting will tell

    def signal(self, number: int) -> None:
        with contextlib.suppress(*ENGINE_ERRORS), self._engine.api() as api:
            api.kill(self._name, int(number))

    def wait(self) -> Exit | Interrupted:
        with self._cleanup:
            code = None
            if self._stream and not self._daemon_was_lost:
                code = self._follow(self._stream)
            end = self._wait_for_exit()
            if isinstance(end, Exit) and code is not None:
                end = Exit(code, end.oom_killed)
            if capture := self._launch.capture:
                self._take_back(capture)
                if isinstance(end, Exit) and end.code:
                    self._keep_wrapper_output(capture)
            return end

    def _follow(self, stream: socket.socket) -> int | None:
        """Read the container's streams. Returns the task's exit code if the wrapper printed it."""
        if not self._launch.capture:
            with contextlib.ExitStack() as terminal:
                if self._terminal:
                    terminal.enter_context(streams.raw_terminal(self._engine, self._name))
                streams.pass_through(
                    stream,
                    self._launch.streams,
                    self._terminal,
                    lambda: self.signal(signal.SIGPIPE),
                )
            return None
        with contextlib.suppress(SocketError, *ENGINE_ERRORS), self._engine.api() as api:
            for _, data in frames_iter(stream, tty=False):
                code = data.rpartition(ownership.EXIT_MARK)[2].strip()
                if ownership.EXIT_MARK in data and code.isdigit():
                    try:
                        chown = ownership.chown_command(self._engine)
                        api.exec_start(api.exec_create(self._name, chown, user="0")["Id"])
                    except docker.errors.APIError:
                        pass  # the check after the exit finds what is left
                    finally:
                        self.signal(signal.SIGKILL)
                    return int(code)
        return None

    def _wait_for_exit(self) -> Exit | Interrupted:
        while True:
            try:
                with self._engine.api() as api:
                    api.wait(self._name, timeout=None)
                    # On a new connection, which a daemon that is shutting down refuses.
                    state = api.inspect_container(self._name)["State"]
                break
            except docker.errors.NotFound:
                removed = Interrupted("its container was removed")
                return _DAEMON_RESTARTED if self._daemon_was_lost else removed
            except ENGINE_ERRORS as error:
                self._daemon_was_lost = True
                if not self._engine.wait_until_back(self._runtime.cancelled):
                    raise StillRunning(
                        f"the Docker daemon stopped answering ({explain(error)}). Start it again; "
                        f"the next run will then remove the container {self._name}"
                    ) from None
        survived = self._engine.info.get("LiveRestoreEnabled") and state["Status"] != "created"
        if self._daemon_was_lost and not survived:
            return _DAEMON_RESTARTED
        return Exit(state["ExitCode"], state["OOMKilled"])

    def _take_back(self, capture: Capture) -> None:
        if ownership.take_back(capture.folder):
            return
        name = f"{self._name}-chown"
        mount = self._engine.bind(Mount(capture.folder, ownership.FOLDER, writable=True))
        config = {
            "Image": self._image.digest,
            "Entrypoint": ownership.chown_command(self._engine),
            "User": "0",
            "Env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "Labels": self._runtime.labels,
            "HostConfig": {"Mounts": [mount], "NetworkMode": "none"},
        }
        with contextlib.suppress(*ENGINE_ERRORS), self._engine.api() as api:
            self._cleanup.callback(self._runtime.remove_later, name)
            api.create_container_from_config(config, name)
            api.start(name)
            api.wait(name, timeout=None)
        if not ownership.take_back(capture.folder):
            text = f"some files in {capture.folder} are not yours: the image needs a working chown"
            self._runtime.emit(events.Notice("warning", text))

    def _keep_wrapper_output(self, capture: Capture) -> None:
        """What went wrong outside the task's own streams, such as an image with no shell."""
        with contextlib.suppress(*ENGINE_ERRORS), self._engine.api() as api:
            if said := api.logs(self._name, stdout=False, stderr=True, tail=20):
                with open(capture.stderr, "ab") as stderr:
                    stderr.write(said)

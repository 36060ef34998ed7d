"""One attempt in a fresh container: create, start, wait, inspect, and remove later."""

import contextlib
import os
import signal
import socket
from collections.abc import Iterator
from typing import Any

import docker
import msgspec

from taskberth.errors import LaunchError
from taskberth.runs import events
from taskberth.runtimes import folders
from taskberth.runtimes.base import (
    Allotment,
    Capture,
    Exit,
    Image,
    Interrupted,
    Launch,
    Mount,
    StillRunning,
)
from taskberth.runtimes.docker import ownership, streams
from taskberth.runtimes.docker.config import container_config
from taskberth.runtimes.docker.engine import ENGINE_ERRORS, explain
from taskberth.runtimes.docker.holders import Holder
from taskberth.runtimes.docker.terminal import Terminal, on_a_terminal
from taskberth.runtimes.footprint import Footprint
lazy from taskberth.runtimes.docker.runtime import DockerRuntime

_REMOVED = Interrupted("its container was removed")
_NETWORK_LOST = Interrupted("the container that held its network was stopped")
# A container that outlasts its streams was cut off from them by a restart of the daemon.
_EXIT_AFTER_STREAM_SECONDS = 120
_WRAPPER_BYTES = 4096


class Container:
    def __init__(
        self,
        runtime: DockerRuntime,
        launch: Launch,
        image: Image,
        allotment: Allotment,
        held: bool = False,
    ) -> None:
        self._runtime, self._engine = runtime, runtime.engine
        self._launch, self._image, self._held = launch, image, held
        # Named before it exists, since a create that timed out may still have happened.
        self._name = f"taskberth-{allotment.lease}"
        self._restorer = ownership.choose_restorer(self._engine, launch, image)
        self._terminal = not launch.capture and on_a_terminal(launch.streams)
        self._has_input = held or not (launch.stream_files or streams.is_null(launch.streams[0]))
        self._output = streams.Output(launch.streams, self._send)
        self._stream: socket.socket | None = None
        self._wrapper_said = b""
        self._holder: Holder | None = None
        self._daemon_was_lost = self._missed_a_signal = False
        self._cleanup = contextlib.ExitStack()
        with self._removing_on_error():
            try:
                config = self._configure(allotment)
            except ENGINE_ERRORS as error:
                raise LaunchError(f"cannot prepare the container: {explain(error)}") from None
            self._start(config)

    def go(self) -> bool:
        stream, holder = self._stream, self._holder
        if self._daemon_was_lost or not stream or streams.has_ended(stream):
            return False
        if holder and not holder.is_alive:
            return False
        # With no answer the command may have run, so this attempt must end as any that is cut off.
        self._daemon_was_lost = not streams.is_answered(stream)
        if not self._is_heard:
            self._stream = None
            stream.close()
        return True

    def discard(self) -> None:
        with self._cleanup:
            self._runtime.remove_later(self._name)

    @property
    def _is_heard(self) -> bool:
        """Whether its streams are followed to their end."""
        has_exec = self._restorer is ownership.Restorer.EXEC
        return self._engine.polls_for_exit or has_exec or not self._launch.stream_files

    def signal(self, number: int) -> None:
        self._missed_a_signal |= not self._send(number)

    def footprint(self) -> Footprint | None:
        with contextlib.suppress(*ENGINE_ERRORS), self._engine.api() as api:
            found = api.inspect_container(self._name)
            return (
                Footprint([found["State"]["Pid"]], found["Id"]) if found["State"]["Pid"] else None
            )
        return None

    def _send(self, number: int) -> bool:
        """False if the daemon did not answer."""
        try:
            with self._engine.api() as api:
                api.kill(self._name, int(number))
        except docker.errors.APIError:
            pass  # it has ended
        except ENGINE_ERRORS:
            return False
        return True

    def wait(self) -> Exit | Interrupted:
        with self._removing_on_error():
            printed_code = None
            if self._stream and not self._daemon_was_lost:
                printed_code = self._follow(self._stream)
            end = self._wait_for_exit()
        with self._cleanup:
            self._cleanup.callback(self._runtime.remove_later, self._name)
            if self._launch.capture:
                self._take_back(self._launch.capture)
            if isinstance(end, Interrupted):
                if self._holder:  # what removed this container may be about to remove that one
                    self._holder.dismiss()
                return end
            code = self._output.exit_code(end.code) if printed_code is None else printed_code
            code = self._engine.exit_code(code, self._output.first or self._wrapper_said)
            if code and not end.oom_killed and self._holder and not self._holder.is_alive:
                return _NETWORK_LOST
            if code and (files := self._launch.stream_files):
                self._keep_wrapper_output(files[1])
            return Exit(code, end.oom_killed)

    @contextlib.contextmanager
    def _removing_on_error(self) -> Iterator[None]:
        """At once, not later: the caller frees the container's cards when it has the error."""
        try:
            yield
        except BaseException:
            with self._cleanup:
                self._runtime.remove(self._name)
            raise

    def _configure(self, allotment: Allotment) -> dict[str, Any]:
        runtime, launch = self._runtime, self._launch
        files: list[Mount] = []
        if capture := launch.capture:
            for path in launch.stream_files or ():
                open(path, "ab").close()
            if not (self._image.runs_as_root or launch.as_caller):
                for path in (*(launch.stream_files or ()), capture.folder):
                    folders.open_to_group(path)
            if (pool := runtime.holders_for(launch)) and (holder := pool.borrow(self._image)):
                self._holder = holder
                self._cleanup.callback(pool.give_back, holder)
                files = self._cleanup.enter_context(holder.private_files(capture.scratch))
                launch = msgspec.structs.replace(launch, network=holder.network)
        config = container_config(
            self._engine,
            launch,
            self._image,
            allotment,
            runtime.labels,
            self._restorer,
            files,
            self._held,
        )
        if self._has_input:
            config |= {"OpenStdin": True, "StdinOnce": True, "Tty": self._terminal}
        if self._terminal:  # from Docker 23, which spares the command a moment with no size
            config["HostConfig"]["ConsoleSize"] = os.get_terminal_size(1)[::-1]
        return config

    def _start(self, config: dict[str, Any]) -> None:
        try:
            with self._engine.api() as api:
                self._engine.create(config, self._name)
                if self._held or self._is_heard:
                    self._stream = self._engine.attach(self._name, stdin=self._has_input)
                    self._cleanup.enter_context(self._stream)
                api.start(self._name)
        except docker.errors.APIError as error:
            raise LaunchError(self._engine.why_no_start(explain(error))) from None
        except ENGINE_ERRORS:
            self._daemon_was_lost = True  # it may have started all the same; waiting will tell

    def _follow(self, stream: socket.socket) -> int | None:
        """Read the container's streams. Returns the task's exit code if the wrapper printed it."""
        if self._launch.stream_files:
            return self._follow_wrapper(stream)
        with contextlib.ExitStack() as stack:
            typed = None
            if self._terminal:
                typed = stack.enter_context(Terminal(self._engine, self._name, self.signal)).typed
            if self._has_input:
                stack.enter_context(streams.copying_input(self._launch.streams[0], stream, typed))
            self._output.copy(stream, merged=self._terminal)
        return None

    def _follow_wrapper(self, stream: socket.socket) -> int | None:
        for number, data in streams.frames(stream):
            if number == streams.STDERR:
                self._wrapper_said = (self._wrapper_said + data)[-_WRAPPER_BYTES:]
            code = data.rpartition(ownership.EXIT_MARK)[2].strip()
            if ownership.EXIT_MARK in data and code.isdigit():
                # If this fails, the check after the exit finds what is left.
                with contextlib.suppress(*ENGINE_ERRORS), self._engine.api() as api:
                    chown = ownership.chown_command(self._engine.caller)
                    api.exec_start(api.exec_create(self._name, chown, user="0")["Id"])
                self._send(signal.SIGKILL)
                return int(code)
        return None

    def _wait_for_exit(self) -> Exit | Interrupted:
        stopped = Interrupted(f"{self._engine.server} stopped")
        while True:
            try:
                state = self._final_state()
                break
            except docker.errors.NotFound:
                return stopped if self._daemon_was_lost else _REMOVED
            except ENGINE_ERRORS as error:
                self._daemon_was_lost = True
                if not self._engine.wait_until_back(self._is_told_to_stop):
                    raise StillRunning(
                        f"{self._engine.server} stopped answering ({explain(error)}). Start it "
                        f"again; the next run will then remove the container {self._name}"
                    ) from None
        if self._daemon_was_lost and not (self._can_outlive_daemon and state["Status"] == "exited"):
            return stopped
        # `docker rm -f` marks it so before it kills it, and the wait returns before it is gone.
        if state["Status"] in ("removing", "dead"):
            return _REMOVED
        return Exit(state["ExitCode"], state["OOMKilled"])

    @property
    def _can_outlive_daemon(self) -> bool:
        """Attached streams are cut even where containers are kept running."""
        return self._engine.keeps_containers and not self._stream

    def _is_told_to_stop(self) -> bool:
        return self._missed_a_signal or self._runtime.cancelled.is_set()

    def _final_state(self) -> dict[str, Any]:
        if self._daemon_was_lost and not self._can_outlive_daemon:
            self._send(signal.SIGKILL)
        self._engine.wait(self._name, _EXIT_AFTER_STREAM_SECONDS if self._stream else None)
        with self._engine.api() as api:
            # A daemon that is shutting down stops its containers, and the wait returns as for any
            # exit. But it refuses this new connection, or else systemd holds it until a restart.
            state: dict[str, Any] = api.inspect_container(self._name)["State"]
        if not (self._holder and self._holder.is_alive):  # which rules out a restart
            self._daemon_was_lost |= self._engine.restarted_since(state["StartedAt"])
        return state

    def _take_back(self, capture: Capture) -> None:
        if folders.take_back(capture.folder):
            return
        engine, folder = self._engine, self._engine.on_daemon_host(capture.folder)
        ownership.chown_in_container(
            engine, self._image.digest, folder, engine.caller, self._runtime.labels
        )
        if not folders.take_back(capture.folder):
            text = f"some files in {capture.folder} are not yours: the image needs a working chown"
            self._runtime.emit(events.Notice("warning", text))

    def _keep_wrapper_output(self, stderr_path: str) -> None:
        """What went wrong outside the task's own streams, such as an image with no shell."""
        with contextlib.suppress(*ENGINE_ERRORS), self._engine.api() as api:
            if not self._stream:
                self._wrapper_said = api.logs(self._name, stdout=False, stderr=True, tail=20)
            with open(stderr_path, "ab") as stderr:
                stderr.write(self._wrapper_said)

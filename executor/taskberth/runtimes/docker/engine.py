"""The connection to a Docker daemon, and what it can do."""

import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

import docker
import urllib3

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Mount

# requests' errors are OSErrors, but those in the middle of a stream are urllib3's own.
ENGINE_ERRORS = (docker.errors.DockerException, OSError, urllib3.exceptions.HTTPError)

RUN_LABEL, ENTRY_LABEL = "taskberth.run", "taskberth.entry"

_REQUEST_SECONDS = 300  # a loaded daemon can take minutes to create a container
RESTART_SECONDS = 90.0
# Detaching cannot be turned off, and the usual keys would swallow a shell's Ctrl-P.
_KEYS_NOBODY_TYPES = "ctrl-^,ctrl-_,ctrl-],ctrl-@,ctrl-^,ctrl-],ctrl-_,ctrl-@"


class Engine:
    """Raises LaunchError if no daemon answers."""

    def __init__(self, host_paths: Mapping[str, str] | None = None) -> None:
        self._clients = threading.local()
        self._api_version: str | None = None
        self._listed_host_paths = host_paths
        try:
            with self.api() as api:
                self._api_version = api.api_version
                self.info: dict[str, Any] = api.info()
            self._first_bridge_id = self._bridge().get("Id")
        except (*ENGINE_ERRORS, ValueError) as error:
            raise LaunchError(_why_no_daemon(error)) from None
        self.id = str(self.info["ID"])
        options = " ".join(self.info.get("SecurityOptions") or ())
        self.rootless = "name=rootless" in options
        # Relabelling mounts for SELinux would change the user's own files.
        self.security_options = ["label=disable"] if "name=selinux" in options else None
        self._remaps_users = "name=userns" in options
        # The caller, as a container sees it.
        self.caller = "0:0" if self.rootless else f"{os.geteuid()}:{os.getegid()}"

    def check_usable(self) -> None:
        if self._remaps_users:
            raise LaunchError(
                "this Docker daemon remaps users (userns-remap), so tasks could not write their "
                "outputs. Use a rootless or an ordinary daemon, or --runtime host"
            )

    def api(self) -> docker.APIClient:
        """This thread's client. Use it in a `with`, or the SDK keeps a socket for each URL."""
        if not hasattr(self._clients, "api"):
            self._clients.api = docker.from_env(
                version=self._api_version, timeout=_REQUEST_SECONDS
            ).api
            if self._clients.api.base_url.startswith("http+docker://"):
                self._clients.api.trust_env = False  # spares a scan for proxies at each request
        client: docker.APIClient = self._clients.api
        return client

    def attach(self, container: str, stdin: bool = False) -> socket.socket:
        """The container's streams. Attach before it starts, or output is lost."""
        wanted = {"stdin": int(stdin), "stdout": 1, "stderr": 1, "stream": 1}
        with self.api() as api:
            stream = api.attach_socket(container, {**wanted, "detachKeys": _KEYS_NOBODY_TYPES})
        # The SDK wraps the socket in a read-only file, and offers no public way to write to it.
        raw: socket.socket = getattr(stream, "_sock", stream)
        if type(raw) is socket.socket:
            wrapped, raw = stream, raw.dup()
            wrapped._response.close()
        raw.settimeout(None)
        return raw

    def wait_until_back(self, give_up: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + RESTART_SECONDS
        while not give_up() and time.monotonic() < deadline:
            time.sleep(0.25)
            with contextlib.suppress(*ENGINE_ERRORS), self.api() as api:
                return bool(api.ping())
        return False

    def restarted_since(self, moment: str) -> bool:
        """No request gives the daemon's age, but it makes its default network anew at each start.

        Not so if it kept containers running, which the restart then did not harm.
        """
        bridge = self._bridge()
        # The time alone would mislead where the clock was set back after the daemon started.
        if not bridge or bridge["Id"] == self._first_bridge_id:
            return False
        return datetime.fromisoformat(bridge["Created"]) > datetime.fromisoformat(moment)

    def _bridge(self) -> dict[str, Any]:
        """Empty for a daemon with no default network."""
        with contextlib.suppress(docker.errors.APIError), self.api() as api:
            return dict(api.inspect_network("bridge"))
        return {}

    @cached_property
    def is_podman(self) -> bool:
        with self.api() as api:
            return "Podman" in str(api.version().get("Components"))

    def bind(self, mount: Mount) -> docker.types.Mount:
        source = self.on_daemon_host(mount.source)
        return docker.types.Mount(mount.target, source, type="bind", read_only=not mount.writable)

    @property
    def shares_our_paths(self) -> bool:
        return self._host_paths is None

    def on_daemon_host(self, path: str) -> str:
        """A daemon takes paths on its own host, which differ when taskberth is in a container."""
        if self._host_paths is None:
            return path
        path = os.path.realpath(path)
        for here in sorted(self._host_paths, key=len, reverse=True):
            if os.path.commonpath([here, path]) == os.path.normpath(here):
                return os.path.normpath(f"{self._host_paths[here]}/{os.path.relpath(path, here)}")
        raise LaunchError(
            f"{path} is only inside the container that taskberth runs in, where the Docker daemon "
            "cannot reach it. Put it on a volume or bind mount, or map it in the setting host_paths"
        )

    @cached_property
    def _host_paths(self) -> Mapping[str, str] | None:
        found = self._own_mounts()
        return {**(found or {}), **self._listed_host_paths} if self._listed_host_paths else found

    def _own_mounts(self) -> dict[str, str] | None:
        """None unless this process is in one of this daemon's containers."""
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            own = re.search(r"/([0-9a-f]{64})/hostname /etc/hostname ", mounts.read())
        if not own:
            return None
        try:
            with self.api() as api:
                listed = api.inspect_container(own[1])["Mounts"]
        except docker.errors.NotFound:  # a daemon of our own, as in Docker-in-Docker
            return None
        return {mount["Destination"]: mount["Source"] for mount in listed if mount.get("Source")}


def explain(error: BaseException) -> str:
    return str(getattr(error, "explanation", None) or error)


def why_no_start(message: str) -> str:
    if re.search("could not select device driver|CDI|GPU vendor", message):
        remedy = "Install the NVIDIA Container Toolkit and restart Docker, or use --runtime host"
    elif "bind source path does not exist" in message:
        remedy = "The daemon must see the same files as taskberth; see the setting host_paths"
    else:
        remedy = "Check the set-up with `taskberth doctor`"
    return f"Docker could not start the container: {message.rstrip('.')}. {remedy}"


def _why_no_daemon(error: BaseException) -> str:
    where = os.environ.get("DOCKER_HOST") or "its usual socket"
    if "Permission denied" in str(error):
        cause, remedy = "permission denied", "Join the docker group"
    elif re.search("No such file|Connection refused", str(error)):
        cause, remedy = "nothing listens there", "Start Docker"
    else:
        cause, remedy = explain(error), "Check it with `docker info`"
    return (
        f"no Docker daemon answers at {where}: {cause}. {remedy}, or choose to run with no "
        "containers by --runtime host (TASKBERTH_RUNTIME=host)"
    )


def remove_container(api: docker.APIClient, container: str) -> bool:
    """Kill and remove it, with its anonymous volumes. False if that failed."""
    try:
        try:
            api.remove_container(container, force=True, v=True)
        except docker.errors.APIError as error:
            if error.status_code != 409:  # its removal is under way already
                raise
            api.wait(container, timeout=_REQUEST_SECONDS, condition="removed")
    except docker.errors.NotFound:
        pass
    except ENGINE_ERRORS:
        return False
    return True

"""The connection to a Docker daemon, and what it can do."""

import os
import re
import socket
import threading
import time
from collections.abc import Mapping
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
_RESTART_SECONDS = 90.0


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
        except (*ENGINE_ERRORS, ValueError) as error:
            raise LaunchError(_why_no_daemon(error)) from None
        self.id = str(self.info["ID"])
        options = " ".join(self.info.get("SecurityOptions") or ())
        self.rootless = "name=rootless" in options
        self.selinux = "name=selinux" in options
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
        with self.api() as api:
            stream = api.attach_socket(
                container, {"stdin": int(stdin), "stdout": 1, "stderr": 1, "stream": 1}
            )
        # The SDK wraps the socket in a read-only file, and offers no public way to write to it.
        raw: socket.socket = getattr(stream, "_sock", stream)
        if type(raw) is socket.socket:
            wrapped, raw = stream, raw.dup()
            wrapped._response.close()
        raw.settimeout(None)
        return raw

    def wait_until_back(self, cancelled: threading.Event) -> bool:
        deadline = time.monotonic() + _RESTART_SECONDS
        while not cancelled.wait(0.25) and time.monotonic() < deadline:
            try:
                with self.api() as api:
                    return bool(api.ping())
            except ENGINE_ERRORS:
                continue
        return False

    @cached_property
    def is_podman(self) -> bool:
        with self.api() as api:
            return "Podman" in str(api.version().get("Components"))

    def bind(self, mount: Mount) -> docker.types.Mount:
        source = self._on_daemon_host(mount.source)
        return docker.types.Mount(mount.target, source, type="bind", read_only=not mount.writable)

    def _on_daemon_host(self, path: str) -> str:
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
        if self._listed_host_paths:
            return self._listed_host_paths
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            own = re.search(r"/containers/([0-9a-f]{64})/hostname /etc/hostname ", mounts.read())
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


def stop_orphans(engine_id: str, run: str, entry_id: str) -> bool:
    """Remove a dead run's containers. False if some may still be running.

    Only containers that themselves name the dead entry's file are touched, so a forged entry
    cannot have another run's containers killed.
    """
    try:
        engine = Engine()
        if engine.id != engine_id:
            return False
        with engine.api() as api:
            found = api.containers(all=True, filters={"label": f"{RUN_LABEL}={run}"})
            ours = [item for item in found if item["Labels"].get(ENTRY_LABEL) == entry_id]
            gone = [remove_container(api, item["Id"]) for item in ours]
        return all(gone) and all(item in ours or item["State"] == "exited" for item in found)
    except (LaunchError, *ENGINE_ERRORS):
        return False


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

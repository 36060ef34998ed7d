"""What Docker and Podman share: a connection that speaks Docker's API, and what it can do."""

import abc
import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import docker
import urllib3

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Mount

# requests' errors are OSErrors, but those in the middle of a stream are urllib3's own.
ENGINE_ERRORS = (docker.errors.DockerException, OSError, urllib3.exceptions.HTTPError)

RUN_LABEL, ENTRY_LABEL = "taskberth.run", "taskberth.entry"
CDI_KIND = "nvidia.com/gpu"

_REQUEST_SECONDS = 300  # a loaded daemon can take minutes to create a container
RESTART_SECONDS = 90.0
# Detaching cannot be turned off, and the usual keys would swallow a shell's Ctrl-P.
_KEYS_NOBODY_TYPES = "ctrl-^,ctrl-_,ctrl-],ctrl-@,ctrl-^,ctrl-],ctrl-_,ctrl-@"


class Engine(abc.ABC):
    name: str  # of its runtime and its command
    title: str
    server: str  # as in "the Docker daemon"
    id: str  # the same for all who see the same containers
    version: str
    rootless: bool
    has_selinux: bool
    limits_memory: bool
    weighs_cores: bool
    keeps_containers = False  # running, through a restart
    polls_for_exit = False  # so that the end of a container's streams tells sooner

    def __init__(self, host_paths: Mapping[str, str] | None) -> None:
        self._clients = threading.local()
        self._listed_host_paths = host_paths

    @abc.abstractmethod
    def check_usable(self) -> None:
        """Raises LaunchError for an engine that would run tasks wrongly."""

    @abc.abstractmethod
    def create(self, config: Mapping[str, Any], name: str) -> None:
        """`config` is in the terms of Docker's API."""

    @abc.abstractmethod
    def wait(self, container: str, timeout: int | None) -> None:
        """Until it has ended. With a `timeout`, that is expected at once."""

    @abc.abstractmethod
    def network_of(self, container: str) -> str:
        """The NetworkMode that joins a running container's namespace."""

    @abc.abstractmethod
    def uses_cdi(self, uuids: Sequence[str]) -> bool:
        """Whether to ask for these cards as CDI devices, rather than of NVIDIA's hook."""

    @abc.abstractmethod
    def states_under_init(self, container: str) -> list[str]:
        """Of the children of its first process, as `ps` shows them."""

    @abc.abstractmethod
    def _connect(self, timeout: int) -> docker.APIClient: ...

    def restarted_since(self, moment: str) -> bool:
        """Whether a restart may have stopped a container that started then."""
        return False

    def exit_code(self, code: int, first_output: bytes) -> int:
        """As a shell would give it."""
        return code

    def _revive(self) -> None:  # noqa: B027
        """Start it again, if that is this run's to do."""

    def close(self) -> None:  # noqa: B027
        """Containers go on running."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def limitations(self) -> list[str]:
        """What it cannot enforce here, each with its remedy."""
        how = "Use cgroup v2, with systemd delegating" if self.rootless else "Enable"
        lacks = (
            (self.limits_memory, f"cannot enforce memory limits. {how} the memory controller"),
            (self.weighs_cores, f"cannot weigh cores. {how} the cpu controller"),
        )
        return [text for is_able, text in lacks if not is_able]

    @property
    def caller(self) -> str:
        """As a container sees them."""
        return "0:0" if self.rootless else f"{os.geteuid()}:{os.getegid()}"

    @property
    def security_options(self) -> list[str] | None:
        """Relabelling mounts for SELinux would change the user's own files."""
        return ["label=disable"] if self.has_selinux else None

    def api(self) -> docker.APIClient:
        """This thread's client. Use it in a `with`, or the SDK keeps a socket for each URL."""
        clients = self._clients
        if not hasattr(clients, "api"):
            clients.api = self._connect(_REQUEST_SECONDS)
            if clients.api.base_url.startswith("http+docker://"):
                clients.api.trust_env = False  # spares a scan for proxies at each request
        client: docker.APIClient = clients.api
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
            self._revive()
            with contextlib.suppress(*ENGINE_ERRORS), self.api() as api:
                return bool(api.ping())
        return False

    def why_no_start(self, message: str) -> str:
        if "CDI" in message:
            remedy = (
                "Install the NVIDIA Container Toolkit, 1.15 or later, and describe the cards with "
                "`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
            )
        elif re.search("could not select device driver|GPU vendor", message):
            remedy = "Install the NVIDIA Container Toolkit and restart Docker"
        elif re.search("bind source path does not exist|statfs ", message):
            remedy = "It must see the same files as taskberth; see the setting host_paths"
        else:
            remedy = "Check the set-up with `taskberth doctor`"
        return f"{self.title} could not start the container: {message.rstrip('.')}. {remedy}"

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
            f"{path} is only inside the container that taskberth runs in, where {self.server} "
            "cannot reach it. Put it on a volume or bind mount, or map it in the setting host_paths"
        )

    @cached_property
    def _host_paths(self) -> Mapping[str, str] | None:
        found = self._own_mounts()
        return {**(found or {}), **self._listed_host_paths} if self._listed_host_paths else found

    def _own_mounts(self) -> dict[str, str] | None:
        """None unless this process is in one of this daemon's containers."""
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            own = re.search(r"/([0-9a-f]{64})/(?:userdata/)?hostname /etc/hostname ", mounts.read())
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

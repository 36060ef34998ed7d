"""The connection to Podman: Docker's API where Podman is true to it, and else its own."""

import contextlib
import hashlib
import os
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import docker

from taskberth.errors import LaunchError
from taskberth.runtimes.docker.engine import ENGINE_ERRORS, Engine, explain
from taskberth.runtimes.podman.service import Service
from taskberth.runtimes.podman.spec import specification

_DOCKER_API, _OWN_API = "1.41", "v4.0.0"
_OLDEST = (4, 1)  # the first that reads NVIDIA's CDI specifications
_NOT_RUN = re.compile(rb"ERROR \(catatonit:\d+\): failed to exec pid1: (No such)?")
_INIT_FOLDERS = "/usr/libexec/podman:/usr/local/libexec/podman:/usr/lib/podman"


def own_id_prefix() -> str:
    """No user can see another's rootless containers."""
    return f"podman:{os.geteuid()}:"


class Podman(Engine):
    """Raises LaunchError if Podman does not answer."""

    name, title, server = "podman", "Podman", "the Podman service"
    polls_for_exit = True

    def __init__(self, host_paths: Mapping[str, str] | None = None) -> None:
        super().__init__(host_paths)
        self._reviving = threading.Lock()
        self._named_address = os.environ.get("CONTAINER_HOST", "")
        self._service = None if self._named_address else Service()
        try:
            info = self._request("GET", "info")
        except (*ENGINE_ERRORS, ValueError) as error:
            self.close()
            raise LaunchError(
                f"Podman does not answer at {self._address}: {explain(error)}. Check it with "
                "`podman info`, and unset CONTAINER_HOST unless it names a socket on this machine"
            ) from None
        host, self.version = info["host"], info["version"]["Version"]
        store = f"{host['hostname']} {info['store']['graphRoot']}"
        self.id = own_id_prefix() + hashlib.sha256(store.encode()).hexdigest()[:16]
        self.rootless = host["security"]["rootless"]
        self.has_selinux = host["security"]["selinuxEnabled"]
        is_delegated = (host["cgroupVersion"], host["cgroupManager"]) == ("v2", "systemd")
        controllers = host["cgroupControllers"] or () if is_delegated or not self.rootless else ()
        self.limits_memory, self.weighs_cores = "memory" in controllers, "cpu" in controllers

    def check_usable(self) -> None:
        if tuple(map(int, self.version.split(".")[:2])) < _OLDEST:
            raise LaunchError(f"Podman {self.version} is too old. Install 4.1 or later")

    def limitations(self) -> list[str]:
        remedy = "Install catatonit where taskberth runs"
        unsignalled = f"cannot pass SIGTERM on to the programs that a task starts. {remedy}"
        return super().limitations() + ([] if self._init else [unsignalled])

    def close(self) -> None:
        if self._service:
            self._service.close()

    def create(self, config: Mapping[str, Any], name: str) -> None:
        spec = specification(config, name, self._init)
        self._request("POST", "containers/create", json=spec)

    def wait(self, container: str, timeout: int | None) -> None:
        query = {"condition": ["stopped", "exited"], "interval": "10ms" if timeout else "100ms"}
        self._request("POST", f"containers/{container}/wait", params=query, timeout=timeout)

    def network_of(self, container: str) -> str:
        """By path: Podman would not remove a container that another had joined by name."""
        with self.api() as api:
            return f"ns:/proc/{api.inspect_container(container)['State']['Pid']}/ns/net"

    def uses_cdi(self, uuids: Sequence[str]) -> bool:
        return True

    def states_under_init(self, container: str) -> list[str]:
        top = self._request("GET", f"containers/{container}/top?ps_args=ppid,state")
        return [state for parent, state in top["Processes"] or () if parent == "1"]

    def exit_code(self, code: int, first_output: bytes) -> int:
        """catatonit exits 1 if it cannot run the command, and some tools count 1 as success."""
        failure = _NOT_RUN.match(first_output)
        return (127 if failure[1] else 126) if failure and code == 1 else code

    def _revive(self) -> None:
        with self._reviving, contextlib.suppress(LaunchError):
            if self._service and not self._service.is_running:
                self._service.close()
                self._service, self._clients = Service(), threading.local()

    @property
    def _address(self) -> str:
        return self._service.address if self._service else self._named_address

    def _connect(self, timeout: int) -> docker.APIClient:
        if not self._address.startswith("unix://"):
            raise docker.errors.DockerException("that is not a local socket")
        return docker.APIClient(self._address, version=_DOCKER_API, timeout=timeout)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        with self.api() as api:
            url = f"{api.base_url}/{_OWN_API}/libpod/{path}"
            response = api.request(method, url, **{"timeout": api.timeout, **options})
            try:
                response.raise_for_status()
            except OSError as error:
                docker.errors.create_api_error_from_http_exception(error)  # type: ignore[arg-type]
            return response.json()

    @cached_property
    def _init(self) -> str | None:
        path = f"{_INIT_FOLDERS}:{os.environ.get('PATH', os.defpath)}"
        return shutil.which("catatonit", path=path) if self.shares_our_paths else None

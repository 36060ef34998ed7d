"""The connection to a Docker daemon."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION

from taskberth.errors import LaunchError
from taskberth.runtimes.docker.engine import CDI_KIND, ENGINE_ERRORS, Engine, explain

_PING_SECONDS = 60  # under systemd, the first request starts the daemon


def docker_answers() -> bool:
    """With one request. Podman's imitation of its socket does not count."""
    with (
        contextlib.suppress(*ENGINE_ERRORS, ValueError),
        docker.from_env(version=MINIMUM_DOCKER_API_VERSION).api as api,
    ):
        reply = api.get(f"{api.base_url}/_ping", timeout=_PING_SECONDS)
        return reply.ok and "Libpod-API-Version" not in reply.headers
    return False


class Docker(Engine):
    """Raises LaunchError if no daemon answers."""

    name, title, server = "docker", "Docker", "the Docker daemon"

    def __init__(self, host_paths: Mapping[str, str] | None = None) -> None:
        super().__init__(host_paths)
        self._api_version: str | None = None
        try:
            with self.api() as api:
                self._api_version = api.api_version
                self._info: dict[str, Any] = api.info()
            self._first_bridge_id = self._bridge().get("Id")
        except (*ENGINE_ERRORS, ValueError) as error:
            raise LaunchError(_why_no_daemon(error)) from None
        info = self._info
        self.id, self.version = str(info["ID"]), str(info.get("ServerVersion"))
        self._options = " ".join(info.get("SecurityOptions") or ())
        self.rootless = "name=rootless" in self._options
        self.has_selinux = "name=selinux" in self._options
        self.limits_memory = bool(info.get("MemoryLimit"))
        self.weighs_cores = bool(info.get("CPUShares"))
        self.keeps_containers = bool(info.get("LiveRestoreEnabled"))

    def check_usable(self) -> None:
        if "BuildahVersion" in self._info:
            raise LaunchError(
                "Docker's socket is Podman's here, and would drop GPU requests. Use --runtime "
                "podman; if podman is not installed beside taskberth, also set CONTAINER_HOST"
            )
        if "name=userns" in self._options:
            raise LaunchError(
                "this Docker daemon remaps users (userns-remap), so tasks could not write their "
                "outputs. Use a rootless or an ordinary daemon, or --runtime host"
            )

    def create(self, config: Mapping[str, Any], name: str) -> None:
        with self.api() as api:
            api.create_container_from_config(config, name)

    def wait(self, container: str, timeout: int | None) -> None:
        with self.api() as api:
            api.wait(container, timeout=timeout)

    def network_of(self, container: str) -> str:
        return f"container:{container}"

    def uses_cdi(self, uuids: Sequence[str]) -> bool:
        """Where it can: cards that the toolkit's hook adds are lost at a systemd reload."""
        return self._cdi_names.issuperset(uuids)

    def states_under_init(self, container: str) -> list[str]:
        with self.api() as api:
            init = str(api.inspect_container(container)["State"]["Pid"])
            processes = api.top(container, "-eo pid,ppid,stat")["Processes"] or ()
        return [state for _, parent, state in processes if parent == init]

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

    def _connect(self, timeout: int) -> docker.APIClient:
        return docker.from_env(version=self._api_version, timeout=timeout).api

    @cached_property
    def _cdi_names(self) -> set[str]:
        """Docker lists them from 28.2. Before that, it only tells where it looks."""
        if found := self._info.get("DiscoveredDevices"):
            return {device["ID"].removeprefix(f"{CDI_KIND}=") for device in found}
        folders = self._info.get("CDISpecDirs") or ()
        if self.rootless:  # to which these are links, and it does not follow them
            folders = [
                name for name in folders if not name.startswith(("/etc", "/run", "/var/run"))
            ]
        names: set[str] = set()
        for path in (path for name in folders for path in Path(name).glob("*.*")):
            with contextlib.suppress(OSError, ValueError):
                if path.suffix in (".json", ".yaml") and CDI_KIND in (text := path.read_text()):
                    names.update(re.findall(r"""name"?:\s*["']?((?:GPU|MIG)-[\w-]+)""", text))
        return names


def _why_no_daemon(error: BaseException) -> str:
    where = os.environ.get("DOCKER_HOST") or "its usual socket"
    if "Permission denied" in str(error):
        cause, remedy = "permission denied", "Join the docker group"
    elif re.search("No such file|Connection refused", str(error)):
        cause, remedy = "nothing listens there", "Start Docker"
    else:
        cause, remedy = explain(error), "Check it with `docker info`"
    return (
        f"no Docker daemon answers at {where}: {cause}. {remedy}, use Podman or Apptainer, or "
        "choose to run with no containers by --runtime host (TASKBERTH_RUNTIME=host)"
    )

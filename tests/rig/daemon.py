"""A Docker daemon as tests see it, whoever started it."""

import functools
import hashlib
from contextlib import closing, suppress
from pathlib import Path
from uuid import uuid4

import docker
from docker.errors import APIError, DockerException
from docker.types import DeviceRequest

from tests.rig import images
from tests.rig.missing import missing


class Daemon:
    image = images.TINY

    def __init__(self, host):
        self.host = host

    @functools.cached_property
    def client(self):
        return docker.DockerClient(base_url=self.host)

    @property
    def env(self):
        return {"DOCKER_HOST": self.host}

    @property
    def socket(self):
        """The socket's path, or None if the daemon is reached some other way."""
        scheme, _, path = self.host.partition("://")
        return Path(path) if scheme == "unix" else None

    def answers(self):
        try:
            with closing(docker.DockerClient(base_url=self.host, timeout=10)) as client:
                return client.ping()
        except DockerException, OSError:
            return False

    def import_image(self, name=images.TINY, *changes, files=None):
        """Make a variant and return its name: `import_image("lab/user:1", "USER 1234")`."""
        return images.import_image(self.client, name, changes, files)

    def derive_image(self, script, *changes):
        """The tiny image after a shell script has run in it, which unlike `files` can delete."""
        tag = hashlib.sha256(
            repr((self.client.images.get(self.image).id, script, changes)).encode()
        )
        name = f"lab/derived:{tag.hexdigest()[:16]}"
        if not self.client.api.images(name):
            run = self.client.containers.run
            container = run(self.image, ["sh", "-ec", script], network_mode="none", detach=True)
            try:
                assert container.wait()["StatusCode"] == 0, container.logs()
                container.commit(*name.split(":"), changes=list(changes))
            finally:
                container.remove(force=True)
        return name

    @functools.cached_property
    def accepts_gpus(self):
        """Whether a container can be given one of the double's cards.

        A daemon with no NVIDIA toolkit refuses, and so does one with the real toolkit.
        """
        request = DeviceRequest(
            driver="nvidia", device_ids=[f"GPU-{uuid4()}"], capabilities=[["gpu"]]
        )
        container = self.client.containers.create(
            self.image, ["true"], device_requests=[request], network_mode="none"
        )
        try:
            container.start()
        except APIError:
            return False
        finally:
            container.remove(force=True)
        return True

    def require_gpus(self):
        __tracebackhide__ = True
        if not self.accepts_gpus:
            missing(
                f"the daemon at {self.host} refuses the NVML double's cards; "
                "run as root with TASKBERTH_TEST_START_DOCKER=1 for one that takes them"
            )

    def containers_mounting(self, folder):
        """The ids of one test's containers, running or not, on a daemon that others share."""
        return [
            container["Id"]
            for container in self.client.api.containers(all=True)
            if any(Path(m.get("Source", "")).is_relative_to(folder) for m in container["Mounts"])
        ]

    def remove_containers(self, ids):
        for container_id in ids:
            with suppress(APIError):  # already gone, or going
                self.client.api.remove_container(container_id, force=True, v=True)

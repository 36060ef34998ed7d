"""Podman, Apptainer and rootless Docker, each in a sandbox. `engine.serve(lab)` puts one to use.

Their images are made on the tests' Docker daemon, and `add` copies them over.
"""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from functools import partial
from uuid import uuid4

from taskberth.runtimes.apptainer.program import Program
from taskberth.runtimes.apptainer.store import Store
from taskberth.settings import Settings
from tests.rig.daemon import Daemon
from tests.rig.missing import RigUnavailable, missing
from tests.rig.registry import ADDRESS
from tests.rig.sandbox import USER, sandbox
from tests.rig.user import REPOSITORY, as_user
from tests.rig.waiting import wait_until

_NEWER_DOCKERD = REPOSITORY / "build/newer-docker/usr/sbin/dockerd"  # .ci/run puts it there
# Root may lack the capability to raise these to Podman's defaults, and there may be no systemd.
_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
default_rootless_network_cmd = "slirp4netns"
"""
_REGISTRIES_CONF = f'[[registry]]\nlocation = "{ADDRESS}"\ninsecure = true\n'
_STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{home}/store"
rootless_storage_path = "{home}/store"
runroot = "{home}/run/store"
"""


class _Engine:
    name: str  # the runtime's
    needs: tuple[str, ...]  # programs

    def __init__(self, docker, user=None):
        self._docker, self.user = docker, user
        self._added = {}

    def __enter__(self):
        for program in (*self.needs, *(("newuidmap", "slirp4netns") if self.user else ())):
            if not shutil.which(program):
                raise RigUnavailable(f"the tests on {self.name} need {program}")
        with ExitStack() as self._stack:
            self.sandbox = self._stack.enter_context(sandbox(self.name))
            self.programs, self.home = self.sandbox.folder / "bin", self.sandbox.folder / "home"
            for folder in (self.programs, self.home, self.home / "run"):
                folder.mkdir()
                os.chown(folder, self.user or 0, self.user or 0)
            (self.programs / self.needs[0]).symlink_to(shutil.which(self.needs[0]))
            self._cdi_file = self.sandbox.path("/run/cdi/nvidia.json")
            self.env = self._set_up()
            self.add(self._docker.image)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def serve(self, lab):
        lab.engine, lab.user = self, self.user
        lab.env["TASKBERTH_RUNTIME"] = self.name

    def add(self, image):
        """Copy an image from the Docker daemon, under the same name, and return that."""
        found = self._docker.client.images.get(image)
        if self._added.get(image) != found.id:
            archive = self.home / "image.tar"
            archive.write_bytes(b"".join(found.save(named=image)))
            self._load(image, archive)
            self._added[image] = found.id
        return image

    def publish(self, reference, files, login):
        """Push a variant of the tests' image to a registry in the sandbox, and keep no copy."""
        if not shutil.which("skopeo"):
            missing("pushing an image from a sandbox needs skopeo")
        found = self._docker.client.images.get(
            self._docker.import_image(f"lab/published:{uuid4().hex}", files=files)
        )
        (archive := self.home / "image.tar").write_bytes(b"".join(found.save()))
        found.remove(force=True)
        options = "--dest-tls-verify=false", f"--dest-creds={login}"
        self.run("skopeo", "copy", *options, f"docker-archive:{archive}", f"docker://{reference}")
        return reference

    def describe(self, cards):
        """Write a CDI specification, in which each card only sets a variable that names it."""
        devices = [
            {"name": card.uuid, "containerEdits": {"env": [f"CDI_CARD_{number}={card.uuid}"]}}
            for number, card in enumerate(cards)
        ]
        spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}
        self._cdi_file.write_text(json.dumps(spec))

    def containers(self):
        """Running or not."""
        return []

    def reset(self):
        self._cdi_file.unlink(missing_ok=True)

    def run(self, *command):
        done = subprocess.run(**self._invocation(command), capture_output=True, text=True)
        if done.returncode:
            raise RigUnavailable(f"`{' '.join(map(str, command))}` failed: {done.stderr}")
        return done.stdout

    def _invocation(self, command, **env):
        become = as_user(self.user) if self.user else ()
        own = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        env = own | getattr(self, "env", {}) | env
        return {"args": [*self.sandbox.enter(), *become, *command], "env": env}


class Podman(_Engine):
    name, needs = "podman", ("podman", "runc", "catatonit")

    def _set_up(self):
        (self.home / "containers.conf").write_text(_CONTAINERS_CONF)
        (self.home / "storage.conf").write_text(_STORAGE_CONF.format(home=self.home))
        self.sandbox.path("/etc/containers/registries.conf").write_text(_REGISTRIES_CONF)
        self._stack.callback(self.reset)
        return {
            "CONTAINERS_CONF": f"{self.home}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{self.home}/storage.conf",
            "XDG_RUNTIME_DIR": f"{self.home}/run",
            "XDG_DATA_HOME": f"{self.home}/data",
        }

    def _load(self, image, archive):
        self.run("podman", "load", "--input", archive)

    def containers(self):
        return self.run("podman", "ps", "--all", "--quiet").split()

    def reset(self):
        super().reset()
        with suppress(RigUnavailable):  # a container was removing itself
            self.run("podman", "rm", "--all", "--force", "--time=0")


class Apptainer(_Engine):
    name, needs = "apptainer", ("apptainer",)

    def _set_up(self):
        return {"TASKBERTH_IMAGE_DIR": f"{self.home}/images"}

    def sif(self, image):
        return Store(Settings(image_dir=self.home / "images")).place_of(image)

    def _load(self, image, archive):
        self.run("mkdir", "-p", self.sif(image).parent)
        pull = "env", f"PATH={Program().env['PATH']}", "apptainer", "pull", "--force"
        self.run(*pull, self.sif(image), f"docker-archive:{archive}")


class RootlessDocker(_Engine):
    name, needs = "docker", ("dockerd", "rootlesskit")

    def _set_up(self):
        self.daemon = Daemon(f"unix://{self.home}/run/docker.sock")
        dockerd = _NEWER_DOCKERD if _NEWER_DOCKERD.exists() else "dockerd"
        self.has_cdi = int(self.run(dockerd, "--version").split()[2].partition(".")[0]) >= 25
        self._cdi_file = self.home / "cdi/nvidia.json"
        self._cdi_file.parent.mkdir()
        cdi = {"features": {"cdi": True}, "cdi-spec-dirs": [f"{self.home}/cdi"]}
        (self.home / "daemon.json").write_text(json.dumps(cdi if self.has_cdi else {}))
        kit = ["rootlesskit", "--net=slirp4netns", "--copy-up=/etc", "--copy-up=/run"]
        kit += ["--propagation=rslave", "--port-driver=builtin", f"--state-dir={self.home}/kit"]
        command = [*kit, dockerd, "--rootless", f"--config-file={self.home}/daemon.json"]
        with (log := self.home / "log").open("w") as file:
            invocation = self._invocation(command, XDG_RUNTIME_DIR=f"{self.home}/run")
            process = subprocess.Popen(**invocation, stdout=file, stderr=file, process_group=0)
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        wait_until(lambda: process.poll() is not None or self.daemon.answers(), timeout=90)
        if process.poll() is not None:
            raise RigUnavailable(f"rootless dockerd did not start:\n{log.read_text()[-2000:]}")
        return self.daemon.env

    def _load(self, image, archive):
        self.daemon.client.images.load(archive.read_bytes())

    def describe(self, cards):
        if not self.has_cdi:
            missing("Docker reads CDI specifications from version 25")
        super().describe(cards)

    def containers(self):
        return [found["Id"] for found in self.daemon.client.api.containers(all=True)]

    def reset(self):
        super().reset()
        self.daemon.remove_containers(self.containers())


ENGINES = {
    "podman": Podman,
    "rootless podman": partial(Podman, user=USER),
    "rootless docker": partial(RootlessDocker, user=USER),
    "apptainer": partial(Apptainer, user=USER),
    "apptainer as root": Apptainer,
}

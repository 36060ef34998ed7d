"""An image registry that wants a password, on the loopback of a private daemon or a sandbox."""

import base64
import json
import shutil

from tests.rig.missing import missing

ADDRESS = "127.0.0.1:5000"
USER, PASSWORD = "reader", "open-sesame"
# From `htpasswd -Bbn reader open-sesame`: the registry takes only bcrypt.
_HTPASSWD = "reader:$2y$05$0BjzH5Gz714m08kXgwvhteEBxt41MsxgR9ya9E0MryWvXyWN.REvW"


class Registry:
    def __init__(self, lab):
        if not shutil.which("docker-registry"):
            missing("pulls are tested against docker-registry, which is not installed")
        self._lab = lab
        config = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(lab.root / "registry")}},
            "http": {"addr": ADDRESS},
            "auth": {"htpasswd": {"realm": "lab", "path": str(lab.write("htpasswd", _HTPASSWD))}},
        }
        path = lab.write("registry.yml", json.dumps(config))
        serve = "docker-registry", "serve", path
        self.process = lab.start(*(serve if lab.engine else lab.docker.in_namespace(*serve)))
        self.process.wait_for_stderr("listening on")

    def publish(self, name, files):
        """Return the reference of a new image, which the daemon then no longer has."""
        if self._lab.engine:
            return self._lab.engine.publish(f"{ADDRESS}/{name}", files, f"{USER}:{PASSWORD}")
        daemon = self._lab.docker
        reference = daemon.import_image(f"{ADDRESS}/{name}", files=files)
        login = {"username": USER, "password": PASSWORD}
        progress = daemon.client.api.push(reference, auth_config=login)
        assert '"error"' not in progress, progress
        daemon.client.api.remove_image(reference)
        return reference

    def log_in(self, password=PASSWORD):
        """As `docker login` would, for the lab's user."""
        token = base64.b64encode(f"{USER}:{password}".encode()).decode()
        folder = self._lab.home() / ".docker"
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"auths": {ADDRESS: {"auth": token}}}))

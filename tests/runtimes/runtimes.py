"""What the fixture `runtime` gives, and the sets of runtimes that tests run on."""

import pytest

from tests.rig.engines import ENGINES

ROOTFUL, ROOTLESS = ("docker", "podman"), ("rootless podman", "rootless docker")
WITH_AN_ENGINE = (*ROOTFUL, *ROOTLESS)
IN_CONTAINERS = (*ROOTFUL, pytest.param("rootless podman", marks=pytest.mark.thorough), "apptainer")


def on(*names):
    """In place of the usual: the host and IN_CONTAINERS."""
    return pytest.mark.parametrize("runtime", names, indirect=True)


class Runtime:
    def __init__(self, request, lab):
        self.name, self._lab, self._request = request.param, lab, request
        self.kind = lab.env["TASKBERTH_RUNTIME"] = self.name.removeprefix("rootless ").split()[0]
        if self.name in ENGINES:
            request.getfixturevalue("engines")(self.name).serve(lab)
        elif self.name == "docker":
            lab.docker = self.maker

    @property
    def maker(self):
        """The Docker daemon on which to make images."""
        return self._request.getfixturevalue("docker")

    def add(self, image):
        return self._lab.engine.add(image) if self._lab.engine else image

    def install_cards(self, *models):
        cards = self._request.getfixturevalue("gpus").install(*models)
        if self._lab.engine:
            self._lab.engine.describe(cards)
        elif self.name == "docker":
            self.maker.require_gpus()
        return cards

    def containers(self):
        """Of this test, running or not."""
        if self._lab.engine:
            return self._lab.engine.containers()
        return self._lab.containers() if self._lab.docker else []

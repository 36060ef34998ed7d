"""Tries whether an engine can hand over a GPU."""

import os

from taskberth.runtimes.docker.config import device_request
from taskberth.runtimes.docker.engine import (
    ENGINE_ERRORS,
    Engine,
    explain,
    remove_container,
)

_NO_SUCH_PROGRAM = "/taskberth-probe"


def gpu_problem(engine: Engine, uuid: str) -> tuple[bool, str | None]:
    """Whether it could be tried, and what went wrong.

    Devices are set up before the program is looked for, so any image will do, and none of it runs.
    """
    name = f"taskberth-probe-{os.urandom(4).hex()}"
    with engine.api() as api:
        try:
            if not (images := api.images(quiet=True)):
                return False, None
            host = {"DeviceRequests": [device_request(engine, [uuid])], "NetworkMode": "none"}
            config = {"Image": images[0], "Entrypoint": [_NO_SUCH_PROGRAM], "HostConfig": host}
            engine.create(config, name)
            api.start(name)
        except ENGINE_ERRORS as error:
            if _NO_SUCH_PROGRAM not in explain(error):
                return True, engine.why_no_start(explain(error))
        finally:
            remove_container(api, name)
    return True, None

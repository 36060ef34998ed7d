"""A task's container, as Docker's API describes one."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from docker.types import DeviceRequest

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Allotment, Image, Launch, Mount
from taskberth.runtimes.docker import ownership
from taskberth.runtimes.docker.engine import Engine
from taskberth.units import MIB

_SHARES_PER_CORE, _MOST_SHARES = 1024, 262144
_LARGEST_ID = 2**31 - 1  # that Docker takes for a user or group


def container_config(
    engine: Engine,
    launch: Launch,
    image: Image,
    allotment: Allotment,
    labels: Mapping[str, str],
    restorer: ownership.Restorer,
    extra_mounts: Sequence[Mount],
) -> dict[str, Any]:
    env = {
        **launch.env,
        **allotment.env,
        # CUDA images ask for all cards, and get them wherever nvidia is the default runtime.
        "NVIDIA_VISIBLE_DEVICES": ",".join(allotment.cards) or "void",
        "TINI_KILL_PROCESS_GROUP": "1",
    }
    argv = [*(image.entrypoint if launch.keep_entrypoint else ()), *launch.argv]
    mounts = [*launch.mounts, *extra_mounts]
    if files := launch.stream_files:
        argv = ["/bin/sh", "-c", ownership.wrapper_script(engine, restorer), "taskberth", *argv]
        mounts.append(Mount(files[0], ownership.STDOUT, writable=True))
        mounts.append(Mount(files[1], ownership.STDERR, writable=True))
    if launch.capture and restorer is not ownership.Restorer.NOBODY:
        mounts.append(Mount(launch.capture.folder, ownership.FOLDER, writable=True))
    _refuse_raw_bytes("the argument", argv)
    _refuse_raw_bytes("the path", [path for m in mounts for path in (m.source, m.target)])
    for name, value in env.items():
        _refuse_raw_bytes("the variable", [name + value], shown=name)
    groups = {0} if engine.rootless else {os.getegid(), *os.getgroups()}
    host: dict[str, Any] = {
        "Mounts": [engine.bind(mount) for mount in mounts],
        "Init": True,  # as process 1, the task's shell would ignore SIGTERM
        "GroupAdd": [str(group) for group in sorted(groups) if group <= _LARGEST_ID],
        "ShmSize": allotment.shm_mib * MIB,
        "LogConfig": {"Type": "json-file" if files else "none"},
        "ReadonlyRootfs": launch.read_only_root,
        "NetworkMode": launch.network or "default",
        "CapAdd": ["ALL"] if launch.privileged else None,
        "SecurityOpt": engine.security_options,
    }
    if engine.info.get("CPUShares"):
        host["CpuShares"] = min(allotment.cpus * _SHARES_PER_CORE, _MOST_SHARES)
    if allotment.memory_limit_mib:
        host["Memory"] = host["MemorySwap"] = allotment.memory_limit_mib * MIB
    if allotment.cards:
        host["DeviceRequests"] = [device_request(allotment.cards)]
    return {
        "Image": image.digest,
        "Entrypoint": argv,
        "WorkingDir": launch.workdir,
        "User": engine.caller if launch.as_caller else "",
        "Env": [f"{name}={value}" for name, value in env.items()],
        "Labels": {**labels, ownership.OWNER_LABEL: engine.caller},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": host,
    }


def _refuse_raw_bytes(what: str, texts: Sequence[str], shown: str = "") -> None:
    """Docker's API is JSON, and would silently replace them."""
    for text in texts:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise LaunchError(
                f"{what} {shown or text[:200]!a} is not UTF-8, which Docker cannot pass on. "
                "Change it, or use --runtime host"
            ) from None


def device_request(uuids: Sequence[str]) -> DeviceRequest:
    return DeviceRequest(driver="nvidia", device_ids=list(uuids), capabilities=[["gpu"]])

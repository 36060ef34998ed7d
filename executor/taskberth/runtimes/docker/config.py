"""A task's container, as Docker's API describes one."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from docker.types import DeviceRequest

from taskberth.runtimes.base import Allotment, Image, Launch, Mount
from taskberth.runtimes.docker import ownership
from taskberth.runtimes.docker.engine import CDI_KIND, Engine
from taskberth.runtimes.texts import refuse_raw_bytes
from taskberth.units import MIB

_SHARES_PER_CORE, _MOST_SHARES = 1024, 262144
_LARGEST_ID = 2**31 - 1  # that Docker takes for a user or group
# Waits for a line and answers it. If the run dies first, the input ends and nothing runs.
_HOLD = "read -r _ || exit; exec </dev/null; echo; "


def container_config(
    engine: Engine,
    launch: Launch,
    image: Image,
    allotment: Allotment,
    labels: Mapping[str, str],
    restorer: ownership.Restorer,
    extra_mounts: Sequence[Mount],
    held: bool,
) -> dict[str, Any]:
    for_hook = () if allotment.cards and engine.uses_cdi(allotment.cards) else allotment.cards
    env = {
        **launch.env,
        **allotment.env,
        # CUDA images ask for all cards, and get them wherever nvidia is the default runtime.
        "NVIDIA_VISIBLE_DEVICES": ",".join(for_hook) or "void",
        "TINI_KILL_PROCESS_GROUP": "1",
    }
    argv = [*(image.entrypoint if launch.keep_entrypoint else ()), *launch.argv]
    mounts = [*launch.mounts, *extra_mounts]
    if files := launch.stream_files:
        script = _HOLD * held + ownership.wrapper_script(engine, restorer)
        argv = ["/bin/sh", "-c", script, "taskberth", *argv]
        mounts.append(Mount(files[0], ownership.STDOUT, writable=True))
        mounts.append(Mount(files[1], ownership.STDERR, writable=True))
    if launch.capture and restorer is not ownership.Restorer.NOBODY:
        mounts.append(Mount(launch.capture.folder, ownership.FOLDER, writable=True))
    refuse_raw_bytes(engine.title, argv, mounts, env)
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
    if engine.weighs_cores:
        host["CpuShares"] = min(allotment.cpus * _SHARES_PER_CORE, _MOST_SHARES)
    if allotment.memory_limit_mib and engine.limits_memory:
        host["Memory"] = host["MemorySwap"] = allotment.memory_limit_mib * MIB
    if allotment.cards:
        host["DeviceRequests"] = [device_request(engine, allotment.cards)]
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


def device_request(engine: Engine, uuids: Sequence[str]) -> DeviceRequest:
    if engine.uses_cdi(uuids):
        return DeviceRequest(driver="cdi", device_ids=[f"{CDI_KIND}={uuid}" for uuid in uuids])
    return DeviceRequest(driver="nvidia", device_ids=list(uuids), capabilities=[["gpu"]])

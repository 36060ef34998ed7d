"""A container, from Docker's terms into Podman's own.

Podman's imitation of Docker's `create` drops GPU requests, and splits mounts' paths at commas.
"""

from collections.abc import Mapping
from typing import Any

_INIT = "/.taskberth/init"
_NAMESPACE_MODES = ("none", "host", "bridge", "private", "slirp4netns", "pasta")


def specification(config: Mapping[str, Any], name: str, init: str | None) -> dict[str, Any]:
    """`init` is catatonit's path. Podman would start it without the flag that signals a group."""
    host, argv = config["HostConfig"], config["Entrypoint"]
    mounts = [_bind(m["Source"], m["Target"], m.get("ReadOnly")) for m in host.get("Mounts", ())]
    if host.get("Init") and init:
        mounts.append(_bind(init, _INIT, read_only=True))
        argv = [_INIT, "-g", "--", *argv]
    limits: dict[str, Any] = {}
    if "Memory" in host:
        limits["memory"] = {"limit": host["Memory"], "swap": host["MemorySwap"]}
    if "CpuShares" in host:
        limits["cpu"] = {"shares": host["CpuShares"]}
    requests = host.get("DeviceRequests", ())
    return {
        "name": name,
        "image": config["Image"],
        "entrypoint": argv,
        "work_dir": config.get("WorkingDir"),
        "user": config.get("User"),
        "groups": host.get("GroupAdd"),
        "env": dict(variable.split("=", 1) for variable in config.get("Env", ())),
        "httpproxy": False,
        "labels": config.get("Labels"),
        "healthconfig": config.get("Healthcheck"),
        "stdin": config.get("OpenStdin"),
        "terminal": config.get("Tty"),
        "init": bool(host.get("Init") and not init),
        "systemd": "false",
        "sdnotifyMode": "ignore",
        "stop_timeout": 0,  # or a forced removal would wait ten seconds
        "remove": host.get("AutoRemove"),
        "mounts": mounts,
        "shm_size": host.get("ShmSize"),
        "read_only_filesystem": host.get("ReadonlyRootfs"),
        "log_configuration": {"driver": "none"},  # its streams are always attached
        "cap_add": host.get("CapAdd"),
        "selinux_opts": ["disable"] if host.get("SecurityOpt") else None,
        "sysctl": host.get("Sysctls"),
        "resource_limits": limits or None,
        "devices": [{"path": device} for request in requests for device in request["DeviceIDs"]],
        **_network(host["NetworkMode"]),
    }


def _bind(source: str, target: str, read_only: bool | None) -> dict[str, Any]:
    options = ["rbind", "ro" if read_only else "rw"]
    return {"type": "bind", "source": source, "destination": target, "options": options}


def _network(mode: str) -> dict[str, Any]:
    if mode == "default":
        return {}
    if mode.startswith("ns:"):
        return {"netns": {"nsmode": "path", "value": mode.removeprefix("ns:")}}
    if mode in _NAMESPACE_MODES:
        return {"netns": {"nsmode": mode}}
    return {"netns": {"nsmode": "bridge"}, "Networks": {mode: {}}}

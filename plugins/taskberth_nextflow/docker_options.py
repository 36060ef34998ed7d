"""`runOptions` and `containerOptions` as launch options.

They are flags of Docker, Podman or Apptainer. Any of those is read on any runtime.
"""

import argparse
import functools
import os
import platform
import re
import shlex
import subprocess
from collections.abc import Iterable
from typing import NoReturn

import msgspec

from taskberth.plugin_api import MIB, Mount, UsageError, parse_bytes

_CARD_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
_CDI_CARD = "nvidia.com/gpu="
_PLATFORMS = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}
# What the reservation decides, what every task has anyway, and what has no bearing on a task.
_NEEDLESS_SWITCHES = (
    *("--rm", "--init", "-i", "--interactive", "-t", "--tty"),
    *("--nv", "--nvccli", "--cleanenv", "--no-home", "--writable-tmpfs", "--no-eval"),
    *("--compat", "--contain", "--containall", "-C"),
)
_NEEDLESS = ("--gpus", "--runtime", "--ipc", "--name", "--label", "-l", "--no-mount")
_IGNORED = ("--ulimit", "--memory", "-m", "--memory-swap", "--cpus", "--cpu-shares")


class DockerOptions(msgspec.Struct, frozen=True, kw_only=True):
    env: dict[str, str] = {}
    mounts: tuple[Mount, ...] = ()
    shm_mib: int | None = None
    user: str | None = None
    network: str | None = None
    privileged: bool = False
    read_only: bool = False
    keep_entrypoint: bool = True
    warnings: tuple[str, ...] = ()

    def as_caller(self, image_runs_as_root: bool) -> bool:
        name = (self.user or "").partition(":")[0]
        if not name or (name in ("0", "root") and image_runs_as_root):
            return False
        if name.replace("root", "0") != str(os.geteuid()):
            raise _refusal(f"--user {self.user}", "Use $(id -u):$(id -g), or the image's own user")
        return True


def gpus_asked_for(options: str) -> int | None:
    """By a process's own flags. `all` means one, as the other cards may be in use."""
    found = re.search(r"(?:^|\s)--gpus[=\s]+['\"]*(?:count=)?(\d*)", options)
    if found:
        return int(found[1][:9] or 1)
    return options.count(_CDI_CARD) or (1 if "--nv" in options.split() else None)


def passed_on(items: Iterable[str]) -> dict[str, str]:
    """NAME=VALUE, or NAME for the caller's value if there is one."""
    parts = (item.partition("=") for item in items)
    return {
        name: value if equals else os.environ[name]
        for name, equals, value in parts
        if (equals or name in os.environ) and name not in _CARD_VARIABLES
    }


def read_options(text: str, task_folder: str) -> DockerOptions:
    """Raises UsageError for a flag that cannot be honoured."""
    return _read(text, task_folder if re.search("pwd|NXF_TASK_WORKDIR", text, re.I) else "/")


@functools.lru_cache(256)
def _read(text: str, folder: str) -> DockerOptions:
    flags, unknown = _parser().parse_known_args(_words(text, folder))
    if unknown:
        raise _refusal(unknown[0], "Remove it; docs/nextflow.md lists those that it can")
    if flags.platform and not flags.platform.startswith(_PLATFORMS.get(platform.machine(), "")):
        raise _refusal(f"--platform {flags.platform}", "Pull the image for it, and remove the flag")
    if flags.entrypoint:
        raise _refusal(f"--entrypoint {flags.entrypoint}", "Remove it, or make it empty")
    for device in flags.device:
        if not device.startswith(_CDI_CARD):
            raise _refusal(f"--device {device}", "Remove it; a task gets only its profile's cards")
    for option in flags.security_opt:
        if option not in ("label=disable", "label:disable"):  # which every task has
            raise _refusal(f"--security-opt {option}", "Remove it")
    if flags.userns not in (None, "keep-id"):
        raise _refusal(f"--userns {flags.userns}", "Remove it, or use keep-id")
    binds = [bind for text in flags.bind for bind in text.split(",")]
    listed = [line for path in flags.env_file for line in _variables_in(path)]
    return DockerOptions(
        env=passed_on([*listed, *filter(None, flags.env)]),
        mounts=(
            *map(_volume, flags.volume),
            *map(_mount, flags.mount),
            *map(_apptainer_bind, binds),
        ),
        shm_mib=flags.shm_size,
        user=flags.user or (str(os.geteuid()) if flags.userns else None),
        network=None if flags.network in ("default", "bridge") else flags.network,
        privileged=flags.privileged,
        read_only=flags.read_only,
        keep_entrypoint=flags.entrypoint is None,
        warnings=tuple(
            f"the Docker option {name} is ignored; a task gets the cores and memory of its profile,"
            " and the daemon's other limits"
            for name in _IGNORED
            if vars(flags)[name]
        ),
    )


def _words(text: str, folder: str) -> list[str]:
    """Nextflow pastes the text into a Bash script, and pipelines rely on that for `$(id -u)`."""
    if re.fullmatch(r"[\w\s=:,./-]*", text):
        return shlex.split(text)
    script = f"set -u; NXF_TASK_WORKDIR=$PWD; words=(\n{text}\n); printf '%s\\0' \"${{words[@]}}\""
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env={**os.environ, "PWD": folder},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise UsageError(f"cannot read the Docker options `{text.strip()}`: {reason}")
    return os.fsdecode(done.stdout).split("\0")[:-1] if done.stdout != b"\0" else []


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"in containerOptions or docker.runOptions, {message}")


def _parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    # To Apptainer, -e and --userns are switches.
    parser.add_argument("--env", "-e", action="append", nargs="?", default=[])
    parser.add_argument("--userns", nargs="?")
    for flag in ("--env-file", "--volume -v", "--mount", "--bind -B", "--device", "--security-opt"):
        parser.add_argument(*flag.split(), action="append", default=[])
    for names in (("--user", "-u"), ("--network", "--net"), ("--platform",), ("--entrypoint",)):
        parser.add_argument(*names)
    parser.add_argument("--shm-size", type=_size_in_mib)
    for name in ("--privileged", "--read-only", *_NEEDLESS_SWITCHES):
        parser.add_argument(name, action="store_true")
    for name in (*_NEEDLESS, *_IGNORED):
        parser.add_argument(name, dest=name)
    return parser


def _size_in_mib(text: str) -> int:
    """Docker's units are powers of 1024."""
    try:
        return max(1, parse_bytes(re.sub("(?i)([kmgt])i?b?$", r"\1i", text)) // MIB)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size; write it like 8g") from None


def _variables_in(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = [line.lstrip().rstrip("\n") for line in file]
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read the Docker option --env-file {path}: {error}") from None
    return [line for line in lines if line and not line.startswith("#")]


def _volume(text: str) -> Mount:
    source, _, rest = text.partition(":")
    target, _, modes = rest.partition(":")
    return _bind(f"--volume {text}", source, target, "ro" not in modes.split(","))


def _apptainer_bind(text: str) -> Mount:
    source, target, modes = [*text.split(":"), "", ""][:3]
    return _bind(f"--bind {text}", source, target or source, modes != "ro")


def _mount(text: str) -> Mount:
    fields = dict(field.partition("=")[::2] for field in text.split(","))
    source = fields.get("source") or fields.get("src", "")
    target = fields.get("target") or fields.get("dst") or fields.get("destination", "")
    writable = fields.get("readonly", fields.get("ro", "false")) in ("false", "0")
    return _bind(f"--mount {text}", source, target, writable)


def _bind(written: str, source: str, target: str, writable: bool) -> Mount:
    if not (source.startswith("/") and target.startswith("/")):
        raise _refusal(written, "Mount a path of the host, as in -v /data:/data")
    if not os.path.exists(source):
        raise _refusal(written, f"Make {source}, which does not exist")
    return Mount(source, os.path.normpath(target), writable)


def _refusal(option: str, remedy: str) -> UsageError:
    return UsageError(f"taskberth cannot pass on the Docker option {option}. {remedy}")

"""Puts a task's inputs in its folder, and lists what its container must see for them to resolve."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator

from taskberth.plugin_api import Mount, UsageError
from taskberth_nextflow.messages import Open, Submit

# A link into one of these means the image's own, as in a Python environment.
_SYSTEM = re.compile(r"/($|(bin|dev|etc|lib|lib64|proc|sbin|sys|usr)(/|$))")
_TAIL_BYTES = 4096
_MOST_MOUNTS = 256  # Docker takes seconds to start a container with many more


def stage(task: Submit) -> None:
    """As Nextflow's stageInMode says."""
    for name, source in () if task.in_scratch else task.files.items():
        path = f"{task.folder}/{name}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        match "copy" if name in task.made_files else task.stage_mode:
            case "symlink":
                os.symlink(source, path)
            case "rellink":
                os.symlink(os.path.relpath(source, os.path.dirname(path)), path)
            case "link":
                os.link(source, path)
            case "copy":
                _copy(source, path)
            case mode:
                raise UsageError(f"{mode} is no stageInMode; use symlink, rellink, link or copy")


def met_read_only_file(task: Submit) -> bool:
    """As the end of its standard error tells. The task may have replaced that file."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with (
        contextlib.suppress(OSError),
        open(os.open(f"{task.folder}/.command.err", flags), "rb") as file,
    ):
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return b"Read-only file system" in file.read(_TAIL_BYTES)
    return False


def project_files(task: Submit, run: Open) -> list[str]:
    """Those that its texts name, as in `python ${projectDir}/scripts/plot.py`."""
    texts = [*task.texts.values(), *filter(None, task.environment.values())]
    pattern = re.escape(run.project_dir) + r"""/[^\s'"`$;:,|&<>(){}\[\]*?\\]+"""
    named = {os.path.normpath(path) for text in texts for path in re.findall(pattern, text)}
    return sorted(
        path
        for path in named.difference(task.bin_dirs)
        if os.path.exists(path) and not (within(path, run.work_dir) or within(run.work_dir, path))
    )


def input_mounts(paths: Iterable[str], work_dir: str) -> list[Mount]:
    """Each path read-only where it is on the host, and so is what the links in it lead to."""
    seen: set[str] = set()
    pending = list(paths)
    while pending:
        if (path := pending.pop()) not in seen and os.path.exists(path):
            seen.add(path)
            pending += (target for target in _link_targets(path) if not _SYSTEM.match(target))
    if len(seen) > _MOST_MOUNTS:
        seen = {_wider(path, work_dir) for path in seen}
    return [Mount(os.path.realpath(path), path) for path in outermost(seen)]


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not (kept and within(path, kept[-1])):
            kept.append(path)
    return kept


def _copy(source: str, path: str) -> None:
    """Writable, whatever the source is. One that is not here may be a path in the image."""
    if os.path.isdir(source):
        os.mkdir(path)
        for name in os.listdir(source):
            _copy(f"{source}/{name}", f"{path}/{name}")
    elif os.path.exists(source):
        shutil.copy(source, path)
        os.chmod(path, os.stat(path).st_mode | stat.S_IWUSR)
    else:
        os.symlink(source, path)


def _link_targets(top: str) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        for path in (f"{folder}/{name}" for name in (*folders, *files)):
            if os.path.islink(path):
                yield os.path.normpath(os.path.join(folder, os.readlink(path)))


def _wider(path: str, work_dir: str) -> str:
    if within(path, work_dir):
        return work_dir
    return path if _SYSTEM.match(parent := os.path.dirname(path)) else parent

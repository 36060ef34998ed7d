"""A task's folder, to the cache's form and back. Nextflow then collects the outputs as usual.

An output that is a link is stored as one: by the input that it leads into, or "" for the task's own
folder, and the way from there.
"""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import msgspec

from taskberth.plugin_api import Outputs
from taskberth_nextflow.messages import Submit
from taskberth_nextflow.staging import outermost

Links = dict[str, tuple[str, str]]

_CAPTURED = (".command.out", ".command.err", ".command.env")


class NotStorable(Exception):
    pass


def encode_outputs(task: Submit, outputs: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
    """The files and folders by the names to restore them to, and the values."""
    folder = os.path.realpath(task.folder)
    roots = {os.path.realpath(path): name for name, path in task.files.items()} | {folder: ""}
    paths = {name: path for name in _CAPTURED if os.path.exists(path := f"{folder}/{name}")}
    links: Links = {}
    for name in outermost(os.path.relpath(output, task.folder) for output in outputs):
        root = real = os.path.realpath(f"{folder}/{name}")
        while root not in roots and root != "/":
            root = os.path.dirname(root)
        if real == folder or root not in roots:
            raise NotStorable(f"its output {name} is neither a file in its folder nor an input")
        way = os.path.relpath(real, root)
        if root == folder:
            paths[way] = real
        if (root, way) != (folder, name):
            links[name] = roots[root], way
    return paths, {"links": links}


def decode_links(task: Submit, stored: Outputs) -> Links:
    """Raises ValueError unless each lies in the task's folder, and leads there or to an input."""
    links = msgspec.convert(stored.other_outputs.get("links"), Links)
    for name, (source, way) in links.items():
        if source not in ("", *task.files) or not (
            _leads_down(name) and (way == "." or _leads_down(way))
        ):
            raise ValueError(f"the link {name} leads outside the task's files")
    if len(outermost([*links, *stored.links])) != len(links) + len(stored.links):
        raise ValueError("one link lies beneath another")
    return links


def finish_restoring(task: Submit, stored: Outputs, links: Links) -> None:
    # A strict umask has shut out the next task, if its image has a user: that gets only our group.
    for name, mode in (*stored.folders.items(), *((file.name, file.mode) for file in stored.files)):
        with contextlib.suppress(OSError):  # a file system with no modes
            os.chmod(path := f"{task.folder}/{name}", os.stat(path).st_mode | mode & 0o050)
    for name, (source, way) in links.items():
        os.makedirs(parent := os.path.dirname(path := f"{task.folder}/{name}"), exist_ok=True)
        target = os.path.normpath(f"{task.files[source] if source else task.folder}/{way}")
        os.symlink(target if source else os.path.relpath(target, parent), path)
    with open(f"{task.folder}/.exitcode", "w") as file:  # for a later -resume
        file.write("0")


def _leads_down(way: str) -> bool:
    return "\0" not in way and {"", ".", ".."}.isdisjoint(way.split("/"))

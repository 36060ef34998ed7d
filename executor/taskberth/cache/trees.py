"""Walks inputs and outputs: files, and folders in full."""

import os
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taskberth.cache.digests import Digests
from taskberth.cache.files import Digest, Unusable, digest_of, signature
from taskberth.paths import is_within


class Node(NamedTuple):
    name: str  # from the top of the tree, which is ""
    path: str
    found: os.stat_result

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.found.st_mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.found.st_mode)

    @property
    def executable(self) -> bool:
        return self.is_file and bool(self.found.st_mode & stat.S_IXUSR)


def walk(top: str) -> Iterator[Node]:
    """In a fixed order, each folder before what it holds. Only a link at the top is followed."""
    stack = [Node("", top, os.stat(top))]
    while stack:
        node = stack.pop()
        if stat.S_ISDIR(node.found.st_mode):
            for name in sorted(os.listdir(node.path), reverse=True):
                path = f"{node.path}/{name}"
                stack.append(Node(f"{node.name}/{name}", path, os.lstat(path)))
        elif not (node.is_file or node.is_link):
            raise Unusable(f"{node.path} is a pipe, socket or device")
        yield node


def leads_outside(link: str, top: str) -> bool:
    return not is_within(os.path.realpath(link), os.path.realpath(top))


class Contents(NamedTuple):
    digest: Digest
    stamps: Digest  # differs after a write, even one that was undone


def contents_of(paths: Sequence[str], digests: Digests, follow_links: bool) -> Contents:
    """All that a task can read from these files and folders, but for their own names and times."""
    nodes: list[Node] = []
    tops = list(paths)
    followed: dict[str, int] = {}
    leads_to: dict[str, str] = {}  # a link's own text does not say, if it passes through others
    for top in tops:  # grows as it goes
        digests.check_cancel()
        nodes += (tree := list(walk(top)))
        for link in (node.path for node in tree if node.is_link and follow_links):
            if not os.path.exists(target := os.path.realpath(link)):
                continue
            if not leads_outside(link, top):
                leads_to[link] = "./" + os.path.relpath(target, os.path.realpath(top))
                continue
            if target not in followed:
                followed[target] = len(tops)
                tops.append(target)
            leads_to[link] = f"tree {followed[target]}"
    of_file = iter(digests.of_files([(node.path, node.found) for node in nodes if node.is_file]))
    described = []
    for node in nodes:
        if node.is_file:
            what = f"{'program' if node.executable else 'file'} {next(of_file)}"
        else:
            what = f"link {os.readlink(node.path)}" if node.is_link else "folder"
        described += [node.name, what, leads_to.get(node.path, "")]
    stamps = str([signature(node.found) for node in nodes])
    return Contents(digest_of("\0".join(described)), digest_of(stamps))

"""From a finished task's files to their description, and from the store back to files."""

import contextlib
import os
import stat
from collections.abc import Callable, Mapping
from typing import Any

from taskberth.cache.copying import copy_checked
from taskberth.cache.digests import Digests
from taskberth.cache.files import Unusable
from taskberth.cache.manifest import Outputs, StoredFile, blob_path, check_names
from taskberth.cache.trees import Node, leads_outside, walk


def collect(
    paths: Mapping[str, str], other_outputs: dict[str, Any], digests: Digests
) -> tuple[Outputs, dict[str, str]]:
    """Describe files and folders, given by the names to restore them to; and each file's path."""
    files: dict[str, Node] = {}
    folders: dict[str, int] = {}
    links: dict[str, str] = {}
    live_links = []
    for name, top in sorted(paths.items()):
        if not folders.keys().isdisjoint(_parents(name)):
            continue  # it comes with the folder that holds it
        for node in walk(top):
            if node.is_file:
                files[name + node.name] = node
            elif not node.is_link:
                folders[name + node.name] = node.found.st_mode & 0o777
            elif leads_outside(node.path, top):
                raise Unusable(f"the link {node.path} leads outside its output")
            else:
                links[name + node.name] = os.readlink(node.path)
                live_links += [name + node.name] if os.path.exists(node.path) else []
    # Restored in this order, so that an index is no older than its data, which tools check.
    files = dict(sorted(files.items(), key=lambda f: (f[1].found.st_mtime_ns, -f[1].found.st_size)))
    found = digests.of_files([(node.path, node.found) for node in files.values()])
    stored = [
        StoredFile(name, blob_path(digest), digest, node.found.st_size, node.found.st_mode & 0o777)
        for (name, node), digest in zip(files.items(), found, strict=True)
    ]
    outputs = Outputs(files=stored, folders=folders, links=links, other_outputs=other_outputs)
    check_names(outputs)
    for name in live_links:
        if (target := outputs.resolve(name)) not in files and target not in folders:
            raise Unusable(f"the link {name} passes through a path that is not an output")
    return outputs, {name: node.path for name, node in files.items()}


def restore(outputs: Outputs, cache: str, into: str, digests: Digests, hardlinks: bool) -> None:
    """Make the outputs under `into`, checking every byte. After an error, none of them is left.

    Nothing that exists is overwritten. Nothing is more open than it was, or than the umask allows.
    """
    with contextlib.ExitStack() as undo:

        def on_failure(remove: Callable[[str], None], path: str) -> None:
            undo.callback(_quietly, remove, path)

        for folder in sorted(outputs.all_folders()):
            try:
                os.mkdir(path := f"{into}/{folder}", outputs.folders.get(folder, 0o777) | 0o700)
                on_failure(os.rmdir, path)
            except FileExistsError:
                if os.path.islink(path):
                    raise
        for file in outputs.files:
            source, target = f"{cache}/{blob_path(file.digest)}", f"{into}/{file.name}"
            try:
                if hardlinks and not file.executable and _link(source, target):
                    on_failure(os.unlink, target)
                    whole = digests.of_file(target) == file.digest
                else:
                    fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.mode | 0o600)
                    on_failure(os.unlink, target)
                    whole = _fill_and_close(fd, source, file, digests)
            except FileNotFoundError:
                raise Unusable(f"its stored copy of {file.name} is missing") from None
            if not whole:
                raise Unusable(f"its stored copy of {file.name} is damaged")
            digests.vouch(target, file.digest, file.size)
        for name, target in outputs.links.items():
            os.symlink(target, path := f"{into}/{name}")
            on_failure(os.unlink, path)
        undo.pop_all()


def _fill_and_close(fd: int, source: str, file: StoredFile, digests: Digests) -> bool:
    try:
        if file.executable:  # whatever the umask, as an image's own user may have to run it
            with contextlib.suppress(OSError):  # a file system with no modes
                os.fchmod(fd, os.fstat(fd).st_mode | file.mode & 0o111)
        return copy_checked(source, fd, file.digest, file.size, False, digests.check_cancel)
    finally:
        os.close(fd)


def _parents(name: str) -> list[str]:
    steps = name.split("/")
    return ["/".join(steps[:depth]) for depth in range(1, len(steps))]


def _link(source: str, target: str) -> bool:
    try:
        # A run that holds a link to it may have made it executable.
        if not stat.S_ISREG(mode := os.lstat(source).st_mode) or mode & 0o111:
            return False
        os.link(source, target, follow_symlinks=False)
    except OSError:  # another file system, or another user's file
        return False
    return True


def _quietly(remove: Callable[[str], None], path: str) -> None:
    with contextlib.suppress(OSError):
        remove(path)

"""The cache on disk: manifests by key, and files by digest.

There are no locks. A writer drafts everything, moves the files into place, and the manifest last,
so a kill at any point leaves a whole entry or none. Readers check all that they read, which is
also why nothing is synced: what a crash tears is a miss.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from taskberth.cache import manifest as manifests
from taskberth.cache.files import (
    Unusable,
    copy_checked,
    hash_by_reading,
    open_regular,
    read_bounded,
)
from taskberth.cache.locations import read_config
from taskberth.cache.manifest import MAX_MANIFEST_BYTES, Manifest, StoredFile, blob_path
from taskberth.units import GIB, show_bytes

SECTIONS = ("entries", "blobs", "index", "journals", "tmp")

_KEEP_FREE_SHARE, _KEEP_FREE_MOST_BYTES = 0.05, 5 * GIB


class Store:
    """Methods raise OSError, or Unusable for what is damaged."""

    def __init__(self, folder: Path) -> None:
        self.root = str(folder)
        self.config = read_config(folder)

    def manifest_path(self, key: str) -> str:
        return f"{self.root}/entries/{key[:2]}/{key}.json"

    def read(self, key: str) -> Manifest | None:
        try:
            found = manifests.decode(read_bounded(self.manifest_path(key), MAX_MANIFEST_BYTES))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if found.key != key:
            raise Unusable("its manifest is that of another key")
        return found

    def mark_used(self, key: str) -> None:
        with contextlib.suppress(OSError):  # a read-only cache serves all the same
            os.utime(self.manifest_path(key), follow_symlinks=False)

    def put(
        self, entry: Manifest, sources: Mapping[str, str], check_cancel: Callable[[], None]
    ) -> None:
        """`sources` gives the path of each file by its name."""
        encoded = manifests.encode(entry)
        files = {file.digest: file for file in entry.files}.values()
        self._put_files([f for f in files if not self.has_whole(f)], sources, check_cancel)
        self.replace(f"entries/{entry.key[:2]}/{entry.key}.json", encoded)
        # A prune may have taken a file before it could see this manifest; see upkeep.py.
        gone = [file for file in files if not os.path.exists(self.blob(file.digest))]
        self._put_files(gone, sources, check_cancel)

    def replace(self, name: str, data: bytes) -> None:
        with self._drafts() as drafts:
            draft, fd = drafts()
            with open(fd, "wb") as file:
                file.write(data)
            self.make_folder(os.path.dirname(name))
            os.replace(draft, f"{self.root}/{name}")

    def blob(self, digest: str) -> str:
        return f"{self.root}/{blob_path(digest)}"

    def has_whole(self, file: StoredFile) -> bool:
        try:
            with open_regular(self.blob(file.digest), follow=False) as (fd, found):
                return found.st_size == file.size and hash_by_reading(fd, file.size) == file.digest
        except (OSError, Unusable):
            return False

    def _put_files(
        self, files: list[StoredFile], sources: Mapping[str, str], check_cancel: Callable[[], None]
    ) -> None:
        if not files:
            return
        self.make_folder("tmp")
        check_room(self.root, files, keep_free=True)
        with self._drafts() as drafts:
            ready = []
            for file in files:
                draft, fd = drafts()
                try:
                    source = sources[file.name]
                    if not copy_checked(source, fd, file.digest, file.size, True, check_cancel):
                        raise Unusable(f"{source} changed after the task ended")
                finally:
                    os.close(fd)
                ready.append((draft, file.digest))
            for draft, digest in ready:
                self.make_folder(f"blobs/{digest[:2]}")
                os.replace(draft, self.blob(digest))

    @contextlib.contextmanager
    def _drafts(self) -> Iterator[Callable[[], tuple[str, int]]]:
        """Gives a maker of temporary files, and removes those that were not moved into place."""
        paths: list[str] = []

        def make() -> tuple[str, int]:
            paths.append(name := f"tmp/{os.urandom(16).hex()}")
            return f"{self.root}/{name}", self.open_for_writing(name, os.O_EXCL)

        try:
            yield make
        finally:
            for name in paths:
                with contextlib.suppress(OSError):
                    os.unlink(f"{self.root}/{name}")

    def open_for_writing(self, name: str, flags: int, private: bool = False) -> int:
        """Open or create a file in the cache, with the cache's modes whatever the umask."""
        self.make_folder(os.path.dirname(name))
        flags |= os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        fd = os.open(f"{self.root}/{name}", flags, 0o600)
        with contextlib.suppress(OSError):  # another user's, or a file system with no modes
            os.fchmod(fd, 0o660 if self.config.shared and not private else 0o600)
        return fd

    def make_folder(self, name: str) -> None:
        """Refuses a link on the way, which could lead out of the cache."""
        path = self.root
        for step in name.split("/"):
            path = f"{path}/{step}"
            try:
                if not stat.S_ISDIR(os.lstat(path).st_mode):
                    raise Unusable(f"{path} is not a folder")
            except FileNotFoundError:
                os.makedirs(self.root, 0o700, exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    os.mkdir(path, 0o700)
                    if self.config.shared:
                        os.chmod(path, 0o2770)

    def listing(self, name: str) -> list[os.DirEntry[str]]:
        """What a folder of the cache holds. A link in its place holds nothing."""
        if os.path.islink(path := f"{self.root}/{name}"):
            return []
        try:
            with os.scandir(path) as found:
                return list(found)
        except (FileNotFoundError, NotADirectoryError):
            return []


def check_room(folder: str, files: Iterable[StoredFile], keep_free: bool) -> None:
    disk, size = os.statvfs(folder), sum(file.size for file in files)
    margin = min(disk.f_blocks * disk.f_frsize * _KEEP_FREE_SHARE, _KEEP_FREE_MOST_BYTES)
    if disk.f_blocks and size + (margin if keep_free else 0) > disk.f_bavail * disk.f_frsize:
        free = show_bytes(disk.f_bavail * disk.f_frsize)
        raise OSError(
            errno.ENOSPC, f"{show_bytes(size)} would fill the disk, which has {free} free"
        )

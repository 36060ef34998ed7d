"""The cache on disk: manifests by key, and files by digest.

There are no locks. A writer drafts everything, moves the files into place, and the manifest last,
so a kill at any point leaves a whole entry or none. Readers check all that they read, which is
also why nothing is synced: what a crash tears is a miss.
"""

import contextlib
import errno
import os
import stat
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from taskberth.cache import manifest as manifests
from taskberth.cache.copying import copy_checked
from taskberth.cache.files import Unusable, open_regular, read_bounded, write_all
from taskberth.cache.hashing import hash_file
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
        self._promising, self._promised_bytes = threading.Lock(), 0

    def manifest_path(self, key: str) -> str:
        return f"{self.root}/entries/{key[:2]}/{key}.json"

    def read(self, key: str) -> Manifest | None:
        try:
            found = manifests.decode(read_bounded(self.manifest_path(key), MAX_MANIFEST_BYTES))
        except FileNotFoundError, NotADirectoryError:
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
        size = len(encoded) + sum(file.size for file in files)
        if (limit := self.config.max_bytes) and size > limit:  # it would push all others out
            raise Unusable(f"its {show_bytes(size)} are more than the cache's size limit")
        absent = [file for file in files if not self.has_whole(file)]
        manifest = {f"entries/{entry.key[:2]}/{entry.key}.json": encoded}
        self._publish(absent, sources, manifest, check_cancel)
        # A prune may have taken a file before it could see this manifest; see upkeep.py.
        if gone := [file for file in files if not os.path.exists(self.blob(file.digest))]:
            self._publish(gone, sources, {}, check_cancel)

    def replace(self, name: str, data: bytes) -> None:
        self._publish([], {}, {name: data}, lambda: None)

    def blob(self, digest: str) -> str:
        return f"{self.root}/{blob_path(digest)}"

    def has_whole(self, file: StoredFile) -> bool:
        try:
            with open_regular(self.blob(file.digest), follow=False) as (fd, found):
                return found.st_size == file.size and hash_file(fd, file.size) == file.digest
        except OSError, Unusable:
            return False

    def _publish(
        self,
        files: list[StoredFile],
        sources: Mapping[str, str],
        then: Mapping[str, bytes],
        check_cancel: Callable[[], None],
    ) -> None:
        """Nothing is moved into place until all is written, so a full disk leaves nothing."""
        size = sum(file.size for file in files) + sum(map(len, then.values()))
        drafts: dict[str, str] = {}  # by the names that they will get

        @contextlib.contextmanager
        def draft_of(name: str) -> Iterator[int]:
            drafts[name] = f"tmp/{os.urandom(16).hex()}"
            fd = self.open_for_writing(drafts[name], os.O_EXCL)
            try:
                yield fd
            finally:
                os.close(fd)

        try:
            with self._room_for(size):
                for file in files:
                    source = sources[file.name]
                    with draft_of(blob_path(file.digest)) as fd:
                        if not copy_checked(source, fd, file.digest, file.size, True, check_cancel):
                            raise Unusable(f"{source} changed after the task ended")
                for name, data in then.items():
                    with draft_of(name) as fd:
                        write_all(fd, data)
            for folder in {os.path.dirname(name) for name in drafts}:
                self.make_folder(folder)
            for name in list(drafts):
                os.replace(f"{self.root}/{drafts[name]}", f"{self.root}/{name}")
                del drafts[name]
        finally:
            for draft in drafts.values():
                with contextlib.suppress(OSError):
                    os.unlink(f"{self.root}/{draft}")

    @contextlib.contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Tasks that finish together must not each count on the same free space."""
        self.make_folder("tmp")
        with self._promising:
            check_room(self.root, self._promised_bytes + size, keep_free=True)
            self._promised_bytes += size
        try:
            yield
        finally:
            with self._promising:
                self._promised_bytes -= size

    def open_for_writing(self, name: str, flags: int, private: bool = False) -> int:
        """Open or create a file in the cache, with the cache's modes whatever the umask."""
        self.make_folder(os.path.dirname(name))
        flags |= os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        fd = os.open(path := f"{self.root}/{name}", flags, 0o600)
        if os.fstat(fd).st_nlink > 1:
            os.close(fd)
            raise Unusable(f"{path} is a hard link, perhaps to a file outside the cache")
        with contextlib.suppress(OSError):  # another user's, or a file system with no modes
            os.fchmod(fd, 0o660 if self.config.shared and not private else 0o600)
        return fd

    def make_folder(self, name: str) -> None:
        """Refuses a link on the way, which could lead out of the cache."""
        path = self.root
        for step in name.split("/"):
            path = f"{path}/{step}"
            if not os.path.lexists(path):
                os.makedirs(self.root, 0o700, exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    os.mkdir(path, 0o700)
            if not stat.S_ISDIR((found := os.lstat(path)).st_mode):
                raise Unusable(f"{path} is not a folder")
            # Not only when it is new: its maker may have been killed before this step.
            if self.config.shared and found.st_uid == os.geteuid() and ~found.st_mode & 0o070:
                os.chmod(path, 0o2770)

    def listing(self, name: str) -> list[os.DirEntry[str]]:
        """What a folder of the cache holds. A link in its place holds nothing."""
        if os.path.islink(path := f"{self.root}/{name}"):
            return []
        try:
            with os.scandir(path) as found:
                return list(found)
        except FileNotFoundError, NotADirectoryError:
            return []


def check_room(folder: str, size: int, keep_free: bool) -> None:
    disk = os.statvfs(folder)
    margin = min(disk.f_blocks * disk.f_frsize * _KEEP_FREE_SHARE, _KEEP_FREE_MOST_BYTES)
    if disk.f_blocks and size + (margin if keep_free else 0) > disk.f_bavail * disk.f_frsize:
        free = show_bytes(disk.f_bavail * disk.f_frsize)
        raise OSError(
            errno.ENOSPC, f"{show_bytes(size)} would fill the disk, which has {free} free"
        )

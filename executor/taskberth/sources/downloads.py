"""The folder of S3 downloads, which runs and users may share.

Each version of an object is downloaded once, to a path named after its ETag, and never replaced, so
a task is not disturbed when another run fetches a newer version. A folder is a tree of hard links
to those. Every run asks S3 for the current ETag; without an answer, nothing is served.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from taskberth.errors import Cancelled, SourceError
from taskberth.runs import events
from taskberth.settings import Settings, user_folder
from taskberth.sources.s3 import FILES_AT_ONCE, S3, S3Object
from taskberth.units import show_bytes

_LAYOUT = "v1"
# Every finished file has this time, so that a write to one shows. Equal times also keep an index
# from looking older than its data.
_FINISHED_AT = 946_684_800
_PARTIAL = ".partial"
_LOCK_POLL_SECONDS = 0.05
_PROGRESS_EVERY_SECONDS = 0.5


class Downloads:
    def __init__(
        self, settings: Settings, emit: Callable[[events.Event], None], cancelled: threading.Event
    ) -> None:
        self._top = settings.download_dir or user_folder("cache") / "downloads"
        self._s3, self._emit, self._cancelled = S3(settings.s3_endpoint), emit, cancelled

    def get(self, uri: str, folder: bool | None) -> str:
        """With `folder` None, an object of that name comes before a folder."""
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        try:
            self._top.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not folder and key[-1:] not in "/" and (found := self._s3.find(bucket, key)):
                return str(self._fetch(uri, [found])[0])
            prefix = f"{key.rstrip('/')}/".lstrip("/")
            if folder is not False and (listed := self._s3.list(bucket, prefix)):
                return str(self._tree(uri, prefix, listed))
        except OSError as error:
            raise SourceError(
                f"cannot download {uri} to {self._top}: {error.strerror or error}. "
                "Mend that, or set download_dir"
            ) from None
        kind = {None: "object or folder", True: "folder", False: "object"}[folder]
        raise SourceError(f"there is no {kind} {uri}. Check its name", is_absent=True)

    def _fetch(self, uri: str, objects: Sequence[S3Object]) -> list[Path]:
        paths = [self._place("objects", each, each.key) for each in objects]
        absent = [pair for pair in zip(objects, paths, strict=True) if not _is_whole(*pair)]
        if not absent:
            return paths
        size = sum(each.size for each, _ in absent)
        if size > (free := shutil.disk_usage(self._top).free):
            sizes = f"it needs {show_bytes(size)}, and {show_bytes(free)} is free"
            raise OSError(errno.ENOSPC, sizes)
        meter = _Meter(f"downloading {uri}", size, self._emit, self._cancelled)
        with contextlib.closing(meter), ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            try:
                list(pool.map(lambda pair: self._download(pair[0], pair[1], meter), absent))
            finally:
                meter.close()  # after a failure, this stops the others
        return paths

    def _download(self, wanted: S3Object, path: Path, meter: _Meter) -> None:
        meter.add(0)
        with self._building(path) as partial:
            if _is_whole(wanted, path):  # another run has just fetched it
                return
            with open(partial, "wb") as file:
                self._s3.read(wanted, file, meter.add)
                file.flush()
                os.fsync(file.fileno())
            _finish(partial)
            partial.rename(path)

    def _tree(self, uri: str, prefix: str, listed: Sequence[S3Object]) -> Path:
        for each in listed:
            if {"", ".", ".."} & set(each.key[len(prefix) :].split("/")[:-1]):
                raise SourceError(
                    f"{uri} holds {each.key!r}, which no file can be named. Rename it"
                )
        files = {each.key[len(prefix) :]: each for each in listed if not each.key.endswith("/")}
        tree = self._place("folders", listed, uri)
        if _holds_just(tree, files):
            return tree
        sources = self._fetch(uri, list(files.values()))
        with self._building(tree) as partial:
            if _holds_just(tree, files):
                return tree
            self._make_folder(partial)
            for each in listed:
                self._make_folder(partial / os.path.dirname(each.key[len(prefix) :]))
            for name, source in zip(files, sources, strict=True):
                try:
                    os.link(source, partial / name)
                except PermissionError:  # another user's file, or no links on this file system
                    _finish(shutil.copyfile(source, partial / name))
            if tree.exists():
                shutil.rmtree(tree)
            partial.rename(tree)
        return tree

    def _place(self, kind: str, version: S3Object | Sequence[S3Object], named: str) -> Path:
        if (name := named.rstrip("/").rpartition("/")[2]) in (".", ".."):
            raise SourceError(f"no file can be named after {named!r}. Rename it")
        facts = list(map(tuple, [version] if isinstance(version, S3Object) else version))
        digest = hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
        return self._top / _LAYOUT / kind / digest[:2] / digest / name

    @contextlib.contextmanager
    def _building(self, path: Path) -> Iterator[Path]:
        """A free path to build it at, while no other run does. Clears what a killed one left."""
        self._make_folder(path.parent)
        partial = path.parent.with_suffix(_PARTIAL)
        lock = os.open(path.parent, os.O_RDONLY)
        try:
            while not _try_lock(lock):
                if self._cancelled.wait(_LOCK_POLL_SECONDS):
                    raise Cancelled
            _remove(partial)
            try:
                yield partial
            finally:
                _remove(partial)
        finally:
            os.close(lock)

    def _make_folder(self, path: Path) -> None:
        """Writable by whoever may write the top folder, which alone decides who may read."""
        if not path.parent.is_dir():
            self._make_folder(path.parent)
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            path.chmod(self._top.stat().st_mode & 0o2777 | 0o755)


class _Meter:
    def __init__(
        self,
        activity: str,
        total_bytes: int,
        emit: Callable[[events.Event], None],
        cancelled: threading.Event,
    ) -> None:
        self._activity, self._total, self._emit = activity, total_bytes, emit
        self._cancelled, self._closed = cancelled, False
        self._done, self._told_at = 0, 0.0
        self._lock = threading.Lock()

    def add(self, size: int) -> None:
        with self._lock:
            if self._closed or self._cancelled.is_set():
                raise Cancelled
            self._done += size
            if (now := time.monotonic()) - self._told_at > _PROGRESS_EVERY_SECONDS:
                self._told_at = now
                self._emit(events.Progress(self._activity, self._done, self._total))

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._emit(events.Progress(self._activity, self._done, self._total, finished=True))


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _finish(path: Path) -> None:
    path.chmod(0o444)
    os.utime(path, (_FINISHED_AT, _FINISHED_AT))


def _is_whole(wanted: S3Object, path: Path) -> bool:
    try:
        found = path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return (found.st_size, found.st_mtime) == (wanted.size, _FINISHED_AT)


def _holds_just(tree: Path, files: dict[str, S3Object]) -> bool:
    return (
        tree.is_dir()
        and all(_is_whole(each, tree / name) for name, each in files.items())
        and sum(len(names) for _, _, names in os.walk(tree)) == len(files)
    )


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)

"""Opening, reading and writing single files, whatever has been put in their place."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NewType

from blake3 import blake3

from taskberth.units import MIB

Digest = NewType("Digest", str)  # BLAKE3, in hex

SMALL_FILE_BYTES = MIB


class Unusable(Exception):
    """A file or entry cannot serve the cache. The message says why."""


def why(error: OSError | Unusable) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def digest_of(data: bytes | str) -> Digest:
    encoded = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return Digest(blake3(encoded).hexdigest())


def signature(found: os.stat_result) -> tuple[int, int, int, int]:
    """Changes with every ordinary write, but not with chmod or a new hard link."""
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns


@contextmanager
def open_regular(path: str, follow: bool = True) -> Iterator[tuple[int, os.stat_result]]:
    """Never blocks on a pipe or reads a device."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follow else os.O_NOFOLLOW))
    try:
        if not stat.S_ISREG((found := os.fstat(fd)).st_mode):
            raise Unusable(f"{path} is not a regular file")
        yield fd, found
    finally:
        os.close(fd)


def read_bounded(path: str, most_bytes: int) -> bytes:
    with open_regular(path, follow=False) as (fd, found):
        if found.st_size > most_bytes:
            raise Unusable(f"{path} is larger than {most_bytes // MIB} MiB")
        return os.read(fd, found.st_size)


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]

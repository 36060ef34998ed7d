"""Reading, hashing and copying single files."""

import errno
import fcntl
import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NewType

from blake3 import blake3

from taskberth.units import MIB

Digest = NewType("Digest", str)  # BLAKE3, in hex

SMALL_FILE_BYTES = MIB
_READ_BYTES = 256 * 1024  # stays in the processor's cache between the read and the hash
_COPY_BYTES = 64 * MIB
_FICLONE = 0x40049409
_CANNOT_COPY_IN_KERNEL = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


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


def hash_by_reading(fd: int, size: int, go_on: Callable[[], bool] = lambda: True) -> Digest:
    hasher, offset = blake3(), 0
    buffer = memoryview(bytearray(min(size + 1, _READ_BYTES)))
    while go_on() and (count := os.preadv(fd, [buffer], offset)):
        hasher.update(buffer[:count])
        offset += count
    return Digest(hasher.hexdigest())


def copy_checked(
    source: str,
    target_fd: int,
    digest: str,
    size: int,
    follow: bool,
    check_cancel: Callable[[], None],
) -> bool:
    """Clone or copy a file. False if its bytes are not those of the digest."""
    with open_regular(source, follow) as (fd, before):
        if before.st_size != size:
            return False
        if size <= SMALL_FILE_BYTES:
            write_all(target_fd, data := os.read(fd, size))
            return digest_of(data) == digest
        # Hashing is faster than copying, so on a second core the check costs no time.
        found: list[Digest] = []
        give_up = threading.Event()
        checker = threading.Thread(target=_hash_into, args=(found, fd, size, give_up))
        checker.start()
        try:
            _clone_or_copy(fd, target_fd, size, check_cancel)
        except BaseException:
            give_up.set()
            raise
        finally:
            checker.join()
        unchanged = signature(os.fstat(fd)) == signature(before)
        return found == [digest] and unchanged and os.fstat(target_fd).st_size == size


def _hash_into(found: list[Digest], fd: int, size: int, give_up: threading.Event) -> None:
    try:
        found.append(hash_by_reading(fd, size, lambda: not give_up.is_set()))
    except OSError:
        return  # with no digest, the copy counts as damaged


def _clone_or_copy(source: int, target: int, size: int, check_cancel: Callable[[], None]) -> None:
    try:
        fcntl.ioctl(target, _FICLONE, source)
        return
    except OSError:
        pass  # this file system cannot share blocks between files
    done, within_file_system = 0, True
    while done < size:
        check_cancel()
        count = min(_COPY_BYTES, size - done)
        try:
            if within_file_system:
                count = os.copy_file_range(source, target, count, done)
            else:
                count = os.sendfile(target, source, done, count)
        except OSError as error:
            if not within_file_system or error.errno not in _CANNOT_COPY_IN_KERNEL:
                raise
            within_file_system = False
            continue
        if not count:
            return
        done += count

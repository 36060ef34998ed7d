"""Copying a file into or out of the cache, with its digest checked on the way."""

import contextlib
import errno
import fcntl
import os
import threading
from collections.abc import Callable
lazy import ctypes

from taskberth.cache.files import (
    SMALL_FILE_BYTES,
    Digest,
    digest_of,
    open_regular,
    signature,
    write_all,
)
from taskberth.cache.hashing import hash_file
from taskberth.errors import Cancelled
from taskberth.units import MIB

_COPY_BYTES = 64 * MIB
_FICLONE = 0x40049409
_FALLOC_FL_KEEP_SIZE = 1
_CANNOT_COPY_IN_KERNEL = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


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
    def stop_if_given_up(done: int) -> None:
        if give_up.is_set():
            raise Cancelled

    with contextlib.suppress(OSError, Cancelled):  # with no digest, the copy counts as damaged
        found.append(hash_file(fd, size, stop_if_given_up, threads=1))


def _clone_or_copy(source: int, target: int, size: int, check_cancel: Callable[[], None]) -> None:
    try:
        fcntl.ioctl(target, _FICLONE, source)
        return
    except OSError:
        pass  # this file system cannot share blocks between files
    if size > _COPY_BYTES:
        _allocate(target, size)
    # A Python built against an old glibc, as conda-forge's is, lacks that call.
    done, within_file_system = 0, hasattr(os, "copy_file_range")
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


def _allocate(fd: int, size: int) -> None:
    """Only speeds up the writes that follow, so a refusal does not matter.

    Where a file system cannot do it, os.posix_fallocate would write to every block instead.
    """
    ctypes.CDLL(None).fallocate(fd, _FALLOC_FL_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))

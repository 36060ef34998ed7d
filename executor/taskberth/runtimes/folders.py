"""What the caller can do alone to a task's folder. No link is followed."""

import contextlib
import os
import stat
from collections.abc import Iterator


def open_to_group(folder: str) -> None:
    """An image's user may be anyone, but is given the caller's group."""
    for path, found in _walk(folder):
        if not stat.S_ISLNK(found.st_mode):
            bits = 0o770 if stat.S_ISDIR(found.st_mode) else 0o660
            if found.st_mode & bits != bits:
                os.chmod(path, stat.S_IMODE(found.st_mode) | bits)


def take_back(folder: str) -> bool:
    """Do what the caller can do alone. False if something still belongs to another user."""
    uid, gid = os.geteuid(), os.getegid()
    try:
        for path, found in _walk(folder):
            if found.st_uid != uid:
                os.chown(path, uid, gid, follow_symlinks=False)
            if stat.S_ISDIR(found.st_mode) and found.st_mode & 0o700 != 0o700:
                os.chmod(path, stat.S_IMODE(found.st_mode) | 0o700)
    except OSError:
        return False
    return True


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Each folder comes before it is read, so that the consumer can make it readable."""
    paths = [top]
    while paths:
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(path := paths.pop())
            yield path, found
            if stat.S_ISDIR(found.st_mode):
                paths += (f"{path}/{name}" for name in os.listdir(path))

"""Hashing an open file of any size, in memory that does not grow with it."""

import os
import sys
from collections.abc import Callable
lazy import subprocess

from blake3 import blake3

from taskberth.cache.files import Digest
from taskberth.units import MIB

_READ_BYTES = 256 * 1024  # stays in the processor's cache between the read and the hash
_MAPPED_FROM_BYTES = 256 * MIB  # below this, starting a process costs more than mapping saves


def hash_file(
    fd: int, size: int, progress: Callable[[int], None] = lambda done: None, threads: int = 0
) -> Digest:
    """`progress` gets the bytes done, and may raise to stop. With no `threads`, uses all cores."""
    if size >= _MAPPED_FROM_BYTES and (digest := _hash_mapped(fd, progress, threads)):
        return digest
    hasher, done = blake3(), 0
    buffer = memoryview(bytearray(min(size + 1, _READ_BYTES)))
    while count := os.preadv(fd, [buffer], done):
        hasher.update(buffer[:count])
        progress(done := done + count)
    return Digest(hasher.hexdigest())


def _hash_mapped(fd: int, progress: Callable[[int], None], threads: int) -> Digest | None:
    """None if that failed, as on a file system that cannot map files."""
    program = [sys.executable, "-P", f"{os.path.dirname(__file__)}/hash_mapped.py", str(threads)]
    with subprocess.Popen(
        program, stdin=fd, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as child:
        try:
            for line in child.stdout or ():
                if line.startswith("="):
                    return Digest(line[1:].strip())
                if line.strip().isdecimal():
                    progress(int(line))
        finally:
            child.kill()
    return None

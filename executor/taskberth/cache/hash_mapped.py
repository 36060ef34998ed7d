"""Hashes standard input, a large file. Prints the bytes done, then the digest.

Its argument is the number of threads, or 0 for one on each core.

It is a program of its own because mapping a file is twice as fast as reading it, but kills the
process with SIGBUS if someone truncates the file meanwhile.
"""

import mmap
import os
import sys

from blake3 import blake3

_WINDOW_BYTES = 64 << 20  # mapped at a time, so that memory does not grow with the file


def main() -> None:
    hasher, size = blake3(max_threads=int(sys.argv[1]) or blake3.AUTO), os.fstat(0).st_size
    os.posix_fadvise(0, 0, 0, os.POSIX_FADV_SEQUENTIAL)
    for offset in range(0, size, _WINDOW_BYTES):
        length = min(_WINDOW_BYTES, size - offset)
        # Populated in order, as threads that fault pages in would make a disk seek.
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        with mmap.mmap(0, length, flags, mmap.PROT_READ, offset=offset) as window:
            hasher.update(window)
        print(offset + length, flush=True)
    print("=" + hasher.hexdigest())


if __name__ == "__main__":
    main()

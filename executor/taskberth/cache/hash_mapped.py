"""Hashes standard input, a large file. Prints the bytes done, then the digest.

Its argument is the number of threads, or 0 for one on each core.

It is a program of its own because mapping a file is twice as fast as reading it, but kills the
process with SIGBUS if someone truncates the file meanwhile.
"""

import mmap
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from blake3 import blake3

_WINDOW_BYTES = 64 << 20  # two are mapped at a time, so that memory does not grow with the file


def main() -> None:
    hasher, size = blake3(max_threads=int(sys.argv[1]) or blake3.AUTO), os.fstat(0).st_size
    os.posix_fadvise(0, 0, 0, os.POSIX_FADV_SEQUENTIAL)

    def mapped(offset: int) -> mmap.mmap:
        # Populated in order, as threads that fault pages in would make a disk seek.
        flags, length = mmap.MAP_SHARED | mmap.MAP_POPULATE, min(_WINDOW_BYTES, size - offset)
        return mmap.mmap(0, length, flags, mmap.PROT_READ, offset=offset)

    with ThreadPoolExecutor(1) as ahead:  # reads the next window while this one is hashed
        coming, done = ahead.submit(mapped, 0), 0
        while done < size:
            window = coming.result()
            if (done := done + len(window)) < size:
                coming = ahead.submit(mapped, done)
            hasher.update(window)
            ahead.submit(window.close)
            print(done, flush=True)
    print("=" + hasher.hexdigest())


if __name__ == "__main__":
    main()

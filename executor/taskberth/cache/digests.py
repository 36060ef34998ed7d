"""The digests of files, each read no more often than is needed to notice every change."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
lazy from concurrent.futures import ThreadPoolExecutor

from taskberth.cache.files import SMALL_FILE_BYTES, Digest, Unusable, open_regular, signature
from taskberth.cache.hashing import hash_file
from taskberth.cache.memo import DigestMemo
from taskberth.errors import Cancelled
from taskberth.runs import events
from taskberth.units import GIB, MIB

# A second write within one tick of the file system's clock leaves the times as they were. Some tick
# every two seconds, so a file that changed since then is not remembered.
_SETTLE_NS = 2 * 10**9
_WORTH_WAITING_BYTES = 4 * GIB  # for it to settle, rather than read it twice
_KERNEL_TICK_NS = 11 * 10**6
_WORTH_A_TICK_BYTES = 256 * MIB
_SHOW_PROGRESS_AFTER_SECONDS = 0.5


class Digests:
    """Thread-safe. Raises OSError or Unusable for a file that cannot be hashed, and Cancelled."""

    def __init__(
        self, state_folder: Path, emit: Callable[[events.Event], None], cancelled: threading.Event
    ) -> None:
        self._memo = DigestMemo(state_folder)
        self._emit, self._cancelled = emit, cancelled
        self._vouched: dict[tuple[int, int, int, int], Digest] = {}
        self._changed_at: dict[tuple[int, int, int, int], int] = {}
        self._reading: dict[tuple[int, int], threading.Lock] = {}

    def check_cancel(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def of_files(self, files: Sequence[tuple[str, os.stat_result]]) -> list[Digest]:
        digests = {path: self._remembered(found) for path, found in files}
        large = [p for p, found in files if not digests[p] and found.st_size > SMALL_FILE_BYTES]
        if len(large) > 1:
            with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
                digests.update(zip(large, pool.map(self._read, large), strict=True))
        return [digests[path] or self._read(path) for path, _ in files]

    def of_file(self, path: str) -> Digest:
        return self.of_files([(path, os.stat(path))])[0]

    def vouch(self, path: str, digest: Digest, size: int) -> None:
        """Remember, for this run, a large output that nothing is writing to.

        The usual memory would not do: the file is too new, and engines chmod their outputs. That
        is over when a later task first asks, so the change time is watched from then on.
        """
        if size <= SMALL_FILE_BYTES:
            return
        with contextlib.suppress(OSError):
            found = os.stat(path)
            to_next_tick = found.st_mtime_ns + _KERNEL_TICK_NS - time.time_ns()
            if to_next_tick > 0 and size >= _WORTH_A_TICK_BYTES:
                time.sleep(min(to_next_tick, _KERNEL_TICK_NS) / 1e9)
                to_next_tick -= _KERNEL_TICK_NS
            # Past that tick, any write shows in the time, if the file system keeps it finely.
            if to_next_tick <= 0 and found.st_mtime_ns % 10**7:
                self._vouched[signature(found)] = digest
                self._changed_at.pop(signature(found), None)

    def close(self) -> None:
        self._memo.close()

    def _remembered(self, found: os.stat_result) -> Digest | None:
        if (digest := self._vouched.get(file := signature(found))) and (
            self._changed_at.setdefault(file, found.st_ctime_ns) == found.st_ctime_ns
        ):
            return digest
        return self._memo.get(found) if _unsettled_ns(found) <= 0 else None

    def _read(self, path: str) -> Digest:
        self.check_cancel()
        with open_regular(path) as (fd, found):
            if found.st_size <= SMALL_FILE_BYTES:
                return self._hash(path, fd, found)
            # Shards that share an input wait for the first of them to read it.
            with self._reading.setdefault((found.st_dev, found.st_ino), threading.Lock()):
                if found.st_size >= _WORTH_WAITING_BYTES:
                    self._cancelled.wait(min(max(_unsettled_ns(found), 0), _SETTLE_NS) / 1e9)
                return self._remembered(found) or self._hash(path, fd, found)

    def _hash(self, path: str, fd: int, before: os.stat_result) -> Digest:
        settled = _unsettled_ns(before) <= 0
        digest = self._hash_with_progress(path, fd, before.st_size)
        after = os.fstat(fd)
        if signature(after) != signature(before):
            raise Unusable(f"{path} is being written to")
        if settled and after.st_ctime_ns == before.st_ctime_ns:
            self._memo.put(before, digest)
        return digest

    def _hash_with_progress(self, path: str, fd: int, size: int) -> Digest:
        activity = f"hashing {os.path.basename(path)}"
        shown, show_from = False, time.monotonic() + _SHOW_PROGRESS_AFTER_SECONDS

        def progress(done: int) -> None:
            nonlocal shown, show_from
            self.check_cancel()
            if time.monotonic() > show_from:
                shown, show_from = True, time.monotonic() + _SHOW_PROGRESS_AFTER_SECONDS
                self._emit(events.Progress(activity, done, size))

        try:
            return hash_file(fd, size, progress)
        finally:
            if shown:
                self._emit(events.Progress(activity, 0, 0, finished=True))


def _unsettled_ns(found: os.stat_result) -> int:
    return found.st_ctime_ns + _SETTLE_NS - time.time_ns()

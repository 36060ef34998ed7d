"""What an `on-failure` run has finished, noted without copying anything.

`journals/RUN.jsonl` has a line for each task, and is locked for as long as its run lives. A journal
that nobody has locked is a cancelled or killed run's, and its owner's next run adopts it.
"""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator

import msgspec

from taskberth.cache.files import Unusable, open_regular, write_all
from taskberth.cache.key import FORMAT_VERSION
from taskberth.cache.manifest import Manifest
from taskberth.cache.store import Store

JOURNAL_VERSION = 1


class Finished(msgspec.Struct, frozen=True):
    version: int
    manifest: Manifest
    sources: dict[str, str]


class Journal:
    """Raises OSError or Unusable if it cannot be made, locked or written."""

    def __init__(self, store: Store, run: str) -> None:
        self._lock = threading.Lock()
        self._path = f"{store.root}/journals/{run}.jsonl"
        draft = f"tmp/{os.urandom(16).hex()}"
        self._fd = store.open_for_writing(draft, os.O_EXCL | os.O_APPEND, private=True)
        try:
            # Locked before it gets its name, or another run could take it for a dead run's.
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            store.make_folder("journals")
            os.rename(f"{store.root}/{draft}", self._path)
        except BaseException:
            os.close(self._fd)
            os.unlink(f"{store.root}/{draft}")
            raise

    def add(self, finished: Finished) -> None:
        line = msgspec.json.encode(finished) + b"\n"
        with self._lock:
            write_all(self._fd, line)

    def close(self, keep: bool) -> None:
        if not keep:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
        os.close(self._fd)


def abandoned(store: Store) -> Iterator[Finished]:
    """The tasks of this user's dead runs. Each journal is deleted once it has been read through.

    Other users' journals are left alone: following their paths would copy our files for them.
    """
    for file in store.listing("journals"):
        with contextlib.suppress(OSError, Unusable), open_regular(file.path, False) as (fd, found):
            only_ours = found.st_uid == os.geteuid() and not found.st_mode & 0o022
            if not only_ours or not file.name.endswith(".jsonl"):
                continue
            # Shared, so that runs which start together each adopt it and neither has to wait.
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            with open(fd, "rb", closefd=False) as lines:
                yield from filter(None, map(_decode, lines))
            os.unlink(file.path)


def _decode(line: bytes) -> Finished | None:
    try:
        finished = msgspec.json.decode(line, type=Finished)
    except ValueError, RecursionError:  # cut short by the kill
        return None
    current = (finished.version, finished.manifest.version) == (JOURNAL_VERSION, FORMAT_VERSION)
    named = all(file.name in finished.sources for file in finished.manifest.files)
    return finished if current and named else None

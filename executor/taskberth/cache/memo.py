"""Digests remembered between runs, so that an unchanged file is read once on this machine."""

import contextlib
import os
import sqlite3
import threading
import time
from pathlib import Path

from taskberth.cache.files import Digest, signature

MEMO_VERSION = 1

_MOST_ROWS = 2_000_000  # about 300 MB; the oldest go first
_LOCK_WAIT_SECONDS = 1.0
_SAVE_EVERY_SECONDS = 1.0


class DigestMemo:
    """Only saves time: if the database cannot be used, nothing is remembered beyond this run."""

    def __init__(self, state_folder: Path) -> None:
        self._path = state_folder / f"digests-v{MEMO_VERSION}.sqlite"
        self._lock = threading.Lock()
        self._known: dict[str, Digest] = {}
        self._unsaved: list[tuple[str, str]] = []
        self._saved_at = 0.0
        self._database: sqlite3.Connection | None = None
        self._tried = False
        # The state folder may be a home that several machines share.
        self._host = os.uname().nodename

    def get(self, found: os.stat_result) -> Digest | None:
        name = self._name(found)
        with self._lock:
            if name not in self._known and (database := self._open()):
                with contextlib.suppress(sqlite3.Error):
                    query = "SELECT digest FROM digests WHERE file = ?"
                    row = database.execute(query, (name,)).fetchone()
                    if row and isinstance(row[0], str):
                        self._known[name] = Digest(row[0])
            return self._known.get(name)

    def put(self, found: os.stat_result, digest: Digest) -> None:
        with self._lock:
            self._known[name := self._name(found)] = digest
            self._unsaved.append((name, digest))
            if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
                self._save()

    def close(self) -> None:
        with self._lock:
            self._save()
            if self._database:
                self._database.close()
            self._database = None

    def _name(self, found: os.stat_result) -> str:
        # The change time catches a writer that sets the modification time back.
        return ":".join(map(str, (self._host, *signature(found), found.st_ctime_ns)))

    def _save(self) -> None:
        rows, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        if rows and (database := self._open()):
            with contextlib.suppress(sqlite3.Error), database:
                database.executemany("INSERT OR REPLACE INTO digests VALUES (?, ?)", rows)
                database.execute(
                    "DELETE FROM digests WHERE rowid <= (SELECT max(rowid) FROM digests) - ?",
                    (_MOST_ROWS,),
                )

    def _open(self) -> sqlite3.Connection | None:
        if not self._tried:
            self._tried = True
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                database = sqlite3.connect(
                    self._path, timeout=_LOCK_WAIT_SECONDS, check_same_thread=False
                )
                database.execute(
                    "CREATE TABLE IF NOT EXISTS digests (file TEXT UNIQUE, digest TEXT)"
                )
                self._database = database
            except sqlite3.OperationalError, OSError:
                pass  # locked, read-only or out of space
            except sqlite3.DatabaseError:
                with contextlib.suppress(OSError):
                    self._path.unlink()  # damaged; the next run starts a new one
        return self._database

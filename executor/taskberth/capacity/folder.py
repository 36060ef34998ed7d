"""The ledger on disk: a folder that holds two files for each run.

    RUN.run          its entry, as "CRC32 JSON\\n". Locked for as long as the run lives.
    RUN.wake         a pipe that others write a byte to when it may be that run's turn.
    RUN.N.cleared    user N's note that a dead run of another user has nothing running.
    RUN.N.nested/    the private ledger of whatever runs inside the run's Nth lease.

A run writes only its own files, in place and in one system call. There is no lock over the whole
ledger, so no stopped or hostile process can hold one. Others' files are opened without following
links, and are never trusted for their size, their type or what they say of their owner.
"""

import contextlib
import errno
import fcntl
import os
import select
import stat
import time
import zlib
from pathlib import Path

import msgspec

from taskberth.capacity.entry import Entry
from taskberth.errors import LedgerError

_MAX_ENTRY_BYTES = 1 << 20
_CAREFULLY = os.O_NOFOLLOW | os.O_NONBLOCK
# Passing over an entry for one of these would hide what a healthy run holds.
_OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

# A live run rewrites its entry every beat. One that misses three is stopped, as by Ctrl-Z.
BEAT_SECONDS = 1.0
_STALLED_AFTER_SECONDS = 3 * BEAT_SECONDS

# A read can overlap a write. Pauses between rereads, before the entry counts as damaged.
_REREAD_PAUSES = (0.0, 0.001, 0.004, 0.02, 0.05, 0.2)

_decode = msgspec.json.Decoder(Entry).decode


class Peer(msgspec.Struct, frozen=True):
    """Another run, as the ledger shows it."""

    run: str
    uid: int
    file_id: str
    alive: bool
    stalled: bool
    entry: Entry | None  # None if it is damaged


class LedgerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: frozenset[str] = frozenset()  # as of the last scan
        self._seen: dict[str, tuple[bytes, Entry | None]] = {}

    def create(self, mode: int) -> None:
        """Make the folder if it is missing. One that an administrator made is left as it is."""
        with contextlib.suppress(FileExistsError):
            self.path.mkdir(parents=True)
            self.path.chmod(mode)
        found = self.path.lstat()
        if stat.S_ISLNK(found.st_mode) and found.st_uid not in (0, os.geteuid()):
            raise PermissionError(0, "it is a link made by another user")
        if not os.access(self.path, os.W_OK):
            time.sleep(0.1)  # its maker may be between the two steps above

    def scan(self, but: str = "") -> list[Peer]:
        try:
            self.names = frozenset(os.listdir(self.path))
        except FileNotFoundError:
            self.names = frozenset()
        runs = {name[:-4] for name in self.names if name.endswith(".run")} - {but}
        self._seen = {run: seen for run, seen in self._seen.items() if run in runs}
        return [peer for run in sorted(runs) if (peer := self.read(run))]

    def read(self, run: str) -> Peer | None:
        try:
            fd = os.open(f"{self.path}/{run}.run", os.O_RDONLY | _CAREFULLY)
        except OSError as error:
            if error.errno in _OUR_OWN_TROUBLE:
                raise
            return None
        try:
            found = os.fstat(fd)
            if not stat.S_ISREG(found.st_mode):
                return None
            alive = _is_locked(fd)
            stalled = time.time() - found.st_mtime > _STALLED_AFTER_SECONDS
            entry = self._read_entry(run, fd, alive)
            return Peer(run, found.st_uid, _file_id(found), alive, stalled, entry)
        finally:
            os.close(fd)

    def _read_entry(self, run: str, fd: int, alive: bool) -> Entry | None:
        """A damaged entry reads as the last whole one."""
        seen_line, entry = self._seen.get(run, (None, None))
        for pause in _REREAD_PAUSES if alive else (0.0,):
            if pause:
                time.sleep(pause)
            size = min(os.fstat(fd).st_size, _MAX_ENTRY_BYTES)
            line = os.pread(fd, size, 0).partition(b"\n")[0]
            if line == seen_line:
                return entry
            checksum, _, body = line.partition(b" ")
            if checksum == _checksum(body):
                with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    entry = msgspec.structs.replace(_decode(body), run=run)
                break
        self._seen[run] = line, entry
        return entry

    def wake(self, peer: Peer) -> None:
        with contextlib.suppress(OSError):  # it has gone, or has enough reminders
            fd = os.open(f"{self.path}/{peer.run}.wake", os.O_WRONLY | _CAREFULLY)
            try:
                found = os.fstat(fd)
                if stat.S_ISFIFO(found.st_mode) and found.st_uid == peer.uid:
                    os.write(fd, b".")
            finally:
                os.close(fd)

    def remove(self, run: str) -> None:
        for suffix in ("wake", "run"):
            with contextlib.suppress(OSError):
                os.unlink(f"{self.path}/{run}.{suffix}")


class OwnEntry:
    """This run's two files. Raises LedgerError if they cannot be made, locked or written."""

    def __init__(self, folder: LedgerFolder, mode: int, entry: Entry) -> None:
        self._folder, self._mode, self._run = folder, mode, entry.run
        self._line = _line(entry)
        self._open_fds: list[int] = []
        try:
            self._create()
        except OSError as error:
            self.close(keep=False)
            raise ledger_error(folder.path, error) from None

    def _create(self) -> None:
        self._folder.create(self._mode)
        base = f"{self._folder.path}/{self._run}"
        try:
            # Under another name until it is locked, or a reader would take it for a dead run's.
            self.lock_fd = self._open(f"{base}.new", os.O_CREAT | os.O_EXCL, 0o644)
            fcntl.flock(self.lock_fd, fcntl.LOCK_EX)
            self._write()
            with contextlib.suppress(FileExistsError):
                os.mkfifo(f"{base}.wake")
            self._wake_fd = self._open(f"{base}.wake", 0, 0o622)
            os.rename(f"{base}.new", f"{base}.run")
        finally:
            with contextlib.suppress(OSError):
                os.unlink(f"{base}.new")
        self.file_id = _file_id(os.fstat(self.lock_fd))

    def _open(self, path: str, flags: int, mode: int) -> int:
        self._open_fds.append(fd := os.open(path, os.O_RDWR | _CAREFULLY | flags, 0o600))
        os.fchmod(fd, mode)
        return fd

    def publish(self, entry: Entry | None = None) -> bool:
        """Write the entry if it changed, and say whether it did. With none, show a sign of life."""
        if entry:
            if (line := _line(entry)) == self._line:
                return False
            self._line = line
        try:
            if os.fstat(self.lock_fd).st_nlink:
                self._write()
            else:  # someone cleaned the folder
                self._create()
        except OSError as error:
            raise ledger_error(self._folder.path, error) from None
        return True

    def _write(self) -> None:
        written = 0
        while written < len(self._line):  # after a short write, the next one names the cause
            written += os.pwrite(self.lock_fd, self._line[written:], written)

    def nudge(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_fd, b".")

    def sleep(self, seconds: float) -> bool:
        """True if woken."""
        poll = select.poll()
        poll.register(fd := self._wake_fd, select.POLLIN)
        return bool(poll.poll(max(seconds, 0) * 1000) and os.read(fd, 65536))

    def close(self, keep: bool) -> None:
        """With `keep`, the entry stays as a dead run's, for the next run to clear."""
        if not keep:
            self._folder.remove(self._run)
        while self._open_fds:
            os.close(self._open_fds.pop())


def ledger_error(path: Path, error: OSError) -> LedgerError:
    return LedgerError(
        f"cannot use the ledger in {path}: {error.strerror}. Set TASKBERTH_LEDGER_DIR to a folder "
        "on a local disk that everyone who shares this machine can write to"
    )


def _line(entry: Entry) -> bytes:
    body = msgspec.json.encode(entry)
    return b"%s %s\n" % (_checksum(body), body)


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)


def _file_id(found: os.stat_result) -> str:
    return f"{found.st_dev}:{found.st_ino}"


def _is_locked(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False

"""The ledger on disk, as docs/ledger-format.md describes it.

A run writes only its own files, in place and in one system call. There is no lock over the whole
ledger, so no stopped or hostile process can hold one. Others' files are opened without following
links, and are never trusted for their name, size or type, or for what they say of their owner.
"""

import contextlib
import errno
import fcntl
import math
import os
import re
import select
import stat
import time
import zlib
from pathlib import Path
from typing import Literal

import msgspec

from taskberth.capacity.entry import Entry, within_weight
from taskberth.capacity.location import Location
from taskberth.errors import LedgerError

_MAX_ENTRY_BYTES = 4 << 20
_FILE_NAME = re.compile(r"([\w-]{1,64})\.([\w.]{1,64})", re.ASCII)
_CAREFULLY = os.O_NOFOLLOW | os.O_NONBLOCK
# Passing over an entry for one of these would hide what a healthy run holds.
_OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

# A live run rewrites its entry every beat. One that misses three is stopped, as by Ctrl-Z.
BEAT_SECONDS = 1.0
_STOPPED_AFTER_SECONDS = 3 * BEAT_SECONDS

# A read can overlap a write, and a live run mends real damage at its next beat. These pauses
# between rereads cover both, before an entry counts as damaged.
_REREAD_PAUSES = (0.001, 0.004, 0.02, 0.1, 0.4, BEAT_SECONDS)

_decode = msgspec.json.Decoder(Entry).decode

RunState = Literal["running", "stopped", "killed"]


class Peer(msgspec.Struct, frozen=True):
    """Another run, as the ledger shows it."""

    run: str
    uid: int
    file_id: str
    state: RunState
    entry: Entry | None  # the last whole one, if any was seen; a dead run's has no demands
    damaged: bool

    @property
    def alive(self) -> bool:
        return self.state != "killed"


class LedgerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.suffixes: dict[str, list[str]] = {}  # of each run's files, as of the last scan
        self._whole: dict[str, tuple[bytes, Entry]] = {}
        self._beyond_mending: set[str] = set()

    def scan(self, but: str = "") -> list[Peer]:
        suffixes: dict[str, list[str]] = {}
        with contextlib.suppress(FileNotFoundError):
            for name in filter(None, map(_FILE_NAME.fullmatch, os.listdir(self.path))):
                suffixes.setdefault(name[1], []).append(name[2])
        self.suffixes = suffixes
        self._whole = {run: seen for run, seen in self._whole.items() if run in suffixes}
        peers = {run: self.read(run) for run in suffixes if run != but and "run" in suffixes[run]}
        for pause in _REREAD_PAUSES:
            if not (torn := _damaged_but_alive(peers) - self._beyond_mending):
                break
            time.sleep(pause)
            peers |= {run: self.read(run) for run in torn}
        self._beyond_mending = _damaged_but_alive(peers)
        return [peer for run in sorted(peers) if (peer := peers[run])]

    def read(self, run: str) -> Peer | None:
        try:
            fd = os.open(f"{self.path}/{run}.run", os.O_RDONLY | _CAREFULLY)
        except OSError as error:
            if error.errno in _OUR_OWN_TROUBLE:
                raise
            return None
        try:
            alive = _is_locked(fd)  # first, so that a dead run's entry is read as it was left
            found = os.fstat(fd)
            if not stat.S_ISREG(found.st_mode) or not (alive or found.st_nlink):
                return None
            line = os.pread(fd, min(found.st_size, _MAX_ENTRY_BYTES), 0).partition(b"\n")[0]
        finally:
            os.close(fd)
        silent = abs(time.time() - found.st_mtime) > _STOPPED_AFTER_SECONDS
        state: RunState = "killed" if not alive else "stopped" if silent else "running"
        whole_line, entry = self._whole.get(run, (None, None))
        if line != whole_line and (parsed := _parse(line, run)):
            whole_line, entry = self._whole[run] = line, parsed
        if entry and not alive:
            entry = msgspec.structs.replace(entry, demands=())
        return Peer(run, found.st_uid, _file_id(found), state, entry, line != whole_line)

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
            unlink_quietly(f"{self.path}/{run}.{suffix}")


def _damaged_but_alive(peers: dict[str, Peer | None]) -> set[str]:
    return {run for run, peer in peers.items() if peer and peer.damaged and peer.alive}


def _parse(line: bytes, run: str) -> Entry | None:
    checksum, _, body = line.partition(b" ")
    if checksum != _checksum(body):
        return None
    try:
        entry = _decode(body)
    except ValueError, msgspec.DecodeError, RecursionError:
        return None
    return msgspec.structs.replace(entry, run=run, demands=within_weight(entry.demands))


def _make_folder(location: Location) -> None:
    """One that is there already, as an administrator's, is left as it is."""
    path = location.path
    with contextlib.suppress(FileExistsError):
        path.mkdir(parents=not location.nested)
        path.chmod(location.mode)
    found = path.lstat()
    if stat.S_ISLNK(found.st_mode) and found.st_uid not in (0, os.geteuid()):
        raise PermissionError(0, "it is a link made by another user")
    # Its maker may be between the two steps above.
    while not os.access(path, os.W_OK) and abs(time.time() - found.st_ctime) < BEAT_SECONDS:
        time.sleep(0.02)


class OwnEntry:
    """This run's two files. Raises LedgerError if they cannot be made, locked or written."""

    def __init__(self, location: Location, entry: Entry) -> None:
        self._location, self._run = location, entry.run
        self._base = f"{location.path}/{entry.run}"
        self._line = _line(entry)
        self._open_fds: list[int] = []
        self.restored_at = -math.inf  # when it last found its entry deleted
        try:
            self._create()
        except OSError as error:
            self.close(keep=False)
            raise ledger_error(location.path, error) from None

    def _create(self) -> None:
        _make_folder(self._location)
        draft, pipe = f"{self._base}.new", f"{self._base}.wake"
        with contextlib.ExitStack() as undo:
            # Under another name until it is locked, or a reader would take it for a dead run's.
            lock_fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            undo.callback(os.close, lock_fd)
            undo.callback(unlink_quietly, draft)
            fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.fchmod(lock_fd, 0o644)  # only now, or another user could lock it first
            _write(lock_fd, self._line)
            unlink_quietly(pipe)
            os.mkfifo(pipe, 0o600)
            wake_fd = os.open(pipe, os.O_RDWR | _CAREFULLY)
            undo.callback(os.close, wake_fd)
            if not stat.S_ISFIFO(os.fstat(wake_fd).st_mode):
                raise PermissionError(0, "another user replaced this run's files")
            os.fchmod(wake_fd, 0o622)
            os.rename(draft, f"{self._base}.run")
            undo.pop_all()
        self.lock_fd, self._wake_fd = lock_fd, wake_fd
        self._open_fds += lock_fd, wake_fd
        self.file_id = _file_id(os.fstat(lock_fd))

    def publish(self, entry: Entry | None = None) -> bool:
        """Write the entry if it changed, and say whether it did. With none, show a sign of life."""
        if entry:
            if (line := _line(entry)) == self._line:
                return False
            if len(line) > _MAX_ENTRY_BYTES:  # others would pass over it, and all that it holds
                raise LedgerError("this run holds too many tasks at once. Lower max_cpus")
            self._line = line
        try:
            if self._is_in_place():
                _write(self.lock_fd, self._line)
            else:
                self.restored_at = time.monotonic()
                self._create()
        except OSError as error:
            raise ledger_error(self._location.path, error) from None
        return True

    def _is_in_place(self) -> bool:
        try:
            return _file_id(os.lstat(f"{self._base}.run")) == self.file_id
        except FileNotFoundError:
            return False

    def nudge(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_fd, b".")

    def sleep(self, seconds: float) -> bool:
        """True if woken."""
        poll = select.poll()
        poll.register(fd := self._wake_fd, select.POLLIN)
        with contextlib.suppress(BlockingIOError):
            return bool(poll.poll(max(seconds, 0) * 1000) and os.read(fd, 65536))
        return True

    def close(self, keep: bool) -> None:
        """With `keep`, the entry stays as a dead run's, for the next run to clear."""
        if not keep:
            LedgerFolder(self._location.path).remove(self._run)
        while self._open_fds:
            os.close(self._open_fds.pop())


def ledger_error(path: Path, error: OSError) -> LedgerError:
    return LedgerError(
        f"cannot use the ledger in {path}: {error.strerror}. Set TASKBERTH_LEDGER_DIR to a folder "
        "on a local disk that everyone who shares this machine can write to"
    )


def unlink_quietly(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _write(fd: int, line: bytes) -> None:
    written = 0
    while written < len(line):  # after a short write, the next one names the cause
        written += os.pwrite(fd, line[written:], written)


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

"""Carries a stream through a mailbox, as numbered pieces. A slow reader holds the writer back."""

import contextlib
import itertools
import os
import select
import threading
from collections.abc import Callable

from taskberth.slurm.mailbox import Mailbox, pauses

_PIECE_BYTES = 1 << 20
_MOST_PIECES = 16  # unread at once, so that an endless stream cannot fill the disk
_STOP_CHECK_SECONDS = 0.2


def send(source: int, box: Mailbox, name: str, stop: threading.Event) -> None:
    """Until the source ends, the receiver's end is closed, or `stop` is set."""
    with contextlib.suppress(OSError):
        for number in itertools.count():
            piece = _read(source, stop)
            for pause in pauses():
                names = box.names()
                if f"{name}.closed" in names:
                    return
                if f"{name}.{number - _MOST_PIECES}" not in names:
                    break
                if stop.wait(pause):
                    return
            box.put(f"{name}.{number}", piece)
            if not piece:
                return


def receive(box: Mailbox, name: str, target: int, stop: threading.Event) -> None:
    """Until the stream ends, or `stop` is set and all that was sent by then is written."""
    with contextlib.suppress(OSError):
        for number in itertools.count():
            for pause in pauses():
                is_last_look = stop.is_set()
                if f"{name}.{number}" in box.names():
                    break
                if is_last_look:
                    return
                stop.wait(pause)
            if not (piece := memoryview(box.take(f"{name}.{number}"))):
                return
            try:
                while piece:
                    _is_ready(target, select.POLLOUT, None)
                    piece = piece[os.write(target, piece) :]
            except OSError:
                box.put(f"{name}.closed", None)
                return


def in_thread(work: Callable[[], None], then_close: int | None = None) -> threading.Thread:
    def run() -> None:
        work()
        if then_close is not None:
            os.close(then_close)

    thread = threading.Thread(target=run, name="relay", daemon=True)
    thread.start()
    return thread


def _is_ready(descriptor: int, event: int, seconds: float | None) -> bool:
    poll = select.poll()
    poll.register(descriptor, event)
    return bool(poll.poll(None if seconds is None else seconds * 1000))


def _read(source: int, stop: threading.Event) -> bytes:
    """What has come so far, since each piece costs a file. Empty at the end."""
    while not _is_ready(source, select.POLLIN, _STOP_CHECK_SECONDS):
        if stop.is_set():
            return b""
    piece = bytearray()
    with contextlib.suppress(OSError):  # as from a folder, or a terminal that has hung up
        while more := os.read(source, _PIECE_BYTES):
            piece += more
            if len(piece) >= _PIECE_BYTES or not _is_ready(source, select.POLLIN, 0.005):
                break
    return bytes(piece)

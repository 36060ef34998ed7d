"""Passes the caller's descriptors through to a container."""

import contextlib
import errno
import io
import os
import select
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator

from taskberth.errors import LaunchError

_CHUNK = 1 << 18
_FIRST_BYTES = 100  # enough for the init to say that it could not run the command
_FRAME_HEADER = struct.Struct(">BxxxL")  # the stream's number, and the length of what follows
STDOUT, STDERR = 1, 2
# A container's own writes never fail, so one that ignores SIGPIPE, as Python does, would go on.
_BROKEN_PIPE_GRACE_SECONDS = 2.0


def is_null(descriptor: int) -> bool:
    return os.path.samestat(os.fstat(descriptor), os.stat(os.devnull))


def frames(stream: socket.socket, merged: bool = False) -> Iterator[tuple[int, bytes]]:
    """A container's output, until it ends. A terminal's is `merged`, and has no frames.

    The SDK's reader polls before every 4 KiB, which is slow, and stalls on what TLS has buffered.
    """
    with (
        contextlib.suppress(OSError),
        io.BufferedReader(stream.makefile("rb", 0), _CHUNK) as reader,
    ):
        while merged and (data := reader.read1(_CHUNK)):
            yield STDOUT, data
        while len(header := reader.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
            number, length = _FRAME_HEADER.unpack(header)
            yield number, reader.read(length)


def has_ended(stream: socket.socket) -> bool:
    if stream.fileno() < 0:
        return True
    poll = select.poll()
    poll.register(stream, select.POLLRDHUP)
    return bool(poll.poll(0))


def is_answered(stream: socket.socket) -> bool:
    """Send a line, and wait for a frame. Reads no further, as `frames` would."""
    with contextlib.suppress(OSError), stream.makefile("rb", 0) as unbuffered:
        stream.sendall(b"\n")
        with io.BufferedReader(unbuffered, 1) as reader:
            if len(header := reader.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
                return bool(reader.read(_FRAME_HEADER.unpack(header)[1]))
    return False


class Output:
    """Copies a container's output, and stops the container if that cannot be written."""

    def __init__(self, streams: tuple[int, int, int], send_signal: Callable[[int], object]) -> None:
        self._streams, self._send_signal = streams, send_signal
        self._broken_at: float | None = None
        self._failure: OSError | None = None
        self._killed = False
        self.first = b""

    def copy(self, stream: socket.socket, merged: bool) -> None:
        for number, data in frames(stream, merged):
            self.first += data[: _FIRST_BYTES - len(self.first)]
            try:
                _write_all(self._streams[STDERR if number == STDERR else STDOUT], data)
            except OSError as error:
                self._cannot_write(error)

    def exit_code(self, reported: int) -> int:
        """Raises LaunchError if output was lost that its reader still wanted."""
        if self._failure:
            raise LaunchError(f"cannot write the command's output: {self._failure.strerror}")
        return 128 + signal.SIGPIPE if self._killed and reported else reported

    def _cannot_write(self, error: OSError) -> None:
        if error.errno not in (errno.EPIPE, errno.EIO):  # EIO is a terminal that was hung up
            self._failure = error
        if self._broken_at is None:
            self._broken_at = time.monotonic()
            self._send_signal(signal.SIGPIPE)
        elif not self._killed and time.monotonic() - self._broken_at > _BROKEN_PIPE_GRACE_SECONDS:
            self._killed = True
            self._send_signal(signal.SIGKILL)


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # some CI runners hand out non-blocking pipes
            _wait_for({descriptor: select.POLLOUT})


def _wait_for(wanted: dict[int, int]) -> dict[int, int]:
    poll = select.poll()
    for descriptor, events in wanted.items():
        poll.register(descriptor, events)
    return dict(poll.poll())


@contextlib.contextmanager
def copying_input(
    stdin: int, stream: socket.socket, on_input: Callable[[bytes], None] | None = None
) -> Iterator[None]:
    """Nothing reads `stdin` once the block has ended."""
    ended = os.eventfd(0)

    def copy() -> None:
        # In a background job, the read then fails instead of stopping the whole process.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})
        with contextlib.suppress(OSError):
            while ended not in _wait_for({stdin: select.POLLIN, ended: select.POLLIN}):
                if not (data := os.read(stdin, _CHUNK)):
                    break
                stream.sendall(data)
                if on_input:
                    on_input(data)
        _shut_down(stream, socket.SHUT_WR)

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    try:
        yield
    finally:
        os.eventfd_write(ended, 1)
        _shut_down(stream, socket.SHUT_RDWR)  # in case the container left its input unread
        copier.join()
        os.close(ended)


def _shut_down(stream: socket.socket, direction: int) -> None:
    with contextlib.suppress(OSError):
        socket.socket.shutdown(stream, direction)  # a TLS socket's own would stop decrypting

"""Passes the caller's streams, or its terminal, through to a container."""

import contextlib
import os
import signal
import socket
import termios
import threading
import tty
from collections.abc import Callable, Iterator

from docker.utils.socket import STDERR, SocketError, frames_iter

from taskberth.runtimes.docker.engine import ENGINE_ERRORS, Engine


def on_a_terminal(streams: tuple[int, int, int]) -> bool:
    """A container's terminal merges its streams, so it gets one only if all three are ours."""
    try:
        return (
            streams == (0, 1, 2)
            and all(map(os.isatty, streams))
            and os.tcgetpgrp(0) == os.getpgrp()
        )
    except OSError:
        return False


def pass_through(
    stream: socket.socket,
    streams: tuple[int, int, int],
    terminal: bool,
    on_broken_pipe: Callable[[], None],
) -> None:
    """Returns when the container's output ends."""
    threading.Thread(target=_copy_input, args=(streams[0], stream), daemon=True).start()
    with contextlib.suppress(SocketError, ConnectionError):
        for kind, data in frames_iter(stream, tty=terminal):
            try:
                while data:
                    data = data[os.write(streams[2 if kind == STDERR else 1], data) :]
            except OSError:
                on_broken_pipe()


def _copy_input(stdin: int, stream: socket.socket) -> None:
    # In a background job, the read then fails instead of stopping the whole process.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})
    with contextlib.suppress(OSError):
        while data := os.read(stdin, 65536):
            stream.sendall(data)
    with contextlib.suppress(OSError):
        stream.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def raw_terminal(engine: Engine, container: str) -> Iterator[None]:
    def resize(*_: object) -> None:
        threading.Thread(target=_resize, args=(engine, container), daemon=True).start()

    with contextlib.ExitStack() as undo:
        undo.callback(_restore, termios.tcgetattr(0))
        tty.setraw(0, termios.TCSANOW)
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, resize))
        _resize(engine, container)
        yield


def _resize(engine: Engine, container: str) -> None:
    with contextlib.suppress(*ENGINE_ERRORS), engine.api() as api:
        columns, lines = os.get_terminal_size(1)
        api.resize(container, height=lines, width=columns)


def _restore(modes: "termios._AttrReturn") -> None:
    with contextlib.suppress(termios.error):  # hung up
        termios.tcsetattr(0, termios.TCSADRAIN, modes)

"""Joins the caller's terminal to a container's."""

import contextlib
import os
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable
from typing import Self

from taskberth.runtimes.docker.engine import ENGINE_ERRORS, Engine
from taskberth.runtimes.job_control import suspend

_CTRL_Z = b"\x1a"
_LOOKS_FOR_A_STOP, _SECONDS_BETWEEN_LOOKS = 3, 0.1


def on_a_terminal(streams: tuple[int, int, int]) -> bool:
    """A container's terminal merges its streams, so it gets one only if all three are ours."""
    try:
        return (
            streams == (0, 1, 2)
            and threading.current_thread() is threading.main_thread()
            and all(map(os.isatty, streams))
            and os.tcgetpgrp(0) == os.getpgrp()
        )
    except OSError:
        return False


class Terminal:
    """Within its `with`, the terminal is raw and its size follows through to the container."""

    def __init__(self, engine: Engine, container: str, send_signal: Callable[[int], None]) -> None:
        self._engine, self._container, self._send_signal = engine, container, send_signal
        self._modes = termios.tcgetattr(0)
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        for number, handler in (signal.SIGWINCH, self._resized), (signal.SIGTSTP, self._suspend):
            self._undo.callback(signal.signal, number, signal.signal(number, handler))
        self._undo.callback(self._restore)
        self._make_raw()
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def typed(self, keys: bytes) -> None:
        """No shell in the container would resume a command that Ctrl-Z stopped, so ours must."""
        if _CTRL_Z in keys:
            threading.Thread(target=self._follow_a_stop, daemon=True).start()

    def _follow_a_stop(self) -> None:
        for _ in range(_LOOKS_FOR_A_STOP):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if self._command_is_stopped():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTSTP)
                return
        self._send_signal(signal.SIGCONT)  # harmless, and a stop that went unseen would be a hang

    def _command_is_stopped(self) -> bool:
        """The command is the child of the container's init. A shell's own jobs are not."""
        with contextlib.suppress(*ENGINE_ERRORS):
            return any(state[0] == "T" for state in self._engine.states_under_init(self._container))
        return False

    def _suspend(self, *_: object) -> None:
        self._restore()
        suspend()
        self._make_raw()
        self._send_signal(signal.SIGCONT)

    def _make_raw(self) -> None:
        with contextlib.suppress(termios.error):  # hung up
            tty.setraw(0, termios.TCSANOW)
        self._resize()

    def _restore(self) -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, self._modes)

    def _resized(self, *_: object) -> None:
        threading.Thread(target=self._resize, daemon=True).start()

    def _resize(self) -> None:
        with contextlib.suppress(*ENGINE_ERRORS), self._engine.api() as api:
            columns, lines = os.get_terminal_size(1)
            api.resize(self._container, height=lines, width=columns)

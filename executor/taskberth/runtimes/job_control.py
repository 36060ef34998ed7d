"""Lends the terminal to a command in another process group, as a shell does."""

import contextlib
import os
import signal


def wait_in_foreground(pid: int, group: int) -> int:
    """Wait for a child, and return its code as subprocess would. Ctrl-Z stops it and us."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    # In a pipeline, a pager may need the terminal, so there the command gets it only by asking.
    wants_terminal = os.isatty(0) and os.isatty(1)
    try:
        while True:
            if wants_terminal:
                _hand_over(terminal, os.getpgrp(), group)
            os.killpg(group, signal.SIGCONT)
            status = os.waitpid(pid, os.WUNTRACED)[1]
            _hand_over(terminal, group, os.getpgrp())
            if not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            asked = os.WSTOPSIG(status) in (signal.SIGTTIN, signal.SIGTTOU)
            wants_terminal |= asked
            if not (asked and _foreground(terminal) == os.getpgrp()):
                os.killpg(0, signal.SIGSTOP)
    finally:
        os.close(terminal)


def _foreground(terminal: int) -> int | None:
    try:
        return os.tcgetpgrp(terminal)
    except OSError:  # hung up
        return None


def _hand_over(terminal: int, holder: int, taker: int) -> None:
    if _foreground(terminal) == holder:
        # Taking the terminal back from the background would otherwise stop this process.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
        with contextlib.suppress(OSError):
            os.tcsetpgrp(terminal, taker)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

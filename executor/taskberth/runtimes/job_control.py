"""Lends the terminal to a command in another process group, as a shell does."""

import contextlib
import os
import signal

# What the terminal sends to us while the command does not have it.
_RELAYED = (signal.SIGTSTP, signal.SIGWINCH)


def wait_in_foreground(leader: int) -> bool:
    """Wait for a child that leads its group, and leave it unreaped. Ctrl-Z stops it and us.

    Returns whether it had the terminal when it ended. Needs the main thread.
    """
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return False
    with contextlib.ExitStack() as undo:
        undo.callback(os.close, terminal)
        for number in _RELAYED:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: os.killpg(leader, received))
                undo.callback(signal.signal, number, signal.SIG_DFL)
        return _wait_through_stops(terminal, leader)


def _wait_through_stops(terminal: int, leader: int) -> bool:
    # In a pipeline, a pager may need the terminal, so there the command gets it only by asking.
    wants_terminal = os.isatty(0) and os.isatty(1)
    while True:
        lent = wants_terminal and _foreground(terminal) == os.getpgrp()
        try:
            if lent:
                _give(terminal, leader)
            os.killpg(leader, signal.SIGCONT)
            change = os.waitid(os.P_PID, leader, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        finally:
            if lent:
                _give(terminal, os.getpgrp())
        if not change or change.si_code != os.CLD_STOPPED:
            return lent
        if change.si_status not in (signal.SIGTTIN, signal.SIGTTOU):
            suspend()
        elif _foreground(terminal) != os.getpgrp():
            os.killpg(0, signal.SIGSTOP)  # as any background job that needs the terminal
        wants_terminal |= change.si_status in (signal.SIGTTIN, signal.SIGTTOU)


def suspend() -> None:
    """Stop our job until `fg`. The kernel ignores this where no shell could resume it."""
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.killpg(0, signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)


def _foreground(terminal: int) -> int | None:
    try:
        return os.tcgetpgrp(terminal)
    except OSError:  # hung up
        return None


def _give(terminal: int, group: int) -> None:
    # Taking the terminal back from the background would otherwise stop this process.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
    with contextlib.suppress(OSError):
        os.tcsetpgrp(terminal, group)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)

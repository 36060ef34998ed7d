"""An interactive shell on a real pseudo-terminal, which a test types at."""

import os
import subprocess
import termios
import threading
from contextlib import suppress

import psutil
import pytest

from tests.rig.waiting import wait_until

PROMPT = "outer$ "
CTRL_C, CTRL_D, CTRL_P, CTRL_Q, CTRL_Z = "\x03", "\x04", "\x10", "\x11", "\x1a"


class Terminal:
    def __init__(self, lab):
        self._master, self._slave = os.openpty()
        self.resize(24, 200)
        self._screen = ""
        self._seen = 0
        self._shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            cwd=lab.work,
            env={**lab.environment(), "PS1": PROMPT, "TERM": "dumb"},
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.expect(PROMPT)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        """Wait for `text` after the last that was expected, and return what came between."""
        __tracebackhide__ = True
        with suppress(TimeoutError):
            wait_until(lambda: text in self._screen[self._seen :], timeout=60)
        between, found, _ = self._screen[self._seen :].partition(text)
        if not found:
            pytest.fail(f"the terminal never showed {text!r}:\n{self._screen}")
        self._seen += len(between) + len(text)
        return between

    def exit_code(self):
        """Wait for the prompt, and ask for the last command's code."""
        self.expect(PROMPT)
        self.type("echo code$((0))=$?\n")
        self.expect("code0=")
        return int(self.expect(PROMPT))

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._slave)[3] & termios.ICANON

    def resize(self, lines, columns):
        termios.tcsetwinsize(self._master, (lines, columns))

    def close(self):
        shell = psutil.Process(self._shell.pid)
        for process in [*shell.children(recursive=True), shell]:
            with suppress(psutil.Error):
                process.kill()
        self._shell.wait()
        os.close(self._slave)
        self._reader.join(5)
        os.close(self._master)

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._master, 4096):
                self._screen += data.decode(errors="replace")

"""A command running in the background, whose output a test can watch."""

import os
import shlex
import signal
import subprocess
import threading
from contextlib import suppress

import psutil
import pytest

from tests.rig.waiting import wait_until

# Below pytest's own limit, so that a hang is reported with the command's output.
TIMEOUT_S = 120
# How long to go on reading after the command ends: an orphan may keep its pipes open for ever.
_DRAIN_S = 1


class _Stream:
    """Collects a pipe's bytes as they come, so that the writer never blocks."""

    def __init__(self, pipe):
        self._chunks = []
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def _read(self, pipe):
        with pipe:
            while chunk := pipe.read1():
                self._chunks.append(chunk)

    def drain(self):
        self._reader.join(_DRAIN_S)

    @property
    def text(self):
        return b"".join(self._chunks).decode(errors="replace")


class Process:
    """Leads a session of its own, as a command typed in another terminal does."""

    def __init__(self, command, *, cwd, env, stdin, launcher=()):
        self.args = [str(word) for word in command]
        self._popen = subprocess.Popen(
            [*launcher, *self.args],
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.pid = self._popen.pid
        self._stdout = _Stream(self._popen.stdout)
        self._stderr = _Stream(self._popen.stderr)
        self._descendants = set()

    @property
    def stdout(self):
        return self._stdout.text

    @property
    def stderr(self):
        return self._stderr.text

    @property
    def running(self):
        return self._popen.poll() is None

    def wait_for_stdout(self, text, timeout=60):
        __tracebackhide__ = True
        self._wait_for(self._stdout, text, timeout)

    def wait_for_stderr(self, text, timeout=60):
        __tracebackhide__ = True
        self._wait_for(self._stderr, text, timeout)

    def send_signal(self, number, *, group=False):
        """Signal the process, or with `group` its whole group, as a terminal's Ctrl-C does."""
        self._remember_descendants()
        if group:
            os.killpg(self.pid, number)
        else:
            self._popen.send_signal(number)

    def finish(self, *, check=True, timeout=TIMEOUT_S):
        """Wait for the end and return a CompletedProcess. With `check`, only 0 will do."""
        __tracebackhide__ = True
        try:
            status = self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        if status is None:
            self._fail(f"is still running after {timeout:g} s")
        self._stdout.drain()
        self._stderr.drain()
        if check and status != 0:
            self._fail(f"exited with {status}")
        return subprocess.CompletedProcess(self.args, status, self.stdout, self.stderr)

    def close(self):
        """Kill the process and what it started, the orphans of `send_signal` included."""
        self._remember_descendants()
        # Once ours has been reaped, a process with its number is a stranger.
        if self.running or not psutil.pid_exists(self.pid):
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        for descendant in self._descendants:
            with suppress(psutil.Error):
                descendant.kill()
        self._popen.wait()

    def _remember_descendants(self):
        if self.running:
            with suppress(psutil.Error):
                self._descendants.update(psutil.Process(self.pid).children(recursive=True))

    def _wait_for(self, stream, text, timeout):
        __tracebackhide__ = True
        with suppress(TimeoutError):
            wait_until(lambda: text in stream.text or not self.running, timeout)
        if text not in stream.text:
            stream.drain()
        if text not in stream.text:
            ending = f"ran for {timeout:g} s" if self.running else "ended"
            self._fail(f"{ending} without printing {text!r}")

    def _fail(self, what_happened):
        __tracebackhide__ = True
        pytest.fail(
            f"`{shlex.join(self.args)}` {what_happened}\n"
            f"--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"
        )

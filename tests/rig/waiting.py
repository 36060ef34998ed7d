"""Waiting for a condition, so that no test has to guess how long to sleep."""

import time


def wait_until(predicate, timeout=30.0, what=None):
    """Return the predicate's first true value, or raise TimeoutError."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or predicate}")
        time.sleep(0.02)
    return value

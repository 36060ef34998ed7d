"""What happens to a test whose rig this machine cannot provide."""

import os

import pytest


class RigUnavailable(Exception):
    """This machine lacks something a rig needs; the message says what."""


def in_ci():
    return os.environ.get("CI", "").lower() in ("true", "1")


def missing(reason):
    """Skip the test. In CI fail it, so that a broken set-up cannot pass as a green run."""
    __tracebackhide__ = True
    if in_ci():
        pytest.fail(f"CI must provide every rig: {reason}", pytrace=False)
    pytest.skip(reason)


def require_root(purpose):
    __tracebackhide__ = True
    if os.geteuid() != 0:
        missing(f"only root can {purpose}")

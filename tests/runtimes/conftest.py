import random

import pytest

from tests.runtimes.tasks import runtime  # noqa: F401


@pytest.fixture
def long_sleep():
    """A number of seconds that no other test's `sleep` has."""
    return random.SystemRandom().randrange(10**8, 10**9)

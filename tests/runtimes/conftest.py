import random

import pytest


@pytest.fixture
def long_sleep():
    """A number of seconds that no other test's `sleep` has."""
    return random.SystemRandom().randrange(10**8, 10**9)

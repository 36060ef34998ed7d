"""Needs no card, so `make test` runs it."""

import re

import pytest

from tests.rig.user import REPOSITORY


@pytest.mark.thorough
def test_with_no_card_none_of_the_checks_passes_or_skips(lab):
    command = ["pytest", "-q", "-p", "no:cacheprovider", "-m", "real_gpu", "tests/real_gpu"]
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    result = lab.run("python", "-m", *command, cwd=REPOSITORY, env=hidden, check=False)
    assert result.returncode == 1
    assert "need an NVIDIA card" in result.stdout
    assert re.match(r"1 deselected, \d+ errors in", result.stdout.splitlines()[-1])

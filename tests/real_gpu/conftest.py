"""Here `lab` sees the machine's own cards. With none, each test fails: a skip would look green."""

import json
import os
from types import SimpleNamespace

import pytest


@pytest.fixture
def gpus():
    """In place of the NVML double. A scheduler's choice of cards is kept."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return SimpleNamespace(env={} if chosen is None else {"CUDA_VISIBLE_DEVICES": chosen})


@pytest.fixture
def cards(lab):
    """As `taskberth gpus` lists them."""
    listed = lab.run("taskberth", "gpus", "--json", check=False)
    if listed.returncode or not (found := json.loads(listed.stdout)["cards"]):
        why = listed.stderr.strip() or "taskberth finds none here"
        pytest.fail(f"these tests need an NVIDIA card and its driver: {why}", pytrace=False)
    return found


@pytest.fixture
def card(lab, cards):
    """A free card, which becomes the only one that `lab` may use."""
    if not (free := [card for card in cards if card["state"] == "free"]):
        pytest.fail(f"these tests need a card that nobody is using: {cards}", pytrace=False)
    lab.env["CUDA_VISIBLE_DEVICES"] = free[0]["uuid"]
    return free[0]

import json

from tests.capacity.support import hold
from tests.rig.gpus import DRIVER_NOT_LOADED, GPU_IS_LOST, PROHIBITED


def listed(lab):
    return json.loads(lab.run("taskberth", "gpus", "--json").stdout)["cards"]


def test_each_card_with_what_it_serves(lab, gpus):
    [card] = gpus.install("L4")
    gpus.install("H100", supports_memory=False)
    first, second = listed(lab)
    assert first == {
        "index": 0,
        "uuid": card.uuid,
        "model": "NVIDIA L4",
        "memory_mib": 23034,
        "compute_capability": "8.9",
        "serves": ["nvidia-l4"],
        "can_stand_in_for": ["nvidia-tesla-t4", "nvidia-tesla-a10g"],
        "state": "free",
    }
    assert (second["memory_mib"], second["can_stand_in_for"]) == (None, [])
    heading, l4, h100 = lab.run("taskberth", "gpus").stdout.splitlines()
    assert l4[heading.index("UUID") :].split() == [card.uuid, "free"]
    assert h100[heading.index("MEMORY") :].startswith("unknown")


def test_settings_list_what_a_card_serves(lab, gpus):
    gpus.install("H100")
    lab.env["TASKBERTH_CONFIG"] = lab.write("c.toml", '[serves]\nnvidia-h100 = ["big"]')
    [card] = listed(lab)
    assert (card["serves"], card["can_stand_in_for"]) == (["nvidia-h100", "big"], [])


def test_why_a_card_is_not_free(lab, gpus):
    [held] = gpus.install("L4")
    gpus.install("L4", used_mib=2048)
    gpus.install("L4", compute_mode=PROHIBITED)
    hold(lab, "holder", "--gpu", "any")
    gpus.update(held, used_mib=9000)
    first, *others = (card["state"] for card in listed(lab))
    assert first.startswith("held by ")
    assert others == ["in use outside taskberth (2 GiB)", "in the prohibited compute mode"]


def test_no_cards_is_no_error(lab):
    assert "this machine has no GPU" in lab.run("taskberth", "gpus").stdout
    assert listed(lab) == []


def test_a_lost_card_and_a_broken_driver_are_errors(lab, gpus):
    [card] = gpus.install("L4")
    gpus.install("L4", error=GPU_IS_LOST)
    result = lab.run("taskberth", "gpus", check=False)
    assert (result.returncode, card.uuid in result.stdout) == (1, True)
    assert "GPU 1: GPU is lost" in result.stderr
    gpus.fail(DRIVER_NOT_LOADED)
    result = lab.run("taskberth", "gpus", check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "Driver Not Loaded" in result.stderr


def test_cards_are_listed_though_the_ledger_is_unusable(lab, gpus):
    gpus.install("L4")
    lab.ledger_dir.write_text("a file")
    assert [card["state"] for card in listed(lab)] == ["unknown"]

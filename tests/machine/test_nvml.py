"""What `exec` makes of the cards, through the real nvidia-ml-py."""

import pytest

from tests.capacity.support import cards_held, hold, landing, let_go, queue_up, refusal, status
from tests.rig import gpus as nvml

ANY = "--gpu", "any"
NOW = "--wait", "0s"


def test_only_the_callers_visible_cards_are_handed_out(lab, gpus):
    _, second, third = gpus.install("L4", "L4", "L4")
    assert landing(lab, *ANY, env={"CUDA_VISIBLE_DEVICES": "1"}) == second.uuid
    only_third = {"CUDA_VISIBLE_DEVICES": third.uuid[:12]}
    assert landing(lab, *ANY, env=only_third) == third.uuid
    assert "1 × NVIDIA L4" in refusal(lab, "--gpu", "any:2", env=only_third)
    assert "CUDA_VISIBLE_DEVICES" in refusal(lab, *ANY, env={"CUDA_VISIBLE_DEVICES": ""})


def test_a_card_that_a_cgroup_withholds_is_neither_a_fault_nor_numbered(lab, gpus):
    gpus.install("L4", error=nvml.NO_PERMISSION)
    [ours] = gpus.install("L4")
    assert landing(lab, *ANY, env={"CUDA_VISIBLE_DEVICES": "0"}) == ours.uuid
    assert landing(lab, "--gpu", "any:2", "--or-cpu") == ""


def test_outsiders_are_told_from_desktops(lab, gpus):
    desktop = {"used_mib": 1500, "graphics_processes": [(1, 1400)]}
    is_busy = [
        (False, {}),
        (False, desktop),
        (False, {"used_mib": 600, "supports_processes": False}),
        (False, {"used_mib": 30, "compute_processes": [(2, 30)]}),  # an idle MPS server
        (False, {"supports_memory_v2": False}),
        (False, {"supports_memory": False, "supports_processes": False}),
        (True, {"used_mib": 300, "compute_processes": [(2, 300)]}),
        (True, {"used_mib": 5000}),  # its process is in another PID namespace
        (True, {"used_mib": 5000, "supports_memory_v2": False}),
        (True, {"used_mib": 9000, "graphics_processes": [(1, 9000)]}),
        (True, {"supports_memory": False, "compute_processes": [(2, None)]}),
        (True, {**desktop, "used_mib": 1800, "compute_processes": [(2, 300)]}),
    ]
    cards = [card for _, fields in is_busy for card in gpus.install("L4", **fields)]
    busy = {outsider["card"] for outsider in status(lab)["outsiders"]}
    assert [card.uuid in busy for card in cards] == [expected for expected, _ in is_busy]
    assert landing(lab, "--gpu", "any:6").split(",") == [card.uuid for card in cards[:6]]


def test_a_card_is_granted_once_its_outsider_has_left(lab, gpus):
    [card] = gpus.install("L4", used_mib=4096, compute_processes=[(4242, 4096)])
    waiter = queue_up(lab, "waiter", *ANY)
    assert "in use outside taskberth (pid 4242, 4 GiB)" in waiter.stderr
    gpus.update(card, used_mib=0, compute_processes=[])
    assert cards_held(waiter) == card.uuid


def test_a_card_of_unknown_size_serves_its_own_type_only_and_whole(lab, gpus):
    [card] = gpus.install("H100", supports_memory=False)
    assert landing(lab, "--gpu", "nvidia-h100") == card.uuid
    assert "cannot serve it" in refusal(lab, "--gpu", "nvidia-l4")
    assert "a share of 1 GiB" in refusal(lab, *ANY, "--gpu-memory", "1GiB")


def test_a_prohibited_card_is_skipped(lab, gpus):
    gpus.install("L4", compute_mode=nvml.PROHIBITED)
    assert "prohibited" in refusal(lab, *ANY)
    [allowed] = gpus.install("L4")
    assert landing(lab, *ANY) == allowed.uuid


def test_a_card_that_admits_one_process_is_never_shared(lab, gpus):
    [card] = gpus.install("L4", compute_mode=nvml.EXCLUSIVE_PROCESS)
    share = *ANY, "--gpu-memory", "1GiB"
    hold(lab, "first", *share)
    refusal(lab, *share, *NOW)
    [other] = gpus.install("L4")
    assert cards_held(hold(lab, "second", *share)) == other.uuid != card.uuid
    assert landing(lab, *share, *NOW) == other.uuid


def test_a_lost_card_is_passed_over_but_is_no_reason_to_fall_back(lab, gpus):
    gpus.install("L40S", error=nvml.GPU_IS_LOST)
    [healthy] = gpus.install("L4")
    assert landing(lab, *ANY) == healthy.uuid
    assert landing(lab, *ANY, env={"CUDA_VISIBLE_DEVICES": "0,1"}) == healthy.uuid
    large = "--gpu", "nvidia-l40s", "--or-cpu"
    assert "GPU 0: GPU is lost" in refusal(lab, *large, code=125)
    assert landing(lab, *large, env={"CUDA_VISIBLE_DEVICES": "1"}) == ""


@pytest.mark.parametrize("code", [nvml.DRIVER_NOT_LOADED, nvml.VERSION_MISMATCH])
def test_a_broken_driver_fails_gpu_work_only(lab, gpus, code):
    gpus.install("L4")
    gpus.fail(code)
    assert "nvidia-smi" in refusal(lab, *ANY, "--or-cpu", code=125)
    assert landing(lab) == ""
    assert landing(lab, *ANY, "--or-cpu", env={"CUDA_VISIBLE_DEVICES": ""}) == ""


def test_nvml_lost_mid_run_is_a_fault_and_keeps_reservations(lab, gpus):
    first, _ = gpus.install("L4", "L4")
    kept, _ = hold(lab, "kept", *ANY), hold(lab, "ending", *ANY)
    waiter = queue_up(lab, "waiter", *ANY, "--or-cpu")
    gpus.fail(nvml.UNKNOWN_ERROR)
    let_go(lab, "ending")
    result = waiter.finish(check=False)
    assert (result.returncode, result.stdout) == (125, "")
    assert "GPU fault" in result.stderr
    seen = status(lab)
    assert [holder["cards"] for holder in seen["holders"]] == [[first.uuid]]
    assert "Unknown Error" in seen["problems"][0]
    gpus.recover()
    refusal(lab, "--gpu", "any:2", *NOW)
    let_go(lab, "kept")
    kept.finish()


def test_mig_slices_are_handed_out_singly_and_their_parents_never(lab, gpus):
    parents = gpus.install("A100", "A100")
    slices = [piece for card in parents for piece in gpus.partition(card, "3g.20gb", "3g.20gb")]
    assert "MIG slices" in refusal(lab, "--gpu", "any:2")
    assert "cannot serve it" in refusal(lab, "--gpu", "nvidia-a100")
    holders = [hold(lab, f"holder{number}", *ANY) for number in range(4)]
    assert set(map(cards_held, holders)) == {piece.uuid for piece in slices}
    refusal(lab, *ANY, *NOW)


def test_the_best_connected_free_cards_are_chosen(lab, gpus):
    cards = gpus.install(*["L4"] * 7)
    for number, card in enumerate(cards):
        gpus.update(card, numa_node=number)
    for pair, link in ((3, 6), "nvlink_group"), ((2, 5), "pcie_switch"), ((1, 4), "numa_node"):
        for number in pair:
            gpus.update(cards[number], **{link: 9})
    for pair in (3, 6), (2, 5), (1, 4):
        got = cards_held(hold(lab, f"pair{pair[0]}", "--gpu", "any:2"))
        assert got.split(",") == [cards[number].uuid for number in pair]

import pytest

from taskberth.machine.cards import Card, visible


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("Tesla T4", "nvidia-tesla-t4"),
        ("NVIDIA T400 4GB", "nvidia-t400"),
        ("NVIDIA A10G", "nvidia-tesla-a10g"),
        ("NVIDIA A10", "nvidia-a10"),
        ("NVIDIA L4", "nvidia-l4"),
        ("NVIDIA L40", "nvidia-l40"),
        ("NVIDIA L40S", "nvidia-l40s"),
        ("NVIDIA A100-SXM4-40GB", "nvidia-a100"),
        ("NVIDIA A100 80GB PCIe", "nvidia-a100"),
        ("NVIDIA H100 80GB HBM3", "nvidia-h100"),
        ("NVIDIA H100 NVL", "nvidia-h100"),
        ("NVIDIA RTX 6000 Ada Generation", "nvidia-rtx-6000-ada"),
        ("NVIDIA GeForce RTX 4090", "nvidia-rtx-4090"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "nvidia-rtx-4090-laptop-gpu"),
        ("GRID T4-16Q", "nvidia-t4-16q"),
        ("NVIDIA L40S-48C", "nvidia-l40s-48c"),
    ],
)
def test_a_cards_type_follows_from_whole_words_of_its_name(model, expected):
    assert Card("GPU-a", 0, model, None, None).own_type == expected


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", "nvidia-a100-mig-3g.20gb"),
        ("NVIDIA A100-SXM4-40GB", "nvidia-a100-mig"),
    ],
)
def test_a_slice_never_has_its_parents_type(model, expected):
    assert Card("MIG-a", 0, model, None, None).own_type == expected


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (None, [0, 1, 2]),
        ("2, 0", [2, 0]),
        ("1,1", [1]),
        ("GPU-b,GPU-ab", [2, 1]),
        ("0,7,1", [0]),
        ("0,-1,1", [0]),
        ("0,,1", [0]),
        ("2,GPU-a,0", [2]),  # a prefix of two cards names neither
        ("NoDevFiles", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(variable, expected):
    uuids = "GPU-aa", "GPU-ab", "GPU-bb"
    cards = [Card(uuid, index, "NVIDIA L4", None, None) for index, uuid in enumerate(uuids)]
    assert [card.index for card in visible(cards, variable)] == expected

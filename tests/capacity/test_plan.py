import msgspec
import pytest

from taskberth.capacity.plan import Skipped, make_plan
from taskberth.errors import GpuFault
from taskberth.machine.nvml import Reading
from taskberth.profiles.card_needs import CardNeeds
from tests.capacity.support import GIB, PretendedNvml, cpu, gpu, machine_with

L4, L40S, T4, A10G = "nvidia-l4", "nvidia-l40s", "nvidia-tesla-t4", "nvidia-tesla-a10g"


def plan(models, *profiles, share=None, **settings):
    return make_plan(profiles, machine_with(PretendedNvml(*models), **settings), share).entries


def offered(entry):
    if isinstance(entry, Skipped):
        return None
    return [(offer.resource_type, [card.index for card in offer.cards]) for offer in entry.offers]


@pytest.mark.parametrize(
    ("models", "profile", "expected"),
    [
        pytest.param(["L4", "H100"], gpu(L4), [(L4, [0])], id="own type needs no stand-in"),
        pytest.param(["H100"], gpu(L40S), [(L40S, [0])], id="larger and later stands in"),
        pytest.param(["A100"], gpu(L40S), None, id="too little memory"),
        pytest.param(["A10"], gpu(L4), [(L4, [0])], id="a few MiB less will do"),
        pytest.param(["H100", "L40"], gpu(L4), [(L4, [1]), (L4, [0])], id="smallest first"),
        pytest.param(["L4", "L40S"], gpu(L4, 2), [(L4, [0, 1])], id="too few of the type"),
        pytest.param(["L4"], gpu(L4, 2), None, id="a count never shrinks"),
        pytest.param(
            ["T4", "A10G", "L4"],
            gpu("nvidia-t4-a10g-l4"),
            [(L4, [2]), (A10G, [1]), (T4, [0])],
            id="a bundle's order",
        ),
        pytest.param(["L4", "T4", "T4"], gpu("any", 2), [(None, [1, 2])], id="one model if it can"),
    ],
)
def test_which_cards_serve_a_profile(models, profile, expected):
    assert offered(plan(models, profile)[0]) == expected


def test_an_older_generation_does_not_stand_in():
    nvml = PretendedNvml("L40S")
    nvml.cards = [msgspec.structs.replace(nvml.cards[0], capability=(7, 5))]
    assert not make_plan([gpu(L4)], machine_with(nvml)).steps


def test_a_card_that_another_profile_names_does_not_stand_in():
    assert list(map(offered, plan(["L40S"], gpu(L4), gpu(L40S)))) == [None, [(L40S, [0])]]


def test_settings_turn_stand_ins_off_or_list_what_a_card_serves():
    assert offered(plan(["H100"], gpu(L4), stand_ins=False)[0]) is None
    listed = plan(["H100"], gpu("big"), gpu(L4), serves={"nvidia-h100": ("big",)})
    assert list(map(offered, listed)) == [[("big", [0])], None]


@pytest.mark.parametrize(
    ("models", "options", "reason"),
    [
        ([], {}, "this machine has no GPU"),
        (["T4", "T4"], {}, "2 × Tesla T4"),
        (["L4"], {"max_gpus": 0}, "max_gpus is 0"),
        (["L4"], {"share": 30 * GIB}, "a share of 30 GiB"),
    ],
)
def test_a_skipped_profile_has_its_reason(models, options, reason):
    skipped, fallback = plan(models, gpu(L4), cpu(), **options)
    assert reason in skipped.reason
    assert not fallback.is_fallback


def test_a_prohibited_card_is_skipped_but_a_broken_one_is_an_error():
    nvml = PretendedNvml("L4")
    nvml.readings["GPU-0"] = Reading(prohibited=True)
    assert "prohibited" in make_plan([gpu(L4)], machine_with(nvml)).entries[0].reason
    nvml.faults = {1: "GPU 1: GPU is lost"}
    with pytest.raises(GpuFault, match="GPU is lost"):
        make_plan([gpu(L4), cpu()], machine_with(nvml))


def test_card_needs_rule_out_cards_and_drivers():
    modern = gpu(card_needs=CardNeeds(least_capability=(8, 0)))
    assert offered(plan(["T4", "L4"], modern)[0]) == [(None, [1])]
    assert "no card here has" in plan(["T4"], modern)[0].reason
    assert offered(plan(["L4"], gpu(card_needs=CardNeeds(least_cuda=(12, 4))))[0])
    assert not offered(plan(["L4"], gpu(card_needs=CardNeeds(least_cuda=(12, 5))))[0])


@pytest.mark.parametrize(
    ("profiles", "size"),
    [
        pytest.param([cpu(32, 128)], (8, 64), id="to the machine"),
        pytest.param([gpu(L4, cpus=2, gib=16), cpu(32, 128)], (6, 48), id="beside its GPU profile"),
        pytest.param([gpu(L40S, gib=16), cpu(32, 128)], (8, 64), id="not beside a skipped one"),
        pytest.param([gpu(L4, cpus=16, gib=99), cpu(32, 128)], (1, 32), id="never to nothing"),
        pytest.param([gpu(L4, cpus=16, gib=99)], (8, 64), id="a GPU profile too"),
    ],
)
def test_an_oversized_profile_shrinks(profiles, size):
    step = plan(["L4"], *profiles)[-1]
    assert (step.cpus, step.memory_mib // GIB) == size
    assert "shrinks from" in step.shrinkage


def test_shrinking_can_be_refused():
    assert "shrink is off" in plan([], cpu(32), shrink=False)[0].reason


def test_max_wait_caps_gpu_waits_only():
    steps = plan(["L4"], gpu(wait=600), gpu(wait=5), gpu(), cpu(), max_wait=30)
    assert [step.wait_seconds for step in steps] == [30, 5, 30, None]


def test_shapes_list_each_grant_that_could_be_given():
    (step,) = plan(["T4", "L4", "L4"], gpu())
    assert [(shape.resource_type, shape.card_models) for shape in step.shapes()] == [
        (T4, ("Tesla T4",)),
        (L4, ("NVIDIA L4",)),
    ]

from hypothesis import given
from hypothesis import strategies as st

from taskberth.slurm.rationing import Demand, ration

demands = st.lists(
    st.builds(Demand, st.integers(0, 30), st.integers(0, 30), st.integers(0, 2)), max_size=5
)


@given(demands, st.integers(0, 40), st.integers(0, 40))
def test_the_caps_hold_and_the_answer_is_stable(wanted, room, gpu_room):
    counts = ration(wanted, room, gpu_room)
    pairs = list(zip(wanted, counts, strict=True))
    assert all(count <= demand.tasks for demand, count in pairs)
    assert sum(counts) <= room
    assert sum(count * demand.gpus for demand, count in pairs) <= gpu_room
    assert ration([Demand(d.tasks, count, d.gpus) for d, count in pairs], room, gpu_room) == counts


@given(demands, st.integers(5, 40))
def test_no_size_goes_without(wanted, room):
    counts = ration(wanted, room)
    assert [bool(count) for count in counts] == [bool(demand.tasks) for demand in wanted]


def test_a_queue_full_of_one_size_makes_room_for_a_fallback():
    assert ration([Demand(100, 0, 0), Demand(100, 100, 1)], 100) == [50, 50]
    assert ration([Demand(1, 0, 1), Demand(1, 1, 1)], 100, gpu_room=1) == [1, 0]


def test_no_job_is_cancelled_over_a_small_difference():
    assert ration([Demand(100, 44, 0), Demand(100, 45, 1)], 89) == [44, 45]

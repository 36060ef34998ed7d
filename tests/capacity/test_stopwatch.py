from hypothesis import given
from hypothesis import strategies as st

from taskberth.capacity.stopwatch import Stopwatch


def test_a_pause_puts_the_end_off():
    watch = Stopwatch()
    watch.set(True, 10)
    assert watch.runs_out(10, 5) == 15
    watch.set(False, 12)
    assert watch.runs_out(10, 5) is None
    watch.set(True, 20)
    assert watch.runs_out(10, 5) == 23


def test_a_wait_of_nothing_ends_only_while_it_runs():
    watch = Stopwatch()
    assert watch.runs_out(0, 0) is None
    watch.set(True, 3)
    assert watch.runs_out(1, 0) == 3


@given(st.lists(st.booleans(), max_size=30), st.integers(0, 29), st.integers(0, 30))
def test_it_agrees_with_counting_the_seconds(running, start, seconds):
    running = [*running, *[True] * 70]
    watch = Stopwatch()
    for now, is_running in enumerate(running):
        watch.set(is_running, now)
    counted = [now for now in range(start, len(running)) if running[now]]
    assert watch.runs_out(start, seconds) == counted[seconds]

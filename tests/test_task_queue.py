"""Which jobs get a thread."""

import threading

import pytest

from taskberth import task_queue
from taskberth.errors import Cancelled
from taskberth.task_queue import TaskQueue, step_aside
from tests.rig.waiting import wait_until


@pytest.fixture
def never_slow(monkeypatch):
    monkeypatch.setattr(task_queue, "_SLOW_SECONDS", 60)


def test_quick_jobs_share_one_thread(never_slow):
    queue, submitted = TaskQueue(cpus=8), threading.Event()
    futures = [
        queue.submit("a", lambda: submitted.wait() and threading.current_thread())
        for _ in range(200)
    ]
    submitted.set()
    assert len({future.result() for future in futures}) == 1


def test_a_job_that_steps_aside_lets_the_next_begin(never_slow):
    queue, all_began = TaskQueue(cpus=1), threading.Barrier(5, timeout=30)
    futures = [queue.submit("a", lambda: step_aside() or all_began.wait()) for _ in range(5)]
    assert sorted(future.result() for future in futures) == [0, 1, 2, 3, 4]


def test_a_slow_job_does_too():
    queue, all_began = TaskQueue(cpus=1), threading.Barrier(5, timeout=30)
    futures = [queue.submit("a", all_began.wait) for _ in range(5)]
    assert sorted(future.result() for future in futures) == [0, 1, 2, 3, 4]


def test_a_full_queue_holds_up_no_other_and_closing_drops_what_waits():
    queue, began, let_go = TaskQueue(cpus=1), [], threading.Event()

    def wait():
        began.append(step_aside())
        return let_go.wait()

    futures = [queue.submit("gpu", wait) for _ in range(100)]
    wait_until(lambda: len(began) == 17)
    assert queue.submit("cpu", lambda: "ran").result() == "ran"
    futures[-1].add_done_callback(lambda _: let_go.set())
    queue.close()
    assert [future.result() for future in futures[:17]] == [True] * 17
    assert all(isinstance(future.exception(), Cancelled) for future in futures[17:])


@pytest.mark.parametrize("later_jobs", [0, 1])
def test_a_result_is_not_held_back_behind_a_job_that_waits(later_jobs):
    queue, submitted, let_go = TaskQueue(cpus=1), threading.Event(), threading.Event()
    quick = queue.submit("a", submitted.wait)
    waiting = [queue.submit("a", let_go.wait) for _ in range(1 + later_jobs)]
    submitted.set()
    assert quick.result(timeout=30)
    assert not any(future.done() for future in waiting)
    let_go.set()

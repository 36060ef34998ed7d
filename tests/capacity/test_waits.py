"""A task that became ready long ago stands for one that has waited long, where it can."""

import time

import pytest

from taskberth.capacity import outsiders
from taskberth.errors import Cancelled, NoProfileAvailable
from taskberth.machine.nvml import Reading
from taskberth.runs import events
from tests.capacity.support import cpu, gpu
from tests.rig.waiting import wait_until

L4, L40S = "nvidia-l4", "nvidia-l40s"
LONG = 3600


def told(run, kind):
    return [event for event in run.events if isinstance(event, kind)]


@pytest.mark.parametrize(
    ("busy", "expected"), [([], L40S), ([L40S], L4), ([L40S, L4], "cpu")], ids=str
)
@pytest.mark.parametrize("wait", [0, 0.05])
def test_a_task_lands_on_the_first_profile_that_it_can_get(site, busy, expected, wait):
    site.install("L4", "L40S")
    other, run = site.join(), site.join()
    for kind in busy:
        other.take(gpu(kind))
    grant = run.fall_back(gpu(L40S, wait=wait), gpu(L4, wait=wait), cpu()).result(30)
    assert grant.shape.resource_type == expected
    assert [event.profile for event in told(run, events.Advanced)] == busy


def test_a_later_profile_is_not_taken_before_the_wait_is_over(site):
    other, run = site.join(), site.join()
    held = other.take(gpu())
    future = run.fall_back(gpu(wait=LONG), cpu())
    (waiting,) = wait_until(lambda: told(run, events.Waiting))
    assert "run0" in waiting.holders
    assert 0 < waiting.seconds_left < LONG
    other.ledger.release(held)
    assert future.result(30).cards


def test_earlier_profiles_stay_open(site):
    other, run = site.join(), site.join()
    card, _ = other.take(gpu()), other.take(cpu(8))
    future = run.fall_back(gpu(wait=0), cpu(4))
    wait_until(lambda: told(run, events.Advanced))
    other.ledger.release(card)
    assert future.result(30).cards


def test_the_clock_pauses_while_only_memory_is_short(site):
    other, run = site.join(), site.join()
    memory = other.take(cpu(gib=60))
    future = run.fall_back(gpu(gib=16, wait=0.01), cpu())
    (waiting,) = wait_until(lambda: told(run, events.Waiting))
    assert (waiting.shortage, waiting.seconds_left) == ("memory", None)
    other.ledger.release(memory)
    assert future.result(30).cards


def test_a_run_does_not_fail_behind_its_own_queue(site):
    run = site.join()
    grant = run.take(gpu())
    futures = [run.fall_back(gpu(wait=0)) for _ in range(20)]
    for future in futures:
        run.ledger.release(grant)
        grant = future.result(30)
    assert grant.cards


def test_nor_while_the_driver_frees_the_memory_of_its_last_task(site, monkeypatch):
    monkeypatch.setattr(outsiders, "SETTLING_SECONDS", LONG)
    run = site.join()
    grant, future = run.take(gpu()), run.fall_back(gpu(wait=0))
    site.nvml.readings["GPU-0"] = Reading(used_mib=9000)
    run.ledger.release(grant)
    with pytest.raises(TimeoutError):
        future.result(0.3)
    site.nvml.readings.clear()
    assert future.result(30).cards


def test_the_last_clock_starts_again_once_the_run_has_lost_the_card(site):
    run, urgent = site.join(), site.join(priority=1)
    grant = run.take(gpu())
    future = run.fall_back(gpu(wait=0.05))
    wait_until(lambda: told(run, events.Waiting))
    urgent.ask(gpu())
    run.ledger.release(grant)
    with pytest.raises(NoProfileAvailable):
        future.result(10)  # sooner than its next unprompted look


def test_the_time_that_a_task_was_ready_without_a_thread_counts(site):
    other, run = site.join(), site.join()
    other.take(gpu())
    ready_at = time.monotonic()
    run.fall_back(gpu(wait=LONG), cpu())
    wait_until(lambda: told(run, events.Waiting))
    run.fall_back(gpu(wait=0.5), cpu(), ready_at=ready_at).result(30)
    (advanced,) = told(run, events.Advanced)
    assert advanced.waited_seconds < 1  # the first notice came a whole second after `ready_at`


def test_the_failure_lists_each_profile_and_who_held_the_cards(site):
    other, run = site.join(), site.join()
    other.take(gpu())
    with pytest.raises(NoProfileAvailable, match="ALL_PROFILES_INSTANCE_RES") as failure:
        run.fall_back(gpu(L40S, wait=LONG), gpu(L4, wait=0.05)).result(30)
    skipped, waited = failure.value.profiles
    assert skipped.startswith("nvidia-l40s: skipped")
    assert waited.startswith("nvidia-l4: waited")
    assert "run run0" in waited
    assert not run.ledger.lines


def test_cancelling_ends_every_wait(site):
    other, run = site.join(), site.join()
    other.take(gpu())
    future = run.fall_back(gpu())
    run.ledger.cancel()
    with pytest.raises(Cancelled):
        future.result(30)

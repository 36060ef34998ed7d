"""Several runs in one process, with real files, locks and pipes."""

import errno
import fcntl
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskberth.capacity import keeper, outsiders
from taskberth.capacity.folder import LedgerFolder
from taskberth.errors import GpuFault, LedgerError
from taskberth.machine.nvml import Reading
from tests.capacity.support import GIB, cpu, gpu, granted
from tests.rig.waiting import wait_until


def test_a_waiter_is_woken_and_does_not_depend_on_polling(site, monkeypatch):
    monkeypatch.setattr(keeper, "BEAT_SECONDS", 3600)
    holder, waiter = site.join(), site.join()
    grant = holder.take(gpu())
    ticket = waiter.ask(gpu())
    assert not ticket.grant
    holder.ledger.release(grant)
    assert granted(ticket).cards == grant.cards


def test_racing_runs_never_share_a_card(site):
    site.install("L4", "L4")
    in_use = {card.uuid: threading.Lock() for card in site.nvml.cards}

    def work(run):
        for _ in range(25):
            grant = run.fall_back(gpu()).result(60)
            assert in_use[grant.cards[0].uuid].acquire(blocking=False)
            os.sched_yield()
            in_use[grant.cards[0].uuid].release()
            run.ledger.release(grant)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, [site.join() for _ in range(6)]))


def test_a_run_that_is_overtaken_between_deciding_and_taking_withdraws(site, monkeypatch):
    slow, urgent, grants = site.join(), site.join(priority=1), []

    def read_slowly(uuid):  # NVML is asked after the other entries were read
        if slow.ledger.lines and not grants:
            grants.append(urgent.take(gpu()))
        return Reading()

    monkeypatch.setattr(slow.machine, "read", read_slowly)
    ticket = slow.ask(gpu())
    assert not ticket.grant
    assert not LedgerFolder(site.folder).read("run0").entry.holdings
    urgent.ledger.release(*grants)
    assert granted(ticket)


def test_a_four_gpu_task_gets_its_turn_amid_a_stream_of_one_gpu_tasks(site):
    site.install(*["L4"] * 4)
    stream, large = site.join(), site.join()
    tickets = [stream.ask(gpu()) for _ in range(20)]
    ticket = large.ask(gpu(count=4))
    for small in tickets[:4]:
        stream.ledger.release(small.grant)
    assert len(granted(ticket).cards) == 4
    assert not any(small.grant for small in tickets[4:])


def test_a_newcomer_does_not_wait_for_another_runs_500(site):
    busy = site.join()
    tickets = [busy.ask(gpu()) for _ in range(500)]
    (demand,) = LedgerFolder(site.folder).read("run0").entry.demands
    assert demand.tasks == 499
    ticket = site.join().ask(gpu())
    busy.ledger.release(tickets[0].grant)
    assert granted(ticket)
    assert not tickets[1].grant


def test_larger_priority_goes_first(site):
    holder = site.join()
    grant = holder.take(gpu())
    early, urgent = site.join().ask(gpu()), site.join(priority=5).ask(gpu())
    holder.ledger.release(grant)
    assert granted(urgent)
    assert not early.grant


def test_max_gpus_leaves_the_other_cards_to_other_runs(site):
    site.install("L4", "L4")
    capped = site.join(max_gpus=1)
    first, second = capped.take(gpu()), capped.ask(gpu())
    assert site.join().take(gpu())
    assert not second.grant
    capped.ledger.release(first)
    assert granted(second)


def test_shares_fit_the_cards_memory_and_exclude_a_whole_holder(site):
    x, y = site.join(), site.join()
    shares = x.take(gpu(), share=8 * GIB), y.take(gpu(), share=8 * GIB)
    whole = site.join().ask(gpu())
    x.ledger.release(shares[0])
    assert not x.ask(gpu(), share=8 * GIB).grant  # it would keep the whole card from its turn
    assert not whole.grant
    y.ledger.release(shares[1])
    assert granted(whole)


def test_three_10_gib_tasks_from_two_runs_go_singly_in_16_gib(site):
    x, y = site.join(max_memory=16 * GIB), site.join(max_memory=16 * GIB)
    waiting = {run.ask(cpu(gib=10)): run for run in (x, y, x)}
    while waiting:
        (ticket,) = wait_until(lambda: [ticket for ticket in waiting if ticket.grant])
        waiting.pop(ticket).ledger.release(ticket.grant)


def test_more_distinct_requests_than_an_entry_shows_are_all_served(site):
    run = site.join(max_memory=200 * GIB)
    grant = run.take(gpu())
    for ticket in [run.ask(gpu(gib=size)) for size in range(1, 111)]:
        run.ledger.release(grant)
        grant = ticket.grant
    assert grant.step.memory_mib == 110 * GIB


@pytest.mark.parametrize("reading", [Reading(used_mib=5000), Reading(prohibited=True)])
def test_a_card_that_turns_unusable_mid_run_is_waited_for(site, reading):
    run = site.join()
    grant, ticket = run.take(gpu()), run.ask(gpu())
    site.nvml.readings["GPU-0"] = reading
    run.ledger.release(grant)
    assert not ticket.grant
    site.nvml.readings.clear()
    assert granted(ticket)


def test_a_lost_card_is_passed_over_until_none_is_left(site):
    site.install("L4", "L4")
    run = site.join()
    site.nvml.readings["GPU-0"] = Reading(fault="GPU is lost")
    grant, ticket = run.take(gpu()), run.ask(gpu())
    assert grant.holding.cards == ("GPU-1",)
    assert any("GPU fault on GPU-0" in text for text in run.warnings)
    site.nvml.readings["GPU-1"] = Reading(fault="GPU is lost")
    run.ledger.release(grant)
    assert isinstance(ticket.error, GpuFault)


def test_a_shared_card_is_shared_while_in_use_but_not_once_lost(site):
    run = site.join()
    run.take(gpu(), share=GIB)
    site.nvml.readings["GPU-0"] = Reading(used_mib=2000, computing_pids=(7,))
    run.take(gpu(), share=GIB)
    site.nvml.readings["GPU-0"] = Reading(fault="GPU is lost")
    assert isinstance(run.ask(gpu(), share=GIB).error, GpuFault)


def test_deleting_the_folder_mid_run_books_nothing_twice(site):
    holder, other = site.join(), site.join()
    grant = holder.take(gpu())
    with holder.ledger.mutex:  # so that the holder is the slower to notice
        shutil.rmtree(site.folder)
        ticket = other.ask(gpu())
    wait_until(lambda: ticket.grant or other.ledger.others)
    assert not ticket.grant
    holder.ledger.release(grant)
    assert granted(ticket)


def test_a_live_entry_that_is_overwritten_still_counts(site):
    site.join().take(gpu())
    (site.folder / "run0.run").write_text("overwritten")
    assert not site.join().ask(gpu()).grant


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EBADF])
def test_without_locks_gpu_work_is_refused_and_cpu_work_goes_on(site, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    run = site.join()
    with pytest.raises(LedgerError, match="TASKBERTH_LEDGER_DIR"):
        run.ask(gpu())
    assert run.take(cpu())
    assert not os.listdir(site.folder)


def test_a_large_request_keeps_its_claim_while_the_driver_frees_a_cards_memory(site, monkeypatch):
    monkeypatch.setattr(outsiders, "SETTLING_SECONDS", 3600)
    site.install("L4", "L4")
    stream, large = site.join(), site.join()
    first, second, third = (stream.ask(gpu()) for _ in range(3))
    ticket = large.ask(gpu(count=2))
    site.nvml.readings["GPU-1"] = Reading(used_mib=9000)
    stream.ledger.release(first.grant)
    stream.ledger.release(second.grant)
    large.ledger.settle()
    stream.ledger.settle()
    assert (third.grant, ticket.grant) == (None, None)
    with large.ledger.mutex:  # so that the other run is the first to see the card idle
        site.nvml.readings.clear()
        stream.ledger.settle()
    assert granted(ticket)


def test_a_card_that_stays_in_use_after_its_release_justifies_no_claim(site, monkeypatch):
    monkeypatch.setattr(outsiders, "SETTLING_SECONDS", 0.2)
    site.install("L4", "L4")
    stream, large = site.join(), site.join()
    grant = stream.take(gpu())
    large.ask(gpu(count=2))
    ticket = stream.ask(gpu())
    site.nvml.readings["GPU-0"] = Reading(used_mib=9000)
    stream.ledger.release(grant)
    assert granted(ticket).holding.cards == ("GPU-1",)

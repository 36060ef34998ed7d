"""Dead runs' entries, with the engine's answer given by the test. test_killed_runs has Docker."""

import os
import threading
import time
from pathlib import Path

import pytest

from taskberth.capacity import orphans
from taskberth.machine.nvml import Reading
from tests.capacity.support import cpu, gpu, granted, keep_alive, write_entry
from tests.rig.missing import require_root
from tests.rig.waiting import wait_until


@pytest.fixture(autouse=True)
def _quick_rounds(monkeypatch):
    for name in ("_ROUND_SECONDS", "_RETRY_SECONDS", "_WATCHDOG_SECONDS"):
        monkeypatch.setattr(orphans, name, 0.02)


class Engine:
    def __init__(self, answers=False):
        self.answers, self.asked = answers, []

    def __call__(self, engine, run, file_id):
        self.asked.append(run)
        return self.answers

    def wait_for_retries(self):
        before = len(self.asked)
        wait_until(lambda: len(self.asked) > before + 3)


def idle_note(site):
    return site.folder / f"dead.{os.geteuid()}.idle"


def test_a_reboot_leaves_nothing_booked(site):
    write_entry(site.folder, "dead", "GPU-0", engine="e", boot="an earlier boot")
    run = site.join()
    assert run.ask(gpu()).grant
    run.ledger.release(*run.ledger.grants.values())
    site.leave(run)
    assert not os.listdir(site.folder)


def test_an_engine_that_comes_back_is_asked_again(site):
    write_entry(site.folder, "dead", "GPU-0", engine="e")
    site.nvml.readings["GPU-0"] = Reading(used_mib=9000)
    run = site.join(engine := Engine())
    ticket = run.ask(gpu())
    engine.wait_for_retries()
    assert not ticket.grant
    site.nvml.readings.clear()
    engine.answers = True
    assert granted(ticket)
    wait_until(lambda: not list(site.folder.glob("dead.*")))


def test_the_engine_is_asked_twice_for_a_container_that_was_being_created(site):
    write_entry(site.folder, "dead", "GPU-0", engine="e")
    run = site.join(engine := Engine(answers=True))
    run.take(gpu())
    site.leave(run)
    assert engine.asked == ["dead", "dead"]


def test_an_uninspectable_orphans_card_is_free_only_once_idle(site, monkeypatch):
    monkeypatch.setattr(orphans, "IDLE_SECONDS", 0.01)
    write_entry(site.folder, "dead", "GPU-0", engine="e")
    site.nvml.readings["GPU-0"] = Reading(used_mib=9000)
    run = site.join(engine := Engine())
    ticket = run.ask(gpu())
    engine.wait_for_retries()
    assert [entry.run for entry in run.ledger.others] == ["dead"]
    site.nvml.readings.clear()
    assert granted(ticket)
    assert site.join().ask(cpu(gib=63)).grant  # the next run need not wait again


@pytest.mark.parametrize("cards", [["GPU-0"], []], ids=["card", "memory only"])
def test_brief_runs_add_up_to_the_idle_time(site, cards):
    write_entry(site.folder, "dead", *cards, engine="e")
    first = site.join()
    assert not first.ask(gpu(gib=64)).grant
    site.leave(first)
    long_ago = time.time() - orphans.IDLE_SECONDS
    os.utime(idle_note(site), (long_ago, long_ago))
    ticket = site.join().ask(gpu(gib=64))
    wait_until(lambda: ticket.grant, timeout=orphans.IDLE_SECONDS - 5)


def test_a_busy_card_starts_the_idle_time_again(site):
    write_entry(site.folder, "dead", "GPU-0", engine="e")
    site.join().ask(gpu())
    wait_until(idle_note(site).exists)
    site.nvml.readings["GPU-0"] = Reading(computing_pids=(7,))
    wait_until(lambda: not idle_note(site).exists())


def test_another_users_notes_free_nothing(site):
    require_root("make another user's files")
    write_entry(site.folder, "dead", "GPU-0", engine="e")
    for name in ("dead.4242.cleared", "dead.0.cleared", "dead.0.idle"):
        (note := site.folder / name).touch()
        os.utime(note, (0, 0))
        os.chown(note, 4242, 4242)
    ticket = site.join(engine := Engine()).ask(gpu())
    engine.wait_for_retries()
    assert not ticket.grant


def test_another_users_folder_is_not_taken_for_a_private_ledger(site):
    require_root("make another user's files")
    write_entry(site.folder, "dead", "GPU-0")
    write_entry(planted := site.folder / "dead.1.x.nested", "inner", engine="e")
    os.chown(planted, 4242, 4242)
    run = site.join(engine := Engine())
    assert run.ask(gpu()).grant
    site.leave(run)
    assert (engine.asked, planted.exists()) == ([], True)


def test_many_dead_runs_share_one_thread(site):
    for number in range(100):
        write_entry(site.folder, f"dead{number}", f"GPU-gone{number}", engine="e")
    before = threading.active_count()
    site.join().ask(gpu())
    assert threading.active_count() <= before + 2


def test_a_lease_stays_booked_until_the_runs_inside_it_are_gone(site):
    run = site.join(engine := Engine())
    grant, ticket = run.take(gpu()), site.join().ask(gpu())
    nested = Path(run.ledger.nested_folder(grant))
    with keep_alive(write_entry(nested, "inner", "GPU-0", engine="e")):
        run.ledger.release(grant)
        run.ledger.release(grant)
        assert (engine.asked, ticket.grant) == ([], None)
    engine.wait_for_retries()
    assert not ticket.grant
    engine.answers = True
    assert granted(ticket)
    assert not nested.exists()


def test_a_killed_runs_private_ledgers_are_cleared_with_it(site):
    write_entry(site.folder, "dead", "GPU-0")
    write_entry(site.folder / "dead.1.x.nested", "inner", "GPU-0", engine="e")
    assert site.join(engine := Engine(answers=True)).take(gpu())
    assert engine.asked[0] == "inner"
    wait_until(lambda: not list(site.folder.glob("dead.*")))

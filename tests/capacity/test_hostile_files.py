"""Whatever lies in the ledger's folder, a run goes on, and deletes nothing that is not its own."""

import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskberth.capacity.entry import Demand, Entry, Holding, Pool, Want
from taskberth.capacity.placement import place
from taskberth.capacity.status import read_status
from taskberth.machine.limits import Limits
from tests.capacity.support import (
    LIMITS,
    cpu,
    entry_line,
    gpu,
    hold,
    keep_alive,
    landing,
    let_go,
    write_entry,
)


def changed(path, **fields):
    body = json.loads(path.read_bytes().partition(b" ")[2]) | fields
    return entry_line(json.dumps(body).encode())


def test_damaged_entries_are_passed_over_with_a_warning(site):
    whole = write_entry(site.folder, "whole", "GPU-0")
    limits = {"machine_cpus": 1, "machine_memory_mib": 10**400, "cpus": -1, "memory_mib": 1}
    contents = [
        b"",
        b"\xff" * 100,
        whole.read_bytes()[:-30],
        entry_line(b"[]"),
        entry_line(b'{"later":' + b"[" * 100_000),
        entry_line(b'{"run":"\\ud800"}'),
        changed(whole, limits=limits),
        changed(whole, priority=10**400),
        changed(whole, holdings=[{"task": "", "since": 0, "cpus": -9, "memory_mib": -9}]),
    ]
    whole.unlink()
    locks = []
    for number, content in enumerate(contents):
        (path := site.folder / f"bad{number}.run").write_bytes(content)
        locks.append(keep_alive(path))
    run = site.join()
    assert run.take(gpu())
    assert len({text for text in run.warnings if "damaged" in text}) == len(contents)


def test_odd_names_and_kinds_of_file_are_left_alone(site, tmp_path):
    precious = tmp_path / "precious"
    outside = write_entry(precious, "outside", "GPU-0", engine="e")
    template = write_entry(site.folder, "dead")
    for name in (".run", "a b\n.run", "run0.1.run", os.fsdecode(b"\xff.run")):
        (site.folder / name).write_bytes(outside.read_bytes())
    os.mkfifo(site.folder / "pipe.run")
    (site.folder / "folder.run").mkdir()
    (site.folder / "link.run").symlink_to(outside)
    (site.folder / "dead.1.x.nested").symlink_to(precious)
    (site.folder / "dead.wake").symlink_to(outside)
    with (site.folder / "huge.run").open("wb") as sparse:
        sparse.truncate(1 << 36)
    stopped = []
    run = site.join(lambda *asked: stopped.append(asked))
    assert run.take(gpu())
    assert read_status(run.machine).holders[0].run == "run0"
    site.leave(run)
    assert (stopped, outside.exists(), template.exists()) == ([], True, False)


def test_a_wake_up_is_never_written_through_a_link(site, tmp_path):
    (victim := tmp_path / "victim").write_text("intact")
    waiting = Demand("t", 1, 0.0, (Want("cpu", 1, 1),))
    with keep_alive(write_entry(site.folder, "other", demands=(waiting,))):
        os.link(victim, site.folder / "other.wake")
        assert site.join().take(gpu())
    assert victim.read_text() == "intact"


@pytest.mark.parametrize(("gpu_count", "demands"), [(8, 1), (16, 100), (2**40, 100)])
def test_huge_demands_cost_little(site, gpu_count, demands):
    site.install("L4", "L4")
    pools = (Pool(tuple(map(str, range(64))), 2**48),) * 64
    huge = Demand("t", 2**48, 0.0, (Want("w", 0, 0, gpu_count, pools, 1),))
    with keep_alive(write_entry(site.folder, "huge", demands=(huge,) * demands)):
        run = site.join()
        assert run.take(gpu(count=2))
        assert len(run.ledger.peers["huge"].entry.demands) == 1


def test_private_ledgers_nested_without_end_do_not_crash_a_run(site):
    folder = site.folder
    for _ in range(250):
        write_entry(folder, "r")
        folder /= "r.1.nested"
    run = site.join()
    assert run.take(cpu())
    site.leave(run)
    assert (site.folder / "r.run").exists()  # it could not be inspected to the end


def test_an_entry_that_calls_a_live_run_dead_gets_nothing_killed(lab, docker):
    holder = hold(lab, "holder", "--image", docker.image)
    (elsewhere := lab.root / "copy").mkdir()
    shutil.copy(*lab.ledger_dir.glob("*.run"), elsewhere)  # the copy has no lock on it
    landing(lab, env={"TASKBERTH_LEDGER_DIR": elsewhere})
    assert list(elsewhere.glob("*.idle"))  # so the daemon was asked, and did not settle it
    let_go(lab, "holder")
    holder.finish()


def _few(part, least=0):
    return st.lists(part, min_size=least, max_size=3).map(tuple)


_AMOUNT = st.sampled_from([0, 1, 2, 2**48])
_TIME = st.sampled_from([-1e308, 0.0, 1e308])
_CARDS = _few(st.sampled_from("abc"))
_POOL = st.builds(Pool, _CARDS, _AMOUNT, _CARDS, _CARDS.map(frozenset))
_WANT = st.builds(Want, st.just(""), *[_AMOUNT] * 3, _few(_POOL), _AMOUNT, st.booleans())


@settings(max_examples=200)
@given(
    limits=st.builds(Limits, *[_AMOUNT] * 4, st.none() | _AMOUNT),
    holdings=_few(st.builds(Holding, st.just(""), _TIME, _AMOUNT, _AMOUNT, _CARDS, _AMOUNT)),
    demands=_few(st.builds(Demand, st.just(""), _AMOUNT, _TIME, _few(_WANT, least=1))),
)
def test_a_well_formed_entry_of_nonsense_does_not_upset_placement(limits, holdings, demands):
    odd = Entry(run="odd", name="", limits=limits, holdings=holdings, demands=demands, priority=1)
    asked = Demand("t", 1, 0.0, (Want("w", 1, 1, 1, (Pool(("a", "b")),)),))
    own = Entry(run="own", name="", limits=LIMITS, demands=(asked,))
    placement = place([odd, own])
    ours = [given.cards for given in placement.assignments if given.run == "own"]
    assert ours or ("own", 0) in placement.shortages
    assert not {card for holding in holdings for card in holding.cards} & set(*ours)

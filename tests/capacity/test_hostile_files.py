"""Whatever lies in the ledger's folder, a run goes on, and deletes nothing that is not its own."""

import json
import os

import pytest

from taskberth.capacity.entry import Demand, Pool, Want
from taskberth.capacity.status import read_status
from tests.capacity.support import cpu, entry_line, gpu, keep_alive, write_entry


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
    for _ in range(300):
        write_entry(folder, "r")
        folder /= "r.nested"
    run = site.join()
    assert run.take(cpu())
    site.leave(run)
    assert (site.folder / "r.run").exists()  # it could not be inspected to the end

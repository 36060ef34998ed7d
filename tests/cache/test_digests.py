"""An unchanged file is read once on a machine, and a changed one is always noticed."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from blake3 import blake3

from taskberth.cache import digests as digests_module
from taskberth.cache.digests import Digests
from taskberth.cache.files import Unusable
from taskberth.errors import Cancelled
from taskberth.runs import events
from taskberth.units import MIB
from tests.cache.entries import new_digests
from tests.rig.waiting import wait_until

SIZE = 4 * MIB


def bytes_read():
    return psutil.Process().io_counters().read_chars


def in_a_new_run(folder, path):
    """The file's digest, and how many times it was read for that."""
    before, digests = bytes_read(), new_digests(folder)
    digest = digests.of_file(str(path))
    digests.close()
    return digest, (bytes_read() - before) // SIZE


def true_digest(path):
    return blake3(path.read_bytes()).hexdigest()


def edit_keeping_size_and_time(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(os.urandom(16))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def wait_till_older_than(seconds, path):
    wait_until(lambda: time.time() - path.stat().st_ctime > seconds)


@pytest.fixture(scope="module")
def settled_files(tmp_path_factory):
    """Made together, so that the tests wait only once for them to be old enough to remember."""
    paths = [tmp_path_factory.mktemp("settled") / "file" for _ in range(4)]
    for path in paths:
        path.write_bytes(os.urandom(SIZE))
    wait_till_older_than(2.1, paths[-1])
    return paths


@pytest.fixture
def settled(settled_files):
    return settled_files.pop()


def test_an_unchanged_file_is_read_once(tmp_path, settled):
    digest = true_digest(settled)
    assert [in_a_new_run(tmp_path, settled) for _ in range(2)] == [(digest, 1), (digest, 0)]


def test_calls_that_share_an_input_read_it_once(tmp_path, settled):
    digests, before = new_digests(tmp_path), bytes_read()
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(digests.of_file, [str(settled)] * 8))
    assert (bytes_read() - before) // SIZE == 1
    assert found == {true_digest(settled)}


def test_an_edit_that_keeps_size_and_time_is_noticed(tmp_path, settled):
    in_a_new_run(tmp_path, settled)
    for _ in range(20):  # many within one tick of the file system's clock
        edit_keeping_size_and_time(settled)
        assert in_a_new_run(tmp_path, settled)[0] == true_digest(settled)
    wait_till_older_than(2.1, settled)
    assert in_a_new_run(tmp_path, settled)[0] == true_digest(settled)


def test_a_damaged_memory_of_digests_starts_afresh(tmp_path, settled):
    in_a_new_run(tmp_path, settled)
    (database,) = (tmp_path / "state").iterdir()
    database.write_bytes(b"not a database" * 100)
    digest = true_digest(settled)
    assert [in_a_new_run(tmp_path, settled) for _ in range(3)][::2] == [(digest, 1), (digest, 0)]


def test_an_output_is_not_read_again_by_the_next_task_unless_it_changes(tmp_path):
    (path := tmp_path / "output").write_bytes(os.urandom(SIZE))
    os.utime(path, ns=(0, 1_000_000_001))
    digests, digest = new_digests(tmp_path), true_digest(path)
    digests.vouch(str(path), digest, SIZE)
    path.chmod(0o660)  # as miniwdl does
    before = bytes_read()
    assert digests.of_file(str(path)) == digest
    assert bytes_read() - before < SIZE
    wait_till_older_than(0.05, path)
    edit_keeping_size_and_time(path)
    assert digests.of_file(str(path)) == true_digest(path)


def test_a_large_file_is_hashed_with_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(digests_module, "_SHOW_PROGRESS_AFTER_SECONDS", 0)
    (path := tmp_path / "large").write_bytes(b"start")
    os.truncate(path, size := 256 * MIB + 5)
    seen = []
    assert (
        new_digests(tmp_path, seen.append).of_file(str(path))
        == blake3().update_mmap(path).hexdigest()
    )
    assert seen[0] == events.Progress("hashing large", 64 * MIB, size)
    assert seen[-1].finished


def test_a_file_cut_short_while_it_is_hashed_gets_no_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(digests_module, "_SHOW_PROGRESS_AFTER_SECONDS", 0)
    (path := tmp_path / "large").touch()
    os.truncate(path, 512 * MIB)
    with pytest.raises(Unusable, match="is being written to"):
        new_digests(tmp_path, lambda event: os.truncate(path, 1)).of_file(str(path))


def test_hashing_can_be_cancelled(tmp_path, monkeypatch):
    monkeypatch.setattr(digests_module, "_SHOW_PROGRESS_AFTER_SECONDS", 0)
    (path := tmp_path / "large").touch()
    os.truncate(path, 1024 * MIB)
    cancelled = threading.Event()
    with pytest.raises(Cancelled):
        Digests(tmp_path, lambda event: cancelled.set(), cancelled).of_file(str(path))


def test_a_pipe_is_refused_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Unusable, match="not a regular file"):
        new_digests(tmp_path).of_file(str(tmp_path / "pipe"))

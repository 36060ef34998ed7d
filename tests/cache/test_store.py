"""Writers that race, are killed, or meet links: a reader finds a whole entry or none."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sys

import msgspec
import pytest
from blake3 import blake3

from taskberth.cache import hashing, journal, manifest, upkeep
from taskberth.cache.files import SMALL_FILE_BYTES, Unusable
from taskberth.cache.nearest import Nearest
from taskberth.cache.store import Store
from taskberth.units import MIB
from tests.cache.entries import files_in, finished_task, put, restored, rewrite_manifest, snapshot
from tests.rig.missing import require_root

FILES = {"small": b"small", "twin": b"small", "large": os.urandom(SMALL_FILE_BYTES + 1)}
_processes = multiprocessing.get_context("fork")


def at_system_call(step, interruption, action):
    """Do `action`, and `interruption` just before its system call of that number."""
    steps = itertools.count()

    def watch(frame, event, function):
        is_system_call = event == "c_call" and function.__module__ in ("posix", "fcntl")
        if is_system_call and function is not os.fspath and next(steps) == step:
            interruption()

    sys.setprofile(watch)
    try:
        action()
    finally:
        sys.setprofile(None)
    return next(steps) > step


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def started(action, *arguments):
    (process := _processes.Process(target=action, args=arguments)).start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def killed_at_each_step(tmp_path, action, prepare=lambda cache: None):
    """Yield the cache that each kill leaves, until `action(cache)` gets to its end."""
    for step in itertools.count():
        prepare(cache := tmp_path / str(step) / "cache")
        code = exit_code(started(at_system_call, step, die, lambda cache=cache: action(cache)))
        assert code in (0, -signal.SIGKILL)
        yield cache
        shutil.rmtree(cache.parent, ignore_errors=True)
        if not code:
            assert step > 10
            return


@pytest.mark.parametrize("before", [None, {"small": b"an earlier result"}])
def test_a_writer_killed_at_any_step_leaves_the_old_state_or_the_new(tmp_path, before):
    entry, sources = finished_task(tmp_path / "task", FILES)
    earlier = finished_task(tmp_path / "earlier", before or {})
    seen = []
    for cache in killed_at_each_step(
        tmp_path,
        lambda cache: put(cache, entry, sources),
        lambda cache: before and put(cache, *earlier),
    ):
        cache.parent.mkdir(exist_ok=True)
        found = restored(cache, entry.key, cache.parent / "a")
        assert found in (before, FILES)
        seen.append(found == FILES)
        put(cache, entry, sources)
        assert restored(cache, entry.key, cache.parent / "b") == FILES
    assert (seen[0], seen[-1]) == (False, True)


def test_a_run_killed_at_any_step_of_journalling_or_adopting_loses_nothing_noted(tmp_path):
    entry, sources = finished_task(tmp_path / "task", {"small": b"small"})

    def adopt(cache):
        for finished in journal.abandoned(Store(cache)):
            put(cache, finished.manifest, finished.sources)

    def note_then_adopt(cache):
        noted = journal.Journal(Store(cache), "run")
        noted.add(journal.Finished(journal.JOURNAL_VERSION, entry, sources))
        noted.close(keep=True)
        adopt(cache)

    found = []
    for cache in killed_at_each_step(tmp_path, note_then_adopt):
        cache.parent.mkdir(exist_ok=True)
        adopt(cache)
        found.append(restored(cache, entry.key, cache.parent / "out"))
    lost = found.count(None)
    assert found == [None] * lost + [{"small": b"small"}] * (len(found) - lost)
    assert 0 < lost < len(found) / 2


def test_eight_writers_of_one_key_succeed_while_a_ninth_is_killed(tmp_path):
    results = [{"shared": FILES["large"], "a": bytes([n]), "b": bytes([n, n])} for n in range(9)]
    tasks = [finished_task(tmp_path / f"task{n}", files) for n, files in enumerate(results)]
    cache, together = tmp_path / "cache", _processes.Barrier(9)

    def write(number):
        together.wait()
        at_system_call(35 if number == 8 else -1, die, lambda: put(cache, *tasks[number]))

    writers = [started(write, number) for number in range(9)]
    assert list(map(exit_code, writers)) == [0] * 8 + [-signal.SIGKILL]
    assert restored(cache, tasks[0][0].key, tmp_path / "out") in results[:8]
    assert len(files_in(cache / "entries")) == 1


@pytest.mark.parametrize("interrupted", ["writer", "prune"])
def test_a_prune_never_takes_a_file_from_an_entry_being_stored(tmp_path, interrupted):
    old = finished_task(tmp_path / "old", {"f": b"shared"}, task="old")
    new = finished_task(tmp_path / "new", {"f": b"shared"}, task="new")
    for step in itertools.count():
        put(cache := tmp_path / f"cache{step}", *old)
        actions = [
            lambda cache=cache: put(cache, *new),
            lambda cache=cache: upkeep.prune(Store(cache), lambda entry: entry.task == "old"),
        ]
        if not at_system_call(step, *(actions if interrupted == "prune" else actions[::-1])):
            break
        assert restored(cache, new[0].key, tmp_path / f"out{step}") == {"f": b"shared"}, step
    assert step > 10


def test_a_prune_killed_at_any_step_leaves_every_entry_whole(tmp_path):
    old = finished_task(tmp_path / "old", {"f": b"shared", "g": b"own"}, task="old")
    kept = finished_task(tmp_path / "kept", {"f": b"shared"}, task="kept")
    for cache in killed_at_each_step(
        tmp_path,
        lambda cache: upkeep.prune(Store(cache), lambda entry: entry.task == "old"),
        lambda cache: (put(cache, *old), put(cache, *kept)),
    ):
        problems = {listed.task: listed.problem for listed in upkeep.verify(Store(cache))}
        assert problems in ({"old": None, "kept": None}, {"kept": None})


@pytest.mark.parametrize("stored_again", [False, True])
def test_verify_does_not_call_an_entry_damaged_because_it_was_just_pruned(tmp_path, stored_again):
    entry, sources = finished_task(tmp_path / "task", {"f": b"first"})
    later, later_sources = finished_task(tmp_path / "later", {"f": b"second"})
    for step in itertools.count():
        put(cache := tmp_path / f"cache{step}", entry, sources)

        def prune(cache=cache):
            upkeep.prune(Store(cache), lambda entry: True)
            if stored_again:
                put(cache, msgspec.structs.replace(later, run="later"), later_sources)

        def verify(cache=cache):
            assert not any(listed.problem for listed in upkeep.verify(Store(cache)))

        if not at_system_call(step, prune, verify):
            break
    assert step > 10


@pytest.mark.parametrize("whose", ["another user's", "writable by others"])
def test_a_journal_that_someone_else_could_have_written_is_not_followed(tmp_path, whose):
    store = Store(tmp_path / "cache")
    noted = journal.Journal(store, "run")
    noted.add(journal.Finished(journal.JOURNAL_VERSION, *finished_task(tmp_path, {"f": b"f"})))
    noted.close(keep=True)
    (path,) = tmp_path.glob("cache/journals/*")
    if whose == "another user's":
        require_root("give a file away")
        os.chown(path, 61001, -1)
    else:
        path.chmod(0o660)
    assert list(journal.abandoned(store)) == []
    os.chown(path, os.geteuid(), -1)
    path.chmod(0o600)
    assert len(list(journal.abandoned(store))) == 1


def test_an_index_is_restored_no_older_than_its_data(tmp_path):
    files = {"x.bam": os.urandom(16 * MIB), "x.bai": b"index"}
    entry, sources = finished_task(tmp_path / "task", files)
    put(tmp_path / "cache", entry, sources)
    restored(tmp_path / "cache", entry.key, tmp_path / "out")
    data, index = ((tmp_path / "out/work" / name).stat().st_mtime_ns for name in files)
    assert index >= data


def test_a_source_that_changed_since_it_was_hashed_is_not_stored(tmp_path):
    entry, sources = finished_task(tmp_path / "task", FILES)
    (tmp_path / "task/work/large").write_bytes(FILES["large"][::-1])
    with pytest.raises(Unusable, match="changed after the task ended"):
        put(tmp_path / "cache", entry, sources)
    assert files_in(tmp_path / "cache") == []


@pytest.mark.parametrize("kind", ["link", "pipe", "folder", "last byte"])
def test_a_stored_file_that_is_something_else_is_not_restored(tmp_path, kind):
    entry, sources = finished_task(tmp_path / "task", FILES)
    put(cache := tmp_path / "cache", entry, sources)
    (stored := cache / max(entry.files, key=lambda file: file.size).path).unlink()
    {
        "link": lambda: stored.symlink_to(sources["work/large"]),
        "pipe": lambda: os.mkfifo(stored),
        "folder": stored.mkdir,
        "last byte": lambda: stored.write_bytes(
            FILES["large"][:-1] + bytes([FILES["large"][-1] ^ 1])
        ),
    }[kind]()
    with pytest.raises((OSError, Unusable)):
        restored(cache, entry.key, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_a_file_large_enough_to_be_mapped_is_checked_to_its_last_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_MAPPED_FROM_BYTES", size := 65 * MIB)
    files = {"large": (data := os.urandom(MIB) * (size // MIB) + b"end")}
    entry, sources = finished_task(tmp_path / "task", files)
    put(cache := tmp_path / "cache", entry, sources)
    assert entry.files[0].digest == blake3(data).hexdigest()
    whole = restored(cache, entry.key, tmp_path / "whole") == files
    assert whole
    (cache / entry.files[0].path).write_bytes(data[:-1] + b"D")
    with pytest.raises(Unusable, match="is damaged"):
        restored(cache, entry.key, tmp_path / "damaged")


@pytest.mark.parametrize("section", ["entries", "blobs", "tmp", "index", "journals"])
def test_nothing_is_written_or_deleted_through_a_link_in_the_cache(tmp_path, section):
    put(
        cache := tmp_path / "cache", *(old := finished_task(tmp_path / "old", {"f": b"old"}, "old"))
    )
    Nearest(store := Store(cache)).add(old[0])
    journal.Journal(store, "dead").close(keep=True)
    (cache / section).rename(outside := tmp_path / "outside")
    (cache / section).symlink_to(outside)
    before, new = snapshot(outside), finished_task(tmp_path / "new", {"f": b"new"}, "new")
    refusals = 0
    for action in (
        lambda: put(cache, *new),
        lambda: store.open_for_writing("index/name", 0),
        lambda: journal.Journal(store, "run").close(keep=False),
        lambda: list(journal.abandoned(store)),
        lambda: upkeep.prune(store, lambda entry: True),
    ):
        try:
            action()
        except Unusable:
            refusals += 1
    assert refusals
    assert snapshot(outside) == before


def test_an_index_that_is_a_hard_link_is_left_as_it_is(tmp_path):
    entry, _ = finished_task(tmp_path / "task", {})
    (nearest := Nearest(Store(tmp_path / "cache"))).add(entry)
    (index,) = tmp_path.glob("cache/index/*")
    index.chmod(0o644)
    os.link(index, tmp_path / "task/work/mine")
    before = snapshot(tmp_path / "task/work")
    nearest.add(entry)
    assert snapshot(tmp_path / "task/work") == before


def test_a_shared_folder_that_a_killed_writer_left_private_is_opened_up(tmp_path):
    (cache := tmp_path / "cache").mkdir()
    (cache / "cache.json").write_text('{"shared": true}')
    (cache / "blobs").mkdir(0o700)
    put(cache, *finished_task(tmp_path / "task", {"f": b"f"}))
    assert (cache / "blobs").stat().st_mode & 0o7777 == 0o2770


A_FILE = {"name": "f", "path": "", "digest": "0" * 64, "size": 1, "mode": 0o644}
FORGERIES = {
    "a link at the top": {"links": {"l": "work"}},
    "a link to the top": {"links": {"work/l": ".."}},
    "a way out through two links": {"links": {"work/a/up": "..", "work/l": "a/up/.."}},
    "a loop of links": {"links": {"work/a": "b", "work/b": "a"}},
    "an empty link": {"links": {"work/l": ""}},
    "a folder below a link": {"links": {"work/l": "."}, "folders": {"work/l/x": 0}},
    "a link over a file": {"links": {"work/f": "g"}},
    "a folder that climbs": {"folders": {"../x": 0}},
    "a name too deep": {"folders": {"a/" * 2000 + "a": 0}},
    "too many folders to make": {"folders": {str(n) + f"/{'a' * 39}" * 99: 0 for n in range(400)}},
    "links that take too long to follow": {
        "links": {"work/far": "./" * 2000 + "f", **{f"work/{n}": "far" for n in range(2000)}}
    },
    "a NUL in a name": {"folders": {"a\0b": 0}},
    "another entry's key": {"key": "0" * 64},
    "a time out of range": {"created": 1e300},
    "a digest that is a path": {"files": [A_FILE | {"digest": "../x"}]},
    "a negative size": {"files": [A_FILE | {"size": -1}]},
    "a set-user-id program": {"files": [A_FILE | {"mode": 0o4755}]},
}


@pytest.fixture
def stored(tmp_path):
    entry, sources = finished_task(tmp_path / "task", {"f": b"f"})
    put(tmp_path / "cache", entry, sources)
    return Store(tmp_path / "cache"), entry.key, next(tmp_path.glob("cache/entries/*/*"))


@pytest.mark.parametrize("fields", FORGERIES.values(), ids=FORGERIES)
def test_a_forged_manifest_is_refused(stored, fields):
    store, key, path = stored
    rewrite_manifest(path, lambda entry: entry.update(files=[*entry["files"], A_FILE]))
    assert store.read(key)
    rewrite_manifest(path, lambda entry: entry.update(fields))
    with pytest.raises(Unusable) as refusal:
        store.read(key)
    assert "checksum" not in str(refusal.value)


def test_the_path_in_a_manifest_is_never_followed(stored, tmp_path):
    _, key, path = stored
    (tmp_path / "private").write_text("p")
    rewrite_manifest(path, lambda entry: entry["files"][0].update(path="../private"))
    assert restored(tmp_path / "cache", key, tmp_path / "out") == {"f": b"f"}


def test_a_manifest_too_large_or_too_deep_is_refused(stored):
    store, key, path = stored
    os.truncate(path, manifest.MAX_MANIFEST_BYTES + 1)
    with pytest.raises(Unusable, match="larger than"):
        store.read(key)
    path.write_text('{"version":1,"otherOutputs":{"a":' + "[" * 200_000)
    with pytest.raises(Unusable, match="damaged"):
        store.read(key)

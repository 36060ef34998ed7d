"""taskberth cache create, list, show, verify and prune"""

import json
import os
import time

import pytest

from tests.cache.entries import files_in, finished_task, put, rewrite_manifest, snapshot

DAY = 86400


class Cache:
    """Three entries, last used 40, 20 and 0 days ago. The first two share a file."""

    def __init__(self, lab):
        self.lab, self.folder, self.entries = lab, lab.root / "cache", {}
        lab.env["TASKBERTH_CACHE"] = str(self.folder)
        for task, days, byte in (("align_a", 40, b"a"), ("align_b", 20, b"a"), ("sort", 0, b"s")):
            self.entries[task], sources = finished_task(lab.root / task, {"f": byte * 10_000}, task)
            put(self.folder, self.entries[task], sources)
            os.utime(self.manifest(task), (0, time.time() - days * DAY))

    def manifest(self, task):
        return next(self.folder.glob(f"entries/*/{self.entries[task].key}.json"))

    def __call__(self, *words, check=True):
        return self.lab.run("taskberth", "cache", *words, check=check)

    def tasks(self, *words):
        return [entry["task"] for entry in json.loads(self(*words, "--json").stdout)["entries"]]


@pytest.fixture
def cache(lab):
    return Cache(lab)


def test_list_and_show(cache):
    assert cache.tasks("list", "--task", "align*") == ["align_a", "align_b"]
    key = cache.entries["sort"].key
    assert cache("list").stdout.splitlines()[3].split()[:3] == [key[:12], "sort", "cpu"]
    assert cache.entries["sort"].files[0].path in cache("show", key[:8]).stdout
    assert json.loads(cache("show", key, "--json").stdout)["key"] == key


def test_names_in_a_manifest_cannot_drive_the_terminal(cache):
    rewrite_manifest(cache.manifest("sort"), lambda entry: entry.update(task="\x1b[2J", run="\x1b"))
    shown = cache("list").stdout + cache("show", cache.entries["sort"].key).stdout
    assert "\x1b" not in shown
    assert shown.count("\\x1b[2J") == 2


@pytest.mark.parametrize(
    ("filters", "deleted", "files_left"),
    [
        (["--older-than", "30d"], ["align_a"], 2),
        (["--task", "align*"], ["align_a", "align_b"], 1),
        (["--task", "sort", "--older-than", "1d"], [], 2),
        (["--max-size", "15kB"], ["align_a", "align_b"], 1),
    ],
)
def test_prune(cache, filters, deleted, files_left):
    (cache.folder / "blobs/notes.txt").write_text("not the cache's")
    before = snapshot(cache.folder)
    assert cache.tasks("prune", *filters, "--dry-run") == deleted
    assert snapshot(cache.folder) == before
    assert cache.tasks("prune", *filters) == deleted
    assert len(files_in(cache.folder / "entries")) == 3 - len(deleted)
    assert len(files_in(cache.folder / "blobs")) == files_left + 1


def test_prune_of_old_versions_spares_the_files_of_newer_ones(cache):
    rewrite_manifest(cache.manifest("align_a"), lambda entry: entry.update(version=0))
    rewrite_manifest(cache.manifest("sort"), lambda entry: entry.update(version=2))
    pruned = json.loads(cache("prune", "--old-versions", "--json").stdout)["entries"]
    assert [entry["key"] for entry in pruned] == [cache.entries["align_a"].key]
    assert len(files_in(cache.folder / "blobs")) == 2


def test_verify_lists_the_damaged_and_prune_deletes_them(cache):
    (cache.folder / cache.entries["sort"].files[0].path).write_bytes(b"x" * 10_000)
    cache.manifest("align_a").write_text("{")
    verified = cache("verify", check=False)
    assert verified.returncode == 1
    assert "3 entries read, 2 damaged" in verified.stdout
    cache("prune", "--damaged")
    assert "1 entry read, 0 damaged" in cache("verify").stdout
    assert files_in(cache.folder / "blobs") == [cache.entries["align_b"].files[0].path[6:]]


def test_a_moved_cache_keeps_its_settings_under_a_new_name(cache, lab):
    cache("create", "dev", "--location", cache.folder, "--behavior", "always", "--max-size", "1GiB")
    cache("create", "moved", "--location", moved := cache.folder.rename(lab.root / "moved"))
    named = {
        c.pop("name"): c for c in json.loads(cache("list", "--caches", "--json").stdout)["caches"]
    }
    config = {"version": 1, "behavior": "always", "maxBytes": 2**30, "shared": False}
    assert named["moved"] == {"location": str(moved), "config": config}
    assert len(cache.tasks("list", "--cache", "moved")) == 3


def test_settings_edited_by_hand_are_read_or_refused_by_name(cache):
    settings = cache.folder / "cache.json"
    settings.write_bytes(b'\xef\xbb\xbf{\r\n"behavior": "always"\r\n}\r\n')
    assert "always" in cache("create", "dev", "--location", cache.folder).stdout
    settings.write_text('{"maxSize": 1}')
    assert "unknown field `maxSize`" in cache("list", check=False).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["prune"], "say what to prune"),
        (["prune", "--max-size", "50"], "has no unit"),
        (["prune", "--older-than", "30"], "has no unit"),
        (["list", "--cache", "typo"], "there is no cache typo"),
        (["show", "../x"], "no entry has a key"),
        (["show", ""], "3 entries have"),
        (["why"], "no run is recorded"),
        (["create", "../x"], "cannot name a cache"),
        (["create", "x", "--group", "no-such-group"], "there is no group"),
        (["create", "x", "--group", "9" * 30], "cannot create the cache"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(cache, words, message):
    before, refused = snapshot(cache.folder), cache(*words, check=False)
    assert (refused.returncode, message in refused.stderr.splitlines()[-1]) == (2, True)
    assert snapshot(cache.folder) == before

"""Downloads from a real S3 server."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from taskberth.errors import Cancelled, SourceError
from taskberth.settings import Settings
from taskberth.sources import s3 as s3_module
from taskberth.sources.uris import Uris
from tests.wdl.running import IMAGE, by_either_command, events, outputs, start

MIB = 1 << 20


@pytest.fixture
def fetch(s3, tmp_path, monkeypatch):
    """Each call is a new run's. `fetch.read` lists the keys that were downloaded."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {**s3.env, "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    read = s3_module.S3.read

    def counting(self, wanted, *rest):
        fetch.read.append(wanted.key)
        read(self, wanted, *rest)

    def fetch(uri, folder=None, emit=lambda event: None, cancelled=None, **settings):
        uris = Uris(Settings(download_dir=tmp_path / "downloads", **settings), emit, cancelled)
        return Path(uris.localize(uri, folder))

    fetch.read = []
    monkeypatch.setattr(s3_module.S3, "read", counting)
    return fetch


def test_an_object_is_downloaded_again_only_when_its_etag_changes(s3, fetch):
    bucket = s3.new_bucket({"a/my reads+1.fq": b"one"})
    uri = f"s3://{bucket}/a/my reads+1.fq"
    first = fetch(uri)
    s3.put(bucket, "a/my reads+1.fq", b"one")
    assert (fetch(uri), first.name, len(fetch.read)) == (first, "my reads+1.fq", 1)
    s3.put(bucket, "a/my reads+1.fq", b"two")
    assert (fetch(uri).read_bytes(), first.read_bytes()) == (b"two", b"one")


def test_a_copy_that_was_written_to_is_downloaded_again(s3, fetch):
    uri = f"s3://{s3.new_bucket({'d/x': b'good'})}/d"
    for target, inner in ((f"{uri}/x", ""), (uri, "x")):
        (path := fetch(target) / inner).chmod(0o644)
        path.write_bytes(b"evil")
        assert (fetch(target) / inner).read_bytes() == b"good"
    (fetch(uri) / "stray.idx").touch()
    assert os.listdir(fetch(uri)) == ["x"]


@pytest.mark.thorough
def test_a_folder_of_several_pages_downloads_only_what_changed(s3, fetch):
    bucket = s3.new_bucket({"ref/empty/": b"", "ref-other/x": b""})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: s3.put(bucket, f"ref/{n % 3}/{n}", b"%d" % n), range(1010)))
    first = fetch(f"s3://{bucket}/ref", True)
    assert (first.name, sorted(os.listdir(first))) == ("ref", ["0", "1", "2", "empty"])
    assert sorted(int(path.read_text()) for path in first.glob("*/*")) == list(range(1010))
    s3.put(bucket, "ref/0/0", b"new")
    s3.client.delete_object(Bucket=bucket, Key="ref/1/1")
    second = fetch(f"s3://{bucket}/ref/")
    assert fetch.read[1010:] == ["ref/0/0"]
    assert ((second / "0/0").read_text(), (second / "1/1").exists()) == ("new", False)
    assert (first / "0/0").read_text() == "0"


def test_runs_that_want_one_large_object_download_it_once_with_progress(s3, fetch):
    data, seen = os.urandom(20 * MIB), []
    uri = f"s3://{s3.new_bucket({'big': data})}/big"
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(lambda _: fetch(uri, emit=seen.append), range(3)))
    assert (path.read_bytes() == data, fetch.read) == (True, ["big"])
    assert (max(event.done_bytes for event in seen), seen[-1].finished) == (20 * MIB, True)


def test_an_object_that_changes_after_it_was_found_is_not_kept(s3, fetch, tmp_path):
    bucket = s3.new_bucket({"x": b"old"})
    with pytest.raises(SourceError, match="changed"):
        fetch(f"s3://{bucket}/x", emit=lambda event: s3.put(bucket, "x", b"new"))
    assert not [path for path in (tmp_path / "downloads").rglob("*") if path.is_file()]


def test_a_cancelled_download_leaves_no_file(s3, fetch, tmp_path):
    uri, cancelled = f"s3://{s3.new_bucket({'big': bytes(20 * MIB)})}/big", threading.Event()
    with pytest.raises(Cancelled):
        fetch(uri, emit=lambda event: cancelled.set(), cancelled=cancelled)
    assert not [path for path in (tmp_path / "downloads").rglob("*") if path.is_file()]


@pytest.mark.parametrize("key", [None, "a-stale-key"])
def test_a_public_bucket_needs_no_credentials(s3, fetch, monkeypatch, key):
    public, private = s3.new_bucket({"d/x": b"open"}, public=True), s3.new_bucket({"x": b""})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key or "")
    assert (fetch(f"s3://{public}/d") / "x").read_bytes() == b"open"
    with pytest.raises(SourceError, match=rf'(?s)access is denied.*"s3://{private}/" = '):
        fetch(f"s3://{private}/x")


def test_what_is_not_there_is_named(s3, fetch):
    bucket = s3.new_bucket({"d/x": b""})
    for key, folder, kind in (("d", False, "object"), ("d/x", True, "folder")):
        with pytest.raises(SourceError, match=f"there is no {kind} s3://{bucket}/{key}"):
            fetch(f"s3://{bucket}/{key}", folder)


def test_a_dropped_connection_is_tried_again_at_the_chosen_endpoint(s3, fetch):
    uri = f"s3://{s3.new_bucket({'x': b'kept'})}/x"
    port = int(s3.env["AWS_ENDPOINT_URL"].rpartition(":")[2])

    def copy(source, target):
        while data := source.recv(65536):
            target.sendall(data)

    def drop_then_relay(listener):
        listener.accept()[0].close()
        near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        threading.Thread(target=copy, args=(near, far), daemon=True).start()
        copy(far, near)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = threading.Thread(target=drop_then_relay, args=(listener,), daemon=True)
        relay.start()
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert fetch(uri, s3_endpoint=endpoint).read_bytes() == b"kept"


def test_a_key_cannot_lead_out_of_its_folder(fetch, monkeypatch, tmp_path):
    """MinIO refuses such keys, which AWS allows."""
    listed = [s3_module.S3Object("b", "d/../../../../../../x", "e", 0)]
    monkeypatch.setattr(s3_module.S3, "list", lambda *_: listed)
    with pytest.raises(SourceError, match="which no file can be named"):
        fetch("s3://b/d", True)
    assert not fetch.read


FROM_S3 = f"""
    version development
    workflow w {{
      input {{ String bucket  File given  Directory folder }}
      File built = "s3://~{{bucket}}/built.txt"
      call show {{ input: given, folder, built, bytes = size(built) }}
      output {{ String said = show.said  File passed = given }}
    }}
    task show {{
      input {{ File given  Directory folder  File built  Float bytes }}
      command <<< cat ~{{given}} ~{{folder}}/sub/x ~{{built}}; echo ~{{round(bytes)}} >>>
      runtime {{ docker: "{IMAGE}" }}
      output {{ String said = read_string(stdout()) }}
    }}
"""


@by_either_command
def test_a_wdl_run_is_cached_by_what_its_objects_hold(lab, docker, s3, program):
    bucket = s3.new_bucket({"given.txt": b"a", "d/sub/x": b"b", "built.txt": b"cc"})
    lab.write("w.wdl", FROM_S3)
    lab.env.update(s3.env, TASKBERTH_CACHE_BEHAVIOR="always")
    lab.env.update({f"MINIWDL__CALL_CACHE__{key}": "true" for key in ("GET", "PUT")})
    lab.env.update(MINIWDL__CALL_CACHE__BACKEND="taskberth")
    inputs = [f"bucket={bucket}", f"given=s3://{bucket}/given.txt", f"folder=s3://{bucket}/d/"]
    results = [outputs(start(lab, "w.wdl", *inputs, program=program)) for _ in range(2)]
    assert [result["said"] for result in results] == ["abcc2"] * 2
    assert Path(results[1]["passed"]).read_text() == "a"
    assert len(events(lab, "cachehit")) == 1
    assert len([event for event in events(lab, "progress") if event["finished"]]) == 3
    s3.put(bucket, "d/sub/x", b"B")
    assert outputs(start(lab, "w.wdl", *inputs, program=program))["said"] == "aBcc2"

"""Inputs with an http location, from a server on loopback."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.cwl.running import cache_calls, failure, file, said, scattered, start, tool

SHOW = tool('cat "$1" "$1.idx"', "$(inputs.x.path)", inputs={"x": "File"})


@pytest.fixture
def site(lab):
    """Serves the folder `site`, and lists what was asked for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=lab.work / "site")
    ) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once_a_run_and_keyed_by_content(lab, docker, site):
    lab.write("site/ref.idx", "-index")
    three = scattered(SHOW, 3)
    shard = three["steps"]["shard"]
    shard["run"]["inputs"]["x"], shard["in"]["x"], three["inputs"] = "File", "x", {"x": "File"}
    given = {"x": file(f"{site.url}/ref") | {"secondaryFiles": [file(f"{site.url}/ref.idx")]}}
    for word, outcome in (("one", "miss"), ("two", "miss"), ("two", "hit")):
        lab.write("site/ref", word)
        site.asked.clear()
        assert said(start(lab, three, "--cachedir=cache", inputs=given)) == [f"{word}-index"] * 3
        assert sorted(site.asked) == ["/ref", "/ref.idx"]
        assert {call.outcome for call in cache_calls(lab).values()} == {outcome}
    assert not list((lab.root / "tmp").iterdir())


def test_an_error_page_is_not_taken_for_the_file(lab, site):
    log = failure(start(lab, SHOW, inputs={"x": file(f"{site.url}/absent")}))
    assert "cannot download" in log
    assert "404" in log

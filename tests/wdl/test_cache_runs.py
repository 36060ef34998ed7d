"""The cache over whole runs: when it stores, whom it serves, and that it never fails one."""

import errno
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from WDL.runtime import RunFailed

from tests.cache.entries import files_in
from tests.rig.missing import missing, require_root
from tests.rig.waiting import wait_until
from tests.wdl.cache_rig import Runner, use_host_cache
from tests.wdl.running import by_either_command, events, hold, outputs, start, task

# `second` does as the file `order` says, which is no input, and so no part of its key.
TWO_STEPS = """
version 1.1
task first {
    input { Int kib = 1 }
    command <<< yes | head -c ~{kib}K > made >>>
    output { File made = "made" }
}
task second {
    input { File made }
    command <<< . $ORDER; wc -c < ~{made} >>>
    output { Int size = read_int(stdout()) }
}
workflow w {
    call first
    call second { input: made = first.made }
    output { Int size = second.size }
}
"""
MINIWDL_CACHE = {
    "MINIWDL__CALL_CACHE__BACKEND": "taskberth",
    "MINIWDL__CALL_CACHE__GET": "true",
    "MINIWDL__CALL_CACHE__PUT": "true",
}


@pytest.fixture
def cache(lab):
    lab.write("w.wdl", TWO_STEPS)
    lab.env |= {"ORDER": str(lab.write("order", "true")), **MINIWDL_CACHE}
    return use_host_cache(lab, behavior="")


def why(lab, **options):
    calls = json.loads(lab.run("taskberth", "cache", "why", "last", "--json", **options).stdout)
    return {call["call"]: call["outcome"] for call in calls["calls"]}


def entries(cache):
    return sorted(json.loads(path.read_text())["task"] for path in cache.glob("entries/*/*"))


@by_either_command
def test_on_failure_stores_only_from_a_run_that_fails(lab, cache, program):
    assert outputs(start(lab, "w.wdl", program=program)) == {"size": 1024}
    assert files_in(cache) == []
    lab.write("order", "exit 3")
    assert start(lab, "w.wdl", program=program).finish(check=False).returncode == 3
    assert entries(cache) == ["first"]
    stored = files_in(cache)
    lab.write("order", "true")
    assert outputs(resumed := start(lab, "w.wdl", program=program)) == {"size": 1024}
    assert "first: from the cache" in resumed.stderr
    assert "second: cache miss: no entry for this task (on-failure stores only" in resumed.stderr
    assert files_in(cache) == stored


def stopped_in_second_step(lab, number, program="taskberth"):
    lab.write("order", f"touch {lab.work}/started; sleep 600")
    process = start(lab, "w.wdl", program=program, env={"TASKBERTH_STOP_GRACE": "1s"})
    wait_until((lab.work / "started").exists, 60)
    lab.write("order", "true")
    process.send_signal(number)
    assert process.finish(check=False).returncode


@pytest.mark.parametrize(
    ("number", "program"),
    [(signal.SIGINT, "taskberth"), (signal.SIGTERM, "miniwdl"), (signal.SIGKILL, "taskberth")],
)
def test_the_next_run_adopts_what_a_stopped_run_finished(lab, cache, number, program):
    stopped_in_second_step(lab, number, program)
    assert "second" not in entries(cache)
    assert outputs(start(lab, "w.wdl", program=program)) == {"size": 1024}
    assert why(lab) == {"first": "hit", "second": "miss"}
    assert files_in(cache / "journals") == []


def test_a_stopped_run_s_output_that_was_edited_is_not_adopted(lab, cache):
    stopped_in_second_step(lab, signal.SIGKILL)
    (lab.work / "_LAST/call-first/work/made").write_text("n" * 1024)
    assert outputs(start(lab, "w.wdl")) == {"size": 1024}
    assert why(lab) == {"first": "miss", "second": "miss"}
    assert files_in(cache) == []


def test_a_live_run_s_journal_is_left_alone_by_other_runs_and_by_upkeep(lab, cache):
    lab.write(
        "order", f"touch {lab.work}/started; until [ -e {lab.work}/go ]; do sleep 0.1; done; exit 3"
    )
    live = start(lab, "w.wdl")
    wait_until((lab.work / "started").exists, 60)
    assert Runner(lab)(TWO_STEPS, env={"ORDER": os.devnull}).outcomes["first"] == "miss"
    lab.run("taskberth", "cache", "verify")
    assert "deleted 2 entries" in lab.run("taskberth", "cache", "prune", "--task", "*").stdout
    lab.write("go", "")
    assert live.finish(check=False).returncode == 3
    assert entries(cache) == ["first"]


def test_runs_give_right_results_while_the_cache_is_pruned_and_verified(lab):
    run, shards = Runner(lab), range(12)
    source = f"""version 1.1
        task t {{
            input {{ Int n }}
            command <<< echo ~{{n}} > f >>>
            output {{ File f = "f" }}
        }}
        workflow w {{
            scatter (n in range({len(shards)})) {{ call t {{ input: n }} }}
            output {{ Array[File] files = t.f }}
        }}"""
    seen = Counter()
    run(source)
    rounds = "for n in 1 2 3; do taskberth cache prune --task t; taskberth cache verify; done"
    upkeep = lab.start("sh", "-ec", rounds)
    while upkeep.running or not seen["hit"]:
        ran = run(source)
        assert ran.outputs == {"files": [{"f": f"{n}\n"} for n in shards]}
        seen.update(ran.outcomes.values())
    assert upkeep.finish().stdout.count(", 0 damaged") == 3
    assert seen["miss"]


def test_why_gives_each_call_s_outcome(lab, cache):
    run = Runner(lab)
    run(TWO_STEPS)
    run(TWO_STEPS.replace("wc -c", "wc -m"))
    table = lab.run("taskberth", "cache", "why", "last").stdout
    assert re.search(r"first +hit +\w{12} *\nsecond +miss +\w{12} +command: differs", table)
    assert "first" not in lab.run("taskberth", "cache", "why", "last", "sec*").stdout
    refused = lab.run("taskberth", "cache", "why", "last", "third", check=False)
    assert (refused.returncode, "it had: first, second" in refused.stderr) == (2, True)


def test_a_named_cache_has_a_behaviour_that_a_run_may_override(lab, cache):
    lab.run(
        "taskberth", "cache", "create", "dev", "--location", cache, "--behavior", "CACHE_ALWAYS"
    )
    outputs(start(lab, "w.wdl", "--cache", "dev", "--cache-behavior", "on-failure"))
    assert entries(cache) == []
    outputs(start(lab, "w.wdl", "--cache", "dev"))
    assert entries(cache) == ["first", "second"]
    assert outputs(stock := start(lab, "w.wdl", program="miniwdl")) == {"size": 1024}
    assert "cache: 2 hits" in stock.stderr
    assert "2 tasks ran" in start(lab, "w.wdl", "--no-cache").finish().stderr


@pytest.mark.parametrize(
    ("switch", "outcomes"), [("GET", {}), ("PUT", {"first": "miss", "second": "miss"})]
)
def test_miniwdl_s_get_and_put_switches_hold(lab, cache, switch, outcomes):
    env = {f"MINIWDL__CALL_CACHE__{switch}": "false", "TASKBERTH_CACHE_BEHAVIOR": "always"}
    outputs(start(lab, "w.wdl", program="miniwdl", env=env))
    assert why(lab) == outcomes
    assert entries(cache) == (["first", "second"] if switch == "GET" else [])


def test_a_hit_waits_for_no_card_and_counts_the_gpu_time_saved(lab, gpus):
    use_host_cache(lab)
    lab.env["TASKBERTH_MAX_MEMORY"] = "64GiB"
    gpus.install("L4")
    order = (
        '[{"acceleratorType": "nvidia-l4", "acceleratorCount": 1}, {"cpu": 1, "memory": "1 GiB"}]'
    )
    command = "sleep 0.1; echo $AWS_HEALTHOMICS_RESOURCE_TYPE"
    lab.write("gpu.wdl", task(command, f"omicsResourceFallbackOrder: {order}"))
    lab.write("cpu.wdl", task(command, 'cpu: 1 memory: "1 GiB"'))
    assert outputs(start(lab, "cpu.wdl")) == {"said": ["cpu"]}
    assert outputs(start(lab, "gpu.wdl")) == {"said": ["cpu"]}, "any profile's entry will do"
    lab.run("taskberth", "cache", "prune", "--task", "job")
    assert outputs(start(lab, "gpu.wdl")) == {"said": ["nvidia-l4"]}
    assert outputs(start(lab, "cpu.wdl")) == {"said": ["cpu"]}
    hold(lab, "nvidia-l4")
    assert outputs(hit := start(lab, "gpu.wdl")) == {"said": ["nvidia-l4"]}, "the earliest wins"
    assert not events(lab, "waiting")
    assert "of GPU time" in hit.stderr
    assert " 0s of GPU time" not in hit.stderr


def test_another_card_model_misses_and_another_card_of_the_model_hits(lab, gpus):
    use_host_cache(lab)
    lab.write("job.wdl", task("echo $TASKBERTH_TASK_GPU_NAMES", "gpu: true"))
    logs = []
    for model in ("H100", "H100", "H100 NVL"):
        (card,) = gpus.install(model)
        run = start(lab, "job.wdl")
        assert outputs(run) == {"said": [card.name]}
        logs.append(run.stderr)
        gpus.remove(card)
    assert "job: from the cache" in logs[1]
    assert "cards: NVIDIA H100 80GB HBM3 → NVIDIA H100 NVL" in logs[2]


def test_a_url_is_keyed_by_what_it_holds(lab):
    run = Runner(lab)
    fetch = (
        "import os, sys, urllib.request as u; u.urlretrieve(a := sys.argv[-1], os.path.basename(a))"
    )
    aria2c = lab.write("bin/aria2c", f"#!{sys.executable}\n{fetch}\n")
    env = {"PATH": f"{aria2c.parent}:{os.environ['PATH']}", "no_proxy": "*"}
    source = """version 1.1
        task t {
            input { File f }
            command <<< cat ~{f} >>>
            output { String s = read_string(stdout()) }
        }"""
    handler = partial(SimpleHTTPRequestHandler, directory=lab.work / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def fetched(name, text):
            lab.write(f"site/{name}", text)
            ran = run(source, {"f": f"http://127.0.0.1:{server.server_port}/{name}"}, env=env)
            return ran.only.outcome, ran.outputs["s"]

        try:
            assert fetched("v1/data", "old") == ("miss", "old")
            assert fetched("mirror/data", "old") == ("hit", "old")
            assert fetched("v1/data", "new") == ("miss", "new")
        finally:
            server.shutdown()
    assert run(source, {"f": str(lab.work / "site/v1/data")}).only.outcome == "hit"


def test_a_cache_is_private_unless_a_group_shares_it(lab, cache):
    ann, bob = 61001, 61002
    lab.env["TASKBERTH_CACHE_BEHAVIOR"] = "always"

    def run_as(user, *words):
        """With Ann's group as the user's own, since the rig gives each user only one."""
        require_root("run as other users")
        (home := lab.home(user)).chmod(0o700)
        as_member = ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={ann}"]
        return lab.run(*as_member, "taskberth", *words, env=lab.environment(user), cwd=home)

    workflow = lab.work / "w.wdl"
    run_as(ann, "run", workflow)
    assert "running without the cache" in run_as(bob, "run", workflow).stderr
    run_as(ann, "cache", "create", "team", "--location", cache, "--group", ann)
    assert "cache: 2 hits" in run_as(bob, "run", workflow).stderr
    assert "2 stored" in run_as(bob, "run", workflow, "first.kib=2").stderr
    assert "cache: 2 hits" in run_as(ann, "run", workflow, "first.kib=2").stderr
    assert not any(path.stat().st_mode & 0o007 for path in (cache, *cache.rglob("*")))
    assert "deleted 4 entries" in run_as(ann, "cache", "prune", "--task", "*").stdout


def test_a_size_limit_drops_the_least_recently_used(lab, cache):
    run = Runner(lab)
    lab.run("taskberth", "cache", "create", "small", "--location", cache, "--max-size", "250KiB")

    def first(kib):
        return run(TWO_STEPS, {"first.kib": kib}).calls["first"]

    assert [first(kib).outcome for kib in (100, 101, 100, 102)] == ["miss", "miss", "hit", "miss"]
    assert "more than the cache's size limit" in first(300).reasons[-1]
    assert [first(kib).outcome for kib in (100, 102, 101)] == ["hit", "hit", "miss"]
    assert sum(path.stat().st_size for path in cache.glob("blobs/*/*")) < 250 * 1024


@pytest.fixture
def small_disk(cache):
    """The cache on a file system of its own, of 1 MiB."""
    require_root("mount a file system")
    cache.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", cache]).returncode:
        missing("cannot mount a tmpfs")
    yield cache
    subprocess.run(["umount", "--lazy", cache], check=True)


def test_storing_stops_before_it_would_fill_the_disk(lab, small_disk, caplog):
    ran = Runner(lab)(TWO_STEPS, {"first.kib": 1000})
    assert ran.outputs == {"size": 1024000}
    assert "is out of space, so results are not stored" in caplog.text
    assert entries(small_disk) == ["second"]
    assert files_in(small_disk / "blobs") == files_in(small_disk / "tmp") == []


@pytest.mark.parametrize("behavior", ["always", "on-failure"])
def test_a_full_disk_costs_a_warning(lab, small_disk, caplog, behavior):
    (small_disk / "filler").write_bytes(bytes(1 << 20))
    ran = Runner(lab)(TWO_STEPS, env={"TASKBERTH_CACHE_BEHAVIOR": behavior})
    assert ran.outputs == {"size": 1024}
    assert "space" in caplog.text
    assert files_in(small_disk) == ["filler"]


def test_a_disk_with_room_but_no_inodes_left_gets_no_partial_entry(lab, small_disk, caplog):
    run = Runner(lab)
    only_first = TWO_STEPS.partition("task second")[0]
    for inodes in range(2, 9):
        subprocess.run(["mount", "-o", f"remount,nr_inodes={inodes}", small_disk], check=True)
        assert run(only_first).outputs == {"made": {"made": "y\n" * 512}}
        if entries(small_disk):
            break
        assert files_in(small_disk) == []
    assert "is out of space" in caplog.text
    assert entries(small_disk) == ["first"]


def test_a_read_only_cache_serves_hits_and_warns_of_the_rest(lab, small_disk, caplog):
    (run := Runner(lab))(TWO_STEPS)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    assert set(run(TWO_STEPS).outcomes.values()) == {"hit"}
    for behavior in ("always", "on-failure"):
        caplog.clear()
        ran = run(TWO_STEPS, {"first.kib": 2}, env={"TASKBERTH_CACHE_BEHAVIOR": behavior})
        assert ran.outputs == {"size": 2048}
        assert "Read-only file system" in caplog.text


def test_a_cache_that_vanishes_during_a_run_is_made_again(lab, cache):
    lab.write("order", f"rm -r {cache}")
    assert Runner(lab)(TWO_STEPS).outputs == {"size": 1024}
    assert entries(cache) == ["second"]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("cache", "../cache"),
        ("cache/cache.json", "../cache"),
        ("home/.config/taskberth/caches/dev.json", "dev"),
    ],
    ids=["a file in its place", "damaged settings", "damaged name"],
)
def test_a_cache_that_cannot_be_opened_costs_a_warning(lab, cache, file, name):
    lab.write(f"../{file}", "{")
    assert outputs(run := start(lab, "w.wdl", "--cache", name)) == {"size": 1024}
    assert "warning: running without the cache" in run.stderr


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EBADF])
def test_a_cache_without_locks_warns_and_still_stores(lab, cache, caplog, monkeypatch, code):
    def flock(file, operation, real=fcntl.flock):
        if isinstance(file, int) and os.readlink(f"/proc/self/fd/{file}").startswith(str(cache)):
            raise OSError(code, os.strerror(code))
        real(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    run = partial(Runner(lab), TWO_STEPS, env={"TASKBERTH_CACHE_BEHAVIOR": "on-failure"})
    assert run().outputs == {"size": 1024}
    assert "cannot keep a journal" in caplog.text
    assert files_in(cache) == []
    lab.write("order", "exit 3")
    with pytest.raises(RunFailed):
        run()
    assert entries(cache) == ["first"]

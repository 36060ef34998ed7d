"""`taskberth runs`, on real runs."""

import json
import signal
import sys

import pytest

from taskberth.runs import events
from tests.cwl import running as cwl
from tests.nextflow.running import Pipelines
from tests.reports.made_up import MadeUp
from tests.rig.waiting import wait_until
from tests.wdl.running import hold, start, task

FLOW = """
version 1.1
workflow flow {
  call first
  call second { input: after = first.out }
}
task first {
  command <<< echo 1 > out >>>
  runtime {
    docker: "any"
    omicsResourceFallbackOrder: [
      {"acceleratorType": "nvidia-l4", "acceleratorCount": 1, "cpu": 1, "memory": "1 GiB"},
      {"cpu": 1}]
  }
  output { File out = "out" }
}
task second {
  input { File after }
  command <<< printf 'no such\\033[2J genome\\n' >&2; exit 3 >>>
  runtime {
    docker: "any"
    maxRetries: 1
  }
}
"""


def shown(lab, *words):
    return json.loads(lab.run("taskberth", "runs", "show", *words, "--json").stdout)


def states(lab):
    return [run["state"] for run in json.loads(runs(lab, "list", "--json"))["runs"]]


def runs(lab, *words):
    return lab.run("taskberth", "runs", *words).stdout


def test_show_tells_of_waits_retries_the_cache_and_a_failure(lab, gpus):
    gpus.install("L4")
    lab.write("flow.wdl", FLOW)
    hold(lab, "any")
    options = ["--runtime", "host", "--environment", "flow.wdl", "--max-wait", "1s"]
    start(lab, "flow.wdl", *options).finish(check=False)

    first, second = shown(lab)["calls"]
    on_gpu, on_cpu = first["waits"]
    assert (on_gpu["profile"], on_gpu["ran_out"], on_cpu["profile"]) == ("nvidia-l4", True, "cpu")
    assert on_gpu["seconds"] >= 1
    assert [attempt["exit_code"] for attempt in second["attempts"]] == [3, 3]
    with open(second["attempts"][1]["stderr"]) as log:
        assert "genome" in log.read()
    text = runs(lab, "show", "last")
    for part in ("for nvidia-l4", "cpu (fallback)", "miss", "second (try 2)", "call-first/stderr"):
        assert part in text
    assert "second: failed: task command failed with exit status 3" in text
    assert r"no such\x1b[2J genome" in text
    assert "is held by sh of" in runs(lab, "show", "last", "fir*")

    start(lab, "flow.wdl", *options).finish(check=False)
    assert [call["state"] for call in shown(lab)["calls"]] == ["cached", "failed"]
    report = json.loads(lab.run("taskberth", "report", "--json").stdout)
    assert [link["call"] for link in report["critical_path"]] == ["first", "second"]
    assert report["totals"]["saved_seconds"] > 0


def test_a_live_run_is_shown_and_kept_and_a_killed_one_is_known_for_that(lab, gpus):
    gpus.install("L4")
    holder = hold(lab, "any")
    waiter = lab.start("taskberth", "exec", "--gpu", "any", "true")
    waiter.wait_for_stderr("waits for")
    assert "true: waiting\n  waited" in runs(lab, "show")
    assert "deleted 0 records" in runs(lab, "prune", "--keep", "0")
    assert states(lab) == ["running", "running"]

    for process in (waiter, holder):
        process.send_signal(signal.SIGKILL)
        process.finish(check=False)
    assert states(lab) == ["killed", "killed"]
    assert shown(lab)["calls"][0]["state"] == "killed"
    assert "would delete 2 records" in runs(lab, "prune", "--keep", "0", "--dry-run")
    assert "deleted 1 record" in runs(lab, "prune", "--keep", "1")
    assert shown(lab)["brief"]["name"] == "true"


def test_a_cancelled_call_has_not_failed(lab):
    lab.write("job.wdl", task(f"touch {lab.work}/started; sleep 600"))
    run = start(lab, "job.wdl", "--runtime", "host")
    wait_until((lab.work / "started").exists, 60)
    run.send_signal(signal.SIGINT)
    run.finish(check=False)
    history = shown(lab)
    assert (history["brief"]["state"], history["calls"][0]["state"]) == ("cancelled", "cancelled")


def test_a_call_that_gets_no_image_has_its_cause(lab):
    lab.run("taskberth", "exec", "--image", "lab/tiny:1", "true", check=False)
    assert "true: failed: " in runs(lab, "show")


def test_a_run_that_fails_outside_any_command_has_its_cause(lab):
    lab.write("job.wdl", task("true", output='File made = "absent.bam"'))
    start(lab, "job.wdl", "--runtime", "host").finish(check=False)
    assert "absent.bam" in runs(lab, "show").partition("cause: ")[2]


def test_failures_that_the_engine_went_on_after_do_not_hide_the_cause(lab):
    run = MadeUp()
    for n in range(6):
        run.call(f"ignored-{n}", n, 1, code=1)
    run.add(run.call("fatal", 10, 1, code=2), events.RunFailed("no such output"))
    run.write(lab.state_dir(), "failed")
    head, _, first, *_, last = runs(lab, "show").split("\n\n")
    assert "cause: no such output" in head
    assert (first.partition(":")[0], last.partition(";")[0]) == ("fatal", "and 2 more")


def test_an_accepted_exit_code_is_no_failure_though_the_run_fails(lab):
    lab.write("job.wdl", task("exit 1", "returnCodes: 1", output='File made = "absent"'))
    absent = {"made": {"type": "File", "outputBinding": {"glob": "absent"}}}
    tool = cwl.tool("exit 1", image=None, successCodes=[1], outputs=absent)
    lab.write("job.cwl", json.dumps({"cwlVersion": "v1.2", **tool}))
    for name in ("job.wdl", "job.cwl"):
        start(lab, name, "--runtime", "host").finish(check=False)
        history = shown(lab)
        assert history["brief"]["state"] == "failed"
        assert history["calls"][0]["attempts"][0]["state"] == "succeeded"


def test_a_reservation_from_python_holds_its_card_until_it_ends(lab, gpus):
    gpus.install("L4")
    script = "import taskberth as t, time\nwith t.reserve(t.Request(gpus=['any'])): time.sleep(0.3)"
    lab.run(sys.executable, "-c", script)
    (attempt,) = shown(lab)["calls"][0]["attempts"]
    assert (attempt["state"], attempt["ended"] - attempt["began"] >= 0.3) == ("succeeded", True)


def test_a_cwl_tools_errors_outlast_their_file(lab):
    tool = cwl.tool("echo bad input >&2; exit 1", image=None, stderr="errors.txt")
    lab.write("tool.cwl", json.dumps({"cwlVersion": "v1.2", **tool}))
    lab.run("taskberth", "run", "tool.cwl", check=False)
    assert "errors.txt (gone), which ends:\n      bad input" in runs(lab, "show")


@pytest.mark.thorough
def test_nextflow_calls_with_one_tag_stay_apart_and_a_retry_stays_with_its_call(lab, docker):
    nf = Pipelines(lab)
    nf.write("""
        process same {
            tag 'sample'
            input: val n
            output: val n
            script: "echo $n"
        }
        process grows {
            memory { 1.GB * task.attempt }
            errorStrategy 'retry'
            output: val 0
            script: "exit ${2 - task.attempt}"
        }
        process lacks {
            input: val all
            output: path 'absent.bam'
            script: "true"
        }
        workflow { lacks(same(Channel.of(1, 2)).mix(grows()).collect()) }
    """)
    nf.run(check=False)
    assert "absent.bam" in shown(lab)["error"]
    calls = {c["call"]: [a["state"] for a in c["attempts"]] for c in shown(lab)["calls"]}
    assert calls == {
        "same (sample)": ["succeeded"],
        "same (sample) #2": ["succeeded"],
        "grows": ["failed", "succeeded"],
        "lacks": ["succeeded"],
    }


def test_prune_goes_by_when_a_run_ended_and_spares_what_may_be_running(lab):
    day, now = 86400, MadeUp(began=None).began + 86400
    for name, began, seconds in (("old", 9 * day, 60), ("long", 8 * day, 7 * day)):
        run = MadeUp(name, now - began)
        run.call("job", seconds=seconds)
        run.write(lab.state_dir())
    elsewhere = MadeUp("elsewhere", now - 20 * day).write(lab.state_dir(), state=None)
    elsewhere.write_text(elsewhere.read_text().replace('"locked_on":"', '"locked_on":"not-'))
    (elsewhere.parent / "19990101-000000-just-made.jsonl").touch()
    pruned = json.loads(runs(lab, "prune", "--older-than", "3d", "--json"))["runs"]
    assert [run["name"] for run in pruned] == ["old"]
    assert states(lab) == ["succeeded", "unknown", "running"]
    assert "--limit 0" in runs(lab, "list", "--limit", "1")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("runs prune", "say what to prune"),
        ("runs prune --older-than 30", "has no unit"),
        ("runs prune --keep -1", "is not a count"),
        ("runs show nothing", "use `last`"),
        ("runs show last nothing", "it had: job"),
        ("report absent.jsonl", "check the path"),
        ("report -o page.pdf", "end the name in .html"),
        ("report -o absent/page.html", "Name another"),
        ("report -o mine.toml", "File exists"),
        ("report last --since 7d", "name no run"),
        ("report --headroom 25", "from 0 to 1"),
    ],
)
def test_a_mistake_names_the_next_step(lab, words, advice):
    run = MadeUp()
    run.call("job")
    run.write(lab.state_dir())
    lab.write("mine.toml", "priority = 1")
    result = lab.run("taskberth", *words.split(), check=False)
    assert (result.returncode, advice in result.stderr) == (2, True), result.stderr


def test_cache_why_and_show_find_a_call_by_a_name_that_looks_like_a_pattern(lab):
    run = MadeUp()
    run.hit("index ([id:a])", 1, 60)
    run.hit("other", 1, 60)
    run.write(lab.state_dir())
    for command in ("cache why", "runs show"):
        found = lab.run("taskberth", *command.split(), "last", "index ([id:a])", "--json").stdout
        assert [call["call"] for call in json.loads(found)["calls"]] == ["index ([id:a])"]

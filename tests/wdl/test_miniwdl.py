"""taskberth inside miniwdl, and miniwdl without it."""

import json
import sys

from tests.wdl.running import MINIWDL_BACKEND, events, outputs, start, task

TWO_CALLS = (
    task("echo hello", "omicsResourceFallbackOrder: []")
    + "workflow w { call job call job as again output { Array[String] said = again.said } }"
)


def test_stock_miniwdl_runs_as_before(lab, private_docker):
    """The workflow breaks rule 3, which only taskberth would mind."""
    private_docker()  # stock miniwdl turns a daemon into a swarm
    lab.write("w.wdl", TWO_CALLS)
    env = {
        "MINIWDL__CALL_CACHE__GET": "true",
        "MINIWDL__CALL_CACHE__PUT": "true",
        "PYTHONPROFILEIMPORTTIME": "1",
    }
    first = lab.run("miniwdl", "run", "w.wdl", env=env)
    assert json.loads(first.stdout)["outputs"] == {"w.said": ["hello"]}
    assert "ignored runtime settings" in first.stderr
    assert "taskberth_wdl.miniwdl_private" not in first.stderr
    assert "taskberth.plugin_api" not in first.stderr
    assert "done (cached)" in lab.run("miniwdl", "run", "w.wdl", env=env).stderr
    assert not lab.ledger_dir.exists()
    assert not lab.state_dir().exists()


def test_the_backend_alone_gives_no_cache(lab):
    lab.write("job.wdl", task("echo hello"))
    env = {"TASKBERTH_RUNTIME": "host", "TASKBERTH_ENVIRONMENT": lab.write("lock", "")}
    outputs(start(lab, "job.wdl", program="miniwdl", env=env))
    assert not events(lab, "cachemiss")
    assert events(lab, "ended")[0]["state"] == "succeeded"


def test_a_program_can_run_several_workflows_in_turn(lab):
    lab.write("w.wdl", TWO_CALLS.replace("omicsResourceFallbackOrder: []", ""))
    script = """
        import logging, threading, WDL, WDL.runtime
        workflow = WDL.load("w.wdl").workflow
        cfg = WDL.runtime.config.Loader(logging.getLogger())
        for folder in "ab":
            _, outputs = WDL.runtime.run(cfg, workflow, WDL.Env.Bindings(), run_dir=folder)
            print(outputs["said"].json)
    """
    env = {**MINIWDL_BACKEND, "TASKBERTH_RUNTIME": "host"}
    assert lab.run(sys.executable, lab.write("p.py", script), env=env).stdout == "['hello']\n" * 2
    assert [event["state"] for event in events(lab, "ended")] == ["succeeded"] * 2
    assert not list(lab.ledger_dir.iterdir())


def test_miniwdls_own_options_hold(lab, docker):
    source = task(
        "echo more >>~{given}; cat ~{given}; echo $WORD $TASKBERTH_TASK_CPUS; echo loud >&2",
        "cpu: 6",
    ).replace("command <<<", "input { File given }\ncommand <<<")
    lab.write("job.wdl", source)
    given = lab.write("given.txt", "text\n")
    options = ["--copy-input-files", "--env", "WORD=hi", "--runtime-cpu-max", "3", "--verbose"]
    env = {"TASKBERTH_MAX_CPUS": "8"}
    run = start(lab, "job.wdl", "given=given.txt", *options, program="miniwdl", env=env)
    assert outputs(run)["said"] == ["text", "more", "hi 3"]
    assert "VERBOSE loud" in run.finish().stderr
    assert given.read_text() == "text\n"


def test_calls_in_subworkflows_are_told_apart(lab):
    lab.write(
        "sub.wdl", task("true") + "workflow sub { scatter (i in range(2)) { call job } output {} }"
    )
    main = (
        'version 1.1\nimport "sub.wdl" as s\nworkflow w { scatter (i in range(2)) { call s.sub } }'
    )
    lab.write("main.wdl", main)
    outputs(start(lab, "main.wdl", "--runtime", "host"))
    calls = sorted(event["call"] for event in events(lab, "finished"))
    assert calls == ["sub-0.job-0", "sub-0.job-1", "sub-1.job-0", "sub-1.job-1"]

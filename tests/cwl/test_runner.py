"""`taskberth-cwl` in place of cwltool: its flags, its output and its exit codes."""

import json

import pytest

from tests.cwl.running import (
    L4,
    failure,
    fallback,
    glob,
    outputs,
    said,
    save,
    scattered,
    start,
    step,
    text,
    tool,
    workflow,
)


def on_host(script, *arguments, **fields):
    return tool(script, *arguments, image=None, **fields)


@pytest.mark.parametrize(
    "job",
    [
        on_host("mkdir d; echo 1 > d/f", outputs={"said": "stdout", "d": glob("d", "Directory")}),
        on_host("echo partial; exit 3"),
        on_host("true", requirements={"taskberth:Unheard": {}}),
    ],
    ids=["success", "failure", "invalid"],
)
def test_prints_and_exits_as_cwltool_does(lab, job):
    theirs = start(lab, job, program="cwltool").finish(check=False)
    ours = start(lab, job).finish(check=False)
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)


def test_a_required_container_that_cannot_be_had_exits_33(lab):
    assert "--no-container" in failure(start(lab, tool("true"), "--no-container"), 33)
    assert "needs a container" in failure(start(lab, tool("true")), 33)


def test_a_hinted_container_is_skipped_only_when_asked(lab):
    job = on_host("echo here", hints={"DockerRequirement": {"dockerPull": "lab/tiny:1"}})
    assert "--no-container" in failure(start(lab, job))
    assert said(start(lab, job, "--no-container")) == "here"
    assert said(start(lab, tool("echo here"), env={"TASKBERTH_RUNTIME": "host"})) == "here"


def test_a_default_container_and_a_log_folder(lab, docker):
    job = on_host("ls /.dockerenv", outputs={})
    start(lab, job, "--default-container", docker.image, "--log-dir", lab.work / "logs").finish()
    assert [log.read_text() for log in lab.work.glob("logs/**/said.txt")] == ["/.dockerenv\n"]


def test_jobs_run_in_parallel_unless_limited(lab):
    meet = f"cd {lab.work}; touch at-$1; until [ -e at-0 ] && [ -e at-1 ]; do sleep 0.05; done"
    start(lab, scattered(on_host(meet, "$(inputs.i)"), 2)).finish()
    alone = f"cd {lab.work}; mkdir only && sleep 0.2 && rmdir only"
    start(lab, scattered(on_host(alone), 3), "--parallel-max=1").finish()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (on_host("echo why >&2; exit 3", stderr="log"), "  why"),
        (on_host("echo '{' > cwl.output.json"), "cwl.output.json"),
        (on_host("true", outputs={"said": glob("absent")}), "Did not find output file"),
        (on_host("", baseCommand="no-such-program"), "no-such-program"),
        (on_host("", "$(inputs.absent.path)"), "absent"),
    ],
    ids=["exit code", "bad JSON", "no output", "no program", "bad expression"],
)
def test_a_failure_is_named_and_on_error_continue_runs_the_rest(lab, bad, cause):
    late = step(on_host("echo late", inputs={"x": "File"}), x="slow/said")
    inner = workflow({"bad": step(bad)})
    steps = {"inner": step(inner), "slow": step(on_host("sleep 0.3")), "late": late}
    run = start(lab, workflow(steps, {"said": "late/said"}), "--on-error=continue")
    assert cause in failure(run)
    assert text(json.loads(run.stdout)["said"]) == "late"
    assert not list((lab.root / "tmp").iterdir())


def test_by_default_nothing_starts_after_a_failure(lab):
    job = on_host(f"touch {lab.work}/ran-$1; exit 1", "$(inputs.i)")
    failure(start(lab, scattered(job, 5), "--parallel-max=1"))
    assert [path.name for path in lab.work.glob("ran-*")] == ["ran-0"]


def test_a_packed_document_and_inputs_as_flags(lab):
    job = on_host("echo $1 $2", "$(inputs.word)", "$(runtime.cores)", inputs={"word": "string"})
    save(lab, job | {"hints": fallback(L4, {"cpu": 3})}, "tool.cwl")
    steps = {"say": {"run": "tool.cwl", "in": {"word": "word"}, "out": ["said"]}}
    save(lab, workflow(steps, {"said": "say/said"}, {"word": "string"}))
    lab.write("packed.cwl", lab.run("taskberth-cwl", "--pack", "job.cwl").stdout)
    assert said(lab.start("taskberth-cwl", "packed.cwl#main", "--word", "hello")) == "hello 3"
    assert said(lab.start("taskberth", "run", "packed.cwl", "word=hello")) == "hello 3"


def test_flags_that_run_nothing(lab):
    job = on_host(f"touch {lab.work}/ran", inputs={"n": "int"})
    assert "is valid CWL" in start(lab, job, "--validate", inputs={"n": 1}).finish().stdout
    assert start(lab, job, "--validate", inputs={"n": "x"}).finish(check=False).returncode == 1
    assert "n: 0" in lab.run("taskberth-cwl", "--make-template", "job.cwl").stdout
    assert "with cwltool 3." in lab.run("taskberth-cwl", "--version").stdout
    assert not (lab.work / "ran").exists()
    assert not list((lab.root / "tmp").iterdir())


def test_a_flag_that_cannot_be_honoured_is_refused(lab):
    assert "use cwltool" in failure(start(lab, on_host("true"), "--provenance=p"), 2)


def test_what_cannot_work_is_named_before_any_job_runs(lab):
    job = on_host(f"touch {lab.work}/ran")
    lab.write("file", "")
    assert "another --outdir" in failure(start(lab, job, "--outdir=file/below"))
    endless = workflow({"first": step(job), "again": {"run": "job.cwl", "in": {}, "out": []}})
    assert "runs itself" in failure(start(lab, endless))
    assert "empty" in failure(lab.start("taskberth-cwl", "file"))
    assert not (lab.work / "ran").exists()


def test_damaged_compiled_schemas_are_made_again(lab):
    (compiled,) = lab.home().glob(".cache/**/cwl-*.json")
    compiled.write_bytes(compiled.read_bytes()[:1000])
    assert outputs(start(lab, on_host("true", outputs={}))) == {}
    assert compiled.stat().st_size > 1000

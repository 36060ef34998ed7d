"""The key holds all that a job can see and nothing else, and a hit is as good as a run."""

import json
import os
import shutil
import signal
from pathlib import Path
from uuid import uuid4

import pytest

from tests.cwl.running import (
    cache_calls,
    failure,
    file,
    glob,
    listing,
    outputs,
    said,
    save,
    start,
    step,
    text,
    tool,
    workflow,
)

CACHE = "--cachedir=cache"


@pytest.fixture(autouse=True)
def _on_docker(docker):
    pass


def side_by_side(**steps):
    """One run serves many cases, as each start costs more than a job."""
    return workflow(steps, {name: f"{name}/{each['out'][0]}" for name, each in steps.items()})


def outcomes(lab):
    return {name: call.outcome for name, call in cache_calls(lab).items()}


def given(value):
    return {"default": value}


def test_a_miss_names_what_changed_in_a_file(lab):
    reader = tool("true", inputs={"one": "File", "many": "File[]"})
    for content in ("short", "longer"):
        path = lab.write("reads.fq", content)
        said(start(lab, reader, CACHE, inputs={"one": file(path), "many": [file(path)] * 3}))
    reasons = cache_calls(lab)["job"].reasons
    assert reasons == ["input `many`: content differs", "input `one`: size 5 → 6"]


def test_each_thing_that_a_job_can_see_is_in_its_key(lab, node):
    def cases(word):
        lab.write("tree/a/b/deep.txt", word)
        lab.write("helper.sh", f"echo {word}")
        lab.write("reads.bam", "reads")
        lab.write("reads.bam.bai", word)
        lab.write(f"{word}.name", "same")
        a_word, a_file = {"inputs": {"x": "string"}}, {"inputs": {"x": "File"}}
        variable = {"EnvVarRequirement": {"envDef": {"X": "$(inputs.x)"}}}
        library = {"InlineJavascriptRequirement": {"expressionLib": [f"var w = '{word}';"]}}
        indexed = file("reads.bam") | {"secondaryFiles": [file("reads.bam.bai")]}
        staged_text = listing({"entryname": "f", "entry": word})
        staged_input = listing({"entryname": "f", "entry": "$(inputs.x)"})
        show = 'cat "$1"', "$(inputs.x.path)"
        return side_by_side(
            staged_text=step(tool("cat f", requirements=staged_text)),
            staged_input=step(tool("cat f", requirements=staged_input, **a_word), x=given(word)),
            staged_file=step(tool("sh helper.sh", requirements=listing(file("helper.sh")))),
            variable=step(tool("echo $X", requirements=variable, **a_word), x=given(word)),
            nested=step(
                tool('cat "$1"/a/b/deep.txt', "$(inputs.x.path)", inputs={"x": "Directory"}),
                x=given(file("tree", "Directory")),
            ),
            secondary=step(tool('cat "$1".bai', "$(inputs.x.path)", **a_file), x=given(indexed)),
            name=step(
                tool('echo "$1"', "$(inputs.x.nameroot)", **a_file), x=given(file(f"{word}.name"))
            ),
            literal=step(tool(*show, **a_file), x=given({"class": "File", "contents": word})),
            default=step(
                tool(*show, inputs={"x": {"type": "File"} | given(file("reads.bam.bai"))})
            ),
            stdin=step(
                tool("cat", stdin="$(inputs.x.path)", **a_file), x=given(file("reads.bam.bai"))
            ),
            library=step(tool('echo "$1"', "$(w)", requirements=library)),
        )

    for word, outcome in (("one", "miss"), ("two", "miss"), ("one", "hit")):
        got = outputs(start(lab, cases(word), CACHE))
        assert {name: text(output) for name, output in got.items()} == dict.fromkeys(got, word)
        assert outcomes(lab) == dict.fromkeys(got, outcome)


def test_a_passed_variable_is_in_the_key_and_others_are_not(lab):
    def run(**env):
        flag = "--preserve-environment=SAMPLE"
        return said(start(lab, tool("echo $SAMPLE"), CACHE, flag, env=env)), outcomes(lab)["job"]

    assert run(SAMPLE="a") == ("a", "miss")
    assert run(SAMPLE="b") == ("b", "miss")
    assert run(SAMPLE="a", OTHER="x") == ("a", "hit")


def test_a_moved_tag_misses(lab, docker):
    name = f"lab/cwl-moving:{uuid4().hex}"
    for edition in ("one", "two"):
        docker.import_image(name, files={"/edition": edition})
        assert said(start(lab, tool("cat /edition", image=name), CACHE)) == edition
    docker.client.images.remove(name)


def test_paths_times_names_and_prose_are_not_in_the_key(lab):
    record = {"type": "record", "fields": {"kind": {"type": {"type": "enum", "symbols": ["a"]}}}}
    job = tool('cat "$1"', "$(inputs.x.path)", inputs={"x": "File", "r": {"type": record}})
    del job["stdout"]  # so that cwltool makes up a name from the document's path
    first = lab.write("here/data.txt", "data")
    assert said(start(lab, job, CACHE, inputs={"x": file(first), "r": {"kind": "a"}})) == "data"
    (lab.work / "job").rename(lab.work / "deleted")
    (lab.work / "cache").rename(lab.work / "moved")
    moved = lab.write("there/data.txt", "data")
    inner = step(job | {"doc": "Now with prose."}, x=given(file(moved)), r=given({"kind": "a"}))
    run = start(lab, side_by_side(said=inner), "--cachedir=moved", name="other")
    assert said(run) == "data"
    assert outcomes(lab) == {"said": "hit"}


def described(value):
    """An output object without its locations, and with its files' modes and texts."""
    if isinstance(value, list):
        return sorted(map(described, value), key=json.dumps)
    if not isinstance(value, dict):
        return value
    found = {key: described(part) for key, part in value.items() if key not in ("location", "path")}
    if value.get("class") == "File":
        found |= {"text": text(value), "program": os.access(value["path"], os.X_OK)}
    return found


@pytest.mark.parametrize("image", ["lab/tiny:1", None], ids=["docker", "host"])
def test_a_hit_gives_the_same_outputs_with_the_exit_code(lab, image):
    lab.env["TASKBERTH_ENVIRONMENT"] = str(lab.write("tools.lock", "1"))
    data = lab.write("data.txt", "mine")
    make = tool(
        "mkdir -p d/empty d/sub; echo 1 > d/sub/f; echo 2 > 'a b#%.bam'; echo 3 > 'a b#%.bam.bai';"
        "echo 4 > run; chmod +x run; ln -s run link; exit 7",
        image=image,
        requirements=listing("$(inputs.data)"),
        successCodes=[7],
        inputs={"data": "File"},
        outputs={
            "code": {"type": "int", "outputBinding": {"outputEval": "$(runtime.exitCode)"}},
            "folder": glob("d", "Directory"),
            "indexed": glob("*.bam", secondaryFiles=[".bai"]),
            "link": glob("link"),
            "absent": glob("none", "File?"),
            "staged": glob("data.txt"),
            "passed": {"type": "File", "outputBinding": {"outputEval": "$(inputs.data)"}},
        },
    )
    use = tool('cat "$1"', "$(inputs.x.path)", image=image, inputs={"x": "File"})
    unkept = use | {"hints": {"WorkReuse": {"enableReuse": False}}}
    steps = {
        "make": step(make, data=given(file(data))),
        "use": step(use, x="make/indexed"),
        "unkept": step(unkept, x="make/passed"),
    }
    wanted = {name: f"make/{name}" for name in make["outputs"] if name != "absent"}
    all_steps = workflow(steps, wanted | {"used": "use/said", "unkept": "unkept/said"})
    flags = CACHE, "--relax-path-checks"
    cold = outputs(start(lab, all_steps, *flags))
    expected = described(cold)
    assert (cold["code"], text(cold["used"]), text(cold["unkept"])) == (7, "2", "mine")
    Path(cold["indexed"]["path"]).write_text("edited after the run")
    for _ in range(2):
        shutil.rmtree(lab.work / "job")
        assert described(outputs(start(lab, all_steps, *flags))) == expected
        assert outcomes(lab) == {"make": "hit", "use": "hit", "unkept": "not cached"}
    assert data.read_text() == "mine"
    assert not list((lab.root / "tmp").iterdir())


def test_a_damaged_entry_is_a_miss(lab):
    job = tool("echo precious")
    said(start(lab, job, CACHE))
    files = (path for path in (lab.work / "cache").rglob("*") if path.is_file())
    (blob,) = (path for path in files if path.read_bytes() == b"precious\n")
    blob.chmod(0o644)
    blob.write_text("pre")
    assert said(start(lab, job, CACHE)) == "precious"
    assert "damaged" in cache_calls(lab)["job"].reasons[0]


def test_what_is_never_cached_says_why(lab):
    reuse = {"WorkReuse": {"enableReuse": "$(inputs.x)"}}
    switched = tool("echo $1", "$(inputs.x)", requirements=reuse, inputs={"x": "boolean"})
    location = {"glob": "said.txt", "outputEval": "$(self[0].location)"}
    cases = side_by_side(
        off=step(switched, x=given(False)),
        on=step(switched, x=given(True)),
        host=step(tool("true", image=None)),
        named=step(tool("true", outputs={"at": {"type": "string", "outputBinding": location}})),
    )
    for _ in range(2):
        outputs(start(lab, cases, CACHE))
    calls = cache_calls(lab)
    assert calls["on"].outcome == "hit"
    assert calls["off"].reasons == ["WorkReuse turns reuse off"]
    assert "--environment" in calls["host"].reasons[0]
    assert "names its folder" in calls["named"].reasons[-1]


def test_an_update_in_place_runs_each_time_and_leaves_the_cache_alone(lab):
    in_place = {"InplaceUpdateRequirement": {"inplaceUpdate": True}}
    append = tool(
        "echo more >> said.txt",
        requirements=in_place | listing({"entry": "$(inputs.x)", "writable": True}),
        inputs={"x": "File"},
        outputs={"said": glob("said.txt")},
        stdout="log",
    )
    steps = {"make": step(tool("echo first")), "append": step(append, x="make/said")}
    for _ in range(3):
        run = start(
            lab,
            workflow(steps, {"said": "append/said"}),
            CACHE,
            env={"TASKBERTH_CACHE_HARDLINKS": "1"},
        )
        assert said(run) == "first\nmore"
    assert outcomes(lab) == {"make": "hit", "append": "not cached"}


def two_steps(second):
    last = step(tool(second, inputs={"x": "File"}), x="first/said")
    return workflow({"first": step(tool("echo one")), "second": last}, {"said": "second/said"})


def test_by_default_a_failed_run_resumes_and_a_good_one_stores_nothing(lab):
    failure(start(lab, two_steps("exit 1")))
    for _ in range(2):
        assert said(start(lab, two_steps("echo two"))) == "two"
        assert outcomes(lab) == {"first": "hit", "second": "miss"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_container_and_resumes(lab, number):
    lab.env["TASKBERTH_STOP_GRACE"] = "0.2s"
    run = start(lab, two_steps("trap '' INT TERM; echo is-$((1 + 1)) >&2; sleep 600"))
    run.wait_for_stderr("is-2")
    run.send_signal(number)
    code = run.finish(check=False).returncode
    if number != signal.SIGKILL:
        assert (code, lab.containers()) == (128 + number, [])
        assert not list((lab.root / "tmp").iterdir())
    assert said(start(lab, two_steps("echo two"))) == "two"
    assert outcomes(lab) == {"first": "hit", "second": "miss"}
    assert not lab.containers()


def test_both_commands_share_entries_and_a_miss_is_explained(lab):
    job = tool("echo $1", "$(inputs.n)", inputs={"n": "int"})
    said(start(lab, job, CACHE, inputs={"n": 1}))
    save(lab, job)
    lab.run("taskberth", "run", "job.cwl", "n=1", "--cache=./cache")
    assert outcomes(lab) == {"job": "hit"}
    log = lab.run("taskberth", "run", "job.cwl", "n=2", "--cache=./cache").stderr
    assert "input `n`: 1 → 2" in log

"""The habits of CWL pipelines written for HealthOmics, met from a settings file alone."""

import json
import shutil

import pytest

from tests.cwl.running import (
    IMAGE,
    cache_calls,
    failure,
    file,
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

ECR = "111122223333.dkr.ecr.us-east-1.amazonaws.com/"
ALIGN = tool(
    'mv "$1" "$1.moved"; cat "$1.moved" "$1.fai"; echo $TASKBERTH_TASK_CPUS',
    "$(inputs.ref.path)",
    image="$(inputs.image)",
    requirements={"ResourceRequirement": {"coresMin": "$(inputs.cores)"}},
    inputs={
        "ref": {"type": "File", "secondaryFiles": [".fai", ".alt?"]},
        "image": "string",
        "cores": "int",
    },
)
PIPELINE = workflow(
    {
        "align": step(
            ALIGN,
            ref="ref",
            registry="registry",
            image={"valueFrom": "$(inputs.registry + 'align:4')"},
            cores={"valueFrom": "$(480)"},
        )
    },
    outputs={"said": "align/said", "ref": "ref"},
    inputs={
        "ref": {"type": "File", "secondaryFiles": [".fai", ".alt?"]},
        "registry": "string",
        "note": "string?",
    },
    requirements={"InlineJavascriptRequirement": {}, "StepInputExpressionRequirement": {}},
)
SETTINGS = f"""
    [placeholders]
    region = "eu"
    [inputs]
    registry = "{ECR}"
    [images]
    "*.amazonaws.com/align:*" = "{IMAGE}"
    [uris]
    "s3://refs-eu/" = "data"
    [tasks.align]
    cpus = 1
    writable_inputs = true
"""


@pytest.fixture
def bundle(lab, node):
    lab.write("data/a b.fa", "ACGT\n")
    lab.write("data/a b.fa.fai", "index\n")
    save(lab, PIPELINE, "src/main.cwl")
    return shutil.make_archive(lab.work / "pipe", "zip", lab.work / "src")


@pytest.mark.parametrize("runtime", ["docker", "host"])
def test_a_bundle_runs_unedited(lab, docker, bundle, runtime):
    lab.write("inputs.json", json.dumps({"main.ref": "s3://refs-{{region}}/a b.fa"}))
    flags = "--config", lab.write("lab.toml", SETTINGS), "--runtime", runtime, "--relax-path-checks"
    result = outputs(lab.start("taskberth", "run", bundle, "-i", "inputs.json", *flags))
    assert text(result["said"]).split() == ["ACGT", "index", "1"]
    assert [text(result["ref"]), *text(result["ref"]["secondaryFiles"])] == ["ACGT", "index"]
    assert sorted(path.name for path in (lab.work / "data").iterdir()) == ["a b.fa", "a b.fa.fai"]


def test_check_follows_values_into_steps(lab, docker, bundle):
    words = "check", "--json", bundle, f"registry={ECR}", "ref=s3://refs-us/a.fa"
    report = json.loads(lab.run("taskberth", *words).stdout)
    assert report["images"] == [
        {"written": f"{ECR}align:4", "used": f"{ECR}align:4", "state": "unresolved"}
    ]
    assert report["downloads"] == ["s3://refs-us/a.fa"]
    assert "480 cores" in next(f["problem"] for f in report["findings"] if f["rule"] == "size")


@pytest.mark.parametrize("command", ["check", "run"])
def test_every_gap_comes_at_once(lab, bundle, command):
    lab.write("inputs.json", json.dumps({"ref": file("s3://in-{{region}}/r.fq"), "notes": "x"}))
    result = lab.run("taskberth", command, "src", "-i", "inputs.json", check=False)
    assert result.returncode == {"check": 1, "run": 2}[command]
    for gap in ("registry is missing", "has a placeholder", "no input notes (did you mean note?)"):
        assert gap in result.stdout + result.stderr


def test_check_names_a_value_of_the_wrong_type(lab, bundle):
    lab.write("inputs.json", json.dumps({"ref": "s3://a/b", "registry": ["x"]}))
    result = lab.run("taskberth", "check", "src", "-i", "inputs.json", check=False)
    assert (result.returncode, "'registry' field is not valid" in result.stdout) == (1, True)


def test_files_and_folders_come_from_s3(lab, docker, s3):
    bucket = s3.new_bucket({"r.fa": "one ", "r.fa.fai": "index ", "db/x/y": "deep", "d": "default"})
    lab.env.update(s3.env)
    reader = tool(
        'cat "$1" "$1.fai" "$2/x/y" "$3"; echo " $4 $5"',
        *("$(inputs.ref.path)", "$(inputs.db.path)", "$(inputs.other.path)"),
        *("$(inputs.ref.size)", "$(inputs.db.listing[0].listing[0].basename)"),
        inputs={
            "ref": {"type": "File", "secondaryFiles": [".fai", ".alt?"]},
            "db": {"type": "Directory", "loadListing": "deep_listing"},
            "other": {"type": "File", "default": file(f"s3://{bucket}/d")},
        },
    )
    given = {"ref": file(f"s3://{bucket}/r.fa"), "db": file(f"s3://{bucket}/db", "Directory")}
    for word, outcome in (("one", "miss"), ("one", "hit"), ("two", "miss")):
        s3.put(bucket, "r.fa", f"{word} ")
        run = start(lab, reader, "--cachedir=cache", inputs=given)
        assert said(run) == f"{word} index deepdefault 4 y"
        assert "WARNING" not in run.finish().stderr
        assert [call.outcome for call in cache_calls(lab).values()] == [outcome]
    given["ref"] = file(f"s3://{bucket}/absent")
    assert f"no object or folder s3://{bucket}/absent" in failure(start(lab, reader, inputs=given))


def test_secondary_files_in_a_bucket_that_forbids_listing(lab, docker, s3):
    """It denies access to an object that is not there."""
    bucket = s3.new_bucket({"r.fa": "one ", "r.fa.fai": "index", "bare.fa": ""})
    only_reading = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": ["s3:GetObject"],
        "Resource": [f"arn:aws:s3:::{bucket}/*"],
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [only_reading]})
    s3.client.put_bucket_policy(Bucket=bucket, Policy=policy)
    lab.env.update(s3.env, AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    inputs = {"ref": {"type": "File", "secondaryFiles": [".fai", ".alt?"]}}
    reader = tool('cat "$1" "$1.fai"', "$(inputs.ref.path)", inputs=inputs)
    run = start(lab, reader, inputs={"ref": file(f"s3://{bucket}/r.fa")})
    assert said(run) == "one index"
    assert "r.fa.alt is denied, so it is taken to be absent" in run.stderr
    log = failure(start(lab, reader, inputs={"ref": file(f"s3://{bucket}/bare.fa")}))
    assert "Missing required secondary file 'bare.fa.fai'" in log


@pytest.mark.parametrize("runtime", ["docker", "host"])
@pytest.mark.parametrize("writable", [False, True])
def test_mapped_inputs_in_the_initial_working_folder(lab, docker, runtime, writable):
    lab.write("data/s#1.fq", "reads ")
    lab.write("data/tb-ref/x", "reference")
    entries = [
        {"entry": "$(inputs.f)", "entryname": "tb-reads", "writable": writable},
        {"entry": "$(inputs.d)", "writable": writable},
    ]
    inputs = {"f": "File", "d": "Directory"}
    save(lab, tool("cat tb-reads tb-ref/x", requirements=listing(*entries), inputs=inputs))
    words = "job.cwl", "f=s3://refs-eu/s#1.fq", "d=s3://refs-eu/tb-ref", "--relax-path-checks"
    flags = "--config", lab.write("lab.toml", SETTINGS), "--runtime", runtime
    assert said(lab.start("taskberth", "run", *words, *flags)) == "reads reference"


@pytest.mark.parametrize("runtime", ["docker", "host"])
def test_a_writable_input_that_is_given_back_is_the_edited_copy(lab, docker, runtime):
    original = lab.write("x.txt", "old ")
    back = {"back": {"type": "File", "outputBinding": {"outputEval": "$(inputs.x)"}}}
    edit = tool('echo new >> "$1"', "$(inputs.x.path)", inputs={"x": "File"}, outputs=back)
    config = lab.write("lab.toml", f"runtime = '{runtime}'\n[tasks.'*']\nwritable_inputs = true")
    lab.env.update(TASKBERTH_CONFIG=config, TASKBERTH_ENVIRONMENT=config)
    for _ in range(2):
        run = start(lab, edit, "--cachedir=cache", inputs={"x": file(original)})
        assert (text(outputs(run)["back"]), original.read_text()) == ("old new", "old ")


def test_check_finds_what_a_run_would_refuse_in_local_files(lab, bundle):
    (lab.work / "data/a b.fa.fai").unlink()
    result = lab.run("taskberth", "check", "src", "registry=r", "ref=data/a b.fa", check=False)
    assert "Missing required secondary file 'a b.fa.fai'" in result.stdout
    assert "--relax-path-checks" in result.stdout


def test_the_settings_beat_a_default_and_never_the_job_file(lab):
    inputs = {name: {"type": "int", "default": 1} for name in "ab"}
    save(lab, tool('echo "$@"', "$(inputs.a)", "$(inputs.b)", image=None, inputs=inputs))
    words = "-i", lab.write("i.yml", "a: 1"), "--config", lab.write("t.toml", "[inputs]\na=5\nb=5")
    assert said(lab.start("taskberth", "run", "job.cwl", *words)) == "1 5"


def test_an_update_in_place_spares_a_mapped_folder(lab, docker):
    kept = lab.write("data/ref/g.fa", "old ")
    in_place = listing({"entry": "$(inputs.d)", "writable": True})
    in_place["InplaceUpdateRequirement"] = {"inplaceUpdate": True}
    edit = "echo new >> ref/g.fa; cat ref/g.fa"
    save(lab, tool(edit, requirements=in_place, inputs={"d": "Directory"}))
    words = "job.cwl", "d=s3://refs-eu/ref", "--config", lab.write("lab.toml", SETTINGS)
    assert (said(lab.start("taskberth", "run", *words)), kept.read_text()) == ("old new", "old ")


def test_check_finds_uris_in_the_defaults_of_steps_and_tools(lab):
    inputs = {"a": "File", "b": {"type": "File", "default": file("s3://refs/b")}}
    reads = step(tool("true", inputs=inputs), a={"default": file("omics://9.storage/a")})
    save(lab, workflow({"reads": reads}))
    report = json.loads(lab.run("taskberth", "check", "--json", "job.cwl").stdout)
    assert report["downloads"] == ["s3://refs/b"]
    assert "omics://9.storage/a can be read only on AWS" in str(report["findings"])

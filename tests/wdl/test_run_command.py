"""What `taskberth run` makes of a user's files, and of their mistakes."""

import json

import pytest

from tests.rig.user import ASCII_LOCALE
from tests.wdl.running import outputs, start, task

GREET = task("echo '~{who}' ~{times} $WORD").replace(
    "command <<<", "input { String who Int times = 1 }\ncommand <<<"
)


@pytest.fixture(autouse=True)
def greet(lab):
    lab.write("job.wdl", GREET)
    lab.env["TASKBERTH_RUNTIME"] = "host"


def test_standard_output_is_miniwdls_json_and_nothing_else(lab):
    result = start(
        lab, "job.wdl", "who=Ada", "-e", "WORD=$HOME", "times=2", "-d", "here/."
    ).finish()
    expected = {"dir": str(lab.work / "here"), "outputs": {"job.said": ["Ada 2 $HOME"]}}
    assert json.loads(result.stdout) == expected
    assert "job: runs on cpu: 1 core, 1 GiB" in result.stderr
    assert "1 task ran (1 on cpu)" in result.stderr


def test_a_command_is_written_in_utf8_whatever_the_locale(lab):
    lab.write("job.wdl", task("echo Zoë | wc -c"))
    assert outputs(start(lab, "job.wdl", env=ASCII_LOCALE)) == {"said": ["5"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.json", '{\n\t"job.who": "Zoë"\n}'),
        ("IN.JSON", '{"who": "Zoë"}'),
        ("in.yaml", "who: Zoë\n"),
    ],
)
def test_files_saved_on_windows(lab, name, text):
    for file, content in (("JOB.WDL", GREET), (name, text)):
        (lab.work / file).write_text(content, encoding="utf-8-sig", newline="\r\n")
    assert outputs(start(lab, "JOB.WDL", "-i", name))["said"] == ["Zoë 1"]


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, ["absent.wdl"], "there is no file absent.wdl"),
        ({"a.txt": b""}, ["a.txt"], "cannot tell the language of a.txt"),
        ({"a.wdl": b""}, ["a.wdl"], "a.wdl has no workflow or task"),
        ({"a.wdl": b"version 1.1\ntask {"}, ["a.wdl"], "a.wdl:2:6: Unexpected token"),
        ({"a.wdl": b"version 7\ntask t {}"}, ["a.wdl"], "unknown WDL version 7"),
        ({"a.wdl": b'version 1.1\nimport "b.wdl"'}, ["a.wdl"], "a.wdl:2:1: Failed to import b.wdl"),
        ({"a.wdl": b"version 1.1\nworkflow w { Int i = j }"}, ["a.wdl"], "Unknown identifier j"),
        ({"a.wdl": GREET.encode("utf-16")}, ["a.wdl"], "not UTF-8"),
        (
            {"a.wdl": b"version 1.1\nworkflow w { Int i = %s1 }" % (b"1+" * 20000)},
            ["a.wdl"],
            "nested too deeply",
        ),
        ({}, ["job.wdl"], "the input who is missing"),
        ({}, ["job.wdl", "who=a", "times=many"], "the input times cannot be used"),
        ({}, ["job.wdl", "i.json"], "a file of inputs goes after -i"),
        ({}, ["job.wdl", "who=a", "whom=b"], "no input whom (did you mean who?)"),
        (
            {},
            ["job.wdl", "-i", "absent.json"],
            "cannot read the inputs in absent.json: No such file",
        ),
        ({"i.json": b'{"who": "a",}'}, ["job.wdl", "-i", "i.json"], "line 1 column 1"),
        ({"i.json": b"[]"}, ["job.wdl", "-i", "i.json"], "must be an object"),
        ({"i.json": b"[" * 100000}, ["job.wdl", "-i", "i.json"], "nested too deeply"),
        ({}, ["job.wdl", "who=a", "-d", "job.wdl/x"], "Choose another --dir"),
        ({}, ["job.wdl", "who=a", "--max-wait", "soon"], "--max-wait: 'soon' is not a duration"),
        ({}, ["job.wdl", "who=a", "--environment", "absent"], "is not a file"),
        ({}, ["job.wdl", "who=a", "--runtime", "docker"], "no Docker daemon answers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_without_a_traceback(lab, files, arguments, message):
    for name, content in files.items():
        (lab.work / name).write_bytes(content)
    result = start(lab, *arguments).finish(check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr

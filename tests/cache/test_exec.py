"""taskberth exec with --input and --output"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.cache.entries import files_in, rewrite_manifest

HIT = "from the cache"


@pytest.fixture
def run(lab):
    lab.env |= {
        "TASKBERTH_CACHE": lab.root / "cache",
        "TASKBERTH_ENVIRONMENT": lab.write("../lock", ""),
    }

    def run(flags, script, **options):
        return lab.run("taskberth", "exec", *flags.split(), "--", "sh", "-c", script, **options)

    return run


def test_a_hit_restores_outputs_and_replays_standard_output(lab, run):
    lab.write("in", "one")
    arguments = (
        "--input in --output out",
        "mkdir -p out; cp in out/copy; ln -sf copy out/link; cat in",
    )
    assert run(*arguments).stdout == "one"
    shutil.rmtree(lab.work / "out")
    lab.write("out/mine", "kept")
    hit = run(*arguments)
    assert (hit.stdout, HIT in hit.stderr) == ("one", True)
    assert files_in(lab.work) == ["in", "out/copy", "out/link", "out/mine"]
    assert (lab.work / "out/link").read_text() == "one"
    lab.write("in", "two")
    miss = run(*arguments)
    assert (miss.stdout, "input `in`: content differs" in miss.stderr) == ("two", True)
    assert "out/mine is left from before" in miss.stderr


def test_private_outputs_are_restored_private(lab, run):
    arguments = "--output out", "mkdir -m 700 out; umask 077; touch out/key"
    run(*arguments)
    shutil.rmtree(lab.work / "out")
    assert HIT in run(*arguments).stderr
    assert [(lab.work / name).stat().st_mode & 0o777 for name in ("out", "out/key")] == [
        0o700,
        0o600,
    ]


def test_a_hit_in_a_container_from_another_folder(lab, docker, run):
    arguments = "--image lab/tiny:1 --input in --output out", "cat in in > out"
    for folder in ("a", "b"):
        lab.write(f"{folder}/in", "x")
        assert (HIT in run(*arguments, cwd=folder).stderr) == (folder == "b")
        assert (lab.work / folder / "out").read_text() == "xx"


def test_a_script_named_on_the_command_line_is_in_the_key(lab, run):
    for text, hits in (("one", False), ("one", True), ("two", False)):
        lab.write("make.sh", f"printf {text} > $1")
        ran = lab.run("taskberth", "exec", "--output", "out", "--", "sh", "make.sh", "out")
        assert ((lab.work / "out").read_text(), HIT in ran.stderr) == (text, hits)


def test_a_command_that_is_given_standard_input_gets_it_and_is_not_cached(lab, run):
    run("--output out", "cat > out")
    assert "may read its standard input" in run("--output out", "cat > out", input="file").stderr
    assert (lab.work / "out").read_text() == "file"
    piped = "{} | taskberth exec --output out -- sh -c 'cat > out'"
    lab.run("sh", "-c", piped.format("echo pipe"))
    assert (lab.work / "out").read_text() == "pipe\n"
    assert HIT in lab.run("sh", "-c", piped.format("true")).stderr
    assert (lab.work / "out").read_text() == ""


@pytest.mark.parametrize(
    ("flags", "script"),
    [
        ("--output out", "touch out; exit 3"),
        ("--output out", "true"),
        ("--output out --input log", "touch out; echo x >> log"),
        ("--output out --cache-behavior on-failure", "touch out"),
    ],
    ids=["it fails", "an output is missing", "it changes an input", "on-failure"],
)
def test_nothing_is_stored_if(lab, run, flags, script):
    lab.write("log", "")
    assert run(flags, script, check=False).returncode == (3 if "exit" in script else 0)
    assert files_in(lab.root / "cache") == []


def test_an_input_whose_name_is_not_utf8_is_cached(lab, run):
    lab.write(name := os.fsdecode(b"in\xff"), "x")
    assert [HIT in run(f"--input {name} --output out", "cat in* > out").stderr for _ in "12"] == [
        False,
        True,
    ]


def test_an_output_is_restored_through_a_link_to_another_file_system(lab, run):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        (lab.work / "out").symlink_to(target := Path(elsewhere, "target"))
        run("--output out", "printf made > out")
        target.write_text("stale")
        assert HIT in run("--output out", "printf made > out").stderr
        assert (target.read_text(), (lab.work / "out").is_symlink()) == ("made", True)


def test_a_hostile_manifest_cannot_plant_a_link_to_other_files(lab, run):
    run(*(arguments := ("--output out", "mkdir -p out; touch out/f")))
    (manifest,) = lab.root.glob("cache/entries/*/*")
    rewrite_manifest(manifest, lambda entry: entry["links"].update({"files/out/l": "../.git"}))
    assert "leaves its output" in run(*arguments).stderr
    assert files_in(lab.work) == ["out/f"]


def test_an_output_outside_the_current_folder_is_refused(run):
    refused = run("--output ../out", "true", check=False)
    assert refused.returncode == 125
    assert "must be a path below the current folder" in refused.stderr


def test_an_edit_in_place_is_never_replaced_by_an_earlier_one(lab, run):
    for given, made in (("a1", "b1"), ("a2", "b2")):
        lab.write("t.txt", given)
        assert "may have read the old t.txt" in run("--output t.txt", "sed -i s/a/b/ t.txt").stderr
        assert (lab.work / "t.txt").read_text() == made


def test_a_file_named_inside_a_word_is_in_the_key(lab, run):
    for text, hits in (("one", False), ("one", True), ("two", False)):
        lab.write("p.yml", text)
        ran = run("--output out", "dd if=p.yml of=out")
        assert ((lab.work / "out").read_text(), HIT in ran.stderr) == (text, hits)

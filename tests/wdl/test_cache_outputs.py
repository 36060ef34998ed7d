"""Every kind of output comes back from the cache as a run would give it, or the task runs again."""

import json
import shutil
from pathlib import Path

import pytest

from tests.cache.entries import rewrite_manifest, snapshot
from tests.wdl.cache_rig import Runner

EVERYTHING = r"""
version 1.2
struct Inner { File? maybe  Array[File] files  Float? ratio }
struct Outer { String name  Inner inner  Map[String, File] by_name }
task everything {
    input { File given  Directory tree }
    command <<<
        echo out; echo err >&2
        echo plain > plain.txt; : > empty; echo 'echo hi' > tool; chmod +x tool
        echo odd > 'a b$é.txt'; ln -s plain.txt alias.txt; ln plain.txt hard.txt
        mkdir -p d/sub d/hollow bare; echo 1 > d/sub/one; cp tool d; ln -s sub/one d/to_file
        ln -s sub d/to_folder; ln -s ../tool d/sub/up; ln -s d d_alias
        echo 1 > g1.part; echo 2 > g2.part
        echo '{"a": 1, "b": 2}' > map.json; printf 'a\t1\n' > map.tsv
        echo '{"files": []}' > inner.json; echo 1e999 > huge
    >>>
    output {
        File plain = "./plain.txt"
        File twice = "d/../plain.txt"
        File empty = "empty"
        File tool = "tool"
        File odd = "a b$é.txt"
        File linked = "alias.txt"
        File hard = "hard.txt"
        File out = stdout()
        File err = stderr()
        File? absent = "nothing"
        File? present = "plain.txt"
        Array[File?] some = ["nothing", "empty"]
        Array[File]+ globbed = glob("*.part")
        Array[File] none = glob("*.nothing")
        Directory folder = "d"
        Directory linked_folder = "d_alias"
        Directory inner_folder = "d/sub/../hollow"
        Directory bare = "bare"
        Directory? no_folder = "nothing"
        File in_folder = "d/sub/one"
        File through_link = "d/to_folder/one"
        File passed = given
        Directory passed_folder = tree
        File from_folder = "~{tree}/leaf"
        File written = write_lines(["w"])
        Outer nested = Outer {
            name: "n", inner: Inner { files: ["g1.part"] }, by_name: {"k": "g2.part"}
        }
        Inner read = read_json("inner.json")
        Pair[Int, Array[Array[File]]] pair = (1, [["tool"], []])
        Map[File, Int] by_file = {"plain.txt": 1}
        Map[Int, Boolean] ordered = {2: true, 1: false}
        Map[String, String] loose = read_json("map.json")
        Map[String, Int] parsed = read_map("map.tsv")
        Int big = 9007199254740993
        Float whole = 2
        Float tiny = 1.0e-300
        Float infinite = read_float("huge")
        String text = "é\n\"\t"
        String? nothing = None
    }
}
"""

SIMPLE = """
version 1.2
task t {
    input { File given }
    command <<< echo original > out.txt; mkdir d; echo 1 > d/one >>>
    output { File out = "out.txt"  Directory d = "d"  Int n = 1  Array[Int]+ some = [1] }
}
"""


@pytest.fixture
def run(lab):
    return Runner(lab)


@pytest.fixture
def simple(lab, run):
    inputs = {"given": str(lab.write("given.txt", "given"))}
    return lambda **options: run(SIMPLE, inputs, **options)


@pytest.mark.parametrize("hardlinks", ["false", "true"])
def test_every_kind_of_output_survives_the_run_folder_and_a_move(lab, run, hardlinks):
    def inputs(folder):
        tree = lab.write(f"{folder}/tree/leaf", "leaf").parent
        return {"given": str(lab.write(f"{folder}/given.txt", "given")), "tree": str(tree)}

    first = run(EVERYTHING, inputs("old"))
    assert first.only.reasons == ["no entry for this task"]
    assert first.outputs["folder"]["d"]["to_folder"] == "-> sub"
    assert first.outputs["tool"] == {"tool": "#!echo hi\n"}
    shutil.rmtree(first.folder)
    shutil.rmtree(lab.work / "old")
    moved = run.cache.rename(lab.root / "moved")
    env = {"TASKBERTH_CACHE": str(moved), "TASKBERTH_CACHE_HARDLINKS": hardlinks}
    second = run(EVERYTHING, inputs("new"), env=env)
    assert (second.only.outcome, second.only.reasons) == ("hit", [])
    assert second.outputs == first.outputs
    assert list(second.outputs["ordered"]) == ["2", "1"]
    assert repr(second.outputs["whole"]) == "2.0"
    assert Path(second.paths["passed"]).resolve() == lab.work / "new/given.txt"
    assert (Path(second.paths["odd"]).stat().st_nlink > 1) == (hardlinks == "true")


@pytest.mark.parametrize("hardlinks", ["false", "true"])
def test_editing_outputs_in_place_changes_no_later_result(simple, hardlinks):
    for change in (lambda out: out.write_text("defaced!\n"), lambda out: out.chmod(0o755)) * 2:
        ran = simple(env={"TASKBERTH_CACHE_HARDLINKS": hardlinks})
        assert ran.outputs["out"] == {"out.txt": "original\n"}
        change(Path(ran.paths["out"]))
    assert simple().outputs["out"] == {"out.txt": "original\n"}


def test_deleting_the_cache_leaves_a_hit_s_outputs(run, simple):
    simple()
    hit = simple()
    shutil.rmtree(run.cache)
    assert hit.only.outcome == "hit"
    assert Path(hit.paths["out"]).read_text() == "original\n"


def test_outputs_are_stored_before_miniwdl_deletes_the_work_folder(simple):
    cfg = {"file_io": {"delete_work": "success", "output_hardlinks": True}}
    first, second = simple(cfg=cfg), simple(cfg=cfg)
    assert (second.only.outcome, second.outputs) == ("hit", first.outputs)


def test_a_retried_task_is_stored_with_its_last_attempt_s_outputs(run):
    source = """version 1.2
        task t {
            command <<< echo ~{task.attempt} | tee n; [ ~{task.attempt} = 1 ] >>>
            output { File n = "n"  String said = read_string(stdout()) }
            runtime { maxRetries: 1 }
        }"""
    run(source)
    hit = run(source)
    assert (hit.only.outcome, hit.outputs) == ("hit", {"n": {"n": "1\n"}, "said": "1"})


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("mkdir d other; ln -s ../other d/link", "leads outside its output"),
        ("mkdir -p real/sub; ln -s ../real/sub real/link; ln -s real d", "not an output"),
        ("mkdir d; mkfifo d/pipe", "is a pipe, socket or device"),
        (r"mkdir d; touch d/$'\xff'", "not UTF-8"),
    ],
)
@pytest.mark.parametrize("behavior", ["always", "on-failure"])
def test_an_output_that_cannot_be_restored_faithfully_is_not_stored(run, command, reason, behavior):
    source = f"""version 1.2
        task t {{ command <<< {command} >>> output {{ Directory d = "d" }} }}
        workflow w {{ call t output {{}} }}"""
    assert reason in run(source, env={"TASKBERTH_CACHE_BEHAVIOR": behavior}).only.reasons[-1]


def blob(cache):
    return next(path for path in cache.glob("blobs/*/*") if path.read_text() == "original\n")


def manifest(cache):
    return next(cache.glob("entries/*/*"))


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


DAMAGE = {
    "data gone": (lambda c: blob(c).unlink(), "copy of work/out.txt is missing"),
    "cut short": (lambda c: blob(c).write_text("orig"), "copy of work/out.txt is damaged"),
    "other bytes": (lambda c: blob(c).write_text("0riginal\n"), "copy of work/out.txt is damaged"),
    "empty manifest": (lambda c: manifest(c).write_text(""), "manifest is damaged"),
    "edited value": (lambda c: replace_text(manifest(c), '"n":1', '"n":2'), "checksum differs"),
    "other version": (
        lambda c: replace_text(manifest(c), '"version":1', '"version":2'),
        "has version 2",
    ),
}


@pytest.mark.parametrize(("damage", "reason"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_a_miss_that_mends_the_entry(run, simple, damage, reason):
    first = simple()
    damage(run.cache)
    second = simple()
    assert (second.only.outcome, second.outputs) == ("miss", first.outputs)
    assert reason in second.only.reasons[0]
    assert simple().only.outcome == "hit"


def value(**values):
    return lambda entry: entry["otherOutputs"].update(values)


def another_file(name, **fields):
    return lambda entry: entry["files"].append({**entry["files"][0], "name": name, **fields})


def link(name, target, **values):
    return lambda entry: (entry["links"].update({name: target}), value(**values)(entry))


HOSTILE = {
    "name that climbs": another_file("work/../../escaped"),
    "absolute name": another_file("/escaped"),
    "miniwdl's own folder": another_file("out/x"),
    "miniwdl's own file": another_file("outputs.json/x"),
    "folder in place of a stream": another_file("stdout.txt/x"),
    "huge size": another_file("work/huge", size=2**61),
    "absolute link": link("work/l", "/", out={"file": "work/l/given.txt"}),
    "link that climbs": link("work/l", "../../given.txt", out={"file": "work/l"}),
    "dangling link": link("work/l", "nothing", out={"file": "work/l"}),
    "value that climbs": value(out={"file": "../given.txt"}),
    "value that is a bare path": value(out="given.txt"),
    "value that is not stored": value(out={"file": "work/other"}),
    "folder for a file": value(out={"file": "work/d"}),
    "input that is not there": value(out={"input": 7}),
    "input of the wrong kind": value(d={"input": 0}),
    "name of the wrong type": value(out={"file": ["work"]}),
    "value of the wrong type": value(n="one"),
    "null for a required value": value(n=None),
    "empty for a non-empty array": value(some=[]),
    "extra output": value(more=1),
}


@pytest.mark.parametrize("forge", HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_manifest_with_a_valid_checksum_is_a_miss(lab, run, simple, forge):
    first = simple()
    rewrite_manifest(manifest(run.cache), forge)
    before = snapshot(lab.work, but="main.wdl")
    second = simple()
    assert (second.only.outcome, second.outputs) == ("miss", first.outputs)
    assert "is unusable" in second.only.reasons[0]
    assert "checksum" not in second.only.reasons[0]
    shutil.rmtree(second.folder)
    assert snapshot(lab.work, but="main.wdl") == before


def test_the_manifest_has_the_documented_fields(run, simple):
    simple()
    entry = json.loads(manifest(run.cache).read_text())
    documented = (Path(__file__).parents[2] / "docs/cache-format.md").read_text()
    for field in (*entry, *entry["files"][0], *entry["profile"]):
        assert f"`{field}`" in documented
    stored = next(file for file in entry["files"] if file["name"] == "work/out.txt")
    assert (run.cache / stored["path"]).read_text() == "original\n"


def test_recheck_reports_only_the_tasks_whose_outputs_differ(lab, run):
    source = f"""version 1.2
        task steady {{
            command <<< echo same > f >>>
            output {{ File f = "f"  File written = write_lines(["w"]) }}
        }}
        task drifting {{
            command <<< echo x >> {lab.work}/runs; wc -l < {lab.work}/runs > f >>>
            output {{ File f = "f"  Int n = read_int(f) }}
        }}
        workflow w {{ call steady call drifting output {{ Int n = drifting.n }} }}"""
    run(source)
    recheck = lab.run("taskberth", "run", "main.wdl", "--recheck")
    assert json.loads(recheck.stdout)["outputs"] == {"w.n": 2}
    assert (
        "drifting: DIFFERS from its cached result: output `n` differs; file work/f differs"
        in recheck.stderr
    )
    assert "recheck: 1 of 2 differ: drifting" in recheck.stderr
    assert run(source).outputs == {"n": 1}, "a recheck leaves the entry as it was"

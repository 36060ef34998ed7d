"""A change that a task could observe is a miss that names it. Any other change is a hit."""

import json
import logging
import os
import shutil

import pytest

from tests.wdl.cache_rig import Runner

WDL = """
version 1.2

struct Sample {
    String id
    Int depth
}

task count {
    input {
        File reads
        Directory index
        Sample sample
        Int k = 3
        Int unused = 0
        Int threads = 1
        env String token = "sesame"
        File? extra
    }
    String prefix = "p-~{sample.id}"
    String spare = "never read"
    File names = write_lines([prefix])
    File helper = "helper.sh"
    command <<<
        cat ~{reads} ~{names} ~{write_json(sample)} ~{extra} > out.txt
        cat ~{index}/a >> out.txt
        echo ~{k} ~{task.cpu} ~{read_string("motto.txt")} $token $COLOUR >> out.txt
        sh ~{helper} >> out.txt
    >>>
    output {
        File out = "out.txt"
        Int size = k * 2
    }
    meta {
        description: "counts"
    }
    runtime {
        cpu: threads
        memory: "1 GiB"
    }
}

workflow flow {
    input {
        File reads
        Directory index
    }
    call count as first { reads, index, sample = Sample { id: "s", depth: 1 } }
    output {
        File out = first.out
    }
}
"""


class Scene:
    def __init__(self, lab):
        self.lab, self.runner, self.source = lab, Runner(lab), WDL
        self.reads, self.index = lab.write("data/reads.txt", "ACGT\n"), lab.work / "data/index"
        lab.write("data/index/a", "a\n")
        lab.write("data/index/deep/b", "b\n")
        (self.index / "link").symlink_to("a")
        lab.write("helper.sh", "echo helped")
        lab.write("motto.txt", "onward")
        self.env, self.cfg = {"COLOUR": "red"}, {"task_runtime": {"env": '{"COLOUR": null}'}}
        self.file = "main.wdl"

    def run(self, **env):
        inputs = {"reads": str(self.reads), "index": str(self.index)}
        return self.runner(self.source, inputs, env=self.env | env, cfg=self.cfg, file=self.file)


def edit(*olds_and_news):
    def change(scene):
        for old, new in zip(olds_and_news[::2], olds_and_news[1::2], strict=True):
            assert old in scene.source
            scene.source = scene.source.replace(old, new)

    return change


def passing(argument):
    return edit("{ reads, index,", f"{{ {argument}, reads, index,")


def write(name, text):
    return lambda scene: scene.lab.write(name, text)


def move_reads(name):
    def change(scene):
        (scene.lab.work / name).parent.mkdir(exist_ok=True)
        scene.reads = scene.reads.rename(scene.lab.work / name)

    return change


def same_size_and_time(scene):
    before = scene.reads.stat()
    scene.reads.write_text("TTTT\n")
    os.utime(scene.reads, ns=(before.st_atime_ns, before.st_mtime_ns))


def repoint_link(scene):
    (scene.index / "link").unlink()
    (scene.index / "link").symlink_to("deep/b")


def reads_by_link(scene):
    link = scene.lab.work / "reads.txt"
    link.symlink_to(scene.reads.rename(scene.lab.work / "stored-0001"))
    scene.reads = link


def copy_project(scene):
    shutil.copytree(scene.lab.work / "data", copy := scene.lab.work / "copy", symlinks=True)
    for name in ("helper.sh", "motto.txt"):
        shutil.copy(scene.lab.work / name, copy)
    scene.reads, scene.index, scene.file = copy / "reads.txt", copy / "index", "copy/other.wdl"


MISSES = {
    "content": (write("data/reads.txt", "GGGGG\n"), "input `reads`: content differs"),
    "content, same size and time": (same_size_and_time, "input `reads`: content differs"),
    "executable bit": (lambda s: s.reads.chmod(0o755), "input `reads`: content differs"),
    "base name": (move_reads("data/r.txt"), 'input `reads`: "reads.txt" → "r.txt"'),
    "file deep in a folder": (write("data/index/deep/b", "B\n"), "input `index`: content differs"),
    "new empty folder": (lambda s: (s.index / "new").mkdir(), "input `index`: content differs"),
    "name in a folder": (
        lambda s: (s.index / "deep/b").rename(s.index / "deep/c"),
        "input `index`: content differs",
    ),
    "link in a folder": (repoint_link, "input `index`: content differs"),
    "value": (passing("k = 4"), "input `k`: 3 → 4"),
    "default": (edit("k = 3", "k = 5"), "input `k`: 3 → 5"),
    "struct member": (
        edit("depth: 1", "depth: 2"),
        "input `sample`: depth 1 → 2",
    ),
    "struct type": (
        edit("    Int depth", "    Int depth\n    Int? lane"),
        "declarations: differs",
    ),
    "optional file given": (passing("extra = reads"), 'input `extra`: null → "reads.txt"'),
    "env declaration": (passing('token = "other"'), "input `token`: differs"),
    "command": (edit("echo ~{k}", "echo -n ~{k}"), "command: differs"),
    "comment in the command": (
        edit("sh ~{helper}", "# note\n        sh ~{helper}"),
        "command: differs",
    ),
    "private declaration": (edit('"p-', '"q-'), "declarations: differs"),
    "output expression": (edit("k * 2", "k * 3"), "outputs: differs"),
    "output type": (edit("Int size", "Float size"), "outputs: differs"),
    "declared source file": (write("helper.sh", "echo b"), "input `./helper.sh`: content differs"),
    "source file that the command reads": (
        write("motto.txt", "back"),
        "input `./motto.txt`: content differs",
    ),
    "passed variable": (lambda s: s.env.update(COLOUR="blue"), "variable `COLOUR`: differs"),
    "tools": (write("tools.lock", "tools 2"), "environment: differs"),
    "cores": (passing("threads = 2"), "cores: 1 → 2"),
    "memory": (edit("1 GiB", "1100 MiB"), "memory: 1024 MiB limit → 1100 MiB limit"),
    "return codes": (edit("cpu:", "returnCodes: [0, 1]\n cpu:"), "returnCodes: differs"),
    "preamble": (
        lambda s: s.cfg["task_runtime"].update(command_preamble="set -e"),
        "miniwdl's settings: differs",
    ),
}

HITS = {
    "touch": lambda s: [os.utime(path, (1, 1)) for path in (s.reads, s.index, s.index / "a")],
    "move": move_reads("elsewhere/reads.txt"),
    "given by a link": reads_by_link,
    "copy of the project": copy_project,
    "read permissions": lambda s: s.reads.chmod(0o444),
    "comments": edit("    input {", "    # a note\n    input {  # another"),
    "indentation": edit("\n    ", "\n      "),
    "spaces in expressions": edit("k * 2", "( k*2 )", "~{k}", "~{ k }"),
    "quotes": edit('"out.txt"', "'out.txt'"),
    "order of inputs": edit(
        "File? extra",
        "",
        "File reads\n        Directory index\n        Sample",
        "File? extra File reads Directory index Sample",
    ),
    "order of outputs": edit(
        "Int size = k * 2", "", 'File out = "', 'Int size = k * 2 File out = "'
    ),
    "task name": edit("task count", "task tally", "call count", "call tally"),
    "call name": edit("first", "second"),
    "workflow name": edit("workflow flow", "workflow other"),
    "struct name": edit("Sample", "Specimen"),
    "meta": edit('"counts"', '"tallies"'),
    "another task": edit("workflow flow", "task idle { command {} }\nworkflow flow"),
    "retries": edit("cpu:", "maxRetries: 3\n preemptible: 1\n cpu:"),
    "time limit": edit("cpu:", 'omicsTimeout: "2h"\n cpu:'),
    "wait": lambda s: s.env.update(TASKBERTH_MAX_WAIT="5s"),
    "memory's spelling": edit("1 GiB", "1024 MiB"),
    "unused input": passing("unused = 7"),
    "unused declaration": edit("never read", "still not read"),
    "default passed explicitly": passing("k = 3"),
    "None passed explicitly": passing("extra = None"),
    "unrelated variable": lambda s: s.env.update(UNRELATED="1"),
    "unrelated file beside the WDL": write("notes.txt", "hello"),
}


@pytest.fixture
def run(lab):
    return Runner(lab)


@pytest.mark.parametrize(("change", "reason"), MISSES.values(), ids=MISSES)
def test_a_change_that_the_task_could_observe_misses(lab, caplog, change, reason):
    caplog.set_level(logging.INFO)
    (scene := Scene(lab)).run()
    change(scene)
    call = scene.run().only
    assert (call.outcome, call.reasons[0]) == ("miss", reason)
    assert f"first: cache miss: {reason}" in caplog.text


@pytest.mark.parametrize("change", HITS.values(), ids=HITS)
def test_a_change_that_it_could_not_observe_hits(lab, change):
    before = (scene := Scene(lab)).run()
    change(scene)
    after = scene.run()
    assert (after.only.outcome, after.only.reasons) == ("hit", [])
    assert after.outputs == before.outputs


def test_why_compares_with_the_nearest_entry_and_not_the_latest(lab):
    (scene := Scene(lab)).run()
    original = scene.source
    edit("echo ~{k}", "echo -n ~{k}", "k * 2", "k * 3")(scene)
    scene.run()
    scene.source = original
    passing("threads = 2")(scene)
    scene.run()
    why = json.loads(lab.run("taskberth", "cache", "why", "last", "count", "--json").stdout)
    assert [(c["call"], c["reasons"]) for c in why["calls"]] == [("first", ["cores: 1 → 2"])]


def test_values_of_variables_are_stored_only_as_digests(lab):
    (scene := Scene(lab)).run(COLOUR="vermilion")
    (manifest,) = (path.read_text() for path in scene.runner.cache.glob("entries/*/*"))
    assert "variable COLOUR" in manifest
    assert "vermilion" not in manifest
    assert "sesame" not in manifest


def task(command, declarations="", version="1.2", name="t"):
    return f"""version {version}
        task {name} {{
            {declarations}
            command <<< {command} >>>
            output {{ String said = read_string(stdout()) }}
        }}"""


def test_a_task_that_reads_its_own_name_misses_when_renamed(run):
    run(task("echo ~{task.name}", name="a"))
    assert run(task("echo ~{task.name}", name="b")).outputs == {"said": "b"}


def test_an_optional_source_file_that_appears_misses(lab, run):
    source = task("cat /dev/null ~{f}", 'File? f = "maybe.txt"')
    run(source)
    lab.write("maybe.txt", "here")
    assert run(source).outputs == {"said": "here"}


@pytest.mark.parametrize("form", ['input {{ File f = "{}" }}', 'input {{}} File f = "{}"'])
def test_on_the_host_a_path_written_in_the_task_is_keyed_by_content(lab, run, form):
    source = task("cat ~{f}", form.format(lab.write("genome.fa", "old")), "1.1")
    run(source)
    assert run(source).only.outcome == "hit"
    lab.write("genome.fa", "new")
    assert run(source).outputs == {"said": "new"}


def test_on_the_host_links_out_of_a_folder_are_keyed_by_where_they_end(lab, run):
    (folder := lab.work / "in").mkdir()
    (folder / "a").symlink_to(lab.write("one", "1"))
    (folder / "b").symlink_to(lab.write("two", "2"))
    (folder / "current").symlink_to(pointer := lab.work / "pointer")
    said = []
    for target, text in (("one", "1"), ("two", "2"), ("two", "3")):
        pointer.unlink(missing_ok=True)
        pointer.symlink_to(lab.write(target, text))
        source = task("cat ~{d}/current", "input { Directory d }")
        said.append(run(source, {"d": str(folder)}).outputs["said"])
    assert said == ["1", "2", "3"]


def test_swapping_two_files_of_the_same_name_misses(lab, run):
    files = [str(lab.write(f"{name}/part", name)) for name in "ab"]
    source = task("cat ~{sep(' ', parts)}", "input { Array[File] parts }")
    run(source, {"parts": files})
    assert run(source, {"parts": files[::-1]}).outputs == {"said": "ba"}


GATHER = """
version 1.2
task shard {
    input { Int n }
    command <<< echo ~{n} > part.txt >>>
    output { File part = "part.txt"  File noted = write_lines(["~{n}"]) }
}
task gather {
    input { Array[File] parts  Array[File] notes  File header }
    command <<< cat ~{header} ~{sep(" ", notes)} $(cat ~{write_lines(parts)}) >>>
    output { Array[String] lines = read_lines(stdout()) }
}
workflow flow {
    input { Array[Int] numbers }
    scatter (n in numbers) { call shard { n } }
    call gather { parts = shard.part, notes = shard.noted, header = write_lines(["head"]) }
    output { Array[String] lines = gather.lines }
}
"""


def test_a_gather_of_same_named_and_written_files_hits_even_if_its_shards_ran_again(run):
    first = run(GATHER, {"numbers": [1, 2, 3]})
    assert first.outputs == {"lines": ["head", *"123123"]}
    assert set(run(GATHER, {"numbers": [1, 2, 3]}).outcomes.values()) == {"hit"}
    again = run(GATHER.replace("echo ~{n}", "true; echo ~{n}"), {"numbers": [1, 2, 3]})
    assert list(again.outcomes.values()) == ["hit", "miss", "miss", "miss"]
    changed = run(GATHER, {"numbers": [1, 5, 3]})
    assert changed.outputs == {"lines": ["head", *"153153"]}
    assert list(changed.outcomes.values()) == ["miss", "hit", "miss", "hit"]


@pytest.mark.parametrize(
    ("source", "env", "reason"),
    [
        (task("date", "meta { volatile: true }"), {}, "it is marked volatile"),
        ("version 1.2\ntask t { command <<< date >>> }", {}, "it has no outputs"),
        (task("date"), {"TASKBERTH_ENVIRONMENT": ""}, "--environment FILE must name"),
        (task("echo x >> ~{f}", 'File f = "log"'), {}, "input `f` changed while the task ran"),
        (task("touch undeclared; pwd"), {}, "output `said` holds a path in this run's folder"),
    ],
    ids=["volatile", "no outputs", "no environment", "changes its input", "names its folder"],
)
def test_what_cannot_be_cached_says_why(lab, run, source, env, reason):
    lab.write("log", "")
    assert reason in run(source, env=env).only.reasons[-1]
    assert not list(run.cache.glob("entries/*/*"))

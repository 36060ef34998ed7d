"""The call cache under Nextflow, and -resume beside it."""

import os
import shutil

import pytest

from tests.nextflow.running import said, told

ALWAYS = ("--cache-behavior", "always")
PIPELINE = """
    process shout {
        input: tuple val(id), path(text)
        output:
            tuple val(id), path(text), path('out/*.txt'), emit: files
            path 'alias'
            env 'LINES', emit: lines
        script: '''
            mkdir out; echo scrap > scrap
            shout.sh < *.in > out/loud.txt
            ln -s out/loud.txt alias
            LINES=$(wc -l < out/loud.txt)
        '''
    }
    process join {
        publishDir 'results', mode: 'move'
        input: tuple val(id), path(quiet), path(loud)
        output: path 'both.txt'; stdout emit: said
        script: "cat $quiet $loud | tee both.txt"
    }
    process replicate {
        input: val n
        output: stdout
        script: 'cat /proc/sys/kernel/random/uuid'
    }
    process fresh {
        cache false
        output: stdout
        script: 'echo fresh'
    }
    workflow {
        shout(['a', file(params.text)])
        join(shout.out.files).said.mix(shout.out.lines, fresh()).view()
        replicate(Channel.of(1, 2)).view { "random $it" }
    }
"""
REPLICATES = {"replicate (1)", "replicate (2)"}


def test_hits_without_the_work_folder_until_a_bin_script_changes(nf, lab):
    nf.write(PIPELINE)
    lab.write("bin/shout.sh", "#!/bin/sh\ntr a-z A-Z\n")
    lab.write("data/words.in", "hello\n")
    # Where that variable is set, Nextflow 26 would mix a log of its own into the results.
    first = nf.run("text=data/words.in", *ALWAYS, env={"AGENT": "true"})
    assert said(first)[:4] == ["1", "HELLO", "fresh", "hello"]
    assert len(set(said(first)[4:])) == 2

    for folder in ("work", "results", ".nextflow"):
        shutil.rmtree(lab.work / folder)
    moved = lab.work / "moved"
    shutil.copytree(lab.work, lab.root / "copy", copy_function=shutil.copy)
    os.rename(lab.root / "copy", moved)
    shutil.rmtree(lab.work / "data")
    second = nf.run("text=data/words.in", *ALWAYS, cwd="moved")
    assert said(second) == said(first)
    assert told(second, "from the cache") == {"shout", "join", *REPLICATES}
    assert told(second, "runs on") == {"fresh"}
    assert (moved / "results/both.txt").read_text() == "hello\nHELLO\n"
    [alias] = moved.glob("work/*/*/alias")
    assert os.readlink(alias) == "out/loud.txt"
    assert os.readlink(alias.with_name("words.in")) == str(moved / "data/words.in")
    assert not alias.with_name("scrap").exists()

    lab.write("moved/bin/shout.sh", "#!/bin/sh\ntr a-z A-Z | rev\n")
    third = nf.run("text=data/words.in", *ALWAYS, cwd="moved")
    assert "OLLEH" in said(third)
    assert "shout: cache miss: input `bin/`: content differs" in third.stderr


def test_a_failed_run_keeps_its_tasks_and_each_change_misses(nf, lab):
    """Under the default behaviour, with one process for each thing that a task can read."""
    bodies = {
        "same": "script: 'echo same'",
        "script": 'script: "echo $params.word"',
        "variable": "input: env 'WORD'\nscript: 'echo $WORD'",
        "typed": "input: stdin\nscript: 'cat'",
        "before": "beforeScript \"export WORD=$params.word\"\nscript: 'echo $WORD'",
        "option": "containerOptions \"-e WORD=$params.word\"\nscript: 'echo $WORD'",
        "content": "input: path 'in'\nscript: 'cat in'",
        "linked": "input: path 'in'\nscript: 'cat in/link'",
        "project": 'script: "cat $projectDir/word.txt"',
    }
    processes = "".join(
        f"process by_{name} {{\n{body.replace('script:', 'output: stdout; script:')}\n}}\n"
        for name, body in bodies.items()
    )
    nf.write(
        processes
        + """
        include { by_module } from './module'
        process last {
            input: val all; script: "exit $params.code"
        }
        workflow {
            by_same().mix(
                by_script(), by_variable(params.word), by_typed(params.word + '\\n'), by_before(),
                by_option(), by_content(file('word.txt')), by_linked(file('folder')), by_project(),
                by_module()
            ).view().collect() | last
        }
        """,
        "nextflow.enable.moduleBinaries = true",
    )
    lab.write("module/main.nf", "process by_module {\noutput: stdout; script: 'word.sh' }")
    lab.write("module/resources/usr/bin/word.sh", "#!/bin/sh\necho old\n")
    (lab.work / "folder").mkdir()
    (lab.work / "folder/link").symlink_to(lab.write("word.txt", "old\n"))
    failed = nf.run("word=old", "code=3", check=False)
    assert failed.returncode == 1
    assert said(failed) == ["old"] * 9 + ["same"]
    assert "terminated with an error exit status (3)" in failed.stderr
    assert "10 stored" in failed.stderr

    lab.write("word.txt", "new\n")
    lab.write("module/resources/usr/bin/word.sh", "#!/bin/sh\necho new\n")
    again = nf.run("word=new", "code=0")
    assert said(again) == ["new"] * 9 + ["same"]
    assert told(again, "from the cache") == {"by_same"}


@pytest.mark.thorough
def test_resume_reruns_only_the_task_whose_tag_moved(nf, lab, docker):
    tag = f"lab/moving:{lab.root.name.strip('_')}x"
    nf.write(
        f"""
        process steady {{
            output: stdout; script: 'echo steady'
        }}
        process moving {{
            container '{tag}'; output: stdout; script: 'cat /release'
        }}
        workflow {{ steady().mix(moving()).view() }}
        """
    )
    try:
        docker.import_image(tag, files={"/release": "one\n"})
        assert said(nf.run("--no-cache")) == ["one", "steady"]
        old = docker.client.images.get(tag).id
        docker.import_image(tag, files={"/release": "two\n"})
        docker.client.images.remove(old, force=True)  # Docker may still be removing a container
        resumed = nf.run("--no-cache", "--nextflow=-resume")
    finally:
        docker.client.images.remove(tag, force=True)
    assert said(resumed) == ["steady", "two"]
    assert told(resumed, "runs on") == {"moving"}
    assert "Cached process > steady" in resumed.stderr

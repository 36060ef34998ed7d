"""Typed processes and `params` blocks, which the Nextflow on Maven Central does not have."""

import shutil

import pytest

from tests.nextflow.running import said, told
from tests.rig.nextflow import OTHER_RELEASE

pytestmark = pytest.mark.skipif(
    not OTHER_RELEASE,
    reason="needs Nextflow 26.04 or later, in TASKBERTH_TEST_NEXTFLOW",
)

PIPELINE = """
    nextflow.enable.types = true
    params {
        text: Path
        outdir: String
    }
    process shout {
        omicsResourceFallbackOrder([[cpus: 3]])
        input: tuple(id: String, text: Path)
        output: tuple(file('loud'), files('parts/*', hidden: HIDDEN), env('CPUS'), stdout())
        topic: eval('echo version') >> 'versions'
        script: '''
            mkdir parts; touch parts/a parts/.b; tr a-z A-Z < *.in > loud
            CPUS=$TASKBERTH_TASK_CPUS; cat /proc/sys/kernel/random/uuid
        '''
    }
    workflow {
        shout(channel.of(tuple('a', params.text), tuple('b', params.text)))
            .view { loud, parts, cpus, random -> "${loud.text}${parts.size()} $cpus\\nz$random" }
        channel.topic('versions').view()
        println params.outdir
    }
"""


def test_typed_tasks_are_cached_by_their_values_with_all_that_a_pattern_may_match(nf, lab):
    config = "params.outdir = '/mnt/workflow/pubdir'; process.omicsRetryOn5xx = false"
    lab.write("words.in", "hello\n")
    arguments = "text=words.in", "--cache-behavior=always", "--dir=run/."
    nf.write(PIPELINE.replace("HIDDEN", "false"), config)
    first = said(nf.run(*arguments))
    assert first[:-2] == [f"{lab.work}/run/pubdir", *sorted(["1 3", "HELLO", "version"] * 2)]
    assert first[-2] != first[-1]

    shutil.rmtree(lab.work / "run")
    nf.write(PIPELINE.replace("HIDDEN", "true"), config)
    second = nf.run(*arguments)
    assert said(second) == ["2 3" if line == "1 3" else line for line in first]
    assert told(second, "from the cache") == {"shout (1)", "shout (2)"}

"""The example in Nextflow gives the table that the example in WDL does."""

import json
from pathlib import Path

from tests.nextflow.running import Pipelines, said, told
from tests.rig.user import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "kmers"
SMALL = "shards=2", "reads_per_shard=200", "k=5"
CALLS = {"simulate_reads", "count_kmers (1)", "count_kmers (2)", "merge_counts"}


def test_it_matches_wdl_and_then_comes_from_the_cache(lab):
    Pipelines(lab)
    lab.env.update(TASKBERTH_RUNTIME="host", TASKBERTH_ENVIRONMENT=str(lab.write("tools", "1")))
    script = f"script={EXAMPLE / 'kmers.py'}"
    in_wdl = lab.run("taskberth", "run", EXAMPLE / "kmers.wdl", script, *SMALL)
    table = Path(json.loads(in_wdl.stdout)["outputs"]["kmers.top_kmers"]).read_text()
    assert len(table.splitlines()) == 11
    for folder, outcome in (("cold", "runs on"), ("warm", "from the cache")):
        options = "--cache-behavior=always", f"--dir={folder}/."
        run = lab.run("taskberth", "run", EXAMPLE / "kmers.nf", *SMALL, *options)
        assert (lab.work / folder / "pubdir/top_kmers.tsv").read_text() == table
        assert said(run) == ["counted on cpu"] * 2
        assert told(run, outcome) == CALLS

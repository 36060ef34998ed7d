"""The example in CWL gives the table that the example in WDL does."""

import json
from pathlib import Path

from tests.cwl.running import cache_calls, outputs, text
from tests.rig.user import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "kmers"
SMALL = "shards=2", "reads_per_shard=200", "k=5"


def test_it_matches_wdl_and_then_comes_from_the_cache(lab):
    lab.env.update(TASKBERTH_RUNTIME="host", TASKBERTH_ENVIRONMENT=str(lab.write("tools", "1")))
    script = f"script={EXAMPLE / 'kmers.py'}"
    in_wdl = lab.run("taskberth", "run", EXAMPLE / "kmers.wdl", script, *SMALL)
    table = Path(json.loads(in_wdl.stdout)["outputs"]["kmers.top_kmers"]).read_text().strip()
    assert len(table.splitlines()) == 11
    for outcome in ("miss", "hit"):
        command = "taskberth", "run", EXAMPLE / "kmers.cwl", *SMALL, "--cache-behavior=always"
        got = outputs(lab.start(*command))
        assert (text(got["top_kmers"]), text(got["counted_on"])) == (table, ["cpu", "cpu"])
        assert [call.outcome for call in cache_calls(lab).values()] == [outcome] * 4


def test_cwltool_accepts_it(lab):
    assert "is valid CWL" in lab.run("cwltool", "--validate", EXAMPLE / "kmers.cwl").stdout

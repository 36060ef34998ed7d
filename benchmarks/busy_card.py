"""How much of its time one card spends inside tasks' commands. The card is the NVML double."""

import itertools
import json
from pathlib import Path

from benchmarks.bench import Row
from tests.rig.images import TINY
from tests.rig.nextflow import fetch

_TASKS = 40
# The kernel's clock, in hundredths of a second, is the same in every container.
_COMMAND = "cat /proc/uptime > span.txt; sleep 1; cat /proc/uptime >> span.txt"

_WDL = f"""version 1.1
task work {{
  command <<< {_COMMAND} >>>
  runtime {{ docker: "{TINY}"  gpu: true }}
}}
workflow busy {{ scatter (i in range({_TASKS})) {{ call work }} }}
"""
_NEXTFLOW = f"""
process work {{
    container '{TINY}'
    accelerator 1
    input: val i
    script: '{_COMMAND}'
}}
workflow {{ work(Channel.of(1..{_TASKS})) }}
"""
_CWL_TOOL = {
    "class": "CommandLineTool",
    "requirements": {"DockerRequirement": {"dockerPull": TINY}},
    "baseCommand": ["sh", "-c", _COMMAND],
    "inputs": {"i": "int"},
    "outputs": {"span": {"type": "File", "outputBinding": {"glob": "span.txt"}}},
}
_CWL = {
    "cwlVersion": "v1.2",
    "class": "Workflow",
    "requirements": {"ScatterFeatureRequirement": {}},
    "inputs": {},
    "outputs": {"spans": {"type": "File[]", "outputSource": "work/span"}},
    "steps": {
        "work": {
            "run": _CWL_TOOL,
            "scatter": "i",
            "in": {"i": {"default": list(range(_TASKS))}},
            "out": ["span"],
        }
    },
}
_ON_A_CARD = """[tasks.work]
fallback = [{acceleratorType = "any", acceleratorCount = 1, cpu = 1, memory = "1 GiB"}]
"""


def wdl(bench):
    yield _measure(bench, "WDL", "busy.wdl", _WDL)


def cwl(bench):
    settings = bench.lab.write("card.toml", _ON_A_CARD)
    yield _measure(bench, "CWL", "busy.cwl", json.dumps(_CWL), {"TASKBERTH_CONFIG": settings})


def nextflow(bench):
    yield _measure(bench, "Nextflow", "busy.nf", _NEXTFLOW, fetch().env)


BENCHMARKS = [wdl, cwl, nextflow]


def _measure(bench, language, name, source, env=None):
    """From the first command's start to the last one's end."""
    bench.lab.docker.require_gpus()
    bench.gpus.install("L4")
    folder = bench.new_folder()
    bench.run("taskberth", "run", bench.lab.write(name, source), "--dir", folder, env=env)
    texts = {path.read_text() for path in Path(folder).rglob("span.txt*")}
    spans = sorted(tuple(map(float, text.split()[::2])) for text in texts)
    overlap = any(start < end for (_, end), (start, _) in itertools.pairwise(spans))
    if len(spans) != _TASKS or overlap:
        raise RuntimeError(f"expected {_TASKS} commands, one after another, but saw {spans}")
    inside, held = sum(end - start for start, end in spans), spans[-1][1] - spans[0][0]
    what = f"One card, {_TASKS} one-second {language} tasks"
    return Row(what, held, "inside their commands", inside, least_ratio=0.9)

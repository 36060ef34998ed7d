"""Writes CWL documents and runs them as a user would."""

import json
from pathlib import Path

from taskberth.runs.cache_outcomes import cache_outcomes
from taskberth.runs.record import find_record

IMAGE = "lab/tiny:1"
NAMESPACES = {
    "taskberth": "https://taskberth.invalid/cwl#",
    "cwltool": "http://commonwl.org/cwltool#",
    "arv": "http://arvados.org/cwl#",
}
L4 = {"acceleratorType": "nvidia-l4", "acceleratorCount": 1}
L40S = {"acceleratorType": "nvidia-l40s", "acceleratorCount": 1}


def tool(script, *arguments, image=IMAGE, requirements=(), **fields):
    """Runs `script` in a shell, and gives what it prints as `said`. CWL does not evaluate it."""
    docker = {"DockerRequirement": {"dockerPull": image}} if image else {}
    return {
        "class": "CommandLineTool",
        "requirements": docker | dict(requirements),
        "baseCommand": ["sh", "-c", script, "sh"],
        "arguments": list(arguments),
        "stdout": "said.txt",
        "inputs": {},
        "outputs": {"said": "stdout"},
    } | fields


def workflow(steps, outputs=(), inputs=(), **fields):
    features = ("Scatter", "Subworkflow", "MultipleInput")
    return {
        "class": "Workflow",
        "requirements": {f"{feature}FeatureRequirement": {} for feature in features},
        "inputs": dict(inputs),
        "outputs": {
            name: {"type": "Any", "outputSource": to} for name, to in dict(outputs).items()
        },
        "steps": steps,
    } | fields


def step(run, **sources):
    return {"run": run, "in": sources, "out": list(run["outputs"])}


def scattered(run, shards):
    """Each shard's number is its input `i`."""
    numbered = step(run | {"inputs": {"i": "int"}}, i={"default": list(range(shards))})
    return workflow({"shard": numbered | {"scatter": "i"}}, {"said": "shard/said"})


def fallback(*profiles):
    return {"taskberth:ResourceFallback": {"omicsResourceFallbackOrder": list(profiles)}}


def cuda(capability="3.0", version="1.0", **counts):
    fields = {"cudaComputeCapability": capability, "cudaVersionMin": version}
    return {"cwltool:CUDARequirement": fields | counts}


def listing(*entries):
    return {"InitialWorkDirRequirement": {"listing": list(entries)}}


def glob(pattern, kind="File", **fields):
    return {"type": kind, "outputBinding": {"glob": pattern}} | fields


def file(path, kind="File"):
    return {"class": kind, "location": str(path)}


def save(lab, document, name="job.cwl"):
    whole = {"cwlVersion": "v1.2", "$namespaces": NAMESPACES} | document
    return lab.write(name, json.dumps(whole, indent=1))


def start(lab, document, *flags, inputs=None, name="job", program="taskberth-cwl", **options):
    """Outputs go to the folder `name`."""
    files = (
        save(lab, document, f"{name}.cwl"),
        lab.write(f"{name}.json", json.dumps(inputs or {})),
    )
    return lab.start(program, "--disable-color", "--outdir", name, *flags, *files, **options)


def outputs(process):
    return json.loads(process.finish().stdout)


def text(output):
    """Of a File, or of each in a list."""
    if isinstance(output, list):
        return [text(item) for item in output]
    return Path(output["path"]).read_text().strip()


def said(process):
    return text(outputs(process)["said"])


def failure(process, code=1):
    """The log of a run that must fail, and without a traceback."""
    result = process.finish(check=False)
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    assert "Unhandled" not in result.stderr
    return result.stderr


def cache_calls(lab):
    """What the cache did in the latest run, by call."""
    return {call.call: call for call in cache_outcomes(find_record(lab.state_dir(), "last"))}

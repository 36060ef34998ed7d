"""Installs taskberth as a user would, and runs the example in each language.

It is installed twice, each time in a new environment outside the checkout: from a wheel of the
working tree, and from the last commit by a git URL. The example runs in Docker if that has its
image, and on the host otherwise.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from tests.rig.missing import RigUnavailable
from tests.rig.nextflow import fetch
from tests.rig.user import REPOSITORY

_IMAGE = "taskberth-kmers:1"
_SMALL = "shards=2", "reads_per_shard=200", "k=5"


def _output_of(*words, **options):
    command = list(map(str, words))
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    if ended.returncode:
        sys.exit(f"{ended.stdout}{ended.stderr}`{shlex.join(command)}` failed")
    return ended.stdout


def _has_image():
    inspect = ["docker", "image", "inspect", _IMAGE]
    return shutil.which("docker") and not subprocess.run(inspect, capture_output=True).returncode


def _check(python, source, folder, runtime):
    _output_of(python, "-m", "venv", folder / "venv")
    programs = folder / "venv" / "bin"
    for_the_example = ["numpy"] if runtime == "host" else []
    _output_of(programs / "pip", "install", source, *for_the_example)
    example = shutil.copytree(REPOSITORY / "examples" / "kmers", folder / "kmers")
    nextflow = fetch()
    path = programs, nextflow.folder / "bin", os.environ["PATH"]
    env = {
        **os.environ,
        **nextflow.env,
        "PATH": os.pathsep.join(map(str, path)),
        "PYTHONPATH": "",
        # New, so that what is compiled on first use is compiled from the installed files.
        "NXF_HOME": str(folder / "nextflow"),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "TASKBERTH_STATE_DIR": str(folder / "state"),
        "TASKBERTH_RUNTIME": runtime,
        "CUDA_VISIBLE_DEVICES": "",  # counting on a card would need CuPy
    }

    def run(language):
        words = "run", f"kmers.{language}", f"script={example}/kmers.py", f"--dir={language}/."
        return _output_of(programs / "taskberth", *words, *_SMALL, cwd=example, env=env)

    run("nf")
    tables = {
        (example / "nf/pubdir/top_kmers.tsv").read_text(),
        Path(json.loads(run("wdl"))["outputs"]["kmers.top_kmers"]).read_text(),
        Path(json.loads(run("cwl"))["top_kmers"]["path"]).read_text(),
    }
    if [len(table.splitlines()) for table in tables] != [11]:
        sys.exit("the three languages do not give one table of ten k-mers:\n" + "\n".join(tables))


def main():
    parser = ArgumentParser(prog="make release-check", description=__doc__)
    parser.add_argument("python", help="the interpreter to install with")
    python = parser.parse_args().python
    version = _output_of(python, "--version").strip()
    runtime = "docker" if _has_image() else "host"
    commit = _output_of("git", "rev-parse", "HEAD", cwd=REPOSITORY).strip()
    with tempfile.TemporaryDirectory(prefix="release-") as name:
        scratch = Path(name)
        _output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", scratch, REPOSITORY)
        [wheel] = scratch.glob("*.whl")
        for way, source in ("wheel", wheel), ("git", f"git+{REPOSITORY.as_uri()}@{commit}"):
            _check(python, source, scratch / way, runtime)
            print(f"{version}, {way}, {runtime}: WDL, CWL and Nextflow agree", flush=True)


if __name__ == "__main__":
    try:
        main()
    except RigUnavailable as reason:
        sys.exit(str(reason))

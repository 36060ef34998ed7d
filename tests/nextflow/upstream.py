"""Runs the pipelines in Nextflow's own tests/ folder, with their checks, under taskberth.

Each runs in the tests' small image. One that fails there is run with Nextflow's local executor and
Docker. If that fails too, for want of a tool or a file of the host, both are tried with no image.
Exits 1 if a pipeline fails where the local executor passes, unless it must.
"""

import shutil
import sys
from argparse import ArgumentParser
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from taskberth_nextflow.config import config_text
from tests.rig.docker import shared_daemon
from tests.rig.gpus import Gpus, build_library
from tests.rig.missing import RigUnavailable
from tests.rig.nextflow import fetch
from tests.rig.scratch import scratch_folder
from tests.rig.user import Lab

# In 26.10. For S3, the web, a plugin, or an image that holds their tools.
_NEED_A_NETWORK = {
    *("agent-output", "agent-output-error", "ampa", "blast", "blast-parallel", "cache-bak"),
    *("fusion-symlink", "print-http-file", "publish-s3", "publish-s3-kms", "s3-files"),
    *("s3-public", "seqera-data-links", "seqera-dataset", "workflow-oncomplete"),
}
# It keeps a marker in the launch folder, which Nextflow's Docker command happens to mount.
_NEED_THE_HOST = {"task-retry"}
_MUST_DIFFER = {"task-vars": "differs, as it checks that the executor is named local"}
_DIFFERS = "DIFFERS from the local executor"
_TIMEOUT_S = 240
# The checks call this as `nextflow`. It adds a config to each run.
_LAUNCHER = """\
#!/bin/bash
for word; do [ "$word" = run ] && exec '{nextflow}' "$@" -c '{config}'; done
exec '{nextflow}' "$@"
"""
_NO_PULLS = "docker.runOptions = '--pull=never'\n"


class Suite:
    def __init__(self, options, daemon, library):
        self._options, self._daemon, self._library = options, daemon, library
        self._nextflow = fetch()

    def verdict(self, name):
        for where, in_image in (("in a container", True), ("on the host", False)):
            if in_image and name in _NEED_THE_HOST:
                continue
            ours = self._failure(name, in_image, ours=True)
            if ours is None:
                return f"passes {where}", ""
            if self._failure(name, in_image, ours=False) is None:
                expected = _MUST_DIFFER.get(name)
                return (expected, "") if expected else (f"{_DIFFERS} {where}", ours)
        return "fails with the local executor too", ""

    def _failure(self, name, in_image, ours):
        """The end of its output, or None if it passes. As the suite's checks/run.sh would do it."""
        with (
            scratch_folder("upstream") as root,
            closing(Lab(root, Gpus(self._library, root), self._daemon)) as lab,
        ):
            shutil.copytree(self._options.suite, lab.work / "tests", symlinks=True)
            (folder := lab.work / "tests/checks" / f"{name}.nf").mkdir(exist_ok=True)
            command = "bash -ex .checks" if (folder / ".checks").exists() else "$NXF_RUN"
            env = self._environment(lab, f"../../{name}.nf", in_image, ours)
            checks = lab.start("bash", "-c", f"{command} 2>&1", env=env, cwd=folder)
            try:
                checks.finish(timeout=_TIMEOUT_S)
            except pytest.fail.Exception as failure:
                return str(failure)[-3000:]
            return None

    def _environment(self, lab, script, in_image, ours):
        image = self._daemon.image
        if ours:
            config = config_text()
        else:
            containers = f"process {{ withName: '.*' {{ container = '{image}' }} }}\n"
            config = _NO_PULLS + (f"{containers}docker.enabled = true" if in_image else "")
        launcher = _LAUNCHER.format(
            nextflow=self._nextflow.folder / "bin/nextflow",
            config=lab.write("added.config", config),
        )
        nextflow = lab.write("bin/nextflow", launcher)
        return {
            **self._nextflow.env,
            "NXF_CMD": nextflow,
            "NXF_SCRIPT": script,
            "NXF_RUN": f"{nextflow} -q run {script}",
            "NXF_WORK": lab.work / "tests/checks/scratch",
            "WITH_DOCKER": "",
            "TASKBERTH_CONFIG": lab.write("settings.toml", f'[images]\n"*" = "{image}"'),
            "TASKBERTH_RUNTIME": "docker" if in_image else "host",
        }


def _options():
    parser = ArgumentParser(prog="make nextflow-suite", description=__doc__)
    parser.add_argument("suite", type=Path, help="the tests folder of nextflow-io/nextflow")
    parser.add_argument("names", nargs="*", help="run only these, named without .nf")
    parser.add_argument("--jobs", type=int, default=2, help="pipelines at once")
    options = parser.parse_args()
    if not (options.suite / "checks/run.sh").is_file():
        parser.error(f"{options.suite} has no checks/run.sh; name Nextflow's tests folder")
    found = {path.stem for path in options.suite.glob("*.nf")}
    if unknown := set(options.names) - found:
        parser.error(f"{options.suite} has no {min(unknown)}.nf")
    options.names = options.names or sorted(found)
    return options


def main():
    options = _options()
    ignored = (options.suite / "checks/.IGNORE").read_text().split()
    counts = Counter()
    with shared_daemon() as daemon, scratch_folder("nvml") as folder:
        suite = Suite(options, daemon, build_library(folder))

        def verdict(name):
            if f"{name}.nf" in ignored:
                return "ignored by the suite itself", ""
            return ("needs a network", "") if name in _NEED_A_NETWORK else suite.verdict(name)

        with ThreadPoolExecutor(options.jobs) as pool:
            for name, (said, output) in zip(
                options.names, pool.map(verdict, options.names), strict=True
            ):
                print(f"{name}: {said}\n{output}".rstrip(), flush=True)
                counts[said] += 1
    print("\n" + "\n".join(f"{count:4} {said}" for said, count in counts.most_common()))
    return 1 if any(said.startswith(_DIFFERS) for said in counts) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RigUnavailable as reason:
        sys.exit(f"cannot run the suite: {reason}")

"""Starts Nextflow runs as a user would."""

import textwrap

import pytest

from tests.rig.missing import RigUnavailable, missing
from tests.rig.nextflow import OTHER_RELEASE, fetch
from tests.wdl.running import events

IMAGE = "lab/tiny:1"
L4 = "[acceleratorType: 'nvidia-l4', acceleratorCount: 1]"
L40S = "[acceleratorType: 'nvidia-l40s', acceleratorCount: 1]"

LEGACY, STRICT = "v1", "v2"  # Nextflow's parsers. The strict one is the default from 26.04

with_both_parsers = pytest.mark.parametrize(
    "nf", [STRICT, pytest.param(LEGACY, marks=pytest.mark.thorough)], indirect=True
)
# In 25.04 the strict one is a preview: it lacks some syntax, and a config's params beat ours.
with_a_finished_parser = pytest.mark.parametrize(
    "nf", [STRICT if OTHER_RELEASE else LEGACY], indirect=True
)


class Pipelines:
    """Puts a real Nextflow on the lab's PATH."""

    def __init__(self, lab, parser=STRICT):
        self.lab = lab
        try:
            lab.env.update(fetch().env, NXF_SYNTAX_PARSER=parser)
        except RigUnavailable as reason:
            missing(str(reason))
        lab.env.update(TASKBERTH_MAX_CPUS="64", TASKBERTH_MAX_MEMORY="256GiB")

    def write(self, script, config=""):
        self.lab.write("main.nf", script)
        self.lab.write(
            "nextflow.config", f"process.container = '{IMAGE}'\n{textwrap.dedent(config)}"
        )

    def start(self, *arguments, **options):
        return self.lab.start("taskberth", "run", "main.nf", *arguments, **options)

    def run(self, *arguments, check=True, **options):
        __tracebackhide__ = True
        return self.start(*arguments, **options).finish(check=check)

    def start_plain(self, *arguments, **options):
        self.lab.write("taskberth.config", self.lab.run("taskberth-nextflow-config").stdout)
        command = ["nextflow", "run", "main.nf", "-c", "taskberth.config", "-ansi-log", "false"]
        return self.lab.start(*command, *arguments, **options)

    def attempts(self, call):
        """The type and MiB that each got."""
        reserved = events(self.lab, "reserved")
        return [
            (each["resource_type"], each["memory_mib"]) for each in reserved if each["call"] == call
        ]


def said(finished):
    return sorted(filter(None, finished.stdout.splitlines()))


def told(finished, words):
    """The calls of which the run's log says these words."""
    lines = (line.partition(" ")[2] for line in finished.stderr.splitlines())
    return {line.partition(f": {words}")[0] for line in lines if f": {words}" in line}

"""Runs the CWL conformance suite through taskberth-cwl, with an empty cache and then again.

Exits 1 if a test fails in either pass that stock cwltool passes on this machine.
"""

import os
import re
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from taskberth.runs.cache_outcomes import cache_outcomes

# One test asks for 4 cores and expects `runtime.cores` to say so, as cwltool does on any machine.
_LEAST_CORES = 4


class Suite:
    def __init__(self, options, scratch):
        self._options, self._scratch = options, scratch
        self._cwltest = [sys.executable, "-m", "cwltest", "--test", "conformance_tests.yaml"]
        self._cwltest += ["--exclude-tags", options.exclude_tags] if options.exclude_tags else []

    def names(self):
        """By number."""
        listed = subprocess.check_output([*self._cwltest, "-l"], cwd=self._options.suite, text=True)
        return {int(number): name for number, name in re.findall(r"(?m)^\[(\d+)\] (\w*)", listed)}

    def failures(self, label, numbers, runner, *flags):
        """Those of `numbers` that fail or are unsupported."""
        report, state = self._scratch / f"{label}.xml", self._scratch / f"{label}-state"
        # With this file, the tools that have no container are cached too.
        (tools := self._scratch / "tools").touch()
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TMPDIR": str(self._scratch),
            "TASKBERTH_STATE_DIR": str(state),
            "TASKBERTH_ENVIRONMENT": str(tools),
            "TASKBERTH_MAX_CPUS": str(max(_LEAST_CORES, len(os.sched_getaffinity(0)))),
        }
        chosen = ["-n", ",".join(map(str, numbers)), "-j", str(self._options.jobs)]
        command = [*self._cwltest, *chosen, "--tool", runner, "--junit-xml", report, "--", *flags]
        subprocess.run(command, cwd=self._options.suite, env=os.environ | variables)
        # By position, as cwltest gives the wrong names once tests are chosen by number.
        cases = zip(numbers, ElementTree.parse(report).iter("testcase"), strict=True)
        failed = [n for n, case in cases if {"failure", "skipped"} & {part.tag for part in case}]
        calls = Counter(
            call.outcome for record in state.glob("runs/*.jsonl") for call in cache_outcomes(record)
        )
        jobs = "".join(f"; {outcome}: {count}" for outcome, count in sorted(calls.items()))
        print(f"{label}: {len(numbers) - len(failed)} of {len(numbers)} passed{jobs}", flush=True)
        return set(failed)


def _options():
    parser = ArgumentParser(prog="make conformance", description=__doc__)
    parser.add_argument("suite", type=Path, help="a checkout of common-workflow-language/cwl-v1.2")
    parser.add_argument("--first", type=int, default=1, help="the number of the first test to run")
    parser.add_argument("--last", type=int, default=sys.maxsize, help="and that of the last")
    parser.add_argument("--exclude-tags", help="as for cwltest; the rest are numbered anew")
    parser.add_argument("--jobs", type=int, default=2, help="tests at once")
    options = parser.parse_args()
    if not (options.suite / "conformance_tests.yaml").is_file():
        parser.error(f"{options.suite} has no conformance_tests.yaml; name the suite's folder")
    return options


def main():
    options = _options()
    with tempfile.TemporaryDirectory(prefix="conformance-") as scratch:
        suite = Suite(options, Path(scratch))
        names = suite.names()
        if not (numbers := [n for n in names if options.first <= n <= options.last]):
            sys.exit(f"no test is chosen; they are numbered 1 to {len(names)}")
        ours = "taskberth-cwl", f"--cachedir={scratch}/cache"
        failed = suite.failures("cold", numbers, *ours) | suite.failures("warm", numbers, *ours)
        excused = suite.failures("cwltool", sorted(failed), "cwltool") if failed else set()
    for number in sorted(failed):
        verdict = "fails under cwltool too" if number in excused else "FAILS, but cwltool passes"
        print(f"[{number}] {names[number]} {verdict}")
    return 1 if failed - excused else 0


if __name__ == "__main__":
    sys.exit(main())

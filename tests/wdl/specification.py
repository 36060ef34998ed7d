"""Runs the examples in the WDL specification, with an empty cache and then again.

Exits 1 if either pass falls short of stock miniwdl on this machine. That turns Docker into a swarm,
if it is not one already.
"""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from argparse import ArgumentParser
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from taskberth.runs.cache_outcomes import cache_outcomes

_TIME_LIMIT = "120s"
_EXAMPLE = re.compile(r"Example: (\w+)\.wdl\s*\n\s*```wdl\n(.*?)\n *```(.*?)</details>", re.DOTALL)
_SECTION = re.compile(r"(Example input|Example output|Test config):\s*```json(.*?)```", re.DOTALL)


class Example(NamedTuple):
    name: str
    source: str
    sections: dict[str, str]  # JSON, which in a few is not valid

    def part(self, heading):
        return json.loads(self.sections.get(heading, "").strip() or "{}")

    @property
    def needs_web_or_gpu(self):
        """Without a card, miniwdl runs a task that asks for one, and taskberth refuses."""
        inputs, config = (self.sections.get(name, "") for name in ("Example input", "Test config"))
        return 'import "http' in self.source or "://" in inputs or '"gpu"' in config

    def is_met_by(self, result):
        config = self.part("Test config")
        if config.get("fail") or self.name.removesuffix("_task").endswith("_fail"):
            return result.outputs is None and "Traceback" not in result.log
        excluded = config.get("exclude_output", [])
        excluded = [excluded] if isinstance(excluded, str) else excluded
        wanted = _unprefixed(self.part("Example output"))
        return result.outputs is not None and all(
            name in excluded or _same(result.outputs.get(name), value)
            for name, value in wanted.items()
        )


class Result(NamedTuple):
    outputs: dict | None  # None if the run failed
    log: str
    passed: bool = False


def _unprefixed(values):
    return {name.split(".", 1)[-1]: value for name, value in values.items()}


def _same(got, wanted):
    """The specification names an output file by its base name."""
    match got, wanted:
        case list(), list():
            return len(got) == len(wanted) and all(map(_same, got, wanted, strict=False))
        case dict(), dict():
            return got.keys() == wanted.keys() and all(_same(got[k], wanted[k]) for k in got)
        case float(), int() | float():
            return math.isclose(got, wanted)
        case str(), str() if os.path.isabs(got) and os.path.exists(got):
            return os.path.basename(got) == os.path.basename(wanted)
    return got == wanted


class Suite:
    def __init__(self, options, scratch):
        self._jobs, self._scratch = options.jobs, scratch
        found = _EXAMPLE.findall((options.suite / "SPEC.md").read_text())
        self.examples = [
            Example(name, textwrap.dedent(source), dict(_SECTION.findall(rest)))
            for name, source, rest in found
        ]
        # All in one folder, as they import each other and name their data by relative paths.
        self._folder = shutil.copytree(options.suite / "tests" / "data", scratch / "examples")
        for example in self.examples:
            (self._folder / f"{example.name}.wdl").write_text(example.source + "\n")

    def results(self, label, examples, *command):
        with ThreadPoolExecutor(self._jobs) as pool:
            results = list(pool.map(lambda each: self._try(label, each, command), examples))
        records = self._scratch.glob(f"{label}-state/runs/*.jsonl")
        calls = Counter(call.outcome for record in records for call in cache_outcomes(record))
        tasks = "".join(f"; {outcome}: {count}" for outcome, count in sorted(calls.items()))
        passed = sum(result.passed for result in results)
        ran = sum(result.outputs is not None for result in results)
        print(f"{label}: {passed} of {len(examples)} passed; {ran} gave outputs{tasks}", flush=True)
        return results

    def _try(self, label, example, command):
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TASKBERTH_STATE_DIR": str(self._scratch / f"{label}-state"),
        }
        result = Result(None, "the example's JSON is not valid")
        with suppress(json.JSONDecodeError):
            words = [f"{example.name}.wdl", "-i", json.dumps(example.part("Example input"))]
            words += ["--dir", f"{self._scratch}/{label}/{example.name}/."]
            target = example.part("Test config").get("target")
            if target and not re.search(r"(?m)^workflow ", example.source):
                words += ["--task", target]
            ended = subprocess.run(
                ["timeout", _TIME_LIMIT, *command, *words],
                cwd=self._folder,
                env=os.environ | variables,
                capture_output=True,
                text=True,
            )
            outputs = None if ended.returncode else _unprefixed(json.loads(ended.stdout)["outputs"])
            result = Result(outputs, ended.stderr)
            result = result._replace(passed=example.is_met_by(result))
        return result


def _falls_short(ours, stock):
    """Many examples are wrong, so where both fail one, miniwdl's outputs are the measure."""
    if ours.passed or stock.passed:
        return not ours.passed
    return stock.outputs is not None and not _same(ours.outputs, stock.outputs)


def _options():
    parser = ArgumentParser(prog="make wdl-spec", description=__doc__)
    parser.add_argument("suite", type=Path, help="a checkout of openwdl/wdl, at version 1.1 or 1.2")
    parser.add_argument("--first", type=int, default=1, help="the number of the first to run")
    parser.add_argument("--last", type=int, help="and that of the last")
    parser.add_argument("--jobs", type=int, default=2, help="examples at once")
    options = parser.parse_args()
    if not (options.suite / "SPEC.md").is_file() or not (options.suite / "tests/data").is_dir():
        parser.error(f"{options.suite} has no SPEC.md and tests/data; name the checkout's folder")
    return options


def main():
    options = _options()
    with tempfile.TemporaryDirectory(prefix="wdl-spec-") as scratch:
        suite = Suite(options, Path(scratch))
        if not (chosen := suite.examples[options.first - 1 : options.last]):
            sys.exit(f"no example is chosen; they are numbered 1 to {len(suite.examples)}")
        print("not run, for want of the web or a GPU:", sum(e.needs_web_or_gpu for e in chosen))
        chosen = [example for example in chosen if not example.needs_web_or_gpu]
        command = "taskberth", "run", f"--cache={scratch}/cache", "--cache-behavior=always"
        ours = {label: suite.results(label, chosen, *command) for label in ("cold", "warm")}
        stock = suite.results("miniwdl", chosen, "miniwdl", "run")
        faults = [
            f"{example.name}, {label}: {got.outputs}, but miniwdl: {wanted.outputs}\n{got.log}"
            for label, results in ours.items()
            for example, got, wanted in zip(chosen, results, stock, strict=True)
            if _falls_short(got, wanted)
        ]
    return "\n".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main())

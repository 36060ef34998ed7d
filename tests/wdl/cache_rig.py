"""Runs WDL against a cache in this process, which is many times quicker than a command."""

import itertools
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import WDL
import WDL.runtime

from taskberth.runs.cache_outcomes import cache_outcomes
from taskberth.runs.record import find_record


@dataclass
class Ran:
    outputs: dict  # with each path replaced by `described` of it
    paths: dict  # the outputs as miniwdl gave them
    calls: dict  # what the cache did, by call
    folder: Path

    @property
    def outcomes(self):
        return {name: call.outcome for name, call in self.calls.items()}

    @property
    def only(self):
        (call,) = self.calls.values()
        return call


def described(path):
    """All that a later task could tell about a file or folder."""

    def holds(path):
        if path.is_dir():
            return {
                p.name: f"-> {p.readlink()}" if p.is_symlink() else holds(p) for p in path.iterdir()
            }
        return ("#!" if path.stat().st_mode & 0o100 else "") + path.read_text(errors="replace")

    name = re.sub("^tmp[a-z0-9_]{8}$", "written", Path(path).name)
    return {name: holds(Path(path))}


def use_host_cache(lab, behavior="always"):
    """Make the lab's runs use the host runtime and the cache `lab.root/cache`, and return that."""
    lab.env |= {
        "TASKBERTH_RUNTIME": "host",
        "TASKBERTH_ENVIRONMENT": str(lab.write("tools.lock", "tools 1")),
        "TASKBERTH_CACHE": str(lab.root / "cache"),
        "TASKBERTH_CACHE_BEHAVIOR": behavior,
        "TASKBERTH_MAX_CPUS": "4",
    }
    return lab.root / "cache"


class Runner:
    """As `miniwdl run` would, configured for taskberth's backend and cache."""

    def __init__(self, lab):
        self.lab, self.cache = lab, use_host_cache(lab)
        self._numbers = itertools.count()

    def __call__(self, source, inputs=None, *, env=None, cfg=None, file="main.wdl"):
        """`inputs` lack the workflow's name; `env` adds variables; `cfg` is miniwdl's."""
        document = WDL.load(str(self.lab.write(file, source)))
        target = document.workflow or document.tasks[0]
        given = WDL.values_from_json(inputs or {}, target.available_inputs)
        folder = self.lab.work / f"run{next(self._numbers)}"
        with mock.patch.dict(os.environ, self.lab.environment() | (env or {}), clear=True):
            loader = WDL.runtime.config.Loader(logging.getLogger("test"), [], cfg)
            loader.override(
                {
                    "scheduler": {"container_backend": "taskberth"},
                    "call_cache": {"backend": "taskberth", "get": True, "put": True},
                }
            )
            _, outputs = WDL.runtime.run(loader, target, given, run_dir=f"{folder}/.")
        calls = cache_outcomes(find_record(self.lab.state_dir(), "last"))
        paths = WDL.values_to_json(outputs)
        return Ran(_with_contents(paths, str(folder)), paths, {c.call: c for c in calls}, folder)


def _with_contents(value, folder):
    if isinstance(value, dict):
        return {_key(k, folder): _with_contents(v, folder) for k, v in value.items()}
    if isinstance(value, list):
        return [_with_contents(item, folder) for item in value]
    return described(value) if str(value).startswith(folder) else value


def _key(key, folder):
    return str(described(key)) if key.startswith(folder) else key

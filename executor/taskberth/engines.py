"""The workflow languages that are installed, found through the entry points `taskberth.engines`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Protocol
lazy from importlib.metadata import entry_points

from taskberth.errors import UsageError
from taskberth.settings import Settings
lazy from taskberth.preflight import Survey
lazy from taskberth.sources.bundles import find_entry


class Engine(Protocol):
    """Constructing one must be cheap, as every `run` and `check` constructs them all.

    `arguments` has `workflow`, `inputs`, `input_file` and the engine's own options. For a run it
    also has `dir`, `env` and `verbose`, and for a check `healthomics`.
    """

    suffixes: tuple[str, ...]

    def add_options(self, parser: ArgumentParser, running: bool) -> None: ...

    def survey(self, arguments: Namespace, settings: Settings) -> Survey:
        """What each reachable task asks for, and the gaps in the inputs."""

    def run(self, arguments: Namespace, settings: Settings) -> int:
        """Run the workflow, print its result, and return the exit code."""


def installed_engines() -> list[Engine]:
    return [found.load()() for found in entry_points(group="taskberth.engines")]


def choose_engine(arguments: Namespace, unpack_in: str) -> Engine:
    """Where `arguments.workflow` is a folder or zip, it becomes the main file in that."""
    workflow = arguments.workflow
    engines: Sequence[Engine] = arguments.engines
    if "://" not in workflow and not os.path.exists(workflow):
        raise UsageError(f"there is no file {workflow}; check the path")
    suffixes = tuple(suffix for engine in engines for suffix in engine.suffixes)
    arguments.workflow = workflow = find_entry(workflow, arguments.main, suffixes, unpack_in)
    for engine in engines:
        if workflow.lower().endswith(engine.suffixes):
            return engine
    raise UsageError(
        f"cannot tell the language of {workflow}; name a folder, a zip, or a file that ends in "
        f"{', '.join(suffixes)}"
    )

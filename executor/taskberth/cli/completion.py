"""taskberth completion, and the answers that its shell code asks for at each Tab."""

import contextlib
import os
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from typing import Any, get_args

from argcomplete import shell_integration
from argcomplete.completers import FilesCompleter
from argcomplete.finders import CompletionFinder

from taskberth.cli.main import COMMANDS, command_module
from taskberth.errors import TaskberthError
lazy from taskberth.cache import locations
lazy from taskberth.machine.machine import Machine
lazy from taskberth.profiles.accelerators import ANY_GPU, HEALTHOMICS_TYPES
lazy from taskberth.runs.record import list_records
lazy from taskberth.settings import RUNTIMES, CacheBehavior, Settings
lazy from taskberth.settings.values import SCHEDULERS

_RUNS_OFFERED = 50
_PATHS = ("FILE", "DIR", "PATH", "WORKFLOW", "COMMAND")  # as the help names such values


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])
    parser.epilog = (
        'Add `eval "$(taskberth completion bash)"` to ~/.bashrc, the like to ~/.zshrc after '
        "compinit, or `taskberth completion fish | source` to ~/.config/fish/config.fish."
    )


def main(arguments: Namespace) -> int:
    print(shell_integration.shellcode(["taskberth"], shell=arguments.shell))
    return 0


def answer() -> None:
    """Gives the shell its choices, and exits."""
    parser = ArgumentParser("taskberth")
    parser.add_argument("--version", action="store_true")
    commands = parser.add_subparsers(dest="subcommand")
    typed = os.environ.get("COMP_LINE", "").split()[1:2]
    for name, text in COMMANDS.items():
        command = commands.add_parser(name, help=text)
        if [name] == typed:  # loading the others would only keep the user waiting
            command_module(name).configure(command)
    CompletionFinder()(parser, always_complete_options=False, default_completer=_values)  # type: ignore[arg-type]


def _values(prefix: str, action: Action, parsed_args: Namespace, **others: Any) -> list[str]:
    if action.dest == "dir" or action.metavar in _PATHS:
        return list(FilesCompleter()(prefix))
    with contextlib.suppress(TaskberthError, OSError):
        if values := _VALUES.get(action.dest):
            return list(values(parsed_args))
    return []


def _behaviors(arguments: Namespace) -> Iterable[str]:
    return get_args(CacheBehavior)


def _gpu_types(arguments: Namespace) -> Iterable[str]:
    machine = Machine(Settings.load(arguments.config))
    here = {name for card in machine.cards for name in machine.serving.types(card)}
    return [ANY_GPU, *sorted(here.union(HEALTHOMICS_TYPES))]


def _runs(arguments: Namespace) -> Iterable[str]:
    paths = list_records(Settings.load(arguments.config).state_folder)
    return ["last", *(path.stem for path in paths[-_RUNS_OFFERED:])]


_VALUES: dict[str, Callable[[Namespace], Iterable[str]]] = {
    "runtime": lambda _: RUNTIMES,
    "scheduler": lambda _: SCHEDULERS,
    "cache_behavior": _behaviors,
    "behavior": _behaviors,
    "gpu": _gpu_types,
    "cache": lambda _: locations.names(),
    "run": _runs,
}

"""Options that several commands share."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence

from taskberth.errors import UsageError
from taskberth.settings import RUNTIMES, Settings
from taskberth.units import parse_bytes, parse_seconds

# By setting: the value's name in the help (None for a switch), and the help.
_FLAGS = {
    "runtime": ("NAME", f"{', '.join(RUNTIMES)} (default: the first engine that answers)"),
    "scheduler": ("NAME", "local, for this machine, or slurm (default: local)"),
    "max_wait": ("TIME", "cap each GPU profile's wait, as in 0s, 30s or 5m"),
    "priority": ("N", "larger goes first among this machine's runs (default: 0)"),
    "max_gpus": ("N", "hold at most this many cards at once"),
    "gpu_memory": ("SIZE", "share cards, booking this much of each; booked, not enforced"),
    "cache": ("CACHE", "a cache's name, or a folder (default: your own cache)"),
    "no_cache": (None, "neither read nor write the cache"),
    "cache_behavior": ("WHEN", "store results on-failure or always (default: the cache's own)"),
    "recheck": (None, "run cache hits again, and report those whose outputs differ"),
    "environment": ("FILE", "on the host, the file that stands for the tools in cache keys"),
}
PLACEMENT = ("scheduler", "max_wait", "max_gpus", "gpu_memory")
RUNNING = tuple(_FLAGS)


def add_settings(parser: ArgumentParser, names: Sequence[str] = ()) -> None:
    group = parser.add_argument_group("settings")
    for name in names:
        flag, (value, text) = "--" + name.replace("_", "-"), _FLAGS[name]
        if value:
            group.add_argument(flag, metavar=value, help=text)
        else:
            group.add_argument(flag, action="store_const", const=True, help=text)
    group.add_argument("--config", metavar="FILE", help="a TOML file of settings")


def load_settings(arguments: Namespace) -> Settings:
    return Settings.load(
        arguments.config, **{name: getattr(arguments, name, None) for name in _FLAGS}
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead")


def add_actions(parser: ArgumentParser) -> Callable[..., ArgumentParser]:
    """For a command like `cache list`. Returns the function that adds each action."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(
        name: str, handler: Callable[[Namespace], object], text: str, settings: Sequence[str] = ()
    ) -> ArgumentParser:
        sub = actions.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        add_json(sub)
        add_settings(sub, settings)
        return sub

    return action


def add_run(parser: ArgumentParser) -> None:
    text = "a run's id, a part of one, a record's path, or `last` (the default)"
    parser.add_argument("run", metavar="RUN", nargs="?", help=text)


def typed[Value](parse: Callable[[str], Value], example: str = "") -> Callable[[str], Value]:
    """For argparse, which would hide the parser's message. With an example, a unit is required."""

    def read(text: str) -> Value:
        try:
            value = parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None
        if example and value and not text.strip()[-1].isalpha():
            raise ArgumentTypeError(f"{text!r} has no unit; write it like {example}")
        return value

    return read


# A bare `30` is surely not thirty seconds or bytes, and would have nearly everything pruned.
age, size = typed(parse_seconds, "30d"), typed(parse_bytes, "50GiB")


def add_env(parser: ArgumentParser) -> None:
    text = "set a variable, or with no value pass yours on; may be repeated"
    parser.add_argument(
        "-e", "--env", metavar="NAME[=VALUE]", action="append", default=[], help=text
    )


def read_env(items: Sequence[str]) -> dict[str, str]:
    env = {}
    for name, equals, value in (item.partition("=") for item in items):
        if not name or not (equals or name in os.environ):
            raise UsageError(f"--env {name}: that variable is not set; write NAME=VALUE")
        env[name] = value if equals else os.environ[name]
    return env


def add_workflow(parser: ArgumentParser) -> None:
    parser.add_argument("workflow", metavar="WORKFLOW", help="its main file, or a folder or zip")
    parser.add_argument("--main", metavar="FILE", help="in a folder or zip, the file to run")
    parser.add_argument("inputs", metavar="NAME=VALUE", nargs="*", default=[], help="an input")
    parser.add_argument("-i", "--input", dest="input_file", metavar="FILE", help="JSON or YAML")

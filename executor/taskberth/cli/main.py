"""Finds the subcommand, and loads only that one, so that each starts quickly."""

import gc
import io
import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from importlib import import_module
from types import ModuleType
lazy from importlib.metadata import version

from taskberth.errors import TaskberthError, did_you_mean
lazy from taskberth.runs.wording import printable

# Each has a module here, with `configure(parser)` and `main(arguments) -> exit code`.
COMMANDS = {
    "run": "Run a workflow",
    "check": "Apply every rule to a workflow, and say where each task would land",
    "exec": "Run one command on reserved GPUs",
    "gpus": "List the cards, and the types that they serve",
    "status": "Show who holds and who waits",
    "doctor": "Check the set-up, and say how to mend it",
    "cache": "Create, inspect and prune call caches",
    "runs": "List, show and prune past runs",
    "report": "Show where a run's time and GPUs went, and what to ask for next time",
    "completion": "Print the code that makes a shell complete these commands",
}
FAILED = 2
_INTERRUPTED, _BROKEN_PIPE = 130, 141
_OBJECTS_PER_COLLECTION = 200_000  # so that loading an engine sets off none


def main() -> int:
    _open_closed_streams()
    # Names are recorded as UTF-8, which the locale's own encoding may be unable to show.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        code = _dispatch(sys.argv[1:])
        sys.stdout.flush()
        return code
    except TaskberthError as error:
        return report(error, FAILED)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return _BROKEN_PIPE
    except OSError as error:  # such as a full disk under standard output
        _drop_output()
        return report(error, FAILED)
    finally:
        gc.freeze()  # the interpreter's last collections would add a quarter to a short command


def report(error: Exception, code: int) -> int:
    print("taskberth:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
    return code


def _open_closed_streams() -> None:
    """Or the next file opened, such as the ledger's, would become one of them."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        name, mode = (("stdin", "r"), ("stdout", "w"), ("stderr", "w"))[descriptor]
        setattr(sys, name, os.fdopen(descriptor, mode, errors="replace", closefd=False))
    os.close(descriptor)


def _drop_output() -> None:
    """Or the flush at exit fails again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def command_module(name: str) -> ModuleType:
    return import_module(f"taskberth.cli.{name}")


def _dispatch(words: list[str]) -> int:
    if not words and "_ARGCOMPLETE" in os.environ:
        command_module("completion").answer()
    if not words or words[0] not in COMMANDS:
        return _top_level(words)
    name = words[0]
    command = command_module(name)
    parser = ArgumentParser(f"taskberth {name}", description=COMMANDS[name], allow_abbrev=False)
    command.configure(parser)
    # For a workflow, `name=value` words may stand on either side of the options.
    parse = parser.parse_intermixed_args if name in ("run", "check") else parser.parse_args
    code: int = command.main(parse(words[1:]))
    return code


def _top_level(words: list[str]) -> int:
    parser = ArgumentParser(
        "taskberth",
        usage="taskberth COMMAND [options]",
        description="Run workflow tasks on your own GPUs, with fallback and a call cache.\n\n"
        + "\n".join(f"  {name:12}{text}" for name, text in COMMANDS.items()),
        epilog="`taskberth COMMAND --help` lists a command's options.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    if words and not words[0].startswith("-"):
        parser.error(f"there is no command {words[0]!r}{did_you_mean(words[0], COMMANDS)}")
    if parser.parse_args(words).version:
        print("taskberth", version("taskberth"))
        return 0
    parser.print_help(sys.stderr)
    return FAILED

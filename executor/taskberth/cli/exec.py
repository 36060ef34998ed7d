"""taskberth exec"""

import contextlib
import os
import signal
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from typing import Any, NoReturn

from taskberth.cli import options
from taskberth.cli.main import report
from taskberth.command import Command, run_command
from taskberth.errors import NoProfileAvailable, TaskberthError
from taskberth.reservation import Request
from taskberth.runs.progress import BriefProgress, PlainProgress

NO_PROFILE = os.EX_TEMPFAIL
OWN_FAILURE = 125  # as with `env`, `timeout` and `docker run`


def configure(parser: ArgumentParser) -> None:
    parser.usage = "taskberth exec [options] -- COMMAND..."
    parser.epilog = (
        f"The exit code is the command's, {NO_PROFILE} if no profile was available, or "
        f"{OWN_FAILURE} if taskberth itself failed."
    )

    def refuse(message: str) -> NoReturn:  # argparse's own 2 could be taken for the command's
        parser.print_usage(sys.stderr)
        parser.exit(OWN_FAILURE, f"{parser.prog}: error: {message}\n")

    parser.error = refuse  # type: ignore[method-assign]
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add(
        "--gpu",
        metavar="TYPE[:N]",
        **many,
        help="a GPU profile; repeat in order. TYPE may be `any`",
    )
    add("--or-cpu", action="store_true", help="fall back to running with no GPU")
    add(
        "--wait",
        metavar="TIME",
        help="for each GPU profile (default: 20m with a fallback, else no limit)",
    )
    add("--cpus", metavar="N", type=int, default=1, help="cores to book (default: 1)")
    add("--memory", metavar="SIZE", help="memory to book, and its limit (default: 1GiB, no limit)")
    add("--image", help="run in this image, with the current folder mounted")
    add("--image-user", action="store_true", help="run as the image's user, not as you")
    add("--input", metavar="PATH", **many, help="a file or folder that it reads; may be repeated")
    add("--output", metavar="PATH", **many, help="one that it writes; with any, the cache is used")
    add("-v", "--verbose", action="store_true", help="say where it runs, even with no wait")
    options.add_env(parser)
    options.add_settings(parser, options.RUNNING)
    add("command", metavar="COMMAND", nargs=REMAINDER)


def main(arguments: Namespace) -> int:
    argv = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    request = Request(
        gpus=arguments.gpu,
        or_cpu=arguments.or_cpu,
        cpus=arguments.cpus,
        memory=arguments.memory,
        wait=arguments.wait,
    )
    try:
        command = Command(
            argv,
            request,
            image=arguments.image,
            env=options.read_env(arguments.env),
            inputs=arguments.input,
            outputs=arguments.output,
            as_image_user=arguments.image_user,
        )
        result = run_command(
            command,
            settings=options.load_settings(arguments),
            listener=PlainProgress() if arguments.verbose else BriefProgress(),
            forward_signals=True,
        )
    except NoProfileAvailable as error:
        return report(error, NO_PROFILE)
    except (TaskberthError, OSError) as error:
        return report(error, getattr(error, "exit_code", OWN_FAILURE))
    if result.interrupted and result.exit_code == 128 + signal.SIGINT and _started_by_a_shell():
        # A shell abandons its loop or script at Ctrl-C only if the command dies of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return result.exit_code


def _started_by_a_shell() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.getsid(0) != os.getpid() and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False

"""`taskberth run` and `taskberth check`: the user's own `nextflow`, with the plugin loaded."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

import msgspec

from taskberth.plugin_api import Settings, Survey, UsageError, user_folder
from taskberth_nextflow.choices import VERBOSE, Choices
from taskberth_nextflow.config import config_text
from taskberth_nextflow.messages import Begin
from taskberth_nextflow.resources import task_requests

_NO_REPORTS = "".join(
    f"{name}.enabled = false\n" for name in ("trace", "report", "timeline", "dag")
)


def become_nextflow(arguments: Namespace, settings: Settings) -> NoReturn:
    """Signals, the terminal and the exit code are then Nextflow's own."""
    command = [_nextflow(), "-quiet", *_run_words(arguments), "-c", _kept_config()]
    if arguments.dir:
        command += ["-work-dir", os.path.abspath(arguments.dir)]
    env = Choices(settings, arguments.env).as_variables()
    env |= {VERBOSE: "1"} if arguments.verbose else {}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as it was before Python started
    try:
        os.execve(command[0], command, {**os.environ, **env})
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def preview(arguments: Namespace, settings: Settings) -> Survey:
    """Nextflow puts the workflow together, and runs no task."""
    with tempfile.TemporaryDirectory(prefix="taskberth-") as scratch:
        config, described = Path(scratch, "taskberth.config"), Path(scratch, "processes.json")
        config.write_text(config_text() + _NO_REPORTS)
        command = [_nextflow(), "-quiet", "-log", f"{scratch}/log", *_run_words(arguments)]
        command += ["-c", str(config), "-preview", "-work-dir", f"{scratch}/work"]
        env = Choices(settings, describe_to=str(described)).as_variables()
        # In the history, this would be the run that a later -resume takes up.
        env |= {"NXF_IGNORE_RESUME_HISTORY": "true", "NXF_CACHE_DIR": f"{scratch}/cache"}
        if subprocess.run(command, env={**os.environ, **env}, stdout=sys.stderr).returncode:
            raise UsageError(f"cannot check {arguments.workflow}; mend the error above")
        if not described.exists():  # no process has this executor
            return Survey([])
        processes = msgspec.json.decode(described.read_bytes(), type=Begin).processes
    return Survey(task_requests(processes, settings.local_types, arguments.healthomics))


def _nextflow() -> str:
    if found := shutil.which("nextflow"):
        return found
    raise UsageError("there is no `nextflow` on PATH; install Nextflow 23.10 or later, and Java")


def _run_words(arguments: Namespace) -> list[str]:
    # An absolute path is never taken for the name of a repository.
    words = ["run", os.path.abspath(arguments.workflow), "-ansi-log", "false"]
    try:
        words += (word for options in arguments.nextflow for word in shlex.split(options))
    except ValueError as error:
        raise UsageError(f"--nextflow: {error}") from None
    if arguments.input_file:
        if not os.path.isfile(arguments.input_file):
            raise UsageError(f"there is no file {arguments.input_file}; check the path after -i")
        words += ["-params-file", os.path.abspath(arguments.input_file)]
    for assignment in arguments.inputs:
        if not re.match(r"\w[\w.-]*=", assignment):
            raise UsageError(f"{assignment} is not NAME=VALUE; a file of parameters goes after -i")
        words.append(f"--{assignment}")
    return words


def _kept_config() -> str:
    """One for each installation. It stays, as no taskberth will be there to delete it."""
    name = re.sub(r"\W+", "-", sys.prefix).strip("-")[-200:]
    path = user_folder("cache") / "nextflow" / f"{name}.config"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(config_text())
        os.replace(draft.name, path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Set XDG_CACHE_HOME") from None
    return str(path)

"""`taskberth run` and `taskberth check`: the user's own `nextflow`, with the plugin loaded."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from taskberth.plugin_api import (
    Settings,
    Survey,
    UsageError,
    errors_in,
    new_run_id,
    user_folder,
)
from taskberth_nextflow import preview
from taskberth_nextflow.choices import VERBOSE, Choices
from taskberth_nextflow.config import config_text
from taskberth_nextflow.parameters import read_given

_NO_REPORTS = "".join(
    f"{name}.enabled = false\n" for name in ("trace", "report", "timeline", "dag")
)


def become_nextflow(arguments: Namespace, settings: Settings) -> NoReturn:
    """Signals, the terminal and the exit code are then Nextflow's own."""
    values, given = read_given(arguments, settings)
    command = [_nextflow(), "-quiet", *_run_words(arguments), "-c", _kept_config()]
    if values:
        command += ["-params-file", _inherited_file(values)]
    if arguments.dir:
        command += ["-work-dir", os.path.abspath(f"{arguments.dir}/work")]
    env = Choices(settings, new_run_id(), arguments.env, given, arguments.dir).as_variables()
    env |= {VERBOSE: "1"} if arguments.verbose else {}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as it was before Python started
    try:
        os.execve(command[0], command, {**os.environ, **env})
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def survey(arguments: Namespace, settings: Settings) -> Survey:
    values, given = read_given(arguments, settings)
    with tempfile.TemporaryDirectory(prefix="taskberth-") as scratch:
        config, params = Path(scratch, "taskberth.config"), Path(scratch, "params.json")
        config.write_text(config_text() + _NO_REPORTS)
        params.write_text(json.dumps(values))
        command = [_nextflow(), "-quiet", "-log", f"{scratch}/log", *_run_words(arguments)]
        command += ["-c", str(config), "-preview", "-work-dir", f"{scratch}/work"]
        command += ["-params-file", str(params)] if values else []
        env = Choices(settings, new_run_id(), preview_in=scratch).as_variables()
        # In the history, this would be the run that a later -resume takes up.
        command += [] if "-name" in command else ["-name", "check"]
        env |= {"NXF_IGNORE_RESUME_HISTORY": "true", "NXF_CACHE_DIR": f"{scratch}/cache"}
        code = subprocess.run(command, env={**os.environ, **env}, stdout=sys.stderr).returncode
        # A script that stops may well have stopped for want of a parameter.
        needs_all = bool(code or arguments.input_file)
        found = preview.judge(scratch, given, settings, needs_all, arguments.healthomics)
    if code and not errors_in(found.findings):
        raise UsageError(f"cannot check {arguments.workflow}; mend the error above")
    return found


def _nextflow() -> str:
    if found := shutil.which("nextflow"):
        return found
    raise UsageError("there is no `nextflow` on PATH; install Nextflow 25.10 or later, and Java")


def _run_words(arguments: Namespace) -> list[str]:
    # An absolute path is never taken for the name of a repository.
    words = ["run", os.path.abspath(arguments.workflow), "-ansi-log", "false"]
    try:
        words += (word for options in arguments.nextflow for word in shlex.split(options))
    except ValueError as error:
        raise UsageError(f"--nextflow: {error}") from None
    if "-params-file" in words:
        raise UsageError("--nextflow cannot take -params-file; give that file with -i")
    return words + [f"--{assignment}" for assignment in arguments.inputs]


def _kept_config() -> str:
    """One for each installation."""
    name = re.sub(r"\W+", "-", sys.prefix).strip("-")[-200:]
    return _keep(f"{name}.config", lambda draft: draft.write_text(config_text()))


def _inherited_file(values: dict[str, Any]) -> str:
    """Unnamed, so it goes with Nextflow. That wants a name that ends in .json, hence the link."""
    try:
        with tempfile.TemporaryFile("w") as file:
            json.dump(values, file)
            os.set_inheritable(descriptor := os.dup(file.fileno()), True)
    except OSError as error:
        raise UsageError(f"cannot write the parameters: {error.strerror}. Set TMPDIR") from None
    target = f"/proc/self/fd/{descriptor}"
    return _keep(f"params-{descriptor}.json", lambda draft: draft.symlink_to(target))


def _keep(name: str, make: Callable[[Path], object]) -> str:
    """It stays, as no taskberth will be there to delete it. Other runs may be reading it."""
    path = user_folder("cache") / "nextflow" / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        make(draft := path.with_name(os.urandom(8).hex()))
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Set XDG_CACHE_HOME") from None
    return str(path)

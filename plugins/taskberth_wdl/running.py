"""`taskberth run` for WDL: miniwdl's runner, with taskberth's progress and errors."""

import configparser
import contextlib
import functools
import json
import logging
import os
import sys
import traceback
from argparse import Namespace
from typing import Any

import WDL
import WDL.runtime
from WDL.runtime import CommandFailed, RunFailed, Terminated
from WDL.runtime.config import Loader

from taskberth.plugin_api import (
    PlainProgress,
    Settings,
    UsageError,
    last_lines,
    printable,
    progress_for_stderr,
)
from taskberth_wdl import miniwdl_private, wdl_run
from taskberth_wdl.checking import refuse_gaps
from taskberth_wdl.container import TaskberthContainer
from taskberth_wdl.hooks import BACKEND
from taskberth_wdl.inputs import load_inputs
from taskberth_wdl.loading import load_document
from taskberth_wdl.miniwdl_private.shortcuts import take_process_wide_shortcuts

_FAILED, _CANCELLED = 2, 130


def run_workflow(arguments: Namespace, settings: Settings) -> int:
    """The exit code is a failed task's own, as with miniwdl."""
    take_process_wide_shortcuts(BACKEND, TaskberthContainer)
    cfg = _configuration(arguments)
    _set_up_logging(cfg, arguments.verbose)
    document = load_document(arguments, settings)
    target, inputs, given = load_inputs(document, arguments, cfg, settings, running=True)
    refuse_gaps(target, inputs, given, settings)
    listener = PlainProgress() if arguments.verbose else progress_for_stderr()
    wdl_run.chosen[cfg] = wdl_run.Chosen(settings, listener, arguments.env, given.findings)
    run_dir = None
    try:
        run_dir, outputs = WDL.runtime.run(cfg, target, inputs, run_dir=arguments.dir)
    except RunFailed as failure:
        run_dir = failure.run_dir
        return _report(failure)
    except OSError as error:
        where = error.filename or arguments.dir or "the run's folder"
        raise UsageError(f"cannot use {where}: {error.strerror}. Choose another --dir") from None
    finally:
        if run_dir:
            with contextlib.suppress(OSError, UnicodeError):  # it writes in the locale's encoding
                WDL.copy_source(document, os.path.join(run_dir, "wdl"))
    result = {"dir": run_dir, "outputs": WDL.values_to_json(outputs, namespace=target.name)}
    print(json.dumps(result, indent=2, sort_keys=True))
    return 0


def _configuration(arguments: Namespace) -> Loader:
    if arguments.cfg and not os.path.isfile(arguments.cfg):
        raise UsageError(f"--cfg: there is no file {arguments.cfg}")
    overrides: dict[str, dict[str, Any]] = {
        "scheduler": {"container_backend": BACKEND},
        # miniwdl would make its own cache's folder, though nothing is put there.
        "call_cache": {"backend": BACKEND, "get": True, "put": True, "dir": "/"},
        "file_io": {"copy_input_files": True} if arguments.copy_input_files else {},
        "task_runtime": {"as_user": True} if arguments.as_me else {},
    }
    files = [arguments.cfg] if arguments.cfg else None
    try:
        return _RememberingLoader(logging.getLogger("miniwdl-run"), files, overrides)
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read miniwdl's configuration: {error}") from None


class _RememberingLoader(Loader):
    """miniwdl looks up a dozen options for each task, through three parsers each time."""

    def __init__(self, *arguments: Any) -> None:
        self._remembered = functools.cache(super().get)
        super().__init__(*arguments)

    def get(self, section: str, key: str, default: str | None = None) -> str:
        return self._remembered(section, key, default)

    def override(self, options: dict[str, dict[str, Any]]) -> None:
        super().override(options)
        self._remembered.cache_clear()


class _Warnings(logging.Handler):
    """Gives miniwdl's warnings to the run, which shows each once. Errors are told at the end."""

    def __init__(self, cfg: Loader) -> None:
        super().__init__(logging.WARNING)
        self._cfg = cfg

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and (current := wdl_run.open_runs.get(self._cfg)):
            text = record.getMessage()
            current.run.warn(f"miniwdl: {text[:300]}{'…' * (len(text) > 300)}")


def _set_up_logging(cfg: Loader, verbose: bool) -> None:
    logging.raiseExceptions = False  # as when a task's log is on a full disk
    if verbose:
        logging.basicConfig(
            level=miniwdl_private.VERBOSE_LEVEL, format=miniwdl_private.LOGGING_FORMAT
        )
    else:
        logging.basicConfig(level=miniwdl_private.NOTICE_LEVEL, handlers=[_Warnings(cfg)])


def _report(failure: RunFailed) -> int:
    cause: BaseException = failure
    while isinstance(cause, RunFailed) and cause.__cause__:
        failure, cause = cause, cause.__cause__
    if isinstance(cause, Terminated):
        return _CANCELLED
    if not isinstance(cause, WDL.Error.RuntimeError | OSError):
        traceback.print_exception(cause)  # a bug, here or in miniwdl
    pos = getattr(cause, "pos", None)
    where = f"{pos.uri}:{pos.line}: " if pos else ""
    lines = f"taskberth: {failure.run_id.removeprefix('call-')} failed:\n{where}{cause}".split("\n")
    if isinstance(cause, CommandFailed) and (tail := last_lines(cause.stderr_file)):
        lines += [f"The end of {cause.stderr_file}:", *(f"  {line}" for line in tail)]
    lines.append(f"Its folder is {failure.run_dir}")
    print(*(printable(line.expandtabs()) for line in lines), sep="\n", file=sys.stderr)
    return (cause.exit_status or _FAILED) if isinstance(cause, CommandFailed) else _FAILED

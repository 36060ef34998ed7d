"""`taskberth run` and `taskberth check` for CWL, with taskberth's folders, progress and errors."""

import contextlib
import io
import itertools
import logging
import os
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from cwltool.argparser import arg_parser
from cwltool.context import RuntimeContext
from cwltool.executors import JobExecutor
from cwltool.process import Process, shortname

from taskberth.plugin_api import (
    PlainProgress,
    Settings,
    TaskberthError,
    TaskRequest,
    UsageError,
    printable,
    progress_for_stderr,
)
from taskberth_cwl import names
from taskberth_cwl.assignments import read_assignments
from taskberth_cwl.cwltool_private import check_inputs
from taskberth_cwl.documents import requirement
from taskberth_cwl.invocation import invoke_cwltool
from taskberth_cwl.job_executor import Options, TaskberthExecutor
from taskberth_cwl.reachable import name_of, task_requests

_Result = tuple[Any, str]  # the output object, and cwltool's word for how it ended
_Action = Callable[[Process, Any, RuntimeContext], _Result]


def run_workflow(arguments: Namespace, settings: Settings) -> int:
    """The exit code is cwltool's."""

    def run(target: Process, inputs: Any, context: RuntimeContext) -> _Result:
        folder = _make_run_folder(arguments.dir, name_of(target))
        # Beside the outputs, so that those are renamed into place and not copied.
        context.tmpdir_prefix = context.tmp_outdir_prefix = f"{folder}/work-"
        context.outdir = f"{folder}/out"
        listener = PlainProgress() if arguments.verbose else progress_for_stderr()
        executor = TaskberthExecutor(Options(settings, listener, arguments.env))
        try:
            return executor(target, inputs, context)
        finally:
            if folder != os.path.abspath(arguments.dir or "."):
                with contextlib.suppress(OSError):  # unless it holds something
                    os.rmdir(folder)

    return _load_and(run, arguments, arguments.verbose)


def check_requests(arguments: Namespace, settings: Settings) -> Sequence[TaskRequest]:
    requests: list[TaskRequest] = []

    def check(target: Process, inputs: Any, context: RuntimeContext) -> _Result:
        if arguments.input_file or arguments.inputs:
            with tempfile.TemporaryDirectory() as scratch:
                context.toplevel, context.tmpdir_prefix = True, f"{scratch}/"
                context.outdir = scratch
                check_inputs(target, inputs, context)
        requests.extend(task_requests(target, settings.local_types, arguments.healthomics))
        return None, "success"

    if _load_and(check, arguments, verbose=False):
        raise UsageError(f"cannot check {arguments.workflow}; mend the error above")
    return requests


def _load_and(action: _Action, arguments: Namespace, verbose: bool) -> int:
    if arguments.input_file not in (None, "-") and not os.path.isfile(arguments.input_file):
        raise UsageError(f"there is no file {arguments.input_file}; check the path after -i")
    flags = arg_parser().parse_args([] if verbose else ["--quiet"])
    flags.workflow, flags.enable_color = arguments.workflow, False
    flags.relax_path_checks = getattr(arguments, "relax_path_checks", False)
    flags.job_order = [arguments.input_file or "-"]
    if arguments.input_file not in (None, "-"):
        flags.job_order = [os.path.abspath(arguments.input_file)]
    stdin = sys.stdin if arguments.input_file == "-" else io.StringIO("{}")
    executor = _WithAssignments(action, arguments.inputs)
    code = invoke_cwltool(flags, executor, _ToStderr(), stdin)
    if executor.error:
        raise executor.error
    return code


class _WithAssignments(JobExecutor):
    """NAME=VALUE can be read only once cwltool has loaded the document."""

    def __init__(self, action: _Action, assignments: Sequence[str]) -> None:
        super().__init__()
        self._action, self._assignments = action, assignments
        self.error: TaskberthError | None = None  # cwltool would call it unhandled

    def run_jobs(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError

    def execute(
        self,
        process: Process,
        job_order_object: Any,
        runtime_context: RuntimeContext,
        logger: logging.Logger | None = None,
    ) -> _Result:
        try:
            assigned = read_assignments(self._assignments, process)
            if runtime_context.secret_store:
                secrets = requirement(process, names.SECRETS).get("secrets", ())
                runtime_context.secret_store.store(list(map(shortname, secrets)), assigned)
            return self._action(process, {**job_order_object, **assigned}, runtime_context)
        except TaskberthError as error:
            self.error = error
            raise SystemExit from None


class _ToStderr(logging.Handler):
    """To the stream of the moment, which the live display replaces while it is up."""

    def emit(self, record: logging.LogRecord) -> None:
        # `taskberth run` has no --debug.
        text = self.format(record).replace(", try again with --debug for more information", "")
        with contextlib.suppress(OSError):
            print(
                *(printable(line.expandtabs()) for line in text.split("\n")),
                sep="\n",
                file=sys.stderr,
            )


def _make_run_folder(parent: str | None, name: str) -> str:
    """Named as miniwdl names its own. DIR/. stands for DIR itself."""
    try:
        folder = os.path.abspath(parent or ".")
        os.makedirs(folder, exist_ok=True)
        if parent and parent.endswith(("/.", "/./")):
            return folder
        stem = f"{folder}/{time.strftime('%Y%m%d_%H%M%S')}_{name}"
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder := f"{stem}_{number}" if number > 1 else stem)
                break
        return folder
    except OSError as error:
        raise UsageError(f"cannot use {folder}: {error.strerror}. Choose another --dir") from None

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
from collections.abc import Callable
from functools import partial
from typing import Any

from cwltool.argparser import arg_parser
from cwltool.context import RuntimeContext
from cwltool.errors import WorkflowException
from cwltool.executors import JobExecutor
from cwltool.process import Process, shortname

from taskberth.plugin_api import (
    Inputs,
    PlainProgress,
    Settings,
    Survey,
    TaskberthError,
    UsageError,
    errors_in,
    open_machine,
    printable,
    progress_for_stderr,
    refuse_if_hopeless,
)
from taskberth_cwl import names
from taskberth_cwl.cwltool_private import bind_inputs
from taskberth_cwl.documents import files_in, is_local, requirement
from taskberth_cwl.inputs import complete_inputs
from taskberth_cwl.invocation import invoke_cwltool
from taskberth_cwl.job_executor import Options, TaskberthExecutor
from taskberth_cwl.reachable import name_of, task_requests

# In place of pages, which most real workflows get.
_CHECKER_SUMMARY = (
    "note: cwltool doubts the types of some links between steps; "
    "`taskberth-cwl --validate` lists them"
)

_Result = tuple[Any, str]  # the output object, and cwltool's word for how it ended
_Action = Callable[[Process, Inputs, RuntimeContext], _Result]


def run_workflow(arguments: Namespace, settings: Settings) -> int:
    """The exit code is cwltool's."""

    def run(target: Process, given: Inputs, context: RuntimeContext) -> _Result:
        if errors_in(given.findings):  # told with all else that is wrong
            requests = task_requests(target, given.values, settings.local_types)
            refuse_if_hopeless(requests, open_machine(settings), given.findings)
        folder = _make_run_folder(arguments.dir, name_of(target))
        # Beside the outputs, so that those are renamed into place and not copied.
        context.tmpdir_prefix = context.tmp_outdir_prefix = f"{folder}/work-"
        context.outdir = f"{folder}/out"
        listener = PlainProgress() if arguments.verbose else progress_for_stderr()
        executor = TaskberthExecutor(Options(settings, listener, arguments.env, given.findings))
        try:
            return executor(target, given.values, context)
        finally:
            if folder != os.path.abspath(arguments.dir or "."):
                with contextlib.suppress(OSError):  # unless it holds something
                    os.rmdir(folder)

    return _load_and(run, arguments, settings, running=True)


def survey(arguments: Namespace, settings: Settings) -> Survey:
    surveys = []

    def check(target: Process, given: Inputs, context: RuntimeContext) -> _Result:
        if all(finding.severity == "warning" for finding in given.findings):
            _check_secondary_files(target, given, context)
        tasks = task_requests(target, given.values, settings.local_types, arguments.healthomics)
        surveys.append(Survey(tasks, given.findings, given.uris))
        return None, "success"

    if _load_and(check, arguments, settings, running=False):
        raise UsageError(f"cannot check {arguments.workflow}; mend the error above")
    return surveys[0]


def _check_secondary_files(target: Process, given: Inputs, context: RuntimeContext) -> None:
    """Only where all inputs are local, as a check downloads nothing."""
    if all(map(is_local, files_in(given.values))):
        with tempfile.TemporaryDirectory() as scratch:
            context.toplevel, context.tmpdir_prefix, context.outdir = True, f"{scratch}/", scratch
            try:
                bind_inputs(target, given.values, context)
            except WorkflowException as error:
                given.note_gap(" ".join(str(error).split()), "Mend the input")


def _load_and(action: _Action, arguments: Namespace, settings: Settings, running: bool) -> int:
    verbose = running and arguments.verbose
    if arguments.input_file not in (None, "-") and not os.path.isfile(arguments.input_file):
        raise UsageError(f"there is no file {arguments.input_file}; check the path after -i")
    flags = arg_parser().parse_args([] if verbose else ["--quiet"])
    flags.workflow, flags.enable_color = arguments.workflow, False
    flags.relax_path_checks = getattr(arguments, "relax_path_checks", False)
    flags.job_order = [arguments.input_file or "-"]
    if arguments.input_file not in (None, "-"):
        flags.job_order = [os.path.abspath(arguments.input_file)]
    stdin = sys.stdin if arguments.input_file == "-" else io.StringIO("{}")
    executor = _WithInputs(
        action, partial(complete_inputs, arguments=arguments, settings=settings, running=running)
    )
    result = io.StringIO()  # cwltool ends it with no newline, and then logs
    code = invoke_cwltool(flags, executor, _ToStderr(verbose), stdin, result)
    if result.getvalue():
        print(result.getvalue().rstrip())
    if executor.error:
        raise executor.error
    return code


class _WithInputs(JobExecutor):
    """The inputs can be completed only once cwltool has loaded the document."""

    def __init__(self, action: _Action, complete: Callable[[Process, Any], Inputs]) -> None:
        super().__init__()
        self._action, self._complete = action, complete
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
            given = self._complete(process, job_order_object)
            if runtime_context.secret_store:
                secrets = requirement(process, names.SECRETS).get("secrets", ())
                runtime_context.secret_store.store(list(map(shortname, secrets)), given.values)
            return self._action(process, given, runtime_context)
        except TaskberthError as error:
            self.error = error
            raise SystemExit from None


class _ToStderr(logging.Handler):
    """To the stream of the moment, which the live display replaces while it is up."""

    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self._verbose, self._has_summarized = verbose, False

    def emit(self, record: logging.LogRecord) -> None:
        # `taskberth run` has no --debug.
        text = self.format(record).replace(", try again with --debug for more information", "")
        if record.getMessage().startswith("Workflow checker warning") and not self._verbose:
            if self._has_summarized:
                return
            self._has_summarized, text = True, _CHECKER_SUMMARY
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

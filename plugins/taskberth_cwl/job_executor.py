"""cwltool's job executor: it steps the workflow, and hands each tool's job to a thread."""

import contextlib
import logging
import queue
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import msgspec
from cwltool.context import RuntimeContext
from cwltool.errors import UnsupportedRequirement, WorkflowException
from cwltool.executors import JobExecutor, SingleJobExecutor
from cwltool.process import Process, cleanIntermediate
from cwltool.workflow import Workflow
from schema_salad.exceptions import ValidationException

from taskberth.plugin_api import (
    Cancelled,
    Listener,
    Run,
    Settings,
    TaskberthError,
    TaskQueue,
    refuse_if_hopeless,
)
from taskberth_cwl.calls import CwlCall, JobFailed, Names, NoContainer
from taskberth_cwl.documents import Document
from taskberth_cwl.reachable import name_of, task_requests
from taskberth_cwl.tool import PendingJob

_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_JOB_ERRORS = (JobFailed, TaskberthError, OSError, ValidationException, WorkflowException)


class Options(NamedTuple):
    settings: Settings
    listener: Listener
    env: Mapping[str, str] = {}  # for every job
    most_jobs: int = 0  # at once; 0 leaves that to the ledger


class TaskberthExecutor(JobExecutor):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options

    def run_jobs(
        self,
        process: Process,
        job_order_object: Any,
        logger: logging.Logger,
        runtime_context: RuntimeContext,
    ) -> None:
        if runtime_context.validate_only:
            SingleJobExecutor().run_jobs(process, job_order_object, logger, runtime_context)
            cleanIntermediate(self.output_dirs)
            return
        signals: list[int] = []
        try:
            self._run(process, job_order_object, logger, runtime_context, signals)
        except BaseException as error:
            if runtime_context.rm_tmpdir and not signals:
                cleanIntermediate(self.output_dirs)
            if isinstance(error, TaskberthError):
                logger.error("%s", error)
                raise SystemExit(1) from None
            raise
        if signals:  # the finished jobs' folders stay, for the next run to take into the cache
            raise SystemExit(128 + signals[0])

    def _run(
        self,
        process: Process,
        inputs: Any,
        logger: logging.Logger,
        context: RuntimeContext,
        signals: list[int],
    ) -> None:
        """The run closes here, as its cache needs the files that cwltool then moves or deletes."""
        settings, listener = self._options.settings, self._options.listener
        if settings.cache_hardlinks and _any_updates_in_place(process):
            settings = msgspec.structs.replace(settings, cache_hardlinks=False)
        run = Run(name_of(process), settings, listener, many_calls=isinstance(process, Workflow))
        with _cancelling_on_signal(run, signals):
            try:
                requests = task_requests(process, settings.local_types)
                for warning in refuse_if_hopeless(requests, run.machine):
                    run.warn(warning.unlabelled)
                jobs = process.job(inputs, self.output_callback, context)
                stepper = _Stepper(run, self._options, context, logger, self.output_dirs)
                stepper.step_through(jobs, lambda: self.final_status not in ([], ["success"]))
            finally:
                run.close("succeeded" if self.final_status == ["success"] else "failed")


class _Ended(NamedTuple):
    pending: PendingJob
    called: Names
    result: "Future[Document]"


class _Stepper:
    """Only its own thread touches the workflow's state. Jobs come back to it through a queue."""

    def __init__(
        self,
        run: Run,
        options: Options,
        context: RuntimeContext,
        logger: logging.Logger,
        folders: set[str],
    ) -> None:
        self._run, self._env, self._context = run, options.env, context
        self._logger, self._folders = logger, folders
        self._threads = TaskQueue(run.machine.limits.cpus, at_most=options.most_jobs)
        self._ended: queue.SimpleQueue[_Ended] = queue.SimpleQueue()
        self._in_flight = 0
        self._calls_of: Counter[str] = Counter()
        self._held_failures: list[tuple[PendingJob, Document, str]] = []

    def step_through(self, jobs: Iterator[Any], has_failed: Callable[[], bool]) -> None:
        try:
            for job in jobs:
                if isinstance(job, PendingJob):
                    self._submit(job)
                elif job is not None:  # an expression, or the start of a workflow
                    job.run(self._context)
                elif not self._advance():
                    break
            if has_failed() and self._context.on_error == "stop":
                self._run.stop_calls(running_too=False)
            while self._advance():
                pass
        except BaseException:
            self._run.stop_calls()
            raise
        finally:
            self._threads.close()

    def _submit(self, pending: PendingJob) -> None:
        task = pending.context.name or name_of(pending.tool)
        self._calls_of[task] += 1
        number = self._calls_of[task]
        called = Names(task, f"{task}_{number}" if number > 1 else task)  # as cwltool names them

        def work() -> Document:
            call = CwlCall(self._run, pending, called, self._env)
            try:
                return call.run(self._threads.queued_seconds())
            except Exception:
                # At once, before this thread takes up the next job.
                if self._context.on_error == "stop":
                    self._run.stop_calls(running_too=False)
                raise
            finally:
                self._folders.update(call.folders)

        self._in_flight += 1
        self._threads.submit(task, work).add_done_callback(
            lambda result: self._ended.put(_Ended(pending, called, result))
        )

    def _advance(self) -> bool:
        """Wait for a job, and take in all that have ended. False if nothing can happen any more."""
        if not self._in_flight:
            held, self._held_failures = self._held_failures, []
            for pending, outputs, status in held:
                pending.deliver(outputs, status)
            return bool(held)
        self._take_in(self._ended.get())
        while not self._ended.empty():
            self._take_in(self._ended.get())
        return True

    def _take_in(self, ended: _Ended) -> None:
        self._in_flight -= 1
        pending, call = ended.pending, ended.called.call
        outputs: Document = {}
        status = "permanentFail"
        try:
            outputs, status = ended.result.result(), "success"
        except Cancelled:
            pass
        except _JOB_ERRORS as error:
            if isinstance(error, NoContainer) or (
                pending.context.toplevel and isinstance(error, UnsupportedRequirement)
            ):
                raise
            if isinstance(error, JobFailed):
                outputs, status = error.outputs, error.status
            self._logger.error("[job %s] %s", call, error, exc_info=self._context.debug)
        if status == "success" or self._context.on_error == "stop":
            pending.deliver(outputs, status)
        else:
            # A workflow that knows of a failure ends as soon as it has no job to start right now.
            self._held_failures.append((pending, outputs, status))


def _any_updates_in_place(process: Process) -> bool:
    if isinstance(process, Workflow):
        return any(_any_updates_in_place(step.embedded_tool) for step in process.steps)
    return bool(process.get_requirement("InplaceUpdateRequirement")[0])


@contextlib.contextmanager
def _cancelling_on_signal(run: Run, received: list[int]) -> Iterator[None]:
    def handle(number: int, frame: object) -> None:
        received.append(number)
        threading.Thread(target=run.cancel, daemon=True).start()

    with contextlib.ExitStack() as undo:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, handle))
        yield

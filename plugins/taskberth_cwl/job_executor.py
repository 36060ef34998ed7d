"""cwltool's job executor: it steps the workflow, and hands each tool's job to a thread."""

import contextlib
import logging
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from cwltool.context import RuntimeContext
from cwltool.errors import UnsupportedRequirement
from cwltool.executors import JobExecutor, SingleJobExecutor
from cwltool.process import Process, cleanIntermediate
from cwltool.workflow import Workflow

from taskberth.plugin_api import (
    Cancelled,
    Finding,
    Listener,
    Run,
    Settings,
    TaskberthError,
    TaskQueue,
    refuse_if_hopeless,
)
from taskberth_cwl import log
from taskberth_cwl.calls import CwlCall, JobFailed, Names, NoContainer
from taskberth_cwl.documents import Document
from taskberth_cwl.reachable import name_of, task_requests
from taskberth_cwl.remote_files import RemoteFiles
from taskberth_cwl.tool import PendingJob

_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class Options(NamedTuple):
    settings: Settings
    listener: Listener
    env: Mapping[str, str] = {}  # for every job
    gaps: Sequence[Finding] = ()  # in the inputs
    most_jobs: int = 0  # at once; 0 leaves that to the ledger


class TaskberthExecutor(JobExecutor):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options

    def execute(
        self,
        process: Process,
        job_order_object: Any,
        runtime_context: RuntimeContext,
        logger: logging.Logger = log.logger,
    ) -> tuple[Any, str]:
        outdir = runtime_context.outdir
        will_write = process.tool["outputs"] and not runtime_context.validate_only
        if will_write and outdir and not _can_hold_outputs(Path(outdir).absolute()):
            logger.error("cannot write to %s; choose another --outdir", outdir)
            raise SystemExit(1)
        return super().execute(process, job_order_object, runtime_context, logger)

    def run_jobs(
        self,
        process: Process,
        job_order_object: Any,
        logger: logging.Logger,
        runtime_context: RuntimeContext,
    ) -> None:
        context = self._enclosed(runtime_context)
        if context.validate_only:
            try:
                SingleJobExecutor().run_jobs(process, job_order_object, logger, context)
            finally:
                cleanIntermediate(self.output_dirs)
            return
        signals: list[int] = []
        try:
            self._run(process, job_order_object, logger, context, signals)
        except BaseException as error:
            if not signals:
                self._remove_folders(context)
                if isinstance(error, TaskberthError):
                    logger.error("%s", error)
                    raise SystemExit(1) from None
                raise
        if signals:
            self._remove_folders(context)
            raise SystemExit(128 + signals[0])

    def _remove_folders(self, context: RuntimeContext) -> None:
        if context.rm_tmpdir:
            cleanIntermediate(self.output_dirs)

    def _enclosed(self, context: RuntimeContext) -> RuntimeContext:
        """All jobs' folders lie in the run's own, so that none is left however a job ends."""
        context = context.copy()
        for_outputs, for_scratch = context.create_outdir(), context.create_tmpdir()
        # Outputs are moved, not copied, only if their real paths begin with one of these.
        self.output_dirs.update(map(os.path.realpath, (for_outputs, for_scratch)))
        context.tmp_outdir_prefix, context.tmpdir_prefix = f"{for_outputs}/", f"{for_scratch}/"
        return context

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
                requests = task_requests(process, inputs, settings.local_types)
                for warning in refuse_if_hopeless(requests, run.machine, self._options.gaps):
                    run.warn(warning.unlabelled)
                remote = RemoteFiles(run, context.create_tmpdir)
                remote.fetch(inputs, from_the_web=False)
                context.path_mapper = remote.mapper_class()
                context.make_fs_access = remote.access_class()
                jobs = process.job(inputs, self.output_callback, context)
                stepper = _Stepper(run, self._options, context, logger, remote)
                stepper.step_through(jobs, lambda: self.final_status not in ([], ["success"]))
                remote.point_at_copies(self.final_output)
            finally:
                succeeded = self.final_status == ["success"]
                run.close(
                    "cancelled" if signals else "succeeded" if succeeded else "failed",
                    outputs_stay=False,
                )


class _Ended(NamedTuple):
    pending: PendingJob
    called: Names
    result: "Future[Document]"


class _Stepper:
    """Only its own thread changes the workflow's state. Jobs come back to it through a queue.

    A step may add to values that other steps' jobs are reading, so it is made under the lock.
    """

    def __init__(
        self,
        run: Run,
        options: Options,
        context: RuntimeContext,
        logger: logging.Logger,
        remote: RemoteFiles,
    ) -> None:
        self._run, self._env, self._context = run, options.env, context
        self._logger, self._remote = logger, remote
        assert context.workflow_eval_lock
        self._lock = context.workflow_eval_lock
        self._threads = TaskQueue(run.machine.limits.cpus, at_most=options.most_jobs)
        self._ended: queue.SimpleQueue[_Ended] = queue.SimpleQueue()
        self._in_flight = 0
        self._last_number: dict[str, int] = {}
        self._held_failures: list[tuple[PendingJob, Document, str]] = []

    def step_through(self, jobs: Iterator[Any], has_failed: Callable[[], bool]) -> None:
        try:
            for job in self._made_under_lock(jobs):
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

    def _made_under_lock(self, jobs: Iterator[Any]) -> Iterator[Any]:
        while True:
            with self._lock:
                try:
                    job = next(jobs)
                except StopIteration:
                    return
            yield job

    def _name(self, pending: PendingJob) -> Names:
        """As cwltool names jobs: align, align_2 and so on, but for names that are taken."""
        call = task = pending.context.name or name_of(pending.tool)
        while call in self._last_number:
            self._last_number[task] += 1
            call = f"{task}_{self._last_number[task]}"
        self._last_number[call] = 1
        return Names(task, call)

    def _submit(self, pending: PendingJob) -> None:
        called = self._name(pending)

        def work() -> Document:
            try:
                self._run.check_cancel()
                self._remote.fetch(pending.inputs)
                call = CwlCall(self._run, pending, called, self._env)
                return call.run(self._threads.queued_seconds())
            except Exception:
                # At once, before this thread takes up the next job.
                if self._context.on_error == "stop":
                    self._run.stop_calls(running_too=False)
                raise

        self._in_flight += 1
        self._threads.submit(called.task, work).add_done_callback(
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
        except Exception as error:  # any: a tool's bad cwl.output.json raises the parser's own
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


def _can_hold_outputs(folder: Path) -> bool:
    """cwltool finds out only once every job has run."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _any_updates_in_place(process: Process) -> bool:
    if isinstance(process, Workflow):
        return any(_any_updates_in_place(step.embedded_tool) for step in process.steps)
    return bool(process.get_requirement("InplaceUpdateRequirement")[0])


@contextlib.contextmanager
def _cancelling_on_signal(run: Run, received: list[int]) -> Iterator[None]:
    def handle(number: int, frame: object) -> None:
        # Only a second signal stops the finished jobs from being cached, as their folders will go.
        stop = run.cancel if received else run.stop_calls
        received.append(number)
        threading.Thread(target=stop, daemon=True).start()

    with contextlib.ExitStack() as undo:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, handle))
        yield

"""cwltool's job executor: one taskberth run, from its check to its folders' removal."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from cwltool.context import RuntimeContext
from cwltool.executors import JobExecutor, SingleJobExecutor
from cwltool.process import Process, cleanIntermediate
from cwltool.workflow import Workflow

from taskberth.plugin_api import (
    Finding,
    Listener,
    Run,
    Settings,
    TaskberthError,
    refuse_if_hopeless,
)
from taskberth_cwl import log
from taskberth_cwl.final_names import numbering
from taskberth_cwl.reachable import name_of, task_requests
from taskberth_cwl.remote_files import RemoteFiles
from taskberth_cwl.stepping import Stepper

_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class Options(NamedTuple):
    settings: Settings
    listener: Listener
    env: Mapping[str, str] = {}  # for every job
    gaps: Sequence[Finding] = ()  # in the inputs
    most_jobs: int = 0  # at once; 0 leaves that to the ledger
    works_in_outdir: bool = False  # keeps the jobs' folders there, whatever the context's prefixes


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
        outdir, will_run = runtime_context.outdir, not runtime_context.validate_only
        works_there = will_run and self._options.works_in_outdir
        will_write = works_there or (will_run and process.tool["outputs"])
        if will_write and outdir and not _can_hold_outputs(Path(outdir).absolute()):
            logger.error("cannot write to %s; choose another --outdir", outdir)
            raise SystemExit(1)
        if works_there:
            os.makedirs(folder := os.path.abspath(outdir or "."), exist_ok=True)
            prefix = os.path.join(folder, ".taskberth-")
            runtime_context.tmpdir_prefix = runtime_context.tmp_outdir_prefix = prefix
        return super().execute(process, job_order_object, runtime_context, logger)

    def run_jobs(
        self,
        process: Process,
        job_order_object: Any,
        logger: logging.Logger,
        runtime_context: RuntimeContext,
    ) -> None:
        context = self._enclosed(runtime_context)
        # From here on, cwltool uses this context only to move the final outputs.
        runtime_context.path_mapper = numbering(runtime_context.path_mapper)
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
                stepper = Stepper(
                    run, self._options.env, self._options.most_jobs, context, logger, remote
                )
                stepper.step_through(jobs, lambda: self.final_status not in ([], ["success"]))
                remote.point_at_copies(self.final_output)
            finally:
                succeeded = self.final_status == ["success"]
                run.close(
                    "cancelled" if signals else "succeeded" if succeeded else "failed",
                    outputs_stay=False,
                )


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

"""Answers Nextflow's requests during a run."""

import os
import shutil
from collections.abc import Callable

import msgspec

from taskberth.plugin_api import (
    MIB,
    Notice,
    PlainProgress,
    RulesBroken,
    Run,
    RunFailed,
    Settings,
    TaskQueue,
    UsageError,
    errors_in,
    refuse_if_hopeless,
)
from taskberth_nextflow import messages
from taskberth_nextflow.calls import NextflowCall, Pipeline
from taskberth_nextflow.choices import Choices
from taskberth_nextflow.exports import export_folders, run_folder
from taskberth_nextflow.messages import Reply
from taskberth_nextflow.parameters import fillings, find_gaps, pipeline_name
from taskberth_nextflow.remote_files import RemoteFiles
from taskberth_nextflow.resources import task_requests


class PipelineRun:
    """`choices` is None under a plain `nextflow run`. Raises if the run cannot start."""

    def __init__(
        self, opened: messages.Open, choices: Choices | None, send: Callable[[Reply], None]
    ) -> None:
        if not opened.work_dir.startswith("/"):
            raise UsageError(f"the work folder {opened.work_dir} is not local; change -work-dir")
        settings = choices.settings if choices else Settings.load()
        settings = msgspec.structs.replace(settings, runtime=settings.runtime or opened.runtime)
        gaps = find_gaps(opened, choices.given, settings).findings if choices else []
        if errors_in(gaps):
            raise RulesBroken(gaps)
        name = pipeline_name(opened.script)
        self._send = send
        progress = PlainProgress(None if choices else self._log)
        self._run = run = Run(name, settings, progress, run_id=choices.run_id if choices else None)
        for gap in gaps:
            run.warn(gap.unlabelled)
        exports = export_folders(
            run_folder(choices.folder if choices else None, f"{run.id}_{name}")
        )
        self._pipeline = Pipeline(run, opened, {}, choices.env if choices else {}, exports)
        self._remote = RemoteFiles(run)
        self._calls: dict[tuple[str, int], NextflowCall] = {}  # that may be retried or stored
        self.queue = TaskQueue(run.scheduler.most_tasks)

    def answer(self, request: messages.Question) -> Reply:
        run = self._run
        match request:
            case messages.Open():
                values = fillings(request.params, run.settings)
                return messages.Opened(request.id, values, self._pipeline.exports, run.uris.schemes)
            case messages.Begin():
                return self._begin(request)
            case messages.Locate():
                return messages.Located(request.id, self._remote.locate(request.uri))
            case messages.Inspect():
                return self._remote.inspect(request)
            case messages.Fetch():
                return messages.Fetched(request.id, [run.localize(uri) for uri in request.uris])
            case messages.Pin():
                image = run.image(request.image)
                return messages.Pinned(request.id, image.digest if image else None)
            case messages.Submit():
                return self._attempt(request)
            case messages.Store():
                if request.paths is not None:
                    self._calls.pop((request.process, request.index)).store(request.paths)
                return messages.Stored(request.id)

    def start_no_more(self) -> None:
        self._run.stop_calls(running_too=False)

    def note_failure(self, error: str) -> None:
        self._run.emit(RunFailed(error))

    def close(self, state: messages.RunState) -> None:
        self._run.cancel() if state == "cancelled" else self._run.stop_calls()
        self.queue.close()
        for folder in filter(os.path.isdir, self._pipeline.exports.values()):
            self._run.emit(Notice("note", f"the published files are in {folder}"))
        # Neither a task nor Nextflow, which maps its database into memory, can say so then.
        for folder in filter(os.path.isdir, (".", self._pipeline.opened.work_dir)):
            if (disk := shutil.disk_usage(folder)).total and disk.free < MIB:
                self._run.warn(f"the disk of {os.path.abspath(folder)} is full. Free some space")
        self._run.close(state)

    def _begin(self, begin: messages.Begin) -> Reply:
        run, settings = self._run, self._run.settings
        requests = task_requests(begin.processes, settings.local_types)
        self._pipeline.places.update((request.call, request.place) for request in requests)
        for warning in refuse_if_hopeless(requests, run.machine):
            run.warn(warning.unlabelled)
        copied = [each.call for each in requests if settings.for_task(each.task).writable_inputs]
        return messages.Begun(begin.id, settings.runtime != "host", copied)

    def _attempt(self, task: messages.Submit) -> Reply:
        call = self._calls.pop((task.process, task.index), None) or NextflowCall(self._pipeline)
        started = messages.Started(task.id)
        reply = call.attempt(task, self.queue.queued_seconds(), lambda: self._send(started))
        if reply != messages.Ended(task.id, 0):
            self._calls[task.process, task.index] = call
        return reply

    def _log(self, line: str, is_warning: bool) -> None:
        self._send(messages.Log(line.removeprefix("warning: "), is_warning))

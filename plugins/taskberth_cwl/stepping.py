"""Steps a workflow, and hands each tool's job to a thread."""

import logging
import queue
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from cwltool.context import RuntimeContext
from cwltool.errors import UnsupportedRequirement
from cwltool.process import shortname

from taskberth.plugin_api import Cancelled, Run, TaskQueue
from taskberth_cwl.calls import CwlCall, JobFailed, Names, NoContainer
from taskberth_cwl.documents import Document
from taskberth_cwl.reachable import name_of
from taskberth_cwl.remote_files import RemoteFiles
from taskberth_cwl.tool import PendingJob


class _Ended(NamedTuple):
    pending: PendingJob
    called: Names
    result: Future[Document]


class Stepper:
    """Only its own thread changes the workflow's state. Jobs come back to it through a queue.

    A step may add to values that other steps' jobs are reading, so it is made under the lock.
    """

    def __init__(
        self,
        run: Run,
        env: Mapping[str, str],
        most_jobs: int,
        context: RuntimeContext,
        logger: logging.Logger,
        remote: RemoteFiles,
    ) -> None:
        self._run, self._env, self._context = run, env, context
        self._logger, self._remote = logger, remote
        assert context.workflow_eval_lock
        self._lock = context.workflow_eval_lock
        self._threads = TaskQueue(run.scheduler.most_tasks, at_most=most_jobs)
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
        except Cancelled:  # with its outputs absent, cwltool would log an error for each
            outputs = dict.fromkeys(shortname(each["id"]) for each in pending.tool.tool["outputs"])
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

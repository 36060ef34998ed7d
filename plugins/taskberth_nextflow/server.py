"""The one Python process of a Nextflow run, which Nextflow starts and talks to over pipes.

If Nextflow is killed, the end of its pipe stops the run's tasks.
"""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

import msgspec

from taskberth.plugin_api import (
    PlainProgress,
    Run,
    Settings,
    TaskberthError,
    TaskQueue,
    UsageError,
    refuse_if_hopeless,
)
from taskberth_nextflow import messages
from taskberth_nextflow.calls import NextflowCall, Pipeline
from taskberth_nextflow.choices import take_choices
from taskberth_nextflow.messages import Reply, RunState
from taskberth_nextflow.resources import task_requests


class Server:
    _pipeline: Pipeline
    _queue: TaskQueue

    def __init__(self) -> None:
        self._run: Run | None = None
        self._calls: dict[tuple[str, int], NextflowCall] = {}  # that may be retried or stored
        self._endings: SimpleQueue[RunState] = SimpleQueue()
        self._handling, self._replying = threading.Lock(), threading.Lock()

    def serve(self) -> None:
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: self._endings.put("cancelled"))
        threading.Thread(target=self._read, daemon=True).start()
        state = self._endings.get()
        self._handling.acquire()  # for good: nothing more is read
        if self._run:
            self._run.cancel() if state == "cancelled" else self._run.stop_calls()
            self._queue.close()
            self._run.close(state)

    def _read(self) -> None:
        try:
            with open(0, "rb", closefd=False) as lines:
                for line in lines:
                    with self._handling:
                        self._handle(msgspec.json.decode(line, type=messages.FromNextflow))
        finally:
            self._endings.put("cancelled")

    def _handle(self, message: messages.FromNextflow) -> None:
        match message:
            case messages.Begin():
                self._answer(message.id, lambda: self._begin(message))
            case messages.Pin():
                self._later("images", message.id, lambda: self._pin(message))
            case messages.Submit():
                self._later(f"run {message.process}", message.id, lambda: self._attempt(message))
            case messages.Store():
                self._later("outputs", message.id, lambda: self._store(message))
            case messages.StartNoMore():
                self._pipeline.run.stop_calls(running_too=False)
            case messages.End():
                self._endings.put(message.state)

    def _begin(self, begin: messages.Begin) -> Reply:
        choices = take_choices()
        if choices and choices.describe_to:
            Path(choices.describe_to).write_bytes(msgspec.json.encode(begin))
            return messages.Begun(begin.id, uses_containers=False)
        if not begin.work_dir.startswith("/"):
            raise UsageError(f"the work folder {begin.work_dir} is not local; change -work-dir")
        settings = choices.settings if choices else Settings.load()
        run = Run(Path(begin.script).stem, settings, PlainProgress(None if choices else self._log))
        self._queue, self._run = TaskQueue(run.machine.limits.cpus), run
        requests = task_requests(begin.processes, settings.local_types)
        places = {request.call: request.place for request in requests}
        self._pipeline = Pipeline(run, begin, places, choices.env if choices else {})
        for warning in refuse_if_hopeless(requests, run.machine):
            run.warn(warning.unlabelled)
        return messages.Begun(begin.id, uses_containers=settings.runtime != "host")

    def _pin(self, pin: messages.Pin) -> Reply:
        image = self._pipeline.run.image(pin.image)
        return messages.Pinned(pin.id, image.digest if image else None)

    def _attempt(self, task: messages.Submit) -> Reply:
        call = self._calls.pop((task.process, task.index), None) or NextflowCall(self._pipeline)
        started = messages.Started(task.id)
        reply = call.attempt(task, self._queue.queued_seconds(), lambda: self._reply(started))
        if reply != messages.Ended(task.id, 0):
            self._calls[task.process, task.index] = call
        return reply

    def _store(self, store: messages.Store) -> Reply:
        if store.paths is not None:
            self._calls.pop((store.process, store.index)).store(store.paths)
        return messages.Stored(store.id)

    def _later(self, queue: str, request: str, work: Callable[[], Reply]) -> None:
        self._queue.submit(queue, lambda: self._answer(request, work))

    def _answer(self, request: str, work: Callable[[], Reply]) -> None:
        try:
            reply = work()
        except TaskberthError as error:
            reply = messages.Failed(request, str(error), "never")
        except Exception as error:  # or Nextflow would wait for ever
            traceback.print_exc()
            reply = messages.Failed(request, f"a fault in taskberth: {error!r}", "never")
        self._reply(reply)

    def _log(self, line: str, is_warning: bool) -> None:
        self._reply(messages.Log(line.removeprefix("warning: "), is_warning))

    def _reply(self, reply: Reply) -> None:
        with self._replying, contextlib.suppress(BrokenPipeError):
            sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    Server().serve()
    os._exit(0)  # the reading thread may be anywhere

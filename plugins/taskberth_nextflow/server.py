"""The one Python process of a Nextflow run, which Nextflow starts and talks to over pipes.

If Nextflow is killed, the end of its pipe stops the run's tasks.
"""

import contextlib
import os
import signal
import sys
import threading
import traceback
from queue import SimpleQueue

import msgspec

from taskberth.plugin_api import Cancelled, TaskberthError
from taskberth_nextflow import messages, preview
from taskberth_nextflow.choices import take_choices
from taskberth_nextflow.messages import Reply, RunState
from taskberth_nextflow.pipeline_run import PipelineRun


class Server:
    def __init__(self) -> None:
        self._choices = take_choices()
        self._run: PipelineRun | None = None  # never, under a check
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
        if isinstance(message, messages.End):
            if self._run and message.state == "failed" and message.error:
                self._run.note_failure(message.error)
            self._endings.put(message.state)
        elif isinstance(message, messages.StartNoMore):
            if self._run:
                self._run.start_no_more()
        elif self._run:
            # Each kind has its own queue, so that none waits behind tasks that wait for GPUs.
            queue = type(message).__name__
            queue += f" {message.process}" if isinstance(message, messages.Submit) else ""
            self._run.queue.submit(queue, lambda: self._reply_to(message))
        else:
            self._reply_to(message)

    def _reply_to(self, request: messages.Question) -> None:
        try:
            reply = self._answer(request)
        except Cancelled:
            reply = messages.Dropped(request.id)
        except TaskberthError as error:
            reply = messages.Failed(request.id, str(error), "never")
        except Exception as error:  # or Nextflow would wait for ever
            traceback.print_exc()
            reply = messages.Failed(request.id, f"a fault in taskberth: {error!r}", "never")
        self._send(reply)

    def _answer(self, request: messages.Question) -> Reply:
        if (choices := self._choices) and choices.preview_in:
            return preview.answer(request, choices.preview_in, choices.settings)
        if isinstance(request, messages.Open):
            self._run = PipelineRun(request, choices, self._send)
        assert self._run
        return self._run.answer(request)

    def _send(self, reply: Reply) -> None:
        with self._replying, contextlib.suppress(BrokenPipeError):
            sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    Server().serve()
    os._exit(0)  # the reading thread may be anywhere

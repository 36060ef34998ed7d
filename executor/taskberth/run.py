"""What the calls of one run share: the scheduler, runtimes, pinned images, cache and record."""

import sys
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from taskberth.capacity.overrides import plan_for_task
from taskberth.capacity.plan import Plan, Skipped
from taskberth.capacity.tickets import Grant
from taskberth.errors import Cancelled, UsageError
from taskberth.profiles.profile import Profile
from taskberth.runs import events
from taskberth.runs.call_names import CallNames
from taskberth.runs.record import Record, new_run_id
from taskberth.runtimes.base import Image, Runtime
from taskberth.runtimes.choice import open_runtime, runtime_name
from taskberth.runtimes.supervisor import Supervisor
from taskberth.scheduler import open_machine, open_scheduler
from taskberth.settings import Settings
from taskberth.usage.sampler import Sampler
lazy from taskberth.cache.run_cache import RunCache
lazy from taskberth.sources.image_names import ImageNames
lazy from taskberth.sources.uris import Uris

Listener = Callable[[events.Event], None]


class Run:
    """Thread-safe. Each part is set up when a call first needs it. `close` must be called."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        listener: Listener,
        many_calls: bool = True,
        run_id: str | None = None,
    ) -> None:
        """`run_id` is from `new_run_id`, for an engine that must know it before it starts."""
        if settings.environment and not settings.environment.is_file():
            raise UsageError(f"--environment: {settings.environment} is not a file")
        self.id = run_id or new_run_id()
        self.machine = open_machine(settings)
        self.settings = self.machine.settings
        self.supervisor = Supervisor(settings.stop_grace)
        self.sampler = Sampler(self.machine)
        self.call_names = CallNames()
        self._many_calls, self._listener = many_calls, listener
        self._began = time.monotonic()
        self._cancelled = threading.Event()
        self._abandoned = threading.Event()  # by the user, who should not be kept waiting
        self._made: dict[Hashable, Any] = {}
        self._making: dict[Hashable, threading.Lock] = {}
        self._runtimes: list[Runtime] = []
        self._emitting = threading.RLock()
        self._notices: set[str] = set()
        self._record: Record | None = None
        self._is_recording = True
        try:
            self._record = Record(settings.state_folder, self.id)
        except OSError as error:
            self._lose_record(error)
        self.emit(events.Started(self.id, name, self.settings.max_wait))
        self.scheduler = open_scheduler(self.id, name, self.machine, self.emit)

    def emit(self, event: events.Event) -> None:
        """Record and show an event. Each notice is given once."""
        with self._emitting:
            if isinstance(event, events.Notice):
                if event.text in self._notices:
                    return
                self._notices.add(event.text)
            try:
                if self._record and self._is_recording:
                    self._record.add(event)
            except OSError as error:
                self._lose_record(error)
            self._listener(event)

    def warn(self, text: str) -> None:
        self.emit(events.Notice("warning", text))

    def plan(self, task: str, profiles: Sequence[Profile]) -> Plan:
        def make() -> Plan:
            plan = plan_for_task(task, profiles, self.machine)
            for entry in plan.entries:
                if isinstance(entry, Skipped):
                    self.emit(events.Notice("note", f"{task}: {entry}"))
            return plan

        return self._once(("plan", task, *profiles), make)

    def note_compromises(self, task: str, grant: Grant) -> None:
        step = grant.step
        if step.shrinkage:
            self.warn(f"{task}: its {step.profile.label} profile {step.shrinkage} to fit here")
        if grant.offer and grant.offer.stand_in:
            for card in grant.cards:
                text = f"{card.model} stands in for {grant.offer.resource_type}"
                if card.own_type != grant.offer.resource_type:
                    self.emit(events.Notice("note", text))

    def runtime(self, image: str | None) -> Runtime:
        name = runtime_name(self.settings, image)

        def make() -> Runtime:
            owner = self.scheduler.owner
            runtime = open_runtime(
                name, self.settings, owner, self._many_calls, self.emit, self._cancelled
            )
            if runtime.engine_id:
                self.scheduler.set_engine(runtime.engine_id)
            self._runtimes.append(runtime)
            return runtime

        return self._once(("runtime", name), make)

    def image(self, written: str) -> Image | None:
        """Resolved once, so that all of the run's tasks get the same bytes if the tag moves."""

        def make() -> Image | None:
            self.check_cancel()
            if image := self.runtime(reference).resolve(reference):
                self.emit(events.Pinned(reference, image.digest))
            return image

        reference = self._once(("name", written), lambda: self._rewrite(written))
        return self._once(("image", reference), make)

    def localize(self, uri: str, folder: bool | None = None) -> str:
        """Once, so that all of the run's tasks get the same bytes if the object changes."""
        return self._once(("uri", uri, folder), lambda: self.uris.localize(uri, folder))

    @property
    def uris(self) -> Uris:
        return self._once("uris", lambda: Uris(self.settings, self.emit, self._cancelled))

    def cache(self) -> RunCache | None:
        return None if self.settings.no_cache else self._once("cache", self._open_cache)

    def check_cancel(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def stop_calls(self, running_too: bool = True) -> None:
        """After a failure: end every wait, and let nothing more start."""
        self._cancelled.set()
        if running_too:
            self.supervisor.cancel()
        self.scheduler.cancel()

    def cancel(self) -> None:
        """At the user's word: also stop hashing and copying. Not safe in a signal handler."""
        self._abandoned.set()
        self.stop_calls()

    def close(self, state: events.RunState, outputs_stay: bool = True) -> None:
        """Call once every call has ended, and while any error that ended the run is handled.

        Unless the calls' `outputs_stay`, the next run could not adopt them after a cancel.
        """
        state = "cancelled" if state == "failed" and self._abandoned.is_set() else state
        if state == "failed" and (error := sys.exception()):
            while error.__cause__:  # engines wrap an error once for each level of a workflow
                error = error.__cause__
            self.emit(events.RunFailed(str(error) or type(error).__name__))
        try:
            self.sampler.close()
            tidy = [runtime.close(thorough=state != "succeeded") for runtime in self._runtimes]
            self.scheduler.close(containers_remain=not all(tidy))
            if cache := self._made.get("cache"):
                cache.close("failed" if state == "cancelled" and not outputs_stay else state)
        finally:
            self.emit(events.Ended(state, time.monotonic() - self._began, len(self.call_names)))
            if self._record:
                self._record.close()

    def _rewrite(self, image: str) -> str:
        name = self._once("names", lambda: ImageNames(self.settings)).rewritten(image)
        if name != image and self.settings.runtime != "host":
            self.emit(events.Notice("note", f"the image {image} is {name} here"))
        return name

    def _open_cache(self) -> RunCache | None:
        return RunCache.open(self.settings, self.id, self.emit, self._abandoned)

    def _lose_record(self, error: OSError) -> None:
        self._is_recording = False  # but the file stays open, as its lock says that the run lives
        folder = self.settings.state_folder
        self.warn(f"cannot record this run in {folder}: {error.strerror}. Set TASKBERTH_STATE_DIR")

    def _once[Made](self, name: Hashable, make: Callable[[], Made]) -> Made:
        if name not in self._made:
            with self._making.setdefault(name, threading.Lock()):
                if name not in self._made:
                    self._made[name] = make()
        made: Made = self._made[name]
        return made

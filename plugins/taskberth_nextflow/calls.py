"""One Nextflow task, over all its attempts, translated into the executor's steps.

Nextflow owns the retry loop: each attempt arrives as a task of its own, with its directives
evaluated afresh.
"""

import os
import tempfile
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from taskberth.plugin_api import (
    Call,
    Cancelled,
    Capture,
    Exited,
    Identity,
    Interrupted,
    Launch,
    LaunchError,
    Mount,
    NoProfileAvailable,
    Outcome,
    OutOfMemory,
    Place,
    Profile,
    Retries,
    RulesBroken,
    Run,
    Task,
    TaskberthError,
    UsageError,
    errors_in,
)
from taskberth_nextflow import staging
from taskberth_nextflow.docker_options import DockerOptions, passed_on, read_options
from taskberth_nextflow.exports import export_mounts
from taskberth_nextflow.identity import identify, why_not_cached
from taskberth_nextflow.messages import Dropped, Ended, Failed, Open, Submit
from taskberth_nextflow.resources import ResourceReader, task_name
from taskberth_nextflow.stored_outputs import (
    NotStorable,
    decode_links,
    encode_outputs,
    finish_restoring,
)


class Pipeline(NamedTuple):
    run: Run
    opened: Open
    places: dict[str, Place]  # by process, once the workflow is put together
    env: Mapping[str, str]  # for every task
    exports: dict[str, str]


class NextflowCall:
    _submitted: Submit

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._run = pipeline, pipeline.run
        self._call: Call | None = None
        self._written: tuple[Profile, ...] = ()  # the profiles that `_call` was opened for
        self._kept: int | None = None  # the place in the order of the one that was reserved
        self._identity: Identity | None = None
        self._outcome: Outcome | None = None
        self._interruptions = 0

    def attempt(
        self, submitted: Submit, queued_seconds: float, on_start: Callable[[], None]
    ) -> Ended | Failed | Dropped:
        self._submitted, self._started = submitted, False
        try:
            self._run.check_cancel()
            options = self._docker_options()
            with self._open_call(options, queued_seconds) as call:
                return self._attempt(call, options, on_start)
        except Cancelled:
            return Dropped(submitted.id)
        except NoProfileAvailable as error:
            self._call = self._kept = None  # the retry starts again at the first profile
            return Failed(submitted.id, str(error), "as declared")
        except TaskberthError as error:
            may_pass = self._started or isinstance(error, LaunchError)  # a time limit, or a pull
            return Failed(submitted.id, str(error), "as declared" if may_pass else "never")
        except OSError as error:
            return Failed(submitted.id, f"cannot prepare {submitted.folder}: {error}", "never")

    def store(self, outputs: list[str]) -> None:
        assert self._call
        try:
            self._call.store(*encode_outputs(self._submitted, outputs))
        except NotStorable as reason:
            self._call.not_cached(str(reason))

    def _docker_options(self) -> DockerOptions:
        task = self._submitted
        if not task.image or self._run.settings.runtime == "host":
            return DockerOptions()
        options = read_options(f"{task.run_options} {task.request.container_options}", task.folder)
        for warning in options.warnings:
            self._run.warn(warning)
        exported = export_mounts(task.texts.values(), self._pipeline.exports)
        return msgspec.structs.replace(options, mounts=options.mounts + exported)

    def _open_call(self, options: DockerOptions, queued_seconds: float) -> Call:
        """A retry that asks for the same goes on as the same call, whose memory can then grow."""
        submitted, profiles = self._submitted, self._profiles()
        kept = profiles[self._kept :][:1] if self._kept is not None else ()
        task = Task(
            name=task_name(submitted.process),
            call=submitted.name,
            profiles=kept or profiles,
            image=submitted.image,
            env=self._variables(options),
            timeout_seconds=submitted.time_ms and submitted.time_ms / 1000,
            queued_seconds=queued_seconds,
            shm_mib=options.shm_mib,
        )
        if self._call and (self._written, self._call.task.image) == (profiles, task.image):
            if self._call.task.env != task.env:
                self._identity = None
            self._call.task = task
        else:
            self._call, self._written = Call(self._run, task), profiles
            self._identity, self._kept = None, self._kept if kept else None
        return self._call

    def _profiles(self) -> tuple[Profile, ...]:
        process = self._submitted.process
        place, local_types = self._pipeline.places[process], self._run.settings.local_types
        reader = ResourceReader(task_name(process), place, local_types)
        reading = reader.read(self._submitted.request)
        if reading.profiles is None:
            raise RulesBroken(errors_in(reading.findings))
        for finding in reading.findings:
            self._run.warn(finding.unlabelled)
        # So that a retry asks for the same if the settings replace all that it changed.
        return self._run.settings.for_task(task_name(process)).applied_to(reading.profiles)

    def _variables(self, options: DockerOptions) -> dict[str, str]:
        env = {**passed_on(self._submitted.passed_variables), **options.env, **self._pipeline.env}
        for name, value in self._submitted.secrets.items():
            if value is None:
                raise UsageError(f"the secret {name} is missing; use `nextflow secrets set`")
            env[name] = value
        return env

    def _attempt(
        self, call: Call, options: DockerOptions, on_start: Callable[[], None]
    ) -> Ended | Failed:
        task = self._submitted
        project_files = staging.project_files(task, self._pipeline.opened)
        if self._restored(call, options, project_files):
            return Ended(task.id, 0)
        staging.stage(task)
        with tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(task.folder)) as scratch:
            launch = self._launch(call, options, project_files, scratch)
            grant = call.next_attempt(self._outcome) if call.grant else call.reserve(launch)
            if self._kept is None:
                order = self._run.plan(call.task.name, call.task.profiles).entries
                self._kept = [entry.profile for entry in order].index(grant.step.profile)
            self._outcome, self._started = None, True
            on_start()
            self._outcome = call.launch(launch)
        return self._judge(self._outcome)

    def _restored(self, call: Call, options: DockerOptions, project_files: list[str]) -> bool:
        task, looked_for = self._submitted, self._identity
        self._identity = None
        if self._run.settings.no_cache:
            return False
        if reason := why_not_cached(task, options):
            call.not_cached(reason)
            return False
        self._identity = identify(task, self._pipeline.opened, options, project_files)
        if self._identity == looked_for:
            return False
        hit = call.lookup(
            self._identity, task.folder, lambda stored: (stored, decode_links(task, stored))
        )
        if hit:
            finish_restoring(task, *hit)
        return bool(hit)

    def _launch(
        self, call: Call, options: DockerOptions, project_files: list[str], scratch: str
    ) -> Launch:
        task, folder = self._submitted, self._submitted.folder
        mounts: list[Mount] = []
        if call.image:
            inputs = [*task.files.values(), *task.bin_dirs, *project_files]
            mounts = staging.input_mounts(inputs, self._pipeline.opened.work_dir)
            mounts += [Mount(folder, folder, writable=True), *options.mounts]
        log = f"{folder}/.command.log"
        return Launch(
            argv=["/bin/bash", "-ue", ".command.run"],
            workdir=folder,
            mounts=list({mount.target: mount for mount in mounts}.values()),
            capture=Capture(log, log, folder, scratch),
            as_caller=bool(call.image and options.as_caller(call.image.runs_as_root)),
            network=options.network,
            privileged=options.privileged,
            keep_entrypoint=options.keep_entrypoint,
            read_only_root=options.read_only,
        )

    def _judge(self, outcome: Outcome) -> Ended | Failed:
        task, name = self._submitted, task_name(self._submitted.process)
        if isinstance(outcome, Interrupted):
            self._interruptions += 1
            again = (
                task.retries_interruptions and self._interruptions <= Retries.USUAL_INTERRUPTIONS
            )
            return Failed(task.id, f"{task.name} {outcome}", "always" if again else "as declared")
        if isinstance(outcome, OutOfMemory):
            remedy = "Raise its memory, or use errorStrategy 'retry', which doubles it"
            self._run.warn(f"{name} ran out of memory. {remedy}")
            return Ended(task.id, outcome.code)
        assert isinstance(outcome, Exited)
        if outcome.code and task.image and staging.met_read_only_file(task):
            self._run.warn(
                f"{name} may have tried to change an input, and those are read-only. To give it "
                f'copies, set writable_inputs = true under [tasks."{name}"] in the settings'
            )
        return Ended(task.id, outcome.code, wants_outputs=bool(self._identity and not outcome.code))

"""One CWL job, translated into the executor's steps."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from cwltool.builder import Builder
from cwltool.errors import UnsupportedRequirement
from cwltool.job import JobBase

from taskberth.plugin_api import (
    MIB,
    Call,
    Exited,
    Launch,
    LaunchError,
    OutOfMemory,
    Retries,
    RulesBroken,
    Run,
    Shape,
    Task,
    errors_in,
    run_attempts,
)
from taskberth_cwl import cwltool_private, names
from taskberth_cwl.documents import Document, files_in, requirement
from taskberth_cwl.identity import identify, updates_in_place, why_not_cached
from taskberth_cwl.images import image_of
from taskberth_cwl.resources import ResourceReader, Resources
from taskberth_cwl.staging import Attempt
from taskberth_cwl.stored_outputs import NotStorable, decode_outputs, encode_outputs
from taskberth_cwl.tool import PendingJob

_CARDS = "CUDA_VISIBLE_DEVICES"  # the caller's would name other cards than a job's own
_NEVER_PASSED = ("HOME", "TMPDIR", _CARDS)


class JobFailed(Exception):
    """The command ran, and its exit code means failure."""

    def __init__(self, message: str, status: str, outputs: Document) -> None:
        super().__init__(message)
        self.status, self.outputs = status, outputs


class NoContainer(UnsupportedRequirement):
    """As in cwltool, this ends the whole run with the exit code for an unsupported feature."""


class Names(NamedTuple):
    task: str
    call: str


class CwlCall:
    _attempt: Attempt
    _resources: Resources

    def __init__(
        self, run: Run, pending: PendingJob, called: Names, env: Mapping[str, str]
    ) -> None:
        self._run, self._pending, self._tool = run, pending, pending.tool
        self._names, self._env = called, env
        self._on_host = run.settings.runtime == "host"
        self._copies_inputs = bool(run.settings.for_task(called.task).writable_inputs)
        self._context = context = pending.context.copy()
        context.name, context.outdir = called.call, None
        context.use_container &= not self._on_host
        assert context.workflow_eval_lock
        self._lock = context.workflow_eval_lock
        self._mutations = context.mutation_manager
        self._readers: Iterable[Any] = ()
        self._reader_name = ""
        self._sizes: dict[str, int] = {}  # what `runtime` shows in the job as it is now built
        self._attempts: list[Attempt] = []

    def run(self, queued_seconds: float) -> Document:
        """The output object. Raises JobFailed, TaskberthError, OSError or cwltool's errors."""
        outputs: Document = {}
        try:
            self._build()
            with self._open_call(queued_seconds) as call:
                outputs = self._outputs(call)
            return outputs
        except JobFailed as failure:
            outputs = failure.outputs
            raise
        finally:
            self._finish(outputs)

    def _build(self) -> None:
        """At first for the profile that it prefers, so that files are staged before the wait."""
        if self._tool.get_requirement(names.MPI)[1]:
            raise UnsupportedRequirement("taskberth does not run MPIRequirement; use cwltool")
        with self._lock:
            job = self._tool.build(self._pending, self._context, self._sizing, self._on_host)
        if not self._attempts:
            self._reader_name, self._readers = job.name, cwltool_private.take_readers(job)
            self._context.mutation_manager = None  # its files are registered once only
        job.name = self._names.call
        if _CARDS not in self._declared_variables():
            job.environment.pop(_CARDS, None)
        self._attempt = Attempt(job, self._context, self._copies_inputs)
        self._attempts.append(self._attempt)
        self._attempt.set_up()

    def _sizing(self, builder: Builder) -> dict[str, int]:
        if self._attempts:
            return self._sizes
        task, local_types = self._names.task, self._run.settings.local_types
        reader = ResourceReader(self._tool, task, builder.do_eval, local_types)
        self._resources = resources = reader.read(self._context.strict_memory_limit)
        if resources.profiles is None:
            raise RulesBroken(errors_in(resources.findings))
        for finding in resources.findings:
            self._run.warn(finding.unlabelled)
        for step in self._run.plan(task, resources.profiles).steps[:1]:
            self._sizes = self._sizes_of(next(step.shapes()))
        return self._sizes

    def _sizes_of(self, shape: Shape) -> dict[str, int]:
        sizes = {"cores": shape.cpus, "ram": shape.memory_mib}
        may_get_cards = any(requirement(self._tool, name) for name in (names.CUDA, names.FALLBACK))
        return sizes | ({"cudaDeviceCount": len(shape.card_models)} if may_get_cards else {})

    def _open_call(self, queued_seconds: float) -> Call:
        job, resources = self._attempt.job, self._resources
        assert resources.profiles
        passed = {**JobBase.extract_environment(self._context, {}), **self._env}
        set_by_job = {*_NEVER_PASSED, *self._declared_variables()}
        try:
            task = Task(
                name=self._names.task,
                call=self._names.call,
                profiles=resources.profiles,
                image=image_of(job, self._context, self._run),
                env={name: value for name, value in passed.items() if name not in set_by_job},
                timeout_seconds=float(job.timelimit or 0) or None,
                queued_seconds=queued_seconds,
                memory_ceiling_mib=resources.memory_ceiling_mib,
                shm_mib=resources.shm_mib,
            )
            return Call(self._run, task)
        except LaunchError as error:
            if job.get_requirement("DockerRequirement")[1]:
                raise NoContainer(f"{self._names.call} needs a container: {error}") from None
            remedy = (
                "Its DockerRequirement is only a hint, which taskberth-cwl --no-container skips"
            )
            raise LaunchError(f"{error}. {remedy}") from None

    def _declared_variables(self) -> list[str]:
        declared = requirement(self._tool, "EnvVarRequirement").get("envDef", ())
        return [variable["envName"] for variable in declared]

    def _outputs(self, call: Call) -> Document:
        job, input_paths = self._attempt.job, None
        if self._run.settings.no_cache:
            pass
        elif reason := why_not_cached(self._tool, job, self._context):
            call.not_cached(reason)
        else:
            identity = identify(self._tool, job, self._context)
            input_paths = paths = [p for given in identity.inputs.values() for p in given.paths]
            into = job.outdir
            hit = call.lookup(identity, into, lambda stored: decode_outputs(stored, into, paths))
            if hit is not None:
                return hit
        self._attempt.stage()
        # A second attempt would find the inputs half changed.
        once = Retries(success_codes=tuple(job.successCodes))
        retries = once if updates_in_place(job) else self._resources.retries
        outputs = self._judge(run_attempts(call, self._launch_on, retries, self._start_afresh))
        if input_paths is not None:
            self._store(call, outputs, job, input_paths)
        return outputs

    def _store(self, call: Call, outputs: Document, keyed: JobBase, input_paths: list[str]) -> None:
        job = self._attempt.job
        if job is not keyed and (
            identify(self._tool, job, self._context) != identify(self._tool, keyed, self._context)
        ):
            call.not_cached("which files it reads depends on the profile that it gets")
            return
        try:
            call.store(*encode_outputs(outputs, job.outdir, input_paths))
        except NotStorable as reason:
            call.not_cached(str(reason))

    @contextlib.contextmanager
    def _launch_on(self, shape: Shape) -> Iterator[Launch]:
        if self._tool.definition.reads_grant and self._sizes != self._sizes_of(shape):
            self._sizes, unused = self._sizes_of(shape), self._attempt
            self._build()
            self._attempt.stage(copies_from=unused)
        with self._attempt.launch(has_cards=bool(shape.card_models)) as launch:
            yield launch

    def _start_afresh(self) -> None:
        self._build()
        self._attempt.stage()

    def _judge(self, outcome: Exited | OutOfMemory) -> Document:
        attempt, code = self._attempt, outcome.code
        job = attempt.job
        failure_codes = (*job.temporaryFailCodes, *job.permanentFailCodes)
        if code in job.successCodes or (code == 0 and code not in failure_codes):
            return attempt.collect(code)
        lines = [str(outcome)]
        if isinstance(outcome, OutOfMemory):
            lines[0] += ". Raise its memory, or add the hint OutOfMemoryRetry"
        elif (disk := shutil.disk_usage(job.outdir)).total and disk.free < MIB:
            lines[0] += f", and the disk of {job.outdir} is full. Free some space"
        if tail := attempt.end_of_stderr():
            lines += [f"The end of {job.stderr}:", *(f"  {line}" for line in tail)]
        outputs: Document = {}
        with contextlib.suppress(Exception):  # cwltool hands back what a failed job did make
            outputs = attempt.collect(code)
        status = "temporaryFail" if code in job.temporaryFailCodes else "permanentFail"
        raise JobFailed("\n".join(lines), status, outputs)

    def _finish(self, outputs: Document) -> None:
        for attempt in self._attempts:
            attempt.tidy(outputs if attempt is self._attempt else {})
        if self._mutations and self._attempts:
            with self._lock:
                for file in self._readers:
                    self._mutations.release_reader(self._reader_name, file)
                for file in files_in(outputs):
                    if file["class"] == "File":
                        self._mutations.set_generation(cast(Any, file))

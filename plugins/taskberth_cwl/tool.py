"""A CommandLineTool that puts off building each job until a thread has taken it up.

cwltool fixes a job's arguments, variables and files in one step, along with `runtime.cores` and
`runtime.ram`. Those depend on the profile obtained, which the workflow's thread cannot wait for.
"""

from collections.abc import Callable, Generator
from functools import cached_property
from typing import Any, NamedTuple

from cwltool.builder import Builder
from cwltool.command_line_tool import CommandLineTool
from cwltool.context import LoadingContext, RuntimeContext
from cwltool.job import CommandLineJob, JobBase
from cwltool.process import Process
from cwltool.utils import OutputCallbackType
from cwltool.workflow import default_make_tool
from ruamel.yaml.comments import CommentedMap
from schema_salad.exceptions import ValidationException

from taskberth_cwl.definition import Definition, define

# From a job's inputs to the values that replace cwltool's in `runtime`.
Sizing = Callable[[Builder], dict[str, int]]


class PendingJob(NamedTuple):
    tool: Tool
    inputs: Any
    deliver: OutputCallbackType
    context: RuntimeContext


class Tool(CommandLineTool):
    _sizing: Sizing | None = None
    _on_host = False

    @cached_property
    def definition(self) -> Definition:
        return define(self)

    def job(
        self, job_order: Any, output_callbacks: OutputCallbackType, runtimeContext: RuntimeContext
    ) -> Generator[Any]:
        if runtimeContext.validate_only:
            yield from super().job(job_order, output_callbacks, runtimeContext)
        else:
            yield PendingJob(self, job_order, output_callbacks, runtimeContext)

    def build(
        self, pending: PendingJob, context: RuntimeContext, sizing: Sizing, on_host: bool
    ) -> JobBase:
        """cwltool's own job. The caller holds the workflow's lock."""
        self._sizing = sizing
        self._on_host = on_host
        job = next(super().job(pending.inputs, pending.deliver, context))
        assert isinstance(job, JobBase)
        return job

    def evalResources(
        self, builder: Builder, runtimeContext: RuntimeContext
    ) -> dict[str, int | float]:
        resources = super().evalResources(builder, runtimeContext)
        return {**resources, **self._sizing(builder)} if self._sizing else resources

    def make_job_runner(self, runtimeContext: RuntimeContext) -> type[JobBase]:
        # The host runtime, unlike --no-container, also takes tools that require a container.
        return CommandLineJob if self._on_host else super().make_job_runner(runtimeContext)


class ProcessMaker:
    """Makes each process of a document. cwltool calls it again for a workflow's steps."""

    def __init__(self) -> None:
        self._enclosing: list[object] = []

    def __call__(self, toolpath_object: CommentedMap, loadingContext: LoadingContext) -> Process:
        document, context = toolpath_object, loadingContext
        if not isinstance(document, dict):
            return default_make_tool(document, context)
        if document.get("class") == "CommandLineTool":
            return Tool(document, context)
        if (name := document.get("id")) and name in self._enclosing:
            raise ValidationException(f"{name} runs itself, which CWL does not allow")
        self._enclosing.append(name)
        try:
            return default_make_tool(document, context)
        finally:
            self._enclosing.pop()

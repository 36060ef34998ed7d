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

from taskberth_cwl.definition import Definition, define

# From a job's inputs to the values that replace cwltool's in `runtime`.
Sizing = Callable[[Builder], dict[str, int]]


class PendingJob(NamedTuple):
    tool: "Tool"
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
    ) -> Generator[Any, None, None]:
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


def make_process(toolpath_object: CommentedMap, loadingContext: LoadingContext) -> Process:
    if isinstance(toolpath_object, dict) and toolpath_object.get("class") == "CommandLineTool":
        return Tool(toolpath_object, loadingContext)
    return default_make_tool(toolpath_object, loadingContext)

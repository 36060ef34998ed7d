"""What each tool that a document can reach asks for, as far as that is known before a run."""

import os
from collections.abc import Collection, Iterator

from cwltool.command_line_tool import CommandLineTool
from cwltool.process import Process, shortname
from cwltool.workflow import Workflow

from taskberth.plugin_api import Certainty, TaskRequest, rules
from taskberth_cwl.documents import place_of
from taskberth_cwl.resources import ResourceReader


def name_of(target: Process) -> str:
    """The document's own id, or its file's name."""
    return os.path.basename(shortname(target.tool["id"])).removesuffix(".cwl")


def task_requests(
    target: Process, local_types: Collection[str], healthomics: bool = False
) -> list[TaskRequest]:
    requests = []
    for tool, steps, certainty in _tools(target, (), "always"):
        task = steps[-1] if steps else name_of(tool)
        reader = ResourceReader(tool, task, lambda _: rules.Unknown(), local_types, healthomics)
        resources = reader.read()
        request = TaskRequest(
            task=task,
            call=".".join(steps) or task,
            place=place_of(tool.tool),
            certainty=certainty,
            profiles=resources.profiles,
            findings=resources.findings,
        )
        requests.append(request)
    return requests


def _tools(
    target: Process, steps: tuple[str, ...], certainty: Certainty
) -> Iterator[tuple[Process, tuple[str, ...], Certainty]]:
    if isinstance(target, CommandLineTool):
        yield target, steps, certainty
    elif isinstance(target, Workflow):
        # cwltool shuffles them.
        for step in sorted(target.steps, key=lambda step: (place_of(step.tool).line, step.id)):
            inner = certainty
            if "when" in step.tool:
                inner = "conditional"
            elif "scatter" in step.tool and certainty == "always":
                inner = "scattered"
            yield from _tools(step.embedded_tool, (*steps, shortname(step.id)), inner)

"""What each tool that a document can reach asks for, as far as that is known before a run."""

import os
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from cwltool.command_line_tool import CommandLineTool
from cwltool.process import Process, shortname
from cwltool.workflow import Workflow

from taskberth.plugin_api import Certainty, TaskRequest, rules
from taskberth_cwl.documents import place_of, requirement
from taskberth_cwl.foresight import Known, foresee, given_to_step, nothing_known, with_defaults
from taskberth_cwl.resources import ResourceReader


class _Reached(NamedTuple):
    process: Process
    steps: tuple[str, ...]
    certainty: Certainty
    known: Known


def name_of(target: Process) -> str:
    """The document's own id, or its file's name."""
    return os.path.basename(shortname(target.tool["id"])).removesuffix(".cwl")


def task_requests(
    target: Process,
    inputs: Mapping[str, Any],
    local_types: Collection[str],
    healthomics: bool = False,
) -> list[TaskRequest]:
    """An input that is absent from `inputs` may yet be given, unless it has a default."""
    optional = {shortname(each["id"]) for each in target.tool["inputs"] if is_optional(each)}
    given = with_defaults(
        target, lambda name: inputs.get(name, None if name in optional else rules.Unknown())
    )
    requests = []
    for tool, steps, certainty, known in _tools(_Reached(target, (), "always", given)):
        task, evaluate = steps[-1] if steps else name_of(tool), partial(foresee, tool, known=known)
        resources = ResourceReader(tool, task, evaluate, local_types, healthomics).read()
        image = evaluate(requirement(tool, "DockerRequirement").get("dockerPull"))
        request = TaskRequest(
            task=task,
            call=".".join(steps) or task,
            place=place_of(tool.tool),
            certainty=certainty,
            profiles=resources.profiles,
            findings=resources.findings,
            image=str(image) if isinstance(image, str) else None,
        )
        requests.append(request)
    return requests


def inner_defaults(target: Process) -> Iterator[Any]:
    """Those of steps and their processes that nothing is connected to."""
    for step in target.steps if isinstance(target, Workflow) else ():
        connected = {shortname(each["id"]) for each in step.tool["inputs"] if "source" in each}
        declared = (*step.embedded_tool.tool["inputs"], *step.tool["inputs"])
        defaults = {shortname(d["id"]): d["default"] for d in declared if "default" in d}
        yield from (value for name, value in defaults.items() if name not in connected)
        yield from inner_defaults(step.embedded_tool)


def is_optional(declared: Mapping[str, Any]) -> bool:
    kind = declared["type"]
    return "default" in declared or "null" in (kind if isinstance(kind, list) else [kind])


def _tools(reached: _Reached) -> Iterator[_Reached]:
    target = reached.process
    if isinstance(target, CommandLineTool):
        yield reached
    elif isinstance(target, Workflow):
        # cwltool shuffles them.
        for step in sorted(target.steps, key=lambda step: (place_of(step.tool).line, step.id)):
            certainty, inner = reached.certainty, step.embedded_tool
            if "when" in step.tool:
                certainty = "conditional"
            elif "scatter" in step.tool and certainty == "always":
                certainty = "scattered"
            # A step that is skipped is never sized, so its inputs may be anything.
            given = given_to_step(step, target, reached.known)
            known = nothing_known if certainty == "conditional" else with_defaults(inner, given)
            steps = *reached.steps, shortname(step.id)
            yield from _tools(_Reached(inner, steps, certainty, known))

"""The values of a process's inputs and expressions, where a run could not change them."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from cwl_utils.expression import interpolate, jshead
from cwltool.process import Process, shortname
from cwltool.utils import aslist
from cwltool.workflow import WorkflowStep

from taskberth.plugin_api import rules
from taskberth_cwl.documents import files_in, is_expression, plain, requirement

# From the name of an input to its value, or to rules.Unknown.
Known = Callable[[str], Any]

_READS = re.compile(r"\b(?:inputs\.(\w+)|(inputs|runtime|self|Date|Math\.random)\b)")


def nothing_known(name: str) -> rules.Unknown:
    return rules.Unknown()


def with_defaults(process: Process, given: Known) -> Known:
    defaults = {shortname(each["id"]): each.get("default") for each in process.tool["inputs"]}

    def value(name: str) -> Any:
        found = given(name) if name in defaults else rules.Unknown()
        found = defaults.get(name) if found is None else found
        # What cwltool tells of a file, such as its size, is filled in as a job starts.
        return rules.Unknown() if any(files_in(found)) else found

    return value


def given_to_step(step: WorkflowStep, workflow: Process, known: Known) -> Known:
    inputs = {shortname(each["id"]): each for each in step.tool["inputs"]}
    workflow_inputs = {each["id"] for each in workflow.tool["inputs"]}
    scattered = set(map(shortname, aslist(step.tool.get("scatter", []))))

    def from_source(name: str) -> Any:
        entry = inputs.get(name, {})
        source, found = entry.get("source"), None
        if source is not None:
            is_plain = isinstance(source, str) and not {"linkMerge", "pickValue"} & entry.keys()
            if not (is_plain and source in workflow_inputs):
                return rules.Unknown()
            found = known(shortname(source))
        found = entry.get("default") if found is None else found
        return rules.Unknown() if name in scattered or any(files_in(found)) else found

    @functools.cache
    def value(name: str) -> Any:
        if (expression := inputs.get(name, {}).get("valueFrom")) is None:
            return from_source(name)
        return foresee(step, expression, from_source, {"self": from_source(name)})

    return value


def foresee(holder: Process, expression: Any, known: Known, more: Mapping[str, Any] = {}) -> Any:
    """Unknown unless it reads only known inputs, each by name."""
    if not is_expression(expression):
        return expression
    library = requirement(holder, "InlineJavascriptRequirement").get("expressionLib", [])
    reads = _READS.findall("\n".join([expression, *library]))
    inputs = {name: known(name) for name, _ in reads if name}
    others = {word: more.get(word, rules.Unknown()) for _, word in reads if word}
    if any(isinstance(each, rules.Unknown) for each in (*inputs.values(), *others.values())):
        return rules.Unknown()
    variables = plain({"inputs": inputs, "self": others.get("self"), "runtime": {}})
    has_javascript = bool(holder.get_requirement("InlineJavascriptRequirement")[0])
    try:
        return interpolate(
            expression, variables, jslib=jshead(library, variables), fullJS=has_javascript
        )
    except Exception:  # of any kind; the run will report it, if it gets that far
        return rules.Unknown()

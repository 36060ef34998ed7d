"""A tool's document as canonical texts: the same wherever it lies and whichever step runs it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cwltool.process import Process, shortname
from cwltool.update import ORIGINAL_CWLVERSION

from taskberth_cwl import names
from taskberth_cwl.documents import is_expression, is_file_or_folder

# These change neither what a job sees nor what it gives, but through its image and its grant.
_NOT_SEEN = {
    "MultipleInputFeatureRequirement",
    "ScatterFeatureRequirement",
    "StepInputExpressionRequirement",
    "SubworkflowFeatureRequirement",
    "ToolTimeLimit",
    "WorkReuse",
    names.CUDA,
    names.FALLBACK,
    names.OUT_OF_MEMORY_RETRY,
}
# Defaults count through the inputs that they become.
_SKIPPED_KEYS = {"doc", "label", "default", "$namespaces", "$schemas", names.RETRY_ON_5XX}
_IDENTIFIER_KEYS = {"id", "name", "type", "items", "symbols", "secrets"}

_READS_GRANT = re.compile(r"\bruntime\b(?!\.(?:outdir|tmpdir|exitCode)\b)")
_READS_LOCATION = re.compile(r"\blocation\b")


class Definition(NamedTuple):
    texts: dict[str, str]
    has_unnamed_streams: bool  # then cwltool makes up a name for stdout or stderr
    reads_grant: bool  # an expression may use `runtime.cores` or the like
    reads_locations: bool  # an expression may use where an input lies


def define(tool: Process) -> Definition:
    document = tool.tool
    outside = ("id", "name", "requirements", "hints", "cwlVersion", ORIGINAL_CWLVERSION)
    parts = {"tool": _canonical({k: v for k, v in document.items() if k not in outside})}
    parts["cwlVersion"] = tool.metadata.get(ORIGINAL_CWLVERSION)
    entry: Any
    for entry in (*tool.hints, *tool.requirements):  # the last of each class is in effect
        if (kind := entry["class"]) == "DockerRequirement":
            parts["dockerOutputDirectory"] = entry.get("dockerOutputDirectory")
        elif kind not in _NOT_SEEN:
            parts[kind] = _canonical(entry)
    code = [
        *_expressions(parts),
        *parts.get("InlineJavascriptRequirement", {}).get("expressionLib", ()),
    ]
    # Such a name is a digest of the document, with its path.
    written = document.lc.data or {}
    made_up = [document[s] for s in ("stdout", "stderr") if s in document and s not in written]
    texts = {
        str(name): json.dumps(part, sort_keys=True, default=str) for name, part in parts.items()
    }
    for name in made_up:
        texts["tool"] = texts["tool"].replace(name, "")
    return Definition(
        texts,
        has_unnamed_streams=bool(made_up),
        reads_grant=any(map(_READS_GRANT.search, code)),
        reads_locations=any(map(_READS_LOCATION.search, code)),
    )


def _canonical(value: Any, key: str = "") -> Any:
    if isinstance(value, Mapping):
        # A file that the document names is keyed by its content, as an input.
        skipped = ("location", "path") if is_file_or_folder(value) else _SKIPPED_KEYS
        return {str(k): _canonical(v, k) for k, v in value.items() if k not in skipped}
    if isinstance(value, list):
        return [_canonical(item, key) for item in value]
    if isinstance(value, str) and key in _IDENTIFIER_KEYS:
        if "#" in value:
            return shortname(value)
        return "" if value.startswith("_:") else value
    return value


def _expressions(value: Any) -> Iterator[str]:
    if is_expression(value):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _expressions(part)

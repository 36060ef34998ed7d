"""Inputs given as NAME=VALUE, read by the types that the document declares."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from cwltool.process import Process, shortname
from schema_salad.ref_resolver import file_uri

from taskberth.plugin_api import UsageError, did_you_mean
from taskberth_cwl.documents import Document


def read_assignments(words: Sequence[str], target: Process) -> Document:
    """Repeating a name adds to its array."""
    types = {shortname(declared["id"]): declared["type"] for declared in target.tool["inputs"]}
    values: Document = {}
    for name, equals, text in (word.partition("=") for word in words):
        if not equals:
            raise UsageError(f"{name} is not NAME=VALUE; a file of inputs goes after -i")
        if name not in types:
            known = ", ".join(types) or "none"
            raise UsageError(f"there is no input {name}{did_you_mean(name, types)}; it has {known}")
        kind = _without_null(types[name])
        if isinstance(kind, Mapping) and kind["type"] == "array":
            values.setdefault(name, []).append(_value(name, text, _without_null(kind["items"])))
        else:
            values[name] = _value(name, text, kind)
    return values


def _without_null(kind: Any) -> Any:
    """Of a union, the first type that is not null."""
    return next((k for k in kind if k != "null"), "null") if isinstance(kind, list) else kind


def _value(name: str, text: str, kind: Any) -> Any:
    if kind in ("File", "Directory"):
        if "://" in text:
            return {"class": kind, "location": text}
        if not (os.path.isfile if kind == "File" else os.path.isdir)(text):
            raise UsageError(f"{name}: there is no {kind.lower()} {text}; check the path")
        return {"class": kind, "location": file_uri(os.path.abspath(text))}
    if kind == "string":
        return text
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text  # a symbol of an enum, or a mistake that cwltool will name
    is_enum = isinstance(kind, Mapping) and kind["type"] == "enum"
    return text if is_enum else value

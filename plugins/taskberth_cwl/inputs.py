"""A process's inputs, from its job file, the settings and NAME=VALUE, with every gap."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from cwltool.command_line_tool import PathCheckingMode
from cwltool.process import Process, shortname
from schema_salad.exceptions import ValidationException
from schema_salad.ref_resolver import file_uri

from taskberth.plugin_api import Inputs, Settings, UsageError, did_you_mean, is_uri
from taskberth_cwl.cwltool_private import check_types
from taskberth_cwl.documents import Document, files_in, is_local, local_path
from taskberth_cwl.reachable import inner_defaults, is_optional, name_of


def complete_inputs(
    target: Process, loaded: Document, arguments: Namespace, settings: Settings, running: bool
) -> Inputs:
    """`loaded` is the job file as cwltool has read it, with the document's defaults."""
    declared = {shortname(each["id"]): each for each in target.tool["inputs"]}
    types = {name: each["type"] for name, each in declared.items()}
    defaults = {name: each["default"] for name, each in declared.items() if "default" in each}
    in_file = getattr(getattr(loaded, "lc", None), "data", None) or {}  # its keys' line numbers
    written = {
        name: value
        for name, value in loaded.items()
        if name in in_file or name not in defaults or value is not defaults[name]
    }
    given = Inputs(
        arguments.workflow,
        arguments.input_file,
        name_of(target),
        settings,
        written,
        arguments.inputs,
    )
    values = given.values
    values |= _read_assignments(arguments.inputs, types)
    given.add_defaults(declared)
    for name in values:
        if name in declared:
            values[name] = _with_files(values[name], types[name])
        elif name.isidentifier():  # CWL allows other keys, and has some of its own
            given.note_unknown(name, declared, "warning")
    values |= {name: value for name, value in defaults.items() if name not in values}
    absent = [n for n in declared if values.get(n) is None and not is_optional(declared[n])]
    given.note_missing(absent, running or bool(arguments.input_file))
    for name in declared:
        _check_files(name, values.get(name), given)
        if not running:
            _warn_of_odd_names(name, values.get(name), given)
    for file in files_in(list(inner_defaults(target))):
        if not is_local(file):
            given.note_uri(unquote(file["location"]), file["class"] == "Directory", "warning")
    if not absent:
        try:
            check_types(target, values)
        except ValidationException as error:
            given.note_gap(" ".join(str(error).split()), "Correct its value")
    return given


def _with_files(value: Any, kind: Any) -> Any:
    """A URI or an absolute path may stand for a File or Directory, as it does in WDL."""
    if isinstance(kind, list) and len([each for each in kind if each != "null"]) > 1:
        return value
    kind = _without_null(kind)
    if isinstance(value, list) and isinstance(kind, Mapping) and kind["type"] == "array":
        return [_with_files(item, kind["items"]) for item in value]
    if kind not in ("File", "Directory") or not isinstance(value, str):
        return value
    return _located(value, kind) if is_uri(value) or os.path.isabs(value) else value


def _located(text: str, kind: str) -> Document:
    """A location is a URI, in which the # or % of a file's or an object's name is escaped."""
    if not is_uri(text):
        return {"class": kind, "location": file_uri(os.path.abspath(text))}
    is_escaped = text.startswith(("file:", "http:", "https:"))
    return {"class": kind, "location": text if is_escaped else quote(text, safe=":/{}")}


def _check_files(name: str, value: Any, given: Inputs) -> None:
    for file in files_in(value):
        location, is_folder = str(file.get("location", "")), file["class"] == "Directory"
        if location.startswith("file://"):
            if not os.path.exists(path := local_path(location)):
                given.note_gap(f"the input {name}: there is nothing at {path}", "Check the path")
        elif is_uri(location):
            given.note_uri(unquote(location), is_folder)


def _warn_of_odd_names(name: str, value: Any, given: Inputs) -> None:
    for file in files_in(value):
        basename = file.get("basename") or unquote(file.get("location", "")).rpartition("/")[2]
        if basename and not PathCheckingMode.STRICT.value.match(basename):
            problem = f"the input {name} is named {basename!r}, which a shell could misread"
            given.note_gap(problem, "Rename it, or run with --relax-path-checks", "warning")


def _read_assignments(words: Sequence[str], types: Document) -> Document:
    """Repeating a name adds to its array."""
    values: Document = {}
    for name, _, text in (word.partition("=") for word in words):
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
        if not (is_uri(text) or (os.path.isfile if kind == "File" else os.path.isdir)(text)):
            raise UsageError(f"{name}: there is no {kind.lower()} {text}; check the path")
        return _located(text, kind)
    if kind == "string":
        return text
    try:
        value = json.loads(text)
    except ValueError, RecursionError:
        return text  # a symbol of an enum, or a mistake that cwltool will name
    is_enum = isinstance(kind, Mapping) and kind["type"] == "enum"
    return text if is_enum else value

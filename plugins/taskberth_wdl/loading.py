"""Loads a WDL document and its inputs, with errors that a person can act on."""

import contextlib
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import WDL
from WDL import CLI, Error, Tree
from WDL.runtime import download
from WDL.runtime.config import Loader

from taskberth.plugin_api import (
    RulesBroken,
    Settings,
    TaskRequest,
    UsageError,
    errors_in,
    rules,
    user_folder,
)
from taskberth_wdl.miniwdl_private import Values, checked_by_value
from taskberth_wdl.miniwdl_private.shortcuts import (
    cache_grammars,
    inputs_file_read_as,
    take_shortcuts,
)
from taskberth_wdl.reachable import task_requests

_DOCUMENT_ERRORS = (
    Error.SyntaxError,
    Error.ImportError,
    Error.ValidationError,
    Error.MultipleValidationErrors,
)
# Far above real workflows, and low enough that the parser's stack cannot overflow.
_RECURSION_LIMIT = 10_000


class OrderUnloadable(RulesBroken):
    """miniwdl rejects a fallback order, for reasons that the rules can name."""

    def __init__(self, requests: Sequence[TaskRequest]) -> None:
        super().__init__(
            dict.fromkeys(f for request in requests for f in errors_in(request.findings))
        )
        self.requests = requests


def check_requests(arguments: Namespace, settings: Settings) -> Sequence[TaskRequest]:
    try:
        document = load_document(arguments, settings)
    except OrderUnloadable as unloadable:
        return unloadable.requests
    cfg = Loader(logging.getLogger("miniwdl-run"))
    target, inputs = load_inputs(document, arguments, cfg, complete=False)
    return task_requests(target, inputs, settings.local_types, arguments.healthomics)


def load_document(arguments: Namespace, settings: Settings) -> Tree.Document:
    sys.setrecursionlimit(_RECURSION_LIMIT)
    cache_grammars(user_folder("cache") / "grammars")
    take_shortcuts()
    try:
        return _load(arguments)
    except _DOCUMENT_ERRORS as error:
        with (
            contextlib.suppress(*_DOCUMENT_ERRORS, Error.InputError),
            checked_by_value(rules.ORDER),
        ):
            target = CLI.runner_exe(_load(arguments), arguments.task)
            requests = task_requests(target, WDL.Env.Bindings(), settings.local_types)
            if any(errors_in(request.findings) for request in requests):
                raise OrderUnloadable(requests) from None
        raise UsageError("\n".join(_describe(error))) from None


def _load(arguments: Namespace) -> Tree.Document:
    from_url = CLI.make_read_source(False)

    async def read_source(uri: str, path: list[str], importer: Tree.Document | None) -> Any:
        if "://" in uri.removeprefix("file://") or (importer and "://" in importer.pos.abspath):
            return await from_url(uri, path, importer)
        found = await WDL.resolve_file_import(uri, path, importer)
        return WDL.ReadSourceResult(Path(found).read_text(encoding="utf-8-sig"), found)

    try:
        return WDL.load(
            arguments.workflow, arguments.path, not arguments.no_quant_check, read_source
        )
    except (OSError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"cannot read {arguments.workflow}: {_cause(error)}") from None


def _describe(error: BaseException) -> Iterator[str]:
    if isinstance(error, Error.MultipleValidationErrors):
        for each in error.exceptions:
            yield from _describe(each)
    elif isinstance(error, Error.SyntaxError | Error.ImportError | Error.ValidationError):
        pos = error.pos
        yield f"{pos.uri}:{pos.line}:{pos.column}: {str(error).strip()}".replace("\t", " ")
        lines = (getattr(error, "source_text", None) or "").split("\n")
        if 0 < pos.line <= len(lines) and (line := lines[pos.line - 1].strip()):
            yield "    " + line[:200].replace("\t", " ")
        if isinstance(error, Error.ImportError) and error.__cause__:
            yield from _describe(error.__cause__)
    else:
        yield _cause(error)


def _cause(error: BaseException) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8; save it in that encoding"
    if isinstance(error, RecursionError):
        return "it is nested too deeply; split its longest expression"
    return str(getattr(error, "strerror", None) or error)


def load_inputs(
    document: Tree.Document, arguments: Namespace, cfg: Loader, complete: bool
) -> tuple[Tree.Task | Tree.Workflow, Values]:
    """`complete` demands every required input, and that every local file exists."""

    def needs_no_check(path: str, directory: bool) -> bool:
        return not complete or download.able(cfg, path, directory=directory)

    given = _read_inputs(arguments.input_file) if arguments.input_file else {}
    copies = cfg["file_io"].get_bool("copy_input_files")
    try:
        with inputs_file_read_as(given):
            target, inputs, _ = CLI.runner_input(
                document,
                arguments.inputs,
                None,
                arguments.empty,
                arguments.none,
                task=arguments.task,
                check_required=complete,
                downloadable=needs_no_check,
                root="/" if copies else cfg["file_io"]["root"],
            )
    except (Error.RuntimeError, ValueError, OSError, RecursionError) as error:
        raise UsageError(f"check the inputs: {error}") from None
    return target, inputs


def _read_inputs(source: str) -> dict[str, Any]:
    """A file, `-` for standard input, or JSON itself, as miniwdl takes them."""
    try:
        if source.lstrip().startswith("{"):
            text, source = source, "--input"
        else:
            text = Path("/dev/stdin" if source == "-" else source).read_text(encoding="utf-8-sig")
        is_yaml = source.lower().endswith((".yaml", ".yml"))
        given = _parse_yaml(text) if is_yaml else json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read the inputs in {source}: {_cause(error)}") from None
    if not isinstance(given, dict) or not all(isinstance(name, str) for name in given):
        raise UsageError(f'the inputs in {source} must be an object, as in {{"name": "value"}}')
    return given


def _parse_yaml(text: str) -> object:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise ValueError(error) from None

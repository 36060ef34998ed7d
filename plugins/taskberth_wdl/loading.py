"""Loads a WDL document, with errors that a person can act on."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import WDL
from WDL import CLI, Error, Tree

from taskberth.plugin_api import (
    RulesBroken,
    Settings,
    TaskRequest,
    UsageError,
    errors_in,
    printable,
    rules,
    user_folder,
    why_unreadable,
)
from taskberth_wdl.miniwdl_private import checked_by_value
from taskberth_wdl.miniwdl_private.shortcuts import (
    cache_grammars,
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


def load_document(arguments: Namespace, settings: Settings) -> Tree.Document:
    sys.setrecursionlimit(_RECURSION_LIMIT)
    cache_grammars(user_folder("cache") / "grammars")
    take_shortcuts()
    try:
        return _load(arguments)
    except _DOCUMENT_ERRORS as error:
        with contextlib.suppress(*_DOCUMENT_ERRORS):
            document = _load(arguments, relaxed=True)
            # Cromwell and HealthOmics let these by, and a value that is absent still fails.
            mismatch = printable(next(_describe(error)))
            print(f"warning: {mismatch}. Optional types are checked loosely", file=sys.stderr)
            return document
        with (
            contextlib.suppress(*_DOCUMENT_ERRORS, Error.InputError),
            checked_by_value(rules.ORDER),
        ):
            target = CLI.runner_exe(_load(arguments, relaxed=True), arguments.task)
            requests = task_requests(target, WDL.Env.Bindings(), settings.local_types)
            if any(errors_in(request.findings) for request in requests):
                raise OrderUnloadable(requests) from None
        raise UsageError("\n".join(_describe(error))) from None


def _load(arguments: Namespace, relaxed: bool = False) -> Tree.Document:
    from_url = CLI.make_read_source(False)

    async def read_source(uri: str, path: list[str], importer: Tree.Document | None) -> Any:
        if "://" in uri.removeprefix("file://") or (importer and "://" in importer.pos.abspath):
            return await from_url(uri, path, importer)
        found = await WDL.resolve_file_import(uri, path, importer)
        return WDL.ReadSourceResult(Path(found).read_text(encoding="utf-8-sig"), found)

    try:
        document = WDL.load(arguments.workflow, arguments.path, not relaxed, read_source)
    except (OSError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"cannot read {arguments.workflow}: {why_unreadable(error)}") from None
    if not (document.workflow or document.tasks):
        raise UsageError(f"{arguments.workflow} has no workflow or task; name a file that has")
    return document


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
        yield why_unreadable(error)

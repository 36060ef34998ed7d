"""Small readers for what cwltool has loaded."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from cwltool.utils import HasReqsHints
from schema_salad.ref_resolver import uri_file_path

from taskberth.plugin_api import Place

Document = dict[str, Any]


def requirement(holder: HasReqsHints, name: str) -> Document:
    """The one in effect, be it a requirement or a hint. Empty if there is none."""
    found: Any = holder.get_requirement(name)[0]
    return found or {}


def plain(value: Any) -> Any:
    """A copy without the YAML reader's own subclasses, which the executor does not take."""
    return json.loads(json.dumps(value, default=str))


def is_expression(value: object) -> bool:
    return isinstance(value, str) and ("$(" in value or "${" in value)


def is_file_or_folder(value: object) -> bool:
    return isinstance(value, Mapping) and value.get("class") in ("File", "Directory")


def files_in(value: Any) -> Iterator[Document]:
    """Every File and Directory, each before its secondary files or its listing."""
    if is_file_or_folder(value):
        yield value
    parts = value.values() if isinstance(value, Mapping) else value
    for part in parts if isinstance(value, Mapping | list) else ():
        yield from files_in(part)


def is_local(file: Document) -> bool:
    """On this machine's disks by its own name, or a literal."""
    location: str = file.get("location", "_:")
    return location.startswith(("file:", "_:"))


def local_path(location: str) -> str:
    return uri_file_path(location) if location.startswith("file://") else location


def place_of(node: Any, key: str | int | None = None, otherwise: Place | None = None) -> Place:
    """Where a map or list, or an item of it, was written. Computed values have no place."""
    marks = getattr(node, "lc", None)
    if not (marks and (file := getattr(marks, "filename", None))):
        return otherwise or Place("?", 0)
    lines = marks.data or {}
    line = lines[key][0] if key in lines else marks.line or 0
    return Place(
        os.path.relpath(local_path(file)) if "://" not in file else local_path(file), line + 1
    )

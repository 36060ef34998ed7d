"""Tables and JSON on standard output."""

import sys
from collections.abc import Iterable, Sequence
lazy import json

import msgspec

from taskberth.runs.wording import printable


def json_text(value: object) -> str:
    """In ASCII, so that no name can drive the terminal."""
    try:
        compact = json.dumps(msgspec.to_builtins(value))
        return msgspec.json.format(compact) + "\n"  # several times as quick as Python's own indent
    except ValueError:  # a file name that is not UTF-8
        return json.dumps(msgspec.to_builtins(value), indent=2) + "\n"


def table_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain aligned text, which suits a pipe as well as a terminal."""
    cells = [[printable(str(cell)) for cell in row] for row in (map(str.upper, headings), *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "".join(
        "  ".join(map(str.ljust, row, widths, strict=False)).rstrip() + "\n" for row in cells
    )


def print_json(value: object) -> None:
    sys.stdout.write(json_text(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    sys.stdout.write(table_text(headings, rows))


def print_lines(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")

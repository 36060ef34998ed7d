"""Tables and JSON on standard output."""

import sys
from collections.abc import Iterable, Sequence

import msgspec

from taskberth.runs.wording import printable


def print_json(value: object) -> None:
    import json

    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned text, which suits a pipe as well as a terminal."""
    cells = [[printable(str(cell)) for cell in row] for row in (map(str.upper, headings), *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sys.stdout.write(
        "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)
    )

"""The end of a failed task's standard error."""

import os
import re

_BYTES_READ, _LINES_SHOWN = 4096, 10
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


def last_lines(path: str) -> list[str]:
    """None of anything but a plain file, as a task may have put a link or a pipe in its place."""
    if os.path.islink(path) or not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _BYTES_READ))
            text = _COLOUR.sub("", file.read().decode(errors="replace")).rstrip()
    except OSError:
        return []
    # As on a terminal, a progress bar is one line, however often it was redrawn.
    lines = text.split("\n")[-_LINES_SHOWN:] if text else []
    return [line.rstrip().rpartition("\r")[2].expandtabs() for line in lines]

"""The end of a failed task's standard error."""

import os

_BYTES_READ, _LINES_SHOWN = 4096, 10


def last_lines(path: str) -> list[str]:
    """None of anything but a plain file, as a task may have put a link or a pipe in its place."""
    if os.path.islink(path) or not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _BYTES_READ))
            return file.read().decode(errors="replace").splitlines()[-_LINES_SHOWN:]
    except OSError:
        return []

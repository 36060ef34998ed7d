"""The files that a launch's output goes to, for the run's record."""

import os

from taskberth.runtimes.base import Launch


def log_files(launch: Launch) -> tuple[str | None, str | None]:
    """Of standard output and error. None for a stream that is the run's own, or no plain file."""
    if launch.stream_files:
        return launch.stream_files
    return _file_of(launch.streams[1]), _file_of(launch.streams[2])


def _file_of(descriptor: int) -> str | None:
    if descriptor <= 2:
        return None
    path = os.path.realpath(f"/proc/self/fd/{descriptor}")
    return path if os.path.isfile(path) else None

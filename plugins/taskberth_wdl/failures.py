"""taskberth's errors as miniwdl's."""

import contextlib
from collections.abc import Iterator

from WDL import Error
from WDL.runtime import Terminated

from taskberth.plugin_api import Cancelled, NoProfileAvailable, TaskberthError


class TaskberthFailure(Error.RuntimeError):
    pass


class PastRetries(BaseException):
    """Carries an error through miniwdl's retry loop, which would retry any Exception."""

    def __init__(self, error: TaskberthError) -> None:
        self.error = error


@contextlib.contextmanager
def as_miniwdl_errors() -> Iterator[None]:
    try:
        yield
    except (TaskberthError, PastRetries) as raised:
        error = raised.error if isinstance(raised, PastRetries) else raised
        if isinstance(error, Cancelled):
            raise Terminated(quiet=True) from None
        details = {}
        if isinstance(error, NoProfileAvailable):
            details = {"reason": error.code, "profiles": list(error.profiles)}
        raise TaskberthFailure(str(error), more_info=details) from None

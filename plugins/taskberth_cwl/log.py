"""cwltool's log, which this plugin also writes to, so that --quiet and --debug apply."""

import logging
import re

from taskberth_cwl import names

logger = logging.getLogger("cwltool")

_URI_AS_NAME = re.compile(r"URI prefix '(\w+)' of '\1://")
# By how cwltool's message ends.
_COMPLETIONS = {
    "contains illegal characters": ". Rename it, or pass --relax-path-checks",
    "The error was: ": "it, or its file of inputs, seems to be empty",
}


def correct_messages(debug: bool) -> None:
    logger.addFilter(_corrected)
    # It logs a traceback for each expression that fails, and then raises the same error.
    logging.getLogger("cwl_utils").addFilter(lambda record: debug or not record.exc_info)
    # It takes the scheme of s3://bucket/key for a namespace that was not declared.
    logging.getLogger("salad").addFilter(lambda record: not _URI_AS_NAME.match(record.getMessage()))


def _corrected(record: logging.LogRecord) -> bool:
    text = record.getMessage()
    for ending, rest in _COMPLETIONS.items():
        if text.endswith(ending):
            record.msg, record.args = text + rest, ()
    # cwltool wraps its lines.
    return f"Unknown hint {names.OUT_OF_MEMORY_RETRY}" not in " ".join(text.split())

"""cwltool's log, which this plugin also writes to, so that --quiet and --debug apply."""

import logging
import re

from taskberth_cwl import names

logger = logging.getLogger("cwltool")

# Its loader takes s3: for a namespace that was not declared, and cannot look for such a default.
_ABOUT_A_SCHEME = re.compile(r"URI prefix '(\w+)' of '\1://|Warning: Unsupported scheme")
# It takes an extension's class for a broken link, in a step of a packed document.
_ABOUT_OUR_HINT = re.compile(
    rf"\S+ Warning: checking item Warning: Field 'class' contains undefined reference to "
    rf"'{re.escape(names.FALLBACK)}'"
)

# By how cwltool's message ends.
_COMPLETIONS = {
    "contains illegal characters": ". Rename it, or pass --relax-path-checks",
    "The error was: ": "it, or its file of inputs, seems to be empty",
}


def correct_messages(debug: bool) -> None:
    logger.addFilter(_corrected)
    # It logs a traceback for each expression that fails, and then raises the same error.
    logging.getLogger("cwl_utils").addFilter(lambda record: debug or not record.exc_info)
    logging.getLogger("salad").addFilter(_corrected)


def _corrected(record: logging.LogRecord) -> bool:
    text = record.getMessage()
    for ending, rest in _COMPLETIONS.items():
        if text.endswith(ending):
            record.msg, record.args = text + rest, ()
    # cwltool wraps its lines.
    text = " ".join(text.split())
    is_ours = f"Unknown hint {names.OUT_OF_MEMORY_RETRY}" in text or _ABOUT_OUR_HINT.fullmatch(text)
    return not (is_ours or _ABOUT_A_SCHEME.search(text))

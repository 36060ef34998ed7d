"""`taskberth-cwl`: a cwl-runner with cwltool's flags, output and exit codes."""

import gc

lazy from taskberth_cwl.flags import run_as_flags_say

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> int:
    """Collecting garbage while cwltool loads, and again at exit, would add half a second."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return run_as_flags_say()
    finally:
        gc.freeze()

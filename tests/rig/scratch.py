"""Temporary folders that other Unix users can enter, as they cannot enter pytest's `tmp_path`."""

import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder(purpose, mode=0o755):
    # Names are short because sockets are made below here, and their paths end at 108 bytes.
    # Clean-up may fail: a container can leave files that only root may delete.
    with tempfile.TemporaryDirectory(prefix=f"tb-{purpose}-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        folder.chmod(mode)
        yield folder

"""The tests' image and its variants, imported from a tar because nothing can be pulled."""

import fcntl
import functools
import hashlib
import io
import subprocess
import tarfile
from pathlib import Path

from tests.rig.missing import RigUnavailable

TINY = "lab/tiny:1"
_RECIPE = Path(__file__).parents[2] / "containers" / "tests" / "rootfs.sh"
_DEFAULT_CHANGES = ("ENV PATH=/usr/local/bin:/usr/bin:/bin", 'CMD ["/bin/sh"]')
_CONTENT_LABEL = "lab.content"


def import_image(client, name, changes=(), files=None):
    """Point `name` at the tiny image plus Dockerfile `changes` and `files` ({path: text}).

    An image that already has this content is kept, so its id is stable while other tests use it.
    """
    archive = _with_files(_root_file_system(), files or {})
    changes = [*_DEFAULT_CHANGES, *changes]
    content = f"{_CONTENT_LABEL}={hashlib.sha256(archive + repr(changes).encode()).hexdigest()}"
    repository, tag = name.rsplit(":", 1)
    with _RECIPE.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers may all get here at once
        if not client.api.images(filters={"reference": name, "label": content}):
            progress = client.api.import_image_from_data(
                archive, repository, tag, changes=[*changes, f"LABEL {content}"]
            )
            if '"error"' in progress:
                raise RuntimeError(f"cannot import {name}: {progress}")
    return name


@functools.cache
def _root_file_system():
    recipe = subprocess.run(["sh", _RECIPE], capture_output=True)
    if recipe.returncode:
        raise RigUnavailable(recipe.stderr.decode().strip())
    return recipe.stdout


def _with_files(archive, files):
    buffer = io.BytesIO(archive)
    with tarfile.open(fileobj=buffer, mode="a") as tar:
        for path, text in files.items():
            data = text.encode()
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()

"""The folders whose files HealthOmics exports. Each run has its own, made when first written."""

import os
from collections.abc import Iterable, Mapping

from taskberth.plugin_api import Mount

_ON_AWS = ("/mnt/workflow/pubdir", "/mnt/workflow/output")


def export_folders(run_folder: str) -> dict[str, str]:
    """By their names on AWS."""
    return {path: os.path.join(run_folder, os.path.basename(path)) for path in _ON_AWS}


def run_folder(chosen: str | None, name: str) -> str:
    """As for WDL, DIR/. means DIR itself."""
    is_own = chosen is not None and os.path.basename(chosen) == "."
    return os.path.abspath(os.path.join(chosen or ".", "" if is_own else name))


def export_mounts(texts: Iterable[str], folders: Mapping[str, str]) -> tuple[Mount, ...]:
    """For a script that writes there itself, by either name."""
    text = "\n".join(texts)
    mounts = [
        Mount(here, named, writable=True)
        for on_aws, here in folders.items()
        for named in (on_aws, here)
        if named in text
    ]
    for mount in mounts:
        os.makedirs(mount.source, exist_ok=True)
    return tuple(mounts)

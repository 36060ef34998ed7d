"""Makes, forges and reads cache entries without an engine."""

import json
import os
import threading
from pathlib import Path

from blake3 import blake3

from taskberth.cache.digests import Digests
from taskberth.cache.key import key_of
from taskberth.cache.manifest import Manifest
from taskberth.cache.outputs import collect, restore
from taskberth.cache.store import Store
from taskberth.capacity.plan import Shape


def new_digests(folder, emit=lambda event: None):
    return Digests(folder / "state", emit, threading.Event())


def finished_task(folder, files, task="t"):
    """Write `files` ({name: bytes}) under `folder`; return a manifest and the paths to store."""
    (work := folder / "work").mkdir(parents=True)
    for name, data in files.items():
        (work / name).write_bytes(data)
    digests = new_digests(folder)
    outputs, sources = collect({"work": str(work)}, {}, digests)
    digests.close()
    parts = {"definition command": task}
    entry = Manifest(
        files=outputs.files,
        folders=outputs.folders,
        links={},
        other_outputs={},
        key=key_of(parts),
        key_parts=parts,
        profile=Shape(resource_type="cpu", cpus=1, memory_mib=1024, limits_memory=False),
        task=task,
        call=task,
        run="run",
        created=0,
        seconds=1,
    )
    return entry, sources


def put(cache, entry, sources):
    Store(cache).put(entry, sources, lambda: None)


def restored(cache, key, into):
    """The entry's files by base name, as a hit would give them; None if there is no entry."""
    if not (entry := Store(cache).read(key)):
        return None
    into.mkdir()
    restore(entry, str(cache), str(into), new_digests(into), hardlinks=False)
    return {path.name: path.read_bytes() for path in (into / "work").iterdir()}


def rewrite_manifest(path, change):
    """Apply `change` to a manifest's JSON, and give it the checksum that the format asks for."""
    entry = json.loads(path.read_text())
    del entry["checksum"]
    change(entry)
    body = json.dumps(entry)[1:]
    path.write_text(f'{{"checksum":"{blake3(body.encode()).hexdigest()}",{body}')


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if not p.is_dir())


def snapshot(folder, but=None):
    """Differs after any file below `folder` is made, removed, written, linked or chmodded."""
    found = {name: os.lstat(Path(folder, name)) for name in files_in(folder) if name != but}
    return {name: (s.st_mode, s.st_size, s.st_nlink, s.st_ctime_ns) for name, s in found.items()}

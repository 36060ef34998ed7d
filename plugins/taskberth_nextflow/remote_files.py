"""What Nextflow asks about URIs, answered without downloading anything."""

import threading
import zlib
from collections.abc import Iterable

from taskberth.plugin_api import Run, filled
from taskberth_nextflow.messages import Inspect, Inspected
lazy from taskberth.plugin_api import S3, S3Object


class RemoteFiles:
    """S3 is asked about each name once, so a run sees one state of it. Thread-safe."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._s3: S3 | None = None
        self._files: dict[str, S3Object] = {}  # by bucket/key
        self._folders: dict[str, set[str]] = {}  # those listed, with the names in them
        self._asked: set[str] = set()
        self._lock = threading.Lock()

    def locate(self, uri: str) -> str | None:
        """A local path, a URI in S3, or None for one that is left to Nextflow."""
        uris = self._run.uris
        if not uris.handles(uri):
            return None
        return uris.mapped(uri) or uris.check(uri) or filled(uri, self._run.settings.placeholders)

    def inspect(self, request: Inspect) -> Inspected:
        path = request.uri.removeprefix("s3://")
        with self._lock:
            self._look_up(path)
            if found := self._files.get(path):
                return Inspected(request.id, "file", found.size, _version([found]))
            if path not in self._folders:
                return Inspected(request.id, None)
            names = sorted(self._folders[path]) if request.listed else []
            return Inspected(request.id, "folder", 0, _version(self._beneath(path)), names)

    def _look_up(self, path: str) -> None:
        parts = path.split("/")
        if not path or any("/".join(parts[: n + 1]) in self._folders for n in range(len(parts))):
            return
        if path in self._asked:
            return
        self._s3 = self._s3 or S3(self._run.settings.s3_endpoint)
        bucket, _, key = path.partition("/")
        if key and (found := self._s3.find(bucket, key)):
            self._files[path] = found
        else:
            for each in self._s3.list(bucket, key and f"{key}/"):
                self._add(f"{bucket}/{each.key}", each, top=path)
        self._asked.add(path)

    def _add(self, path: str, found: S3Object, top: str) -> None:
        if not path.endswith("/"):
            self._files[path] = found
        while len(path) > len(top):
            path, _, name = path.rpartition("/")
            self._folders.setdefault(path, set()).update({name} - {"", ".", ".."})

    def _beneath(self, folder: str) -> Iterable[S3Object]:
        for path in (f"{folder}/{name}" for name in sorted(self._folders.get(folder, ()))):
            yield from [self._files[path]] if path in self._files else self._beneath(path)


def _version(objects: Iterable[S3Object]) -> int:
    """Stands for the time of the last change, by which -resume tells that an input differs."""
    return zlib.crc32(repr([(each.key, each.etag) for each in objects]).encode())

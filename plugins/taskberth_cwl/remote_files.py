"""Input files and folders that are not on this machine's disks by their own names.

They keep their locations, so that secondary files are looked for beside them, and cwltool is given
the local copy whenever it reads or stages one. S3 and mapped URIs come from the executor. Web
files are downloaded here, once in a run: cwltool would download one for each job, under the
workflow's lock, and take an error page for the file.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote

import requests
from cwltool.errors import WorkflowException
from cwltool.pathmapper import PathMapper
from cwltool.stdfsaccess import StdFsAccess
from schema_salad.ref_resolver import file_uri

from taskberth.plugin_api import Run, SourceError
from taskberth_cwl.documents import Document, files_in

_CHUNK_BYTES = 1 << 20
_SILENT_SECONDS = 60
_FILES_AT_ONCE = 4


class RemoteFiles:
    def __init__(self, run: Run, make_folder: Callable[[], str]) -> None:
        self._run, self._make_folder = run, make_folder
        self._downloaded: dict[str, str] = {}
        self._turns: dict[str, threading.Lock] = {}

    def fetch(self, value: Any, from_the_web: bool = True) -> None:
        """Ahead of cwltool, which would ask for them one by one, under the workflow's lock."""
        wanted = self._is_remote if from_the_web else self._is_stored
        if files := list(filter(wanted, files_in(value))):
            with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
                list(pool.map(self._path_of, files))

    def point_at_copies(self, outputs: Any) -> None:
        """For inputs that are passed on as outputs, which cwltool then copies."""
        for file in filter(self._is_stored, files_in(outputs)):
            file["location"] = file_uri(self._path_of(file))

    def mapper_class(self) -> type[PathMapper]:
        is_remote, path_of = self._is_remote, self._path_of

        class Mapper(PathMapper):
            def visit(
                self,
                obj: Any,
                stagedir: str,
                basedir: str,
                copy: bool = False,
                staged: bool = False,
            ) -> None:
                if not is_remote(obj) or (url := obj["location"]) in self:
                    return super().visit(obj, stagedir, basedir, copy, staged)
                folder = obj.get("dirname") or stagedir
                target = os.path.join(folder, obj["basename"])
                kind = "Writable" * copy + obj["class"]
                self.update(url, os.path.realpath(path_of(obj)), target, kind, staged)
                self.visitlisting(obj.get("listing", []), target, basedir, copy, staged=False)
                return self.visitlisting(
                    obj.get("secondaryFiles", []), folder, basedir, copy, staged
                )

        return Mapper

    def access_class(self) -> type[StdFsAccess]:
        run = self._run

        class Access(StdFsAccess):
            def _abs(self, p: str) -> str:
                if not ("://" in p and run.uris.handles(unquote(p))):
                    return super()._abs(p)
                try:
                    return run.localize(unquote(p))
                except SourceError as error:
                    if error.is_absent:
                        return f"{os.devnull}/{p}"  # where nothing can be
                    raise WorkflowException(str(error)) from error

            def exists(self, fn: str) -> bool:
                """cwltool asks this of secondary files, and fails by itself if one is required."""
                try:
                    return super().exists(fn)
                except WorkflowException as error:
                    if not (isinstance(error.__cause__, SourceError) and error.__cause__.is_denied):
                        raise
                run.warn(f"access to {unquote(fn)} is denied, so it is taken to be absent")
                return False

            def listdir(self, fn: str) -> list[str]:
                return super().listdir(file_uri(self._abs(fn)))

        return Access

    def _is_stored(self, file: Document) -> bool:
        location: str = file.get("location", "")
        return not location.startswith("file:") and self._run.uris.handles(unquote(location))

    def _is_remote(self, file: Document) -> bool:
        on_the_web = file.get("location", "").startswith(("http://", "https://"))
        return (on_the_web and file["class"] == "File") or self._is_stored(file)

    def _path_of(self, file: Document) -> str:
        url = file["location"]
        if self._is_stored(file):
            path = self._run.localize(unquote(url))
            if os.path.isdir(path) != (file["class"] == "Directory"):
                raise SourceError(f"{url} is not a {file['class']}. Correct its class or its name")
            return path
        with self._turns.setdefault(url, threading.Lock()):
            if url not in self._downloaded:
                self._downloaded[url] = self._download(url)
        return self._downloaded[url]

    def _download(self, url: str) -> str:
        path = os.path.join(self._make_folder(), "download")
        try:
            with requests.get(url, stream=True, timeout=_SILENT_SECONDS) as response:
                response.raise_for_status()
                with open(path, "wb") as file:
                    for chunk in response.iter_content(_CHUNK_BYTES):
                        self._run.check_cancel()
                        file.write(chunk)
        except OSError as error:  # which all of the library's errors are
            raise WorkflowException(f"cannot download {url}: {error}. Check the address") from None
        return path

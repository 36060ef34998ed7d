"""Input files that have an http or https location.

cwltool would download one for each job, under the workflow's lock, and take an error page for the
file. Here each is downloaded once in a run, before its first job is built.
"""

import os
import threading
from collections.abc import Callable
from typing import Any

import requests
from cwltool.errors import WorkflowException
from cwltool.pathmapper import PathMapper

from taskberth_cwl.documents import Document, files_in

_CHUNK_BYTES = 1 << 20
_SILENT_SECONDS = 60


class WebFiles:
    def __init__(self, make_folder: Callable[[], str], check_cancel: Callable[[], None]) -> None:
        self._make_folder, self._check_cancel = make_folder, check_cancel
        self._paths: dict[str, str] = {}
        self._turns: dict[str, threading.Lock] = {}

    def path_of(self, url: str) -> str:
        with self._turns.setdefault(url, threading.Lock()):
            if url not in self._paths:
                self._paths[url] = self._download(url)
        return self._paths[url]

    def mapper_class(self) -> type[PathMapper]:
        path_of = self.path_of

        class Mapper(PathMapper):
            def visit(
                self,
                obj: Any,
                stagedir: str,
                basedir: str,
                copy: bool = False,
                staged: bool = False,
            ) -> None:
                if not _is_on_the_web(obj) or (url := obj["location"]) in self:
                    return super().visit(obj, stagedir, basedir, copy, staged)
                folder = obj.get("dirname") or stagedir
                target, kind = f"{folder}/{obj['basename']}", "WritableFile" if copy else "File"
                self.update(url, path_of(url), target, kind, staged)
                return self.visitlisting(
                    obj.get("secondaryFiles", []), folder, basedir, copy, staged
                )

        return Mapper

    def _download(self, url: str) -> str:
        path = os.path.join(self._make_folder(), "download")
        try:
            with requests.get(url, stream=True, timeout=_SILENT_SECONDS) as response:
                response.raise_for_status()
                with open(path, "wb") as file:
                    for chunk in response.iter_content(_CHUNK_BYTES):
                        self._check_cancel()
                        file.write(chunk)
        except OSError as error:  # which all of the library's errors are
            raise WorkflowException(f"cannot download {url}: {error}. Check the address") from None
        return path


def urls_in(value: Any) -> list[str]:
    return [file["location"] for file in files_in(value) if _is_on_the_web(file)]


def _is_on_the_web(file: Document) -> bool:
    location: str = file.get("location", "")
    return location.startswith(("http://", "https://")) and file["class"] == "File"

"""Finds the local file or folder for a URI: where the settings map it, or in S3."""

import os
import threading
from collections.abc import Callable

from taskberth.errors import SourceError, quoted
from taskberth.runs import events
from taskberth.settings import Settings
from taskberth.sources.placeholders import filled, unfilled
lazy from taskberth.sources.downloads import Downloads

# Nothing but the settings can say where these are.
_ONLY_ON_AWS = ("omics://",)


class Uris:
    """Thread-safe."""

    def __init__(
        self,
        settings: Settings,
        emit: Callable[[events.Event], None] = lambda event: None,
        cancelled: threading.Event | None = None,
    ) -> None:
        self._settings, self._emit = settings, emit
        self._cancelled = cancelled or threading.Event()
        folders = {filled(key, settings.placeholders): at for key, at in settings.uris.items()}
        self._folders = sorted(folders.items(), key=lambda item: -len(item[0]))
        self._downloads: Downloads | None = None
        self._opening = threading.Lock()

    @property
    def schemes(self) -> set[str]:
        return {prefix.partition(":")[0] for prefix in ("s3:", *_ONLY_ON_AWS, *self._settings.uris)}

    def handles(self, uri: str) -> bool:
        """Other URIs, such as most of https, are left to the engine."""
        return uri.startswith(("s3://", *_ONLY_ON_AWS)) or self._prefix_of(uri) is not None

    def mapped(self, uri: str) -> str | None:
        """Where the settings put it, whether or not anything is there."""
        if not (found := self._prefix_of(uri)):
            return None
        folder, rest = found
        if ".." in rest.split("/"):
            raise SourceError(f"{uri} leaves the folder that [uris] maps it to. Remove its ..")
        return os.path.normpath(f"{folder}/{rest}")

    def check(self, uri: str, folder: bool | None = None) -> str | None:
        """As `mapped`, but raises SourceError for all that can be known without the network.

        With `folder` None, a file or a folder will do.
        """
        if (path := self.mapped(uri)) is not None:
            if not {None: os.path.exists, True: os.path.isdir, False: os.path.isfile}[folder](path):
                kind = {None: "nothing", True: "no folder", False: "no file"}[folder]
                problem = f"{uri} is mapped to {path}, but {kind} is there"
                raise SourceError(f"{problem}. Copy it there, or mend [uris]", is_absent=True)
        elif names := unfilled(filled(uri, self._settings.placeholders)):
            lines = ["[placeholders]", *(f'{quoted(name)} = "..."' for name in names)]
            raise SourceError(f"{uri} has a placeholder. Give its value in the settings", lines)
        elif uri.startswith(_ONLY_ON_AWS):
            remedy = "Export it, and map it in the settings"
            raise SourceError(f"{uri} can be read only on AWS. {remedy}", mapping_lines(uri))
        return path

    def localize(self, uri: str, folder: bool | None = None) -> str:
        """Raises SourceError or Cancelled. What it returns must not be changed."""
        if path := self.check(uri, folder):
            return path
        with self._opening:
            if not self._downloads:
                self._downloads = Downloads(self._settings, self._emit, self._cancelled)
        return self._downloads.get(filled(uri, self._settings.placeholders), folder)

    def _prefix_of(self, uri: str) -> tuple[os.PathLike[str], str] | None:
        """The longest prefix's folder, and the rest. A prefix ends at a slash."""
        uri = filled(uri, self._settings.placeholders)
        for prefix, folder in self._folders:
            if f"{uri}/".startswith(start := f"{prefix.removesuffix('/')}/"):
                return folder, uri[len(start) :]
        return None


def mapping_lines(uri: str) -> list[str]:
    return ["[uris]", f'{quoted(bucket_of(uri))} = "/a/local/folder"']


def bucket_of(uri: str) -> str:
    return "/".join(uri.split("/")[:3]) + "/"

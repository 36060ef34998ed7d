"""Finds the file to run in a folder or a zip, as HealthOmics' workflows are shipped."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from taskberth.errors import UsageError
from taskberth.sources.documents import read_object
from taskberth.units import GIB, show_bytes

# HealthOmics takes no more than 100 MB.
_MOST_MEMBERS, _MOST_BYTES = 50_000, GIB
_MOST_NAMED = 8
_ZIP_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


def find_entry(workflow: str, entry: str | None, suffixes: tuple[str, ...], unpack_in: str) -> str:
    """`workflow` itself if it is neither a folder nor a zip."""
    if workflow.lower().endswith(".zip") and os.path.isfile(workflow):
        folder = _unpacked(Path(workflow), Path(unpack_in))
    elif os.path.isdir(workflow):
        folder = Path(workflow)
    elif entry:
        raise UsageError(f"--main names a file in a folder or zip, and {workflow} is neither")
    else:
        return workflow
    inner = _sole_folder(folder)
    if entry:
        chosen = [path for top in (folder, inner) if (path := top / entry).is_file()]
    else:
        chosen = _likely_entries(inner, suffixes)
    if len(chosen) == 1 or (entry and chosen):
        return str(chosen[0])
    found = chosen or sorted(_sources_in(inner, "**/*", suffixes), key=lambda p: len(p.parts))
    if not found:
        raise UsageError(f"{workflow} holds no file that ends in {', '.join(suffixes)}")
    problem = f"{workflow} has no {entry}" if entry else f"cannot tell what to run in {workflow}"
    names = ", ".join(str(path.relative_to(inner)) for path in found[:_MOST_NAMED])
    raise UsageError(f"{problem}; name its main file with --main, such as {names}")


def descriptions_in(folder: Path) -> Iterator[dict[str, object]]:
    """The files that tell AWS's or miniwdl's tools how to create the workflow."""
    for name in ("cli-input.yaml", "config.yaml", "MANIFEST.json"):
        with contextlib.suppress(UsageError):  # config.yaml may be anything
            yield read_object(str(folder / name), "the description")


def _likely_entries(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    for description in descriptions_in(folder):
        main = description.get("main") or description.get("mainWorkflowURL")
        if isinstance(main, str) and (folder / main).is_file():
            return [folder / main]
    sources = _sources_in(folder, "*", suffixes)
    for stem in ("main", folder.resolve().name.lower()):
        if named := [path for path in sources if path.stem.lower() == stem]:
            return named
    return sources


def _sources_in(folder: Path, pattern: str, suffixes: tuple[str, ...]) -> list[Path]:
    paths = (path for path in folder.glob(pattern) if path.name.lower().endswith(suffixes))
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("."))


def _sole_folder(folder: Path) -> Path:
    """People zip a folder as often as they zip its contents."""
    while True:
        held = [path for path in folder.glob("[!.]*") if path.name != "__MACOSX"]
        if len(held) != 1 or held[0].is_symlink() or not held[0].is_dir():
            return folder
        folder = held[0]


def _unpacked(archive: Path, parent: Path) -> Path:
    """In a folder named after its content, which stays, as a run's outputs may link into it."""
    try:
        with open(archive, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        unpacked = parent / f"{archive.stem}-{digest}"
        if not unpacked.is_dir():
            parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=parent) as scratch:
                _extract(archive, Path(scratch, "all", archive.stem))
                try:
                    os.rename(f"{scratch}/all", unpacked)
                except OSError:
                    if not unpacked.is_dir():  # or else another run has just put it there
                        raise
    except _ZIP_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(
            f"cannot unpack {archive} in {parent}: {cause}. Unpack it yourself, and name the folder"
        ) from None
    return unpacked / archive.stem


def _extract(archive: Path, folder: Path) -> None:
    """Links become plain files, and zipfile reads no more of a member than its stated size."""
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        if len(members) > _MOST_MEMBERS or sum(each.file_size for each in members) > _MOST_BYTES:
            raise ValueError(f"it holds over {_MOST_MEMBERS:,} files or {show_bytes(_MOST_BYTES)}")
        folder.mkdir(parents=True)
        for member in members:
            name = member.filename.replace("\\", "/")  # as older Windows tools write it
            if name.startswith("/") or ".." in name.split("/"):
                raise ValueError(f"{member.filename!r} would be written outside its folder")
            (folder / os.path.dirname(name)).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                mode = 0o777 if member.external_attr >> 16 & 0o100 else 0o666
                descriptor = os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
                with open(descriptor, "wb") as target, zipped.open(member) as source:
                    shutil.copyfileobj(source, target)

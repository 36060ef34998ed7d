"""The folder of converted images, which runs and machines may share.

NAME-HASH.sif      a link to the image that the name stands for; delete it to convert anew
blake3/DIGEST.sif  never changed, and in place only once it is whole
locks/, partial/   one conversion of a name at a time
digests/           those of SIF files elsewhere, so that an unchanged one is read once
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

lazy from blake3 import blake3

from taskberth.errors import Cancelled, LaunchError
from taskberth.runs import events
from taskberth.runtimes.apptainer.program import Program
from taskberth.runtimes.apptainer.sif import read_entrypoint
from taskberth.runtimes.base import Image
from taskberth.runtimes.references import docker_name, sif_path
from taskberth.settings import Settings, user_folder

_LOOK_SECONDS = 0.1  # for a cancel, while waiting
_SETTLED_SECONDS = 2.0  # a file changed more lately may change again with the same times
_CHUNK = 1 << 22


class Store:
    def __init__(self, settings: Settings) -> None:
        self.folder = Path(os.path.abspath(settings.image_dir or user_folder("cache") / "images"))

    def place_of(self, reference: str) -> Path:
        """Where the image is, if it is here."""
        if path := sif_path(reference):
            return Path(path)
        name = docker_name(reference)
        return self.folder / f"{re.sub(r'[^A-Za-z0-9.-]+', '_', name)[-100:]}-{_short(name)}.sif"

    def resolve(
        self,
        reference: str,
        program: Program,
        emit: Callable[[events.Event], None],
        cancelled: threading.Event,
    ) -> Image:
        place = self.place_of(reference)
        if not (sif_path(reference) or os.path.exists(place)):
            emit(events.Progress(activity := f"pulling {reference}", 0, 0))
            try:
                with self._lock(place, cancelled):
                    if not place.exists():  # else the run that had the lock has made it
                        self._convert(reference, place, program, cancelled)
            except OSError as error:
                raise LaunchError(
                    f"cannot keep the image {reference!r} in {self.folder}: {error.strerror}. "
                    "Mend that, or set TASKBERTH_IMAGE_DIR"
                ) from None
            finally:
                emit(events.Progress(activity, 0, 0, finished=True))
        try:
            with open(path := os.path.realpath(place), "rb") as file:
                stamp, entrypoint = stamp_of(path), read_entrypoint(file)
            digest = self._digest(Path(path), cancelled)
        except (OSError, ValueError) as error:
            remedy = "Check its path" if sif_path(reference) else "Delete it to convert it anew"
            cause = error.strerror if isinstance(error, OSError) else error
            raise LaunchError(f"cannot get the image {place}: {cause}. {remedy}") from None
        # Whatever user the image names, Apptainer runs it as the caller.
        return Image(reference, f"blake3:{digest}", True, entrypoint, (path,), stamp)

    @contextlib.contextmanager
    def _lock(self, place: Path, cancelled: threading.Event) -> Iterator[None]:
        for name in ("locks", "partial", "blake3"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        with open(self.folder / "locks" / place.stem, "a") as lock:
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if cancelled.wait(_LOOK_SECONDS):
                    raise Cancelled
            yield

    def _convert(
        self, reference: str, place: Path, program: Program, cancelled: threading.Event
    ) -> None:
        partial = self.folder / "partial"
        for left in partial.glob(f"{place.stem}.*"):  # by a run that was killed
            shutil.rmtree(left, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=f"{place.stem}.", dir=partial) as folder:
            _pull(program, reference, made := Path(folder, "image.sif"), cancelled)
            with made.open("rb") as file:
                try:
                    read_entrypoint(file)
                except ValueError as error:
                    raise LaunchError(
                        f"cannot get the image {reference!r}: {error}. Check its address"
                    ) from None
                os.fsync(file.fileno())
            target = Path("blake3", f"{_hash(made, cancelled)}.sif")
            if not (self.folder / target).exists():  # else other runs have pinned that one
                made.rename(self.folder / target)
            (link := Path(folder, "link")).symlink_to(target)
            link.rename(place)

    def _digest(self, path: Path, cancelled: threading.Event) -> str:
        if path.parent == self.folder.resolve() / "blake3":
            return path.stem
        found = path.stat()
        state = f"{path} {found.st_ino} {stamp_of(str(path))} {found.st_ctime_ns}"
        memo = self.folder / "digests" / _short(state)
        with contextlib.suppress(OSError):
            return os.readlink(memo)
        is_settled = time.time() - found.st_ctime > _SETTLED_SECONDS
        digest = _hash(path, cancelled)
        with contextlib.suppress(OSError):
            if is_settled and path.stat().st_ctime_ns == found.st_ctime_ns:
                memo.parent.mkdir(parents=True, exist_ok=True)
                memo.symlink_to(digest)  # a link is written whole or not at all
        return digest


def stamp_of(path: str) -> str:
    """The same on every machine that shares the file, until it is changed."""
    found = os.stat(path)
    return f"{found.st_size} {found.st_mtime_ns}"


def _pull(program: Program, reference: str, into: Path, cancelled: threading.Event) -> None:
    source = reference if "://" in reference else f"docker://{reference}"
    source = re.sub(r":[^:/@]+(@sha256:)", r"\1", source)  # it refuses a tag beside a digest
    # Its own cache would keep a second copy, and is not safe for several runs at once.
    command = [program.path, "--silent", "pull", "--disable-cache", str(into), source]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pull = subprocess.Popen(
            command,
            env=program.env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            while pull.poll() is None:
                if cancelled.wait(_LOOK_SECONDS):
                    raise Cancelled
        finally:
            if pull.poll() is None:
                _stop(pull)
        if pull.returncode:
            log.seek(0)
            cause = " ".join(log.read().rpartition("FATAL:")[2].split())[-500:].rstrip(".")
            raise LaunchError(
                f"cannot get the image {reference!r}: {cause}. Check its name, log in with "
                "`apptainer registry login`, or name a SIF file for it under [images]"
            )


def _stop(pull: subprocess.Popen[bytes]) -> None:
    os.killpg(pull.pid, signal.SIGINT)  # which lets it delete what it has unpacked
    try:
        pull.wait(2)
    except subprocess.TimeoutExpired:
        os.killpg(pull.pid, signal.SIGKILL)
        pull.wait()


def _hash(path: Path, cancelled: threading.Event) -> str:
    digest = blake3()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            if cancelled.is_set():
                raise Cancelled
            digest.update(chunk)
    return digest.hexdigest()


def _short(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]

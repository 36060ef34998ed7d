"""Caches a command by its declared inputs and outputs. Its standard output is kept and replayed."""

import contextlib
import errno
import json
import os
import re
import select
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Self

from taskberth.cache.files import Unusable, signature, write_all
from taskberth.cache.key import Identity, Input
from taskberth.cache.manifest import Outputs
from taskberth.cache.trees import walk
from taskberth.command import Command
from taskberth.errors import UsageError
from taskberth.executor import Call
from taskberth.paths import is_within

_BETWEEN_NAMES = re.compile(r"""[\s=,;<>|&()'"]+""")  # in --config=a.yml, or a script for sh -c


class CommandCache:
    def __init__(self, call: Call, command: Command, folder: str) -> None:
        self._call, self._command, self._folder = call, command, folder
        self._outputs = sorted({os.path.relpath(path, folder) for path in command.outputs})
        for output in self._outputs:
            if output == "." or not is_within(os.path.abspath(output), folder):
                raise UsageError(f"the output {output} must be a path below the current folder")
        try:
            self._scratch = tempfile.mkdtemp(prefix=".taskberth-", dir=folder)
        except OSError as error:
            raise UsageError(f"cannot write outputs in {folder}: {error.strerror}") from None
        self._stdout = tempfile.NamedTemporaryFile(prefix="taskberth-", buffering=0)  # noqa: SIM115
        self._stdout_whole = True
        self._has_stdin = _may_have_stdin()
        self._before: dict[str, object] = {}
        self._named_files = _files_named(command.argv, folder)

    def restore(self) -> bool:
        """On a hit, put the outputs in place and print what the command printed."""
        hit = None
        if self._has_stdin:
            self._call.not_cached("it may read its standard input; use --input, and </dev/null")
        else:
            hit = self._call.lookup(self._identity(), self._scratch, self._checked)
        if hit:
            for output in self._outputs:
                # Through a link in its place, as the command would have written it.
                target = os.path.realpath(f"{self._folder}/{output}")
                self._move_into_place(f"{self._scratch}/files/{output}", target)
            with (
                open(f"{self._scratch}/stdout", "rb") as stored,
                open(1, "wb", closefd=False) as out,
            ):
                shutil.copyfileobj(stored, out)
        shutil.rmtree(self._scratch)  # before the command can see it
        return bool(hit)

    def _identity(self) -> Identity:
        command = self._command
        named = (name for name in self._named_files if not self._output_holding(name))
        inputs = {
            os.path.relpath(path, self._folder): Input("path", [os.path.abspath(path)])
            for path in (*command.inputs, *named)
        }
        definition = {
            "command": json.dumps(list(command.argv)),
            "outputs": json.dumps(self._outputs),
            "user": "image" if command.as_image_user else "caller",
        }
        # The whole current folder is mounted, so a link out of an input may well work.
        return Identity("exec 1", definition, inputs, follows_links=True)

    def _output_holding(self, name: str) -> str | None:
        return next((output for output in self._outputs if is_within(name, output)), None)

    def _checked(self, stored: Outputs) -> bool:
        files = {file.name for file in stored.files}
        names = {*files, *stored.folders, *stored.links}
        if "stdout" not in files or not names.issuperset(f"files/{o}" for o in self._outputs):
            raise ValueError("an output is missing")
        for link in stored.links:
            output = self._output_holding(link.removeprefix("files/"))
            if not (output and is_within(stored.resolve(link) or "", f"files/{output}")):
                raise ValueError(f"the link {link[:100]!r} leaves its output")
        return True

    def _move_into_place(self, restored: str, target: str) -> None:
        """Files of the same name are replaced, and nothing else is removed."""
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if os.path.isdir(restored) and not os.path.islink(restored) and os.path.isdir(target):
                for name in os.listdir(restored):
                    self._move_into_place(f"{restored}/{name}", f"{target}/{name}")
            elif os.path.lexists(restored):  # else it came with an output that holds it
                _replace(restored, target)
        except OSError as error:
            raise UsageError(f"cannot restore {target}: {error.strerror}. Move it away") from None

    @contextlib.contextmanager
    def recording(self) -> Iterator[tuple[int, int, int]]:
        """The command's streams. It gets no terminal to read, as the key could not hold that."""
        self._before = self._stamps()
        read_end, write_end = os.pipe()
        copier = threading.Thread(target=self._copy_stdout, args=(read_end,), daemon=True)
        copier.start()
        try:
            with open(os.devnull, "rb") as empty:
                yield 0 if self._has_stdin else empty.fileno(), write_end, 2
        finally:
            os.close(write_end)
            copier.join()

    def _copy_stdout(self, read_end: int) -> None:
        with open(read_end, "rb", buffering=0) as pipe:
            while data := pipe.read(65536):
                try:
                    write_all(self._stdout.fileno(), data)
                except OSError:
                    self._stdout_whole = False
                try:
                    write_all(1, data)
                except OSError:  # closing the pipe passes the broken pipe on to the command
                    self._stdout_whole = False
                    return

    def store(self) -> None:
        if self._has_stdin:
            return
        untouched = [
            path for path, stamp in self._stamps().items() if self._before.get(path) == stamp
        ]
        edited = [name for name in self._named_files if self._output_holding(name)]
        if untouched:
            self._call.not_cached(f"{untouched[0]} is left from before; delete it first")
        elif edited:
            self._call.not_cached(f"it may have read the old {edited[0]}; delete that first")
        elif not self._stdout_whole:
            self._call.not_cached("its standard output was cut short")
        else:
            paths = {f"files/{output}": f"{self._folder}/{output}" for output in self._outputs}
            self._call.store({**paths, "stdout": self._stdout.name}, {})

    def _stamps(self) -> dict[str, object]:
        stamps: dict[str, object] = {}
        for output in self._outputs:
            with contextlib.suppress(OSError, Unusable):  # storing reports what is wrong with it
                for node in walk(f"{self._folder}/{output}"):
                    if node.is_file or node.is_link:
                        stamps[output + node.name] = signature(node.found), node.found.st_ctime_ns
        return stamps

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stdout.close()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _files_named(argv: Sequence[str], folder: str) -> list[str]:
    """Such as the script in `python train.py`, which is too easily left out of --input."""
    parts = (part for word in argv for part in (word, *_BETWEEN_NAMES.split(word)))
    paths = (os.path.abspath(part) for part in dict.fromkeys(parts))
    found = (path for path in paths if is_within(path, folder) and os.path.isfile(path))
    return sorted({os.path.relpath(path, folder) for path in found})


def _replace(source: str, target: str) -> None:
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV or os.path.isdir(target):
            raise
        with contextlib.suppress(FileNotFoundError):
            os.unlink(target)
        shutil.move(source, target)


def _may_have_stdin() -> bool:
    """False for a terminal, and for what is certain to be empty."""
    try:
        found = os.fstat(0)
    except OSError:
        return False
    if stat.S_ISREG(found.st_mode):
        return found.st_size > 0
    if stat.S_ISCHR(found.st_mode):
        return not os.isatty(0) and found.st_rdev != os.stat(os.devnull).st_rdev
    poller = select.poll()
    poller.register(0, select.POLLIN)
    return poller.poll(0) != [(0, select.POLLHUP)]  # a pipe with no data and no writer

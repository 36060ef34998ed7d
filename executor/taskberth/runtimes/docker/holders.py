"""Idle containers whose network namespaces tasks borrow, one task at a time.

Making a namespace is over half of Docker's cost for a short task. A holder reads standard input
and removes itself, so it is gone a moment after its run, however that ends.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator, Mapping

import msgspec

from taskberth.runtimes.base import Image, Mount
from taskberth.runtimes.docker.engine import ENGINE_ERRORS, Engine, remove_container
from taskberth.runtimes.docker.streams import frames, has_ended

_SHARED_FILES = ("hosts", "hostname", "resolv.conf")
_END_OF_FILE = b"#taskberth-end\n"
_HOLD = f"""
for name in {" ".join(_SHARED_FILES)}; do
    while IFS= read -r line || [ -n "$line" ]; do printf '%s\\n' "$line"; done < /etc/$name
    echo '{_END_OF_FILE.decode().strip()}'
done
read -r _
"""


class Holder(msgspec.Struct, frozen=True):
    container: str
    network: str
    stdin: socket.socket
    files: Mapping[str, bytes]

    @property
    def is_alive(self) -> bool:
        """Its stream ends when it does, or when the daemon restarts."""
        return not has_ended(self.stdin)

    def dismiss(self) -> None:
        self.stdin.close()

    @contextlib.contextmanager
    def private_files(self, scratch: str) -> Iterator[list[Mount]]:
        """Joined containers share the holder's files, so one task's edits would reach the next."""
        paths = {name: f"{scratch}/.etc-{name}" for name in self.files}
        try:
            for name, path in paths.items():
                with open(path, "wb") as file:
                    os.fchmod(file.fileno(), 0o644)
                    file.write(self.files[name])
            yield [Mount(path, f"/etc/{name}", writable=True) for name, path in paths.items()]
        finally:
            for path in paths.values():
                with contextlib.suppress(OSError):
                    os.unlink(path)


class Holders:
    def __init__(self, engine: Engine, labels: Mapping[str, str], network: str | None) -> None:
        self._engine, self._labels, self._network = engine, labels, network
        self._lock = threading.Lock()
        self._idle: list[Holder] = []
        self._unfit_images: set[str] = set()

    def borrow(self, image: Image) -> Holder | None:
        """An idle holder, or a new one from this image. None if the image cannot be one."""
        with self._lock:
            while self._idle:
                if (holder := self._idle.pop()).is_alive:
                    return holder
                holder.dismiss()
        if image.digest in self._unfit_images:
            return None
        made = self._make(image)
        if not made:
            self._unfit_images.add(image.digest)
        return made

    def give_back(self, holder: Holder) -> None:
        with self._lock:
            self._idle.append(holder)

    def close(self) -> list[str]:
        """Let them all go, and return their names."""
        with self._lock:
            idle, self._idle = self._idle, []
        for holder in idle:
            holder.dismiss()
        return [holder.container for holder in idle]

    def _make(self, image: Image) -> Holder | None:
        config = {
            "Image": image.digest,
            "Entrypoint": ["/bin/sh", "-c", _HOLD],
            "Env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "Labels": self._labels,
            "OpenStdin": True,
            "StdinOnce": True,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                "AutoRemove": True,
                "NetworkMode": self._network or "default",
                "LogConfig": {"Type": "none"},
                # Sockets left in TIME_WAIT would keep the next task from the same port.
                "Sysctls": {"net.ipv4.tcp_max_tw_buckets": "0"},
            },
        }
        with (
            contextlib.suppress(*ENGINE_ERRORS),
            self._engine.api() as api,
            contextlib.ExitStack() as undo,
        ):
            self._engine.create(config, container := f"taskberth-holder-{os.urandom(8).hex()}")
            undo.callback(remove_container, api, container)
            stdin = undo.enter_context(self._engine.attach(container, stdin=True))
            api.start(container)
            printed = b""
            for _, data in frames(stdin):
                printed += data
                if printed.count(_END_OF_FILE) == len(_SHARED_FILES):
                    network = self._engine.network_of(container)
                    undo.pop_all()
                    files = dict(zip(_SHARED_FILES, printed.split(_END_OF_FILE), strict=False))
                    return Holder(container, network, stdin, files)
        return None

"""Finds the stored entry that a missed call most resembles, as quickly in a cache of any size.

For each task name, `index/DIGEST` has a line for each entry stored: "1 KEY INPUTS CALL", the
format's version, the key, and short digests of the inputs and of the call's name. It only ever
helps to explain a miss, so it may be stale, damaged or gone.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Container

from taskberth.cache.files import Unusable, digest_of, open_regular, write_all
from taskberth.cache.key import KeyParts, differences
from taskberth.cache.manifest import Manifest
from taskberth.cache.store import Store

_LINE = re.compile(rb"^1 ([0-9a-f]{64}) ([0-9a-f]{12}) ([0-9a-f]{12})\n", re.MULTILINE)
_TAIL_BYTES = 1 << 18  # the latest 2,800 entries of a task
_COMPARED_PER_HINT = 4


class Nearest:
    """Compares with entries from before this run, since its own siblings would explain nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_task: dict[str, dict[bytes, list[str]]] = {}
        self._parts: dict[str, KeyParts | None] = {}

    def add(self, entry: Manifest) -> None:
        line = b"1 %s %s %s\n" % (entry.key.encode(), _inputs(entry.key_parts), _short(entry.call))
        with contextlib.suppress(OSError, Unusable):
            fd = self._store.open_for_writing(f"index/{digest_of(entry.task)}", os.O_APPEND)
            try:
                write_all(fd, line)
            finally:
                os.close(fd)

    def find(self, task: str, call: str, choices: list[KeyParts]) -> tuple[str, list[str]] | None:
        """The nearest entry's key, and how the nearest of `choices` differs from it."""
        if task not in self._by_task:
            self._by_task[task] = self._latest_by_hint(task)
        latest = self._by_task[task]
        hints = (_inputs(choices[0]), _short(call), b"")
        keys = (key for hint in hints for key in reversed(latest.get(hint, [])))
        found = [
            (key, differences(stored, parts))
            for key in dict.fromkeys(keys)
            if (stored := self._parts_of(key))
            for parts in choices
        ]
        return min((pair for pair in found if pair[1]), key=lambda pair: len(pair[1]), default=None)

    def _parts_of(self, key: str) -> KeyParts | None:
        if key not in self._parts:
            try:
                entry = self._store.read(key)
            except OSError, Unusable:
                entry = None
            self._parts[key] = entry.key_parts if entry else None
        return self._parts[key]

    def _latest_by_hint(self, task: str) -> dict[bytes, list[str]]:
        keys = defaultdict(list)
        lines = _LINE.findall(_tail(f"{self._store.root}/index/{digest_of(task)}"))
        for key, inputs, call in lines:
            for hint in (inputs, call, b""):
                keys[hint].append(key.decode())
        return {hint: all_keys[-_COMPARED_PER_HINT:] for hint, all_keys in keys.items()}


def trim_index(store: Store, kept_keys: Container[str]) -> None:
    for file in store.listing("index"):
        if re.fullmatch("[0-9a-f]{64}", file.name):
            lines = [m[0] for m in _LINE.finditer(_tail(file.path)) if m[1].decode() in kept_keys]
            with contextlib.suppress(OSError, Unusable):
                if lines:
                    store.replace(f"index/{file.name}", b"".join(lines))
                else:
                    os.unlink(file.path)


def _tail(path: str) -> bytes:
    try:
        with open_regular(path, follow=False) as (fd, found):
            return os.pread(fd, _TAIL_BYTES, max(0, found.st_size - _TAIL_BYTES))
    except OSError, Unusable:
        return b""


def _inputs(parts: KeyParts) -> bytes:
    return _short(str(sorted(i for i in parts.items() if i[0].startswith(("input ", "content ")))))


def _short(text: str) -> bytes:
    return digest_of(text)[:12].encode()

"""Listing, verifying and pruning, all safe while runs use the cache.

Pruning moves unused files aside, looks for manifests that have appeared meanwhile, and puts back
what those need. A writer checks its files after it has published its manifest. Whichever comes
second sees the other, so no entry loses a file.
"""

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import msgspec

from taskberth.cache.files import Unusable, why
from taskberth.cache.key import FORMAT_VERSION
from taskberth.cache.manifest import OtherVersion, StoredFile
from taskberth.cache.nearest import trim_index
from taskberth.cache.store import Store

# Drafts and files with no manifest may be a live writer's until they are this old.
_ABANDONED_AFTER_SECONDS = 24 * 3600


class Listed(msgspec.Struct, kw_only=True):
    key: str
    last_used: float
    version: int | None = None  # None if the manifest is damaged
    task: str = ""
    resource_type: str = ""
    run: str = ""
    seconds: float = 0.0
    size: int = 0
    problem: str | None = None


class Scanned(msgspec.Struct):
    listed: Listed
    files: list[StoredFile]
    manifest_bytes: int


class Pruned(msgspec.Struct):
    entries: list[Listed]
    freed_bytes: int


def scan(
    store: Store, known: Mapping[str, Scanned] | None = None, prefix: str = ""
) -> Iterator[Scanned]:
    """Passes over known entries, unless they have been used or stored again since."""
    for key, found in _stored(store, "entries", ".json", prefix):
        if known and key in known and known[key].listed.last_used == found.st_mtime:
            continue
        listed, files = Listed(key=key, last_used=found.st_mtime), []
        try:
            if not (entry := store.read(key)):
                continue
            listed.version, listed.task, listed.run = entry.version, entry.task, entry.run
            listed.resource_type, listed.seconds = entry.profile.resource_type, entry.seconds
            listed.size, files = entry.size, entry.files
        except OtherVersion as other:
            listed.version, listed.problem = other.version, str(other)
        except (OSError, Unusable) as error:
            listed.problem = why(error)
        yield Scanned(listed, files, found.st_size)


def keys(store: Store, prefix: str) -> list[str]:
    return [key for key, _ in _stored(store, "entries", ".json", prefix)]


def verify(store: Store) -> Iterator[Listed]:
    """Every entry, with its problem if it has one. Reads each stored file in full."""
    whole: set[tuple[str, int]] = set()

    def first_damaged(files: list[StoredFile]) -> StoredFile | None:
        for file in files:
            if (file.digest, file.size) not in whole and not store.has_whole(file):
                return file
            whole.add((file.digest, file.size))
        return None

    for scanned in scan(store):
        if damaged := first_damaged(scanned.files):
            # Unless it was pruned while it was being read, and perhaps stored anew.
            now = next(scan(store, prefix=scanned.listed.key), None)
            if not now or now.listed.run != scanned.listed.run:
                continue
            scanned.listed.problem = f"its stored copy of {damaged.name} is missing or damaged"
        yield scanned.listed


def prune(
    store: Store,
    unwanted: Callable[[Listed], bool],
    max_bytes: int | None = None,
    dry_run: bool = False,
) -> Pruned:
    """Drop the unwanted entries, then the least recently used until the rest fit `max_bytes`."""
    entries = sorted(scan(store), key=lambda scanned: scanned.listed.last_used)
    blobs = dict(_stored(store, "blobs"))
    users = Counter(digest for scanned in entries for digest in _digests(scanned))
    total = sum(scanned.manifest_bytes for scanned in entries)
    total += sum(blobs[digest].st_size for digest in users if digest in blobs)
    dropped: dict[str, Scanned] = {}
    for scanned in sorted(entries, key=lambda scanned: not unwanted(scanned.listed)):
        if not unwanted(scanned.listed) and (max_bytes is None or total <= max_bytes):
            break
        dropped[scanned.listed.key] = scanned
        users.subtract(digests := _digests(scanned))
        total -= scanned.manifest_bytes
        total -= sum(blobs[d].st_size for d in digests if d in blobs and not users[d])
    kept = {scanned.listed.key: scanned for scanned in entries if scanned.listed.key not in dropped}
    # A later version's manifest cannot be read for its files, so no file is known to be unused.
    newer = any((scanned.listed.version or 0) > FORMAT_VERSION for scanned in kept.values())
    outdated = any(scanned.listed.problem for scanned in dropped.values())
    old = time.time() - _ABANDONED_AFTER_SECONDS
    unused = [
        digest
        for digest, found in blobs.items()
        if not newer and not users[digest] and (digest in users or outdated or found.st_mtime < old)
    ]
    if not dry_run:
        for key in dropped:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(store.manifest_path(key))
        _remove_blobs(store, unused, kept)
        if dropped:
            trim_index(store, kept)
        remove_abandoned_drafts(store)
    freed = sum(blobs[digest].st_size for digest in unused)
    freed += sum(scanned.manifest_bytes for scanned in dropped.values())
    return Pruned([scanned.listed for scanned in dropped.values()], freed)


def _remove_blobs(store: Store, unused: list[str], known: Mapping[str, Scanned]) -> None:
    aside = {digest: f"{store.root}/tmp/{os.urandom(16).hex()}" for digest in unused}
    if not aside:
        return
    store.make_folder("tmp")
    for digest, path in aside.items():
        with contextlib.suppress(FileNotFoundError):
            os.rename(store.blob(digest), path)
    needed = {digest for scanned in scan(store, known) for digest in _digests(scanned)}
    for digest, path in aside.items():
        with contextlib.suppress(FileNotFoundError):
            if digest in needed:
                os.rename(path, store.blob(digest))
            else:
                os.unlink(path)


def remove_abandoned_drafts(store: Store) -> None:
    old = time.time() - _ABANDONED_AFTER_SECONDS
    for draft in store.listing("tmp"):
        with contextlib.suppress(OSError):
            if (
                re.fullmatch("[0-9a-f]{32}", draft.name)
                and draft.stat(follow_symlinks=False).st_ctime < old
            ):
                os.unlink(draft.path)


def _digests(scanned: Scanned) -> set[str]:
    return {file.digest for file in scanned.files}


def _stored(
    store: Store, section: str, suffix: str = "", prefix: str = ""
) -> Iterator[tuple[str, os.stat_result]]:
    """Only what has the cache's own form of name, so that nothing else is ever deleted."""
    ours = re.compile(f"[0-9a-f]{{64}}{re.escape(suffix)}")
    for shard in store.listing(section):
        if not shard.name.startswith(prefix[:2]):
            continue
        for file in store.listing(f"{section}/{shard.name}"):
            placed = file.name[:2] == shard.name and file.name.startswith(prefix)
            if placed and ours.fullmatch(file.name) and not file.is_dir(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):
                    yield file.name.removesuffix(suffix), file.stat(follow_symlinks=False)

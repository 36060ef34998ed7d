"""One call's dealings with the cache: its key, its lookup, and keeping its result."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from taskberth.cache.files import SMALL_FILE_BYTES, Unusable, why
from taskberth.cache.key import Identity, key_of, key_parts, with_grant
from taskberth.cache.manifest import Manifest, Outputs
from taskberth.cache.outputs import collect, restore
from taskberth.cache.recheck import changed_outputs
from taskberth.cache.run_cache import RunCache
from taskberth.cache.store import check_room
from taskberth.cache.trees import Contents, contents_of
from taskberth.capacity.plan import Shape, Step
from taskberth.runs import events
from taskberth.runtimes.base import Image


class CachedCall:
    """Raises OSError or Unusable if the call cannot be given a key."""

    def __init__(
        self,
        cache: RunCache,
        task: str,
        call: str,
        identity: Identity,
        env: Mapping[str, str],
        image: Image | None,
    ) -> None:
        self._cache, self._task, self._call = cache, task, call
        self._identity = identity
        self._follows_links = identity.follows_links or image is None
        if image:
            tools = "image", image.digest
        elif file := cache.settings.environment:
            tools = "environment", f"blake3:{cache.digests.of_file(str(file))}"
        else:
            raise Unusable("on the host, --environment FILE must name what stands for its tools")
        self._contents = self._read_inputs()
        digests = {name: contents.digest for name, contents in self._contents.items()}
        self._parts = key_parts(identity, digests, env, tools)

    def lookup[Result](
        self, steps: Sequence[Step], into: str, decode: Callable[[Outputs], Result]
    ) -> Result | None:
        """Try each grant that the steps could give. `decode` raises ValueError for bad values."""
        cache = self._cache
        choices = [with_grant(self._parts, shape) for step in steps for shape in step.shapes()]
        damage: list[str] = []
        for key in map(key_of, choices):
            try:
                if not (entry := cache.store.read(key)):
                    continue
                result = decode(entry)
                if entry.size > SMALL_FILE_BYTES:
                    check_room(into, entry.size, keep_free=False)
                restore(
                    entry, cache.store.root, into, cache.digests, cache.settings.cache_hardlinks
                )
            except (OSError, Unusable, ValueError) as error:
                reason = (
                    f"its values are damaged ({error})"
                    if isinstance(error, ValueError)
                    else why(error)
                )
                damage.append(f"entry {key[:12]} is unusable: {reason}")
                continue
            cache.store.mark_used(key)
            ran_on, gpus = entry.profile.resource_type, len(entry.profile.card_models)
            cache.emit(events.CacheHit(self._call, self._task, key, ran_on, entry.seconds, gpus))
            return result
        near = (
            cache.nearest.find(self._task, self._call, choices) if choices and not damage else None
        )
        nearest, reasons = near or (None, damage or [self._nothing_stored()])
        cache.emit(events.CacheMiss(self._call, self._task, tuple(reasons), nearest))
        return None

    def step_with_entry(self, steps: Sequence[Step]) -> Step | None:
        """For a recheck: the step, narrowed to its cards, whose stored result would be served."""
        for step in steps:
            for offer in step.offers or (None,):
                narrowed = msgspec.structs.replace(step, offers=(offer,) if offer else ())
                if any(map(self._stored, narrowed.shapes())):
                    return narrowed
        return None

    def keep(
        self,
        shape: Shape,
        seconds: float,
        paths: Mapping[str, str],
        other_outputs: dict[str, Any],
        at_once: bool,
    ) -> None:
        """Raises OSError or Unusable if the result cannot be cached."""
        cache = self._cache
        for name, contents in self._read_inputs().items():
            if contents != self._contents[name]:
                raise Unusable(f"input `{name}` changed while the task ran")
        for name, value in other_outputs.items():
            if any(repr(folder)[1:-1] in repr(value) for folder in self._identity.own_folders):
                raise Unusable(f"output `{name}` holds a path in this run's folder as plain text")
        outputs, sources = collect(paths, other_outputs, cache.digests)
        for file in outputs.files:
            cache.digests.vouch(sources[file.name], file.digest, file.size)
        if cache.settings.recheck and (stored := self._stored(shape)):
            changes = tuple(changed_outputs(stored, outputs, self._identity.random_names))
            cache.emit(events.Rechecked(self._call, self._task, changes))
            return
        parts = with_grant(self._parts, shape)
        entry = Manifest(
            **msgspec.structs.asdict(outputs),
            key=key_of(parts),
            key_parts=parts,
            profile=shape,
            task=self._task,
            call=self._call,
            run=cache.run,
            created=round(time.time(), 3),
            seconds=round(seconds, 3),
        )
        cache.keep(entry, sources, at_once)

    def _stored(self, shape: Shape) -> Manifest | None:
        try:
            return self._cache.store.read(key_of(with_grant(self._parts, shape)))
        except OSError, Unusable:
            return None

    def _read_inputs(self) -> dict[str, Contents]:
        return {
            name: contents_of(given.paths, self._cache.digests, self._follows_links)
            for name, given in self._identity.inputs.items()
            if given.paths
        }

    def _nothing_stored(self) -> str:
        why_not = " (on-failure stores only from runs that fail)"
        return "no entry for this task" + (why_not if self._cache.behavior == "on-failure" else "")

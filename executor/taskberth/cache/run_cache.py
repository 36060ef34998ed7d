"""The cache as one run uses it. Trouble with it costs time, and never fails the run."""

import contextlib
import errno
import threading
from collections.abc import Callable

from taskberth.cache import journal, upkeep
from taskberth.cache.digests import Digests
from taskberth.cache.files import Unusable, why
from taskberth.cache.journal import JOURNAL_VERSION, Finished, Journal
from taskberth.cache.locations import locate
from taskberth.cache.manifest import Manifest
from taskberth.cache.nearest import Nearest
from taskberth.cache.store import Store
from taskberth.errors import Cancelled
from taskberth.runs import events
from taskberth.settings import Settings
from taskberth.units import counted, show_bytes


class RunCache:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        run: str,
        emit: Callable[[events.Event], None],
        cancelled: threading.Event,
    ) -> None:
        self.store, self.settings, self.run, self.emit = store, settings, run, emit
        self.behavior = settings.cache_behavior or store.config.behavior
        self.digests = Digests(settings.state_folder, emit, cancelled)
        self.nearest = Nearest(store)
        self._lock = threading.Lock()
        self._finished: list[Finished] = []
        self._journal: Journal | None = None
        self._journal_failed = self._grew = False

    @classmethod
    def open(
        cls,
        settings: Settings,
        run: str,
        emit: Callable[[events.Event], None],
        cancelled: threading.Event,
    ) -> RunCache | None:
        """The chosen cache, with stopped runs' tasks adopted; or None, after a warning."""
        try:
            store = Store(locate(settings.cache))
        except (OSError, Unusable) as error:
            emit(events.Notice("warning", f"running without the cache: {why(error)}"))
            return None
        cache = cls(store, settings, run, emit, cancelled)
        emit(events.Notice("note", f"cache: {store.root} ({cache.behavior})"))
        cache.adopt_abandoned()
        return cache

    def adopt_abandoned(self) -> None:
        adopted = 0
        try:
            for finished in journal.abandoned(self.store):
                adopted += self._put(finished, quietly=True)
            upkeep.remove_abandoned_drafts(self.store)
        except OSError as error:
            self._warn(f"cannot read the cache in {self.store.root}: {error.strerror}")
        if adopted:
            text = f"cache: adopted {counted(adopted, 'task')} that a stopped run had finished"
            self.emit(events.Notice("note", text))

    def keep(self, entry: Manifest, sources: dict[str, str], at_once: bool) -> None:
        finished = Finished(JOURNAL_VERSION, entry, sources)
        if at_once or self.behavior == "always":
            with contextlib.suppress(Cancelled):  # then the journal keeps it for the next run
                self._put(finished)
                return
        with self._lock:
            self._finished.append(finished)
            try:
                if not self._journal_failed:
                    self._journal = self._journal or Journal(self.store, self.run)
                    self._journal.add(finished)
            except UnicodeEncodeError:
                self._finished.pop()
                raise Unusable("a name or value is not UTF-8") from None
            except (OSError, Unusable) as error:
                self._journal_failed = True
                self._warn(
                    f"cannot keep a journal in the cache {self.store.root}: {why(error)}. If this "
                    "run is cancelled or killed, its finished tasks will run again"
                )

    def close(self, state: events.RunState) -> None:
        """A cancelled run leaves its journal for the next, so that it can stop at once."""
        keep_journal = state != "succeeded"
        with contextlib.suppress(Cancelled):
            if state == "failed":
                keep_journal = sum(map(self._put, self._finished)) < len(self._finished)
        self._keep_size_limit()
        if self._journal:
            self._journal.close(keep_journal)
        self.digests.close()

    def _put(self, finished: Finished, quietly: bool = False) -> bool:
        entry = finished.manifest
        try:
            self.store.put(entry, finished.sources, self.digests.check_cancel)
        except (OSError, Unusable) as error:
            if isinstance(error, Unusable | FileNotFoundError):
                if not quietly:
                    self.emit(events.NotCached(entry.call, entry.task, why(error)))
            elif error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._warn(
                    f"the cache in {self.store.root} is out of space, so results are not stored. "
                    "Free some, as with `taskberth cache prune`"
                )
            else:
                self._warn(f"cannot store in the cache {self.store.root}: {error.strerror}")
            return False
        self.nearest.add(entry)
        self._grew = True
        if not quietly:
            self.emit(events.CacheStored(entry.call, entry.key))
        return True

    def _keep_size_limit(self) -> None:
        if not (self._grew and (limit := self.store.config.max_bytes)):
            return
        try:
            pruned = upkeep.prune(self.store, lambda listed: False, limit)
        except (OSError, Unusable) as error:
            self._warn(f"cannot keep the cache to its size limit: {why(error)}")
            return
        if pruned.entries:
            dropped = counted(len(pruned.entries), "entry")
            self.emit(events.Notice("note", f"cache: dropped {dropped} to fit {show_bytes(limit)}"))

    def _warn(self, text: str) -> None:
        self.emit(events.Notice("warning", text))

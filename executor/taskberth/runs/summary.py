"""The few lines that close a run."""

from collections import Counter

from taskberth.runs import events
from taskberth.units import counted, show_seconds


class Summary:
    def __init__(self) -> None:
        self.ran_on: Counter[str] = Counter()
        self.hits = 0
        self._run = ""
        self._saved_seconds = self._saved_gpu_seconds = 0.0
        self._fallbacks = self._retries = self._misses = self._stored = self._rechecked = 0
        self._differing: list[str] = []

    def add(self, event: events.Event) -> None:
        match event:
            case events.Started():
                self._run = event.run
            case events.Reserved(attempt=1):
                self.ran_on[event.resource_type] += 1
                self._fallbacks += event.fell_back
            case events.Reserved():
                self._retries += 1
            case events.CacheHit():
                self.hits += 1
                self._saved_seconds += event.seconds
                self._saved_gpu_seconds += event.seconds * event.gpus
            case events.CacheMiss():
                self._misses += 1
            case events.CacheStored():
                self._stored += 1
            case events.Rechecked():
                self._rechecked += 1
                self._differing += [event.call] if event.differences else []

    def lines(self, end: events.Ended) -> list[str]:
        ran = f"{counted(self.ran_on.total(), 'task')} ran"
        if self.ran_on:
            ran += f" ({', '.join(f'{n} on {name}' for name, n in self.ran_on.most_common())})"
        if self._fallbacks:
            ran += f", {self._fallbacks} on a later profile"
        if self._retries:
            ran += f", {counted(self._retries, 'retry')}"
        lines = [f"run {self._run} {end.state} after {show_seconds(end.seconds)}: {ran}"]
        if self.hits or self._misses or self._stored:
            cache = (
                f"cache: {counted(self.hits, 'hit')}, {self._misses} missed, {self._stored} stored"
            )
            if self.hits:
                cache += f"; saved {show_seconds(self._saved_seconds)} of task time"
                cache += f" and {show_seconds(self._saved_gpu_seconds)} of GPU time"
            lines.append(cache)
        if self._rechecked:
            differing = f": {', '.join(self._differing)}" if self._differing else ""
            lines.append(f"recheck: {len(self._differing)} of {self._rechecked} differ{differing}")
        return lines

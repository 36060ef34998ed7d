"""A run's background thread, which sleeps until it is woken or its next beat is due."""

import math
import threading
import time
from typing import Protocol

from taskberth.capacity.folder import BEAT_SECONDS, OwnEntry

# Any user can write to a run's pipe. Past this many wake-ups in a beat, each is put off a little.
_PROMPT_WAKES, _PUT_OFF_SECONDS = 200, 0.02


class Attend(Protocol):
    def __call__(self, woken: bool, beat: bool, look: bool) -> None: ...


class Keeper:
    def __init__(self, own: OwnEntry, attend: Attend) -> None:
        self._own, self._attend = own, attend
        self._next_look = math.inf
        self._stopping = False
        self._thread = threading.Thread(target=self._keep, name="ledger", daemon=True)
        self._thread.start()

    def look_in(self, seconds: float) -> None:
        self._next_look = time.monotonic() + seconds
        if threading.current_thread() is not self._thread:
            self._own.nudge()

    def stop(self) -> None:
        self._stopping = True
        self._own.nudge()
        self._thread.join()

    def _keep(self) -> None:
        next_beat, wakes = time.monotonic() + BEAT_SECONDS, 0
        while not self._stopping:
            woken = self._own.sleep(min(next_beat, self._next_look) - time.monotonic())
            wakes += woken
            if wakes > _PROMPT_WAKES:
                time.sleep(_PUT_OFF_SECONDS)
            now = time.monotonic()
            if look := now >= self._next_look:
                self._next_look = math.inf
            if beat := now >= next_beat:
                next_beat, wakes = now + BEAT_SECONDS, 0
            self._attend(woken, beat, look)

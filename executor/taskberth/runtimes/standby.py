"""Starts the next task's container while its run's last task still has the card.

Starting one takes longer than all else between two tasks. This one holds before its command, so it
does nothing with the card until it has the grant, and it goes if the card goes elsewhere.
"""

import contextlib
import os
from typing import Protocol, runtime_checkable

import msgspec

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Allotment, Image, Launch, Process


class Held(Process, Protocol):
    def go(self) -> bool:
        """Let the command run. False if it has not run, and now cannot."""

    def discard(self) -> None: ...


@runtime_checkable
class StartsHeld(Protocol):
    def start_held(self, launch: Launch, image: Image, allotment: Allotment) -> Held:
        """Only for a launch with `stream_files`, whose wrapper is a shell that can wait."""


class Standby:
    def __init__(self, runtime: StartsHeld, launch: Launch, image: Image) -> None:
        self._runtime, self._launch, self._image = runtime, launch, image
        self._held: tuple[Allotment, Held] | None = None

    def expect(self, allotment: Allotment | None) -> None:
        """Get ready for a grant like this, whose lease is another task's, or for none."""
        if self._held and not (allotment and _alike(self._held[0], allotment)):
            self._held[1].discard()
            self._held = None
        if allotment and not self._held:
            own = msgspec.structs.replace(
                allotment, lease=f"{allotment.lease}.{os.urandom(4).hex()}"
            )
            with contextlib.suppress(LaunchError):  # the real start will tell
                self._held = own, self._runtime.start_held(self._launch, self._image, own)

    def go(self, allotment: Allotment) -> Process | None:
        """None if the command must be started afresh."""
        if self._held and _alike(self._held[0], allotment) and (process := self._held[1]).go():
            self._held = None
            return process
        self.expect(None)
        return None


def _alike(one: Allotment, other: Allotment) -> bool:
    return msgspec.structs.replace(one, lease=other.lease) == other

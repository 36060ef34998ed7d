"""All that can happen in a run. The record, the progress display and the summary read these.

Events are stored: add fields with defaults, and raise RECORD_VERSION for any other change.
"""

from typing import Literal

import msgspec

RunState = Literal["succeeded", "failed", "cancelled"]


class Event(msgspec.Struct, tag_field="event", tag=str.lower):
    pass


class Started(Event):
    run: str
    name: str


class Notice(Event):
    level: Literal["note", "warning"]
    text: str


class Progress(Event):
    """A pull, or the hashing of a large file."""

    activity: str
    done_bytes: int
    total_bytes: int
    finished: bool = False


class Pinned(Event):
    image: str
    digest: str


class CacheHit(Event):
    call: str
    task: str
    key: str
    resource_type: str
    seconds: float  # that the stored attempt ran
    gpus: int


class CacheMiss(Event):
    call: str
    task: str
    reasons: tuple[str, ...]
    nearest: str | None = None  # the key of the entry that the reasons compare with


class NotCached(Event):
    call: str
    task: str
    reason: str


class CacheStored(Event):
    call: str
    key: str


class Rechecked(Event):
    call: str
    task: str
    differences: tuple[str, ...]


class Waiting(Event):
    call: str
    profile: str
    shortage: str
    holders: str
    seconds_left: float | None  # None while its clock is stopped, or it has no limit


class Advanced(Event):
    call: str
    profile: str
    next_profile: str
    waited_seconds: float
    holders: str


class Reserved(Event):
    call: str
    task: str
    attempt: int
    resource_type: str
    cards: dict[str, str]  # labels by UUID
    cpus: int
    memory_mib: int
    waited_seconds: float
    fell_back: bool


class Finished(Event):
    """An attempt's end."""

    call: str
    attempt: int
    outcome: str  # the outcome's class, such as "Exited"
    description: str
    seconds: float
    exit_code: int | None = None


class CallFailed(Event):
    call: str
    error: str


class Ended(Event):
    state: RunState
    seconds: float

"""All that can happen in a run. The record, the progress display and the summary read these.

Events are stored: add fields with defaults, and raise RECORD_VERSION for any other change.
"""

from typing import Literal

import msgspec

from taskberth.profiles.profile import Profile
from taskberth.runs.usage import Count, Measure, Usage

RunState = Literal["succeeded", "failed", "cancelled"]


class Event(msgspec.Struct, tag_field="event", tag=str.lower):
    pass


class Started(Event):
    run: str
    name: str
    max_wait: float | None = None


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


class Ready(Event):
    """The engine has handed a call over. Its image and its inputs' digests come next."""

    call: str
    task: str
    profiles: tuple[Profile, ...]  # as the settings have changed them
    queued_seconds: float = 0.0  # that it had been ready for already


class CacheHit(Event):
    call: str
    task: str
    key: str
    resource_type: str
    seconds: Measure  # that the stored attempt ran
    gpus: Count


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
    cpus: Count
    memory_mib: Count
    waited_seconds: float
    fell_back: bool
    profile: int = 0  # its place among the call's profiles
    gpu_share_mib: Count | None = None
    job: str | None = None  # as in "Slurm job 12 on node3"


class Launched(Event):
    call: str
    attempt: int
    stdout: str | None = None  # None where the stream is passed through
    stderr: str | None = None


class Measured(Event):
    """An attempt's usage so far, which also shows until when a killed run lived."""

    call: str
    attempt: int
    usage: Usage


class Finished(Event):
    """An attempt's end."""

    call: str
    attempt: int
    outcome: str  # the outcome's class, such as "Exited"
    description: str
    seconds: float
    exit_code: int | None = None
    usage: Usage = Usage()
    stderr_tail: tuple[str, ...] = ()  # after a failure, as the engine may delete the file
    accepted: bool = False  # the task lists its exit code as a success


class CallFailed(Event):
    call: str
    error: str
    cancelled: bool = False


class RunFailed(Event):
    """The error that ended the run, which need not be any call's."""

    error: str


class Ended(Event):
    state: RunState
    seconds: Measure
    calls: int = 0

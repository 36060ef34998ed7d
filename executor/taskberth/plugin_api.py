"""All that an engine plugin may import from the executor."""

from taskberth.attempts import Retries, run_attempts
from taskberth.cache.key import Identity, Input
from taskberth.cache.manifest import Outputs
from taskberth.capacity.plan import Shape
from taskberth.errors import (
    Cancelled,
    LaunchError,
    NoProfileAvailable,
    SourceError,
    TaskberthError,
    UsageError,
    did_you_mean,
)
from taskberth.executor import Call, Task
from taskberth.preflight import Certainty, Survey, TaskRequest, refuse_if_hopeless
from taskberth.profiles import rules
from taskberth.profiles.card_needs import CardNeeds
from taskberth.profiles.findings import Finding, Place, RulesBroken, errors_in
from taskberth.profiles.profile import Profile
from taskberth.run import Listener, Run
from taskberth.runs.events import Notice, RunFailed
from taskberth.runs.progress import PlainProgress, progress_for_stderr
from taskberth.runs.record import new_run_id
from taskberth.runs.tail import last_lines
from taskberth.runs.variables import run_variables
from taskberth.runs.wording import printable
from taskberth.runtimes.base import Capture, Interrupted, Launch, Mount
from taskberth.runtimes.supervisor import Exited, Outcome, OutOfMemory
from taskberth.scheduler import open_machine
from taskberth.settings import Settings, user_folder
from taskberth.sources.documents import why_unreadable
from taskberth.sources.inputs import Inputs, is_uri
from taskberth.sources.placeholders import filled
from taskberth.sources.uris import Uris
from taskberth.task_queue import TaskQueue
from taskberth.units import MIB, parse_bytes, parse_seconds
lazy from taskberth.sources.s3 import S3, S3Object

__all__ = [
    "MIB",
    "S3",
    "Call",
    "Cancelled",
    "Capture",
    "CardNeeds",
    "Certainty",
    "Exited",
    "Finding",
    "Identity",
    "Input",
    "Inputs",
    "Interrupted",
    "Launch",
    "LaunchError",
    "Listener",
    "Mount",
    "NoProfileAvailable",
    "Notice",
    "OutOfMemory",
    "Outcome",
    "Outputs",
    "Place",
    "PlainProgress",
    "Profile",
    "Retries",
    "RulesBroken",
    "Run",
    "RunFailed",
    "S3Object",
    "Settings",
    "Shape",
    "SourceError",
    "Survey",
    "Task",
    "TaskQueue",
    "TaskRequest",
    "TaskberthError",
    "Uris",
    "UsageError",
    "did_you_mean",
    "errors_in",
    "filled",
    "is_uri",
    "last_lines",
    "new_run_id",
    "open_machine",
    "parse_bytes",
    "parse_seconds",
    "printable",
    "progress_for_stderr",
    "refuse_if_hopeless",
    "rules",
    "run_attempts",
    "run_variables",
    "user_folder",
    "why_unreadable",
]

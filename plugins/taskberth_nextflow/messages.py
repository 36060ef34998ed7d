"""What passes between Nextflow and the server: a line of JSON each.

Both ends come from one installation, so the format has no version. A reply has its request's id.
"""

from typing import Any, Literal

import msgspec

RunState = Literal["succeeded", "failed", "cancelled"]


class Request(msgspec.Struct, frozen=True):
    """A process's resource directives."""

    order: Any  # as written, but that each valid memory is {"bytes": N}
    cpus: int | None
    memory_bytes: int | None
    accelerator_count: int | None
    accelerator_type: str | None
    wait_minutes: Any
    container_options: str
    max_cpus: Any = None
    max_memory: Any = None  # as in `order`


class Process(msgspec.Struct, frozen=True):
    name: str
    file: str
    request: Request | None  # None if it depends on the task
    image: str | None  # likewise, or if it has none
    has_inputs: bool
    may_be_skipped: bool  # or may fail without failing the run


class _Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Open(_Message, frozen=True):
    """The config is read, and the script is not. Any request may get Failed; this gets Opened."""

    id: str
    script: str
    project_dir: str
    work_dir: str
    engine: str
    params: dict[str, Any]
    runtime: str | None  # that of the container engine which the config enables, if not Docker


class Begin(_Message, frozen=True):
    """The workflow is put together, and no task has started. Gets Begun."""

    id: str
    processes: list[Process]


class Locate(_Message, frozen=True):
    """Gets Located."""

    id: str
    uri: str


class Inspect(_Message, frozen=True):
    """Gets Inspected."""

    id: str
    uri: str
    listed: bool  # whether the names in a folder are wanted


class Fetch(_Message, frozen=True):
    """Gets Fetched."""

    id: str
    uris: list[str]


class Pin(_Message, frozen=True):
    """Gets Pinned."""

    id: str
    image: str


class Submit(_Message, frozen=True):
    """One attempt. Gets Started if it is launched, and then Ended, Failed or Dropped."""

    id: str
    process: str
    index: int  # with the process, the same for all attempts of a task
    name: str
    folder: str
    image: str | None
    request: Request
    run_options: str
    passed_variables: list[str]
    secrets: dict[str, str | None]
    time_ms: int | None
    retries_interruptions: bool
    cacheable: bool
    has_store_dir: bool
    in_scratch: bool  # then the wrapper stages the files
    stage_mode: str
    files: dict[str, str]  # by the name that the task sees
    made_files: list[str]  # those that Nextflow wrote from a value, for this task alone
    values: dict[str, Any]
    environment: dict[str, str | None]
    bin_dirs: list[str]
    outputs: list[dict[str, Any]]
    texts: dict[str, str]


class Store(_Message, frozen=True):
    """Follows an Ended that wants outputs. Gets Stored."""

    id: str
    process: str
    index: int
    paths: list[str] | None  # None if a declared output is missing


class StartNoMore(_Message, frozen=True):
    """errorStrategy 'finish'."""


class End(_Message, frozen=True):
    state: RunState
    error: str | None = None


Question = Open | Begin | Locate | Inspect | Fetch | Pin | Submit | Store
FromNextflow = Question | StartNoMore | End


class Opened(_Message, frozen=True):
    id: str
    filled: dict[str, str]  # what texts in the parameters become
    folders: dict[str, str]  # where HealthOmics' folders are in this run
    schemes: set[str]  # of the URIs to ask about
    foresees: bool = False  # a run does not, as a directive may do more than give a value


class Begun(_Message, frozen=True):
    id: str
    uses_containers: bool
    given_copies: list[str]  # the processes whose inputs are copied, not linked


class Located(_Message, frozen=True):
    id: str
    location: str | None


class Inspected(_Message, frozen=True):
    id: str
    kind: Literal["file", "folder"] | None
    size: int = 0
    version: int = 0
    names: list[str] = []


class Fetched(_Message, frozen=True):
    id: str
    paths: list[str]


class Pinned(_Message, frozen=True):
    id: str
    digest: str | None


class Started(_Message, frozen=True):
    id: str


class Ended(_Message, frozen=True):
    id: str
    exit_code: int
    wants_outputs: bool = False


class Failed(_Message, frozen=True):
    id: str
    message: str
    retry: Literal["never", "as declared", "always"]


class Dropped(_Message, frozen=True):
    """The run is ending."""

    id: str


class Stored(_Message, frozen=True):
    id: str


class Log(_Message, frozen=True):
    text: str
    warning: bool


Reply = (
    Opened
    | Begun
    | Located
    | Inspected
    | Fetched
    | Pinned
    | Started
    | Ended
    | Failed
    | Dropped
    | Stored
    | Log
)

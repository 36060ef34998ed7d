"""`taskberth check`: Nextflow puts the workflow together, and its requests are kept and judged."""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

import msgspec

from taskberth.plugin_api import Settings, SourceError, Survey, Uris
from taskberth_nextflow import messages
from taskberth_nextflow.exports import export_folders
from taskberth_nextflow.parameters import fillings, find_gaps, note_uri
from taskberth_nextflow.resources import task_requests

_REQUESTS = "requests.jsonl"


def answer(request: messages.Question, scratch: str, settings: Settings) -> messages.Reply:
    """In the server. Nothing is asked of the network."""
    with open(f"{scratch}/{_REQUESTS}", "ab") as kept:
        kept.write(msgspec.json.encode(request) + b"\n")
    uris = Uris(settings)
    match request:
        case messages.Open():
            values = fillings(request.params, settings)
            folders = export_folders(scratch)
            return messages.Opened(request.id, values, folders, uris.schemes, foresees=True)
        case messages.Locate() if uris.handles(request.uri):
            return messages.Located(request.id, _local_or_empty(request.uri, uris, scratch))
        case messages.Locate():
            return messages.Located(request.id, None)
        case messages.Begin():
            return messages.Begun(request.id, False, [])
    return messages.Failed(request.id, "a check runs no task", "never")


def judge(
    scratch: str, given: Collection[str], settings: Settings, needs_all: bool, healthomics: bool
) -> Survey:
    """Afterwards, from as much as Nextflow got to."""
    path = Path(scratch, _REQUESTS)
    lines = path.read_bytes() if path.exists() else b""
    requests = msgspec.json.Decoder(messages.Question).decode_lines(lines)
    if not (requests and isinstance(requests[0], messages.Open)):
        return Survey([])
    inputs, tasks = find_gaps(requests[0], given, settings, needs_all), []
    for request in requests:
        if isinstance(request, messages.Locate):
            note_uri(inputs, request.uri, settings)
        elif isinstance(request, messages.Begin):
            tasks = task_requests(request.processes, settings.local_types, healthomics)
    return Survey(tasks, inputs.findings, inputs.uris)


def _local_or_empty(uri: str, uris: Uris, scratch: str) -> str:
    """An empty file or folder stands in for what is not here, so that the script goes on."""
    try:
        if path := uris.check(uri):
            return path
    except SourceError:
        pass  # `judge` reports it
    name = os.path.basename(uri.rstrip("/"))[:200].strip(".") or "empty"
    stand_in = Path(tempfile.mkdtemp(dir=scratch), name)
    stand_in.mkdir() if uri.endswith("/") else stand_in.touch()
    return str(stand_in)

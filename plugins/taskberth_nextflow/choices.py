"""What the user told `taskberth run` or `check`, on its way through Nextflow to the server."""

import os
from pathlib import Path

import msgspec

from taskberth.plugin_api import Settings

# jvm/TaskberthPlugin.groovy reads these too.
CHOICES, VERBOSE = "NXF_TASKBERTH_CHOICES", "NXF_TASKBERTH_VERBOSE"


class Choices(msgspec.Struct, frozen=True):
    settings: Settings
    env: dict[str, str] = {}  # for every task
    describe_to: str | None = None  # for a check: the file to write the message Begin to

    def as_variables(self) -> dict[str, str]:
        return {CHOICES: msgspec.json.encode(self, enc_hook=os.fspath).decode()}


def take_choices() -> Choices | None:
    """None under a plain `nextflow run`. Tasks do not inherit them."""
    if not (text := os.environ.pop(CHOICES, None)):
        return None
    return msgspec.json.decode(text, type=Choices, dec_hook=lambda kind, path: Path(path))

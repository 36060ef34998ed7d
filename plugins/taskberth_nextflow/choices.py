"""What the user told `taskberth run` or `check`, on its way through Nextflow to the server."""

import base64
import os
import pickle

import msgspec

from taskberth.plugin_api import Settings, run_variables

# jvm/TaskberthPlugin.groovy reads these too.
CHOICES, VERBOSE = "NXF_TASKBERTH_CHOICES", "NXF_TASKBERTH_VERBOSE"


class Choices(msgspec.Struct, frozen=True):
    settings: Settings
    run_id: str  # chosen early, as a config may read it from the environment
    env: dict[str, str] = {}  # for every task
    given: list[str] = []  # the names of the parameters that the user gave
    folder: str | None = None  # --dir
    preview_in: str | None = None  # for a check: its scratch folder

    def as_variables(self) -> dict[str, str]:
        """Pickled, as settings hold values whose types JSON would lose."""
        return run_variables(self.run_id) | {
            CHOICES: base64.b64encode(pickle.dumps(self)).decode(),
            # Where AGENT or the like is set, Nextflow would put a log of its own among the results.
            "NXF_AGENT_MODE": "false",
        }


def take_choices() -> Choices | None:
    """None under a plain `nextflow run`. Tasks do not inherit them."""
    text = os.environ.pop(CHOICES, None)
    return pickle.loads(base64.b64decode(text)) if text else None

"""The cards that a process started with `Gpus.env` finds through the real nvidia-ml-py.

The loader reads LD_LIBRARY_PATH only at start-up, so the double serves child processes, not the
test's own. They see each change at their next NVML call.
"""

import itertools
import os
import shutil
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from tests.rig import cards_file
from tests.rig.missing import RigUnavailable

# NVML's error codes
NO_PERMISSION = 4
DRIVER_NOT_LOADED = 9
GPU_IS_LOST = 15
VERSION_MISMATCH = 18
UNKNOWN_ERROR = 999

# NVML's compute modes
SHARED = 0
PROHIBITED = 2
EXCLUSIVE_PROCESS = 3

DRIVER_VERSION = "570.86.15"

# Short name: NVML's name, MiB, compute capability
MODELS = {
    "T4": ("Tesla T4", 15360, (7, 5)),
    "A10": ("NVIDIA A10", 23028, (8, 6)),
    "A10G": ("NVIDIA A10G", 23028, (8, 6)),
    "L4": ("NVIDIA L4", 23034, (8, 9)),
    "L40": ("NVIDIA L40", 46068, (8, 9)),
    "L40S": ("NVIDIA L40S", 46068, (8, 9)),
    "A100": ("NVIDIA A100-SXM4-40GB", 40960, (8, 0)),
    "A100 80GB": ("NVIDIA A100-SXM4-80GB", 81920, (8, 0)),
    "H100": ("NVIDIA H100 80GB HBM3", 81559, (9, 0)),
    "H100 NVL": ("NVIDIA H100 NVL", 95830, (9, 0)),
    "H200": ("NVIDIA H200", 143771, (9, 0)),
    "RTX A6000": ("NVIDIA RTX A6000", 49140, (8, 6)),
    "RTX 6000 Ada": ("NVIDIA RTX 6000 Ada Generation", 49140, (8, 9)),
    "RTX 4090": ("NVIDIA GeForce RTX 4090", 24564, (8, 9)),
}
_MIG_CAPABILITIES = {(8, 0), (9, 0)}
_serials = itertools.count(1)


@dataclass(slots=True, eq=False)
class Card:
    """A card or a MIG slice. Change one through `Gpus.update`, which publishes the change."""

    name: str
    memory_mib: int
    compute_capability: tuple[int, int]
    # Random, so that tests sharing a Docker daemon never mistake each other's cards.
    uuid: str = field(default_factory=lambda: f"GPU-{uuid4()}")
    used_mib: int = 0
    reserved_mib: int = 450  # the driver's own: part of `used` in MemoryInfo v1, but not in v2
    utilization: int = 0
    compute_mode: int = SHARED
    error: int = 0  # returned by every call about this card
    # (pid, MiB or None for "not available"); independent of used_mib
    compute_processes: Sequence[tuple[int, int | None]] = ()
    graphics_processes: Sequence[tuple[int, int | None]] = ()
    supports_memory: bool = True
    supports_memory_v2: bool = True
    supports_processes: bool = True
    nvlink_group: int = 0  # cards with the same non-zero number are linked
    pcie_switch: int = 0  # likewise
    numa_node: int = 0
    mig_enabled: bool = False
    slices: Sequence[Card] = ()
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def supports_mig(self):
        return self.mig_enabled or self.compute_capability in _MIG_CAPABILITIES


def build_library(folder):
    """Compile the double into `folder`."""
    compiler = shutil.which("cc")
    if not compiler:
        raise RigUnavailable("the NVML double needs a C compiler (cc)")
    library = folder / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(
        [compiler, "-std=gnu23", "-shared", "-fPIC", "-Wall", "-o", library, source], check=True
    )
    library.chmod(0o755)
    return library


class Gpus:
    """One machine's driver and cards; at first, a working driver and no cards."""

    def __init__(self, library, folder):
        self.cards = []
        self._library = library
        self._file = folder / "cards"
        self._init_error = self._call_error = 0
        self._publishing = threading.Lock()
        self._publish()

    @property
    def env(self):
        search_path = [str(self._library.parent), os.environ.get("LD_LIBRARY_PATH")]
        return {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, search_path)),
            "NVML_DOUBLE_CARDS": str(self._file),
        }

    def install(self, *models, **fields):
        """Add a card for each key of MODELS, with any of Card's fields set; return the new ones."""
        cards = [_with_fields(Card(*MODELS[model]), fields) for model in models]
        self.cards += cards
        self._publish()
        return cards

    def update(self, card, **fields):
        _with_fields(card, fields)
        self._publish()

    def remove(self, card):
        self.cards.remove(card)
        self._publish()

    def partition(self, card, *profiles):
        """Turn MIG on and return a slice for each profile, such as "3g.20gb"."""
        slices = [_mig_slice(card, profile) for profile in profiles]
        self.update(card, mig_enabled=True, slices=slices)
        return slices

    def fail(self, code, *, init=True, calls=True):
        """Break the driver: `nvmlInit`, every later call, or both, return `code`."""
        self._init_error = code if init else 0
        self._call_error = code if calls else 0
        self._publish()

    def recover(self):
        self.fail(0)

    def _publish(self):
        with self._publishing:
            draft = self._file.with_suffix(".draft")
            draft.write_bytes(
                cards_file.encode(
                    self.cards,
                    driver_version=DRIVER_VERSION,
                    init_error=self._init_error,
                    call_error=self._call_error,
                )
            )
            draft.chmod(0o644)
            draft.replace(self._file)


def _with_fields(card, fields):
    for name, value in fields.items():
        setattr(card, name, value)  # Card has slots, so a misspelt field raises
    return card


def _mig_slice(card, profile):
    nominal_gib = int(profile.split(".")[1].removesuffix("gb"))
    return Card(
        name=f"{card.name} MIG {profile}",
        memory_mib=nominal_gib * 1024 - 256,  # real slices also report less than their name says
        compute_capability=card.compute_capability,
        uuid=f"MIG-{uuid4()}",
        reserved_mib=0,
    )

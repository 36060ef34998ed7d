"""The [slurm] table: how profiles become jobs at this site."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from taskberth.errors import UsageError, did_you_mean
from taskberth.settings.values import convert, parse_with, path_from, whole_number
from taskberth.units import parse_seconds

# Each would change what a job is, or what taskberth learns of it.
_OWN_OPTIONS = (
    *("array", "chdir", "clusters", "cpus-per-task", "error", "export", "gpus", "gres", "hold"),
    *("job-name", "mem", "mem-per-cpu", "nodes", "ntasks", "output", "partition", "quiet"),
    *("requeue", "test-only", "time", "wait", "wrap"),
)


class SlurmType(msgspec.Struct, frozen=True, kw_only=True):
    gres: str = "gpu"  # or "gpu:NAME"
    partition: str | None = None
    options: tuple[str, ...] = ()


class SlurmSettings(msgspec.Struct, frozen=True, kw_only=True):
    partition: str | None = None
    time: float | None = None
    max_jobs: int = 100
    options: tuple[str, ...] = ()
    folder: Path | None = None
    types: dict[str, SlurmType] = {}

    def shared_folder(self, state_folder: Path) -> Path:
        return (self.folder or state_folder / "slurm").absolute()


def _partitions(text: str) -> str:
    if not re.fullmatch(r"[^\s,]+(,[^\s,]+)*", text):
        raise ValueError(f"{text[:80]!r} is not a partition's name, or a list like short,long")
    return text


def _gres(text: str) -> str:
    name = text.removeprefix("gpu:")
    if name.isdecimal() or not re.fullmatch(r"[^\s:,]+", name):
        raise ValueError(f'{text[:80]!r} is not a GRES like "gpu:l4" or "gpu"; give no count')
    return "gpu" if text == "gpu" else f"gpu:{name}"


_PARSERS: dict[str, Callable[[str], object]] = {
    "partition": _partitions,
    "time": parse_seconds,
    "max_jobs": whole_number(1, 10_000),
    "folder": Path,
    "gres": _gres,
}


def read_slurm_table(value: object, file: Path) -> dict[str, Any]:
    """The fields of SlurmSettings that the table sets."""
    table = convert(value, dict[str, object], f"{file}: [slurm]")
    types = convert(table.pop("types", {}), dict[str, dict[str, object]], f"{file}: [slurm.types]")
    values = _read_fields(table, SlurmSettings, f"{file}: [slurm]")
    if "folder" in values:
        values["folder"] = path_from(file.parent, values["folder"])
    if types:
        values["types"] = {
            name: SlurmType(**_read_fields(fields, SlurmType, f"{file}: [slurm.types.{name}]"))
            for name, fields in types.items()
        }
    return values


def _read_fields(
    table: Mapping[str, object], shape: type[msgspec.Struct], source: str
) -> dict[str, Any]:
    values, known = {}, shape.__struct_fields__
    for key, value in table.items():
        if key not in known:
            raise UsageError(
                f"{source} {key}: unknown setting{did_you_mean(key, known)}; it takes "
                f'{", ".join(known)}. Give sbatch\'s other flags as options = ["--account=lab"]'
            )
        if key == "options":
            values[key] = _read_options(value, f"{source} {key}")
        else:
            values[key] = parse_with(_PARSERS[key], value, f"{source} {key}")
    return values


def _read_options(value: object, source: str) -> tuple[str, ...]:
    options: tuple[str, ...] = convert(value, tuple[str, ...], source)
    for option in options:
        if not re.match(r"--[a-z][a-z-]*(=|$)", option):
            raise UsageError(f"{source}: write {option!r} as one long flag, like --account=lab")
        if option[2:].partition("=")[0] in _OWN_OPTIONS:
            raise UsageError(f"{source}: taskberth sets {option} itself; leave it out")
    return options

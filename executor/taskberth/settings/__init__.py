"""Settings, from flags, then TASKBERTH_* variables, then TOML files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
lazy import difflib
lazy import tomllib
lazy from fnmatch import fnmatchcase

import msgspec
lazy from platformdirs.unix import Unix

from taskberth.errors import UsageError
from taskberth.settings.slurm import SlurmSettings, read_slurm_table
from taskberth.settings.tasks import TaskSettings, read_task_table
from taskberth.settings.values import (
    PARSERS,
    RUNTIMES,
    TABLES,
    CacheBehavior,
    convert,
    parse_behavior,
    parse_setting,
    path_from,
    whole_number,
)

__all__ = ["RUNTIMES", "CacheBehavior", "Settings", "parse_behavior", "user_folder", "whole_number"]

SETTINGS_VERSION = 1
MACHINE_FILE = Path("/etc/taskberth/config.toml")


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Memory is in MiB and time in seconds. docs/settings.md describes each field."""

    runtime: str | None = None
    scheduler: str = "local"
    max_wait: float | None = None
    priority: int = 0
    max_gpus: int | None = None
    max_cpus: int | None = None
    max_memory: int | None = None
    gpu_memory: int | None = None
    shrink: bool = True
    shrink_gpus: bool = False
    stand_ins: bool = True
    outsider_memory: int = 1024
    shm_size: int | None = None
    stop_grace: float = 10.0
    cache: str | None = None
    no_cache: bool = False
    cache_behavior: CacheBehavior | None = None
    cache_hardlinks: bool = False
    recheck: bool = False
    environment: Path | None = None
    ledger_dir: Path | None = None
    state_dir: Path | None = None
    host_paths: dict[str, str] = {}
    serves: dict[str, tuple[str, ...]] = {}
    tasks: tuple[tuple[str, dict[str, Any]], ...] = ()  # by pattern, strongest first
    images: dict[str, str] = {}
    registry_map: Path | None = None
    uris: dict[str, Path] = {}
    download_dir: Path | None = None
    image_dir: Path | None = None
    s3_endpoint: str | None = None
    placeholders: dict[str, str] = {}
    inputs: dict[str, Any] = {}
    slurm: SlurmSettings = SlurmSettings()

    @classmethod
    def load(cls, config: str | None = None, **flags: object) -> Settings:
        """Read every source. Flags are written as on the command line: `max_wait="5m"`."""
        values: dict[str, Any] = {}
        for path in _files(config or os.environ.get("TASKBERTH_CONFIG")):
            for key, value in _read_file(path).items():
                if key in TABLES and key in values:  # files add to each other's tables
                    value = value + values[key] if key == "tasks" else values[key] | value
                values[key] = value
        values |= _read_variables()
        for key, value in flags.items():
            if value is not None:
                values[key] = parse_setting(key, value, "--" + key.replace("_", "-"), Path())
        if flags.get("cache") and not flags.get("no_cache"):
            values["no_cache"] = False
        return cls(slurm=SlurmSettings(**values.pop("slurm", {})), **values)

    @property
    def state_folder(self) -> Path:
        return self.state_dir or user_folder("state")

    @property
    def local_types(self) -> list[str]:
        return [*(name for types in self.serves.values() for name in types), *self.slurm.types]

    def for_task(self, task: str) -> TaskSettings:
        """Each key comes from the first table that matches the name and has that key."""
        values: dict[str, Any] = {"gpu_memory": self.gpu_memory}
        for pattern, table in reversed(self.tasks):
            values |= table if fnmatchcase(task, pattern) else {}
        return TaskSettings(**values)


def user_folder(kind: Literal["config", "cache", "state"]) -> Path:
    return Path(getattr(Unix("taskberth"), f"user_{kind}_dir"))


def _files(chosen: str | None) -> Iterator[Path]:
    """Weakest first."""
    yield from filter(os.path.exists, (MACHINE_FILE, user_folder("config") / "config.toml"))
    if chosen:
        yield Path(chosen)


def _read_variables() -> dict[str, Any]:
    values = {}
    for name, text in os.environ.items():
        key = name.removeprefix("TASKBERTH_").lower()
        if not name.startswith("TASKBERTH_") or not text:
            continue
        # Tasks and CI systems set other TASKBERTH_* variables, so only a near miss is an error.
        if key in PARSERS or _looks_like_a_typo(key):
            values[key] = parse_setting(key, text, name, Path())
    return values


def _looks_like_a_typo(key: str) -> bool:
    if key == "config" or key.startswith(("task_", "test_")):
        return False
    return bool(difflib.get_close_matches(key, PARSERS, cutoff=0.85))


def _read_file(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the settings file {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None
    if (version := table.pop("version", SETTINGS_VERSION)) != SETTINGS_VERSION:
        raise UsageError(
            f"{path} has settings version {version!r}, and this taskberth reads version "
            f"{SETTINGS_VERSION}; upgrade taskberth"
        )
    return {key: _read_entry(path, key, value) for key, value in table.items()}


def _read_entry(path: Path, key: str, value: object) -> Any:
    source = f"{path}: [{key}]"
    match key:
        case "serves":
            return convert(value, dict[str, tuple[str, ...]], source)
        case "tasks":
            tables = convert(value, dict[str, dict[str, object]], source)
            return tuple(
                (pattern, read_task_table(table, f'{path}: [tasks."{pattern}"]'))
                for pattern, table in tables.items()
            )
        case "images" | "placeholders":
            names = convert(value, dict[str, str | int], source)
            for name in names.keys() & PARSERS.keys():
                raise UsageError(f"{source}: {name} is a setting; move it above the first table")
            return {name: str(text) for name, text in names.items()}
        case "uris":
            folders = convert(value, dict[str, str], source)
            for prefix in folders:
                if "://" not in prefix:
                    raise UsageError(f'{source}: {prefix} is not a URI like "s3://bucket/folder/"')
            return {prefix: path_from(path.parent, folder) for prefix, folder in folders.items()}
        case "slurm":
            return read_slurm_table(value, path)
        case "inputs":
            return msgspec.to_builtins(convert(value, dict[str, Any], source))  # dates become text
    return parse_setting(key, value, f"{path}: {key}", path.parent)

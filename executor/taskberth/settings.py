"""Settings, from flags, then TASKBERTH_* variables, then TOML files."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from taskberth.errors import UsageError, did_you_mean
from taskberth.units import parse_mib, parse_seconds

SETTINGS_VERSION = 1
MACHINE_FILE = Path("/etc/taskberth/config.toml")
RUNTIMES = ("docker", "host")

CacheBehavior = Literal["on-failure", "always"]


class TaskSettings(msgspec.Struct, frozen=True):
    """Settings for the tasks whose name matches a pattern."""

    pattern: str
    gpu_memory: int | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Memory is in MiB and time in seconds. docs/settings.md describes each field."""

    runtime: str | None = None
    max_wait: float | None = None
    priority: int = 0
    max_gpus: int | None = None
    max_cpus: int | None = None
    max_memory: int | None = None
    gpu_memory: int | None = None
    shrink: bool = True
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
    tasks: tuple[TaskSettings, ...] = ()

    @classmethod
    def load(cls, config: str | None = None, **flags: object) -> "Settings":
        """Read every source. Flags are written as on the command line: `max_wait="5m"`."""
        values: dict[str, Any] = {}
        for path in _files(config or os.environ.get("TASKBERTH_CONFIG")):
            values |= _read_file(path)
        values |= _read_variables()
        for key, value in flags.items():
            if value is not None:
                values[key] = _parse(key, value, "--" + key.replace("_", "-"), Path())
        if flags.get("cache") and not flags.get("no_cache"):
            values["no_cache"] = False
        return cls(**values)

    @property
    def state_folder(self) -> Path:
        return self.state_dir or user_folder("state")

    @property
    def local_types(self) -> list[str]:
        return [name for types in self.serves.values() for name in types]

    def gpu_share_mib(self, task: str) -> int | None:
        """How much of a card's memory this task books, or None for whole cards."""
        from fnmatch import fnmatchcase

        for entry in self.tasks:
            if entry.gpu_memory and fnmatchcase(task, entry.pattern):
                return entry.gpu_memory
        return self.gpu_memory


def user_folder(kind: Literal["config", "cache", "state"]) -> Path:
    from platformdirs.unix import Unix

    return Path(getattr(Unix("taskberth"), f"user_{kind}_dir"))


def parse_behavior(text: str) -> CacheBehavior:
    """Also takes HealthOmics' spellings, CACHE_ALWAYS and CACHE_ON_FAILURE."""
    match text.strip().lower().replace("_", "-").removeprefix("cache-"):
        case "always":
            return "always"
        case "on-failure":
            return "on-failure"
    raise ValueError(f"{text!r} is not a cache behavior; use on-failure or always")


def _runtime(text: str) -> str:
    if text.lower() not in RUNTIMES:
        raise ValueError(f"{text!r} is not a runtime; use {' or '.join(RUNTIMES)}")
    return text.lower()


def whole_number(low: int, high: int = 1_000_000) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if low <= (number := int(text)) <= high:
                return number
        except ValueError:
            pass
        raise ValueError(f"{text[:80]!r} is not a whole number from {low} to {high}")

    return parse


def _switch(text: str) -> bool:
    if text.lower() in ("1", "true", "yes", "on"):
        return True
    if text.lower() in ("0", "false", "no", "off"):
        return False
    raise ValueError(f"{text!r} is not true or false")


def _host_paths(text: str) -> dict[str, str]:
    pairs = [pair.strip().partition("=") for pair in text.split(",")]
    if not all(here.startswith("/") and there.startswith("/") for here, _, there in pairs):
        raise ValueError(f"{text!r} is not a list like /path/here=/path/on/host,/other=/other2")
    return {here: there for here, _, there in pairs}


_PARSERS: dict[str, Callable[[str], object]] = {
    "runtime": _runtime,
    "max_wait": parse_seconds,
    "priority": whole_number(-1_000_000),
    "max_gpus": whole_number(0),
    "max_cpus": whole_number(1),
    "max_memory": parse_mib,
    "gpu_memory": parse_mib,
    "shrink": _switch,
    "stand_ins": _switch,
    "outsider_memory": parse_mib,
    "shm_size": parse_mib,
    "stop_grace": parse_seconds,
    "cache": str,
    "no_cache": _switch,
    "cache_behavior": parse_behavior,
    "cache_hardlinks": _switch,
    "recheck": _switch,
    "environment": Path,
    "ledger_dir": Path,
    "state_dir": Path,
    "host_paths": _host_paths,
}


def _parse(key: str, value: object, source: str, base: Path) -> Any:
    """One scalar setting. Relative paths start at `base`."""
    if key not in _PARSERS:
        known = [*_PARSERS, "serves", "tasks"]
        raise UsageError(f"{source}: unknown setting{did_you_mean(key, known)}")
    try:
        if isinstance(value, dict | list):
            raise ValueError("expected one value, not a table or list")
        parsed = _PARSERS[key](str(value).strip())
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None
    if isinstance(parsed, Path) or (key == "cache" and "/" in str(parsed)):
        path = (base / os.path.expanduser(str(parsed))).absolute()
        return path if isinstance(parsed, Path) else str(path)
    return parsed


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
        if key in _PARSERS or _looks_like_a_typo(key):
            values[key] = _parse(key, text, name, Path())
    return values


def _looks_like_a_typo(key: str) -> bool:
    if key == "config" or key.startswith(("task_", "test_")):
        return False
    import difflib

    return bool(difflib.get_close_matches(key, _PARSERS, cutoff=0.85))


def _read_file(path: Path) -> dict[str, Any]:
    import tomllib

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
    values: dict[str, Any] = {}
    for key, value in table.items():
        if key == "serves":
            values[key] = _convert(value, dict[str, tuple[str, ...]], f"{path}: [serves]")
        elif key == "tasks":
            tables = _convert(value, dict[str, dict[str, object]], f"{path}: [tasks]")
            values[key] = tuple(_task_settings(path, *item) for item in tables.items())
        else:
            values[key] = _parse(key, value, f"{path}: {key}", path.parent)
    return values


def _task_settings(path: Path, pattern: str, table: Mapping[str, object]) -> TaskSettings:
    known = TaskSettings.__struct_fields__[1:]
    values = {}
    for key, value in table.items():
        source = f'{path}: [tasks."{pattern}"] {key}'
        if key not in known:
            raise UsageError(f"{source}: unknown setting; a task takes {', '.join(known)}")
        values[key] = _parse(key, value, source, path.parent)
    return TaskSettings(pattern, **values)


def _convert(value: object, shape: Any, source: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {error}; see docs/settings.md for its form") from None

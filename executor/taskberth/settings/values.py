"""Reads single settings from text."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec

from taskberth.errors import UsageError, did_you_mean
from taskberth.units import parse_mib, parse_seconds

RUNTIMES = ("docker", "podman", "apptainer", "host")
SCHEDULERS = ("local", "slurm")

CacheBehavior = Literal["on-failure", "always"]


def parse_behavior(text: str) -> CacheBehavior:
    """Also takes HealthOmics' spellings, CACHE_ALWAYS and CACHE_ON_FAILURE."""
    match text.strip().lower().replace("_", "-").removeprefix("cache-"):
        case "always":
            return "always"
        case "on-failure":
            return "on-failure"
    raise ValueError(f"{text!r} is not a cache behavior; use on-failure or always")


def _one_of(kind: str, names: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(f"{text!r} is not a {kind}; use one of {', '.join(names)}")
        return text.lower()

    return parse


def whole_number(low: int, high: int = 1_000_000) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if low <= (number := int(text)) <= high:
                return number
        except ValueError:
            pass
        raise ValueError(f"{text[:80]!r} is not a whole number from {low} to {high}")

    return parse


def switch(text: str) -> bool:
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


def _endpoint(text: str) -> str:
    if not text.lower().startswith(("http://", "https://")):
        raise ValueError(f"{text[:80]!r} is not an address like https://s3.example.org:9000")
    return text


TABLES = ("serves", "tasks", "images", "uris", "placeholders", "inputs", "slurm")
PARSERS: dict[str, Callable[[str], object]] = {
    "runtime": _one_of("runtime", RUNTIMES),
    "scheduler": _one_of("scheduler", SCHEDULERS),
    "max_wait": parse_seconds,
    "priority": whole_number(-1_000_000),
    "max_gpus": whole_number(0),
    "max_cpus": whole_number(1),
    "max_memory": parse_mib,
    "gpu_memory": parse_mib,
    "shrink": switch,
    "shrink_gpus": switch,
    "stand_ins": switch,
    "outsider_memory": parse_mib,
    "shm_size": parse_mib,
    "stop_grace": parse_seconds,
    "cache": str,
    "no_cache": switch,
    "cache_behavior": parse_behavior,
    "cache_hardlinks": switch,
    "recheck": switch,
    "environment": Path,
    "ledger_dir": Path,
    "state_dir": Path,
    "host_paths": _host_paths,
    "registry_map": Path,
    "download_dir": Path,
    "image_dir": Path,
    "s3_endpoint": _endpoint,
}


def parse_setting(key: str, value: object, source: str, base: Path) -> Any:
    """One scalar setting. Relative paths start at `base`."""
    if key not in PARSERS:
        raise UsageError(f"{source}: unknown setting{did_you_mean(key, [*PARSERS, *TABLES])}")
    parsed = parse_with(PARSERS[key], value, source)
    if isinstance(parsed, Path):
        return path_from(base, parsed)
    return str(path_from(base, parsed)) if key == "cache" and "/" in parsed else parsed


def parse_with(parser: Callable[[str], object], value: object, source: str) -> Any:
    try:
        if isinstance(value, dict | list):
            raise ValueError("expected one value, not a table or list")
        return parser(str(value).strip())
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None


def path_from(base: Path, path: str | Path) -> Path:
    return (base / os.path.expanduser(path)).absolute()


def convert(value: object, shape: Any, source: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {error}; see docs/settings.md for its form") from None

"""Reads an object from JSON or YAML."""

import json
from pathlib import Path
from typing import Any

lazy from ruamel.yaml import YAML
lazy from ruamel.yaml.error import YAMLError

from taskberth.errors import UsageError

_MOST_YAML_VALUES = 5_000_000  # once its aliases are expanded


def read_object(source: str, what: str) -> dict[str, Any]:
    """`source` is a file, `-` for standard input, or JSON itself."""
    try:
        if source.lstrip().startswith("{"):
            text, source = source, "--input"
        else:
            text = Path("/dev/stdin" if source == "-" else source).read_text(encoding="utf-8-sig")
        is_yaml = source.lower().endswith((".yaml", ".yml"))
        found = _parse_yaml(text) if is_yaml else json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {what} in {source}: {why_unreadable(error)}") from None
    if not isinstance(found, dict):
        raise UsageError(f'{what} in {source} must be an object, as in {{"name": "value"}}')
    return found


def why_unreadable(error: BaseException) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8; save it in that encoding"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON ({error}); correct it, or end a YAML file's name in .yaml"
    if isinstance(error, RecursionError):
        return "it is nested too deeply; flatten it"
    return str(getattr(error, "strerror", None) or error)


def _parse_yaml(text: str) -> object:
    """As the same data in JSON would be read: keys and dates are text."""
    try:
        loaded = YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise ValueError(error) from None
    if _count_values(loaded, {}) > _MOST_YAML_VALUES:
        raise ValueError(f"it holds over {_MOST_YAML_VALUES:,} values")
    return _plain(loaded)


def _count_values(value: object, counted: dict[int, int]) -> int:
    """An alias is the same object again, so this is quick however they multiply."""
    if not isinstance(value, dict | list):
        return 1
    if id(value) not in counted:
        members = value.values() if isinstance(value, dict) else value
        counted[id(value)] = 1 + sum(_count_values(member, counted) for member in members)
    return counted[id(value)]


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_plain(member) for member in value]
    return value if isinstance(value, str | int | float | None) else str(value)

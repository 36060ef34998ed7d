"""A call's key, and its named parts, by which a miss can be explained."""

import re
from collections.abc import Mapping, Sequence
from typing import NewType

import msgspec

from taskberth.cache.files import digest_of
from taskberth.capacity.plan import Shape
from taskberth.runs.wording import short_digest

CallKey = NewType("CallKey", str)
KeyParts = dict[str, str]

FORMAT_VERSION = 1
_LONGEST_VALUE_SHOWN = 120


class Input(msgspec.Struct, frozen=True):
    value: str  # as canonical text, with files by base name only
    paths: Sequence[str] = ()  # the files and folders in it, in order
    secret: bool = False  # then only its digest is stored


class Identity(msgspec.Struct, frozen=True):
    """What an engine knows that decides a call's result. The executor adds the rest of the key."""

    engine: str  # with the range of versions that behave alike
    definition: Mapping[str, str]  # canonical texts, by the name that a miss will give them
    inputs: Mapping[str, Input]
    follows_links: bool = False  # the task gets what links that leave an input folder lead to
    random_names: str = ""  # a pattern for output names that the engine, not the task, makes up
    own_folders: Sequence[
        str
    ] = ()  # on the host; a value that names one is of no use to later runs


def key_parts(
    identity: Identity, contents: Mapping[str, str], env: Mapping[str, str], tools: tuple[str, str]
) -> KeyParts:
    """All parts but the grant. `tools` is the image's digest, or that of what stands for it."""
    parts = {"format": str(FORMAT_VERSION), "engine": identity.engine, tools[0]: tools[1]}
    parts |= {f"definition {name}": _hidden(text) for name, text in identity.definition.items()}
    for name, given in identity.inputs.items():
        shown = not given.secret and len(given.value) <= _LONGEST_VALUE_SHOWN
        parts[f"input {name}"] = given.value if shown else _hidden(given.value)
    parts |= {f"content {name}": f"blake3:{digest}" for name, digest in contents.items()}
    parts |= {f"variable {name}": _hidden(value) for name, value in env.items()}
    return {_as_json_text(name): _as_json_text(value) for name, value in parts.items()}


def with_grant(parts: KeyParts, shape: Shape) -> KeyParts:
    limit = "limit" if shape.limits_memory else "booked"
    grant = {
        "profile": shape.resource_type,
        "cards": ", ".join(shape.card_models) or "none",
        "cores": str(shape.cpus),
        "memory": f"{shape.memory_mib} MiB {limit}",
    }
    share = {"gpu memory": f"{shape.gpu_share_mib} MiB"} if shape.gpu_share_mib else {}
    return parts | grant | share


def key_of(parts: KeyParts) -> CallKey:
    return CallKey(digest_of(msgspec.json.encode(parts, order="sorted")))


def differences(old: KeyParts, new: KeyParts) -> list[str]:
    """What changed, in words."""
    changes: dict[str, str] = {}
    for part in dict.fromkeys([*new, *old]):
        before, after = old.get(part), new.get(part)
        if before == after:
            continue
        kind, _, name = part.partition(" ")
        if kind in ("input", "content"):
            subject = f"input `{name}`"
        else:
            subject = {"definition": name, "variable": f"variable `{name}`"}.get(kind, part)
        if before is None or after is None:
            change = "is new" if before is None else "is gone"
        elif kind == "content":
            change = "content differs"
        elif before.startswith("blake3:") or after.startswith("blake3:"):
            change = "differs"
        else:
            change = _from_to(before, after)
        if changes.get(subject, "differs") == "differs":  # else the value has said more
            changes[subject] = change
    return [f"{subject}: {change}" for subject, change in changes.items()]


def _from_to(before: str, after: str) -> str:
    """Of two JSON objects, such as CWL's Files, only the fields that differ."""
    old, new = _fields(before), _fields(after)
    changed = [name for name in old | new if old.get(name) != new.get(name)] if old and new else []
    shown = (f"{name} {old.get(name, 'none')} → {new.get(name, 'none')}" for name in changed)
    return ", ".join(shown)[:400] or f"{_shortened(before)} → {_shortened(after)}"


def _fields(text: str) -> dict[str, str]:
    try:
        fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except ValueError, RecursionError:
        return {}
    return {name: bytes(value).decode() for name, value in fields.items()}


def _hidden(text: str) -> str:
    return f"blake3:{digest_of(text)}"


def _as_json_text(text: str) -> str:
    """JSON cannot hold a file name that is not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return f"{ascii(text)[1:-1]} ({_hidden(text)})"
    return text


def _shortened(value: str) -> str:
    return short_digest(value) if re.fullmatch("sha256:[0-9a-f]{64}", value) else value[:200]

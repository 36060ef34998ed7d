"""Where caches are, and what each was created with."""

import os
import re
from pathlib import Path
from typing import Annotated
lazy import grp

import msgspec

from taskberth.cache.files import Unusable, read_bounded, why
from taskberth.errors import UsageError
from taskberth.settings import CacheBehavior, user_folder
lazy from taskberth.cache.store import SECTIONS

CONFIG_VERSION = 1
DEFAULT_NAME = "default"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class _Versioned(msgspec.Struct, frozen=True, kw_only=True):
    version: int = CONFIG_VERSION


class CacheConfig(
    _Versioned, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True
):
    """cache.json, inside the cache, so that it moves with it."""

    behavior: CacheBehavior = "on-failure"
    max_bytes: Annotated[int, msgspec.Meta(ge=0)] | None = None
    shared: bool = False


class _Registration(_Versioned, frozen=True, kw_only=True):
    """caches/NAME.json in the user's settings folder."""

    location: str


def locate(cache: str | None) -> Path:
    """A name made by `cache create` wins. Anything else is a folder. Raises Unusable."""
    name = cache or DEFAULT_NAME
    if _NAME.fullmatch(name):
        try:
            return Path(_read(_registration_path(name), _Registration).location)
        except FileNotFoundError:
            pass
        except (OSError, Unusable) as error:
            raise Unusable(f"cannot look up the name {name}: {why(error)}") from None
    return user_folder("cache") / "calls" if name == DEFAULT_NAME else Path(name).absolute()


def names() -> list[str]:
    found = (path.stem for path in _registration_path("").parent.glob("*.json"))
    return sorted({DEFAULT_NAME, *found})


def read_config(folder: Path) -> CacheConfig:
    """Raises OSError or Unusable. A folder with no cache.json has the defaults."""
    try:
        return _read(folder / "cache.json", CacheConfig)
    except FileNotFoundError:
        return CacheConfig()


def create(name: str, location: Path | None, group: str | None, **changes: object) -> Path:
    """Make a cache, or give a name to one that exists. Settings that are None stay as they are."""
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a cache; use letters, digits, and . _ -")
    known = name in names()
    folder = location or (locate(name) if known else user_folder("cache") / "named" / name)
    folder = Path(os.path.expanduser(folder)).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        before = read_config(folder)
        given = {key: value for key, value in changes.items() if value is not None}
        config = msgspec.structs.replace(before, **given, shared=before.shared or bool(group))
        if group:
            _share(folder, group)
        if config != before or not (folder / "cache.json").exists():
            _write(folder / "cache.json", config, 0o660 if config.shared else 0o600)
        _write(_registration_path(name), _Registration(location=str(folder)), 0o644)
    except (OSError, Unusable, UnicodeEncodeError, OverflowError) as error:
        reason = why(error) if isinstance(error, OSError) else error
        raise UsageError(
            f"cannot create the cache in {folder} ({reason}); check --location and --group"
        ) from None
    return folder


def _share(folder: Path, group: str) -> None:
    try:
        gid = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise UsageError(f"there is no group {group!r}; `id -Gn` lists yours") from None
    paths = [str(folder)]
    for section in (folder / name for name in SECTIONS if not (folder / name).is_symlink()):
        for parent, _, files in os.walk(section):
            paths += [parent, *(f"{parent}/{name}" for name in files if section.name != "journals")]
    for path in paths:
        if not os.path.islink(path) and os.stat(path).st_uid == os.geteuid():
            os.chown(path, -1, gid)
            os.chmod(path, 0o2770 if os.path.isdir(path) else 0o660)


def _registration_path(name: str) -> Path:
    return user_folder("config") / "caches" / f"{name}.json"


def _read[Stored: _Versioned](path: Path, shape: type[Stored]) -> Stored:
    try:
        data = read_bounded(str(path), 1 << 20).decode("utf-8-sig")
        if (version := msgspec.json.decode(data, type=_Versioned).version) != CONFIG_VERSION:
            raise Unusable(f"{path} has version {version}; upgrade taskberth")
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError) as error:
        raise Unusable(f"{path} is damaged ({error}); mend or delete it") from None


def _write(path: Path, value: _Versioned, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with open(draft, "xb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    draft.replace(path)

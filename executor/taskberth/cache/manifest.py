"""A cache entry's manifest. docs/cache-format.md describes it.

Anyone who shares the cache may have written one, so reading it checks every name and link.
"""

import stat
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from taskberth.cache.files import Digest, Unusable, digest_of
from taskberth.cache.key import FORMAT_VERSION, CallKey, KeyParts
from taskberth.capacity.plan import Shape
from taskberth.units import MIB

MAX_MANIFEST_BYTES = 64 * MIB  # room for about 250,000 files

_MOST_LINKS_IN_A_PATH, _LONGEST_PATH = 40, 4096  # the kernel's own limits
_DEEPEST = 100
_MOST_STEPS = 2_000_000  # enough for a manifest full of ordinary links
_Hex = msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")
_Mode = Annotated[int, msgspec.Meta(ge=0, le=0o777)]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]
_CHECKSUM_START, _CHECKSUM_END = b'{"checksum":"', b'",'
_BODY_AT = len(_CHECKSUM_START) + 64 + len(_CHECKSUM_END)


class StoredFile(msgspec.Struct, frozen=True):
    name: str  # where it is restored to
    path: str  # its bytes in the cache; for people and tools, as the digest alone decides that
    digest: Annotated[Digest, _Hex]
    size: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    mode: _Mode

    @property
    def executable(self) -> bool:
        return bool(self.mode & stat.S_IXUSR)


class Outputs(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    files: list[StoredFile]
    folders: dict[str, _Mode]
    links: dict[str, str]
    other_outputs: dict[str, Any]  # the engine's values, which refer to files by name

    def resolve(self, name: str, allowance: Iterator[int] | None = None) -> str | None:
        """Where a name leads through the links, as the kernel will take it; None if outside.

        Each step takes one from `allowance`, so that no tangle of links can stall a run.
        """
        here: list[str] = []
        ahead, links = name.split("/")[::-1], 0
        for _ in allowance or range(_MOST_STEPS):
            if not ahead:
                return "/".join(here)
            if (step := ahead.pop()) == "..":
                # The folder that outputs are restored to holds other things too.
                if len(here) <= 1:
                    return None
                here.pop()
            elif step not in ("", "."):
                if (target := self.links.get("/".join([*here, step]))) is None:
                    here.append(step)
                elif not here or target.startswith("/"):
                    return None
                else:
                    ahead += target.split("/")[::-1]
                    links += 1
                if links > _MOST_LINKS_IN_A_PATH or len(here) > _DEEPEST:
                    return None
        raise Unusable("its links take too many steps to follow")

    def all_folders(self) -> set[str]:
        """The listed folders, and those that hold anything listed."""
        found, characters = set(self.folders), 0
        for name in (*(file.name for file in self.files), *self.links, *self.folders):
            while (name := name.rpartition("/")[0]) and name not in found:
                found.add(name)
                if (characters := characters + len(name)) > MAX_MANIFEST_BYTES:
                    raise Unusable("it has too many folders")
        return found


class Manifest(Outputs, frozen=True, kw_only=True, rename="camel"):
    version: int = FORMAT_VERSION
    key: Annotated[CallKey, _Hex]
    key_parts: KeyParts
    profile: Shape
    task: str
    call: str
    run: str
    created: _Seconds  # since 1970
    seconds: _Seconds

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class OtherVersion(Unusable):
    def __init__(self, version: int) -> None:
        super().__init__(f"its manifest has version {version}, and not {FORMAT_VERSION}")
        self.version = version


class _Versioned(msgspec.Struct):
    version: int


def blob_path(digest: str) -> str:
    return f"blobs/{digest[:2]}/{digest}"


def encode(manifest: Manifest) -> bytes:
    try:
        body = msgspec.json.encode(manifest)[1:] + b"\n"
    except UnicodeEncodeError:
        raise Unusable("a name or value is not UTF-8") from None
    if len(body) + _BODY_AT > MAX_MANIFEST_BYTES:
        raise Unusable(f"its manifest would be over {MAX_MANIFEST_BYTES // MIB} MiB")
    return _CHECKSUM_START + digest_of(body).encode() + _CHECKSUM_END + body


def decode(data: bytes) -> Manifest:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) != FORMAT_VERSION:
            raise OtherVersion(version)
        manifest = msgspec.json.decode(data, type=Manifest)
    except (ValueError, RecursionError) as error:
        raise Unusable(f"its manifest is damaged ({error})") from None
    if data[len(_CHECKSUM_START) :][:64] != digest_of(data[_BODY_AT:]).encode():
        raise Unusable("its manifest is damaged (the checksum differs)")
    check_names(manifest)
    return manifest


def check_names(outputs: Outputs) -> None:
    """Raises Unusable unless restoring these outputs stays inside the folder they are put in."""
    leaves = [*(file.name for file in outputs.files), *outputs.links]
    for name in (*leaves, *outputs.folders):
        steps = name.split("/")
        if len(name) > _LONGEST_PATH or "\0" in name or not {"", ".", ".."}.isdisjoint(steps):
            raise Unusable(f"it names {name[:100]!r}, which is not a path below its folder")
        if len(steps) > _DEEPEST:
            raise Unusable(f"it names {name[:100]!r}, which is over {_DEEPEST} levels deep")
    if len(set(leaves)) != len(leaves):
        raise Unusable("it names a file twice")
    if both := outputs.all_folders().intersection(leaves):
        raise Unusable(f"it has {min(both)[:100]!r} as a folder, and as a file or link")
    allowance = iter(range(_MOST_STEPS))
    for name, target in outputs.links.items():
        well_formed = 0 < len(target) <= _LONGEST_PATH and "\0" not in target
        if not (well_formed and outputs.resolve(name, allowance)):
            raise Unusable(f"its link {name[:100]!r} leads outside its outputs")

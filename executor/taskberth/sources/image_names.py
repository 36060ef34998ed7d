"""Turns the image that a pipeline names into the one to use here."""

import re
from pathlib import Path

import msgspec

from taskberth.errors import UsageError
from taskberth.settings import Settings
from taskberth.sources.placeholders import filled, unfilled

_PRIVATE_ECR = re.compile(r"([^/]+\.dkr\.ecr[.-][^/]+)/(.+)")
_DOCKER_HUB_API = "registry-1.docker.io"  # as maps name it; logins are kept under docker.io


class _RegistryMapping(msgspec.Struct, rename="camel"):
    upstream_registry_url: str
    ecr_repository_prefix: str
    upstream_repository_prefix: str = ""


class _ImageMapping(msgspec.Struct, rename="camel"):
    source_image: str
    destination_image: str


class _RegistryMap(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    registry_mappings: list[_RegistryMapping] = []
    image_mappings: list[_ImageMapping] = []


class ImageNames:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._map = _read_map(settings.registry_map) if settings.registry_map else _RegistryMap()

    def rewritten(self, name: str) -> str:
        name = filled(name.strip(), self._settings.placeholders)
        if direct := self._by_table(name):
            return direct
        # `{{name:tag}}` is left for a deployment to fill, and is no image's name as it stands.
        if name.startswith("{{") and name.endswith("}}") and len(inner := unfilled(name)) == 1:
            name = inner[0]
        name = self._by_map(name)
        return self._by_table(name) or name

    def _by_table(self, name: str) -> str | None:
        """An exact name, or else the longest pattern. A value's `*` takes the key's last."""
        table = self._settings.images
        for key in sorted(table, key=lambda key: (key != name, -len(key))):
            if found := re.fullmatch("(.*?)".join(map(re.escape, key.split("*"))), name):
                return table[key].replace("*", found.groups()[-1]) if "*" in key else table[key]
        return None

    def _by_map(self, name: str) -> str:
        """On AWS the map leads from public registries to ECR. Here it leads back."""
        for image in self._map.image_mappings:
            if image.source_image == name:
                name = image.destination_image
                break
        if in_ecr := _PRIVATE_ECR.fullmatch(name):
            mappings = self._map.registry_mappings
            for mapping in sorted(mappings, key=lambda m: -len(m.ecr_repository_prefix)):
                if in_ecr[2].startswith(prefix := f"{mapping.ecr_repository_prefix.strip('/')}/"):
                    parts = (
                        mapping.upstream_registry_url.replace(_DOCKER_HUB_API, "docker.io"),
                        mapping.upstream_repository_prefix,
                        in_ecr[2].removeprefix(prefix),
                    )
                    return "/".join(part.strip("/") for part in parts if part)
        return name


def cannot_be_pulled(written: str, rewritten: str) -> str | None:
    """Why, as far as the name alone tells."""
    if _PRIVATE_ECR.fullmatch(rewritten):
        return "it is in a private ECR registry"
    if unfilled(rewritten) or written.strip() == f"{{{{{rewritten}}}}}":
        return "its name is left for a deployment to fill"
    if rewritten.endswith(".sif") and "://" not in rewritten:
        return "it is a file, which must exist, and which only Apptainer runs"
    if rewritten.startswith("/"):
        return "its name starts with no registry"
    return None


def _read_map(path: Path) -> _RegistryMap:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_RegistryMap)
    except OSError as error:
        raise UsageError(f"cannot read the registry_map {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a container registry map in UTF-8: {error}. "
            "It should hold registryMappings, imageMappings or both"
        ) from None

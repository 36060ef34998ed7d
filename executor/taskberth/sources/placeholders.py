"""`{{name}}` in inputs, URIs and image names, which a launcher fills on AWS."""

import re
from collections.abc import Mapping

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s]+)\s*\}\}")


def filled(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def unfilled(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)

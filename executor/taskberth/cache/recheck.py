"""Compares a rerun's outputs with the stored ones, to find tasks that are not deterministic."""

import json
import re

from taskberth.cache.manifest import Outputs


def changed_outputs(stored: Outputs, fresh: Outputs, random_names: str) -> list[str]:
    old, new = _by_name(stored, random_names), _by_name(fresh, random_names)
    return [
        f"{name} {'is new' if name not in old else 'is gone' if name not in new else 'differs'}"
        for name in dict.fromkeys([*old, *new])
        if old.get(name) != new.get(name)
    ]


def _by_name(outputs: Outputs, random_names: str) -> dict[str, object]:
    numbers: dict[str, int] = {}

    def numbered(found: re.Match[str]) -> str:
        return f"<written {numbers.setdefault(found[0], len(numbers) + 1)}>"

    def steady(text: str) -> str:
        return re.sub(random_names, numbered, text) if random_names else text

    values = outputs.other_outputs
    return {  # the values come first, as their order gives the numbers
        **{f"output `{name}`": steady(json.dumps(values[name])) for name in sorted(values)},
        **{f"file {steady(file.name)}": (file.digest, file.executable) for file in outputs.files},
        **{f"folder {name}": True for name in outputs.folders},
        **{f"link {name}": target for name, target in outputs.links.items()},
    }

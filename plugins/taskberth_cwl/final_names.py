"""Numbers a workflow's outputs of one name as cwltool does: out.txt, out.txt_2 and so on.

For each, cwltool tries every number from 2 again, so its time grows with the square of a scatter.
"""

from typing import Any

from cwltool.pathmapper import MapperEnt, PathMapper


def numbering(mapper: type[PathMapper]) -> type[PathMapper]:
    """A mapper that leaves cwltool no clash to resolve."""

    class Numbering(mapper):  # type: ignore[valid-type, misc]
        def setup(self, referenced_files: Any, basedir: str) -> None:
            super().setup(referenced_files, basedir)
            _number_clashes(self)

    return Numbering


def _number_clashes(mapper: PathMapper) -> None:
    taken: dict[str, MapperEnt] = {}
    last_number: dict[str, int] = {}
    for key, entry in list(mapper.items()):
        if "File" not in (entry.type or ""):
            continue
        if taken.setdefault(name := entry.target, entry).resolved == entry.resolved:
            continue
        while name in taken:
            last_number[entry.target] = last_number.get(entry.target, 1) + 1
            name = f"{entry.target}_{last_number[entry.target]}"
        taken[name] = mapper.update(key, entry.resolved, name, entry.type, entry.staged)

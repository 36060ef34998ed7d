"""A job's collected output object, to the cache's form and back.

In that form, a File or Directory has in place of its location either `stored`, the name of a stored
file, or `input`, the number of an input path and the way from there.
"""

import json
import os
from collections.abc import Sequence
from typing import Any

from schema_salad.ref_resolver import file_uri

from taskberth.plugin_api import Outputs
from taskberth_cwl.cwltool_private import GENERATION
from taskberth_cwl.documents import Document, files_in, local_path, plain

_TOP = "out"  # stands for the job's output folder, which may itself be an output


class NotStorable(Exception):
    pass


def encode_outputs(
    outputs: Document, outdir: str, input_paths: Sequence[str]
) -> tuple[dict[str, str], Document]:
    """The files and folders by the names to store them under, and the values."""
    values, paths = plain(outputs), {}
    outdir = os.path.realpath(outdir)
    numbers = {os.path.realpath(path): number for number, path in enumerate(input_paths)}
    for file in files_in(values):
        file.pop(GENERATION, None)
        path = os.path.realpath(local_path(file.pop("location")))
        if path == outdir or path.startswith(f"{outdir}/"):
            file["stored"] = name = _TOP + path.removeprefix(outdir)
            paths[name] = path
            continue
        source = path
        while source not in numbers:
            if source == "/":
                raise NotStorable(f"its output {path} is neither its own file nor an input")
            source = os.path.dirname(source)
        file["input"] = [numbers[source], path.removeprefix(source)]
    if outdir in json.dumps(values, ensure_ascii=False):
        raise NotStorable("an output's value names its folder, which is deleted with the run")
    return paths, values


def decode_outputs(stored: Outputs, into: str, input_paths: Sequence[str]) -> Document:
    """Raises ValueError if the values do not fit the stored files or the inputs."""
    names = {*(file.name for file in stored.files), *stored.folders}
    if any(name.partition("/")[0] != _TOP for name in (*names, *stored.links)):
        raise ValueError("a file lies outside the output folder")
    values: Document = plain(stored.other_outputs)
    for file in files_in(values):
        name: Any = file.pop("stored", None)
        match file.pop("input", None):
            case None if isinstance(name, str) and name in names:
                path = f"{into}/{name}"
            case [int(number), str(rest)] if number in range(len(input_paths)):
                source = os.path.realpath(input_paths[number])
                path = os.path.realpath(source + rest)
                if os.path.commonpath([source, path]) != source or not os.path.exists(path):
                    raise ValueError(f"{path} is not among the inputs")
            case _:
                raise ValueError("an output names no stored file")
        file["location"] = file_uri(path)
    return values

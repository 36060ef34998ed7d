"""A pipeline's parameters, from the command line and the settings, and the gaps in them.

Nextflow declares none, so the gaps show only once it has read the pipeline's config.
"""

import re
from argparse import Namespace
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from taskberth.plugin_api import (
    Inputs,
    RulesBroken,
    Settings,
    SourceError,
    Uris,
    errors_in,
    filled,
    is_uri,
)
from taskberth_nextflow.messages import Open

# From the name that holds a glob's first wildcard. A {{placeholder}} is none.
_FROM_WILDCARD = re.compile(r"[^/]*(?:[*?\[]|(?<!\{)\{(?!\{)).*")


def pipeline_name(script: str) -> str:
    path = Path(script).absolute()
    return (path.stem == "main" and path.parent.name) or path.stem


def read_given(arguments: Namespace, settings: Settings) -> tuple[dict[str, Any], list[str]]:
    """The values for a params file, and the names that are given in any way."""
    script = arguments.workflow
    name, words = pipeline_name(script), arguments.inputs
    inputs = Inputs(script, arguments.input_file, name, settings, assignments=words)
    if errors_in(inputs.findings):
        raise RulesBroken(inputs.findings)
    inputs.add_defaults(None)
    return inputs.values, [*inputs.values, *(re.split("[.=]", word)[0] for word in words)]


def find_gaps(
    opened: Open, given: Collection[str], settings: Settings, needs_all: bool = True
) -> Inputs:
    inputs = Inputs(opened.script, None, pipeline_name(opened.script), settings)
    missing = [
        name
        for name in inputs.required_by_template()
        if name not in given and opened.params.get(name) in (None, "")
    ]
    inputs.note_missing(missing, needs_all)
    for name, value in opened.params.items():
        # A table in the config, such as nf-core's genomes, lists much that a run never reads.
        if name in given or not isinstance(value, dict):
            for text in filter(is_uri, _texts_in(value)):
                note_uri(inputs, text, settings, is_given=name in given)
    return inputs


def note_uri(inputs: Inputs, uri: str, settings: Settings, is_given: bool = False) -> None:
    """Only a warning if the pipeline may never read it: a default, or a place for its results."""
    try:
        is_sure = is_given and Uris(settings).mapped(uri) is None
    except SourceError:
        is_sure = is_given
    inputs.note_uri(_FROM_WILDCARD.sub("", uri), severity="error" if is_sure else "warning")


def fillings(params: dict[str, Any], settings: Settings) -> dict[str, str]:
    """Each text that has a placeholder, and what it becomes."""
    return {text: filled(text, settings.placeholders) for text in _texts_in(params) if "{{" in text}


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(member)

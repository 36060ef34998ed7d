"""All that decides a job's result, for the executor to make a cache key of."""

import json
from collections.abc import Mapping
from typing import Any

from cwltool.context import RuntimeContext
from cwltool.job import JobBase
from cwltool.pathmapper import PathMapper

from taskberth.plugin_api import Identity, Input
from taskberth_cwl.cwltool_private import GENERATION
from taskberth_cwl.documents import files_in, is_file_or_folder, requirement
from taskberth_cwl.tool import Tool

_ENGINE = "cwltool 3.3"  # change it when a new cwltool, or this plugin, would run jobs differently
_WORK_FOLDER = "initial working folder"  # no input can have this name
_WHERE_IT_LIES = {"location", "path", "dirname", GENERATION}
_FROM_BASENAME = {"nameroot", "nameext"}


def why_not_cached(tool: Tool, job: JobBase, context: RuntimeContext) -> str | None:
    reuse = job.builder.do_eval(requirement(tool, "WorkReuse").get("enableReuse", True))
    if reuse is not True:
        return "WorkReuse turns reuse off"
    if not tool.tool["outputs"]:
        return "it has no outputs"
    if updates_in_place(job):
        return "it updates its inputs in place"
    if context.secret_store and context.secret_store.has_secret(job.builder.job):
        return "it is given a secret, which its outputs could hold"
    return None


def updates_in_place(job: JobBase) -> bool:
    return job.inplace_update and any(f.get("writable") for f in files_in(job.generatefiles))


def identify(tool: Tool, job: JobBase, context: RuntimeContext) -> Identity:
    definition = tool.definition
    inputs = {
        str(name): Input(
            json.dumps(_canonical(value, definition.reads_locations), sort_keys=True, default=str),
            _sources(value, job.pathmapper),
        )
        for name, value in sorted(job.builder.job.items())
        if value is not None
    }
    # The texts written there follow from the definition and the inputs. Files need not.
    staged = [entry for _, entry in job.generatemapper.items()] if job.generatemapper else []
    real = [e for e in staged if e.staged and _is_real(e.type, e.resolved)]
    if real:
        targets = [entry.target.removeprefix(job.builder.outdir) for entry in real]
        inputs[_WORK_FOLDER] = Input(json.dumps(targets), [entry.resolved for entry in real])
    how_run = {
        "checksums": context.compute_checksum,
        "image's user": context.no_match_user,
        "network": job.networkaccess and (context.custom_net or True),
        "writable root": context.no_read_only,
    }
    return Identity(
        _ENGINE,
        {**definition.texts, "runner's flags": json.dumps(how_run)},
        inputs,
        # cwltool copies what a link in a writable folder leads to.
        follows_links=any(entry.type == "WritableDirectory" for entry in real),
        random_names="[0-9a-f]{40}" if definition.has_unnamed_streams else "",
    )


def _canonical(value: Any, with_locations: bool) -> Any:
    if isinstance(value, list):
        return [_canonical(item, with_locations) for item in value]
    if not isinstance(value, Mapping):
        return value
    skipped: set[str] = set()
    if is_file_or_folder(value):
        location = value.get("location", "")
        is_literal = location.startswith("_:")
        skipped = _WHERE_IT_LIES | _FROM_BASENAME
        if with_locations and not is_literal:
            skipped.remove("location")
        if is_literal and value.get("basename") == location[2:]:  # made up by cwltool
            skipped.add("basename")
    return {str(k): _canonical(v, with_locations) for k, v in value.items() if k not in skipped}


def _sources(value: Any, mapper: PathMapper) -> list[str]:
    """The files and folders behind a value, but for those that come with a folder before them."""
    paths: list[str] = []
    folder = None
    for file in files_in(value):
        if (location := file.get("location", "")) in mapper:
            entry = mapper.mapper(location)
            if _is_real(entry.type, entry.resolved) and not (
                folder and entry.resolved.startswith(f"{folder}/")
            ):
                paths.append(entry.resolved)
                folder = entry.resolved if file["class"] == "Directory" else folder
    return paths


def _is_real(kind: str | None, resolved: str) -> bool:
    """False for a literal, which has its text or a made-up name in place of a path."""
    return not (kind or "").startswith("Create") and not resolved.startswith("_:")

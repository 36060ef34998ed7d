"""What decides a Nextflow task's result, for the cache's key."""

import os
from collections.abc import Sequence

import msgspec

from taskberth.plugin_api import Identity, Input
from taskberth_nextflow.docker_options import DockerOptions
from taskberth_nextflow.messages import Open, Submit


def why_not_cached(task: Submit, options: DockerOptions) -> str | None:
    if not task.cacheable:
        return "it has `cache false`"
    if task.has_store_dir:
        return "its storeDir keeps its results"
    if not task.outputs:
        return "it has no outputs of its own"
    if options.mounts:
        return f"it mounts {options.mounts[0].source}, which is not an input"
    return None


def identify(
    task: Submit, run: Open, options: DockerOptions, project_files: Sequence[str]
) -> Identity:
    launch = msgspec.structs.replace(options, env={}, warnings=())  # the executor adds variables
    definition = {
        **task.texts,
        "outputs": _text(task.outputs),
        "staging": _text([task.stage_mode, task.in_scratch]),
        "container options": _text(launch),
    }
    # Values count even where the script leaves them out, or replicates would share one result.
    inputs = {name: Input(_text(value)) for name, value in task.values.items()}
    for name, path in task.files.items():
        # One that is not here is in the image, or is a name like NO_FILE that stands for none.
        is_here = os.path.exists(path)
        inputs[f"file {name}"] = Input(os.path.basename(path), [path]) if is_here else Input(path)
    for name, value in task.environment.items():
        for folder in task.bin_dirs if name == "PATH" else ():
            value = (value or "").replace(f":{folder}", ":bin")
        inputs[f"env {name}"] = Input(value or "", secret=True)
    if task.bin_dirs:
        inputs["bin/"] = Input("", task.bin_dirs)
    for path in project_files:
        inputs[f"project file {os.path.relpath(path, run.project_dir)}"] = Input("", [path])
    series = ".".join(run.engine.split(".")[:2])
    return Identity(f"nextflow {series}", definition, inputs, follows_links=True)


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()

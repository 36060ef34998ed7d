"""What can be told of a WDL workflow and its inputs before it runs."""

import logging
from argparse import Namespace

from WDL import Tree, Value
from WDL.runtime.config import Loader

from taskberth.plugin_api import (
    Inputs,
    Settings,
    Survey,
    errors_in,
    open_machine,
    refuse_if_hopeless,
)
from taskberth_wdl.inputs import load_inputs
from taskberth_wdl.loading import OrderUnloadable, load_document
from taskberth_wdl.miniwdl_private import Values
from taskberth_wdl.reachable import named_paths, task_requests


def survey(arguments: Namespace, settings: Settings) -> Survey:
    try:
        document = load_document(arguments, settings)
    except OrderUnloadable as unloadable:
        return Survey(unloadable.requests)
    cfg = Loader(logging.getLogger("miniwdl-run"))
    target, inputs, given = load_inputs(document, arguments, cfg, settings, running=False)
    _note_uris_in_source(target, inputs, given)
    tasks = task_requests(target, inputs, settings.local_types, arguments.healthomics)
    return Survey(tasks, given.findings, given.uris)


def refuse_gaps(
    target: Tree.Task | Tree.Workflow, inputs: Values, given: Inputs, settings: Settings
) -> None:
    """Raises RulesBroken with all else that is wrong too, so that one round mends it."""
    _note_uris_in_source(target, inputs, given)
    if errors_in(given.findings):
        requests = task_requests(target, inputs, settings.local_types)
        refuse_if_hopeless(requests, open_machine(settings), given.findings)


def _note_uris_in_source(target: Tree.Task | Tree.Workflow, inputs: Values, given: Inputs) -> None:
    for path, is_sure in named_paths(target, inputs):
        is_folder = isinstance(path, Value.Directory)
        given.note_uri(path.value, is_folder, "error" if is_sure else "warning")

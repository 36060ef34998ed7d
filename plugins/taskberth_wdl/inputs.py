"""A WDL workflow's inputs, from a file, the settings and the command line, with every gap."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator

import WDL
from WDL import CLI, Env, Error, Tree, Value
from WDL.runtime import download
from WDL.runtime.config import Loader

from taskberth.plugin_api import Inputs, Settings, Uris, UsageError, is_uri
from taskberth_wdl.miniwdl_private import Values, accept_schemes, inputs_file_holding
from taskberth_wdl.reachable import paths_in

_INPUT_ERRORS = (Error.RuntimeError, ValueError, OSError, RecursionError)


def load_inputs(
    document: Tree.Document, arguments: Namespace, cfg: Loader, settings: Settings, running: bool
) -> tuple[Tree.Task | Tree.Workflow, Values, Inputs]:
    """Leaves out the values that are wrong, which the findings of the last item name."""
    with _as_usage_error():
        target = CLI.runner_exe(document, arguments.task)
    available = target.available_inputs
    names = {binding.name for binding in available if "._" not in f".{binding.name}"}
    given = Inputs(
        arguments.workflow,
        arguments.input_file,
        target.name,
        settings,
        assignments=arguments.inputs,
    )
    given.add_defaults(names)
    values: Values = Env.Bindings()
    wrong: set[str] = set()

    @contextlib.contextmanager
    def noting_errors(name: str) -> Iterator[None]:
        try:
            yield
        except _INPUT_ERRORS as error:
            wrong.add(name := name.removeprefix(f"{target.name}."))
            if str(error).startswith(("unknown input", "No such input")):
                given.note_unknown(name, names)
            else:
                given.note_gap(f"the input {name} cannot be used: {error}", "Correct its value")

    def assigned(words: list[str], empty: list[str] | None, none: list[str] | None) -> Values:
        with inputs_file_holding(values):
            found: Values = CLI.runner_input(
                *(document, words, None, empty, none),
                task=arguments.task,
                check_required=False,
                downloadable=lambda *_: True,  # paths are checked below
            )[1]
        return found

    for name, value in given.values.items():
        with noting_errors(name):
            for binding in WDL.values_from_json({name: value}, available):
                values = values.bind(binding.name, binding.value)
    usable = []
    for word in arguments.inputs:  # singly, as miniwdl stops at an error and does not say whose
        with noting_errors(word.partition("=")[0]):
            assigned([word], None, None)
            usable.append(word)
    with _as_usage_error():
        values = assigned(usable, arguments.empty, arguments.none)
    absent = (binding.name for binding in target.required_inputs.subtract(values))
    given.note_missing(sorted(set(absent) - wrong), running or bool(arguments.input_file))
    accept_schemes(cfg, Uris(settings).schemes)
    return target, values.map(lambda binding: _with_checked_paths(binding, given, cfg)), given


def _with_checked_paths(
    binding: Env.Binding[Value.Base], given: Inputs, cfg: Loader
) -> Env.Binding[Value.Base]:
    root = "/" if cfg["file_io"].get_bool("copy_input_files") else cfg["file_io"]["root"]
    for path in paths_in(binding.value):
        text, is_folder = path.value, isinstance(path, Value.Directory)
        if download.able(cfg, text, is_folder):
            given.note_uri(text, is_folder)
        elif is_uri(text):
            given.note_gap(f"the input {binding.name} is at {text}", "Map it under [uris]")
        else:
            try:
                path.value = CLI.validate_input_path(text, is_folder, None, root)
            except _INPUT_ERRORS as error:
                given.note_gap(f"the input {binding.name}: {error}", "Check the path")
    return binding


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except _INPUT_ERRORS as error:
        raise UsageError(f"check the inputs: {error}") from None

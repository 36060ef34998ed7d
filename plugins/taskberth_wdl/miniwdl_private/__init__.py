"""Every use of miniwdl's private names. pyproject.toml holds miniwdl to the version they match.

miniwdl's public cache hook comes before it has downloaded or evaluated anything, and a hit there
gives later tasks other paths than a run would. So the lookup is put where all is evaluated, and a
hit then takes the same road as a run from its outputs on. Each replacement leaves other backends'
calls to the original.
"""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, NoReturn, Protocol

from WDL import CLI, Env, Error, Expr, Tree, Value, _util
from WDL.runtime import config, download, task, workflow
from WDL.runtime._stdlib import TaskInputStdLib
from WDL.runtime.cache import CallCache, CallCacheAddPaths
from WDL.runtime.task_container import TaskContainer

from taskberth_wdl.miniwdl_private.shortcuts import take_shortcuts

Values = Env.Bindings[Value.Base]

VERBOSE_LEVEL: int = _util.VERBOSE_LEVEL
NOTICE_LEVEL: int = _util.NOTICE_LEVEL
LOGGING_FORMAT: str = _util.LOGGING_FORMAT
termination_flag = _util.TerminationSignalFlag
meta_to_json = Expr._meta_value_to_json
dedent = Expr.String._dedent


class Evaluated(NamedTuple):
    """A call whose inputs, declarations and runtime section miniwdl has evaluated."""

    task: Tree.Task
    logger: logging.Logger
    env: Values
    stdlib: TaskInputStdLib
    source_paths: CallCacheAddPaths  # the files beside the WDL that evaluation has looked at
    overrides: frozenset[str]  # the runtime keys that inputs replace


class Hooked(Protocol):
    def run_attempts(self, evaluated: Evaluated, attempts: Callable[[], object]) -> bool:
        """Call `attempts`, which is miniwdl's retry loop, or return False for a cache hit."""

    def outputs(self, evaluate: Callable[[], Values]) -> Values: ...


Submit = Callable[[config.Loader, str, Callable[[], Any]], "Future[Any] | None"]
Localize = Callable[[config.Loader, str, bool], str | None]


@functools.cache
def install(
    hooked: Callable[[TaskContainer], Hooked | None], submit: Submit, localize: Localize
) -> None:
    """`submit` may take over a call from miniwdl's one pool, given the name of the call.

    `localize` may give the path for a URI, wherever miniwdl looks among its downloads.
    """
    get_download = CallCache.get_download
    eval_runtime, try_task = task._eval_task_runtime, task._try_task
    eval_outputs, submit_task = task._eval_task_outputs, workflow._ThreadPools.submit_task

    def note_runtime(
        cfg: Any,
        logger: Any,
        run_id: str,
        wdl_task: Tree.Task,
        inputs: Values,
        container: Any,
        env: Values,
        stdlib: Any,
    ) -> None:
        eval_runtime(cfg, logger, run_id, wdl_task, inputs, container, env, stdlib)
        if hooked(container):
            overrides = frozenset(runtime_overrides(inputs))
            container.evaluated = Evaluated(
                wdl_task, logger, env, stdlib, stdlib.cache_add_paths, overrides
            )

    def try_task_or_hit(
        cfg: Any, wdl_task: Tree.Task, logger: Any, plugins: Any, container: Any, *rest: Any
    ) -> Any:
        attempts = functools.partial(try_task, cfg, wdl_task, logger, plugins, container, *rest)
        if not (call := hooked(container)):
            return attempts()
        if not call.run_attempts(container.evaluated, attempts):
            container.last_exit_code = 0
            plugins.send({"command": "", "container": container})  # other plugins expect this step
        return container

    def outputs_or_hit(
        logger: Any, run_id: str, wdl_task: Tree.Task, env: Values, container: Any
    ) -> Values:
        evaluate = functools.partial(eval_outputs, logger, run_id, wdl_task, env, container)
        return call.outputs(evaluate) if (call := hooked(container)) else evaluate()

    def submit_call(pools: Any, function: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        if function is task.run_local_task:
            name = kwargs["run_id"].split("-")[1]  # of "call-NAME-SHARD"
            if future := submit(cfg, name, functools.partial(function, cfg, *args, **kwargs)):
                return future
        return submit_task(pools, function, cfg, *args, **kwargs)  # type: ignore[no-untyped-call]

    def find_download(cache: CallCache, uri: str, directory: bool = False, **options: Any) -> Any:
        found = localize(cache._cfg, uri, directory or uri.endswith("/"))
        return found or get_download(cache, uri, directory, **options)

    CallCache.get_download = find_download  # type: ignore[method-assign, assignment]
    task._eval_task_runtime = note_runtime  # type: ignore[assignment]
    task._try_task = try_task_or_hit  # type: ignore[assignment]
    task._eval_task_outputs = outputs_or_hit  # type: ignore[assignment]
    workflow._ThreadPools.submit_task = submit_call  # type: ignore[assignment]
    take_shortcuts()


def runtime_overrides(inputs: Values) -> dict[str, Value.Base]:
    sections = (inputs.enter_namespace("runtime"), inputs.enter_namespace("requirements"))
    return {binding.name: binding.value for section in sections for binding in section}


@contextlib.contextmanager
def checked_by_value(key: str) -> Iterator[None]:
    """Type-check only the values in a key's list of maps, letting bare keys and `{}` by."""
    typecheck = Tree.Task.typecheck

    def by_value(task: Tree.Task, *args: Any, **kwargs: Any) -> None:
        runtime = task.runtime
        if isinstance(order := runtime.get(key), Expr.Array):
            parts = {str(number): part for number, part in enumerate(_checkable_parts(order))}
            task.runtime = {
                name: expr for name, expr in runtime.items() if expr is not order
            } | parts
        try:
            typecheck(task, *args, **kwargs)
        finally:
            task.runtime = runtime

    Tree.Task.typecheck = by_value  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Tree.Task.typecheck = typecheck  # type: ignore[method-assign]


def _checkable_parts(order: Expr.Array) -> Iterator[Expr.Base]:
    for profile in order.items:
        if isinstance(profile, Expr.Map):
            for key, value in profile.items:
                yield from (key, value) if isinstance(key, Expr.String) else (value,)
        else:
            yield profile


@contextlib.contextmanager
def inputs_file_holding(values: Values) -> Iterator[None]:
    """So that miniwdl adds the command line's inputs to these, and prints no help."""
    originals = CLI.runner_input_json_file, CLI.runner_input_help
    CLI.runner_input_json_file, CLI.runner_input_help = lambda *_: values, lambda *_: None
    try:
        yield
    finally:
        CLI.runner_input_json_file, CLI.runner_input_help = originals


def accept_schemes(cfg: config.Loader, schemes: Iterable[str]) -> None:
    """Let miniwdl take these URIs for files and folders. `localize` must then find them."""

    def unmapped(cfg: config.Loader, logger: logging.Logger, uri: str) -> NoReturn:
        raise Error.InputError(f"{uri} is not mapped; add it to [uris] in taskberth's settings")

    download._load(cfg)
    for downloaders in cfg._downloaders:  # type: ignore[attr-defined]
        for scheme in schemes:
            downloaders.setdefault(scheme, unmapped)

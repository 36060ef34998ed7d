"""Quicker ways through what miniwdl does at each start and for each task."""

import contextlib
import functools
import hashlib
import json
import logging
import os
import stat
import types
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import lark
import msgspec
from WDL import Env, StdLib, Value, _parser, _util, values_to_json
from WDL.runtime import _io_helpers, _workflow_state, config, task, task_container, workflow
from WDL.runtime._stdlib import TaskInputStdLib
from WDL.runtime.task_container import TaskContainer

from taskberth_wdl.miniwdl_private.readiness import WatchfulStateMachine

_PATHLESS = (Value.Boolean, Value.Int, Value.Float, Value.String, Value.Null)


@functools.cache
def take_shortcuts() -> None:
    _scan_plugins_once()
    _skip_searches_for_paths()
    task.write_values_json = write_values  # type: ignore[assignment]
    _util.uuid = types.SimpleNamespace(uuid1=lambda: os.urandom(16).hex())  # type: ignore[assignment]
    _io_helpers.os = _replacing(os, path=_replacing(os.path, realpath=real_path))
    workflow.StateMachine = WatchfulStateMachine  # type: ignore[misc, assignment]
    task.chmod_R_plus = add_permissions
    task.TaskInputStdLib = LazyInputStdLib  # type: ignore[misc]
    for module in (task, task_container, _io_helpers):
        module.path_really_within = really_within  # type: ignore[attr-defined]


def take_process_wide_shortcuts(backend: str, container: type[TaskContainer]) -> None:
    """For a process in which no other backend or cache will be used."""
    task_container._backends[backend] = container  # or it loads them all, and Docker's SDK too
    # It reads every installed package's entry points again for each kind of plugin.
    installed = metadata.entry_points()
    metadata.entry_points = installed.select
    for module in (task, workflow):
        # The shards of nearly every scatter name their files alike, and that harms nothing.
        module._warn_output_basename_collisions = lambda *_: None  # type: ignore[attr-defined]
        module.call_cache_key = lambda *_: ""  # type: ignore[attr-defined]
    # miniwdl's log shows none of these.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False


def write_values(values: Env.Bindings[Value.Base], filename: str, namespace: str = "") -> None:
    """Asked to indent, json does without its compiled encoder."""
    text = json.dumps(values_to_json(values, namespace=namespace), sort_keys=True)
    with contextlib.suppress(msgspec.DecodeError):  # as for NaN
        text = msgspec.json.format(text, indent=2)
    _util.write_atomic(text, filename)


def _skip_searches_for_paths() -> None:
    """miniwdl copies a call's inputs five times over to find paths, even among plain values."""
    rewrite, postprocess = Value.rewrite_env_paths, _workflow_state._postprocess_call_inputs

    def has_none(values: Env.Bindings[Value.Base]) -> bool:
        return all(type(binding.value) in _PATHLESS for binding in values)

    def coerce_or_postprocess(*arguments: Any, **options: Any) -> Any:
        coerced = _workflow_state._coerce_call_inputs(*arguments[5:7])
        return coerced if has_none(coerced) else postprocess(*arguments, **options)

    Value.rewrite_env_paths = lambda env, f: env if has_none(env) else rewrite(env, f)
    _workflow_state._postprocess_call_inputs = coerce_or_postprocess


def add_permissions(path: str, file_bits: int = 0, dir_bits: int = 0) -> None:
    """Through a whole folder. miniwdl's own resolves every path twice, though it skips links."""
    mode = os.lstat(path).st_mode
    bits = dir_bits if stat.S_ISDIR(mode) else file_bits
    if mode & bits != bits and not stat.S_ISLNK(mode):
        os.chmod(path, stat.S_IMODE(mode) | bits)
    if stat.S_ISDIR(mode):
        for name in os.listdir(path):
            add_permissions(f"{path}/{name}", file_bits, dir_bits)


def really_within(lhs: str, rhs: str) -> bool:
    return f"{real_path(lhs)}/".startswith(f"{real_path(rhs).rstrip('/')}/")


def real_path(path: str) -> str:
    """The kernel does in one step what Python does name by name, eight times for each output."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        folder, name = os.path.split(path)
        is_new = folder and name not in ("", ".") and ".." not in path and not os.path.lexists(path)
        return os.path.join(real_path(folder), name) if is_new else os.path.realpath(path)
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _replacing(module: types.ModuleType, **names: object) -> Any:
    return types.SimpleNamespace(**vars(module) | names)


class _FunctionsOnDemand(StdLib.Base):
    def __init__(
        self, version: str, write_dir: str, *, eval_context: StdLib.EvalContext | None
    ) -> None:
        self.wdl_version, self._write_dir = version, write_dir
        self.eval_context = eval_context or StdLib.EvalContext()
        self._lacks_functions = True

    def __getattr__(self, name: str) -> Any:
        if vars(self).pop("_lacks_functions", False):
            super().__init__(self.wdl_version, self._write_dir, eval_context=self.eval_context)
        return object.__getattribute__(self, name)


class LazyInputStdLib(TaskInputStdLib, _FunctionsOnDemand):
    """miniwdl builds all of WDL's functions three times for each task. Most need none."""


def _scan_plugins_once() -> None:
    """miniwdl reads every installed package's entry points for each task, at 2 ms a time."""
    load_plugins = config.load_plugins

    @functools.lru_cache(maxsize=32)
    def loaded(cfg: config.Loader, group: str) -> Iterable[tuple[str, Callable[..., Any]]]:
        return tuple(load_plugins(cfg, group))

    config.load_plugins = loaded


def cache_grammars(folder: Path) -> None:
    """Keep Lark's parse tables on disk: building them takes 0.2 s at every start."""

    class Parsers(dict[tuple[str, str], lark.Lark]):
        def __contains__(self, key: object) -> bool:
            return True

        def __missing__(self, key: tuple[str, str]) -> lark.Lark:
            build = functools.partial(
                lark.Lark,
                key[0],
                start=key[1],
                parser="lalr",
                maybe_placeholders=False,
                propagate_positions=True,
                lexer_callbacks={"COMMENT": _parser._lark_comments_buffer.append},
            )
            # Lark checks the file against its own version and Python's, and rebuilds a torn one.
            name = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
            with contextlib.suppress(OSError):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                return self.setdefault(key, build(cache=str(folder / f"{name}.lark")))
            return self.setdefault(key, build())

    _parser._lark_cache = Parsers()

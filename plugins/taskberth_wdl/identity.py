"""The WDL side of a cache key: all that a task can observe, and nothing else.

That is its command, its outputs, the declarations that those use, and all of its files. An input
that feeds only the runtime section is left out, as the image and the grant stand for it.
"""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from WDL import Error, Expr, Tree, Value
from WDL.runtime.task_container import TaskContainer

from taskberth.plugin_api import Identity, Input
from taskberth_wdl.miniwdl_private import Evaluated, meta_to_json
from taskberth_wdl.syntax import (
    canonical,
    canonical_type,
    descendants,
    holds_paths,
    identifiers,
    members_read,
)
lazy from taskberth_wdl.container import TaskberthContainer

ENGINE = "miniwdl 1.16"

_WRITTEN_NAME = r"write_/tmp[a-z0-9_]{8}"  # of the files that write_lines and its like make
_WRITTEN_BY_MINIWDL = re.compile(f".*/{_WRITTEN_NAME}")
# The members of WDL 1.2's `task` that do not follow from the grant.
_TASK_FACTS = ("name", "id", "container", "meta", "parameter_meta")


def why_not_cached(task: Tree.Task) -> str | None:
    if str(meta_to_json(task.meta.get("volatile"))).lower() == "true":
        return "it is marked volatile"
    return None if task.outputs else "it has no outputs"


class _Definition(NamedTuple):
    texts: dict[str, str]
    inputs: list[Tree.Decl]
    private_paths: list[str]  # the other declarations that hold files or folders
    task_facts: list[str]
    function_calls: list[Expr.Base]  # the command's placeholders that could read a file


def _define(task: Tree.Task, container: TaskContainer) -> _Definition:
    declared = {decl.name: decl for decl in (*(task.inputs or ()), *task.postinputs)}
    is_input = {binding.name for binding in task.available_inputs}
    used = {n: d for n, d in declared.items() if d.decor.get("env") or holds_paths(d.type)}
    exprs = [task.command, *(decl.expr for decl in task.outputs)]
    exprs += [decl.expr for name, decl in used.items() if name not in is_input]
    for expr in exprs:  # grows as it goes
        for ident in identifiers(expr) if expr else ():
            if (name := ident.name.partition(".")[0]) in declared and name not in used:
                used[name] = declared[name]
                exprs += [] if name in is_input else [declared[name].expr]

    facts = {member for expr in exprs if expr for member in members_read(expr, "task")}

    def describe(decls: list[Tree.Decl]) -> list[object]:
        return [
            [
                d.name,
                canonical_type(d.type),
                bool(d.decor.get("env")),
                d.name in is_input or canonical(d.expr),
            ]
            for d in sorted(decls, key=lambda decl: decl.name)
        ]

    cfg = container.cfg["task_runtime"]
    parts = {
        "WDL version": task.effective_wdl_version,
        "command": canonical(task.command, not cfg.get_bool("old_command_dedent")),
        "outputs": {d.name: [canonical_type(d.type), canonical(d.expr)] for d in task.outputs},
        "declarations": describe(list(used.values())),
        "miniwdl's settings": [
            *(cfg[key] for key in ("command_shell", "command_preamble")),
            *(cfg.get_bool(key) for key in ("old_command_dedent", "as_user")),
        ],
    }
    return _Definition(
        {name: json.dumps(part, sort_keys=True) for name, part in parts.items()},
        [used[name] for name in sorted(used) if name in is_input],
        [name for name, decl in used.items() if name not in is_input and holds_paths(decl.type)],
        [fact for fact in _TASK_FACTS if fact in facts or None in facts],
        [
            part
            for part in task.command.parts
            if isinstance(part, Expr.Placeholder)
            and any(isinstance(node, Expr.Apply) for node in descendants(part))
        ],
    )


class CallIdentity:
    def __init__(
        self,
        evaluated: Evaluated,
        container: TaskberthContainer,
        how_run: Mapping[str, object],
        definitions: dict[int, Any],
    ) -> None:
        self._evaluated, self._container = evaluated, container
        self._inputs_dir = f"{container.container_dir}/work/_miniwdl_inputs/"
        self._folders: dict[str, int] = {}
        task = evaluated.task
        if id(task) not in definitions:
            definitions[id(task)] = _define(task, container)
        definition: _Definition = definitions[id(task)]

        inputs = {decl.name: self._input(decl) for decl in definition.inputs}
        if container.on_host:
            inputs |= self._host_files(definition)
        runtime = container.runtime_values
        texts = definition.texts | {
            "returnCodes": json.dumps(runtime.get("returnCodes", 0)),
            "how it is run": json.dumps([how_run, runtime.get("privileged", False)]),
        }
        if info := container.task_runtime_info_struct:  # WDL 1.2 and later
            texts |= {f"task.{fact}": str(info.value[fact]) for fact in definition.task_facts}
            self._find_source_files(definition.function_calls, info)
        self._source_files = self._source_files_so_far()
        for path in sorted(self._source_files):
            exists = path in evaluated.source_paths.add_paths
            name = os.path.relpath(path, task.source_dir)
            inputs[f"./{name}"] = (
                Input("present", [path.rstrip("/")]) if exists else Input("absent")
            )
        # miniwdl's copy of an input folder holds what its links lead to.
        follows_links = bool(how_run["writable inputs"])
        own = (container.host_dir, container.container_dir) if container.on_host else ()
        self.identity = Identity(ENGINE, texts, inputs, follows_links, _WRITTEN_NAME, own)
        self.input_paths = [path for given in inputs.values() for path in given.paths]

    def missed_a_source_file(self) -> bool:
        return self._source_files_so_far() != self._source_files

    def _source_files_so_far(self) -> set[str]:
        return self._evaluated.source_paths.add_paths | self._evaluated.source_paths.absent_paths

    def _find_source_files(self, placeholders: list[Expr.Base], info: Value.Base) -> None:
        """A command can read files beside the WDL, but is evaluated only after the reservation."""
        container, env = self._container, self._evaluated.env.bind("task", info)
        mounted = dict(container.input_path_map), dict(container.input_path_map_rev)
        for placeholder in placeholders:
            with contextlib.suppress(Error.RuntimeError):
                placeholder.eval(env, self._evaluated.stdlib)
        container.input_path_map, container.input_path_map_rev = mounted

    def _host_files(self, definition: _Definition) -> dict[str, Input]:
        """A path written in the task is one in its image, or with no container one on the host."""
        found: list[str] = []

        def note(path: Value.File | Value.Directory) -> str:
            found.append(path.value)
            return str(path.value)

        for name in (*(decl.name for decl in definition.inputs), *definition.private_paths):
            Value.rewrite_paths(self._evaluated.env[name], note)
        own = f"{self._container.container_dir}/"
        return {
            path: Input("present", [path]) if os.path.exists(path) else Input("absent")
            for path in sorted(found)
            if os.path.isabs(path) and not path.startswith(own)
        }

    def _input(self, decl: Tree.Decl) -> Input:
        paths: list[str] = []
        text = json.dumps(self._describe(self._evaluated.env[decl.name], paths))
        # On the host, a default such as "~{file}.bai" holds this run's own folder.
        text = text.replace(json.dumps(self._inputs_dir)[1:-1], "<inputs>/")
        return Input(text, paths, secret=bool(decl.decor.get("env")))

    def _describe(self, value: Value.Base, paths: list[str]) -> object:
        if isinstance(value, Value.File | Value.Directory):
            return self._describe_path(value, paths)
        if isinstance(value, Value.Struct):
            return {name: self._describe(member, paths) for name, member in value.value.items()}
        if isinstance(value, Value.Array | Value.Map | Value.Pair):
            return [self._describe(child, paths) for child in value.children]
        return value.value

    def _describe_path(self, value: Value.File | Value.Directory, paths: list[str]) -> str:
        """The base name, and where names collide, which files share a folder."""
        path: str = value.value
        if not path.startswith(self._inputs_dir):
            return path  # in the image
        folder, _, name = path.removeprefix(self._inputs_dir).partition("/")
        slash = "/" if isinstance(value, Value.Directory) else ""
        if source := self._container.input_path_map_rev.get(path + slash):
            paths.append(source.rstrip("/"))
            if name.startswith("tmp") and _WRITTEN_BY_MINIWDL.fullmatch(os.path.realpath(source)):
                name = "<written>"  # its name is random
        number = self._folders.setdefault(folder, len(self._folders))
        return f"{number}/{name}" if number else name

"""WDL output values as a cache entry's JSON, and back.

A path is {"file": NAME} or {"folder": NAME}, or {"input": N} where the task passes on its Nth input
as it is. A map is a list of pairs, since JSON has only strings for keys.
"""

import math
import os
from collections.abc import Sequence
from typing import Any

from WDL import Env, Tree, Type, Value
from WDL.runtime.task_container import TaskContainer

from taskberth.plugin_api import Outputs
from taskberth_wdl.miniwdl_private import Values

_STREAMS = ("stdout.txt", "stderr.txt")
_FOLDERS = ("work", "write_", "from_inputs")


def encode_outputs(
    outputs: Values, container: TaskContainer, input_paths: Sequence[str]
) -> tuple[dict[str, str], dict[str, Any]]:
    """The paths to store, by their names in a task's folder, and the values."""
    paths: dict[str, str] = {}
    input_numbers = {path: number for number, path in enumerate(input_paths)}
    work, written = container.host_work_dir(), f"{container.host_dir}/write_"
    stream_paths = container.host_stdout_txt(), container.host_stderr_txt()
    streams = dict(zip(stream_paths, _STREAMS, strict=True))

    def name_of(path: str) -> str:
        if path in streams:
            return streams[path]
        for folder, name in ((work, "work"), (written, "write_")):
            if f"{path}/".startswith(f"{folder}/"):
                return name + path.removeprefix(folder)
        return f"from_inputs/{len(paths)}/{os.path.basename(path)}"

    def encode(value: Value.Base) -> Any:
        if isinstance(value, Value.File | Value.Directory):
            if value.value in input_numbers:
                return {"input": input_numbers[value.value]}
            paths[name := name_of(value.value)] = value.value
            return {"file" if isinstance(value, Value.File) else "folder": name}
        if isinstance(value, Value.Struct):
            return {name: encode(member) for name, member in value.value.items()}
        if isinstance(value, Value.Map):
            return [[encode(key), encode(item)] for key, item in value.value]
        if isinstance(value, Value.Array | Value.Pair):
            return [encode(item) for item in value.value]
        if isinstance(value, Value.Float) and not math.isfinite(value.value):
            return {"float": str(value.value)}
        return value.value

    return paths, {binding.name: encode(binding.value) for binding in reversed(list(outputs))}


def decode_outputs(
    stored: Outputs, task: Tree.Task, task_dir: str, input_paths: Sequence[str]
) -> Values:
    """Raises ValueError unless the values fit the task, and name only files of the entry."""
    names = {"file": {file.name for file in stored.files}, "folder": set(stored.folders)}
    # Anything else could stand in the way of miniwdl's own files, such as outputs.json.
    for kind, listed in (*names.items(), ("link", stored.links)):
        for name in listed:
            top, slash, _ = name.partition("/")
            if top not in (_STREAMS if kind == "file" and not slash else _FOLDERS):
                raise ValueError(f"{name[:100]!r} is not among a task's outputs")

    def path_of(kind: str, data: dict[str, Any]) -> str:
        if "input" in data:
            path: str = input_paths[data["input"]]
            if os.path.isdir(path) != (kind == "folder"):
                raise ValueError(f"its input {path} is not a {kind}")
            return path
        name = data[kind]
        if name != os.path.normpath(name).lstrip("/") or stored.resolve(name) not in names[kind]:
            raise ValueError(f"it has no {kind} {name[:100]!r}")
        return f"{task_dir}/{name}"

    def decode(wanted: Type.Base, data: Any) -> Value.Base:
        if data is None and wanted.optional:
            return Value.Null()
        match wanted, data:
            case Type.File(), dict():
                return Value.File(path_of("file", data))
            case Type.Directory(), dict():
                return Value.Directory(path_of("folder", data))
            case Type.Array(item_type=item_type, nonempty=nonempty), list() if data or not nonempty:
                return Value.Array(item_type, [decode(item_type, item) for item in data])
            case Type.Map(item_type=types), list():
                return Value.Map(
                    types, [(decode(types[0], k), decode(types[1], v)) for k, v in data]
                )
            case Type.Pair(left_type=left, right_type=right), [first, second]:
                return Value.Pair(left, right, (decode(left, first), decode(right, second)))
            case Type.StructInstance(members=dict(members)), dict() if (
                data.keys() == members.keys()
            ):
                return Value.Struct(wanted, {k: decode(members[k], v) for k, v in data.items()})
            case Type.Float(), {"float": str(text)}:
                return Value.Float(float(text))
            # By the JSON's kind: miniwdl lets a Map[String, String] hold numbers.
            case (
                (Type.String(), str() | int() | float())
                | (Type.Float(), int() | float())
                | (Type.Int(), int())
                | (Type.Boolean(), bool())
            ):
                return Value.from_json(Type.Any(), data)
        raise ValueError(f"a value is not a {wanted}")

    types = {decl.name: decl.type for decl in task.outputs}
    if stored.other_outputs.keys() != types.keys():
        raise ValueError("it has other outputs than the task")
    outputs: Values = Env.Bindings()
    try:
        for name, data in stored.other_outputs.items():
            outputs = outputs.bind(name, decode(types[name], data))
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(repr(error)) from None
    return outputs

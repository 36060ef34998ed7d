"""Every use of a name that cwltool and its libraries do not offer to extensions.

pyproject.toml holds cwltool to the versions that these were tested with.
"""

import threading
import types
from collections.abc import Iterable
from functools import partial
from importlib.resources import files
from typing import Any, cast

import msgspec
from cwl_utils import sandboxjs
from cwltool import mutation, process
from cwltool.builder import INPUT_OBJ_VOCAB
from cwltool.context import RuntimeContext
from cwltool.job import JobBase
from cwltool.process import Process
from schema_salad import schema
from schema_salad.ref_resolver import Loader
from schema_salad.utils import convert_to_dict
from schema_salad.validate import validate_ex

from taskberth_cwl import names

GENERATION = mutation._generation  # a key that cwltool adds to Files, to order in-place updates

_EXTENSIONS_URI = "http://commonwl.org/cwltool"
_EXTENSION_FILES = {"v1.0": "extensions.yml", "v1.1": "extensions-v1.1.yml"}
# Every Process looks these up in the v1.0 schema.
_BASE_TYPES = [
    f"https://w3id.org/cwl/{name}" for name in ("salad#Any", "cwl#File", "cwl#Directory")
]


class CompiledSchema(msgspec.Struct):
    """All that cwltool uses of a loaded schema, as plain data."""

    context: dict[str, Any]
    texts: dict[str, Any]  # by URI, which saves fetching them
    records: list[Any]  # Avro
    base_types: dict[str, Any]
    meta_vocabulary: dict[str, str]


def extensions_text(version: str) -> str:
    """The schema that `--enable-ext` selects."""
    name = _EXTENSION_FILES.get(version, f"extensions-{version.partition('.0-dev')[0]}.yml")
    return files("cwltool").joinpath(name).read_text("utf-8")


def use_schema_text(version: str, text: str) -> None:
    process.use_custom_schema(version, _EXTENSIONS_URI, text)


def compile_schema(version: str, text: str) -> CompiledSchema:
    use_schema_text(version, text)
    loader, _, _, meta_loader = process.get_schema(version)
    document: Any = meta_loader.resolve_ref(_EXTENSIONS_URI, "")[0]
    return CompiledSchema(
        context=loader.ctx,
        texts=loader.cache,
        records=convert_to_dict(schema.make_avro(document, loader, meta_loader.vocab)),
        base_types={uri: meta_loader.idx[uri] for uri in _BASE_TYPES},
        meta_vocabulary=schema.get_metaschema()[2].vocab,
    )


def use_compiled_schema(version: str, compiled: CompiledSchema) -> None:
    meta_loader = Loader({}, idx=compiled.base_types)
    loader = Loader(compiled.context, cache=compiled.texts)
    records = schema.make_avro_schema_from_avro(compiled.records)
    process.SCHEMA_CACHE[version] = loader, records, {}, meta_loader
    # Or the whole metaschema would be parsed, for its vocabulary alone.
    vocabulary = compiled.meta_vocabulary
    vars(process).update(
        make_avro_schema=partial(schema.make_avro_schema, metaschema_vocab=vocabulary),
        make_valid_avro=partial(schema.make_valid_avro, vocab=vocabulary),
    )


def support_requirement(name: str) -> None:
    if name not in process.supportedProcessRequirements:
        process.supportedProcessRequirements.append(name)


def share_one_javascript_engine() -> None:
    """By default each thread that evaluates an expression starts a Node.js, and leaves it."""
    sandboxjs.set_js_engine(_SharedEngine())


class _SharedEngine(sandboxjs.NodeJSEngine):
    localdata = cast(threading.local, types.SimpleNamespace())
    _turn = threading.Lock()

    def exec_js_process(self, *arguments: Any, **options: Any) -> tuple[int, str, str]:
        with self._turn:
            return super().exec_js_process(*arguments, **options)


def bind_inputs(target: Process, inputs: Any, context: RuntimeContext) -> None:
    """As a run begins. Raises WorkflowException if they do not fit, or lack a secondary file."""
    target._init_job(inputs, context)


def check_types(target: Process, inputs: Any) -> None:
    """The part of `_init_job` that reads no file. Raises ValidationException."""
    declared = {process.shortname(each["id"]) for each in target.tool["inputs"]}
    record = target.names.get_name("input_record_schema", None)
    assert record
    known = {name: value for name, value in inputs.items() if name in declared}
    validate_ex(record, known, strict=False, vocab=INPUT_OBJ_VOCAB)


def set_up(job: JobBase, context: RuntimeContext) -> None:
    """Check the input files, and map the initial working folder."""
    # With the requirement in sight, cwltool would ask nvidia-smi about cards that are ours to give.
    builder = job.builder
    builder.requirements = [r for r in builder.requirements if r["class"] != names.CUDA]
    builder.hints = [hint for hint in builder.hints if hint["class"] != names.CUDA]
    job._setup(context)


def take_readers(job: JobBase) -> Iterable[Any]:
    """The files that the job has registered to read, which the caller must now release."""
    collect = cast("partial[Any]", job.collect_outputs)
    readers: dict[str, Any] = collect.keywords.pop("readers")
    return readers.values()

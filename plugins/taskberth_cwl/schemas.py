"""Gives cwltool its schemas, with taskberth's, cwltool's and HealthOmics' extensions.

Compiling them is most of cwltool's start-up time, so the result is kept in the user's cache folder.
"""

import contextlib
import importlib.util
import json
import os
import tempfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
from schema_salad.utils import yaml_no_ts

from taskberth.plugin_api import rules, user_folder
from taskberth_cwl import cwltool_private, names
from taskberth_cwl.cwltool_private import CompiledSchema

SCHEMA_FILE = Path(__file__).with_name("schema.yml")

_VERSIONS = ("v1.0", "v1.1", "v1.2")
_DEVELOPMENT_VERSION = "v1.3.0-dev1"

# Fields that pass the schema with any value or none, by record. resources.py checks them, with
# better messages, and no stricter than cwltool is with a hint that it does not know.
_UNCHECKED_FIELDS = {
    "ResourceRequirement": [names.RETRY_ON_5XX],
    "ResourceFallback": [rules.ORDER],
    "CUDARequirement": ["cudaVersionMin", "cudaComputeCapability"],
    "ShmSize": ["shmSize"],
}


def install_schemas(development_too: bool) -> None:
    cwltool_private.support_requirement(names.FALLBACK)
    file = user_folder("cache") / "schemas" / f"cwl-{_fingerprint():08x}.json"
    try:
        _install(file.read_bytes())
    except OSError, msgspec.DecodeError:
        data = json.dumps({v: msgspec.structs.asdict(_compile(v)) for v in _VERSIONS}).encode()
        _install(data)
        with contextlib.suppress(OSError):  # the next run compiles them again
            _publish(file, data)
    if development_too:
        cwltool_private.use_schema_text(_DEVELOPMENT_VERSION, _text(_DEVELOPMENT_VERSION))


def _install(data: bytes) -> None:
    for version, compiled in msgspec.json.decode(data, type=dict[str, CompiledSchema]).items():
        cwltool_private.use_compiled_schema(version, compiled)


def _fingerprint() -> int:
    """Changes when any package that shapes the schemas is installed anew, or ours is edited."""
    specs = map(importlib.util.find_spec, ("cwltool", "schema_salad"))
    sources = [__file__, cwltool_private.__file__, str(SCHEMA_FILE)]
    sources += [spec.origin for spec in specs if spec and spec.origin]
    return zlib.crc32(repr([(path, os.stat(path).st_ctime_ns) for path in sources]).encode())


def _text(version: str) -> str:
    """cwltool takes one custom schema for each version, so ours joins its own."""
    merged = yaml_no_ts().load(cwltool_private.extensions_text(version))
    ours = yaml_no_ts().load(SCHEMA_FILE.read_text("utf-8"))
    merged["$namespaces"].update(ours["$namespaces"])
    merged["$graph"].extend(record for record in ours["$graph"] if "$import" not in record)
    return json.dumps(merged)


def _compile(version: str) -> CompiledSchema:
    compiled = cwltool_private.compile_schema(version, _text(version))
    _loosen(compiled.records)
    return compiled


def _loosen(avro: Any) -> None:
    """A record is defined where it is first used, which may be inside another."""
    if isinstance(avro, dict):
        if avro.get("type") == "record":
            for name in _UNCHECKED_FIELDS.get(avro["name"].rpartition(".")[2], ()):
                avro["fields"] = [field for field in avro["fields"] if field["name"] != name]
                avro["fields"].append({"name": name, "type": ["null", "org.w3id.cwl.salad.Any"]})
        avro = list(avro.values())
    for part in avro if isinstance(avro, list) else ():
        _loosen(part)


def _publish(file: Path, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        (draft := Path(folder, file.name)).write_bytes(data)
        draft.replace(file)

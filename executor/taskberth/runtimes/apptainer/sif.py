"""Reads a SIF file's table of contents, which spares a start of Apptainer for each image."""

import os
import struct
from typing import BinaryIO

import msgspec

# After the #! line: magic, version, architecture, id, two times, and the descriptors' places.
_HEADER = struct.Struct("<32x10s3x3x16x16x8xqq8xqq")
# Type, whether it is in use, three ids, the data's place, padding, times, owners, name and extra.
_DESCRIPTOR = struct.Struct("<4x?12xqq8x16x16x128s384x")
_MAGIC, _OCI_CONFIG = b"SIF_MAGIC\0", b"oci-config.json"


class _Config(msgspec.Struct, rename="pascal"):
    entrypoint: tuple[str, ...] | None = None


def read_entrypoint(file: BinaryIO) -> tuple[str, ...]:
    """That of the Docker image it was made from. Raises ValueError unless it is a whole SIF."""
    size = os.fstat(file.fileno()).st_size
    try:
        magic, count, table, start, length = _HEADER.unpack(file.read(_HEADER.size))
        if magic != _MAGIC:
            raise ValueError("it is not a SIF file")
        if max(start + length, table + count * _DESCRIPTOR.size) > size:
            raise ValueError("it is cut short")
        file.seek(table)
        for used, start, length, name in _DESCRIPTOR.iter_unpack(
            file.read(count * _DESCRIPTOR.size)
        ):
            if used and name.rstrip(b"\0") == _OCI_CONFIG:
                file.seek(start)
                config = msgspec.json.decode(file.read(min(length, size)), type=_Config)
                return config.entrypoint or ()
    except struct.error:
        raise ValueError("it is not a SIF file") from None
    return ()

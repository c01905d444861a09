"""Snapshots as bytes: a JSON header, then the arrays raw. Every number comes back bit for bit."""

import json
import struct
import zlib
from typing import Any

import numpy as np

FORMAT_VERSION = 1
_MAGIC = b"edgectl\0"
_HEADER = struct.Struct("<8sIII")  # Magic, format version, length of the JSON, CRC of all that follows.


class DamagedSnapshotError(ValueError):
    """The bytes are not a whole snapshot."""


class NewerSnapshotError(ValueError):
    """A later release wrote it."""


def encode(snapshot: dict[str, Any]) -> bytes:
    blobs: list[bytes] = []
    length = 0

    def set_aside(value: object) -> object:
        nonlocal length
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(f"a block's state cannot hold a {type(value).__name__}")
        blobs.append(value.tobytes())
        length += value.nbytes
        return {"$array": [value.dtype.str, value.shape, length - value.nbytes, value.size]}

    # The stdlib encoder, because it keeps NaN and infinity.
    text = json.dumps(snapshot, default=set_aside, separators=(",", ":")).encode()
    body = b"".join([text, *blobs])
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, len(text), zlib.crc32(body)) + body


def decode(data: bytes) -> dict[str, Any]:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise DamagedSnapshotError("it is not a snapshot")
    _, version, text_length, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise NewerSnapshotError(f"its format is {version}, and this edgectl reads up to {FORMAT_VERSION}")
    body = data[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise DamagedSnapshotError("its checksum is wrong")

    def bring_back(table: dict[str, Any]) -> Any:
        if "$array" not in table:
            return table
        dtype, shape, offset, count = table["$array"]
        return np.frombuffer(body, dtype, count, text_length + offset).reshape(shape).copy()

    snapshot: dict[str, Any] = json.loads(body[:text_length], object_hook=bring_back)
    return snapshot

"""Dataclasses of plain values and arrays, to bytes and back.

The bytes are MessagePack with each array in NumPy's `.npy` form. The reader names the type that it expects,
so stored data can't choose what code runs.
"""

import io
import struct
import zlib
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import numpy as np

from monitor.core.errors import InputError

T = TypeVar("T")

_ARRAY_EXTENSION = 1
_SEAL, _VERSION = struct.Struct("<4sI"), struct.Struct("<I")


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_encode_numpy)


def unpack(packed: bytes, expected: type[T], partial: bool = False) -> T:
    """A stored field that `expected` lacks is an error, because it may have been renamed, and its data would be lost.

    A class names the fields that it has given up in a class variable, `RETIRED_FIELDS`. `partial` allows any, to read
    one part of something.
    """
    try:
        value = msgspec.msgpack.decode(packed, type=expected, ext_hook=_decode_array)
        if not partial:
            _check_fields(msgspec.msgpack.decode(packed, ext_hook=lambda *_: None), value)
    except (msgspec.DecodeError, ValueError, EOFError, MemoryError, RecursionError) as error:
        raise InputError(f"stored {expected.__name__} is damaged: {error}") from error
    return value


def seal(value: object, magic: bytes, version: int) -> bytes:
    """Pack a value as a file: four bytes that say what it is, a CRC-32 of the rest, the format's version, the value."""
    content = _VERSION.pack(version) + pack(value)
    return _SEAL.pack(magic, zlib.crc32(content)) + content


def unseal(stored: bytes, magic: bytes, latest_version: int, expected: type[T]) -> T | None:
    """Return None for a file that is damaged, or something else."""
    head, content = stored[: _SEAL.size], stored[_SEAL.size :]
    if len(content) < _VERSION.size or head != _SEAL.pack(magic, zlib.crc32(content)):
        return None
    if _VERSION.unpack_from(content)[0] > latest_version:
        raise InputError(f"the stored {expected.__name__} was written by a later release of Mainsight")
    return unpack(content[_VERSION.size :], expected)


def _check_fields(stored: object, value: Any) -> None:
    """Compare the stored maps with the objects that they were decoded into, and refuse a field that was dropped."""
    pairs: Iterable[tuple[object, object]] = ()
    if isinstance(stored, list) and isinstance(value, list | tuple):
        pairs = zip(stored, value, strict=False)
    elif isinstance(stored, dict) and isinstance(value, dict):
        pairs = zip(stored.values(), value.values(), strict=False)
    elif isinstance(stored, dict):
        known = _attributes(type(value))
        if unknown := stored.keys() - {*known, *getattr(value, "RETIRED_FIELDS", ())}:
            names = ", ".join(sorted(map(str, unknown)))
            raise InputError(f"stored {type(value).__name__} has fields that this release doesn't know: {names}")
        pairs = ((part, getattr(value, known[name])) for name, part in stored.items() if name in known)
    for part, became in pairs:
        if isinstance(part, dict | list):
            _check_fields(part, became)


def _attributes(kind: Any) -> dict[str, str]:
    """Map each stored name to its attribute. They differ where a `msgspec.Struct` keeps an old name in storage."""
    if issubclass(kind, msgspec.Struct):
        return dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    return {name: name for name in kind.__dataclass_fields__}


def _encode_numpy(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return msgspec.msgpack.Ext(_ARRAY_EXTENSION, buffer.getvalue())
    raise NotImplementedError(f"{type(value).__name__} is neither a plain value nor an array")


def _decode_array(_extension: int, data: memoryview) -> object:
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)

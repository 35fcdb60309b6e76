"""Dataclasses of plain values and arrays, to bytes and back.

The bytes are MessagePack with each array in NumPy's `.npy` form. The reader names the type that it expects,
so stored data can't choose what code runs.
"""

import io
from typing import TypeVar

import msgspec
import numpy as np

from monitor.core.errors import InputError

T = TypeVar("T")

_ARRAY_EXTENSION = 1


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_encode_numpy)


def unpack(packed: bytes, expected: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(packed, type=expected, ext_hook=_decode_array)
    except (msgspec.DecodeError, ValueError, EOFError, MemoryError, RecursionError) as error:
        raise InputError(f"stored {expected.__name__} is damaged: {error}") from error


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

"""Arrays that spill to disk, so that memory doesn't grow with the length of a file."""

import os
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import IO, Any, TypeAlias

import numpy as np

MEMORY_BYTES = 48 << 20

Spilled: TypeAlias = Callable[[], np.ndarray[Any, Any]]
"""Gives the array back."""


class SpillBuffer:
    """Keeps the first `room` bytes in memory, and the rest in a temporary file that goes with the buffer."""

    def __init__(self, room: float = MEMORY_BYTES) -> None:
        self._room = room

    def put(self, array: np.ndarray[Any, Any]) -> Spilled:
        self._room -= array.nbytes
        if self._room >= 0:
            return lambda: array
        offset = self._file.seek(0, os.SEEK_END)
        np.save(self._file, array)
        return lambda: self._load(offset)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _load(self, offset: int) -> np.ndarray[Any, Any]:
        self._file.seek(offset)
        return np.asarray(np.load(self._file))

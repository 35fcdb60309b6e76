"""Files that are written whole, and stored values that come back or are refused."""

import os
from pathlib import Path

import numpy as np
import pytest

from monitor import InputError
from monitor.core.runtime import atomic
from monitor.core.runtime.packing import pack, seal, unpack, unseal


def test_a_file_that_is_replaced_keeps_its_permissions(tmp_path):
    (path := tmp_path / "private.csv").touch(0o600)
    with atomic.replacing(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with atomic.replacing(pipe) as draft:
        assert draft == pipe


def test_a_system_that_cannot_sync_a_folder_still_gets_its_file(tmp_path, monkeypatch):
    def sync(path: Path):
        if path.is_dir():
            raise PermissionError

    monkeypatch.setattr(atomic, "_sync", sync)
    with atomic.replacing(tmp_path / "a") as draft:
        draft.write_text("new")
    assert (tmp_path / "a").read_text() == "new"


def test_a_sealed_value_of_a_later_release_is_refused():
    assert unseal(seal([1], b"TEST", 2), b"TEST", 2, list[int]) == [1]
    with pytest.raises(InputError, match="later release"):
        unseal(seal([1], b"TEST", 3), b"TEST", 2, list)


def test_a_sealed_value_with_a_changed_byte_is_damaged():
    assert unseal(seal([1], b"TEST", 1)[:-1] + b"\x02", b"TEST", 1, list[int]) is None


def test_numpy_scalars_are_stored_as_plain_numbers():
    assert unpack(pack([np.int64(3)]), list[int]) == [3]


def test_a_file_that_cannot_be_written_is_named_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"events\.csv"), atomic.replacing(tmp_path / "no/events.csv") as draft:
        draft.write_text("new")

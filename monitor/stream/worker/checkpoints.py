"""A network's state and its next offset, stored together in any file system that fsspec knows.

State follows from the messages alone, so every checkpoint is right, whoever wrote it and however late. Names sort by
progress, which is why a worker that wakes from a freeze can't undo its successor's work.
"""

import re
import struct
import uuid
import zlib
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import fsspec

from monitor.core.errors import InputError
from monitor.core.packing import pack, unpack
from monitor.core.sensors import Site
from monitor.stream.kafka.cluster import Topic
from monitor.stream.logs import without_secrets

KEPT = 3
MAGIC, VERSION = b"MSCK", 2

# Magic, CRC-32 of all that follows it; then the version.
_SEAL, _VERSION = struct.Struct("<4sI"), struct.Struct("<I")
_NAME = re.compile(r"\d{6}-\d{20}\.checkpoint")


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    """Rises whenever the state stops following from that of earlier checkpoints, as after a refit."""
    partition: int
    offset: int
    state: bytes
    events_topic: str = ""
    """The identity of the topic that the events went to."""

    @property
    def name(self) -> str:
        return f"{self.epoch:06}-{self.offset:020}.checkpoint"


@dataclass(frozen=True)
class Found:
    checkpoint: Checkpoint | None
    """The newest sound one."""
    damaged: list[str]
    """The names of newer ones."""
    last_epoch: int
    other_topic: bool
    """Whether there is nothing for this topic, but something for another of its name."""


class CheckpointStore:
    def __init__(self, url: str) -> None:
        try:
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
            self._files.makedirs(self._root, exist_ok=True)
        except Exception as error:  # each driver has errors of its own
            raise InputError(f"the state store can't be used: {without_secrets(str(error))}") from None

    def folder(self, site: Site, topic: Topic) -> "CheckpointFolder":
        network = f"{self._root.rstrip('/')}/{site.domain}-{quote(site.name, safe='')}"
        return CheckpointFolder(self._files, network, topic.identity)


class CheckpointFolder:
    def __init__(self, files: Any, network_path: str, log_name: str) -> None:
        self._files, self._network_path, self._path = files, network_path, f"{network_path}/{log_name}"

    def load(self, unreadable: Container[str] = ()) -> Found:
        names = [name for name in self._list(self._path) if _NAME.fullmatch(name)]
        last_epoch = int(names[-1].partition("-")[0]) if names else 0
        damaged: list[str] = []
        for name in reversed(names):
            checkpoint = None if name in unreadable else _unseal(self._files.cat_file(f"{self._path}/{name}"))
            if checkpoint and checkpoint.name == name:
                return Found(checkpoint, damaged, last_epoch, False)
            damaged.append(name)
        others = set(self._list(self._network_path)) - {self._path.rpartition("/")[2]}
        return Found(None, damaged, last_epoch, not names and bool(others))

    def save(self, checkpoint: Checkpoint) -> None:
        content = _VERSION.pack(VERSION) + pack(checkpoint)
        path = f"{self._path}/{checkpoint.name}"
        draft = f"{path}.{uuid.uuid4().hex}.draft"
        self._files.makedirs(self._path, exist_ok=True)
        try:
            self._files.pipe_file(draft, _SEAL.pack(MAGIC, zlib.crc32(content)) + content)
            self._files.mv(draft, path)
        except OSError:
            self._remove(draft)
            raise
        earlier = [name for name in self._list(self._path) if name < checkpoint.name and _NAME.match(name)]
        kept = [name for name in earlier if _NAME.fullmatch(name)][1 - KEPT :]
        for name in set(earlier) - set(kept):
            self._remove(f"{self._path}/{name}")

    def _list(self, path: str) -> list[str]:
        try:
            return sorted(entry.rstrip("/").rpartition("/")[2] for entry in self._files.ls(path, detail=False))
        except FileNotFoundError:
            return []

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.rm_file(path)


def _unseal(stored: bytes) -> Checkpoint | None:
    seal, content = stored[: _SEAL.size], stored[_SEAL.size :]
    if len(content) < _VERSION.size or seal != _SEAL.pack(MAGIC, zlib.crc32(content)):
        return None
    if _VERSION.unpack_from(content)[0] > VERSION:
        raise InputError("the checkpoint was written by a later release of Mainsight")
    return unpack(content[_VERSION.size :], Checkpoint)

"""A network's state and its next offset, stored together in any file system that fsspec knows.

State follows from the messages alone, so every checkpoint is right, whoever wrote it and however late. Names sort by
progress, which is why a worker that wakes from a freeze can't undo its successor's work.
"""

import re
import uuid
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from monitor.core.errors import InputError
from monitor.core.runtime.atomic import move_durably
from monitor.core.runtime.packing import seal, unseal
from monitor.core.telemetry.sensors import Site
from monitor.stream.kafka.cluster import Topic
from monitor.stream.logs import without_secrets

KEPT = 3
MAGIC, VERSION = b"MSCK", 2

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
    readings_topic: str = ""
    """The cluster and name of the topic that `offset` is in."""

    @property
    def name(self) -> str:
        return f"{self.epoch:06}-{self.offset:020}.checkpoint"


@dataclass(frozen=True)
class Loaded:
    checkpoint: Checkpoint | None
    """The newest sound one."""
    damaged: list[str]
    """The names of newer ones."""
    last_epoch: int
    other_topic: bool
    """Whether there is nothing for this topic, but something for an earlier one of its name in its cluster."""


class CheckpointStore:
    def __init__(self, url: str) -> None:
        try:
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
            # Making a folder in an object store would also make a bucket whose name is mistyped.
            if (
                (bucket := self._root.partition("/")[0])
                and not isinstance(self._files, LocalFileSystem)
                and not self._files.exists(bucket)
            ):
                raise FileNotFoundError(f"there is no bucket {bucket}, or no right to it")
            self._files.makedirs(self._root, exist_ok=True)
        except Exception as error:  # each driver has errors of its own
            raise InputError(f"the state store can't be used: {without_secrets(str(error))}") from None

    def folder(self, site: Site, topic: Topic) -> "CheckpointFolder":
        network = f"{self._root.rstrip('/')}/{site.domain}-{quote(site.name, safe='')}"
        return CheckpointFolder(self._files, network, topic)


class CheckpointFolder:
    def __init__(self, files: Any, network_path: str, topic: Topic) -> None:
        self._files, self._network_path, self._path = files, network_path, f"{network_path}/{topic.identity}"
        self._topic = f"{topic.cluster}/{topic.name}"

    def load(self, unreadable: Container[str] = ()) -> Loaded:
        names = self._checkpoints(self._path)
        last_epoch = int(names[-1].partition("-")[0]) if names else 0
        damaged: list[str] = []
        for name in reversed(names):
            checkpoint = None if name in unreadable else self._read(f"{self._path}/{name}")
            if checkpoint and checkpoint.name == name:
                return Loaded(checkpoint, damaged, last_epoch, False)
            damaged.append(name)
        return Loaded(None, damaged, last_epoch, not names and self._has_predecessor())

    def save(self, checkpoint: Checkpoint) -> None:
        self._files.makedirs(self._path, exist_ok=True)
        content = seal(replace(checkpoint, readings_topic=self._topic), MAGIC, VERSION)
        self._write(f"{self._path}/{checkpoint.name}", content)
        earlier = [name for name in self._list(self._path) if name < checkpoint.name and _NAME.match(name)]
        kept = [name for name in earlier if _NAME.fullmatch(name)][1 - KEPT :]
        for name in set(earlier) - set(kept):
            self._remove(f"{self._path}/{name}")

    def _has_predecessor(self) -> bool:
        """Other installations may share the store. Their topics have other names, or are in other clusters."""
        for folder in (f"{self._network_path}/{name}" for name in self._list(self._network_path)):
            for newest in self._checkpoints(folder)[-1:]:
                with suppress(InputError, FileNotFoundError):
                    if (other := self._read(f"{folder}/{newest}")) and other.readings_topic in (self._topic, ""):
                        return True
        return False

    def _read(self, path: str) -> Checkpoint | None:
        return unseal(self._files.cat_file(path), MAGIC, VERSION, Checkpoint)

    def _write(self, path: str, content: bytes) -> None:
        draft = f"{path}.{uuid.uuid4().hex}.draft"
        try:
            self._files.pipe_file(draft, content)
            if isinstance(self._files, LocalFileSystem):
                move_durably(Path(draft), Path(path))
            else:
                self._files.mv(draft, path)
        except OSError:
            self._remove(draft)
            raise

    def _checkpoints(self, folder: str) -> list[str]:
        return [name for name in self._list(folder) if _NAME.fullmatch(name)]

    def _list(self, path: str) -> list[str]:
        try:
            return sorted(entry.rstrip("/").rpartition("/")[2] for entry in self._files.ls(path, detail=False))
        except FileNotFoundError:
            return []

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.rm_file(path)

"""Topics in a file: an Arrow IPC stream with one row a message, which stays readable when it is cut short."""

import time
from collections.abc import Iterator
from pathlib import Path
from threading import Event as Signal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import Cluster, home_partition
from monitor.stream.kafka.reader import distinct_events, read_batches
from monitor.stream.wire.messages import Message, weight
from monitor.stream.wire.recordings import FORMAT_KEY, is_recording

FORMAT_VERSION = b"1"
# A kill loses no more than this much of a recording.
FLUSH_SECONDS = 1
FLUSH_BYTES = 4 << 20

_SCHEMA = pa.schema(
    {
        "topic": pa.string(),
        "partition": pa.int32(),
        "offset": pa.int64(),
        "timestamp": pa.int64(),
        "key": pa.binary(),
        "value": pa.binary(),
        "headers": pa.map_(pa.string(), pa.binary()),
        "home": pa.bool_(),
    },
    metadata={FORMAT_KEY: FORMAT_VERSION},
)


def record(
    connection: Connection,
    path: Path,
    since: Micros | None = None,
    until: Micros | None = None,
    follow: bool = False,
    stop: Signal | None = None,
) -> int:
    """Write the readings and events that the broker received in a span of time, and return how many messages."""
    cluster = Cluster(connection)

    def wanted(topic: str, _partition: int) -> bool:
        return topic == connection.events_topic or connection.is_readings_topic(topic)

    first, last = since or -(1 << 62), until or 1 << 62
    with _create(path) as file, pa.ipc.new_stream(file, _SCHEMA, options=_compressed()) as stream:
        writer, caught_up = _Writer(cluster, file, stream), Signal()
        try:
            for batch in progress(read_batches(cluster, wanted, since, follow, stop, caught_up.set), "recording"):
                writer.add([message for message in batch if first <= 1000 * message.timestamp < last])
                all_later = all(1000 * message.timestamp >= last for message in batch)
                if caught_up.is_set() and all_later and time.time_ns() // 1000 > last:
                    break
        finally:
            writer.flush()
    return writer.count


def recorded_readings(path: Path, site: Site, at_home: bool) -> Iterator[Message]:
    """Yield a network's messages, either those on its own partition or those on the others."""
    for rows in _batches(path):
        ours = pc.and_(pc.ends_with(rows["topic"], f".{site.domain}.readings"), pc.equal(rows["home"], at_home))
        yield from _messages(rows.filter(pc.and_(ours, pc.equal(rows["key"], site.name.encode()))))


def recorded_events(path: Path) -> Iterator[Event]:
    """Yield the events of the run that was recorded."""
    batches = (rows.filter(pc.ends_with(rows["topic"], ".events")) for rows in _batches(path))
    return distinct_events(message for rows in batches for message in _messages(rows))


class _Writer:
    def __init__(self, cluster: Cluster, file: Any, stream: Any) -> None:
        self._cluster, self._file, self._stream = cluster, file, stream
        self._waiting: list[Message] = []
        self._bytes, self._flushed = 0, time.monotonic()
        self._partitions: dict[str, int] = {}
        self.count = 0

    def add(self, messages: list[Message]) -> None:
        self._waiting += messages
        self._bytes += weight(messages)
        if self._bytes > FLUSH_BYTES or time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if messages := self._waiting:
            if any(message.partition >= self._partitions.get(message.topic, 0) for message in messages):
                self._partitions = self._cluster.partition_counts()
            keys = {(message.topic, message.key) for message in messages}
            homes = {(topic, key): home_partition(key or b"", self._partitions[topic]) for topic, key in keys}
            columns = {name: [getattr(message, name) for message in messages] for name in Message.__struct_fields__}
            columns["home"] = [message.partition == homes[message.topic, message.key] for message in messages]
            self._stream.write_batch(pa.record_batch(columns, schema=_SCHEMA))
            self._file.flush()
        self.count += len(messages)
        self._waiting, self._bytes, self._flushed = [], 0, time.monotonic()


def _compressed() -> Any:
    return pa.ipc.IpcWriteOptions(compression="zstd")


def _create(path: Path) -> Any:
    try:
        return path.open("xb" if not path.exists() or path.stat().st_size else "wb")
    except FileExistsError:
        raise InputError(f"{path} exists; a recording is never written over another file") from None
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None


def _batches(path: Path) -> Iterator[Any]:
    if not is_recording(path):
        raise InputError(f"{path} is not a recording")
    count = 0
    try:
        with path.open("rb") as file, pa.ipc.open_stream(file) as stream:
            if (stream.schema.metadata or {}).get(FORMAT_KEY) != FORMAT_VERSION or stream.schema != _SCHEMA:
                raise InputError(f"{path} was recorded by a later release of Mainsight")
            for rows in stream:
                rows.validate(full=True)
                yield rows
                count += len(rows)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or cut short after {count} messages: {error}") from None


def _messages(rows: Any) -> Iterator[Message]:
    columns = (rows[name].to_pylist() for name in Message.__struct_fields__)
    return (Message(*fields) for fields in zip(*columns, strict=True))

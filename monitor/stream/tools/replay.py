"""Stored messages through the same pipeline as a worker's, which gives the same events."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path

from msgspec.structs import replace

from monitor.core.clock import HOUR, Micros
from monitor.core.commands import Command, PlannedWork, Switch
from monitor.core.detector import Monitored
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import Cluster, home_partition
from monitor.stream.kafka.reader import read_batches
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.recording import recorded_readings
from monitor.stream.wire import Decoder, Frames
from monitor.stream.wire.messages import Message, in_batches
from monitor.stream.wire.rejections import Reason

BATCH_BYTES = 2 << 20
# A replay of a time range stops after this many messages in a row from beyond it.
MESSAGES_BEYOND_RANGE = 20_000
# A clock in the wrong zone, or on summer time all year, is fast by about this much.
FURTHEST_AHEAD_OF_BROKER = 2 * HOUR


def replay_recording(
    model: Monitored, path: Path | str, wait: Micros | None = None, rejected: Counter[Reason] | None = None
) -> Iterator[Event]:
    """Yield the events of a recording. `rejected` counts the messages that were not used, or not all of them."""
    return _replay(Pipeline(model, wait), messages_of_recording(Path(path), model.site), rejected)


def replay_broker(
    model: Monitored,
    connection: Connection,
    since: Micros | None = None,
    until: Micros | None = None,
    wait: Micros | None = None,
    rejected: Counter[Reason] | None = None,
) -> Iterator[Event]:
    """Yield the events of the readings that were taken from `since` until just before `until`."""
    if since is not None and until is not None and until <= since:
        raise InputError("the time range must end after it starts")
    site, cluster = model.site, Cluster(connection)
    topic, key = connection.readings_topic(site.domain), site.name.encode()
    home = home_partition(key, cluster.partition_counts().get(topic, 1))

    def read(at_home: bool) -> Iterator[Message]:
        # A reading reaches the broker after it is taken, so earlier messages need not be read.
        start = None if since is None else since - FURTHEST_AHEAD_OF_BROKER
        batches = read_batches(cluster, lambda name, part: name == topic and (part == home) == at_home, start)
        return (message for batch in batches for message in batch if message.key == key)

    decoder = _RangeDecoder(site, since or 0, until or 1 << 62)
    messages = _from_home(read, f"{topic} has no message for {site.name} in that time")
    return _replay(Pipeline(model, wait, decoder), takewhile(lambda _: not decoder.is_past_range(), messages), rejected)


def messages_of_recording(path: Path, site: Site) -> Iterator[Message]:
    lack = f"{path} has no message for the {site.domain} network {site.name}"
    return _from_home(lambda at_home: recorded_readings(path, site, at_home), lack)


def _from_home(read: Callable[[bool], Iterator[Message]], lack: str) -> Iterator[Message]:
    """Workers forward a network's messages to one partition. The others count only if no worker has run."""
    for at_home in (True, False):
        messages = read(at_home)
        if first := next(messages, None):
            return chain([first], messages)
    raise InputError(lack)


def _replay(pipeline: Pipeline, messages: Iterable[Message], rejected: Counter[Reason] | None) -> Iterator[Event]:
    for batch in progress(in_batches(messages, BATCH_BYTES), "replaying"):
        outcome = pipeline.take(batch)
        if rejected is not None:
            rejected.update(rejection.reason for rejection in outcome.rejections)
        yield from outcome.events


class _RangeDecoder(Decoder):
    """Passes over the frames outside a time range, and the commands after it."""

    def __init__(self, site: Site, since: Micros, until: Micros) -> None:
        super().__init__(site)
        self._since, self._until = since, until
        self._messages_beyond = 0

    def decode(self, message: bytes | None) -> Frames | list[Frames] | Command:
        content = super().decode(message)
        if not isinstance(content, Frames | list):
            return content if isinstance(content, PlannedWork | Switch) or not self._messages_beyond else []
        parts = []
        for frames in content if isinstance(content, list) else [content]:
            self._messages_beyond = self._messages_beyond + 1 if frames.times[-1] >= self._until else 0
            start, stop = bisect_left(frames.times, self._since), bisect_left(frames.times, self._until)
            if start < stop:
                parts.append(replace(frames.part(start, stop), flaws=frames.flaws))
        return parts

    def is_past_range(self) -> bool:
        return self._messages_beyond > MESSAGES_BEYOND_RANGE

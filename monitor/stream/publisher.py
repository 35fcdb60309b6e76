"""Readings, commands and recorded messages, onto their topics."""

import time
from collections.abc import Iterable, Sequence
from threading import Event as Signal
from threading import Lock
from types import TracebackType
from typing import Self

from confluent_kafka import KafkaError, KafkaException, Producer

from monitor.core.clock import SECOND, Micros
from monitor.core.commands import Command
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import Cluster, Topic
from monitor.stream.wire import encode_frames
from monitor.stream.wire.commands import encode_command
from monitor.stream.wire.events import event_message
from monitor.stream.wire.messages import REPLY_HEADER, Forwarded, Headers, Message, Outgoing
from monitor.stream.wire.rejections import Rejection, rejection_message

# Long enough to outlast a broker's restart.
DELIVERY_SECONDS = 120
# Paced frames that fall due within this time share a message. It is shorter than a frame at 120 a second.
PACING_SECONDS = 0.005
# librdkafka's way to leave the choice to the key.
ANY_PARTITION = -1

_SETTINGS = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "linger.ms": 1,
    "socket.nagle.disable": True,
    "delivery.timeout.ms": 1000 * DELIVERY_SECONDS,
    "delivery.report.only.error": True,
    "queue.buffering.max.kbytes": 32 << 10,
}


class Publisher:
    """Sends in the background, from any thread. Leaving the `with` block waits until the broker has everything."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._cluster = Cluster(connection)
        self._producer = Producer(connection.librdkafka_settings() | _SETTINGS | {"on_delivery": self._note_failure})
        self._topics: dict[str, Topic] = {}
        self._begun: set[tuple[str, int | bytes | None]] = set()
        self._declaring, self._sending = Lock(), Lock()
        self._failure: KafkaError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, _error: object, _traceback: TracebackType | None) -> None:
        if kind is None:
            self.flush()
        else:
            self._producer.flush(2)

    def send(
        self,
        site: Site,
        readings: Readings,
        sensors: Sequence[str] | None = None,
        frames_per_message: int | None = None,
    ) -> None:
        """Send frames in the sensors' own units. `sensors` names the columns, when they are not all of the site's."""
        for value in encode_frames(sensors or site.names(), readings, frames_per_message):
            self.send_raw(site, value)

    def play(
        self, site: Site, batches: Iterable[Readings], speed: float | None = None, stop: Signal | None = None
    ) -> int:
        """Send readings `speed` times as fast as they were taken, or at once, and return how many frames went."""
        pace, frames = _Pace(speed, stop), 0
        for readings in batches:
            while len(readings):
                if (now := pace.reach(int(readings.times[0]))) is None:
                    return frames
                due = int(readings.times.searchsorted(now, "right"))
                self.send(site, readings[:due])
                readings, frames = readings[due:], frames + due
        return frames

    def repeat(self, site: Site, messages: Iterable[Message], speed: float | None = None) -> int:
        """Send recorded messages as they were, `speed` times as fast as they arrived, and return how many."""
        pace, count, forwarded = _Pace(speed, None), 0, Forwarded()
        for message in messages:
            pace.reach(message.received())
            if not forwarded.repeats(message):
                self.send_raw(site, message.value, headers=message.headers_of_copy())
                count += 1
        return count

    def command(self, site: Site, command: Command, reply_id: str = "") -> None:
        """Send a command. With a `reply_id`, a worker says on the status topic what became of it."""
        self.send_raw(site, encode_command(command), headers=[(REPLY_HEADER, reply_id.encode())] if reply_id else [])

    def announce(self, event: Event) -> None:
        """Send an event, to the partition that a worker would use for its source."""
        topic = self._topic(self._connection.events_topic)
        self._produce(topic.name, event_message(event), topic.partition_of(event.source))

    def reject(self, rejection: Rejection) -> None:
        self._produce(self._topic(self._connection.rejected_topic).name, rejection_message(rejection))

    def send_raw(self, site: Site, value: bytes | None, headers: Headers = (), partition: int = ANY_PARTITION) -> None:
        topic = self._topic(self._connection.readings_topic(site.domain))
        self._produce(topic.name, Outgoing(site.name.encode(), value, headers), partition)

    def check(self) -> None:
        """Raise an `InputError` if a message could not be delivered."""
        self._producer.poll(0)
        if self._failure:
            raise InputError(f"the broker at {self._connection.broker} did not take a message: {self._failure.str()}")

    def flush(self) -> None:
        while self._producer.flush(0.2):
            self.check()
        self.check()

    def _topic(self, name: str) -> Topic:
        with self._declaring:
            if name not in self._topics:
                self._topics |= self._cluster.ensure([name])
            return self._topics[name]

    def _produce(self, topic: str, message: Outgoing, partition: int = ANY_PARTITION) -> None:
        """Send a message. The first one to each key or partition goes alone.

        A broker takes a producer's first batch whatever its number (KAFKA-15591). If it refuses one and then takes the
        next, as just after a topic is created or a leader moves, librdkafka reports both as delivered.
        """
        route = topic, message.key if partition == ANY_PARTITION else partition
        with self._sending:
            self._enqueue(topic, message, partition)
            if route not in self._begun:
                self.flush()
                self._begun.add(route)

    def _enqueue(self, topic: str, message: Outgoing, partition: int) -> None:
        key, value, headers = message
        while True:
            try:
                self._producer.produce(topic, value, key, partition=partition, headers=list(headers))
            except BufferError:
                time.sleep(PACING_SECONDS)
                self.check()
            except KafkaException as error:
                raise InputError(f"can't send to {topic}: {error.args[0].str()}") from None
            else:
                return self.check()

    def _note_failure(self, error: KafkaError | None, _message: object) -> None:
        self._failure = self._failure or error


class _Pace:
    """Ties the time of readings to the time on the wall, from the first reading on."""

    def __init__(self, speed: float | None, stop: Signal | None) -> None:
        if speed is not None and not 0 < speed < 1e12:
            raise InputError("the speed must be a number above zero")
        self._speed, self._stop = speed, stop or Signal()
        self._start: tuple[Micros, float] | None = None

    def reach(self, moment: Micros) -> Micros | None:
        """Wait until a moment is due and return the latest one that is, or None when told to stop."""
        if self._speed is None:
            return None if self._stop.is_set() else 1 << 62
        first, began = self._start = self._start or (moment, time.monotonic())
        delay = (moment - first) / SECOND / self._speed - (time.monotonic() - began)
        if self._stop.wait(max(delay, PACING_SECONDS) if delay > 0 else 0):
            return None
        return max(moment, first + int((time.monotonic() - began) * self._speed * SECOND))

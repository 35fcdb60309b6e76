"""librdkafka's consumer, outside any group."""

import time
from operator import methodcaller
from typing import Any, NamedTuple, TypeAlias

from confluent_kafka import Consumer, KafkaError, KafkaException

from monitor.stream.connection import Connection
from monitor.stream.wire.messages import Headers, Message

_SETTINGS = {
    "group.id": "mainsight-reader",  # the library wants one; the group is never joined
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "fetch.queue.backoff.ms": 10,
    "isolation.level": "read_committed",
    "check.crcs": True,
    "fetch.wait.max.ms": 20,
    "socket.nagle.disable": True,
}
_REFUSALS = {KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._AUTHENTICATION}
# The library would pass over such a batch and go on with the next.
_UNREADABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}
_LASTING_ERRORS = _REFUSALS | _UNREADABLE


TopicAndPartition: TypeAlias = tuple[str, int]


class Polled(NamedTuple):
    messages: list[Message]
    ends: dict[TopicAndPartition, int]
    """The partitions that were read to their end, each with its next offset."""
    errors: dict[TopicAndPartition, KafkaError]
    """Those that may pass. Any other is raised."""


def open_consumer(connection: Connection, settings: dict[str, Any]) -> Consumer:
    return Consumer(connection.librdkafka_settings() | _SETTINGS | settings)


def poll(consumer: Consumer, most: int, patience: float = 0.1, linger: float = 0) -> Polled:
    """Return what has come. If that is nothing, wait `patience` seconds for a message, and then `linger` for more."""
    # With a timeout, `consume` would hold the first message back until it ran out.
    records: list[Any] = consumer.consume(most, 0)
    if not records and (first := consumer.poll(patience)) is not None:
        time.sleep(linger)
        records = [first, *consumer.consume(most, 0)]
    messages, ends, errors = polled = Polled([], {}, {})
    for record in records:
        if (error := record.error()) is None:
            tp = record.topic(), record.partition(), record.offset()
            messages.append(Message(*tp, record.timestamp()[1], record.key(), record.value(), _headers(record)))
        elif error.fatal() or error.code() in _LASTING_ERRORS:
            raise KafkaException(error)
        elif error.code() == KafkaError._PARTITION_EOF:
            ends[record.topic(), record.partition()] = record.offset()
        else:
            errors[record.topic(), record.partition()] = error
    return polled


_read_headers = methodcaller("headers")


def _headers(record: Any) -> Headers:
    # For a name that is not UTF-8 the library returns with an exception pending, which only an indirect call notices.
    try:
        return _read_headers(record) or ()
    except (SystemError, UnicodeError):
        return ()

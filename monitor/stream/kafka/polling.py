"""librdkafka's consumer, outside any group."""

import time
from operator import methodcaller
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException

from monitor.stream.connection import Connection
from monitor.stream.wire.messages import Headers, Message

_SETTINGS = {
    "group.id": "mainsight-reader",  # the library wants one; the group is never joined
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    "check.crcs": True,
    "fetch.wait.max.ms": 20,
    "socket.nagle.disable": True,
}
_REFUSALS = {KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._AUTHENTICATION}
# The library would pass over such a batch and go on with the next.
_UNREADABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}
_LASTING_ERRORS = _REFUSALS | _UNREADABLE


def open_consumer(connection: Connection, settings: dict[str, Any]) -> Consumer:
    return Consumer(connection.librdkafka_settings() | _SETTINGS | settings)


def poll(consumer: Consumer, most: int, patience: float = 0.1, linger: float = 0) -> tuple[list[Message], list[Any]]:
    """Return the messages that have come, and the records that tell of a partition's end or of an error that may pass.

    If there is nothing, wait `patience` seconds for a first one, and then `linger` for more.
    """
    # With a timeout, `consume` would hold the first message back until it ran out.
    records: list[Any] = consumer.consume(most, 0)
    if not records and (first := consumer.poll(patience)) is not None:
        time.sleep(linger)
        records = [first, *consumer.consume(most, 0)]
    messages, notices = [], []
    for record in records:
        if (error := record.error()) is None:
            tp = record.topic(), record.partition(), record.offset()
            messages.append(Message(*tp, record.timestamp()[1], record.key(), record.value(), _headers(record)))
        elif error.fatal() or error.code() in _LASTING_ERRORS:
            raise KafkaException(error)
        else:
            notices.append(record)
    return messages, notices


_read_headers = methodcaller("headers")


def _headers(record: Any) -> Headers:
    # For a name that is not UTF-8 the library returns with an exception pending, which only an indirect call notices.
    try:
        return _read_headers(record) or ()
    except (SystemError, UnicodeError):
        return ()

"""Readings in the shapes that producers give them: Telegraf, Kafka Connect, MQTT bridges and gateways."""

import json
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from monitor.core.errors import InputError
from monitor.stream.wire.line_protocol import read_lines

# Eight times what Kafka accepts by default.
LARGEST_MESSAGE = 8 << 20

TIME_NAMES = ("time", "timestamp", "ts")
SENSOR_NAMES = ("sensor", "sensorId", "sensor_id", "tag")
VALUE_NAMES = ("values", "fields", "value")

_ABSENT = object()


@dataclass(frozen=True)
class Shape:
    """Where a record has its parts, as paths with dots between the names. None looks under the usual names.

    `@key`, `@timestamp` and `@header.NAME` are those of the Kafka message.
    """

    time: str | None = None
    sensor: str | None = None
    value: str | None = None
    """Of one sensor's value, or of an object of values by sensor."""

    def values_of(self, record: Mapping[str, Any], sensors: Container[str]) -> dict[str, Any]:
        """Return a record's values by sensor, as they were written."""
        value = _find(record, self.value, VALUE_NAMES)
        if value is _ABSENT and self.value:
            raise InputError(f"the message has no {self.value!r}")
        if value is _ABSENT:  # a row of a table, with a column for each sensor
            return {name: cell for name, cell in record.items() if name in sensors}
        if isinstance(value, dict) and not self.sensor:
            return value
        # Bridges put the MQTT topic into the key, or beside the payload.
        name = _find(record, self.sensor, (*SENSOR_NAMES, "topic", "@key"))
        if not isinstance(name, str | int):
            raise InputError(f"the message has a value, but no {self.sensor or 'sensor'!r}")
        if isinstance(value, dict):
            value = value.get("value", value)
        levels = (str(name), *reversed(str(name).split("/")))
        return {next((level for level in levels if level in sensors), str(name)): value}

    def time_of(self, record: Mapping[str, Any]) -> object:
        if (stamp := _find(record, self.time, TIME_NAMES)) is _ABSENT:
            raise InputError(f"the message has no {self.time or 'time'!r}")
        return stamp


def parse(message: bytes | None) -> Any:
    """Read JSON, with NaN as Python and Java write it, or line protocol."""
    if not message:
        raise InputError("the message is empty")
    if len(message) > LARGEST_MESSAGE:
        raise InputError(f"the message is larger than {LARGEST_MESSAGE >> 20} MiB")
    try:
        return msgspec.json.decode(message)
    except (ValueError, RecursionError) as error:
        with suppress(ValueError, RecursionError):
            text = message.decode("utf-8-sig")
            document = read_lines(text) or json.loads(text)
            msgspec.json.encode(document)  # refuses the broken Unicode that `json` lets through
            return document
        raise InputError(str(error)) from None


def records(document: Any, kafka: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Take the records out of their batch and their envelope. `kafka` holds the fields that start with `@`."""
    if isinstance(document, dict) and isinstance(document.get("metrics"), list):
        document = document["metrics"]
    if not isinstance(document, dict | list):  # an MQTT payload that is just a value
        document = {"value": document} | ({"time": kafka["@timestamp"]} if kafka else {})
    for record in document if isinstance(document, list) else [document]:
        if not isinstance(record, dict):
            raise InputError("a list must hold objects")
        # Kafka Connect wraps a record with its schema, and EMQX as text with its topic and time of arrival.
        if isinstance(payload := record.get("payload", _ABSENT), str):
            with suppress(InputError):
                payload = parse(payload.encode())
        if isinstance(payload, dict):
            arrival = TIME_NAMES if any(name in payload for name in TIME_NAMES) else ()
            record = (
                {name: part for name, part in record.items() if name not in arrival} | {"payload": payload} | payload
            )
        elif payload is not _ABSENT:
            record = {"value": payload} | record
        yield {**record, **kafka} if kafka else record


def _find(record: Mapping[str, Any], path: str | None, usual: tuple[str, ...]) -> Any:
    if path is None:
        return next((record[name] for name in usual if name in record), _ABSENT)
    found: Any = record
    while isinstance(found, dict) and path not in found and "." in path:
        name, _, path = path.partition(".")
        found = found.get(name)
    return found.get(path, _ABSENT) if isinstance(found, dict) else _ABSENT

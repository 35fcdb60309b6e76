"""Readings in the shapes that producers give them: Telegraf, Kafka Connect, MQTT bridges and gateways."""

import json
from base64 import b64decode
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from monitor.core.errors import InputError
from monitor.stream.wire.line_protocol import read_lines
from monitor.stream.wire.messages import Message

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
        if isinstance(value, dict) and not self.sensor and ("value" not in value or "value" in sensors):
            return dict.fromkeys(value) if _is_bad(record) or _is_bad(value) else value
        name = self._sensor_of(record, sensors)
        if isinstance(value, dict):
            return {name: None if _is_bad(value) or _is_bad(record) else value.get("value", value)}
        return {name: None if _is_bad(record) else value}

    def _sensor_of(self, record: Mapping[str, Any], sensors: Container[str]) -> str:
        """Bridges put the MQTT topic into the key or beside the payload, and Telegraf into a tag."""
        if self.sensor:
            found = [_find(record, self.sensor, ())]
        else:
            found = [record.get(name) for name in (*SENSOR_NAMES, "topic", "@key")]
            found += [*tags.values(), record.get("name")] if isinstance(tags := record.get("tags"), dict) else []
        if not (names := [str(name) for name in found if isinstance(name, str | int)]):
            raise InputError(f"the message has a value, but no {self.sensor or 'sensor'!r}")
        levels = (level for name in names for level in (name, *reversed(name.split("/"))))
        return next((level for level in levels if level in sensors), names[0])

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


def kafka_fields(message: Message) -> dict[str, Any]:
    key = None if message.key is None else message.key.decode(errors="replace")
    if key and key[0] in '{"':  # Kafka Connect writes keys as JSON too
        with suppress(InputError):
            document = parse(message.key)
            key = document.get("payload", document) if isinstance(document, dict) else document
    headers = {name: value.decode(errors="replace") for name, value in message.headers if value}
    return {"@key": key, "@timestamp": message.timestamp, "@header": headers}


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
            payload = payload | _decimals(record.get("schema"), payload)
            arrival = TIME_NAMES if any(name in payload for name in TIME_NAMES) else ()
            record = (
                {name: part for name, part in record.items() if name not in arrival} | {"payload": payload} | payload
            )
        elif payload is not _ABSENT:
            record = {"value": payload} | record
        yield {**record, **kafka} if kafka else record


def _decimals(schema: Any, payload: Mapping[str, Any]) -> dict[str, float]:
    """Kafka Connect writes a decimal as the Base64 of its digits, with the place of the point in the schema."""
    numbers = {}
    fields = schema.get("fields") if isinstance(schema, dict) else None
    for field in fields if isinstance(fields, list) else ():
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            if field["name"] == "org.apache.kafka.connect.data.Decimal":
                digits = int.from_bytes(b64decode(payload[field["field"]]), signed=True)
                numbers[field["field"]] = float(f"{digits}e{-int(field['parameters']['scale'])}")
    return numbers


def _is_bad(part: Mapping[str, Any]) -> bool:
    """Whether the source says that its value is not to be used, as OPC servers do."""
    quality = part.get("quality", part.get("Quality"))
    return quality is False or (isinstance(quality, str) and "bad" in quality.lower())


def _find(record: Mapping[str, Any], path: str | None, usual: tuple[str, ...]) -> Any:
    if path is None:
        return next((record[name] for name in usual if name in record), _ABSENT)
    found: Any = record
    while isinstance(found, dict) and path not in found and "." in path:
        name, _, path = path.partition(".")
        found = found.get(name)
    return found.get(path, _ABSENT) if isinstance(found, dict) else _ABSENT

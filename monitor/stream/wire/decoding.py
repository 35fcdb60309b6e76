"""What travels on the topics: JSON readings, binary frames, operators' commands and events."""

import struct
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from msgspec import Meta

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, Micros, from_rfc3339, to_datetime, to_micros
from monitor.core.commands import Acknowledge, Command, PlannedWork, Repaired, Resume, Switch
from monitor.core.errors import InputError
from monitor.core.events import Event
from monitor.core.readings import Readings
from monitor.core.sensors import Site

# Eight times what Kafka accepts by default.
LARGEST_MESSAGE = 8 << 20
# Large enough that the cost of a message vanishes, small enough that one is a short turn for a detector.
USUAL_MESSAGE = 128 << 10

EVENT_HEADERS = (("content-type", b"application/cloudevents+json; charset=UTF-8"),)

MAGIC = b"MSF"
VERSION = 1
# Magic, version, bytes a value, three spare bytes, frames, bytes of names.
_HEADER = struct.Struct("<3sBB3xII")
_VALUE_TYPES = {4: "<f4", 8: "<f8"}
_LAYOUT_CACHE_BYTES = 8 << 20
# Devices that have lost their clock say 1970-01-01.
_EARLIEST, _LATEST = DAY, from_rfc3339("9999-01-01T00:00:00Z")

Time: TypeAlias = Annotated[datetime, Meta(description="RFC 3339. Without an offset, in the model's time zone.")]
Subject: TypeAlias = Annotated[str, Meta(max_length=1000, description="The `subject` of the anomaly's events.")]


class ReadingMessage(msgspec.Struct):
    """The values of some or all sensors at one time."""

    time: Time
    values: Annotated[
        dict[str, float | None],
        Meta(min_length=1, description="By sensor, in the unit of the sensor table. Null: no value is coming."),
    ]


class AcknowledgeMessage(msgspec.Struct, tag_field="command", tag="acknowledge"):
    """An operator has seen an anomaly."""

    subject: Subject


class RepairedMessage(msgspec.Struct, tag_field="command", tag="repaired"):
    """The cause of an anomaly is gone."""

    subject: Subject


class PlannedWorkMessage(msgspec.Struct, tag_field="command", tag="planned-work"):
    """Readings from `start` until just before `until` raise nothing and teach nothing."""

    start: Time
    until: Time
    note: Annotated[str, Meta(max_length=1000)] = ""


class ResumeMessage(msgspec.Struct, tag_field="command", tag="resume"):
    """End the planned work that is under way, and call off any that is announced."""


class SwitchMessage(msgspec.Struct, tag_field="command", tag="switch", omit_defaults=True):
    """An element is opened or closed on purpose: from `start` or now, and until `until` or further notice."""

    element: Annotated[str, Meta(max_length=1000)]
    closed: bool
    start: Time | None = None
    until: Time | None = None


CommandMessage: TypeAlias = AcknowledgeMessage | RepairedMessage | PlannedWorkMessage | ResumeMessage | SwitchMessage

_READINGS = msgspec.json.Decoder(ReadingMessage)
_COMMANDS = msgspec.json.Decoder(CommandMessage)
_NAMES = msgspec.json.Decoder(list[str])


class Layout(NamedTuple):
    """How the sensors that a message names map to the site's."""

    width: int
    columns: list[int]
    """The site's columns that are named, rising."""
    picks: Ints | None
    """Where the message has each of them; None when it has just these, in this order."""
    unknown: list[str]


class Frames(NamedTuple):
    times: Ints
    values: Floats
    """(frames, the layout's columns)"""
    layout: Layout


def encode_frames(names: Sequence[str], readings: Readings, frames_per_message: int | None = None) -> Iterator[bytes]:
    if readings.values.shape != (len(readings), len(names)):
        raise InputError(f"values of shape {readings.values.shape} are not those of {len(names)} sensors")
    listed = msgspec.json.encode(names)
    for part in readings.batches(frames_per_message or max(1, USUAL_MESSAGE // (8 + 8 * len(names)))):
        header = _HEADER.pack(MAGIC, VERSION, 8, len(part), len(listed))
        yield b"".join((header, listed, part.times.astype("<i8").tobytes(), part.values.astype("<f8").tobytes()))


def encode_event(event: Event) -> bytes:
    return msgspec.json.encode(event.to_dict())


def decode_event(message: bytes | str | None) -> Event | None:
    """Return None for anything but an event of ours, since others may write to the topic too."""
    try:
        event = Event.from_dict(msgspec.json.decode(message or b""))
        return msgspec.convert(msgspec.to_builtins(event), Event)
    except (msgspec.DecodeError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def encode_command(command: Command) -> bytes:
    match command:
        case Acknowledge(subject):
            return msgspec.json.encode(AcknowledgeMessage(subject))
        case Repaired(subject):
            return msgspec.json.encode(RepairedMessage(subject))
        case PlannedWork(start, until, note):
            return msgspec.json.encode(PlannedWorkMessage(to_datetime(start), to_datetime(until), note))
        case Resume():
            return msgspec.json.encode(ResumeMessage())
        case Switch(element, closed, start, until):
            times = (None if time is None else to_datetime(time) for time in (start, until))
            return msgspec.json.encode(SwitchMessage(element, closed, *times))


class Decoder:
    """Reads the messages of one site, or raises an `InputError` that says what is wrong with one."""

    def __init__(self, site: Site) -> None:
        self._zone = ZoneInfo(site.timezone)
        self._columns = {name: column for column, name in enumerate(site.names())}
        self._layouts: dict[tuple[str, ...] | bytes, Layout] = {}
        self._layout_bytes = 0

    def decode(self, message: bytes | None) -> Frames | Command:
        if not message:
            raise InputError("the message is empty")
        if len(message) > LARGEST_MESSAGE:
            raise InputError(f"the message is larger than {LARGEST_MESSAGE >> 20} MiB")
        try:
            return self._binary(message) if message.startswith(MAGIC) else self._json(message)
        except (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError, struct.error) as error:
            raise InputError(str(error)) from error

    def _json(self, message: bytes) -> Frames | Command:
        message = message.removeprefix(b"\xef\xbb\xbf")
        try:
            reading = _READINGS.decode(message)
        except msgspec.ValidationError:
            if b'"command"' not in message:
                raise
            return self._command(_COMMANDS.decode(message))
        values = np.array([list(reading.values.values())], np.float64)
        return _frames(np.array([self._micros(reading.time)]), values, self._layout(tuple(reading.values)))

    def _binary(self, message: bytes) -> Frames:
        _, version, size, frames, names_length = _HEADER.unpack_from(message)
        if version != VERSION or size not in _VALUE_TYPES:
            raise InputError(f"binary version {version} with {size} bytes a value is not known")
        times_start = _HEADER.size + names_length
        values_start = times_start + 8 * frames
        layout = self._layout(message[_HEADER.size : times_start])
        if not (frames and layout.width) or len(message) != values_start + size * frames * layout.width:
            raise InputError(f"{len(message)} bytes are not {frames} frames of {layout.width} sensors")
        times = np.frombuffer(message, "<i8", frames, times_start)
        if frames > 1 and (times[1:] <= times[:-1]).any():
            raise InputError("the times of a message must rise")
        values = np.frombuffer(message, _VALUE_TYPES[size], offset=values_start).reshape(frames, -1)
        return _frames(times, values, layout)

    def _command(self, message: CommandMessage) -> Command:
        match message:
            case AcknowledgeMessage():
                return Acknowledge(message.subject)
            case RepairedMessage():
                return Repaired(message.subject)
            case PlannedWorkMessage():
                return PlannedWork(self._micros(message.start), self._micros(message.until), message.note)
            case ResumeMessage():
                return Resume()
            case SwitchMessage():
                times = (None if time is None else self._micros(time) for time in (message.start, message.until))
                return Switch(message.element, message.closed, *times)

    def _micros(self, moment: datetime) -> Micros:
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._zone)
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise InputError(f"{moment:%F %T} falls in a clock change of {self._zone}; add its UTC offset")
        return to_micros(moment)

    def _layout(self, listed: tuple[str, ...] | bytes) -> Layout:
        if (layout := self._layouts.get(listed)) is None:
            names = _NAMES.decode(listed) if isinstance(listed, bytes) else listed
            layout = self._lay_out(names)
            if self._layout_bytes > _LAYOUT_CACHE_BYTES:
                self._layouts, self._layout_bytes = {}, 0
            self._layouts[listed] = layout
            self._layout_bytes += 300 + sum(len(name) + 100 for name in names)
        return layout

    def _lay_out(self, names: Sequence[str]) -> Layout:
        if len(set(names)) < len(names):
            raise InputError("a sensor is named twice")
        known = sorted((self._columns[name], place) for place, name in enumerate(names) if name in self._columns)
        places = [place for _, place in known]
        picks = None if places == list(range(len(names))) else np.array(places, np.int64)
        unknown = [name for name in names if name not in self._columns]
        return Layout(len(names), [column for column, _ in known], picks, unknown)


def _frames(times: Ints, values: Floats, layout: Layout) -> Frames:
    if times[0] < _EARLIEST or times[-1] >= _LATEST:
        raise InputError("times must lie between 1970-01-02 and the year 9998; binary ones count microseconds")
    return Frames(times, values if layout.picks is None else values[:, layout.picks], layout)

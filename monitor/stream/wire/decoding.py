"""One site's messages, to frames and commands. A value that can't be used costs only itself."""

import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf, isfinite, nan
from operator import itemgetter
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import astuple

from monitor.core.clock import Micros
from monitor.core.commands import Command
from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import Site
from monitor.stream.wire.commands import read_command
from monitor.stream.wire.frames import HEADER, MAGIC, VALUE_TYPES, VERSION, Flaw, Frames
from monitor.stream.wire.rejections import Reason
from monitor.stream.wire.shapes import LARGEST_MESSAGE, Shape, parse, records
from monitor.stream.wire.times import checked, read_time

NAMES_SHOWN = 20
_MAP_CACHE_BYTES = 8 << 20
_USUAL_SHAPE = Shape()


class ReadingMessage(msgspec.Struct, gc=False):
    """The values of some or all sensors at one time."""

    time: Annotated[
        str | int | float,
        Meta(description="RFC 3339, in the model's time zone if it has no offset; or s, ms, µs or ns since 1970."),
    ]
    values: Annotated[
        dict[str, float | None],
        Meta(min_length=1, description="By sensor, in the unit of the sensor table. Null: no value is coming."),
    ]


_decode_reading = msgspec.json.Decoder(ReadingMessage).decode
_decode_names = msgspec.json.Decoder(list[str]).decode


class ColumnMap(NamedTuple):
    """How the sensors that a message names map to the site's."""

    width: int
    columns: list[int]
    """The site's columns that are named, rising."""
    picks: list[int] | None
    """Where the message has each of them; None when it has just these, in this order."""
    unknown: list[str]


class Decoder:
    """Reads the messages of one site, or raises an `InputError` that says what is wrong with one."""

    def __init__(self, site: Site) -> None:
        self._name, self._zone = site.name, ZoneInfo(site.timezone)
        self._columns = {name: column for column, name in enumerate(site.names())}
        self._maps: dict[tuple[str, ...] | bytes, ColumnMap] = {}
        self._map_bytes = 0
        self._stamp: object = None
        self._times: Sequence[Micros] = ()
        self._whole: _WholeFrames | None = None
        self._expects_whole = False

    def decode(self, message: bytes | None) -> Frames | list[Frames] | Command:
        """A message with several records gives a list."""
        try:
            if message and len(message) <= LARGEST_MESSAGE:
                if message[0] == MAGIC[0] and message.startswith(MAGIC):
                    return self._binary(message)
                try:
                    if self._expects_whole and self._whole:
                        self._expects_whole = False
                        stamp, values = self._whole.decode(message)
                        self._expects_whole = True
                        return Frames((read_time(stamp, self._zone),), values, self._whole.columns)
                    reading = _decode_reading(message)
                except msgspec.DecodeError:
                    pass
                else:
                    return self._frame(reading.time, reading.values)
            return self._any_shape(parse(message))
        except (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError, struct.error) as error:
            raise InputError(str(error)) from error

    def _frame(self, stamp: object, by_sensor: Mapping[str, Any]) -> Frames:
        """The values are floats or None."""
        if stamp != self._stamp or not self._times:
            self._times, self._stamp = (read_time(stamp, self._zone),), stamp
        names, values = (*by_sensor,), [*by_sensor.values()]
        width, columns, picks, unknown = self._maps.get(names) or self._map_columns(names)
        if None in values:
            values = [nan if value is None else value for value in values]
        if picks is not None:
            values = [values[place] for place in picks]
        if unknown:
            return Frames(self._times, values, columns, [self._unknown_sensors(unknown, 1)])
        if width == len(self._columns) and width > 1:
            self._expect_whole(names)
        return Frames(self._times, values, columns)

    def _any_shape(self, document: Any) -> Frames | list[Frames] | Command:
        if isinstance(document, dict) and "command" in document and "values" not in document:
            return read_command(document, self._zone)
        found, faults = [], []
        for record in records(document, {}):
            try:
                found.append(self._record(record))
            except InputError as error:
                faults.append(error)
        if not found:
            raise faults[0] if faults else InputError("the message has no values")
        if faults:
            found[0].flaws = [*found[0].flaws, Flaw(Reason.MALFORMED, f"{len(faults)} records: {faults[0]}", 0)]
        return found[0] if len(found) == 1 else found

    def _record(self, record: Mapping[str, Any]) -> Frames:
        stamp, written = _USUAL_SHAPE.time_of(record), _USUAL_SHAPE.values_of(record, self._columns)
        if not written:
            raise InputError("the message has no values")
        numbers = {name: _number(value) for name, value in written.items()}
        frames = self._frame(stamp, numbers)
        self._expects_whole = False
        if bad := [name for name, number in numbers.items() if number is None and name in self._columns]:
            detail = ", ".join(f"{name} is {str(written[name])[:40]!r}" for name in bad[:NAMES_SHOWN])
            frames.flaws = [*frames.flaws, Flaw(Reason.BAD_VALUE, f"not a number: {detail}", len(bad))]
        return frames

    def _binary(self, message: bytes) -> Frames:
        _, version, size, frames, names_length = HEADER.unpack_from(message)
        if version != VERSION or size not in VALUE_TYPES:
            raise InputError(f"binary version {version} with {size} bytes a value is not known")
        times_start = HEADER.size + names_length
        values_start, listed = times_start + 8 * frames, message[HEADER.size : times_start]
        width, columns, picks, unknown = self._maps.get(listed) or self._map_columns(listed)
        if not (frames and width) or len(message) != values_start + size * frames * width:
            raise InputError(f"{len(message)} bytes are not {frames} frames of {width} sensors")
        times = struct.unpack_from(f"<{frames}q", message, times_start)
        if frames > 1:
            stamps = np.frombuffer(message, "<i8", frames, times_start)
            if (stamps[1:] <= stamps[:-1]).any():
                raise InputError("the times of a message must rise")
        checked(times[0])
        checked(times[-1])
        table = np.frombuffer(message, VALUE_TYPES[size], offset=values_start)
        if picks is not None:
            table = table.reshape(frames, width).take(picks, axis=1).ravel()
        values = table.astype(np.float64, copy=False).view(np.uint8).data.cast("d")
        return Frames(times, values, columns, [self._unknown_sensors(unknown, frames)] if unknown else ())

    def _unknown_sensors(self, unknown: list[str], frames: int) -> Flaw:
        detail = f"{self._name} has no sensor {', '.join(map(repr, unknown[:NAMES_SHOWN]))}"
        return Flaw(Reason.UNKNOWN_SENSOR, detail, len(unknown) * frames)

    def _map_columns(self, listed: tuple[str, ...] | bytes) -> ColumnMap:
        names = _decode_names(listed) if isinstance(listed, bytes) else listed
        if len(set(names)) < len(names):
            raise InputError("a sensor is named twice")
        known = sorted((self._columns[name], place) for place, name in enumerate(names) if name in self._columns)
        places = [place for _, place in known]
        picks = None if places == list(range(len(names))) else places
        unknown = [name for name in names if name not in self._columns]
        if self._map_bytes > _MAP_CACHE_BYTES:
            self._maps, self._map_bytes = {}, 0
        self._maps[listed] = mapping = ColumnMap(len(names), [column for column, _ in known], picks, unknown)
        self._map_bytes += 300 + sum(len(name) + 100 for name in names)
        return mapping

    def _expect_whole(self, names: tuple[str, ...]) -> None:
        # msgspec takes no field name that JSON would have to escape.
        if self._whole is None and all(name.isprintable() and not {*name} & {'"', "\\"} for name in names):
            self._whole = _WholeFrames(names, self._maps[names])
        self._expects_whole = True


class _WholeFrames:
    """Reads a message that names every sensor into a struct, which is three times as quick as into a dict."""

    def __init__(self, names: Sequence[str], mapping: ColumnMap) -> None:
        renamed = {f"sensor{place}": name for place, name in enumerate(names)}
        fields: list[Any] = [(field, float | None) for field in renamed]
        values = msgspec.defstruct("Values", fields, rename=renamed, forbid_unknown_fields=True, gc=False)
        fields = [("time", str | int | float), ("values", values)]
        self._decode = msgspec.json.Decoder(msgspec.defstruct("Frame", fields, gc=False)).decode
        self._pack = struct.Struct(f"{len(names)}d").pack
        self._pick = itemgetter(*mapping.picks) if mapping.picks else tuple
        self.columns = mapping.columns

    def decode(self, message: bytes) -> tuple[object, Sequence[float]]:
        stamp, by_sensor = astuple(self._decode(message))
        values = self._pick(astuple(by_sensor))
        try:
            return stamp, memoryview(self._pack(*values)).cast("d")
        except struct.error:
            return stamp, [nan if value is None else value for value in values]


def _number(value: object) -> float | None:
    """Return NaN for a value that is said to be missing, and None for one that is no number."""
    number = nan if value is None else inf
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            number = float(value)
    return number if isfinite(number) or number != number else None

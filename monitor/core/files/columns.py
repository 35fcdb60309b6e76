"""Which columns of a readings table hold the time and the values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from monitor.core.errors import InputError
from monitor.core.files.names import Names, fold
from monitor.core.sensors import Site
from monitor.core.units import conversion, is_unit

_TIME = ("time", "timestamp", "datetime", "dateandtime", "date", "ts")
_SENSOR = (
    *("sensor", "sensorid", "sensorname", "tag", "tagname", "tagid", "pointname", "name"),
    *("channel", "variable", "point", "signal"),
)
_VALUE = ("value", "reading", "val")
_UNIT = ("unit", "units", "uom")
_QUALITY = ("quality", "status")
_UNIT_SUFFIX = re.compile(r"(.+?)\s*[\[(]([^\[\]()]*(?:\(\w\))?)[\])]\s*")
# pandas numbers a title that comes again, as in `Quality.1`.
_QUALITY_SUFFIX = re.compile(rf"(.*?)[\W_]*(?:{'|'.join(_QUALITY)})(?:\.\d+)?\W*", re.IGNORECASE)

READINGS_SCORE = 3
"""What `expected_cells` gives for a time and one sensor."""


@dataclass(frozen=True)
class ValueColumn:
    position: int
    sensor: int | None
    """None in a long table, where each row names its own."""
    unit: str
    """The one in the column's title, if it names one."""
    quality: int | None


@dataclass(frozen=True)
class LongColumns:
    """The columns that say what a row's one reading is."""

    sensor: int
    unit: int | None


@dataclass(frozen=True)
class Columns:
    time: list[int]
    """One column, or a date and a time of day."""
    values: list[ValueColumn]
    long: LongColumns | None
    others: list[int]


class ColumnFinder:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.count = len(site.sensors)
        self._names = Names(site.names())
        self._positions = {name: position for position, name in enumerate(site.names())}

    def sensor(self, typed: str) -> int | None:
        return self._positions.get(self._names.find(typed) or "")

    def expected_cells(self, row: Sequence[str]) -> int:
        """Score a row as the header. A time's title counts most, since values can look like numbered sensors."""
        words = {_word(cell) for cell in row if not cell[:1].isdigit()}
        sensors = {self._titled(cell)[0] for cell in row} - {None}
        long = bool(words & set(_SENSOR)) and bool(words & set(_VALUE))
        return len(sensors) + 2 * bool(words & set(_TIME)) + 2 * long

    def find(self, table: str, header: Sequence[str]) -> Columns:
        titled = {position: self._titled(cell) for position, cell in enumerate(header)}
        sensors = {position: sensor for position, (sensor, _) in titled.items() if sensor is not None}
        spare = [position for position in titled if position not in sensors]
        words = {_word(header[position]): position for position in reversed(spare)}
        sensor, value, unit, quality, time = (
            next((words[word] for word in titles if word in words), None)
            for titles in (_SENSOR, _VALUE, _UNIT, _QUALITY, _TIME)
        )
        if sensors or sensor is None or value is None:
            long, qualities = None, self._qualities(header, sensors)
            values = [ValueColumn(at, sensors[at], titled[at][1], qualities.get(at)) for at in sensors]
            values.sort(key=lambda column: sensors[column.position])
            unused = sorted(set(spare) - set(qualities.values()))
        else:
            long, named_unit = LongColumns(sensor, unit), titled[value][1]
            values = [ValueColumn(value, None, named_unit if is_unit(named_unit) else "", quality)]
            unused = [position for position in spare if position not in (sensor, value, unit, quality)]
        if time is None and not unused:
            raise InputError(f"{table} has no time column; add one named 'time'")
        times = (
            [words["date"], words["time"]] if {"date", "time"} <= set(words) else [unused[0] if time is None else time]
        )
        return Columns(times, values, long, [position for position in unused if position not in times])

    def factor(self, position: int, unit: str) -> float:
        """Return what a value in `unit` is multiplied by to be in the sensor's own."""
        sensor = self._site.sensors[position]
        try:
            return conversion(sensor, unit) if unit else 1.0
        except InputError as error:
            raise InputError(f"the readings of {sensor.name!r}: {error}") from None

    def _titled(self, title: str) -> tuple[int | None, str]:
        """Return the sensor that a title such as `P1` or `P1 [psi]` names, and the unit if any."""
        if (sensor := self.sensor(title)) is None and (parts := _UNIT_SUFFIX.fullmatch(title)):
            return self.sensor(parts[1]), parts[2]
        return sensor, ""

    def _qualities(self, header: Sequence[str], sensors: dict[int, int]) -> dict[int, int]:
        """Find each value column's quality: `P1 quality` anywhere, or the next plain `quality` to its right."""
        named, qualities, waiting = dict[int | None, int](), dict[int, int](), list[int]()
        for position, title in enumerate(header):
            if position in sensors:
                waiting.append(position)
            elif parts := _QUALITY_SUFFIX.fullmatch(title):
                if parts[1]:
                    named[self.sensor(parts[1])] = position
                else:
                    qualities |= dict.fromkeys(waiting, position)
                    waiting.clear()
        return qualities | {position: named[sensor] for position, sensor in sensors.items() if sensor in named}


def _word(title: str) -> str:
    return re.sub(r"[\[(].*|(utc|gmt)[-+\d:]*|[\W_]", "", fold(title))

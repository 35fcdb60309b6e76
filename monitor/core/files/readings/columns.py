"""Which columns of a readings table hold the time, the values and what qualifies them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from monitor.core.errors import InputError
from monitor.core.files.names import Names, fold
from monitor.core.telemetry.sensors import Site
from monitor.core.telemetry.units import conversion, is_unit

# The usual titles of each column, the likeliest first.
TITLES = {
    "time": ("time", "timestamp", "tstamp", "datetime", "dateandtime", "date", "ts"),
    "sensor": (
        *("sensor", "sensorid", "sensorname", "tag", "tagname", "tagid", "tagpath", "pointname", "name"),
        *("channel", "variable", "point", "signal", "series", "metric", "field"),
    ),
    "value": ("value", "reading", "val"),
    "unit": ("unit", "units", "uom"),
    "quality": ("quality", "dataquality", "status"),
}
READINGS_SCORE = 3
"""What `expected_cells` gives for a time and one sensor."""

UNIT_SUFFIX = re.compile(r"(.+?)\s*[\[(]([^\[\]()]*(?:\(\w\))?)[\])]\s*")


@dataclass(frozen=True)
class ValueColumn:
    position: int
    sensor: int | None
    """None in a long table, where each row names its own."""
    unit: str
    """The one in the column's title, if it names one."""
    quality: int | None


@dataclass(frozen=True)
class Columns:
    time: list[int]
    """One column, or a date and a time of day."""
    values: list[ValueColumn]
    others: list[int]
    """Those that are not used, although nobody said to ignore them."""
    sensor: int | None = None
    unit: int | None = None
    """These two are a long table's, and say what a row's one reading is."""


class ColumnFinder:
    def __init__(self, site: Site) -> None:
        self._site, self.said, self.count = site, site.table_format, len(site.sensors)
        self._names = Names(site.names())
        self._positions = {name: position for position, name in enumerate(site.names())}
        self._named = {role: title for role in TITLES if (title := getattr(self.said, f"{role}_column"))}
        self._titles = {
            role: (*map(_word, filter(None, [self._named.get(role)])), *usual) for role, usual in TITLES.items()
        }
        # pandas numbers a title that comes again, as in `Quality.1`.
        qualities = "|".join([re.escape(self.said.quality_column or "quality"), r"data\W?quality|quality|status"])
        self._quality = re.compile(rf"(.*?)[\W_]*(?:{qualities})(?:\.\d+)?\W*", re.IGNORECASE)

    def sensor(self, typed: str) -> int | None:
        return self._positions.get(self._names.find(typed) or "")

    def expected_cells(self, row: Sequence[str]) -> int:
        """Score a row as the header. A time's title counts most, since values can look like numbered sensors."""
        words = {_word(cell) for cell in row if not cell[:1].isdigit()}
        time, sensor, value = (not words.isdisjoint(self._titles[role]) for role in ("time", "sensor", "value"))
        return len({self._titled(cell)[0] for cell in row} - {None}) + 2 * time + 2 * (sensor and value)

    def find(self, table: str, header: Sequence[str]) -> Columns:
        """A table is long if it has a sensor and a value column, and no column that is named after a sensor."""
        ignored = {fold(title) for title in self.said.ignore_columns}
        titled = {at: self._titled(cell) for at, cell in enumerate(header) if fold(cell) not in ignored}
        sensors = {position: sensor for position, (sensor, _) in titled.items() if sensor is not None}
        spare = [position for position in titled if position not in sensors]
        words = {_word(header[position]): position for position in reversed(spare)}
        found = {role: next((words[w] for w in titles if w in words), None) for role, titles in self._titles.items()}
        time, sensor, value, unit, quality = found.values()
        if sensors or sensor is None or value is None:
            qualities = self._qualities({at: header[at] for at in titled}, sensors)
            values = [
                ValueColumn(at, sensors[at], titled[at][1], qualities.get(at))
                for at in sorted(sensors, key=sensors.__getitem__)
            ]
            sensor, unit, used = None, None, set[int | None](qualities.values())
        else:
            values = [ValueColumn(value, None, titled[value][1] if is_unit(titled[value][1]) else "", quality)]
            used = {sensor, value, unit, quality}
            # If none of the named columns is there, the table is of another system. If only some are, it is a slip.
            absent = [f"--{role}-column {title!r}" for role, title in self._named.items() if _word(title) not in words]
            if 0 < len(absent) < len(self._named):
                raise InputError(f"{table} has no {' and no '.join(absent)}; it has {', '.join(map(repr, header))}")
        unused = [position for position in spare if position not in used]
        if time is None and not unused:
            raise InputError(f"{table} has no time column; add one named 'time'")
        apart = {"date", "time"} <= set(words) and _word(self._named.get("time", "time")) in ("date", "time")
        times = [words["date"], words["time"]] if apart else [unused[0] if time is None else time]
        return Columns(times, values, [position for position in unused if position not in times], sensor, unit)

    def factor(self, position: int, unit: str) -> float:
        """Return what a value in `unit` is multiplied by to be in the sensor's own."""
        sensor = self._site.sensors[position]
        try:
            return conversion(sensor, unit) if unit else 1.0
        except InputError as error:
            raise InputError(f"the readings of {sensor.name!r}: {error}") from None

    def _titled(self, title: str) -> tuple[int | None, str]:
        """Return the sensor that a title such as `P1` or `P1 [psi]` names, and the unit if any."""
        if (sensor := self.sensor(title)) is None and (parts := UNIT_SUFFIX.fullmatch(title)):
            return self.sensor(parts[1]), parts[2]
        return sensor, ""

    def _qualities(self, header: dict[int, str], sensors: dict[int, int]) -> dict[int, int]:
        """Find each value column's quality: `P1 quality` anywhere, or the next plain `quality` to its right."""
        named, qualities, waiting = dict[int | None, int](), dict[int, int](), list[int]()
        for position, title in header.items():
            if position in sensors:
                waiting.append(position)
            elif parts := self._quality.fullmatch(title):
                if parts[1]:
                    named[self.sensor(parts[1])] = position
                else:
                    qualities |= dict.fromkeys(waiting, position)
                    waiting.clear()
        return qualities | {position: named[sensor] for position, sensor in sensors.items() if sensor in named}


def _word(title: str) -> str:
    return re.sub(r"[\[(].*|(utc|gmt)[-+\d:]*|[\W_]", "", fold(title))

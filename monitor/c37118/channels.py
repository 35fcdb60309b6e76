"""Which phasor feeds which of a model's sensors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, isfinite, radians, sqrt
from typing import NamedTuple

from monitor.c37118.configuration import Configuration, Phasor, Pmu
from monitor.c37118.sources import Source
from monitor.core.errors import InputError
from monitor.core.files.names import Names, fold
from monitor.core.files.records import read_records
from monitor.core.files.tables import TableSource
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.core.telemetry.units import is_per_unit

COLUMNS = ("sensor", "station", "channel", "offset", "source", "kv")
ANGLES = (SensorKind.ANGLE, SensorKind.CURRENT_ANGLE)
CURRENTS = (SensorKind.CURRENT, SensorKind.CURRENT_ANGLE)
KINDS = (*ANGLES, SensorKind.VOLTAGE, SensorKind.FREQUENCY, SensorKind.CURRENT)
MOST_CHANNELS = 1_000_000


@dataclass(frozen=True)
class ChannelRow:
    """One row of the channel table."""

    sensor: Sensor
    station: str
    """A PMU's name or IDCODE."""
    channel: str = ""
    """A phasor's name, or `#2` for the second. It may be empty where the PMU has one obvious voltage or current."""
    offset: float = 0.0
    """In rad, added to the angle."""
    source: str = ""
    """Decides between stations of the same name."""
    base: float = 1.0
    """The volts to ground that are 1 pu, for a sensor in pu."""


class Station(NamedTuple):
    source: Source
    pmu: Pmu
    position: int
    first_phasor: int


class Feed(NamedTuple):
    row: ChannelRow
    station: Station
    phasor: int
    """Counted through the whole stream. A frequency does not use it."""


@dataclass
class Assignment:
    feeds: dict[Source, list[Feed]] = field(default_factory=lambda: defaultdict(list))
    faults: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """The stations that the table names and no source has."""


def pmu_sensors(site: Site) -> list[Sensor]:
    if sensors := [sensor for sensor in site.sensors if sensor.kind in KINDS]:
        return sensors
    raise InputError(f"the {site.domain} model {site.name!r} has no angle sensors for PMUs to feed")


def read_channels(source: TableSource, site: Site) -> list[ChannelRow]:
    """Read the channel table. Rows without a sensor are passed over, so that a listing need only be filled in."""
    table, rows = read_records(source, "channels", COLUMNS, MOST_CHANNELS, optional=COLUMNS[2:])
    sensors = {sensor.name: sensor for sensor in pmu_sensors(site)}
    names, channel_rows, faults, first_rows = Names(sensors), [], [], dict[str, object]()
    for row, (typed, station, channel, offset, address, kv) in rows:
        if not typed:
            continue
        name, degrees = names.find(typed), _number(offset)
        problems = ["the station is missing"] * (not station)
        problems += [f"the offset {offset!r} is not a number of degrees"] * (not isfinite(degrees))
        if name is None:
            problems.append(f"the model has no sensor {typed!r}{names.hint(typed)}")
        elif first_rows.setdefault(name, row) != row:
            problems.append(f"row {first_rows[name]} feeds {name!r} too")
        elif is_per_unit(sensors[name].unit) and not 0 < _number(kv) < inf:
            problems.append(f"{name!r} is in pu, so the column kv must give its bus's nominal voltage")
        else:
            base = 1000 * _number(kv) / sqrt(3) if is_per_unit(sensors[name].unit) else 1.0
            channel_rows.append(ChannelRow(sensors[name], station, channel, radians(degrees), address, base))
        faults += [f"row {row}: {problem}" for problem in problems]
    if faults or not channel_rows:
        raise InputError(f"{table} does not fit the model", faults or ["no row names a sensor"])
    return channel_rows


def stations(configurations: Mapping[Source, Configuration]) -> Iterator[Station]:
    for source, configuration in configurations.items():
        first_phasor = 0
        for position, pmu in enumerate(configuration.pmus):
            yield Station(source, pmu, position, first_phasor)
            first_phasor += len(pmu.phasors)


def channel_name(pmu: Pmu, position: int) -> str:
    """Return what to write in the table for a phasor: its name, unless that is missing or shared."""
    name = pmu.phasors[position].name
    return name if name and len(_named(pmu.phasors, name)) == 1 else f"#{position + 1}"


def rows_by_name(site: Site, configurations: Mapping[Source, Configuration]) -> list[ChannelRow]:
    """Without a table, a sensor is named after its station, or is `STATION:CHANNEL`. `:KIND` may follow."""
    known = {fold(station.pmu.station) for station in stations(configurations)}
    channel_rows = []
    for sensor in pmu_sensors(site):
        name = sensor.name.removesuffix(f":{sensor.kind}")
        station, channel = (name, "") if fold(name) in known else name.rpartition(":")[::2]
        if station and fold(station) in known:
            channel_rows.append(ChannelRow(sensor, station, channel))
    return channel_rows


def assign(channel_rows: Sequence[ChannelRow], configurations: Mapping[Source, Configuration]) -> Assignment:
    """Find each row's phasor. One that is ambiguous feeds nothing."""
    by_name, by_idcode = defaultdict[str, list[Station]](list), defaultdict[str, list[Station]](list)
    for station in stations(configurations):
        by_name[fold(station.pmu.station)].append(station)
        by_idcode[str(station.pmu.idcode)].append(station)
    assignment = Assignment()
    for row in channel_rows:
        named = by_name.get(fold(row.station)) or by_idcode.get(fold(row.station), [])
        if row.source:
            named = [station for station in named if station.source.name == row.source]
        if not named:
            assignment.absent.append(row.station + f" at {row.source}" * bool(row.source))
            continue
        try:
            feed = _feed(row, named)
            assignment.feeds[feed.station.source].append(feed)
        except InputError as error:
            assignment.faults.append(f"sensor {row.sensor.name!r}: {error}")
    return assignment


def _feed(row: ChannelRow, named: Sequence[Station]) -> Feed:
    if len(named) > 1:
        places = ", ".join(f"IDCODE {station.pmu.idcode} at {station.source.name}" for station in named[:4])
        raise InputError(f"{row.station!r} could be {places}; give its IDCODE or its source in a channel table")
    station, phasors = named[0], named[0].pmu.phasors
    if row.sensor.kind == SensorKind.FREQUENCY:
        return Feed(row, station, 0)
    if is_per_unit(row.sensor.unit) and row.base == 1:
        raise InputError("it is in pu, so a channel table must give its bus's nominal voltage under kv")
    quantity = "current" if row.sensor.kind in CURRENTS else "voltage"
    fitting = [position for position, phasor in enumerate(phasors) if phasor.is_voltage == (quantity == "voltage")]
    if row.channel:
        found = _named(phasors, row.channel) or [p for p in range(len(phasors)) if row.channel == f"#{p + 1}"]
    else:
        found = [position for position in fitting if phasors[position].positive_sequence] or fitting
    if len(found) == 1 and found[0] in fitting:
        return Feed(row, station, station.first_phasor + found[0])
    what = f"no single {quantity} {row.channel!r}" if row.channel else f"no obvious {quantity}, so name the channel"
    choices = ", ".join(channel_name(station.pmu, position) for position in fitting[:20]) or "none"
    raise InputError(f"station {row.station!r} has {what}; its {quantity}s are {choices}")


def _named(phasors: Sequence[Phasor], name: str) -> list[int]:
    return [position for position, phasor in enumerate(phasors) if fold(phasor.name) == fold(name)]


def _number(text: str) -> float:
    try:
        return float(text.replace(",", ".").replace("−", "-").removesuffix("°") or 0)
    except ValueError:
        return float("nan")

"""Recordings of phasors in COMTRADE (IEEE C37.111), as concentrators and historians export them."""

import re
import struct
from pathlib import Path
from typing import Any

import comtrade
import numpy as np
import pandas as pd

from monitor.core.errors import InputError
from monitor.core.files.names import Names, fold
from monitor.core.telemetry.sensors import Sensor, Site
from monitor.core.telemetry.units import conversion

FASTEST_PHASORS = 250  # samples a second; faster records hold waveforms
MOST_VALUES = 200_000_000  # the library allocates what the configuration announces


def read_comtrade(path: Path, site: Site) -> pd.DataFrame:
    """Return a `time` column, and each sensor's primary values in its own unit.

    A sensor is named as its channel, or as `STATION:CHANNEL`. A phasor's magnitude and angle may share a name.
    """
    record = _load(path)
    seconds = np.asarray(record.time, float)
    if len(seconds) > 1 and np.median(np.diff(seconds)) < 1 / FASTEST_PHASORS:
        raise InputError(f"{path.name} holds sampled waveforms, not phasors; export the PMUs' angles and magnitudes")
    columns: dict[str, Any] = {"time": _start(record) + pd.to_timedelta(np.rint(seconds * 1e6), "us")}
    channels, faults = record.cfg.analog_channels, []
    named: dict[str, list[int]] = {}
    for place, channel in enumerate(channels):
        for name in (channel.name, f"{record.station_name}:{channel.name}"):
            named.setdefault(fold(name), []).append(place)
    listed = Names(channel.name for channel in channels)
    for sensor in site.sensors:
        namesakes = named.get(fold(sensor.name), [])
        factors = {place: factor for place in namesakes if (factor := _factor(channels[place], sensor))}
        if len(factors) == 1:
            ((place, factor),) = factors.items()
            columns[sensor.name] = np.asarray(record.analog[place], float) * factor
        elif namesakes:
            units = ", ".join(channels[place].uu for place in namesakes)
            faults.append(f"{sensor.name!r} needs one channel that converts to {sensor.unit}, and has: {units}")
        else:
            faults.append(f"no channel {sensor.name!r}{listed.hint(sensor.name)}")
    if faults:
        raise InputError(f"{path.name} does not fit the sensors of {site.name}", faults)
    return pd.DataFrame(columns)


def _load(path: Path) -> Any:
    options = {"use_numpy_arrays": True, "use_double_precision": True, "ignore_warnings": True}
    try:
        if path.suffix.lower() == ".cfg":
            (announced := comtrade.Cfg(**options)).load(str(path), encoding="latin-1")
            if announced.sample_rates[-1][1] * announced.channels_count > MOST_VALUES:
                raise ValueError(f"it announces more than the limit of {MOST_VALUES:,} values")
        record = comtrade.load(str(path), encoding="latin-1", **options)
    except (comtrade.ComtradeError, OSError, ValueError, IndexError, TypeError, MemoryError, struct.error) as error:
        raise InputError(f"{path.name} can't be read as COMTRADE: {error}") from None
    if (np.diff(record.time) <= 0).any():
        raise InputError(f"{path.name}: the data are cut short, or their times do not rise")
    return record


def _start(record: Any) -> pd.Timestamp:
    """Only the 2013 revision says how far its times are from UTC, as in `-5h30`. Others are in the site's zone."""
    start: pd.Timestamp = pd.Timestamp(record.start_timestamp)
    offset = re.fullmatch(r"([-+]?)(\d+)(?:h(\d+))?", str(record.cfg._time_code).strip())
    if record.rev_year != "2013" or not offset:
        return start
    ahead = pd.Timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
    return (start + ahead if offset[1] == "-" else start - ahead).tz_localize("UTC")


def _factor(channel: Any, sensor: Sensor) -> float | None:
    """Return what turns a channel into the sensor's unit, or None if it measures something else."""
    try:
        factor = conversion(sensor, channel.uu.strip())
    except InputError:
        return None
    secondary = channel.pors.strip().upper() == "S" and sensor.kind in ("voltage", "current") and channel.secondary
    return factor * channel.primary / channel.secondary if secondary else factor

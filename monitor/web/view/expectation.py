"""What the sensors read around an anomaly's onset, against what they would have read without it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY, MINUTE, SECOND, Micros
from monitor.core.reporting.events import Event, Kind, Stage
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.web.view.anomaly import AnomalyView
from monitor.web.view.network import NetworkView

SENSORS_SHOWN = 3
# A longer window is thinned out, which keeps the cost of a plot the same for any anomaly.
MOST_FRAMES = 2000
# Fewer frames than this before the onset say nothing about what is usual.
LEAST_FRAMES_BEFORE = 5


class Spans(NamedTuple):
    reference: Micros
    """How much time before an onset tells what is usual."""
    margin: Micros
    """How much is shown on either side of an anomaly, at least."""


# Water follows the hours of the week, and a grid settles within seconds.
_WATER, _GRID = Spans(7 * DAY, 2 * DAY), Spans(10 * SECOND, 3 * SECOND)


@dataclass(frozen=True)
class PlotWindow:
    """Readings are needed from `start` and shown from `shown_from`. The anomaly lasts from `onset` to `over`."""

    start: Micros
    shown_from: Micros
    onset: Micros
    over: Micros
    end: Micros


@dataclass(frozen=True)
class Comparison:
    """One sensor over the shown part of a window, in its own unit."""

    sensor: Sensor
    times: Ints
    measured: Floats
    expected: Floats
    basis: str
    """Where `expected` comes from, in words."""
    shift: float
    """The mean of measured less expected while the anomaly lasts. NaN if there is none."""


def window_of(events: Sequence[Event], network: NetworkView) -> PlotWindow:
    """Choose the time from well before an anomaly's onset until a little after it was located."""
    spans, last = _GRID if network.is_grid else _WATER, events[-1]
    onset = last.finding.onset
    decided = max(onset, next((event for event in events if event.finding.located), events[0]).time)
    margin = max(spans.margin, (decided - onset) // 2)
    end = decided + margin
    over = min(end, last.time) if last.stage == Stage.CLEARED else end
    return PlotWindow(onset - max(spans.reference, margin), onset - margin, onset, over, end)


def compare(readings: Readings, anomaly: AnomalyView, window: PlotWindow) -> list[Comparison]:
    """Compare the sensors that show the anomaly best. `readings` are those of the window, in the sensors' units."""
    network, sensors = anomaly.network, anomaly.network.site.sensors
    if not len(readings):
        return []
    readings = readings[:: 1 + len(readings) // MOST_FRAMES].scaled(np.ones(len(sensors)))
    times = readings.times
    before, during = times < window.onset, (window.onset <= times) & (times <= window.over)
    measured = _angles_against_the_rest(readings.values, network.site, before)
    expected, bases = _expected(Readings(times, measured), anomaly, before)
    difference = pd.DataFrame(measured - expected)
    shifts = difference[during].mean().to_numpy()
    # A sensor that a valve holds still has no spread, and its last digit must not outrank a real change.
    spreads = difference[before].std().fillna(0).to_numpy() + 1e-4 * difference.abs().max().max() + 1e-12
    shown = times >= window.shown_from
    has_values = np.isfinite(measured[shown]).sum(axis=0)
    strengths = np.nan_to_num(np.abs(shifts) / spreads)
    chosen = [column for column in _sensors_to_show(anomaly, strengths) if has_values[column]][:SENSORS_SHOWN]
    return [
        Comparison(sensors[c], times[shown], measured[shown, c], expected[shown, c], bases[c], float(shifts[c]))
        for c in sorted(chosen, key=lambda column: -strengths[column])
    ]


def _sensors_to_show(anomaly: AnomalyView, strengths: Floats) -> list[int]:
    """Order the sensors that bear on an anomaly: the nearest one, then those that moved most against their noise."""
    sensors, ranked = anomaly.network.site.sensors, np.argsort(-strengths, kind="stable").tolist()
    if anomaly.kind != Kind.SENSOR_FAULT:  # the angle of a current that has stopped swings widely, and means nothing
        ranked = [column for column in ranked if sensors[column].kind != SensorKind.CURRENT_ANGLE]
    if not anomaly.candidates:
        return list(ranked)
    place = anomaly.candidates[0].element
    if anomaly.kind == Kind.SENSOR_FAULT:
        return [column for column in ranked if sensors[column].name == place.id]
    if place.kind == "district":  # a meter between two districts is at `North>South`
        return [column for column in ranked if place.id in sensors[column].element.split(">")]
    nearest = None if anomaly.network.assets.laid_out else anomaly.network.nearest_sensor(place)
    return sorted(ranked, key=lambda column: column != nearest)


def _expected(readings: Readings, anomaly: AnomalyView, before: Mask) -> tuple[Floats, list[str]]:
    """Use the model for each sensor that it predicts, and the time before the onset for the others."""
    values, knows_before = pd.DataFrame(readings.values), before.sum() >= LEAST_FRAMES_BEFORE
    if not knows_before:
        usual, basis = np.full(values.shape, np.nan), ""
    elif np.ptp(readings.times[before]) < DAY:
        usual, basis = np.broadcast_to(values[before].median().to_numpy(), values.shape), "its level before the onset"
    else:
        usual, basis = _at_the_same_hour(readings, anomaly.network, before), "the same hours of earlier days"
    # A sensor's silence or a flat line speaks for itself, and is too common to solve the model for.
    model = None if anomaly.finding.evidence.get("fault") in ("silent", "stuck") else anomaly.network.model
    predicted = model.predict(readings) if model else np.full(values.shape, np.nan)
    if knows_before:
        # What a sensor was off by before the onset, through its zero or an older leak, is not this anomaly's doing.
        predicted = predicted + (values - predicted)[before].mean().fillna(0).to_numpy()
    modelled = np.isfinite(predicted).sum(axis=0) > 0
    return np.where(modelled, predicted, usual), ["the model" if known else basis for known in modelled]


def _at_the_same_hour(readings: Readings, network: NetworkView, before: Mask) -> Floats:
    """Give the median of earlier days at each frame's time of day. Weekends are kept apart, if there was one."""
    clock = pd.to_datetime(readings.times, unit="us", utc=True).tz_convert(network.zone)
    step = max(15 * MINUTE, int(np.median(np.diff(readings.times))))
    slots = (clock.hour.to_numpy(np.int64) * 60 + clock.minute.to_numpy(np.int64)) * MINUTE // step
    earlier = pd.DataFrame(np.where(before[:, None], readings.values, np.nan))
    alike = earlier.groupby([slots, clock.dayofweek >= 5]).transform("median")
    return alike.fillna(earlier.groupby(slots).transform("median")).to_numpy()


def _angles_against_the_rest(values: Floats, site: Site, before: Mask) -> Floats:
    """Turn angles into their change since before the onset, less the change that most buses share.

    All phasors turn together as the frequency wanders, and wrap at ±180°, which hides a step of one degree.
    """
    columns = site.columns(SensorKind.ANGLE, SensorKind.CURRENT_ANGLE)
    at_bus = np.isin(columns, site.columns(SensorKind.ANGLE))
    if not at_bus.any():
        return values
    scales = site.scales()[columns]
    phasors = np.exp(1j * values[:, columns] * scales)
    steadiest = np.argmax(np.isfinite(phasors).sum(axis=0) * at_bus)
    relative = phasors * phasors[:, [steadiest]].conj()
    turned = phasors * np.nansum(relative[before if before.any() else slice(1)], axis=0).conj()
    changes = np.angle(turned * np.nansum(turned[:, at_bus], axis=1, keepdims=True).conj())
    values = values.copy()
    values[:, columns] = (changes - pd.DataFrame(changes[:, at_bus]).median(axis=1).to_numpy()[:, None]) / scales
    return values

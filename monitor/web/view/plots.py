"""The shapes of plots and timelines, which `templates/charts.html` writes as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.reporting.events import Event, Kind, Stage
from monitor.core.telemetry.sensors import SensorKind
from monitor.web.view.anomaly import URGENCY, AnomalyView
from monitor.web.view.axes import Tick, TimeAxis, ValueAxis, round_span
from monitor.web.view.expectation import Comparison, PlotWindow
from monitor.web.view.words import UNITS, figure, labelled, sentence, spaced

MOST_POINTS = 250
# Means over a large part of a day would draw a false rhythm, so from here on they are over whole days.
LONGEST_PART_OF_DAY = 3 * HOUR
# A line is broken where a sensor is silent for this many of its usual intervals.
GAP_INTERVALS = 2.5
MOST_LANES, MOST_LANES_OF_SENSOR_FAULTS = 30, 3
# In percent of the timeline's width, so that a short anomaly still shows and can be pointed at.
SHORTEST_BAR = 1.0


@dataclass(frozen=True)
class Panel:
    ticks: list[Tick]
    lines: dict[str, str]
    """SVG paths in a square of 1000, by the class that styles them."""


@dataclass(frozen=True)
class Plot:
    title: str
    finding: str
    """What the plot shows, in words."""
    axis: TimeAxis
    panels: list[Panel]
    markers: list[Tick]


class Bar(NamedTuple):
    anomaly: AnomalyView
    lane: int
    onset: float
    raised: float
    end: float


def sensor_plot(comparison: Comparison, anomaly: AnomalyView, window: PlotWindow) -> Plot:
    """Draw measured and expected, and below them their difference, which a daily cycle would otherwise hide."""
    sensor, zone = comparison.sensor, anomaly.network.zone
    axis = TimeAxis(int(comparison.times[0]), int(comparison.times[-1]), zone)
    times, measured, expected = _averaged(comparison)
    panels = [_panel(axis, times, {"expected": expected, "measured": measured})]
    has_expectation = np.isfinite(expected).any()
    # If a constant is expected, the difference would only repeat the first panel.
    if has_expectation and np.nanmax(expected) > np.nanmin(expected):
        panels.append(_panel(axis, times, {"zero": 0 * measured, "difference": measured - expected}))
    relative = " against the other buses" * (sensor.kind in (SensorKind.ANGLE, SensorKind.CURRENT_ANGLE))
    finding = f"Expected from {comparison.basis}." if has_expectation else "Too few earlier readings to compare with."
    if np.isfinite(shift := comparison.shift):
        side = "below" if shift < 0 else "above"
        finding = f"{figure(abs(shift))} {sensor.unit} {side} expected after the onset, on average. {finding}"
    title = f"{sensor.name}: {spaced(sensor.kind)}{relative} ({sensor.unit})"
    markers = {"onset": window.onset, "alarm": anomaly.raised}
    inside = [Tick(axis.at(t), name) for name, t in markers.items() if t is not None and axis.first <= t <= axis.last]
    return Plot(title, finding, axis, panels, inside)


def size_plots(events: Sequence[Event], anomaly: AnomalyView) -> list[Plot]:
    """Draw the anomaly's first size as its events gave it, if that changed."""
    name = next(iter(anomaly.sizes), "")
    sizes = {event.time: event.finding.measures[name] for event in events if name in event.finding.measures}
    if len(set(sizes.values())) < 3:
        return []
    series = pd.Series(sizes, dtype=float).sort_index()
    times, values = np.asarray(series.index, np.int64), np.asarray(series, np.float64)
    axis, scale = TimeAxis(min(sizes), max(sizes), anomaly.network.zone), ValueAxis.around(np.append(values, 0))
    panel = Panel(scale.ticks(), {"estimated": _path(axis.place(times), scale.place(values), after_gap=False)})
    title = sentence(f"{labelled(name, 0)[0]} as estimated ({UNITS.get(name.rpartition('_')[2], 'no unit')})")
    return [Plot(title, "As each of this anomaly's events gave it.", axis, [panel], [])]


def timeline(anomalies: Sequence[AnomalyView], axis: TimeAxis) -> list[Bar]:
    """Pack anomalies into lanes. Each kind has its own, so that sensor faults never cover an outage."""
    bars: list[Bar] = []
    for kind in URGENCY:
        first_lane, lane_ends = max((bar.lane + 1 for bar in bars), default=0), list[float]()
        most_lanes = MOST_LANES_OF_SENSOR_FAULTS if kind == Kind.SENSOR_FAULT else MOST_LANES
        for anomaly in sorted((a for a in anomalies if a.kind == kind), key=lambda a: a.finding.onset):
            onset, event = axis.at(anomaly.finding.onset), anomaly.event
            raised = min(axis.at(anomaly.raised or anomaly.finding.onset), 100 - SHORTEST_BAR)
            end = max(axis.at(event.time) if event.stage == Stage.CLEARED else 100, raised + SHORTEST_BAR)
            if len(lane_ends) < most_lanes and min(lane_ends, default=100) >= onset:
                lane_ends.append(0)
            lane = lane_ends.index(min(lane_ends))
            lane_ends[lane] = end
            bars.append(Bar(anomaly, first_lane + lane, min(onset, raised), raised, end))
    return bars


def _averaged(comparison: Comparison) -> tuple[Ints, Floats, Floats]:
    """Leave out the frames without a value, and average the rest over round spans if they are too many to draw."""
    frames = pd.DataFrame({"time": comparison.times, "measured": comparison.measured, "expected": comparison.expected})
    frames = frames.dropna(subset="measured")
    if len(frames) > 2 * MOST_POINTS:
        span: Micros = round_span(np.ptp(comparison.times) / MOST_POINTS)
        span = span if span <= LONGEST_PART_OF_DAY else max(span, DAY)
        frames = frames.groupby((frames["time"] - comparison.times[0]) // span).mean()
    return frames["time"].to_numpy(np.int64), frames["measured"].to_numpy(), frames["expected"].to_numpy()


def _panel(axis: TimeAxis, times: Ints, curves: dict[str, Floats]) -> Panel:
    scale, steps = ValueAxis.around(np.concatenate(list(curves.values()))), np.diff(times, prepend=times[0])
    after_gap = steps > GAP_INTERVALS * np.median(steps)
    lines = {name: _path(axis.place(times), scale.place(values), after_gap) for name, values in curves.items()}
    return Panel(scale.ticks(), {name: path for name, path in lines.items() if path})


def _path(across: Floats, down: Floats, after_gap: Mask | bool) -> str:
    known = np.isfinite(down)
    starts = after_gap | ~np.append(False, known[:-1])
    # A stroke of no length keeps a lone reading visible, as a dot.
    return "".join(
        f"M{10 * x:.0f} {10 * y:.0f}h0" if start else f"L{10 * x:.0f} {10 * y:.0f}"
        for x, y, start in zip(across[known].tolist(), down[known].tolist(), starts[known].tolist(), strict=True)
    )

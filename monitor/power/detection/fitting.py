"""What is learned from a history: the noise, the usual level of the angles, and how far that level wanders."""

from dataclasses import dataclass, field, replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import SECOND, Micros
from monitor.core.covariance import RollingCovariance
from monitor.core.errors import InputError
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.power.detection import trend
from monitor.power.diagnosis.clocks import delays_of
from monitor.power.diagnosis.levels import level_of
from monitor.power.diagnosis.topology import corrected_topology
from monitor.power.physics import flow
from monitor.power.physics.ambient import AmbientCovariance, LoadShape
from monitor.power.physics.angles import TURN, relative
from monitor.power.physics.channels import Channels
from monitor.power.physics.currents import Currents
from monitor.power.physics.grid import Grid
from monitor.power.physics.operating_point import SCALE_SPREAD, case_uncertainty, scaling_injections
from monitor.power.physics.response import Response

GAP = 3.5  # usual intervals without a frame are a gap
OTHER_RATE = 1.5  # if the interval between frames changes by this factor, their noise is learned afresh
LEVEL_SPAN = 3 * SECOND  # over which a level is the mean: a few periods of the swings between areas
LEVEL_FRAMES = 32
LEVEL_LAG = 10 * SECOND  # between the two levels whose difference is one sample of ordinary change
STEP_MEMORY, STEP_MEMORY_PER_CHANNEL = 3000, 10  # samples
LEVEL_MEMORY = 600  # samples
SILENCE, REPETITION = SECOND, SECOND  # the least for which a PMU must say nothing, or the same, to be called faulty
SLOWEST_RECORDED = 0.07 * SECOND  # between frames; slower ones hold too little of a waveform
TREND_SPAN = 120 * SECOND  # at the end of the history, from which delays and bends are learned
MOST_CHANNELS = 4000  # each covariance then takes 128 MB


@dataclass
class Learned:
    """What goes on being learned from the stream."""

    interval: Micros
    """The usual time between frames, or 0 if none is known."""
    steps: AmbientCovariance
    """Of the change of the angles from one frame to the next."""
    levels: AmbientCovariance
    """Of the change from one level to the next."""
    baseline: Floats
    """The latest level in rad, NaN where it is not known."""
    swings: Floats
    """(frames, channels) about the baseline, in the window that gave it."""
    moving: Mask
    """The channels that have ever been other than zero, which a reference angle never is."""
    delays: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """The whole seconds by which each channel's time stamps are late."""
    bends: Floats | None = None
    """The variance of each screened signal's bends, as `trend` defines them."""

    def __post_init__(self) -> None:
        if not len(self.delays):
            self.delays = np.zeros(len(self.baseline), np.int64)

    def follow_rate(self, interval: Micros) -> None:
        if not self.interval / OTHER_RATE < interval < self.interval * OTHER_RATE:
            self.interval = interval
            self.steps = AmbientCovariance(RollingCovariance.empty(len(self.baseline), self.steps.rolling.memory))


@dataclass(frozen=True, eq=False)
class Parameters:
    patience: Patience
    shape: LoadShape
    learned: Learned
    closed: Mask | None = None
    """The topology at the end of the history. None stands for that of the case file."""

    def case(self, filed: Grid) -> Grid:
        return filed if self.closed is None else flow.switched(filed, self.closed)


def fit(grid: Grid, site: Site, history: Readings) -> Parameters:
    measured = Channels(grid, site)
    buses, channels = measured.buses, len(measured.buses)
    if channels > MOST_CHANNELS:
        raise InputError(f"{channels} angles are more than the limit of {MOST_CHANNELS}; list fewer in a sensor table")
    islands = grid.islands()[buses]
    if np.bincount(islands + 1)[1:].max(initial=0) < 2:
        raise InputError(
            "an angle means nothing alone: at least two sensors of angles must be on the same energised island"
        )
    _check_units(site, history)
    shape = _load_shape(grid, buses)
    steps = AmbientCovariance(RollingCovariance.empty(channels, max(STEP_MEMORY, STEP_MEMORY_PER_CHANNEL * channels)))
    learned = Learned(
        0,
        steps,
        AmbientCovariance(RollingCovariance.empty(channels, LEVEL_MEMORY)),
        np.full(channels, np.nan),
        np.empty((0, channels)),
        np.zeros(channels, dtype=bool),
    )
    heard = without_lost_phasors(history, measured, learned.moving)
    times, angles = heard.times, measured.angles_of(heard.values)
    if len(times):
        level = level_of(angles[level_frames(times, angles, 0)], islands, np.angle(grid.voltage[buses]))
        learned.baseline, learned.swings = level.angles, level.deviations
    if len(times) > 1:
        learned.interval = int(np.median(np.diff(times)))
        following = 1 + np.flatnonzero(np.diff(times) <= GAP * learned.interval)
        following = following[evenly(0, len(following), int(steps.rolling.memory))]
        steps.learn_robustly(relative(angles[following] - angles[following - 1], islands), shape, islands)
        lag = max(1, min(LEVEL_LAG // learned.interval, len(times) // 4))
        later = evenly(lag, len(times), min(LEVEL_MEMORY, 16 * len(times) // lag))
        learned.levels.learn_robustly(relative(angles[later] - angles[later - lag], islands), shape, islands)
    if 0 < learned.interval <= SLOWEST_RECORDED:
        start = int(times.searchsorted(times[-1] - TREND_SPAN))
        chosen = start + trend.firsts(times[start:], int(times[start]) // trend.CELL - 1)
        samples = trend.spaced(Readings(times[chosen], trend.sampled(heard, chosen, measured, angles)))
        learned.delays = delays_of(samples[:, :channels], trend.RATE, shape, learned.delays)
        learned.bends = trend.learned_variances(samples, measured, np.where(learned.delays, -1, islands), None)
    closed = None
    if len(times):
        currents = Currents.of(measured, heard.values[level_frames(times, angles, 0)])
        closed = corrected_topology(grid, buses, np.where(learned.delays, np.nan, learned.baseline), currents)
    return Parameters(Patience.learn(history, SILENCE, REPETITION), shape, learned, closed)


def without_lost_phasors(readings: Readings, channels: Channels, moving: Mask) -> Readings:
    """Blank the exact zeros that concentrators send for a lost phasor, and drop the frames that hold nothing.

    A channel that has always been zero may be the reference. `moving` is kept up to date with those that are not.
    """
    angles = channels.angles_of(readings.values)
    lost = angles == 0
    if not moving.all():
        moved = moving | np.logical_or.accumulate(np.abs(angles) > 0, axis=0)
        moving |= moved.any(axis=0)
        lost &= moved
    if lost.any():
        # The other signals of a PMU are lost with its angle.
        frames, signals = np.nonzero(lost[:, channels.signals.clock] & (channels.signals.clock >= 0))
        readings = Readings(readings.times, readings.values.copy())
        readings.values[frames, channels.signals.column[signals]] = np.nan
        angles = channels.angles_of(readings.values)
    if (
        len(doubtful := np.flatnonzero(np.isnan(angles[:, 0])))
        and (empty := np.isnan(angles[doubtful]).all(axis=1)).any()
    ):
        readings = readings[np.delete(np.arange(len(readings)), doubtful[empty])]
    return readings


def evenly(start: int, stop: int, most: int) -> Ints:
    """Choose at most `most` indices of a range that is not empty, evenly spread and ending with its last."""
    return np.arange(stop - 1, start - 1, (start - stop) // most)[::-1]


def level_frames(times: Ints, angles: Floats, start: int) -> Ints:
    """Choose the frames at the end of a window whose mean is its level."""
    start = max(start, int(times.searchsorted(times[-1] - LEVEL_SPAN, "right")))
    chosen = evenly(start, len(times), LEVEL_FRAMES)
    # Every value of a PMU that reports less often than the others may fall between the chosen frames.
    passed_over = np.isfinite(angles[start : len(times), np.isnan(angles[chosen]).all(axis=0)]).any()
    return np.arange(start, len(times)) if passed_over else chosen


def _load_shape(grid: Grid, buses: Ints) -> LoadShape:
    response = Response(grid, buses, settled=True)
    variances, vectors = np.linalg.eigh(case_uncertainty(response) - 1 / len(buses))
    scalings = [SCALE_SPREAD * response.sensitivity @ scaling_injections(grid)]
    for scale in (1 - SCALE_SPREAD, 1 + SCALE_SPREAD):
        if scaled := flow.solve(replace(grid, load=scale * grid.load, generation=scale * grid.generation)):
            moved = np.angle(scaled.voltage / grid.voltage)[buses]
            scalings.append(np.nan_to_num(relative(moved, response.islands[buses])))
    return LoadShape(np.maximum(variances, 0), vectors, np.array(scalings) / np.sqrt(len(scalings)))


def _check_units(site: Site, history: Readings) -> None:
    """Angles that wrap show their unit by where they do so."""
    faults = []
    for sensor, column in zip(site.sensors, history.values.T, strict=True):
        if sensor.kind not in (SensorKind.ANGLE, SensorKind.CURRENT_ANGLE):
            continue
        values = column[~np.isnan(column)] / sensor.scale
        leaps = np.abs(np.diff(values))
        if not len(leaps):
            continue
        in_degrees, span = sensor.scale < 0.1, float(np.ptp(values))
        if in_degrees and span <= TURN * 1.001 and leaps.max() > 0.9 * TURN:
            faults.append(f"{sensor.name} is in {sensor.unit}, but wraps every 6.28: it looks like rad")
        elif not in_degrees and span <= 360.1 and leaps.max() > 0.9 * 360:
            faults.append(f"{sensor.name} is in {sensor.unit}, but wraps every 360: it looks like deg")
    if faults:
        raise InputError("the history is not in the units of the sensor table", faults)

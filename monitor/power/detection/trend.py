"""Ten samples a second of every signal, and the test for steps that filters have spread over many frames.

A signal's *bend* is its second difference over 0.2 s, x(t) − 2·x(t − 0.2) + x(t − 0.4), which no filter of
IEEE C37.118 hides a step from. Angles are taken against the mean of their island.
"""

from enum import Enum, auto

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtri

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import SECOND, Micros
from monitor.core.telemetry.readings import Readings
from monitor.power.detection.recorder import Recorder
from monitor.power.physics.ambient import LEAST_NOISE, medians, quantiles
from monitor.power.physics.angles import TURN, relative, wrap
from monitor.power.physics.channels import Channels

RATE = 10  # samples a second
CELL = SECOND // RATE  # time is cut into cells, and the first frame of each is its sample
SPAN = 20 * SECOND
LAG = 2  # samples
LIMIT = 40.0  # squared standard deviations of any one signal's bend
# Noise alone gives a faint alarm once in this many seconds times the number of PMUs. More PMUs see a step better, so
# they can afford a higher limit.
FAINT_EVERY = 3.5
FAST = 0.2  # Hz at which an angle turns, from which the stability is checked soon
NOISE_PEAK = 16.0  # the squared standard deviations that noise alone reaches in a few seconds
SWING_MARGIN = 4.0  # a step must exceed this many times what swings added to the recent bends
# In samples: how many are recent, how long before the present one they end, and how many of them must have a value.
RECENT, PRECURSOR, LEAST_RECENT = 20, 3, 6
LEARNING_RATE, FASTEST_GROWTH = 0.25, 4.0  # of the variances, each time that they are learned


class Alarm(Enum):
    STEP = auto()
    FAINT = auto()
    """An angle may have stepped. All frames around it, and not just the samples, have to be looked at."""
    TURNING = auto()
    """An angle turns as if off frequency or out of step."""


class Trend(msgspec.Struct, rename={"next_learning": "lesson"}):
    samples: Recorder = msgspec.field(default_factory=Recorder)
    """The channels' `screened` signals, and in a last column the largest squared bend."""
    latest: int = -(2**62)
    """The cell of the last sample."""
    next_learning: Micros = 0
    """When the variances and the PMUs' delays are next learned."""

    def table_of(self, channels: Channels, now: Micros, span: Micros = SPAN - CELL) -> Floats:
        """Return the signals (samples, signals) since the first that is within `span`."""
        samples = self.samples.since((now - span) // CELL * CELL, len(channels.screened) + 1)
        return spaced(samples)[:, :-1]

    def excess(self, channels: Channels, now: Micros, variances: Floats, islands: Ints) -> Floats:
        """Return each angle's largest squared bend of the last half second, over its variance."""
        squares = bends(self.table_of(channels, now, SECOND - CELL), channels, islands) ** 2 / variances
        return np.asarray(np.fmax.reduce(squares[:, : len(islands)], axis=0, initial=0))

    def scan(
        self,
        frames: Readings,
        angles: Floats,
        channels: Channels,
        variances: Floats | None,
        islands: Ints,
        until: Micros | None,
    ) -> tuple[int, Alarm] | None:
        """Sample frames until one gives an alarm, and return which. If `until` is None, there are no alarms.

        `angles` are as for `sampled`. Turning is looked for only before `until`.
        """
        if frames.times[-1] // CELL == self.latest:
            return None
        chosen = firsts(frames.times, self.latest)
        times, width = frames.times[chosen], len(channels.screened) + 1
        cells, context = times // CELL, RECENT + PRECURSOR
        earlier, first = self.samples.since((cells[0] - context) * CELL, width), cells[0] - context
        table, rows = np.full((cells[-1] - first + 1, width), np.nan), cells - first
        table[earlier.times // CELL - first] = earlier.values
        table[rows, :-1] = sampled(frames, chosen, channels, angles)
        steps = faint = np.zeros(len(rows), dtype=bool)
        if variances is not None:
            squares = bends(table[context - 2 * LAG :, :-1], channels, islands) ** 2 / variances
            table[context:, -1] = np.fmax.reduce(squares, axis=1)
            least = float(chdtri(1, 1 / (FAINT_EVERY * len(islands) * RATE * len(variances))))
            if until is not None and ((largest := table[rows, -1]) > least).any():
                recent = sliding_window_view(table[:, -1], RECENT)[rows - context]
                excess = largest - SWING_MARGIN * np.fmax(np.fmax.reduce(recent, axis=1) - NOISE_PEAK, 0)
                excess *= np.isfinite(recent).sum(axis=1) >= LEAST_RECENT
                steps, faint = excess > LIMIT, excess > least
        alarms = rows[:0]
        if until is not None:
            checked = np.flatnonzero((cells % (RATE // 2) == 0) & (times < until))
            turns = table[rows[checked], : len(islands)] - table[rows[checked] - 1, : len(islands)]
            alarms = np.union1d(np.flatnonzero(faint), checked[fastest(turns) > FAST / RATE])
        taken = alarms[0] + 1 if len(alarms) else len(rows)
        self.samples.add(Readings(times[:taken], table[rows[:taken]]), times[taken - 1] - SPAN)
        self.latest = int(cells[taken - 1])
        if not len(alarms):
            return None
        at = alarms[0]
        return int(chosen[at]), Alarm.STEP if steps[at] else Alarm.FAINT if faint[at] else Alarm.TURNING


def fastest(turns: Floats) -> Floats:
    """Return the most that any channel of each row turns, from rad to whole turns."""
    return np.asarray(np.fmax.reduce(np.abs(wrap(turns)), axis=1) / TURN)


def firsts(times: Ints, latest: int) -> Ints:
    """Return the first frame of each cell after `latest`."""
    return np.flatnonzero(np.diff(times // CELL, prepend=latest))


def sampled(frames: Readings, chosen: Ints, channels: Channels, angles: Floats) -> Floats:
    """Return the screened signals of the `chosen` frames. `angles` end with those of `frames`, and may begin sooner.

    A PMU that reports in every other frame may miss all of them. It gives its last angle, turned on with the others.
    """
    samples, places = channels.screen(frames.values[chosen]), chosen + len(angles) - len(frames)
    if (missing := np.isnan(samples[:, : angles.shape[1]])).any():
        rows, slow = np.nonzero(missing & (places >= 2)[:, None])
        alternate = np.isnan(angles[places[rows] - 2, slow]) & np.isfinite(angles[places[rows] - 1, slow])
        rows, slow = rows[alternate], slow[alternate]
        now = places[np.unique(rows)]
        turns = medians(wrap(angles[now] - angles[now - 1]).T)
        samples[rows, slow] = angles[places[rows] - 1, slow] + turns[now.searchsorted(places[rows])]
    return samples


def spaced(samples: Readings) -> Floats:
    """Return a row for each cell from the first sample's to the last's, NaN where there is none."""
    rows = samples.times // CELL - samples.times[:1] // CELL
    table = np.full((rows.max(initial=-1) + 1, samples.values.shape[1]), np.nan)
    table[rows] = samples.values
    return table


def bends(samples: Floats, channels: Channels, islands: Ints) -> Floats:
    """Return (samples − 2·LAG, signals). The signals of a PMU whose angle is in island -1 are NaN."""
    found = samples[2 * LAG :] + samples[: -2 * LAG]
    found -= 2 * samples[LAG:-LAG]
    found[:, : len(islands)] = relative(found[:, : len(islands)], islands)
    if islands.min() < 0:
        found[:, np.append(islands, 0)[channels.screened.clock] < 0] = np.nan
    return found


def learned_variances(samples: Floats, channels: Channels, islands: Ints, known: Floats | None) -> Floats | None:
    """Learn the bends' variances, from the 90 % quantile of their squares, which events don't upset."""
    if len(samples) < 2 * RATE + 2 * LAG:
        return known
    variances = quantiles(bends(samples, channels, islands) ** 2, 0.9) / 1.645**2 + 6 * LEAST_NOISE**2
    if known is None:
        return np.asarray(variances)
    blended = known + LEARNING_RATE * (np.minimum(variances, FASTEST_GROWTH * known) - known)
    return np.asarray(np.where(np.isnan(blended), np.fmax(known, variances), blended))

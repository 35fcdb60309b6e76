"""From the recorder's frames to the waveforms of an episode."""

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import SECOND, Micros
from monitor.core.telemetry.readings import Readings
from monitor.power.detection.watch import Episode, Watch
from monitor.power.diagnosis.levels import level_of
from monitor.power.diagnosis.waveforms.review import UNSEEN, Recording
from monitor.power.diagnosis.waveforms.transients import EARLIEST_ONSET, waveforms_of
from monitor.power.physics.ambient import LEAST_NOISE, medians
from monitor.power.physics.channels import Quantity
from monitor.power.physics.currents import Currents

BEFORE, LEAST_BEFORE = 2 * SECOND, SECOND // 5  # of frames before the trigger: the most, and the least
LEAST_HEARD = 0.6  # of its frames before the trigger and of those after, for a signal to be used
MOST_OTHER_SIGNALS = 200  # in a recording, besides the angles
LOOK_AFTER, LOOKED_AT = SECOND // 4, 5 * SECOND // 2  # the wait after a faint step, and the span then read
FAINT = 23.0  # squared standard deviations of a step on one channel alone, from which it begins an episode
MOST_EXAMINED = 12  # channels that are looked at for a faint step


def faint_step(watch: Watch) -> Micros | None:
    """Look at the latest frames for a step in any angle, and return its time."""
    memory, channels = watch.memory, watch.channels
    frames, bends = memory.recorder.since(watch.now - LOOKED_AT, channels.width), memory.learned.bends
    if bends is None or watch.believed.max() < 0:
        return None
    order = np.argsort(-memory.trend.excess(channels, watch.now, bends, watch.believed), kind="stable")
    columns = channels.angles[order[watch.believed[order] >= 0][:MOST_EXAMINED]]
    angles, interval = _evenly(Readings(frames.times, frames.values[:, columns]), memory.learned.interval)
    calm = len(angles) - round((LOOK_AFTER + EARLIEST_ONSET * SECOND) / interval)
    steps = waveforms_of(angles, np.ones(len(columns), dtype=bool), interval / SECOND, calm).steps.max(axis=1)
    steps[:calm] = 0
    return int(frames.times[0] + steps.argmax() * interval) if steps.max() > FAINT + 2 * np.log(len(order)) else None


def recording_of(watch: Watch, episode: Episode, delay: Micros = 0) -> Recording | None:
    """Return an episode's signals until now, unless too few were heard.

    With a `delay`, they end that much sooner, and PMUs that are late are moved to their true time and used.
    """
    channels, memory = watch.channels, watch.memory
    frames = memory.recorder.since(max(episode.trigger - BEFORE, episode.earliest), channels.width)
    if len(frames) < 2 or episode.trigger - (origin := int(frames.times[0])) < LEAST_BEFORE:
        return None
    table, interval = _evenly(frames, memory.learned.interval)
    table = _believable(watch, table, SECOND / interval, delay // SECOND)
    triggered = round((episode.trigger - origin) / interval)
    calm = max(triggered - round(EARLIEST_ONSET * SECOND / interval), triggered // 2)
    values = channels.read(table, channels.signals)
    kept = _most_active(values, channels.signals.quantity == Quantity.ANGLE)
    signals = channels.signals[kept]
    waveforms = waveforms_of(values[:, kept], signals.quantity == Quantity.ANGLE, interval / SECOND, calm)
    missing = np.max([part.mean(axis=0) for part in np.split(waveforms.missing, [triggered])], axis=0)
    heard = np.flatnonzero((missing <= 1 - LEAST_HEARD) & (watch.bus_islands[signals.bus] >= 0))
    if np.count_nonzero(waveforms.angles[heard]) < 2:
        return None
    return Recording(
        origin=origin,
        signals=signals[heard],
        waveforms=waveforms.of(heard),
        buses=watch.buses,
        angles=level_of(table[:calm, channels.angles], watch.believed, watch.case_angles).angles,
        currents=Currents.of(channels, table[:calm]),
        after=Currents.of(channels, table[-round(2 * UNSEEN * SECOND / interval) :]),
        referenced=not memory.learned.moving.all(),
    )


def _believable(watch: Watch, table: Floats, rate: float, delay: int) -> Floats:
    """Move the PMUs that are up to `delay` seconds late to their true time, and blank the others with bad clocks."""
    signals, delays = watch.channels.signals, watch.memory.learned.delays
    bad = (delays < 0) | (delays > delay)
    bad[list(watch.memory.ledger.clocks)] = True
    table[:, signals.column[np.append(bad, False)[signals.clock]]] = np.nan
    lags = np.zeros(table.shape[1], np.int64)
    lags[signals.column] = lags[signals.phase_column] = np.append(delays, 0)[signals.clock]
    for lag in np.unique(lags[lags > 0]):
        table[:, lags == lag] = np.roll(table[:, lags == lag], -round(lag * rate), axis=0)
    return table[: len(table) - round(delay * rate)]


def _most_active(values: Floats, angles: Mask) -> Ints:
    """Choose all angles, and the other signals that move most against their noise."""
    moves = np.abs(np.diff(values, axis=0))
    activity = np.where(angles, np.inf, np.fmax.reduce(moves, axis=0) / (medians(moves) + LEAST_NOISE))
    return np.sort(np.argsort(-activity, kind="stable")[: angles.sum() + MOST_OTHER_SIGNALS])


def _evenly(frames: Readings, usual: Micros) -> tuple[Floats, float]:
    """Return the frames with a row of NaN for each that was lost, and the exact interval between them."""
    steps = np.maximum(np.rint(np.diff(frames.times) / usual), 1).astype(np.int64)
    table = np.full((steps.sum() + 1, frames.values.shape[1]), np.nan)
    table[np.append(0, steps.cumsum())] = frames.values
    return table, float(frames.times[-1] - frames.times[0]) / steps.sum()

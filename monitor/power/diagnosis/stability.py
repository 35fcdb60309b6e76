"""States in which a grid must not stay: far off its frequency, out of step, or swinging without end."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import SECOND
from monitor.core.readings import Readings
from monitor.power.physics.ambient import medians
from monitor.power.physics.angles import TURN, relative, wrap

OUT_OF_STEP = "loss_of_synchronism"
OFF_FREQUENCY = 0.5  # Hz from nominal: where the first load is shed on many grids
POLE_SLIP = np.radians(180)  # by which one part of an island turns against the rest within a few seconds
LEAST_SWING = np.radians(0.1)  # amplitude. Ambient swings reach this only in slow modes...
LEAST_FREQUENCY_SWING = 0.002  # Hz. ...so the amplitude in frequency, which is that in rad times the mode's Hz, counts
MODES = (0.1, 4.0)  # Hz
NARROW = 0.5  # the share of the band's power that one mode holds
SUSTAINED = 0.6  # of its amplitude in the first third of the samples, in the last; less is a swing that dies away
HYSTERESIS = 0.7  # of a limit, below which a state has ended
LEAST_SECONDS = 12
SLOWEST_FRAMES = 0.11 * SECOND  # slower ones alias the turning of the angles
NOMINAL_BY_RATE = {25: 50, 50: 50, 100: 50, 12: 60, 15: 60, 30: 60, 60: 60, 120: 60}  # IEEE C37.118.1's frame rates


@dataclass(frozen=True)
class Instability:
    cause: str
    measures: dict[str, float]
    swings: Floats | None = field(default=None, compare=False)
    """How far each angle channel moves against the others, in rad."""


def off_frequency(angles: Readings, islands: Ints, frequencies: Floats, share: float) -> Instability | None:
    """`frequencies` are the frames of those sensors, in Hz. `share` scales the limit."""
    intervals, offsets, nominal = np.diff(angles.times), np.empty(0), None
    if len(measured := (typical := medians(frequencies))[typical > 0]):
        nominal = 50 if np.median(measured) < 54 else 60
    if len(intervals) > 2 and (interval := np.median(intervals)) <= SLOWEST_FRAMES:
        turning = medians(wrap(np.diff(angles.values, axis=0))[intervals < 1.5 * interval]) / TURN * SECOND / interval
        offsets = np.array([medians(turning[islands == island]) for island in np.unique(islands[islands >= 0])])
        offsets, nominal = offsets[np.isfinite(offsets)], NOMINAL_BY_RATE.get(round(SECOND / interval), nominal)
        if len(measured) and len(offsets) and np.abs(offsets).max() > share * OFF_FREQUENCY:
            nominal = 50 if np.median(measured) - medians(turning) < 55 else 60
    if len(measured) and nominal and not (np.abs(offsets) > share * OFF_FREQUENCY).any():
        # Angles that are given against a reference don't turn at any frequency.
        nominal = 50 if np.median(measured) < 54 else 60
        offsets = np.array([np.median(measured) - nominal])
    if not len(offsets) or abs(offset := float(offsets[np.abs(offsets).argmax()])) <= share * OFF_FREQUENCY:
        return None
    measures = {"frequency_offset_hz": offset} | ({"frequency_hz": nominal + offset} if nominal else {})
    return Instability("frequency", measures)


def out_of_step(angles: Readings, islands: Ints) -> Instability | None:
    """Find channels that turn steadily against the others of their island."""
    intervals = np.diff(angles.times)
    if len(intervals) < 10 or np.median(intervals) > SLOWEST_FRAMES:
        return None
    turns = wrap(np.diff(angles.values, axis=0))[intervals < 1.5 * np.median(intervals)]
    speeds = np.zeros(len(islands))
    for island in np.unique(islands[islands >= 0]):
        own = turns[:, islands == island]
        speeds[islands == island] = np.nan_to_num(medians(own - medians(own.T)[:, None])) / np.median(intervals)
    slips = speeds * (angles.times[-1] - angles.times[0])
    if np.ptp(slips) < POLE_SLIP:
        return None
    return Instability(OUT_OF_STEP, {"slip_hz": float(np.ptp(speeds)) * SECOND / TURN}, np.abs(slips))


def oscillation(angles: Floats, rate: int, islands: Ints, share: float) -> Instability | None:
    """Find one mode that stands out of the spectrum of angles (samples, channels), and does not die away."""
    if len(angles) < LEAST_SECONDS * rate:
        return None
    # Speeds need no unwrapping, and weigh each mode by its amplitude in frequency.
    speeds = relative(np.diff(angles, axis=0), islands)
    speeds = np.nan_to_num(speeds - medians(speeds))
    if speeds.std(axis=0).max() * rate / TURN < share * LEAST_FREQUENCY_SWING / 2:
        return None
    size = 4 * len(speeds)
    hertz = np.fft.rfftfreq(size, 1 / rate)
    power = (np.abs(np.fft.rfft(speeds * np.hanning(len(speeds))[:, None], size, axis=0)) ** 2).sum(axis=1)
    power *= (MODES[0] <= hertz) & (hertz <= MODES[1])
    mode = float(hertz[power.argmax()])
    if not mode or power[np.abs(hertz - mode) <= 2 * rate / len(speeds)].sum() < NARROW * power.sum():
        return None
    turning = np.exp(-1j * TURN * mode * np.arange(len(speeds)) / rate)
    thirds = np.array_split(speeds * turning[:, None] / np.sin(np.pi * mode / rate), 3)
    amplitudes = np.array([np.abs(third.mean(axis=0)) for third in thirds])
    first, middle, last = amplitudes.max(axis=1)
    least = share * max(LEAST_SWING, LEAST_FREQUENCY_SWING / mode)
    if min(first, middle, last) < least or (share == 1 and last < SUSTAINED * max(first, middle)):
        return None
    measures = {"oscillation_hz": mode, "amplitude_deg": float(np.degrees(last))}
    return Instability("oscillation", measures, amplitudes[-1])

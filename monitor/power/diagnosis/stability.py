"""States in which a grid must not stay: far off its frequency, out of step, or swinging without end.

`share` scales a limit: it is 1 to raise a state, and `HYSTERESIS` to keep one that is open.
"""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.power.physics.ambient import medians
from monitor.power.physics.angles import TURN, relative, wrap

OUT_OF_STEP, OSCILLATION = "loss_of_synchronism", "oscillation"
HIGHEST_OF_50 = 53.0  # Hz: generators of a 50 Hz grid trip below this, so a higher one is a 60 Hz grid's
OFF_FREQUENCY = 0.5  # Hz from nominal: where the first load is shed on many grids
POLE_SLIP = np.radians(180)  # by which one part of an island turns against the rest within a few seconds
# An oscillation must pass both amplitudes: in angle, and in Hz, which is that in rad times the mode's frequency.
# Ambient swings reach the first, but only in slow modes.
LEAST_SWING, LEAST_FREQUENCY_SWING = np.radians(0.1), 0.002
MODES = (0.1, 4.0)  # Hz
NARROW = 0.5  # the share of the band's power that one mode holds
SUSTAINED = 0.6  # a mode dies away if the last third of the samples has less than this share of its amplitude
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


def measured_off_frequency(frequencies: Floats, share: float) -> Instability | None:
    """Take frames of frequency sensors, in Hz."""
    typical = medians(frequencies)
    if not len(typical := typical[typical > 0]):
        return None
    hertz = float(np.median(typical))
    nominal = 50 if hertz < HIGHEST_OF_50 else 60
    return _off(hertz - nominal, nominal, share)


def off_frequency(angles: Readings, islands: Ints, share: float) -> Instability | None:
    """Angles turn at the frequency's distance from nominal, unless they are given against a reference."""
    intervals = np.diff(angles.times)
    if len(intervals) < 3 or (interval := np.median(intervals)) > SLOWEST_FRAMES:
        return None
    turning = medians(wrap(np.diff(angles.values, axis=0))[intervals < 1.5 * interval]) / TURN * SECOND / interval
    offsets = [float(np.nan_to_num(medians(turning[islands == island]))) for island in np.unique(islands[islands >= 0])]
    return _off(max(offsets, key=abs, default=0.0), NOMINAL_BY_RATE.get(round(SECOND / interval)), share)


def _off(offset: float, nominal: int | None, share: float) -> Instability | None:
    measures = {"frequency_offset_hz": offset} | ({"frequency_hz": nominal + offset} if nominal else {})
    return Instability("frequency", measures) if abs(offset) > share * OFF_FREQUENCY else None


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
    # An upper bound on any mode's amplitude, which spares a calm grid the Fourier transform.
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
    return Instability(OSCILLATION, measures, amplitudes[-1])

"""One stream's measurements, turned into readings of the sensors that it feeds."""

from collections.abc import Sequence

import numpy as np

from monitor.c37118.channels import ANGLES, CURRENTS, Feed
from monitor.c37118.data import Measurements
from monitor.c37118.quality import objections
from monitor.core.arrays import Floats, Mask
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind

DEAD_SHARE = 0.1
"""Below this share of its usual magnitude a voltage is taken as switched off, and its angle as noise."""
USUAL_FRAMES = 300
"""The usual magnitude follows live values over so many frames: more slowly than a tripped line's voltage dies."""


class Sampler:
    def __init__(self, feeds: Sequence[Feed], clock_error: float) -> None:
        self.feeds = feeds
        self.sensors = [feed.row.sensor.name for feed in feeds]
        self._clock_error = clock_error
        self._phasors = np.array([feed.phasor for feed in feeds])
        self._pmus = np.array([feed.station.position for feed in feeds])
        self._turns = np.exp([1j * feed.row.offset for feed in feeds])
        self._scales = np.array([feed.row.sensor.scale * feed.row.base for feed in feeds])
        kinds = np.array([feed.row.sensor.kind for feed in feeds])
        self._angles, self._frequencies = np.isin(kinds, ANGLES), kinds == SensorKind.FREQUENCY
        self._currents = np.isin(kinds, CURRENTS)
        self._usual = np.zeros(len(feeds))

    @np.errstate(invalid="ignore")
    def read(self, measurements: Measurements) -> tuple[Readings, dict[str, list[str]]]:
        """Return readings in time order and the sensors' units, and the sensors withheld for each reason."""
        phasors = measurements.phasors()
        if not phasors.size:  # the stream has only frequencies
            phasors = np.zeros((len(phasors), 1), complex)
        phasors = phasors[:, self._phasors] * self._turns
        reasons = {reason: mask[:, self._pmus] for reason, mask in objections(measurements, self._clock_error).items()}
        flagged = np.logical_or.reduce(list(reasons.values()))
        live = self._live(np.where(flagged | ~np.isfinite(phasors), 0, np.abs(phasors)))
        # A current of zero is a valid reading, and a frequency does not depend on any one phasor.
        live = np.where(self._currents, ~flagged & np.isfinite(phasors), live)
        values = np.where(self._angles, np.angle(phasors), np.abs(phasors))
        if self._frequencies.any():
            values = np.where(self._frequencies, measurements.frequencies()[:, self._pmus], values)
            live = np.where(self._frequencies, ~flagged, live)
        readings = Readings(measurements.times, np.where(live, values / self._scales, np.nan))
        if len(readings) > 1:
            readings = readings[np.unique(readings.times, return_index=True)[1]]
        if live.all():
            return readings, {}
        return readings, self._withheld(reasons | {"the voltage is off or absent": ~live & ~flagged})

    def _withheld(self, reasons: dict[str, Mask]) -> dict[str, list[str]]:
        withheld = {reason: np.flatnonzero(mask.any(axis=0)) for reason, mask in reasons.items() if mask.any()}
        return {reason: [self.sensors[column] for column in columns] for reason, columns in withheld.items()}

    def _live(self, magnitudes: Floats) -> Mask:
        live = np.empty(magnitudes.shape, dtype=bool)
        for frame, row in enumerate(magnitudes):
            usual = np.where(self._usual > 0, self._usual, row)
            live[frame] = row > DEAD_SHARE * usual
            # The cap keeps one wild value from making all later ones look dead.
            self._usual = usual + live[frame] * (np.minimum(row, 2 * usual) - usual) / USUAL_FRAMES
        return live

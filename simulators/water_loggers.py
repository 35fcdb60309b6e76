"""What years in the field do to a water network's sensors: wrong zeros and gains, slow wander, spikes and dropouts."""

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, HOUR
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind, Site

# Deviations of a pressure logger, in m: its zero, its wander, noise beyond a good sensor's, and a spike.
ZERO_M = 0.3
WANDER_M = 0.02
NOISE_M = 0.02
SPIKE_M = 2.0
METER_GAIN = 0.01
# The wander is a sum of waves of these lengths, so that separate runs of one network join up.
WAVES = DAY * np.array([9, 16, 29, 53, 97])
# Each sensor has a spike, and loses a spell of this length, about this often.
SPIKE_EVERY = 100 * DAY
DROPOUT = 4 * HOUR
DROPOUT_EVERY = 50 * DAY


class Wear:
    def __init__(
        self, site: Site, roughness: float, step: float, fixed: np.random.Generator, random: np.random.Generator
    ) -> None:
        kinds, count = np.array([sensor.kind for sensor in site.sensors]), len(site.sensors)
        self._loggers, self._roughness, self._step = roughness * (kinds == SensorKind.PRESSURE), roughness, step
        self._zeros = ZERO_M * fixed.standard_normal(count)
        self._gains = 1 + roughness * METER_GAIN * (kinds == SensorKind.FLOW) * fixed.standard_normal(count)
        self._phases = fixed.uniform(0, 2 * np.pi, (len(WAVES), count))
        self._dropouts, self._random = fixed.random((int(DROPOUT_EVERY / DROPOUT) * 7 + 1, count)), random

    def spoil(self, true: Readings) -> Floats:
        random, shape = self._random, true.values.shape
        angles = 2 * np.pi * true.times[:, None] / WAVES
        wander = np.sin(angles) @ np.cos(self._phases) + np.cos(angles) @ np.sin(self._phases)
        spikes = SPIKE_M * (random.random(shape) < self._step / SPIKE_EVERY)
        errors = (
            self._zeros
            + WANDER_M * np.sqrt(2 / len(WAVES)) * wander
            + (NOISE_M + spikes) * random.standard_normal(shape)
        )
        lost = self._dropouts[true.times // DROPOUT % len(self._dropouts)] < self._roughness * DROPOUT / DROPOUT_EVERY
        return np.where(lost, np.nan, true.values * self._gains + self._loggers * errors)

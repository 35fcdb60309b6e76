"""The covariance of the twin's residuals at any operating point, as a sum of causes whose variances are learned.

The causes are random demand at each node (in proportion to its demand, and to the root of it) and in each zone, and
error in the pipes' head losses; then, each of rank one, the common scale of demand, the head of each store, the
setting of each device, and each channel's own noise.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import HOUR, Micros
from monitor.water.instruments import Instruments

# Standard deviations before anything is learned. Those without a unit are relative.
NODE_DEMAND = 0.2
ZONE_DEMAND = 0.02
HEAD_LOSS = 0.02
COMMON_DEMAND = 0.05
LEVEL_M = 0.01
DEVICE_SETTING = 0.003
PRESSURE_M = 0.02
FLOW_SHARE = 0.003  # of the network's demand
# Two levels an hour apart miss what a tank did in between. A tenth of this share of the demand is never learned away.
BALANCE_SHARE = 0.2
# No variance is learned below this share of its first value, so that exact readings don't outrun the twin.
LEAST_SHARE = 0.01
# The first values count as this many samples.
PRIOR_SAMPLES = 2.0
LEARNING_ROUNDS = 8

BROAD_CAUSES = 4
PIPES = 3
"""The place of the pipes' head losses among the variances."""


@dataclass(frozen=True)
class Causes:
    """The covariance that one unit of each variance gives at one operating point."""

    broad: Floats
    """(BROAD_CAUSES, channels, channels)"""
    narrow: Floats
    """(channels, others): each column times itself."""

    def covariance(self, variances: Floats) -> Floats:
        broad = np.einsum("k,kij->ij", variances[:BROAD_CAUSES], self.broad)
        return np.asarray(broad + (self.narrow * variances[BROAD_CAUSES:]) @ self.narrow.T)


@dataclass(frozen=True)
class Scatter:
    """Residuals about their mean, at one operating point and with the same sensors missing."""

    causes: Causes
    unknown: Floats
    """(channels, missing): what the missing sensors leave open."""
    deviations: Floats
    samples: float
    """The degrees of freedom among the `deviations`."""


def first_variances(instruments: Instruments, slot: Micros, swings: Floats) -> Floats:
    """`swings` tell how far schedules move the links' settings."""
    tanks = [instruments.stores[store].volumes for store in instruments.balanced]
    areas = np.array([np.ptp(volumes) / np.ptp(levels) for levels, volumes in tanks])
    flow = FLOW_SHARE * instruments.usual_demand
    deviations = np.r_[
        [NODE_DEMAND, NODE_DEMAND, ZONE_DEMAND, HEAD_LOSS, COMMON_DEMAND],
        np.full(len(instruments.stores), LEVEL_M),
        np.hypot(DEVICE_SETTING, swings[instruments.devices]),
        np.full(len(instruments.head_nodes), PRESSURE_M),
        np.full(len(instruments.flow_links), flow),
        np.hypot(areas * LEVEL_M * HOUR / slot, BALANCE_SHARE * instruments.usual_demand * min(slot / HOUR, 1)),
    ]
    return np.asarray(deviations**2)


def learn_variances(scatters: list[Scatter], first: Floats, start: Floats) -> Floats:
    """Climb the likelihood: each variance is multiplied by the ratio of the spread seen along it to that expected."""
    variances = start
    for _ in range(LEARNING_ROUNDS if scatters else 0):
        seen, expected = np.zeros((2, len(first)))
        for scatter in scatters:
            causes = scatter.causes
            precision = np.linalg.inv(causes.covariance(variances) + scatter.unknown @ scatter.unknown.T)
            scores = scatter.deviations @ precision
            for total, form in ((seen, scores.T @ scores), (expected, scatter.samples * precision)):
                total[:BROAD_CAUSES] += causes.broad.reshape(BROAD_CAUSES, -1) @ form.ravel()
                total[BROAD_CAUSES:] += (causes.narrow * (form @ causes.narrow)).sum(axis=0)
        # The prior only holds a variance up as far as the samples say little about it.
        weight = PRIOR_SAMPLES / np.maximum(first, variances)
        variances = np.maximum((variances * seen + first * weight) / (expected + weight), LEAST_SHARE * first)
    return variances

"""The covariance of the twin's residuals at any operating point, as a sum of causes whose variances are learned.

The causes are random demand at each node (in proportion to its demand, and to the root of it) and in each patch, and
error in the pipes' head losses; then, each of rank one, the common scale of demand, the head of each store, the
setting of each device, each flow meter's noise in proportion to its flow, and each channel's own noise.
Districts whose demand moves as one add a few *demand modes*, which are learned as mixtures of patches.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import HOUR, Micros
from monitor.core.telemetry.readings import Readings
from monitor.water.twin.instruments import Instruments

# Standard deviations before anything is learned. Those without a unit are relative.
NODE_DEMAND = 0.2
PATCH_DEMAND = 0.02
HEAD_LOSS = 0.02
COMMON_DEMAND = 0.05
LEVEL_M = 0.01
DEVICE_SETTING = 0.003
PRESSURE_M = 0.02
METER_SHARE = 0.005
FLOW_SHARE = 0.003  # of the network's demand
# Two levels an hour apart miss what a tank did in between. A tenth of this share of the demand is never learned away.
BALANCE_SHARE = 0.05
# No variance is learned below this share of its first value, so that exact readings don't outrun the twin.
LEAST_SHARE = 0.01
# Pressures are rounded to this many m at most, which is 1 psi.
COARSEST_STEP_M = 0.71
# The first values count as this many samples.
PRIOR_SAMPLES = 2.0
PRIOR_MODE_SAMPLES = 20.0
LEARNING_ROUNDS = 8
# Before anything is learned, demand moves by this share, together over this share of the network's width.
DISTRICT_DEMAND = 0.1
DISTRICT_WIDTH = 0.25
MOST_DEMAND_MODES = 10

BROAD_CAUSES = 4
PIPES = 3
"""The place of the pipes' head losses among the variances."""


@dataclass(frozen=True)
class NoiseSources:
    """The covariance that one unit of each variance gives at one operating point."""

    broad: Floats
    """(BROAD_CAUSES, channels, channels)"""
    narrow: Floats
    """(channels, others): each column times itself."""
    patches: Floats
    """(channels, patches): the answer to each patch's mean demand."""

    def covariance(self, variances: Floats) -> Floats:
        broad = np.einsum("k,kij->ij", variances[:BROAD_CAUSES], self.broad)
        return np.asarray(broad + (self.narrow * variances[BROAD_CAUSES:]) @ self.narrow.T)


@dataclass(frozen=True)
class Scatter:
    """Residuals about their mean, at one operating point and with the same sensors missing."""

    causes: NoiseSources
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
        [NODE_DEMAND, NODE_DEMAND, PATCH_DEMAND, HEAD_LOSS, COMMON_DEMAND],
        np.full(len(instruments.stores), LEVEL_M),
        np.hypot(DEVICE_SETTING, swings[instruments.devices]),
        np.full(len(instruments.flow_links), METER_SHARE),
        np.full(len(instruments.head_nodes), PRESSURE_M),
        np.full(len(instruments.flow_links), flow),
        np.hypot(areas * LEVEL_M * HOUR / slot, BALANCE_SHARE * instruments.usual_demand * min(slot / HOUR, 1)),
    ]
    return np.asarray(deviations**2)


def with_rounding(variances: Floats, instruments: Instruments, history: Readings) -> Floats:
    """Raise each pressure sensor's own noise to what its rounding gives, as the steps in a history show it.

    A pressure that hardly moves, as behind a reducing valve, looks exact until it crosses to the next step. The
    difference between two rounded values has the variance step² / 6.
    """
    least, sensors = np.zeros(len(variances)), instruments.channel_sensors[: len(instruments.head_nodes)]
    for place, sensor in enumerate(sensors.tolist(), len(variances) - instruments.channels):
        steps = np.diff(np.unique(history.values[:, sensor]))
        if len(steps := steps[steps > 1e-6]):
            least[place] = min(steps.min(), COARSEST_STEP_M) ** 2 / 6
    return np.maximum(variances, least)


def first_loadings(instruments: Instruments) -> Floats:
    """Return L (patches, modes), where L·Lᵀ is the covariance of the patches' demands as shares of their means."""
    metres = instruments.patches[1]
    width = DISTRICT_WIDTH * max(metres[np.isfinite(metres)].max(), 1.0)
    strengths, axes = np.linalg.eigh(DISTRICT_DEMAND**2 * np.exp(-metres / width))
    return np.asarray(axes * np.sqrt(np.maximum(strengths, 1e-3 * DISTRICT_DEMAND**2)))[:, ::-1]


def learn_noise(scatters: list[Scatter], first: Floats, variances: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    """Climb the likelihood: each variance is multiplied by the ratio of the spread seen along it to that expected.

    With C = Σ vₖ·Cₖ and n deviations d, that is vₖ ← vₖ · Σ dᵀC⁻¹CₖC⁻¹d / (n·trace(C⁻¹Cₖ)), pulled towards `first`.
    The loadings follow the same rule as matrices, and are returned with the modes that show most first.
    """
    for _ in range(LEARNING_ROUNDS if scatters else 0):
        seen, expected = np.zeros((2, len(first)))
        modes_seen, modes_expected = np.zeros((2, loadings.shape[1], loadings.shape[1]))
        for scatter in scatters:
            causes, modes = scatter.causes, scatter.causes.patches @ loadings
            covariance = causes.covariance(variances) + modes @ modes.T + scatter.unknown @ scatter.unknown.T
            precision = np.linalg.inv(covariance)
            scores = scatter.deviations @ precision
            for total, of_modes, form in (
                (seen, modes_seen, scores.T @ scores),
                (expected, modes_expected, scatter.samples * precision),
            ):
                total[:BROAD_CAUSES] += causes.broad.reshape(BROAD_CAUSES, -1) @ form.ravel()
                total[BROAD_CAUSES:] += (causes.narrow * (form @ causes.narrow)).sum(axis=0)
                of_modes += modes.T @ form @ modes
        # The prior only holds a variance up as far as the samples say little about it.
        weight = PRIOR_SAMPLES / np.maximum(first, variances)
        variances = np.maximum((variances * seen + first * weight) / (expected + weight), LEAST_SHARE * first)
        counts, axes = np.linalg.eigh(modes_expected)
        axes, roots = axes[:, ::-1], np.sqrt(counts[::-1] + PRIOR_MODE_SAMPLES)
        seen_along = axes.T @ modes_seen @ axes + PRIOR_MODE_SAMPLES * np.eye(len(axes))
        ratios, turned = np.linalg.eigh(seen_along / np.outer(roots, roots))
        loadings = loadings @ axes @ (turned * np.sqrt(ratios) @ turned.T)
    return variances, loadings

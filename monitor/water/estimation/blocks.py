"""The residuals of a few hours, pooled into one whitened vector."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import Micros
from monitor.core.covariance import whitener
from monitor.water.calibration.fitting import Calibration
from monitor.water.calibration.survey import mean_pushes
from monitor.water.estimation.effects import Assumption, Effects
from monitor.water.hydraulics.clock import DAY_S
from monitor.water.twin import noise
from monitor.water.twin.cache import grouped
from monitor.water.twin.comparison import Residuals
from monitor.water.twin.linearisation import Linearisation
from monitor.water.twin.missing import Gaps
from monitor.water.twin.precision import single

# A day has this many blocks, of which the first is the night.
PARTS = 6
BLOCK_S = DAY_S // PARTS
# A slot's misfit is its χ² per channel about the block's median. Above this, its weight is OUTLYING / misfit.
OUTLYING = 2.5
# Above this χ² the weight falls with its square, so that senseless readings teach nothing.
SENSELESS = 25.0
# The Kalman filter follows demand, so this share of its variance is taken out of a block's noise.
FOLLOWED = 0.95
# The leaks that the twin holds, and each faulty sensor's error, are off by this share of their size in each block.
HELD_SIZE_ERROR = 0.1
# The leaks' signature is off in shape too. Large leaks change each other's signatures, so this share grows by
# HELD_BENDING · leak flow / demand.
HELD_SHAPE_ERROR = 0.02
HELD_BENDING = 0.12


@dataclass(frozen=True)
class Block:
    """values = design · (effects, errors of the model, scale of demand, demand modes) + white noise."""

    start: Micros
    end: Micros
    part: int
    """Of the day."""
    values: Floats
    design: Floats
    weight: float
    """1 if its slots agree with each other, and towards 0 as they don't."""
    weakening: float = 1.0
    """The factor by which its noise variance has been raised since, because it fits badly."""

    def weakened(self, weakening: float) -> "Block":
        root = float(self.weakening / weakening) ** 0.5
        return replace(self, values=self.values * root, design=single(self.design * root), weakening=float(weakening))


class Pooling:
    def __init__(self, effects: Effects, calibration: Calibration) -> None:
        self._effects, self._calibration = effects, calibration
        self._designs: WeakKeyDictionary[Linearisation, tuple[Floats, Floats, Floats]] = WeakKeyDictionary()

    def pool(
        self, residuals: Residuals, linearisations: list[Linearisation], held: Assumption, noise_factor: float
    ) -> Block:
        """Sum the slots' whitened residuals with their weights, and whiten the sum.

        The effects that the twin `held` are added back, so that any of them can be undone.
        """
        effects, channels, assumed = self._effects, residuals.white.shape[1], held.effects
        groups = [
            (linearisations[number], rows, Gaps(linearisations[number], residuals.missing[rows]))
            for number, rows in grouped(residuals.linearisations)
        ]
        seen = np.stack([residuals.white, residuals.per_scale], axis=1)
        for _, rows, gaps in groups:
            seen[rows] = gaps.seen(seen[rows])
        misfits = ((seen[:, 0] - np.median(seen[:, 0], axis=0)) ** 2).mean(axis=1)
        weights = OUTLYING / np.maximum(misfits, OUTLYING) * SENSELESS / np.maximum(misfits, SENSELESS)

        sums: list[list[Floats]] = []
        for linear, rows, gaps in groups:
            to_effects, to_push, demand_noise = self._design(linear)
            to_effects[:, effects.gains] = linear.whitener @ linear.to_gain(residuals.flows[rows].mean(axis=0))
            to_errors = to_push * mean_pushes(residuals, rows, weights) @ self._calibration.error_directions
            shares = gaps.shares(weights[rows])
            sums.append([shares, shares @ np.hstack([to_effects, to_errors, demand_noise])])
        shares, design = (sum(terms[1:], terms[0]) for terms in zip(*sums, strict=True))
        scale = -1 - linear.white_modes.shape[1]
        demand = design[:, scale:]
        covariance = shares - FOLLOWED / weights.sum() * demand @ demand.T
        whitening = whitener(covariance + 1e-4 * weights.sum() * np.eye(channels)) / noise_factor
        values, design[:, scale] = np.tensordot(weights, seen, 1)
        values += design[:, : effects.size] @ assumed
        losses = whitening @ design[:, effects.field] @ assumed[effects.field]
        gauges = slice(effects.offsets.start, effects.gains.stop)
        if (faults := np.column_stack([losses, whitening @ design[:, gauges] * assumed[gauges]])).any():
            errors = HELD_SIZE_ERROR**2 * faults @ faults.T
            share = np.abs(held.departure.losses).sum() / effects.instruments.usual_demand
            shape = HELD_SHAPE_ERROR + HELD_BENDING * min(share, 1)
            whitening = whitener(errors + (1 + shape**2 * np.mean(losses**2)) * np.eye(channels)) @ whitening

        half = self._calibration.slot // 2
        start, end = int(residuals.times[0]) - half, int(residuals.times[-1]) + half
        part = int(residuals.seconds[len(residuals) // 2]) // BLOCK_S % PARTS
        return Block(start, end, part, whitening @ values, single(whitening @ design), float(weights.mean()))

    def _design(self, linear: Linearisation) -> tuple[Floats, Floats, Floats]:
        """Return the whitened answers to the effects, to pushes, and to one deviation of the noise of demand."""
        if linear not in self._designs:
            instruments = linear.instruments
            gains = np.zeros((instruments.channels, len(instruments.flow_links)))
            field, settings = linear.to_loss() @ self._effects.basis.lift, linear.to_error()[:, instruments.devices]
            scale = linear.causes.narrow[:, 0] * np.sqrt(linear.baseline.variances[noise.BROAD_CAUSES])
            self._designs[linear] = (
                linear.whitener @ np.hstack([field, linear.to_offset, gains, settings]),
                single(linear.whitener) @ linear.to_push,
                np.column_stack([linear.whitener @ scale, linear.white_modes]),
            )
        return self._designs[linear]

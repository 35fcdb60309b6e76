"""All that is ordinary, as a linear state-space model: errors of the model, sensors' wander, and demand.

    x_b = diag(decay) x_(b-1) + w_b,    values_b = Z_b x_b + ε_b

The state holds the effects as they were before any fault, the model's errors, each head gauge's wander, and for the
scale of demand and each demand mode a swing within one block and swings that last hours, days and weeks. Those come
in pairs, one for the daytime alone, because the night says least about demand and most about leaks.
"""

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, SECOND, Micros
from monitor.water.calibration.fitting import Calibration
from monitor.water.calibration.priors import Priors
from monitor.water.estimation.blocks import BLOCK_S, PARTS, Block
from monitor.water.estimation.effects import Effects

WANDER_DAYS = 10.0
SWING_DAYS = (0.4, 2.5, 20.0)
DAYTIME = np.array([0.0, 0.6, 1.0, 1.0, 1.0, 1.0])
"""How much of a daytime swing each part of the day has."""

# The places of the variances that are learned.
NOISE, WANDER, OFFSET_WALK, NODE_WALK, LOSS_WALK, SCALE, MODES = 0, 1, 2, 3, 4, 5, 5 + PARTS + 2 * len(SWING_DAYS)
# Their roots before anything is learned: the blocks' own noise, wander in m, and the walks in a day of an offset (as a
# share of its prior), of each node's demand and of the background losses (as shares of demand).
_FIRST = (1.0, 0.015, 0.002, 0.005, 0.001)
# Then the swings, in deviations of a demand mode: for each part of the day, by day, and round the clock.
_FIRST_SWINGS = np.r_[np.full(PARTS, 0.3), 0.3, 0.3, 0.3, 0.15, 0.15, 0.15]
# One such deviation of the scale of demand.
SCALE_UNIT = 0.1
FIRST_VARIANCES = np.r_[_FIRST, SCALE_UNIT * _FIRST_SWINGS, _FIRST_SWINGS] ** 2
# The first values count as this many samples.
PRIOR_SAMPLES = 2.0
# No block is less noisy than this share of what its slots let one expect.
LEAST_NOISE = 0.7


class Ordinary:
    def __init__(self, effects: Effects, calibration: Calibration) -> None:
        instruments, self.effects = effects.instruments, effects
        self._static = static = effects.size + calibration.error_directions.shape[1]
        heads = np.r_[: len(instruments.head_nodes), instruments.metered + instruments.balanced]
        self._wandering = effects.offsets.start + heads
        self._modes = modes = 1 + calibration.baseline.loadings.shape[1]
        swings = np.array([1e-6, *SWING_DAYS, *SWING_DAYS]).repeat(modes)
        self._lifetimes = np.r_[np.full(static, np.inf), np.full(len(heads), WANDER_DAYS), swings]
        self.size = len(self._lifetimes)
        self._moving = slice(static, None)
        # For each part of the day, which variance each moving state has.
        first = np.r_[SCALE, np.full(modes - 1, MODES)]
        lasting = (PARTS + np.arange(2 * len(SWING_DAYS))[:, None] + first).ravel()
        self._places = [np.r_[np.full(len(heads), WANDER), first + part, lasting] for part in range(PARTS)]

        priors, nodes = Priors(instruments), effects.basis.nodes
        demands = instruments.patch_demands.sum(axis=0)
        self._by_node = (nodes * demands) @ (nodes * demands).T
        self._background = nodes[:, : instruments.network.junctions].mean(axis=1) * instruments.usual_demand
        self._offset_variances = priors.spreads[priors.offsets] ** 2
        self._settings = priors.spreads[instruments.devices] ** 2
        self._gains, self._losses = priors.spreads[priors.gains] ** 2, priors.spreads[priors.losses] ** 2

    def first_covariance(self, variances: Floats) -> Floats:
        """The calibration's own priors, since it has seen the same readings."""
        effects, nodes = self.effects, self.effects.basis.nodes
        diagonal = np.ones(self.size)
        diagonal[effects.field.stop : effects.size] = np.r_[self._offset_variances, self._gains, self._settings]
        diagonal[self._moving] = variances[self._places[0]]
        covariance = np.diag(diagonal)
        shared = 0.1**2 * (self._by_node + np.outer(self._background, self._background))
        covariance[effects.field, effects.field] = (nodes * self._losses) @ nodes.T + shared
        return covariance

    def decay(self, elapsed: Micros) -> Floats:
        return np.asarray(np.exp(-elapsed / DAY / self._lifetimes))

    def predict(self, covariance: Floats, elapsed: Micros, part: int, variances: Floats) -> Floats:
        """P ← Φ P Φᵀ + Q"""
        decay, days, effects = self.decay(elapsed), elapsed / DAY, self.effects
        covariance = covariance * decay
        covariance *= decay[:, None]
        diagonal = covariance.reshape(-1)[:: self.size + 1]
        diagonal[self._moving] += (1 - decay[self._moving] ** 2) * variances[self._places[part]]
        diagonal[effects.offsets] += days * variances[OFFSET_WALK] * self._offset_variances
        walk = variances[NODE_WALK] * self._by_node + variances[LOSS_WALK] * np.outer(*[self._background] * 2)
        covariance[effects.field, effects.field] += days * walk
        return covariance

    def observation(self, block: Block) -> Floats:
        """Z"""
        design = block.design.astype(float)
        demand = design[:, self._static :]
        daytime = [DAYTIME[block.part] * demand] * len(SWING_DAYS)
        # Over less than the usual time, demand averages out less.
        brief = demand * np.sqrt(max(BLOCK_S * SECOND / (block.end - block.start), 1))
        return np.hstack(
            [design[:, : self._static], design[:, self._wandering], brief, *daytime, *[demand] * len(daytime)]
        )

    def spreads(self, scores: Floats, elapsed: Micros, part: int) -> Floats:
        """Return rᵀ (∂Q/∂variance) r, as (variances, columns), for the smoother's scores r (states, columns)."""
        effects, days, squares = self.effects, elapsed / DAY, scores**2
        spreads = np.zeros((len(FIRST_VARIANCES), scores.shape[1]))
        fresh = 1 - self.decay(elapsed)[self._moving, None] ** 2
        np.add.at(spreads, self._places[part], fresh * squares[self._moving])
        spreads[OFFSET_WALK] = days * self._offset_variances @ squares[effects.offsets]
        spreads[NODE_WALK] = days * (scores[effects.field] * (self._by_node @ scores[effects.field])).sum(axis=0)
        spreads[LOSS_WALK] = days * (self._background @ scores[effects.field]) ** 2
        return spreads


def relearned(variances: Floats, seen: Floats, samples: Floats) -> Floats:
    """MacKay's update: the sum of the squares that were `seen`, over the number of `samples` that they are worth."""
    weight = PRIOR_SAMPLES * variances / np.maximum(FIRST_VARIANCES, variances)
    variances = (seen + weight * FIRST_VARIANCES) / (samples + weight)
    variances[NOISE] = max(variances[NOISE], LEAST_NOISE)
    return np.asarray(variances)

"""One pass of the twin over a history, reduced to what calibration needs."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY
from monitor.water.twin.cache import LinearisationCache, OperatingPoints, grouped
from monitor.water.twin.comparison import Recent, Residuals, Twin
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import UNKNOWN_SENSOR, Amendment, Baseline, Linearisation
from monitor.water.twin.missing import Gaps
from monitor.water.twin.noise import Scatter
from monitor.water.twin.operating_point import ROOMY_CACHE
from monitor.water.twin.precision import single
from monitor.water.twin.profile import TIERS, DemandProfile, hour_of
from monitor.water.twin.slots import Slots

# Slots are pooled by their level of demand and by mode into about this many rows, which sets the cost of a step.
MOST_ROWS = 900
MOST_MODES = 4
# Some errors never average out, so a pool counts as no more than this many slots.
MOST_WEIGHT = 400
# A level's change gives the mean inflow between two readings, which misses that at the reading alike on every day.
MOST_TANK_WEIGHT = 5
# Noise is measured about the mean of each span of this length, so that a leak in the history does not count as noise.
NOISE_SPAN = 3 * DAY
# Noise is learned at the busiest operating points: this number over channels³, which is what each costs.
NOISE_EFFORT = 1e7
# A slot whose χ² is more than this many times the median's is an outlier.
OUTLYING = 4.0
# The bases are made from the busiest operating points: this number over that of the channels.
BUSIEST_ROWS = 1200

SwitchStates = frozenset[bytes]
"""Combinations of open and closed switches, each as the bytes of that part of a mode."""


@dataclass(frozen=True)
class Survey:
    """Slots of like demand and mode form a *pool*. Its whitened mean gives one row for each channel."""

    residuals: Floats
    """(rows,)"""
    sensitivities: Floats
    """(rows, errors), with the errors laid out as in `Priors`."""
    per_demand: Floats
    """(pools, 1 + demand modes, channels): the rows' answer to the scale of demand, and to each mode."""
    scatters: list[Scatter]
    times: Ints
    """Of the slots that EPANET solved."""
    scales: Floats
    amounts: Floats
    """As fitted to each slot: the scale of demand (slots,), and the amounts of the demand modes (slots, modes)."""
    misses: Floats
    """(slots, channels): measured less modelled, in the channels' units; NaN where missing."""
    explained: float
    """How many slots were solved and are no outliers."""
    lag_correction: float
    """The least-squares change of the lag that `Balance` takes."""
    shape_evidence: Floats
    """(24, patterns, patterns + 1): the normal equations for the patterns' errors at each hour, for `reshaped`."""
    pressures: Floats
    """(nodes,): the means, in m."""
    points: OperatingPoints
    """Those that served most, the busiest first."""
    switch_states: SwitchStates | None
    """Those that the slots were in, if the network is so large that later surveys should try no others."""

    @property
    def misfit(self) -> float:
        """The χ² a row that is left when each pool may have a demand of its own."""
        pools, demands = self.residuals.reshape(len(self.per_demand), -1, 1), self.per_demand
        return float(np.mean(pools * np.linalg.solve(np.eye(pools.shape[1]) + demands.mT @ demands, pools)))


def survey(
    instruments: Instruments,
    baseline: Baseline,
    profile: DemandProfile,
    modes: Mask,
    lag: float,
    slots: Slots,
    switch_states: SwitchStates | None = None,
) -> Survey | None:
    """Return nothing if EPANET solves none of the slots."""
    cache = _LimitedCache(instruments, baseline, switch_states)
    twin, pools = Twin(cache, profile, modes, lag), _Pools(instruments, profile)
    for residuals in twin.compare_all(slots, Amendment.none(instruments), Recent.starting(instruments, modes[0])):
        pools.add(residuals, cache.linearisations)
    return pools.finish(large=cache.capacity < ROOMY_CACHE)


class _LimitedCache(LinearisationCache):
    """Has no solution for other states of the switches than those given. Trying them takes most of a large fit."""

    def __init__(self, instruments: Instruments, baseline: Baseline, states: SwitchStates | None) -> None:
        super().__init__(instruments, baseline, OperatingPoints())
        self._states = states

    def find(self, inputs: Floats, modes: Mask, slack: float = 1.0) -> Ints:
        if self._states is None:
            return super().find(inputs, modes, slack)
        switches, found = modes[:, : len(self.instruments.hydraulics.switches)], np.full(len(inputs), -1)
        rows = [row for row, state in enumerate(switches) if state.tobytes() in self._states]
        found[rows] = super().find(inputs[rows], modes[rows], slack)
        return found


def mean_pushes(residuals: Residuals, rows: Ints, weights: Floats) -> Floats:
    """Return (links,): the push of each link's error, in m³/h, as a weighted mean over some slots.

    An error shows in proportion to the link's head loss in those slots, which may be far from the linearisation's.
    """
    return np.asarray((weights[rows] / weights[rows].sum()).astype(np.float32) @ residuals.error_pushes[rows])


def _outlier_weights(deviations: Floats) -> Floats:
    """Weigh whitened slots (slots, channels): 1 up to a limit on their χ², and (limit / χ²)² beyond."""
    sizes = (deviations**2).sum(axis=1)
    limit = OUTLYING * max(float(np.median(sizes)), deviations.shape[1])
    return np.asarray((limit / np.maximum(sizes, limit)) ** 2)


def _pool_whitener(covariance: Floats, most_weights: Floats) -> Floats:
    """Whiten a sum of slots that also share one error, so that n of them count as n / (1 + n / most_weights)."""
    variances, axes = np.linalg.eigh(covariance + covariance / most_weights @ covariance)
    return np.asarray(axes / np.sqrt(np.maximum(variances, 1e-3)) @ axes.T)  # a channel may be missing in all of them


class _Pools:
    """The running sums from which a `Survey` is made."""

    def __init__(self, instruments: Instruments, profile: DemandProfile) -> None:
        self._instruments, self._profile = instruments, profile
        self._modes: dict[bytes, int] = {}
        self._sums: dict[int, list[Floats]] = {}
        self._scatters: list[Scatter] = []
        self._slots: list[tuple[Ints, Floats, Floats, Floats]] = []
        self._lag_sums, self._explained = np.zeros(2), 0.0
        self._heads = np.zeros(len(instruments.network.node_ids))
        self._points = OperatingPoints()
        self._shape_evidence = np.zeros((24, instruments.patterns, instruments.patterns + 1))

    def add(self, residuals: Residuals, linearisations: list[Linearisation]) -> None:
        if not len(residuals):
            return
        instruments, channels = self._instruments, self._instruments.channels
        seconds = residuals.seconds
        groups = [(linearisations[number], rows) for number, rows in grouped(residuals.linearisations)]
        pools = self._profile.tiers(instruments.network, seconds)
        surprises = residuals.scales - self._profile.scales[hour_of(seconds)]
        deviations, misses = residuals.white.copy(), residuals.white - residuals.per_scale * surprises[:, None]
        for linear, rows in groups:
            mode = self._modes.setdefault(linear.mode.tobytes(), len(self._modes))
            pools[rows] += TIERS * (mode % int(np.clip(MOST_ROWS // (TIERS * channels), 1, MOST_MODES)))
            misses[rows] = solve_triangular(linear.whitener, misses[rows].T, lower=True).T
            deviations[rows] = Gaps(linear, residuals.missing[rows]).seen(deviations[rows, None])[:, 0]
        misses[residuals.missing[:, :channels] > 0] = np.nan
        self._slots.append((residuals.times, residuals.scales, residuals.amounts, misses))

        freedom, spans = np.zeros(len(deviations)), residuals.times // NOISE_SPAN - residuals.times[0] // NOISE_SPAN
        for _, rows in grouped(pools + TIERS * MOST_MODES * spans):
            deviations[rows] -= np.average(deviations[rows], axis=0, weights=_outlier_weights(deviations[rows]))
            freedom[rows] = 1 - 1 / len(rows)
        weights = _outlier_weights(deviations)
        self._explained += float(weights.sum())
        for linear, rows in groups:
            raw = solve_triangular(linear.whitener, deviations[rows].T, lower=True).T * np.sqrt(weights[rows, None])
            self._add_scatters(linear, raw, residuals.missing[rows], freedom[rows])
            self._add_lag(raw, residuals[rows])
            self._add_sums(linear, residuals[rows], pools[rows], weights[rows])
            self._add_shapes(linear, residuals[rows], weights[rows])
            self._heads += len(rows) * linear.solution.heads
            self._points.add(linear.inputs, linear.mode, len(rows))

    def finish(self, *, large: bool) -> Survey | None:
        if not self._sums:
            return None
        residuals, sensitivities, per_demand = [], [], []
        most_weights = np.full(self._instruments.channels, MOST_WEIGHT)
        most_weights[self._instruments.metered :] = MOST_TANK_WEIGHT
        while self._sums:
            shares, vectors, matrix = self._sums.pop(min(self._sums))
            whitener = _pool_whitener(shares, most_weights)
            residuals.append(whitener @ vectors[0])
            per_demand.append(vectors[1:] @ whitener.T)
            sensitivities.append(whitener.astype(np.float32) @ matrix)
        scatters = sorted(self._scatters, key=lambda scatter: -scatter.samples)
        times, scales, amounts, misses = (np.concatenate(part) for part in zip(*self._slots, strict=True))
        switches = len(self._instruments.hydraulics.switches)
        return Survey(
            np.concatenate(residuals),
            np.vstack(sensitivities),
            np.array(per_demand),
            scatters[: max(int(NOISE_EFFORT / self._instruments.channels**3), 12)],
            times,
            scales,
            amounts,
            misses,
            self._explained,
            float(-self._lag_sums[0] / (self._lag_sums[1] + 1)),
            self._shape_evidence,
            self._heads / len(times) - self._instruments.leak_elevations,
            self._points.busiest(max(BUSIEST_ROWS // self._instruments.channels, 1)),
            frozenset(mode[:switches] for mode in self._modes) if large else None,
        )

    def _add_sums(self, linear: Linearisation, residuals: Residuals, pools: Ints, weights: Floats) -> None:
        """Add to each pool: the covariance of its sum, its summed residuals and demands, and their sensitivities."""
        gains = linear.to_gain(residuals.flows.mean(axis=0))
        parts = [linear.to_error(), linear.to_demand_factor(), linear.to_loss(), linear.to_offset, gains]
        matrix = np.hstack(parts, dtype=np.float32)
        vectors = np.stack([residuals.white, residuals.per_scale], axis=1)
        for pool, rows in grouped(pools):
            gaps = Gaps(linear, residuals.missing[rows])
            seen, shares = gaps.seen(vectors[rows]), gaps.shares(weights[rows])
            matrix[:, : linear.to_push.shape[1]] = linear.to_push * mean_pushes(residuals, rows, weights)
            terms: list[Floats] = [
                shares,
                np.vstack([np.tensordot(weights[rows], seen, 1), linear.white_modes.T @ shares]),
                single(single(shares @ linear.whitener) @ matrix),
            ]
            if pool in self._sums:
                terms = [total + term for total, term in zip(self._sums[pool], terms, strict=True)]
            self._sums[pool] = terms

    def _add_shapes(self, linear: Linearisation, residuals: Residuals, weights: Floats) -> None:
        patterns = linear.outputs_per_input[: self._instruments.patterns] @ linear.whitener.T
        columns = np.broadcast_to(patterns, (len(residuals), *patterns.shape))
        columns = np.concatenate([columns, residuals.white[:, None], residuals.per_scale[:, None]], axis=1)
        products = columns @ Gaps(linear, residuals.missing).seen(columns).mT
        # The scale of demand is fitted to each slot, so its direction is projected out.
        products -= products[:, :, -1:] * products[:, -1:] / (products[:, -1:, -1:] + 1e-9)
        np.add.at(self._shape_evidence, hour_of(residuals.seconds) % 24, weights[:, None, None] * products[:, :-2, :-1])

    def _add_scatters(self, linear: Linearisation, deviations: Floats, missing: Floats, freedom: Floats) -> None:
        # A channel counts as missing once its doubt is half its own noise, since it then says little of that noise.
        patterns, pattern_of = np.unique(missing > 0.5 / UNKNOWN_SENSOR, axis=0, return_inverse=True)
        for pattern, rows in grouped(pattern_of):
            unknown = linear.unknowns[:, patterns[pattern]]
            self._scatters.append(Scatter(linear.causes, unknown, deviations[rows], float(freedom[rows].sum())))

    def _add_lag(self, deviations: Floats, residuals: Residuals) -> None:
        """A wrong lag leaves a tank's residual in proportion to the change of its inflow. Sum up that regression."""
        metered, channels = self._instruments.metered, self._instruments.channels
        changes = np.where(residuals.missing[:, metered:channels] > 0, 0, residuals.inflow_changes)
        self._lag_sums += np.sum(changes * deviations[:, metered:]), np.sum(changes**2)

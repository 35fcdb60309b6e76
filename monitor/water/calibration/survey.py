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
from monitor.water.twin.precision import single
from monitor.water.twin.profile import TIERS, DemandProfile, hour_of
from monitor.water.twin.slots import Slots

# Slots are pooled by tier and by mode into about this many rows, which sets the cost of calibration.
MOST_ROWS = 900
MOST_MODES = 4
# Errors that never average out limit a pool to the weight of this many slots.
MOST_WEIGHT = 400
# Noise is what is left about the mean of this long, so that a leak in the history does not count as noise.
NOISE_SPAN = 3 * DAY
# Noise is learned at the most used operating points: as many as cost this many multiplications to invert.
NOISE_EFFORT = 1e7
# A slot whose χ² is more than this many times the median's is an outlier.
OUTLYING = 4.0
CHUNK = 168
# The busiest operating points stand for all: as many as have about this many channels together.
BUSIEST_ROWS = 1200


@dataclass(frozen=True)
class Survey:
    """Each row is a whitened mean of slots. Columns are links' errors, demand factors, losses, offsets, gains."""

    residuals: Floats
    sensitivities: Floats
    per_demand: Floats
    """(pools, 1 + demand modes, channels): the rows' answer to the scale of demand, and to each mode."""
    scatters: list[Scatter]
    times: Ints
    scales: Floats
    amounts: Floats
    misses: Floats
    """(slots, channels): measured less modelled, in the channels' units; NaN where missing."""
    explained: float
    """How many slots were solved and are no outliers."""
    lag_correction: float
    shape_evidence: Floats
    """As `reshaped` takes it."""
    pressures: Floats
    points: OperatingPoints
    """Those that served most, the busiest first."""


def survey(
    instruments: Instruments, baseline: Baseline, profile: DemandProfile, modes: Mask, lag: float, slots: Slots
) -> Survey | None:
    """Return nothing if EPANET solves none of the slots."""
    cache = LinearisationCache(instruments, baseline, OperatingPoints())
    twin, recent, pools = (
        Twin(cache, profile, modes, lag),
        Recent.starting(instruments, modes[0]),
        _Pools(instruments, profile),
    )
    waiting, as_it_is = [], Amendment.none(instruments)
    size = min(CHUNK, cache.capacity // 2)
    for start in range(0, len(slots), size):
        residuals, recent = twin.compare(slots[start : start + size], as_it_is, recent)
        waiting.append(residuals)
        if cache.full or start + size >= len(slots):
            pools.add(Residuals.join(waiting), cache.linearisations)
            waiting = []
            cache.thin()
    return pools.finish()


def outlier_weights(deviations: Floats) -> Floats:
    """Weigh whitened slots (slots, channels) by how ordinary their size is."""
    sizes = (deviations**2).sum(axis=1)
    limit = OUTLYING * max(float(np.median(sizes)), deviations.shape[1])
    return np.asarray((limit / np.maximum(sizes, limit)) ** 2)


def mean_pushes(residuals: Residuals, rows: Ints, weights: Floats) -> Floats:
    """A link's error shows in proportion to its own head loss, which may be far from the linearisation's."""
    return np.asarray((weights[rows] / weights[rows].sum()).astype(np.float32) @ residuals.error_pushes[rows])


def inverse_root(covariance: Floats, limit: float = np.inf) -> Floats:
    """Whiten a sum of slots with this covariance, counting no more than `limit` of them, and nothing that none saw."""
    counts, axes = np.linalg.eigh(covariance)
    counts = np.maximum(counts, 1e-3)
    return np.asarray(axes / np.sqrt(counts * (1 + counts / limit)) @ axes.T)


class _Pools:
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

        freedom = np.zeros(len(deviations))
        for _, rows in grouped(
            pools + TIERS * MOST_MODES * (residuals.times // NOISE_SPAN - residuals.times[0] // NOISE_SPAN)
        ):
            deviations[rows] -= np.average(deviations[rows], axis=0, weights=outlier_weights(deviations[rows]))
            freedom[rows] = 1 - 1 / len(rows)
        weights = outlier_weights(deviations)
        self._explained += float(weights.sum())
        for linear, rows in groups:
            raw = solve_triangular(linear.whitener, deviations[rows].T, lower=True).T * np.sqrt(weights[rows, None])
            self._add_scatters(linear, raw, residuals.missing[rows], freedom[rows])
            self._add_lag(raw, residuals[rows])
            self._add_sums(linear, residuals[rows], pools[rows], weights[rows])
            self._add_shapes(linear, residuals[rows], weights[rows])
            self._heads += len(rows) * linear.solution.heads
            self._points.add(linear.inputs, linear.mode, len(rows))

    def finish(self) -> Survey | None:
        if not self._sums:
            return None
        residuals, sensitivities, per_demand = [], [], []
        while self._sums:
            shares, vectors, matrix = self._sums.pop(min(self._sums))
            whitener = inverse_root(shares, MOST_WEIGHT)
            residuals.append(whitener @ vectors[0])
            per_demand.append(vectors[1:] @ whitener.T)
            sensitivities.append(whitener.astype(np.float32) @ matrix)
        scatters = sorted(self._scatters, key=lambda scatter: -scatter.samples)
        times, scales, amounts, misses = (np.concatenate(part) for part in zip(*self._slots, strict=True))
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
        )

    def _add_sums(self, linear: Linearisation, residuals: Residuals, pools: Ints, weights: Floats) -> None:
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
        # What all patterns share is left to the scale of demand.
        products -= products[:, :, -1:] * products[:, -1:] / (products[:, -1:, -1:] + 1e-9)
        np.add.at(self._shape_evidence, hour_of(residuals.seconds) % 24, weights[:, None, None] * products[:, :-2, :-1])

    def _add_scatters(self, linear: Linearisation, deviations: Floats, missing: Floats, freedom: Floats) -> None:
        # A channel that is in more doubt than its own noise says nothing of that noise.
        patterns, pattern_of = np.unique(missing > 0.5 / UNKNOWN_SENSOR, axis=0, return_inverse=True)
        for pattern, rows in grouped(pattern_of):
            if samples := float(freedom[rows].sum()):
                unknown = linear.unknowns[:, patterns[pattern]]
                self._scatters.append(Scatter(linear.causes, unknown, deviations[rows], samples))

    def _add_lag(self, deviations: Floats, residuals: Residuals) -> None:
        metered, channels = self._instruments.metered, self._instruments.channels
        changes = np.where(residuals.missing[:, metered:channels] > 0, 0, residuals.inflow_changes)
        self._lag_sums += np.sum(changes * deviations[:, metered:]), np.sum(changes**2)

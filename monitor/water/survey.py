"""One pass of the twin over a history, reduced to what calibration needs."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY
from monitor.water.anchor import Amendment, Anchor, Baseline
from monitor.water.atlas import Atlas, Chart
from monitor.water.instruments import Instruments
from monitor.water.missing import Gaps
from monitor.water.noise import Scatter
from monitor.water.precision import single
from monitor.water.routine import TIERS, Routine, hour_of, wall_seconds
from monitor.water.slots import Slots
from monitor.water.twin import Expectation, Recent, Residuals, Twin, by_anchor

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
CHUNK = 48


@dataclass(frozen=True)
class Survey:
    """Each row is a whitened mean of slots. Columns are links' errors, demand factors, losses and offsets."""

    residuals: Floats
    sensitivities: Floats
    per_scale: Floats
    """(pools, channels): the rows' answer to the scale of demand."""
    scatters: list[Scatter]
    times: Ints
    scales: Floats
    misses: Floats
    """(slots, channels): measured less modelled, in the channels' units; NaN where missing."""
    explained: float
    """How many slots were solved and are no outliers."""
    lag_correction: float
    pressures: Floats
    typical: tuple[Floats, Mask]
    """The inputs and the mode of the anchor that served most."""


def survey(
    instruments: Instruments, baseline: Baseline, routine: Routine, modes: Mask, lag: float, slots: Slots
) -> Survey | None:
    """Return nothing if EPANET solves none of the slots."""
    atlas = Atlas(instruments, baseline, Chart())
    twin, recent, pools = Twin(atlas, modes, lag), Recent.starting(instruments, modes[0]), _Pools(instruments, routine)
    waiting = []
    as_it_is = Amendment(
        0 * baseline.link_errors, 0 * baseline.demand_factors, 0 * baseline.losses, 0 * baseline.offsets
    )
    size = min(CHUNK, atlas.capacity // 2)
    for start in range(0, len(slots), size):
        chunk = slots[start : start + size]
        seconds = wall_seconds(chunk.times, instruments.site.timezone)
        expected = Expectation(seconds + routine.phase, routine.scales[hour_of(seconds)], as_it_is, [])
        waiting.append(twin.compare(chunk, expected, recent))
        if atlas.full or start + size >= len(slots):
            pools.add(Residuals.join(waiting), atlas.anchors)
            waiting = []
            atlas.thin()
    return pools.finish()


def outlier_weights(deviations: Floats) -> Floats:
    """Weigh whitened slots (slots, channels) by how ordinary their size is."""
    sizes = (deviations**2).sum(axis=1)
    limit = OUTLYING * max(float(np.median(sizes)), deviations.shape[1])
    return np.asarray((limit / np.maximum(sizes, limit)) ** 2)


def mean_pushes(residuals: Residuals, rows: Ints, weights: Floats) -> Floats:
    """A link's error shows in proportion to its own head loss, which may be far from the anchor's."""
    return np.asarray((weights[rows] / weights[rows].sum()).astype(np.float32) @ residuals.error_pushes[rows])


def inverse_root(covariance: Floats, limit: float = np.inf) -> Floats:
    """Whiten a sum of slots with this covariance, counting no more than `limit` of them, and nothing that none saw."""
    counts, axes = np.linalg.eigh(covariance)
    counts = np.maximum(counts, 1e-3)
    return np.asarray(axes / np.sqrt(counts * (1 + counts / limit)) @ axes.T)


class _Pools:
    def __init__(self, instruments: Instruments, routine: Routine) -> None:
        self._instruments, self._routine = instruments, routine
        self._modes: dict[bytes, int] = {}
        self._sums: dict[int, list[Floats]] = {}
        self._scatters: list[Scatter] = []
        self._slots: list[tuple[Ints, Floats, Floats]] = []
        self._lag_sums, self._explained = np.zeros(2), 0.0
        self._heads = np.zeros(len(instruments.network.node_ids))
        self._typical: tuple[int, Floats, Mask] | None = None

    def add(self, residuals: Residuals, anchors: list[Anchor]) -> None:
        if not len(residuals):
            return
        instruments, channels = self._instruments, self._instruments.channels
        seconds = wall_seconds(residuals.times, instruments.site.timezone)
        groups = [(anchors[number], rows) for number, rows in by_anchor(residuals.anchors)]
        pools = self._routine.tiers(instruments.network, seconds)
        vectors = np.stack([residuals.white, residuals.per_scale], axis=1)
        misses = np.empty_like(residuals.white)
        for anchor, rows in groups:
            mode = self._modes.setdefault(anchor.mode.tobytes(), len(self._modes))
            pools[rows] += TIERS * (mode % int(np.clip(MOST_ROWS // (TIERS * channels), 1, MOST_MODES)))
            misses[rows] = solve_triangular(anchor.whitener, residuals.white[rows].T, lower=True).T
            vectors[rows] = Gaps(anchor, residuals.missing[rows]).seen(vectors[rows])
        misses[residuals.missing[:, :channels]] = np.nan
        self._slots.append((residuals.times, residuals.scales, misses))

        surprises = residuals.scales - self._routine.scales[hour_of(seconds)]
        deviations = vectors[:, 0] + vectors[:, 1] * surprises[:, None]
        freedom = np.zeros(len(deviations))
        for _, rows in by_anchor(
            pools + TIERS * MOST_MODES * (residuals.times // NOISE_SPAN - residuals.times[0] // NOISE_SPAN)
        ):
            deviations[rows] -= np.average(deviations[rows], axis=0, weights=outlier_weights(deviations[rows]))
            freedom[rows] = 1 - 1 / len(rows)
        weights = outlier_weights(deviations)
        self._explained += float(weights.sum())
        for anchor, rows in groups:
            raw = solve_triangular(anchor.whitener, deviations[rows].T, lower=True).T * np.sqrt(weights[rows, None])
            self._add_scatters(anchor, raw, residuals.missing[rows], freedom[rows])
            self._add_lag(raw, residuals[rows])
            self._add_sums(anchor, residuals[rows], pools[rows], weights[rows])
            self._heads += len(rows) * anchor.solution.heads
            if self._typical is None or len(rows) > self._typical[0]:
                self._typical = len(rows), anchor.inputs, anchor.mode

    def finish(self) -> Survey | None:
        if self._typical is None:
            return None
        residuals, sensitivities, per_scale = [], [], []
        while self._sums:
            shares, vectors, matrix = self._sums.pop(min(self._sums))
            whitener = inverse_root(shares, MOST_WEIGHT)
            residuals.append(whitener @ vectors[0])
            per_scale.append(whitener @ vectors[1])
            sensitivities.append(whitener.astype(np.float32) @ matrix)
        scatters = sorted(self._scatters, key=lambda scatter: -scatter.samples)
        times, scales, misses = (np.concatenate(part) for part in zip(*self._slots, strict=True))
        return Survey(
            np.concatenate(residuals),
            np.vstack(sensitivities),
            np.array(per_scale),
            scatters[: max(int(NOISE_EFFORT / self._instruments.channels**3), 12)],
            times,
            scales,
            misses,
            self._explained,
            float(-self._lag_sums[0] / (self._lag_sums[1] + 1)),
            self._heads / len(times) - self._instruments.leak_elevations,
            self._typical[1:],
        )

    def _add_sums(self, anchor: Anchor, residuals: Residuals, pools: Ints, weights: Floats) -> None:
        matrix = np.hstack(
            [anchor.to_error(), anchor.to_demand_factor(), anchor.to_loss(), anchor.to_offset], dtype=np.float32
        )
        vectors = np.stack([residuals.white, residuals.per_scale], axis=1)
        for pool, rows in by_anchor(pools):
            gaps = Gaps(anchor, residuals.missing[rows])
            seen, shares = gaps.seen(vectors[rows]), gaps.shares(weights[rows])
            matrix[:, : anchor.to_push.shape[1]] = anchor.to_push * mean_pushes(residuals, rows, weights)
            terms: list[Floats] = [
                shares,
                np.tensordot(weights[rows], seen, 1),
                single(single(shares @ anchor.whitener) @ matrix),
            ]
            if pool in self._sums:
                terms = [total + term for total, term in zip(self._sums[pool], terms, strict=True)]
            self._sums[pool] = terms

    def _add_scatters(self, anchor: Anchor, deviations: Floats, missing: Mask, freedom: Floats) -> None:
        patterns, pattern_of = np.unique(missing, axis=0, return_inverse=True)
        for pattern, rows in by_anchor(pattern_of):
            if samples := float(freedom[rows].sum()):
                unknown = anchor.unknowns[:, patterns[pattern]]
                self._scatters.append(Scatter(anchor.causes, unknown, deviations[rows], samples))

    def _add_lag(self, deviations: Floats, residuals: Residuals) -> None:
        metered, channels = self._instruments.metered, self._instruments.channels
        changes = np.where(residuals.missing[:, metered:channels], 0, residuals.inflow_changes)
        self._lag_sums += np.sum(changes * deviations[:, metered:]), np.sum(changes**2)

"""How real demand departs from the file's patterns, by the hour."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.water.hydraulics.clock import DAY_S, HOUR_S
from monitor.water.hydraulics.network import Network

# Slots are pooled by how much water is being used, because a leak shows differently by night and by day.
TIERS = 3
HOURS = 48
"""Of a working day, and of a weekend day."""
# Phases are tried this many seconds apart, or a pattern step if that is longer.
PHASE_STEP_S = 900
MOST_PHASES = 4000
# At any hour a pattern is off by about this share of its mean.
PATTERN_ERROR = 0.2


def hour_of(seconds: Ints) -> Ints:
    return seconds // HOUR_S % 24 + 24 * (seconds // DAY_S % 7 >= 5)


@dataclass(frozen=True)
class DemandProfile:
    phase: int
    """The seconds by which the patterns are ahead of the wall clock."""
    scales: Floats
    """For each of the `HOURS`: real demand over the patterns'."""
    tier_limits: Floats
    """In m³/h."""
    amounts: Floats = field(default_factory=lambda: np.zeros((HOURS, 0)))
    """(HOURS, demand modes): how much of each is usual."""
    reshaping: Floats = field(default_factory=lambda: np.zeros((24, 1)))
    """(hours of a day, patterns): what is added to each pattern's multiplier, where they differ in shape from life."""

    def multipliers(self, network: Network, seconds: Ints) -> Floats:
        given = network.multipliers(seconds + self.phase)
        return np.maximum(given + self.reshaping[seconds // HOUR_S % 24], np.minimum(given, 0))

    def tiers(self, network: Network, seconds: Ints) -> Ints:
        demands = pattern_demands(network, seconds + self.phase) * self.scales[hour_of(seconds)]
        return self.tier_limits.searchsorted(demands)


def pattern_demands(network: Network, seconds: Ints) -> Floats:
    return np.asarray(network.multipliers(seconds) @ network.base_demands.sum(axis=1))


def learn_profile(network: Network, phase: int, seconds: Ints, scales: Floats) -> DemandProfile:
    by_hour = hourly_means(seconds, scales)
    demands = pattern_demands(network, seconds + phase) * by_hour[hour_of(seconds)]
    limits = np.quantile(demands, np.arange(1, TIERS) / TIERS)
    return DemandProfile(phase, np.maximum(by_hour, np.median(scales) / 50), limits)


def reshaped(network: Network, reshaping: Floats, evidence: Floats) -> Floats:
    """Take a Gauss-Newton step. `evidence` (24, patterns, patterns + 1) has each hour's normal equations."""
    spreads = PATTERN_ERROR * np.array([np.abs(pattern).mean() for pattern in network.patterns])
    information, correlation = evidence[..., :-1], evidence[..., -1:]
    reshaping = np.broadcast_to(reshaping, correlation.shape[:2])
    precision = information * np.outer(spreads, spreads) + np.eye(len(spreads))
    fitted = (
        spreads
        * np.linalg.solve(precision, spreads[:, None] * (correlation + information @ reshaping[..., None]))[..., 0]
    )
    # The level of a pattern is left to the demand factors.
    return np.asarray(fitted - fitted.mean(axis=0))


def hourly_means(seconds: Ints, values: Floats) -> Floats:
    """Average values for each of the `HOURS`, and keep as much of their differences as is more than noise."""
    hours, level = hour_of(seconds), float(np.median(values))
    daily = _shrunk_means(hours % 24, values - level, 24)
    return np.asarray(level + np.tile(daily, 2) + _shrunk_means(hours, values - level - daily[hours % 24], HOURS))


def likeliest_phase(network: Network, seconds: Ints, demands: Floats) -> int:
    """Return the shift at which the patterns best follow the total demands that were fitted."""
    period = max(len(pattern) for pattern in network.patterns) * network.pattern_step
    step = network.pattern_step * max(1, PHASE_STEP_S // network.pattern_step)
    phases = np.arange(0, period, step)[:MOST_PHASES]
    misfits = []
    for phase in phases.tolist():
        modelled = pattern_demands(network, seconds + phase)
        misfits.append(np.sum((demands - modelled * (modelled @ demands) / (modelled @ modelled + 1e-9)) ** 2))
    return int(phases[np.argmin(misfits)])


def _shrunk_means(bins: Ints, values: Floats, count: int) -> Floats:
    """Return each bin's mean times signal / (signal + noise / size), where both are variances. An empty bin gets 0."""
    sizes = np.bincount(bins, minlength=count)
    divisors = np.maximum(sizes, 1)
    means = np.bincount(bins, values, count) / divisors
    spare = len(values) - np.count_nonzero(sizes)
    noise = (
        np.sum((values - means[bins]) ** 2) / spare if spare else np.mean(np.diff(values, prepend=values[0]) ** 2) / 2
    )
    signal = max(float(np.mean((means**2 - noise / divisors)[sizes > 0])), 0.0)
    return np.asarray(means * signal / (signal + noise / divisors + 1e-12))

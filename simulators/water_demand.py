"""What consumers draw: the file's patterns, seasons, districts, and noise at every node."""

import numpy as np

from monitor.core.arrays import Floats
from monitor.water.hydraulics.clock import DAY_S, HOUR_S
from monitor.water.hydraulics.network import Network
from simulators.water_districts import Districts

# Demand is this much above its mean in mid-July, and as much below in mid-January.
SEASONAL_SWING = 0.1
YEAR_S = 365.2425 * DAY_S
MIDSUMMER_S = 191 * DAY_S

# For demands that the file gives no pattern: a town's day, every two hours from midnight. It peaks at 1, because a
# file without patterns describes the load that the network was designed for.
USUAL_DAY = (0.55, 0.45, 0.5, 0.8, 1.0, 0.9, 0.85, 0.8, 0.85, 0.95, 0.9, 0.7)

# The relative noise at a node of a dozen households, which draws `SMALL_NODE_M3H`. More consumers average out,
# though slower than independent ones would, so it falls with the fourth root of demand.
NODE_NOISE = 0.4
SMALL_NODE_M3H = 0.2
NODE_NOISE_S = 15 * 60
# Habits at each node wander by this share, over about this long.
HABIT_NOISE = 0.02
HABIT_NOISE_S = 7 * DAY_S
# The weather moves all demands together.
WEATHER_NOISE = 0.03
WEATHER_NOISE_S = DAY_S


class Consumers:
    """Times are seconds of the site's wall clock since Monday 1970-01-05 00:00."""

    def __init__(
        self, network: Network, demand_error: Floats, random: np.random.Generator, districts: Districts | None = None
    ) -> None:
        self._network, self._districts, self._random = network, districts, random
        bases = network.base_demands * demand_error
        # Negative demands are wells and imports, which follow their patterns alone.
        self._inflows, drawn = bases.clip(max=0), bases.clip(min=0)
        self._nodes = np.flatnonzero(drawn.any(axis=0))
        self._drawn = drawn[:, self._nodes]
        self._patternless = all(np.ptp(network.patterns[row]) == 0 for row in np.flatnonzero(drawn.any(axis=1)))
        self._means = np.array([pattern.mean() for pattern in network.patterns]) @ self._drawn
        sizes = np.maximum(np.abs(network.mean_demands()[self._nodes]), SMALL_NODE_M3H)
        count = len(self._nodes)
        self._spreads = np.r_[NODE_NOISE * (SMALL_NODE_M3H / sizes) ** 0.25, np.full(count, HABIT_NOISE), WEATHER_NOISE]
        self._counts = count, count, 1
        self._noise = random.standard_normal(len(self._spreads))

    def demands(self, clock: int, elapsed: int, scale: float) -> Floats:
        """Return m³/h at each node, `elapsed` seconds after the previous call."""
        kept = np.exp(-elapsed / np.array([NODE_NOISE_S, HABIT_NOISE_S, WEATHER_NOISE_S])).repeat(self._counts)
        self._noise = kept * self._noise + np.sqrt(1 - kept**2) * self._random.standard_normal(len(kept))
        factors = np.exp(self._spreads * self._noise - self._spreads**2 / 2)
        count = len(self._nodes)
        scale *= factors[-1] * (1 + SEASONAL_SWING * np.cos(2 * np.pi * (clock - MIDSUMMER_S) / YEAR_S))
        if self._patternless:
            scale *= float(np.interp(clock / HOUR_S, np.arange(0, 24, 2), USUAL_DAY, period=24))
        multipliers = self._network.multipliers(np.array([clock]))[0]
        demands: Floats = multipliers @ self._inflows
        drawn = multipliers @ self._drawn
        if (districts := self._districts) is not None:
            drawn = np.maximum(
                drawn + self._means * districts.departures(clock, elapsed)[districts.of_nodes[self._nodes]], 0
            )
        demands[self._nodes] += drawn * factors[:count] * factors[count:-1] * scale
        return demands

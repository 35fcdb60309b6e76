"""What the steady currents of measured lines say: whether each is closed, and the voltage angle at its far end."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.physics.ambient import medians
from monitor.power.physics.channels import Channels, Quantity, Signals
from monitor.power.physics.grid import Complexes, Grid

DEAD_MVA, DEAD_SHARE = 2.0, 0.03  # a line is dead below both: so many MVA, and this share of its current in the model
IDLE = 1e-5  # pu: if that limit is below this, the line carries nothing even when closed, and can't be judged
CHARGING_MARGIN = 1.5  # times the current of a line that is open at its far end
MISWIRED = np.radians(45)  # between a current and the model's; another phase or polarity adds a multiple of 60°


@dataclass(frozen=True, eq=False)
class Currents:
    """One entry for each measured end of a branch. Currents are in pu, and NaN where unknown."""

    signals: Signals
    magnitudes: Floats
    phasors: Complexes
    """Against the voltage of their own bus."""

    @classmethod
    def of(cls, channels: Channels, frames: Floats) -> "Currents":
        """Take the medians of some frames of the site."""
        signals = channels.signals[np.flatnonzero(channels.signals.terminal >= 0)]
        values, own = medians(channels.read(frames, signals)), np.flatnonzero(signals.quantity == Quantity.CURRENT)
        phasors = np.full(len(values), np.nan, complex)
        active = np.flatnonzero(signals.quantity == Quantity.ACTIVE_CURRENT)
        phasors[active - 1] = values[active] + 1j * values[active + 1]
        return cls(signals[own], values[own], phasors[own])

    def states(self, grid: Grid) -> Ints:
        """Return for each branch 1 if it is seen to be closed, -1 if open, and otherwise 0."""
        (own, mutual, far_own), branches = self._admittances(grid), self.signals.terminal // 2
        least = np.minimum(DEAD_MVA / grid.base_mva, DEAD_SHARE * np.abs(self._modelled(grid)))
        states = np.zeros(len(grid.branches), np.int64)
        states[branches[self.magnitudes > 3 * least + CHARGING_MARGIN * np.abs(own - mutual**2 / far_own)]] = 1
        states[branches[(self.magnitudes < least) & (least > IDLE)]] = -1
        return states

    def wired_right(self, grid: Grid) -> Mask:
        """Mark the currents whose phase is near enough to the model's to be used."""
        return np.asarray(np.abs(np.angle(self.phasors * self._modelled(grid).conj())) < MISWIRED)

    def with_far_ends(self, grid: Grid, buses: Ints, angles: Floats) -> tuple[Ints, Floats]:
        """Add to the buses of the angle channels those that are one measured line away: V₂ = (I₁ − Y₁₁·V₁) / Y₁₂."""
        signals, (own, mutual, _) = self.signals, self._admittances(grid)
        across = np.angle((self.phasors - own * np.abs(grid.voltage[signals.bus])) / mutual)
        far, seen = signals.far_buses(grid), angles[signals.clock] + across
        usable = self.wired_right(grid) & np.isfinite(seen) & ~np.isin(far, buses[np.isfinite(angles)])
        usable &= (grid.closed & (self.states(grid) > 0))[signals.terminal // 2]
        # The line with the least angle across it adds the least error of its reactance.
        order = np.flatnonzero(usable)[np.argsort(np.abs(across[usable]), kind="stable")]
        chosen = order[np.unique(far[order], return_index=True)[1]]
        return np.append(buses, far[chosen]), np.append(angles, seen[chosen])

    def _admittances(self, grid: Grid) -> tuple[Complexes, Complexes, Complexes]:
        branch, end = np.divmod(self.signals.terminal, 2)
        own = grid.admittance[branch]
        rows = np.arange(len(branch))
        return own[rows, end, end], own[rows, end, 1 - end], own[rows, 1 - end, 1 - end]

    def _modelled(self, grid: Grid) -> Complexes:
        """Return the currents that the model's voltages would drive if the lines were closed."""
        own, mutual, _ = self._admittances(grid)
        near, far = grid.voltage[self.signals.bus], grid.voltage[self.signals.far_buses(grid)]
        return np.asarray((own * near + mutual * far) * near.conj() / np.abs(near))

"""The likelihood-ratio bank: for several onsets, as a step or a ramp, the evidence for any change at all.

The filter takes up part of a change, so its innovations show only the rest. Each hypothesis tracks that part, and
sums the correlation and the information of what is left (Willsky and Jones's generalised likelihood ratio).
"""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, Micros
from monitor.water.belief import Belief, Layout
from monitor.water.block import Block
from monitor.water.precision import single

MOST_STEPS = 3
MOST_RAMPS = 4
# The newest are kept whatever their evidence, because they have had no time to gather any.
SPARED = 2
RAMP_SPACING = 5 * DAY
OLDEST_STEP = 14 * DAY
OLDEST_RAMP = 70 * DAY
# A change in a link shows within this time or not at all. Older steps track losses and offsets alone.
LINKS_WATCHED = DAY


@dataclass
class Hypothesis:
    """Its columns are the first effects of the layout. A ramp's amplitude is its growth in a day."""

    onset: Micros
    ramp: bool
    taken_up: Floats
    """(states, columns): how far the filter has moved for each unit of change."""
    correlation: Floats
    information: Floats
    slots: int = 0
    rows: int = 0
    misfit: float = 0.0
    """The χ² of all innovations since the onset."""
    strength: float = 0.0
    """Half the χ² of its best single signature."""
    weighed_slots: int = 0
    """How many it had when that was worked out."""

    def shape(self, times: Floats | Micros) -> Floats:
        since = np.asarray(times - self.onset, float) / DAY
        return np.asarray(since if self.ramp else np.ones_like(since))

    def turn(self, errors: slice, turning: Floats) -> None:
        """Follow a change of the errors' coordinates."""
        if len(self.correlation) == errors.stop:
            self.taken_up[:, errors] = self.taken_up[:, errors] @ turning.T
            self.correlation[errors] = turning @ self.correlation[errors]
            self.information[errors] = turning @ self.information[errors]
            self.information[:, errors] = self.information[:, errors] @ turning.T

    def absorb(self, belief: Belief, effects: Floats, expected: Floats, targets: Floats) -> Floats:
        """Tell the filter, late, that the change was effects·u and moved its states by targets·u.

        u has unit variances about `expected`, and its posterior mean is returned.
        """
        columns = len(effects)
        information = effects.T @ self.information[:columns, :columns] @ effects + np.eye(len(expected))
        covariance = np.linalg.inv(information)
        mean = covariance @ (effects.T @ self.correlation[:columns] + expected)
        moves = targets.copy()
        moves[: len(self.taken_up)] -= self.taken_up[:, :columns] @ effects
        belief.mean += moves @ mean
        spread = moves @ np.linalg.cholesky((covariance + covariance.T) / 2)
        belief.covariance += spread @ spread.T
        return np.asarray(mean)


@dataclass
class Bank:
    hypotheses: list[Hypothesis] = field(default_factory=list)

    def start(self, onset: Micros, states: int, layout: Layout, *, sudden: bool) -> None:
        """Suppose a change at the start of the next block. Only a sudden one may be in a link."""
        narrow = layout.offsets.stop
        for old in self.hypotheses:
            if len(old.correlation) > narrow and onset - old.onset > LINKS_WATCHED:
                old.taken_up, old.correlation = old.taken_up[:, :narrow].copy(), old.correlation[:narrow].copy()
                old.information = old.information[:narrow, :narrow].copy()
        steps = [old for old in self.hypotheses if not old.ramp and onset - old.onset < OLDEST_STEP]
        ramps = [old for old in self.hypotheses if old.ramp and onset - old.onset < OLDEST_RAMP]
        steps.append(_fresh(onset, False, states, layout.effects if sudden else narrow))
        if not ramps or onset - ramps[-1].onset >= RAMP_SPACING:
            ramps.append(_fresh(onset, True, states, narrow))
        for kept, most in (steps, MOST_STEPS), (ramps, MOST_RAMPS):
            if len(kept) > most:
                del kept[int(np.argmin([old.strength for old in kept[:-SPARED]]))]
        self.hypotheses = steps + ramps

    def observe(self, block: Block, whitening: Floats, innovations: Floats, design: Floats, gain: Floats) -> None:
        """Follow one step of the filter. The innovations and the design (rows, states) are whitened."""
        if not self.hypotheses:
            return
        design, gain = design.astype(np.float32), gain.astype(np.float32)
        start, narrow = block.times.min(), len(self.hypotheses[-1].correlation)
        growth = (whitening * ((block.times - start) / DAY) @ block.design[:, :narrow]).astype(np.float32)
        for hypothesis in self.hypotheses:
            left = design[:, : len(hypothesis.correlation)]
            if hypothesis.ramp:
                left = left * float(hypothesis.shape(start)) + growth
            if hypothesis.slots:
                left = left - design @ hypothesis.taken_up
            hypothesis.taken_up += gain @ left
            exact = left.astype(float)  # or the information would not stay positive semidefinite
            hypothesis.correlation += innovations @ exact
            hypothesis.information += exact.T @ exact
            hypothesis.slots += block.slots
            hypothesis.rows += len(innovations)
            hypothesis.misfit += float(innovations @ innovations)

    def add_to(self, targets: slice, weights: Floats, sources: slice) -> None:
        """Follow `Belief.add_to`."""
        for hypothesis in self.hypotheses:
            hypothesis.taken_up[targets] += weights @ hypothesis.taken_up[sources]


def _fresh(onset: Micros, ramp: bool, states: int, columns: int) -> Hypothesis:
    taken_up = single(np.zeros((states, columns)))
    return Hypothesis(onset, ramp, taken_up, np.zeros(columns), np.zeros((columns, columns)))

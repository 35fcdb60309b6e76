"""Each slot's operating point where no sensor gives it: the scale of demand, unmeasured heads, and the mode."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.water.hydraulics.network import LinkKind
from monitor.water.twin.balance import Balance
from monitor.water.twin.cache import LinearisationCache, grouped
from monitor.water.twin.linearisation import UNKNOWN_HEAD_M, Amendment, Linearisation
from monitor.water.twin.missing import DOUBTFUL_MISFIT, fit_slots

# A first estimate may use a linearisation that is this many times further away than usual.
ROUGH = 2.5
# The standard deviation of the scale of demand before it is fitted.
SCALE_SPREAD = 0.3
# A slot is fitted again if its scale moved by more than this share, or a head by more than this many m.
SETTLED_SHARE = 0.2
SETTLED_M = 0.2
MOST_FITS = 4
# The second-order prediction replaces the first where that has a χ² a channel of this many times `DOUBTFUL_MISFIT`.
ASTRAY = 3.0
# With a cache smaller than `ROOMY_CACHE` and over `FEW_SWITCHES` switches, only their usual states are tried, unless
# the best of those has a χ² a channel of `UNHEARD_OF` times `DOUBTFUL_MISFIT`.
ROOMY_CACHE = 100
FEW_SWITCHES = 3
UNHEARD_OF = 30.0
# With more tanks than this near their limits, nearly every slot has a mode of its own, which costs a solve. They are
# then tried all open, and all as their levels say, but not one by one.
FEW_TANKS = 8
# Other modes are also tried when the tanks' levels disagree with a mode by this χ².
DOUBTFUL_BALANCE = 12.0
# What a change of state must gain, in χ².
SWITCHING_COST = 6.0
# One change can make another worth trying again.
MOST_SEARCHES = 3
# A mode pays this χ² for each reading sensor that it cuts off. Otherwise cutting sensors off would fit anything.
CUT_OFF_COST = 9.0


@dataclass
class Guess:
    """Operating points, one row a slot: inputs and modes as `Linearisation` takes them, scales of demand, and χ²."""

    inputs: Floats
    modes: Mask
    scales: Floats
    misfits: Floats
    imbalances: Floats
    """The part of the misfits that the tanks' levels give."""


@dataclass(frozen=True)
class Readout:
    """What a guess is fitted to."""

    values: Floats
    missing: Mask
    multipliers: Floats
    amounts: Floats
    """Of the demand modes, as expected."""
    fillings: Floats
    """The tanks' mean inflows since the slot before, where they may tell the state of a switch; else NaN."""
    amendment: Amendment

    def __getitem__(self, rows: Ints) -> "Readout":
        demands = self.multipliers[rows], self.amounts[rows]
        return Readout(self.values[rows], self.missing[rows], *demands, self.fillings[rows], self.amendment)


class PointFit:
    def __init__(self, cache: LinearisationCache, usual_modes: Mask, balance: Balance) -> None:
        self.cache, self.instruments, self._usual_modes, self._balance = cache, cache.instruments, usual_modes, balance
        self.is_pump = self.instruments.network.link_kinds[self.instruments.hydraulics.switches] == LinkKind.PUMP

    def fit(self, first: Guess, doubtful: Mask, readout: Readout) -> Guess:
        """Improve on a first guess. `doubtful` marks the parts of its modes that may be wrong."""
        tanks = doubtful & (np.arange(doubtful.shape[1]) >= len(self.is_pump))
        together = tanks & (tanks.sum(axis=1, keepdims=True) > FEW_TANKS)
        guess = self._refine(replace(first, modes=first.modes & ~together), readout)
        if doubtful.any():
            self._search(guess, first, doubtful, together, readout)
        return guess

    def _refine(self, guess: Guess, readout: Readout) -> Guess:
        """Fit the scale of demand and the unmeasured heads by Gauss-Newton steps on rough linearisations."""
        instruments, metered = self.instruments, self.instruments.metered
        patterns, first_head = instruments.patterns, instruments.first_head
        missing, multipliers = readout.missing, readout.multipliers
        inputs, scales, misfits = guess.inputs.copy(), guess.scales.copy(), np.full(len(missing), np.inf)
        imbalances = np.zeros(len(missing))
        active, balancing = np.arange(len(missing)), not np.isnan(readout.fillings).all()
        for _ in range(MOST_FITS):
            before, heads_before = scales.copy(), inputs[:, first_head:].copy()
            for number, found in grouped(self.cache.find(inputs[active], guess.modes[active], ROUGH)):
                linear, rows = self.cache.linearisations[number], active[found]
                per_scale = multipliers[rows] @ linear.outputs_per_input[:patterns]
                estimates = linear.estimate(inputs[rows], readout.amendment)
                estimates += readout.amounts[rows] @ linear.outputs_per_mode
                steps, heads, misfits[rows] = _fit_roughly(linear, readout, rows, estimates, per_scale)
                # A branch with no flow has no slope, and only the second order shows its loss. The choice between
                # the states of a switch needs that accuracy too.
                if balancing or (misfits[rows] > ASTRAY * DOUBTFUL_MISFIT * metered).any():
                    estimates = linear.predict(inputs[rows], readout.amounts[rows], readout.amendment)[0]
                    steps, heads, misfits[rows] = _fit_roughly(linear, readout, rows, estimates, per_scale)
                if linear.blind.any():
                    misfits[rows] += CUT_OFF_COST * (linear.blind[:metered] & ~missing[rows, :metered]).sum(axis=1)
                if balancing:
                    imbalances[rows] = self._balance.misfits(readout.fillings[rows], estimates[:, metered:])
                scales[rows] += steps
                if heads is not None:
                    inputs[rows, first_head:] = self.moved(inputs[rows, first_head:], heads)
            scales = np.maximum(scales, before / 3)  # a full step could make the demand negative
            inputs[:, :patterns] = multipliers * scales[:, None]
            moved = np.abs(inputs[:, first_head:] - heads_before).max(axis=1) > SETTLED_M
            active = np.flatnonzero(moved | (np.abs(scales - before) > SETTLED_SHARE * before))
            if not len(active):
                break
        return Guess(inputs, guess.modes, scales, misfits + imbalances, imbalances)

    def moved(self, heads: Floats, deviations: Floats) -> Floats:
        """Move unmeasured heads. They may pass a tank's limits, which is how a full or empty one looks."""
        instruments = self.instruments
        low, high = instruments.lowest - UNKNOWN_HEAD_M, instruments.highest + UNKNOWN_HEAD_M
        moved = np.clip(heads + UNKNOWN_HEAD_M * deviations, instruments.bottoms + low, instruments.bottoms + high)
        return np.where(deviations == 0, heads, moved)

    def _search(self, best: Guess, first: Guess, doubtful: Mask, together: Mask, readout: Readout) -> None:
        """Where the fit is poor, try other modes, and keep what fits best."""
        tolerated = DOUBTFUL_MISFIT * (np.count_nonzero(~readout.missing[:, : self.instruments.metered], axis=1) + 2)
        # A small pump in the wrong state hardly spoils a slot's fit, yet over hours it adds up to a leak at its inlet.
        unknown_pumps = (doubtful[:, : len(self.is_pump)] & self.is_pump).sum(axis=1)
        tolerated[(unknown_pumps > 0) & (unknown_pumps <= FEW_SWITCHES)] = SWITCHING_COST
        hopeful, tried = doubtful.any(axis=1), best.modes[None].copy()
        for _ in range(MOST_SEARCHES):
            before = best.misfits.copy()
            for wanted in self._alternatives(best, first, doubtful, together):
                if not (poor := hopeful & ((best.misfits > tolerated) | (best.imbalances > DOUBTFUL_BALANCE))).any():
                    return
                modes = np.where(doubtful, wanted, best.modes)
                # Many alternatives come to the same, and a mode that lost once would lose again.
                new = poor & (modes != tried).any(axis=2).all(axis=0)
                if not len(rows := np.flatnonzero(new)):
                    continue
                tried = np.concatenate([tried, [np.where(new[:, None], modes, tried[0])]])
                # A fit in the wrong mode may have gone far astray, so each trial starts afresh.
                start = Guess(first.inputs[rows], modes[rows], first.scales[rows], *np.zeros((2, len(rows))))
                trial = self._refine(start, readout[rows])
                better = trial.misfits + SWITCHING_COST < best.misfits[rows]
                for field in fields(best):
                    getattr(best, field.name)[rows[better]] = getattr(trial, field.name)[better]
            hopeful = best.misfits < before

    def _alternatives(self, best: Guess, first: Guess, doubtful: Mask, together: Mask) -> Iterator[Mask]:
        """Yield the switches' usual states, all tanks open, all pumps off, and single changes of the best so far."""
        places = np.arange(doubtful.shape[1])
        is_switch = places < len(self.is_pump)
        for mode in self._usual_modes:
            yield np.where(is_switch, mode, best.modes)
        yield best.modes & is_switch
        if together.any():
            yield np.where(together, first.modes, best.modes)
        # A station stops as a whole, which single changes don't lead to.
        yield best.modes & ~np.isin(places, np.flatnonzero(self.is_pump))
        cramped = self.cache.capacity < ROOMY_CACHE and len(self.is_pump) > FEW_SWITCHES
        cramped &= bool(best.misfits.max() < UNHEARD_OF * DOUBTFUL_MISFIT * self.instruments.metered)
        for place in np.flatnonzero(doubtful.any(axis=0) & ~(is_switch & cramped)):
            yield best.modes ^ ((places == place) & ~together)


def _fit_roughly(
    linear: Linearisation, readout: Readout, rows: Ints, estimates: Floats, per_scale: Floats
) -> tuple[Floats, Floats | None, Floats]:
    misses = readout.values[rows] - estimates[:, : readout.values.shape[1]]
    whitener, missing = linear.rough_whitener, readout.missing[rows]
    steps, heads, _, misfits = fit_slots(linear, whitener, misses, per_scale, missing, SCALE_SPREAD)
    return steps, heads, misfits

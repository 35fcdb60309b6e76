"""The twin: what the model says that the sensors should read, under the boundary that they measure.

It trusts neither the file's controls nor its clock. Tank levels, metered demands and the states of metered pumps
are taken as read. The scale of demand, and any level or state that no sensor gives, are fitted to each slot.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import Micros
from monitor.water.anchor import UNKNOWN_HEAD_M, Amendment, Anchor
from monitor.water.atlas import Atlas
from monitor.water.balance import Balance
from monitor.water.instruments import Instruments
from monitor.water.missing import DOUBTFUL_MISFIT, fit_slots
from monitor.water.network import LinkKind
from monitor.water.precision import single
from monitor.water.slots import Slots, latest_rows

# Within this many m of its limit a tank is taken to be full or empty, and within the second it may be.
AT_BRIM = 0.015
NEAR_BRIM = 0.06
# How many times its reach an anchor is stretched for a first estimate.
ROUGH = 2.5
# A fitted scale of demand stays within these bounds, and is fitted again if it moved by more than the share.
SCALE_BOUNDS = (0.02, 10.0)
SCALE_SPREAD = 0.3
SETTLED_SHARE = 0.2
SETTLED_M = 0.2
MOST_FITS = 4
# A first-order estimate is given up where it fits this many times worse than is doubtful.
ASTRAY = 3.0
# The second-order prediction is made again if the scale then moves by more than this share, or a head by this.
EXACT_SHARE = 0.03
EXACT_M = 0.03
# Where few anchors fit in memory and there are many switches, only their usual states are tried, unless the
# best of those is this many times worse than is tolerated.
ROOMY_ATLAS = 100
FEW_SWITCHES = 3
UNHEARD_OF = 30.0
# They are also tried when the tanks' levels disagree with a mode by this χ².
DOUBTFUL_BALANCE = 12.0
# What a change of state must gain, in χ².
SWITCHING_COST = 6.0
# One change can make another worth trying again.
MOST_SEARCHES = 3
# The χ² of each sensor that gives a reading although a mode cuts it off, or that mode would fit anything.
CUT_OFF_COST = 9.0
# No head is this many m above or below the sea. A Newton step gives one where a pump works against closed links.
HIGHEST_HEAD_M = 1e4


@dataclass
class Recent:
    """What the twin carries from one slot to the next."""

    time: Micros
    demands: Floats
    """The latest of each demand meter."""
    heads: Floats
    mode: Mask
    volumes: Floats
    inflows: Floats
    """Of the tanks with a level sensor: as measured, and as modelled."""

    @classmethod
    def starting(cls, instruments: Instruments, mode: Mask) -> "Recent":
        heads = instruments.bottoms + [store.initial for store in instruments.stores]
        unknown = np.full(len(instruments.balanced), np.nan)
        return cls(0, np.full(len(instruments.meter_nodes), np.nan), heads, mode, unknown, unknown.copy())


@dataclass(frozen=True)
class Residuals:
    """Measured less modelled, one row a slot, whitened by each row's anchor."""

    times: Ints
    anchors: Ints
    white: Floats
    """(slots, channels), at the fitted scale of demand."""
    per_scale: Floats
    """(slots, channels): what one unit of that scale adds to the modelled values."""
    scales: Floats
    missing: Mask
    """(slots, channels + stores)"""
    inflow_changes: Floats
    """(slots, tanks with a level sensor): of the modelled net inflow, since the slot before."""
    error_pushes: Floats
    """(slots, links)"""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Mask | Ints) -> "Residuals":
        return Residuals(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: "list[Residuals]") -> "Residuals":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Expectation:
    """What is believed about some slots before they are read."""

    seconds: Ints
    """On the clock of the file's patterns."""
    scales: Floats
    amendment: Amendment
    distrusted: list[int]
    """Channels that are compared with the model, but not used to run it."""


@dataclass
class _Guess:
    inputs: Floats
    modes: Mask
    scales: Floats
    misfits: Floats
    imbalances: Floats
    """The part of the misfits that the tanks' levels give."""


@dataclass(frozen=True)
class _Readout:
    """What a guess is fitted to."""

    values: Floats
    missing: Mask
    multipliers: Floats
    fillings: Floats
    """The tanks' mean inflows since the slot before, where they may tell the state of a switch; else NaN."""
    amendment: Amendment

    def __getitem__(self, rows: Ints) -> "_Readout":
        return _Readout(
            self.values[rows], self.missing[rows], self.multipliers[rows], self.fillings[rows], self.amendment
        )


class Twin:
    def __init__(self, atlas: Atlas, usual_modes: Mask, balance_lag: float) -> None:
        self.atlas, self.instruments = atlas, atlas.instruments
        self._usual_modes, self._balance = usual_modes, Balance(atlas.instruments, balance_lag)
        instruments = atlas.instruments
        self._is_pump = instruments.network.link_kinds[instruments.hydraulics.switches] == LinkKind.PUMP
        self._overflows = np.array([store.overflows for store in instruments.stores])
        self._datums = np.zeros(len(instruments.gauge_sensors))
        self._datums[: len(instruments.head_nodes)] = instruments.network.elevations[instruments.head_nodes]

    def compare(self, slots: Slots, expected: Expectation, recent: Recent) -> Residuals:
        """Return the residuals of the slots that EPANET can solve, and bring `recent` up to date."""
        instruments, metered = self.instruments, self.instruments.metered
        gauges = instruments.pick(slots.values, instruments.gauge_sensors)
        # A pipe without pressure may hold air, and then follows no head-loss formula.
        pressures = gauges[:, : len(instruments.head_nodes)]
        pressures[pressures <= 0] = np.nan
        zeros = self._datums - self.atlas.baseline.offsets - expected.amendment.offsets
        read, levels = gauges[:, :metered] + zeros[:metered], gauges[:, metered:]
        gauges[:, expected.distrusted] = np.nan
        multipliers = instruments.network.multipliers(expected.seconds)
        inputs = self._inputs(slots, levels, zeros[metered:], multipliers, expected, recent)
        modes, doubtful = self._modes(gauges, recent)
        missing = np.zeros((len(slots), instruments.channels + len(instruments.stores)), bool)
        missing[:, :metered] = np.isnan(gauges[:, :metered])
        missing[:, instruments.channels :] = np.isnan(levels) & instruments.is_tank
        fillings = self._balance.fillings(slots.times, levels, recent.time, recent.volumes)
        telling = doubtful[:, : len(self._is_pump)].any(axis=1, keepdims=True)
        readout = _Readout(read, missing, multipliers, np.where(telling, fillings.flows, np.nan), expected.amendment)

        first = _Guess(inputs, modes, expected.scales, *np.zeros((2, len(slots))))
        guess = self._refine(first, readout)
        if doubtful.any():
            self._search(guess, first, doubtful, readout)
        numbers = self.atlas.find(guess.inputs, guess.modes)
        modelled, per_scale = np.full((2, len(slots), instruments.channels), np.nan)
        groups, pushes = [], single(np.zeros((len(slots), len(instruments.network.link_ids))))
        for number, rows in by_anchor(numbers):
            groups.append((anchor := self.atlas.anchors[number], rows))
            per_scale[rows] = multipliers[rows] @ anchor.outputs_per_input[: instruments.patterns]
            for _ in range(2):
                modelled[rows], pushes[rows] = anchor.predict(guess.inputs[rows], expected.amendment)
                if not len(rows := self._polish(anchor, rows, guess, readout, modelled, per_scale)):
                    break

        inflows, changes = self._balance.inflows(
            fillings, np.vstack([recent.mode, guess.modes]), np.vstack([recent.inflows, modelled[:, metered:]])
        )
        recent.volumes, recent.inflows = fillings.volumes[-1].copy(), modelled[-1, metered:].copy()
        white = np.hstack([read, inflows]) - modelled
        absurd = np.abs(modelled[:, : len(instruments.head_nodes)]) > HIGHEST_HEAD_M
        for anchor, rows in groups:
            missing[rows, : instruments.channels] = absent = np.isnan(white[rows]) | anchor.blind
            white[rows] = np.where(absent, 0, white[rows]) @ anchor.whitener.T
            per_scale[rows] = per_scale[rows] @ anchor.whitener.T
        recent.time, recent.mode = int(slots.times[-1]), guess.modes[-1].copy()
        recent.heads = guess.inputs[-1, instruments.first_head :].copy()
        residuals = Residuals(slots.times, numbers, white, per_scale, guess.scales, missing, changes, pushes)
        usable = (numbers >= 0) & np.isfinite(white).all(axis=1)
        usable &= ~(absurd & ~missing[:, : absurd.shape[1]]).any(axis=1)
        return residuals if usable.all() else residuals[usable]

    def _polish(
        self, anchor: Anchor, rows: Ints, guess: _Guess, readout: _Readout, modelled: Floats, per_scale: Floats
    ) -> Ints:
        """Take one more step on the second-order prediction, and return the rows that it moved too far."""
        instruments, metered, first_head = self.instruments, self.instruments.metered, self.instruments.first_head
        misses, scales = readout.values[rows] - modelled[rows, :metered], guess.scales[rows]
        # The whitener is triangular, so its first rows leave out the tanks' inflows.
        whitener = anchor.whitener[:metered, :metered]
        steps, heads, _ = fit_slots(anchor, whitener, misses, per_scale[rows], readout.missing[rows], EXACT_SHARE)
        steps = np.maximum(np.minimum(steps, scales / 2), -scales / 2)
        guess.scales[rows] += steps
        guess.inputs[rows, : instruments.patterns] = readout.multipliers[rows] * guess.scales[rows, None]
        modelled[rows] += steps[:, None] * per_scale[rows]
        far = np.abs(steps) > EXACT_SHARE * scales
        if heads is not None and heads.any():
            moves = self._moved(guess.inputs[rows, first_head:], heads) - guess.inputs[rows, first_head:]
            guess.inputs[rows, first_head:] += moves
            modelled[rows] += moves @ anchor.outputs_per_input[first_head:]
            far |= np.abs(moves).max(axis=1) > EXACT_M
        return rows[far]

    def _inputs(
        self, slots: Slots, levels: Floats, zeros: Floats, multipliers: Floats, expected: Expectation, recent: Recent
    ) -> Floats:
        instruments, network = self.instruments, self.instruments.network
        demands = _held(slots.values[:, instruments.meter_sensors], recent.demands)
        recent.demands = demands[-1].copy()
        demands = np.where(np.isnan(demands), multipliers @ network.base_demands[:, instruments.meter_nodes], demands)
        # A level far outside the tank is a sensor's error, and would only make the equations hard to solve.
        spans = instruments.highest - instruments.lowest
        levels = levels + zeros
        heads = instruments.bottoms + np.minimum(
            np.maximum(levels, instruments.lowest - spans), instruments.highest + spans
        )
        heads = _held(heads, recent.heads)
        periods = (expected.seconds + network.pattern_start) // network.pattern_step
        for index, store in enumerate(instruments.stores):
            if not store.is_tank:
                heads[:, index] = instruments.bottoms[index] * store.pattern[periods % len(store.pattern)]
                heads[:, index] += zeros[index]
        return np.hstack([multipliers * expected.scales[:, None], demands, heads])

    def _modes(self, gauges: Floats, recent: Recent) -> tuple[Mask, Mask]:
        """Return the modes as the sensors give them or else as they last were, and which parts are in doubt."""
        instruments, switches = self.instruments, len(self._is_pump)
        flows = np.abs(instruments.pick(gauges, instruments.switch_gauges))
        levels = gauges[:, instruments.metered :]
        # An open valve may carry no flow, but a running pump does.
        running = np.where(flows > instruments.running_flows, 1.0, np.where(self._is_pump, 0 * flows, np.nan))
        room = np.minimum(levels - instruments.lowest, np.where(self._overflows, np.inf, instruments.highest - levels))
        modes = np.hstack([_held(running, recent.mode[:switches]) > 0, room < AT_BRIM])
        return modes, np.hstack([np.isnan(running), room < NEAR_BRIM])

    def _refine(self, guess: _Guess, readout: _Readout) -> _Guess:
        """Fit the scale of demand and the unmeasured heads by Gauss-Newton steps on rough anchors."""
        instruments, metered = self.instruments, self.instruments.metered
        patterns, first_head = instruments.patterns, instruments.first_head
        missing, multipliers = readout.missing, readout.multipliers
        inputs, scales, misfits = guess.inputs.copy(), guess.scales.copy(), np.full(len(missing), np.inf)
        imbalances = np.zeros(len(missing))
        active, balancing = np.arange(len(missing)), not np.isnan(readout.fillings).all()
        for _ in range(MOST_FITS):
            before, heads_before = scales.copy(), inputs[:, first_head:].copy()
            for number, found in by_anchor(self.atlas.find(inputs[active], guess.modes[active], ROUGH)):
                anchor, rows = self.atlas.anchors[number], active[found]
                per_scale = multipliers[rows] @ anchor.outputs_per_input[:patterns]
                estimates = anchor.estimate(inputs[rows], readout.amendment)
                steps, heads, misfits[rows] = _fit_roughly(anchor, readout, rows, estimates, per_scale)
                # A branch that stands still at the anchor has no slope there, and only the second order shows its loss.
                if (misfits[rows] > ASTRAY * DOUBTFUL_MISFIT * metered).any():
                    estimates = anchor.predict(inputs[rows], readout.amendment)[0]
                    steps, heads, misfits[rows] = _fit_roughly(anchor, readout, rows, estimates, per_scale)
                if anchor.blind.any():
                    misfits[rows] += CUT_OFF_COST * (anchor.blind[:metered] & ~missing[rows, :metered]).sum(axis=1)
                if balancing:
                    imbalances[rows] = self._balance.misfits(readout.fillings[rows], estimates[:, metered:])
                scales[rows] += steps
                if heads is not None:
                    inputs[rows, first_head:] = self._moved(inputs[rows, first_head:], heads)
            scales = np.minimum(np.maximum(scales, np.maximum(before / 3, SCALE_BOUNDS[0])), SCALE_BOUNDS[1])
            inputs[:, :patterns] = multipliers * scales[:, None]
            moved = np.abs(inputs[:, first_head:] - heads_before).max(axis=1) > SETTLED_M
            active = np.flatnonzero(moved | (np.abs(scales - before) > SETTLED_SHARE * before))
            if not len(active):
                break
        return _Guess(inputs, guess.modes, scales, misfits + imbalances, imbalances)

    def _moved(self, heads: Floats, deviations: Floats) -> Floats:
        """Move unmeasured heads. They may pass a tank's limits, which is how a full or empty one looks."""
        instruments = self.instruments
        low, high = instruments.lowest - UNKNOWN_HEAD_M, instruments.highest + UNKNOWN_HEAD_M
        moved = np.clip(heads + UNKNOWN_HEAD_M * deviations, instruments.bottoms + low, instruments.bottoms + high)
        return np.where(deviations == 0, heads, moved)

    def _search(self, best: _Guess, first: _Guess, doubtful: Mask, readout: _Readout) -> None:
        """Where the fit is poor, try other modes, and keep what fits best."""
        tolerated = DOUBTFUL_MISFIT * (np.count_nonzero(~readout.missing[:, : self.instruments.metered], axis=1) + 2)
        # A small pump in the wrong state hardly spoils a slot's fit, yet over hours it adds up to a leak at its inlet.
        unknown_pumps = (doubtful[:, : len(self._is_pump)] & self._is_pump).sum(axis=1)
        tolerated[(unknown_pumps > 0) & (unknown_pumps <= FEW_SWITCHES)] = SWITCHING_COST
        hopeful = doubtful.any(axis=1)
        for _ in range(MOST_SEARCHES):
            before = best.misfits.copy()
            for wanted in self._alternatives(best, doubtful):
                if not (poor := hopeful & ((best.misfits > tolerated) | (best.imbalances > DOUBTFUL_BALANCE))).any():
                    return
                modes = np.where(doubtful, wanted, best.modes)
                if not len(rows := np.flatnonzero(poor & (modes != best.modes).any(axis=1))):
                    continue
                # A fit in the wrong mode may have gone far astray, so each trial starts afresh.
                start = _Guess(first.inputs[rows], modes[rows], first.scales[rows], *np.zeros((2, len(rows))))
                trial = self._refine(start, readout[rows])
                better = trial.misfits + SWITCHING_COST < best.misfits[rows]
                for field in fields(best):
                    getattr(best, field.name)[rows[better]] = getattr(trial, field.name)[better]
            hopeful = best.misfits < before

    def _alternatives(self, best: _Guess, doubtful: Mask) -> Iterator[Mask]:
        """Yield the switches' usual states, all tanks open, all pumps off, and single changes of the best so far."""
        places = np.arange(doubtful.shape[1])
        is_switch = places < len(self._is_pump)
        for mode in self._usual_modes:
            yield np.where(is_switch, mode, best.modes)
        yield best.modes & is_switch
        # A station stops as a whole, which single changes don't lead to.
        yield best.modes & ~np.isin(places, np.flatnonzero(self._is_pump))
        cramped = self.atlas.capacity < ROOMY_ATLAS and len(self._is_pump) > FEW_SWITCHES
        cramped &= bool(best.misfits.max() < UNHEARD_OF * DOUBTFUL_MISFIT * self.instruments.metered)
        for place in np.flatnonzero(doubtful.any(axis=0) & ~(is_switch & cramped)):
            yield best.modes ^ (places == place)


def _fit_roughly(
    anchor: Anchor, readout: _Readout, rows: Ints, estimates: Floats, per_scale: Floats
) -> tuple[Floats, Floats | None, Floats]:
    misses = readout.values[rows] - estimates[:, : readout.values.shape[1]]
    return fit_slots(anchor, anchor.rough_whitener, misses, per_scale, readout.missing[rows], SCALE_SPREAD)


def by_anchor(numbers: Ints) -> list[tuple[int, Ints]]:
    """List each anchor that is used, with its rows."""
    return [(number, (numbers == number).nonzero()[0]) for number in sorted(set(numbers.tolist()) - {-1})]


def _held(values: Floats, earlier: Floats | Mask) -> Floats:
    """Fill each missing value with the latest before it."""
    if not np.isnan(values).any():
        return values
    known: Floats = np.vstack([earlier, values], dtype=float)
    return known[latest_rows(known)[1:], np.arange(known.shape[1])]

"""The twin: what the model says that the sensors should read, under the boundary that they measure.

It trusts neither the file's controls nor its clock. Tank levels, metered demands and the states of metered pumps
are taken as read. The demands, and any level or state that no sensor gives, are fitted to each slot.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import Micros
from monitor.water.hydraulics.clock import wall_seconds
from monitor.water.hydraulics.extended_period import HIGHEST_HEAD_M
from monitor.water.twin.balance import Balance
from monitor.water.twin.cache import LinearisationCache, grouped
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import Amendment, Linearisation
from monitor.water.twin.missing import fit_slots
from monitor.water.twin.operating_point import Guess, PointFit, Readout
from monitor.water.twin.precision import single
from monitor.water.twin.profile import DemandProfile, hour_of
from monitor.water.twin.slots import Slots, held_over

# A tank within `AT_BRIM` m of a limit is taken to be full or empty. Within `NEAR_BRIM` m, both states are tried.
AT_BRIM = 0.015
NEAR_BRIM = 0.06
# The scale of demand is expected within this share of its first estimate.
EXACT_SHARE = 0.03
# A demand mode is followed through the head-loss formulas up to this many deviations, and linearly beyond.
FARTHEST_AMOUNT = 4.0
# A history is compared this many slots at a time.
CHUNK = 168


@dataclass(frozen=True)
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
    """Measured less modelled, one row a slot, whitened by each row's linearisation."""

    times: Ints
    seconds: Ints
    """On the wall clock."""
    linearisations: Ints
    white: Floats
    """(slots, channels), at the demand that the profile expects. Only what is not linear in the rest is taken out."""
    per_scale: Floats
    """(slots, channels): what one unit of the scale of demand adds to the modelled values."""
    scales: Floats
    amounts: Floats
    """The scale of demand, and the amount of each demand mode, as fitted."""
    missing: Floats
    """(slots, channels + stores), as `Gaps` takes it."""
    flows: Floats
    """(slots, flow meters), as read; 0 where missing."""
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


class Twin:
    def __init__(self, cache: LinearisationCache, profile: DemandProfile, usual_modes: Mask, lag: float) -> None:
        self.cache, self._profile = cache, profile
        self.instruments = instruments = cache.instruments
        self._balance = Balance(instruments, lag)
        self._points = PointFit(cache, usual_modes, self._balance)
        self._overflows = np.array([store.overflows for store in instruments.stores])
        self._datums = np.zeros(len(instruments.gauge_sensors))
        self._datums[: len(instruments.head_nodes)] = instruments.network.elevations[instruments.head_nodes]

    def compare_all(self, slots: Slots, amendment: Amendment, recent: Recent) -> Iterator[Residuals]:
        """Compare a history, whose linearisations may not all fit in the cache.

        Residuals name their linearisations by number, so each piece must be used before the next is asked for.
        """
        size, waiting = min(CHUNK, self.cache.capacity // 2), []  # each slot may need a linearisation of its own
        for start in range(0, len(slots), size):
            residuals, recent = self.compare(slots[start : start + size], amendment, recent)
            waiting.append(residuals)
            if self.cache.full or start + size >= len(slots):
                yield Residuals.join(waiting)
                waiting = []
                self.cache.thin()

    def compare(self, slots: Slots, amendment: Amendment, recent: Recent) -> tuple[Residuals, Recent]:
        """Return the residuals of the slots that EPANET can solve, and what the next slots need."""
        instruments, baseline, profile = self.instruments, self.cache.baseline, self._profile
        metered, meters = instruments.metered, slice(len(instruments.head_nodes), instruments.metered)
        gauges = instruments.pick(slots.values / instruments.densities, instruments.gauge_sensors)
        # A pipe without pressure may hold air, and then follows no head-loss formula.
        pressures = gauges[:, : meters.start]
        pressures[pressures <= 0] = np.nan
        flows = np.nan_to_num(gauges[:, meters])
        zeros = self._datums - baseline.offsets - amendment.offsets
        read, levels = gauges[:, :metered] + zeros[:metered], gauges[:, metered:]
        read[:, meters] -= flows * (baseline.gains + amendment.gains)

        seconds = wall_seconds(slots.times, instruments.site.timezone)
        hours, clock = hour_of(seconds), seconds + profile.phase
        scales, multipliers = profile.scales[hours], profile.multipliers(instruments.network, seconds)
        usual = profile.amounts[hours] if profile.amounts.size else np.zeros((len(slots), baseline.loadings.shape[1]))
        demands = held_over(slots.values[:, instruments.meter_sensors], recent.demands)
        unread = multipliers @ instruments.network.base_demands[:, instruments.meter_nodes]
        heads = self._heads(levels, zeros[metered:], clock, recent)
        inputs = np.hstack([multipliers * scales[:, None], np.where(np.isnan(demands), unread, demands), heads])
        modes, doubtful = self._modes(gauges, recent)
        missing = np.zeros((len(slots), instruments.channels + len(instruments.stores)), bool)
        missing[:, :metered] = np.isnan(read)
        missing[:, instruments.channels :] = np.isnan(levels) & instruments.is_tank
        fillings = self._balance.fillings(slots.times, levels, recent.time, recent.volumes)
        telling = doubtful[:, : len(self._points.is_pump)].any(axis=1, keepdims=True)
        readout = Readout(read, missing, multipliers, usual, np.where(telling, fillings.flows, np.nan), amendment)

        guess = self._points.fit(Guess(inputs, modes, scales, *np.zeros((2, len(slots)))), doubtful, readout)
        numbers, amounts = self.cache.find(guess.inputs, guess.modes), usual.copy()
        modelled, per_scale = np.full((2, len(slots), instruments.channels), np.nan)
        groups = [(self.cache.linearisations[number], rows) for number, rows in grouped(numbers)]
        pushes = single(np.zeros((len(slots), len(instruments.network.link_ids))))
        for linear, rows in groups:
            per_scale[rows] = multipliers[rows] @ linear.outputs_per_input[: instruments.patterns]
            amounts[rows], modelled[rows], pushes[rows] = self._fit_demands(
                linear, rows, guess, readout, per_scale[rows]
            )

        inflows, changes, spreads = self._balance.inflows(
            fillings, np.vstack([recent.mode, guess.modes]), np.vstack([recent.inflows, modelled[:, metered:]])
        )
        white = np.hstack([read, inflows]) - modelled + per_scale * (guess.scales - scales)[:, None]
        doubts = missing.astype(float)
        for linear, rows in groups:
            doubts[rows, metered : instruments.channels] = spreads[rows] / linear.unknown_sizes[metered:]
            absent = np.isnan(white[rows]) | linear.blind
            doubts[rows, : instruments.channels] = np.maximum(doubts[rows, : instruments.channels], absent)
            misses = white[rows] + (amounts[rows] - usual[rows]) @ linear.outputs_per_mode
            white[rows] = np.where(absent, 0, misses) @ linear.whitener.T
            per_scale[rows] = per_scale[rows] @ linear.whitener.T
        residuals = Residuals(
            slots.times, seconds, numbers, white, per_scale, guess.scales, amounts, doubts, flows, changes, pushes
        )
        usable = (numbers >= 0) & np.isfinite(white).all(axis=1)
        # A Newton step gives absurd heads where a pump works against closed links.
        usable &= ~((np.abs(modelled[:, : meters.start]) > HIGHEST_HEAD_M) & (doubts[:, : meters.start] < 1)).any(
            axis=1
        )
        latest = (
            demands,
            guess.inputs[:, instruments.first_head :],
            guess.modes,
            fillings.volumes,
            modelled[:, metered:],
        )
        recent = Recent(int(slots.times[-1]), *(rows[-1].copy() for rows in latest))
        return (residuals if usable.all() else residuals[usable]), recent

    def _fit_demands(
        self, linear: Linearisation, rows: Ints, guess: Guess, readout: Readout, per_scale: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Move the guess one step on the second-order prediction. Return the modes' amounts, and the prediction."""
        instruments, metered, first_head = self.instruments, self.instruments.metered, self.instruments.first_head
        usual, scales = readout.amounts[rows], guess.scales[rows]
        misses = readout.values[rows] - linear.predict(guess.inputs[rows], usual, readout.amendment)[0][:, :metered]
        # The whitener is triangular, so its first rows leave out the tanks' inflows.
        whitener = linear.whitener[:metered, :metered]
        steps, heads, left, misfits = fit_slots(linear, whitener, misses, per_scale, readout.missing[rows], EXACT_SHARE)
        # A step is at most half the scale, so that demand stays positive.
        guess.scales[rows] += np.maximum(np.minimum(steps, scales / 2), -scales / 2)
        guess.inputs[rows, : instruments.patterns] = readout.multipliers[rows] * guess.scales[rows, None]
        if heads is not None:
            guess.inputs[rows, first_head:] = self._points.moved(guess.inputs[rows, first_head:], heads)
        moves = left @ linear.white_modes[:metered]
        moves /= np.maximum(np.abs(moves).max(axis=1, initial=0) / FARTHEST_AMOUNT, 1)[:, None]
        modelled, pushes = linear.predict(guess.inputs[rows], usual + moves, readout.amendment)
        # Along a pipe with hardly any flow the slopes say nothing of the curve, and the step can go far astray.
        misses = readout.values[rows] - (modelled - moves @ linear.outputs_per_mode)[:, :metered]
        after = fit_slots(linear, whitener, misses, per_scale, readout.missing[rows], EXACT_SHARE)[3]
        if (astray := after > misfits + metered).any():
            moves[astray] = 0
            modelled[astray], pushes[astray] = linear.predict(
                guess.inputs[rows[astray]], usual[astray], readout.amendment
            )
        return usual + moves, modelled, pushes

    def _heads(self, levels: Floats, zeros: Floats, clock: Ints, recent: Recent) -> Floats:
        instruments, network = self.instruments, self.instruments.network
        # A level far outside the tank is a sensor's error, and would only make the equations hard to solve.
        spans = instruments.highest - instruments.lowest
        levels = np.minimum(np.maximum(levels + zeros, instruments.lowest - spans), instruments.highest + spans)
        heads = held_over(instruments.bottoms + levels, recent.heads)
        periods = (clock + network.pattern_start) // network.pattern_step
        for index, store in enumerate(instruments.stores):
            if not store.is_tank:
                heads[:, index] = (
                    instruments.bottoms[index] * store.pattern[periods % len(store.pattern)] + zeros[index]
                )
        return heads

    def _modes(self, gauges: Floats, recent: Recent) -> tuple[Mask, Mask]:
        """Return the modes as the sensors give them or else as they last were, and which parts are in doubt."""
        instruments, switches = self.instruments, len(self._points.is_pump)
        flows = np.abs(instruments.pick(gauges, instruments.switch_gauges))
        levels = gauges[:, instruments.metered :]
        # An open valve may carry no flow, but a running pump does.
        running = np.where(flows > instruments.running_flows, 1.0, np.where(self._points.is_pump, 0 * flows, np.nan))
        room = np.minimum(levels - instruments.lowest, np.where(self._overflows, np.inf, instruments.highest - levels))
        modes = np.hstack([held_over(running, recent.mode[:switches]) > 0, room < AT_BRIM])
        return modes, np.hstack([np.isnan(running), room < NEAR_BRIM])

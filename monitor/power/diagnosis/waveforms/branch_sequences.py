"""What may happen to one branch in an episode.

A branch moves between states, one move for each transient:

| From             | To               | By                                                         |
|------------------|------------------|------------------------------------------------------------|
| closed           | open, at any end | a trip                                                     |
| closed           | open, one pole   | a fault on it, which its breakers clear                    |
| open, one pole   | closed           | a reclosing                                                |
| open, one pole   | open             | a reclosing onto the fault, or the other poles that follow |
"""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from typing import TypeAlias

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.priors import Priors
from monitor.power.diagnosis.waveforms.sequences import (
    FAULT_DEPTHS,
    FAULT_TURN,
    STAGGERED,
    STAYS,
    BranchState,
    Sequences,
    Sized,
    Term,
    Timeline,
    fault_terms,
)
from monitor.power.diagnosis.waveforms.transients import Transient
from monitor.power.physics.dynamics import Dynamics
from monitor.power.physics.grid import Complexes


class FaultFeed(StrEnum):
    """Whether a move begins with a fault, and which end then feeds it longer."""

    NONE = "none"
    BOTH_ENDS = "both"
    FROM_START = "start"
    FROM_END = "end"


Move: TypeAlias = tuple[BranchState, FaultFeed, float]
"""The state that it leads to, its fault, and its chance."""

MOVES: dict[BranchState, tuple[Move, ...]] = {
    BranchState.CLOSED: (
        (BranchState.OPEN, FaultFeed.NONE, 0.4),
        (BranchState.OPEN_AT_START, FaultFeed.NONE, 0.05),
        (BranchState.OPEN_AT_END, FaultFeed.NONE, 0.05),
        (BranchState.OPEN, FaultFeed.BOTH_ENDS, 0.3),
        (BranchState.OPEN, FaultFeed.FROM_START, 0.05),
        (BranchState.OPEN, FaultFeed.FROM_END, 0.05),
        (BranchState.ONE_POLE, FaultFeed.BOTH_ENDS, 0.1),
    ),
    BranchState.OPEN: (
        (BranchState.CLOSED, FaultFeed.NONE, 0.6),
        (BranchState.OPEN, FaultFeed.FROM_START, 0.15),
        (BranchState.OPEN, FaultFeed.FROM_END, 0.15),
    ),
    BranchState.ONE_POLE: (
        (BranchState.CLOSED, FaultFeed.NONE, 0.6),
        (BranchState.OPEN, FaultFeed.BOTH_ENDS, 0.2),
        (BranchState.OPEN, FaultFeed.NONE, 0.1),
    ),
    BranchState.OPEN_AT_START: ((BranchState.OPEN, FaultFeed.NONE, 0.5), (BranchState.CLOSED, FaultFeed.NONE, 0.2)),
    BranchState.OPEN_AT_END: ((BranchState.OPEN, FaultFeed.NONE, 0.5), (BranchState.CLOSED, FaultFeed.NONE, 0.2)),
}
ONE_POLE_SHARE = 0.43  # of a line's current that one open pole stops, if Z₂ = Z₁ and Z₀ = 3·Z₁ round its loop
ONE_POLE_SPREAD = 0.3  # of that share
FLOW_ERROR, REACTIVE_ERROR = 0.1, 0.1  # of a branch's power, beyond the uncertainty of the operating point
FLOW_DRIFT = 1.5  # times those errors, that they may grow in a second
FIRST_BREAKER = 0.55  # of a fault's time, if one end is cleared before the other
FAULT_PLACE = 0.3  # of a line's length, about its middle
USUAL_DEPTH = 0.3  # the share of its voltage that the place of a fault loses


def branch_sequences(
    dynamics: Dynamics, timeline: Timeline, priors: Priors, flow_spreads: Floats, possible: Mask
) -> Iterator[Sequences]:
    """Yield each series of moves, on all `possible` branches.

    `flow_spreads` are the standard deviations of the branches' active powers, in pu.
    """
    for first in (BranchState.CLOSED, BranchState.OPEN):
        branches = np.flatnonzero(possible & (dynamics.grid.closed == (first == BranchState.CLOSED)))
        if len(branches):
            switched = _Branches(dynamics, branches, priors, flow_spreads)
            for moves in _paths(first, len(timeline.transients)):
                yield switched.through(timeline, first, moves)
                if first == BranchState.CLOSED and moves[0][1] in (FaultFeed.FROM_START, FaultFeed.FROM_END):
                    yield from (switched.through(each, first, moves) for each in timeline.with_earlier_fault())


def _paths(state: BranchState, transients: int) -> Iterator[tuple[Move, ...]]:
    """Yield each series of moves in which something happens."""

    def onward(state: BranchState, left: int) -> Iterator[tuple[Move, ...]]:
        for move in (*MOVES[state], (state, FaultFeed.NONE, STAYS)):
            yield from ((move, *rest) for rest in (onward(move[0], left - 1) if left > 1 else [()]))

    return (
        path
        for path in onward(state, transients)
        if any(to != state or fault != FaultFeed.NONE for to, fault, _ in path)
    )


class _Branches:
    """Branches that are all closed or all open."""

    def __init__(self, dynamics: Dynamics, branches: Ints, priors: Priors, flow_spreads: Floats) -> None:
        grid = dynamics.grid
        self._closed = bool(grid.closed[branches[0]])
        self.elements: list[tuple[int, ...]] = [(branch,) for branch in branches.tolist()]
        self._ports, self._log_priors = dynamics.ports(branches), priors.branches[branches] + np.log(2)
        self._admittance = admittance = grid.admittance[branches]
        buses = dynamics.port_buses[self._ports]
        self._impedance = dynamics.impedance[buses[:, :, None], buses[:, None, :]]
        self._voltage = dynamics.voltage[buses]
        # The currents that stand for the switching, for each pu of power that the branch would carry.
        self._carried = (self._gain(np.eye(2) + 0 * admittance, True) @ np.array([1, -1])) * self._voltage[:, :1]
        power = np.abs((admittance @ self._voltage[..., None])[:, 0, 0])
        self._active = np.hypot(FLOW_ERROR * power, flow_spreads[branches])
        self._reactive = np.hypot(REACTIVE_ERROR * power, flow_spreads[branches])
        self._gains = {state: self._state_gain(state) for state in BranchState}

    def through(self, timeline: Timeline, state: BranchState, moves: tuple[Move, ...]) -> Sequences:
        """Follow one series of moves from a state. `away` is how far the branch is from that state in each cell."""
        first, gains, terms, sized, away = state, [], [], [], 0 * timeline.cells
        for transient, (to, fault, _) in zip(timeline.transients, moves, strict=True):
            time = transient.middle
            if fault != FaultFeed.NONE:
                time = transient.end if fault == FaultFeed.BOTH_ENDS else transient.start
                if state == BranchState.CLOSED and fault != FaultFeed.BOTH_ENDS:
                    transient = replace(transient, end=max(transient.end, transient.start + STAGGERED))
                    time += FIRST_BREAKER * (transient.end - transient.start)
                sized.append(self._fault(timeline, transient, time, int(fault == FaultFeed.FROM_END)))
            if to != state:
                change = self._gains[to] - self._gains[state]
                gains.append((timeline.step(time), change))
                terms.append(Term(timeline.blip(time), (change @ self._voltage[..., None])[..., 0], 1.0))
                away = away + timeline.step(time) * (_openness(to) - _openness(state))
            if to == BranchState.ONE_POLE and state != BranchState.ONE_POLE:
                until = next((t.middle for t in timeline.transients if t.start > transient.start), np.inf)
                stopped = (self._gains[to] @ self._voltage[..., None])[..., 0]
                terms.append(Term(timeline.pulse(time, until), stopped, ONE_POLE_SPREAD))
            state = to
        if gains:
            # The errors of the rest of the grid change what the branch would carry, more so as the rotors move.
            since = np.cumsum(away) * (timeline.cells[1] - timeline.cells[0]) * away
            for waveform in (away, FLOW_DRIFT * since, FLOW_DRIFT * np.sin(np.pi * since)):
                terms += [
                    Term(waveform, self._carried, self._active),
                    Term(waveform, 1j * self._carried, self._reactive),
                ]
        log_priors = self._log_priors + sum(np.log(chance) for *_, chance in moves)
        states = tuple(to for to, *_ in moves)
        cause = Cause.SWITCHING if (state == BranchState.CLOSED) != self._closed else Cause.RECLOSING
        faulted = any(fault != FaultFeed.NONE for _, fault, _ in moves)
        return Sequences(
            cause,
            self.elements,
            self._ports,
            log_priors,
            tuple(gains),
            tuple(terms),
            tuple(sized),
            (first, *states),
            faulted,
            tuple(
                to != before or fault != FaultFeed.NONE
                for before, (to, fault, _) in zip((first, *states), moves, strict=False)
            ),
        )

    def _gain(self, change: Complexes, of_currents: bool = False) -> Complexes:
        """Return −(1 + ΔY·Z)⁻¹·ΔY for a change of admittance, by the compensation theorem."""
        switched = self._admittance * (-1 if self._closed else 1) if of_currents else change
        return np.asarray(-np.linalg.solve((1 + 1e-9) * np.eye(2) + switched @ self._impedance, change))

    def _state_gain(self, state: BranchState) -> Complexes:
        """Return the gain (branches, 2, 2) that takes the branches from their present state to this one."""
        own = self._admittance
        if state == BranchState.ONE_POLE:
            return ONE_POLE_SHARE * self._state_gain(BranchState.OPEN)
        after = own * (state == BranchState.CLOSED)
        if state in (BranchState.OPEN_AT_START, BranchState.OPEN_AT_END):
            live = int(state == BranchState.OPEN_AT_START)
            after[:, live, live] = own[:, live, live] - own[:, 0, 1] * own[:, 1, 0] / own[:, 1 - live, 1 - live]
        return self._gain(after - own * self._closed)

    def _fault(self, timeline: Timeline, transient: Transient, parted: float, live: int) -> Sized:
        """A fault draws from both ends until the first breaker opens at `parted`, and then from the `live` end."""
        series = -1 / self._admittance[:, 0, 1]
        thevenin = self._impedance.mean(axis=(1, 2)) + series / 4
        current, terms = -self._voltage.mean(axis=1) / thevenin, []
        if parted > transient.start:
            terms += fault_terms(timeline, transient.start, parted, current[:, None] * [0.5, 0.5])
            moved, pulse = current[:, None] * [-1, 1], terms[0].waveform
            terms += [Term(pulse, moved, FAULT_PLACE), Term(pulse, 1j * moved, FAULT_TURN * FAULT_PLACE)]
        if parted < transient.end:
            through = (np.eye(2) + self._gains[BranchState.OPEN] @ self._impedance)[:, :, live]
            alone = np.vecdot(self._impedance[:, live].conj(), through) + series / 2
            weaker = thevenin / (thevenin + USUAL_DEPTH * (alone - thevenin))
            terms += fault_terms(timeline, parted, transient.end, through * (current * weaker)[:, None])
        return Sized(tuple(terms), *FAULT_DEPTHS)


def _openness(state: BranchState) -> float:
    return {BranchState.CLOSED: 0.0, BranchState.ONE_POLE: 2 * ONE_POLE_SHARE}.get(state, 1.0)

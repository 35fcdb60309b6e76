"""The sequences of events that could have caused an episode's transients, as currents into the grid.

A branch moves between states, one move for each transient:

| From             | To               | By                                                         |
|------------------|------------------|------------------------------------------------------------|
| closed           | open, at any end | a trip                                                     |
| closed           | open, one pole   | a fault on it, which its breakers clear                    |
| open, one pole   | closed           | a reclosing                                                |
| open, one pole   | open             | a reclosing onto the fault, or the other poles that follow |
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeAlias

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.priors import FAULT_SHARE, GENERATOR_SHARE, LOAD_SHARE, Priors
from monitor.power.diagnosis.waveforms.transients import Transient
from monitor.power.physics.dynamics import Dynamics
from monitor.power.physics.grid import Complexes


class BranchState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    OPEN_AT_START = "open_at_first_bus"
    OPEN_AT_END = "open_at_second_bus"
    ONE_POLE = "one_pole_open"


class Fault(StrEnum):
    """Whether a move begins with a fault, and which end then feeds it longer."""

    NONE = "none"
    BOTH_ENDS = "both"
    FROM_START = "start"
    FROM_END = "end"


Move: TypeAlias = tuple[BranchState, Fault, float]
"""The state that it leads to, its fault, and its chance."""

MOVES: dict[BranchState, tuple[Move, ...]] = {
    BranchState.CLOSED: (
        (BranchState.OPEN, Fault.NONE, 0.4),
        (BranchState.OPEN_AT_START, Fault.NONE, 0.05),
        (BranchState.OPEN_AT_END, Fault.NONE, 0.05),
        (BranchState.OPEN, Fault.BOTH_ENDS, 0.3),
        (BranchState.OPEN, Fault.FROM_START, 0.05),
        (BranchState.OPEN, Fault.FROM_END, 0.05),
        (BranchState.ONE_POLE, Fault.BOTH_ENDS, 0.1),
    ),
    BranchState.OPEN: (
        (BranchState.CLOSED, Fault.NONE, 0.6),
        (BranchState.OPEN, Fault.FROM_START, 0.15),
        (BranchState.OPEN, Fault.FROM_END, 0.15),
    ),
    BranchState.ONE_POLE: (
        (BranchState.CLOSED, Fault.NONE, 0.6),
        (BranchState.OPEN, Fault.BOTH_ENDS, 0.2),
        (BranchState.OPEN, Fault.NONE, 0.1),
    ),
    BranchState.OPEN_AT_START: ((BranchState.OPEN, Fault.NONE, 0.5), (BranchState.CLOSED, Fault.NONE, 0.2)),
    BranchState.OPEN_AT_END: ((BranchState.OPEN, Fault.NONE, 0.5), (BranchState.CLOSED, Fault.NONE, 0.2)),
}
STAYS = 0.1  # the chance that a transient is noise, or another element's
ONE_POLE_SHARE = 0.43  # of a line's current that one open pole stops, if Z₂ = Z₁ and Z₀ = 3·Z₁ round its loop
ONE_POLE_SPREAD = 0.3  # of that share
FLOW_ERROR, REACTIVE_ERROR = 0.1, 0.1  # of a branch's power, beyond what the operating point leaves open
FLOW_DRIFT = 1.5  # times those errors, that they may grow in a second
STAGGERED = 0.1  # s from a fault to its second breaker, at least, if one end is cleared before the other
FIRST_BREAKER = 0.55  # of a fault's time, if one end is cleared before the other
TIMING = 0.02  # s by which the time of a step may be wrong
FAULT_TURN = 0.25  # rad by which a fault's resistance may turn its current
FAULT_PLACE = 0.3  # of a line's length, about its middle
USUAL_DEPTH, FAULT_DEPTHS = 0.3, (0.02, 1.0)  # the share of its voltage that the place of a fault loses
TAP_STEP, TAP_SHARE = 0.0125, 0.1  # of a ratio, and of all sudden changes
BARE_BUS_WEIGHT = 0.1  # of a step at a bus where the case has no load, against one where it has
SIZE_SPREAD = 0.6  # of a size, about the one that fits: its prior is even in the logarithm...
SIZE_CHANCE = 0.4  # ...and so much of it lies within that spread


@dataclass(frozen=True, eq=False)
class Term:
    """A current of uncertain size: a waveform over the cells, times a direction (cases, 2) at the two ports."""

    waveform: Floats
    direction: Complexes
    spread: Floats | float
    mean: float = 0.0


@dataclass(frozen=True, eq=False)
class Sized:
    """Terms whose means and spreads are multiples of one unknown size, which is that of the first."""

    terms: tuple[Term, ...]
    least: Floats | float
    most: Floats | float
    signed: bool = False


@dataclass(frozen=True, eq=False)
class Sequences:
    """One sequence of events, at each of many places."""

    cause: Cause
    elements: list[tuple[int, ...]]
    ports: Ints
    log_priors: Floats
    gains: tuple[tuple[Floats, Complexes], ...] = ()
    """Waveforms, and the gains (cases, 2, 2) of `Dynamics.simulate` that they switch in."""
    terms: tuple[Term, ...] = ()
    sized: tuple[Sized, ...] = ()
    states: tuple[BranchState, ...] = ()
    """Of a branch, after each transient."""
    faulted: bool = False
    explains: tuple[bool, ...] = ()
    """Whether it has a cause for each transient."""
    largest: Floats | None = None
    """The size that a step of load or generation seldom passes."""

    @property
    def ends_on_one_pole(self) -> bool:
        return self.states[-1:] == (BranchState.ONE_POLE,)


class Timeline:
    """The waveforms of an episode's transients, over cells of time."""

    def __init__(self, cells: Floats, transients: list[Transient]) -> None:
        self.cells, self.transients, self._width = cells, transients, cells[1] - cells[0]

    def with_earlier_fault(self) -> list["Timeline"]:
        """If the first transient is too short for a fault and two breakers, the edges found may be the breakers'."""
        first, *others = self.transients
        earlier = replace(first, start=first.end - STAGGERED)
        return [Timeline(self.cells, [earlier, *others])] if earlier.start < first.start - TIMING else []

    def step(self, time: float) -> Floats:
        return np.asarray(np.clip((self.cells - time) / self._width + 0.5, 0, 1))

    def pulse(self, start: float, end: float) -> Floats:
        return self.step(start) - self.step(end)

    def blip(self, time: float) -> Floats:
        """What a step gains by coming TIMING earlier."""
        return self.pulse(time - TIMING, time + TIMING) / 2


def sequences(
    dynamics: Dynamics, timeline: Timeline, priors: Priors, flow_spreads: Floats, area: Ints
) -> list[Sequences]:
    """List what may have happened among the buses of an `area`.

    `flow_spreads` are the standard deviations of the branches' active powers.
    """
    grid, found = dynamics.grid, list[Sequences]()
    possible = np.isin(grid.ends, area).all(axis=1) & np.isfinite(priors.branches)
    for first in (BranchState.CLOSED, BranchState.OPEN):
        branches = np.flatnonzero(possible & (grid.closed == (first == BranchState.CLOSED)))
        if len(branches):
            switched = _Branches(dynamics, branches, priors, flow_spreads)
            for moves in _paths(first, len(timeline.transients)):
                found.append(switched.through(timeline, first, moves))
                if first == BranchState.CLOSED and moves[0][1] in (Fault.FROM_START, Fault.FROM_END):
                    found += [switched.through(each, first, moves) for each in timeline.with_earlier_fault()]
    for transient in timeline.transients:
        alone = list(_at_buses(dynamics, timeline, transient, area))
        if len(transformers := np.flatnonzero(possible & grid.closed & grid.transformer)):
            alone.append(_taps(dynamics, transformers, timeline.step(transient.middle)))
        others = (len(timeline.transients) - 1) * np.log(STAYS)
        explains = tuple(each is transient for each in timeline.transients)
        found += [replace(each, log_priors=each.log_priors + others, explains=explains) for each in alone]
    return found


def _paths(state: BranchState, transients: int) -> Iterator[tuple[Move, ...]]:
    """Yield each series of moves in which something happens."""

    def onward(state: BranchState, left: int) -> Iterator[tuple[Move, ...]]:
        for move in (*MOVES[state], (state, Fault.NONE, STAYS)):
            yield from ((move, *rest) for rest in (onward(move[0], left - 1) if left > 1 else [()]))

    return (
        path for path in onward(state, transients) if any(to != state or fault != Fault.NONE for to, fault, _ in path)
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
        first, gains, terms, sized, away = state, [], [], [], 0 * timeline.cells
        for transient, (to, fault, _) in zip(timeline.transients, moves, strict=True):
            time = transient.middle
            if fault != Fault.NONE:
                if state == BranchState.CLOSED and fault != Fault.BOTH_ENDS:
                    transient = replace(transient, end=max(transient.end, transient.start + STAGGERED))
                time = transient.end if fault == Fault.BOTH_ENDS else transient.start
                if state == BranchState.CLOSED and fault != Fault.BOTH_ENDS:
                    time += FIRST_BREAKER * (transient.end - transient.start)
                sized.append(self._fault(timeline, transient, time, int(fault == Fault.FROM_END)))
            if to != state:
                change = self._gains[to] - self._gains[state]
                gains.append((timeline.step(time), change))
                terms.append(Term(timeline.blip(time), (change @ self._voltage[..., None])[..., 0], 1.0))
                away = away + timeline.step(time) * (_openness(to) - _openness(state))
            if to == BranchState.ONE_POLE != state:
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
        faulted = any(fault != Fault.NONE for _, fault, _ in moves)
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
                to != before or fault != Fault.NONE
                for before, (to, fault, _) in zip((first, *states), moves, strict=False)
            ),
        )

    def _gain(self, change: Complexes, of_currents: bool = False) -> Complexes:
        """Return −(1 + ΔY·Z)⁻¹·ΔY for a change of admittance, by the compensation theorem."""
        switched = self._admittance * (-1 if self._closed else 1) if of_currents else change
        return np.asarray(-np.linalg.solve((1 + 1e-9) * np.eye(2) + switched @ self._impedance, change))

    def _state_gain(self, state: BranchState) -> Complexes:
        own = self._admittance
        if state == BranchState.ONE_POLE:
            return ONE_POLE_SHARE * self._state_gain(BranchState.OPEN)
        after = own * (state == BranchState.CLOSED)
        if state in (BranchState.OPEN_AT_START, BranchState.OPEN_AT_END):
            live = int(state == BranchState.OPEN_AT_START)
            after[:, live, live] = own[:, live, live] - own[:, 0, 1] * own[:, 1, 0] / own[:, 1 - live, 1 - live]
        return self._gain(after - own * self._closed)

    def _fault(self, timeline: Timeline, transient: Transient, parted: float, live: int) -> Sized:
        """A fault draws from both ends, in shares that its place decides, and from `parted` on from the `live` one."""
        series = -1 / self._admittance[:, 0, 1]
        thevenin = self._impedance.mean(axis=(1, 2)) + series / 4
        current, terms = -self._voltage.mean(axis=1) / thevenin, []
        if parted > transient.start:
            terms += _drawn(timeline, transient.start, parted, current[:, None] * [0.5, 0.5])
            moved, pulse = current[:, None] * [-1, 1], terms[0].waveform
            terms += [Term(pulse, moved, FAULT_PLACE), Term(pulse, 1j * moved, FAULT_TURN * FAULT_PLACE)]
        if parted < transient.end:
            through = (np.eye(2) + self._gains[BranchState.OPEN] @ self._impedance)[:, :, live]
            alone = np.vecdot(self._impedance[:, live].conj(), through) + series / 2
            weaker = thevenin / (thevenin + USUAL_DEPTH * (alone - thevenin))
            terms += _drawn(timeline, parted, transient.end, through * (current * weaker)[:, None])
        return Sized(tuple(terms), *FAULT_DEPTHS)


def _openness(state: BranchState) -> float:
    return {BranchState.CLOSED: 0.0, BranchState.ONE_POLE: 2 * ONE_POLE_SHARE}.get(state, 1.0)


def _drawn(timeline: Timeline, start: float, end: float, current: Complexes) -> list[Term]:
    pulse = timeline.pulse(start, end)
    edges = (Term(timeline.blip(time), current, 1.0) for time in (start, end))
    return [Term(pulse, current, SIZE_SPREAD, 1.0), Term(pulse, 1j * current, FAULT_TURN), *edges]


def _at_buses(dynamics: Dynamics, timeline: Timeline, transient: Transient, area: Ints) -> Iterator[Sequences]:
    """Yield a step of load, one of generation, one of reactive power, and a fault after which nothing is open."""
    grid = dynamics.grid
    live = grid.islands() >= 0
    places = np.flatnonzero(live[dynamics.region] & np.isin(dynamics.region, area))
    buses, ports = dynamics.region[places], np.column_stack([places, places])
    elements: list[tuple[int, ...]] = [(bus,) for bus in buses.tolist()]
    unit = np.outer(1 / dynamics.voltage[places].conj(), [1, 0])
    step, blip = timeline.step(transient.middle), timeline.blip(transient.middle)
    loaded = np.where(grid.load.real != 0, 1, BARE_BUS_WEIGHT) * live
    usual = np.median(np.abs(grid.load[grid.load != 0])) if grid.load.any() else grid.rating.max()
    loads = np.where(grid.load != 0, np.abs(grid.load), usual)
    machines = (grid.rating > 0) + 1e-12
    for cause, chances, largest, lead, other in (
        (Cause.LOAD, LOAD_SHARE * loaded / loaded.sum(), loads, unit, 0.35),
        (Cause.GENERATOR, GENERATOR_SHARE * machines / machines.sum(), 2 * grid.rating + 1e-9, unit, 0.5),
        (Cause.LOAD, LOAD_SHARE / 2 * live / live.sum(), np.full(len(live), usual), -1j * unit, 0.03),
    ):
        terms = Term(step, lead, SIZE_SPREAD, 1.0), Term(step, 1j * lead, other), Term(blip, lead, 1.0)
        sized = Sized(terms, 1e-3 * largest[buses], 3 * largest[buses], signed=True)
        log_priors = np.log(chances[buses] / 2)
        yield Sequences(cause, elements, ports, log_priors, sized=(sized,), largest=largest[buses])
    drawn = np.outer(-dynamics.voltage[places] / dynamics.impedance[places, places], [1, 0])
    log_priors = np.full(len(places), np.log(FAULT_SHARE / 3 / live.sum()))
    fault = Sized(tuple(_drawn(timeline, transient.start, transient.end, drawn)), *FAULT_DEPTHS)
    yield Sequences(Cause.FAULT, elements, ports, log_priors, sized=(fault,), faulted=True)


def _taps(dynamics: Dynamics, branches: Ints, step: Floats) -> Sequences:
    grid, ports = dynamics.grid, dynamics.ports(branches)
    change = grid.admittance[branches] * np.array([[2, 1], [1, 0]])
    term = Term(step, (change @ grid.voltage[grid.ends[branches], None])[..., 0], TAP_STEP)
    log_priors = np.full(len(branches), np.log(TAP_SHARE / np.count_nonzero(grid.transformer)))
    return Sequences(Cause.TAP, [(branch,) for branch in branches.tolist()], ports, log_priors, terms=(term,))

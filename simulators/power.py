"""A power grid whose PMUs read an AC power flow, with rotor swings after each event."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, MINUTE, SECOND, Micros
from monitor.core.errors import InputError
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.power.physics import flow
from monitor.power.physics.grid import Complexes, Grid
from simulators.plant import Plant, Stretch
from simulators.power_dynamics import Ambient, Circuit, Machines, Motion, Swing, stacked
from simulators.power_pmus import Pmus
from simulators.power_protection import (
    BRANCH_FAULTS,
    CLEARING_TIME,
    SINGLE_POLE_DEAD_TIME,
    State,
    admittance_in,
    operations,
    state_at,
)
from simulators.scenario import Fault, FaultKind, Scenario

DAILY_CYCLE = 0.05  # of the load, either way
FLUCTUATIONS = ((0.002, 3.0), (0.005, 600.0))  # each load's relative spread, and the seconds that it remembers
FREQUENCY_WANDER = (0.015, 60.0)  # Hz, and the seconds that it remembers
FREQUENCY_OFFSET = 0.02  # Hz at most
LOAD_KNOT = 0.02  # the power flow is solved at these steps of the load, and interpolated between them
NUDGE = 1000  # µs over which a frequency is measured
USUAL_LOAD_STEP = 0.3  # of the bus's load
MOST_TRIES = 30
ERROR_SHARES = tuple(0.5**halvings for halvings in range(8))


class PowerPlant(Plant):
    usual_step = SECOND / 30
    usual_duration = MINUTE
    fault_kinds = BRANCH_FAULTS | frozenset({FaultKind.LOAD_STEP, FaultKind.GENERATOR_TRIP, FaultKind.SHORT_CIRCUIT})

    def __init__(self, network: Grid, site: Site, scenario: Scenario) -> None:
        self._scenario, self._pmus = scenario, Pmus(network, site, scenario.filters, scenario.step / SECOND)
        buses = self._pmus.buses
        self._rows = buses if self._pmus.only_angles else np.append(buses, buses + len(network.buses))
        random, count = np.random.default_rng([scenario.seed, len(network.buses)]), len(network.buses)
        self._machines = Machines(random.uniform(0.17, 0.35, count), random.uniform(3, 7, count))
        branch_error = scenario.model_error * random.uniform(-1, 1, (len(network.branches), 1, 1))
        self._grid = _real_grid(network, branch_error, scenario.model_error * random.uniform(-1, 1, count))
        self._loads = np.flatnonzero(network.load != 0)

    def elements(self, kind: FaultKind) -> Sequence[str]:
        grid = self._grid
        if kind in BRANCH_FAULTS:
            return [name for name, closed in zip(grid.branches, grid.closed, strict=True) if closed]
        possible = grid.rating > 0 if kind == FaultKind.GENERATOR_TRIP else grid.islands() >= 0
        return [grid.buses[bus] for bus in np.flatnonzero(possible)]

    def complete(self, fault: Fault, others: Sequence[Fault], random: np.random.Generator) -> Fault:
        if fault.kind == FaultKind.SHORT_CIRCUIT and fault.end is None:
            fault = replace(fault, end=fault.start + CLEARING_TIME)
        if fault.kind == FaultKind.SINGLE_POLE and fault.end is None:
            fault = replace(fault, end=fault.start + CLEARING_TIME + SINGLE_POLE_DEAD_TIME)
        if fault.element is None:
            fault = replace(fault, element=self._choose(fault, others, random))
        if fault.kind == FaultKind.LOAD_STEP and fault.size is None:
            loads = self._grid.load.real * self._grid.base_mva
            own = loads[self._grid.buses.index(str(fault.element))]
            fault = replace(fault, size=round(USUAL_LOAD_STEP * float(own or loads[self._loads].mean()), 3))
        return fault

    def run(self, times: Iterator[Ints], faults: Sequence[Fault], random: np.random.Generator) -> Iterator[Stretch]:
        scenario, step = self._scenario, self._scenario.step / SECOND
        changes = {time for fault in faults for time in (fault.start, fault.end) if time is not None}
        changes |= {each.time for fault in faults if fault.kind in BRANCH_FAULTS for each in operations(fault)}
        moments = [scenario.start, *(time for time in sorted(changes) if time > scenario.start)]
        # Built first, so that a state with no power flow is refused before any reading is given out.
        spells: list[_Spell] = []
        for moment in moments:
            active = [f for f in faults if f.start <= moment and (f.end is None or moment < f.end)]
            spells.append(_Spell(self, active, moment, spells[-1] if spells else None))
        loads = [_Wander(*shape, len(self._loads), step, random.spawn(1)[0]) for shape in FLUCTUATIONS]
        frequency = _Wander(*FREQUENCY_WANDER, 1, step, random.spawn(1)[0])
        offset, phase = random.uniform(-FREQUENCY_OFFSET, FREQUENCY_OFFSET), random.uniform(-np.pi, np.pi)
        for frames in times:
            fluctuation = loads[0].next(len(frames)) + loads[1].next(len(frames))
            hertz = offset + frequency.next(len(frames))
            phases = phase + 2 * np.pi * step * hertz.cumsum(axis=0)
            phase = float(phases[-1, 0]) % (2 * np.pi)
            bounds = pairwise([*frames.searchsorted(moments), len(frames)])
            parts = [(s, frames[a:b], fluctuation[a:b]) for s, (a, b) in zip(spells, bounds, strict=True) if a < b]
            if self._pmus.only_angles:
                values = np.concatenate([spell.voltages(own, loading) for spell, own, loading in parts]) + phases
            else:
                phasors = np.concatenate([s.phasors(s.voltages(own, loading)) for s, own, loading in parts])
                for before, after in pairwise(spells):
                    if (near := np.abs(frames - after.start) < self._pmus.reach * SECOND).any():
                        sudden = after.phasors_at(after.start) - before.phasors_at(after.start)
                        phasors[near] += self._pmus.smearing((frames[near] - after.start) / SECOND, sudden)
                speeds = np.concatenate([spell.frequencies(own) for spell, own, _ in parts])
                values = self._pmus.values(phasors * np.exp(1j * phases), speeds + hertz)
            yield Stretch(Readings(frames, values))

    def load_scale(self, times: Ints) -> Floats:
        scenario = self._scenario
        ramp = scenario.load_ramp * (times - scenario.start) / scenario.duration
        return np.asarray((scenario.load_scale + ramp) * (1 + DAILY_CYCLE * np.sin(2 * np.pi * (times % DAY) / DAY)))

    def scheduled(self, faults: Sequence[Fault], scale: float, time: Micros | None = None) -> Grid:
        """Return the grid under these faults at a time, by default once their breakers are done,
        before its generators share out the imbalance.
        """
        grid = self._grid
        load, generation, rating, closed = (
            grid.load * scale,
            grid.generation * scale,
            grid.rating.copy(),
            grid.closed.copy(),
        )
        admittance = grid.admittance.copy()
        for fault in faults:
            if fault.kind in BRANCH_FAULTS:
                branch, state = grid.branches.index(str(fault.element)), state_at(fault, time)
                closed[branch] &= state != State.OPEN
                admittance[branch] = admittance_in(state, admittance[branch])
            elif fault.kind == FaultKind.LOAD_STEP:
                load[grid.buses.index(str(fault.element))] += (fault.size or 0) / grid.base_mva
            elif fault.kind == FaultKind.GENERATOR_TRIP:
                bus = grid.buses.index(str(fault.element))
                generation[bus] = rating[bus] = 0
        regulated = grid.regulated & (rating > 0)
        grid = replace(grid, admittance=admittance)
        return replace(grid, load=load, generation=generation, rating=rating, closed=closed, regulated=regulated)

    def _choose(self, fault: Fault, others: Sequence[Fault], random: np.random.Generator) -> str:
        """Pick among the larger half of the elements one whose loss the grid rides through in one piece."""
        grid = self._grid
        if fault.kind in BRANCH_FAULTS:
            names, sizes = grid.branches, np.abs(grid.flows()[:, 0].real)
        else:
            power = grid.generation if fault.kind == FaultKind.GENERATOR_TRIP else grid.load
            names, sizes = grid.buses, np.maximum(power.real, 0) * (grid.islands() >= 0)
        taken = {other.element for other in others}
        scale = float(self.load_scale(np.array([fault.start]))[0])
        before = self.scheduled(others, scale).islands()
        large = sizes >= np.median(sizes[sizes > 0]) if sizes.any() else sizes > 0
        order = [*random.permutation(np.flatnonzero(large)), *random.permutation(np.flatnonzero(~large & (sizes > 0)))]
        opened = replace(fault, kind=FaultKind.TRIP) if fault.kind in BRANCH_FAULTS else fault
        free = (names[index] for index in order if names[index] not in taken)
        states = ((name, self.scheduled([*others, replace(opened, element=name)], scale)) for name in free)
        whole = ((name, state) for name, state in states if np.array_equal(state.islands(), before))
        for _, (name, state) in zip(range(MOST_TRIES), whole, strict=False):
            if flow.solve(state):
                return str(name)
        raise InputError(f"found no place for a {fault.kind} that leaves the grid whole and stable; name one")


class _Spell:
    """The time from one switching event to the next."""

    def __init__(self, plant: PowerPlant, faults: list[Fault], start: Micros, previous: "_Spell | None") -> None:
        self._plant, self._faults, self.start = plant, faults, start
        self._knots: dict[int, Floats] = {}
        scale, grid = plant.load_scale(np.array([start])), plant._grid
        lines = (f for f in faults if f.kind in BRANCH_FAULTS and state_at(f, start) == State.FAULTED)
        faulted = [grid.branches.index(str(fault.element)) for fault in lines]
        shorted = [grid.buses.index(str(f.element)) for f in faults if f.kind == FaultKind.SHORT_CIRCUIT]
        self._shorted = (*shorted, *grid.ends[faulted, 0].tolist())
        circuit = self._circuit(float(scale[0]))
        self._admittance = circuit.grid.admittance * circuit.grid.closed[:, None, None]
        for branch in faulted:
            self._admittance[branch, 0, 0] += circuit.faults[grid.ends[branch, 0]]
        self._first_voltages = circuit.grid.voltage
        self._first_shift = self._shift(scale)[0]
        surplus = plant.scheduled(faults, float(scale[0]), start).generation.real - circuit.grid.generation.real
        self._swing = Swing(circuit, surplus, previous.hand_over(circuit, start) if previous else None)
        self._ambient: Ambient = self._swing.ambient(plant._loads, plant._rows, plant._scenario.step / SECOND)
        self._ambient.earlier = previous._ambient if previous else None

    def voltages(self, times: Ints, fluctuation: Floats) -> Floats:
        """Return the plant's rows for consecutive frames."""
        return np.asarray(self._smooth(times) + self._ambient.voltages(fluctuation))

    def phasors(self, voltages: Floats) -> Complexes:
        angles, magnitudes = np.split(voltages, 2, axis=1)
        return self._plant._pmus.phasors(np.exp(magnitudes + 1j * angles), self._admittance)

    def phasors_at(self, time: Micros) -> Complexes:
        return self.phasors(self._smooth(np.array([time])))

    def frequencies(self, times: Ints) -> Floats:
        """Return how fast the swings turn each of the PMUs' buses, in Hz."""
        turned = np.split(self._smooth(times + NUDGE) - self._smooth(times), 2, axis=1)[0]
        return np.asarray(turned / (2 * np.pi) * SECOND / NUDGE)

    def hand_over(self, following: Circuit, time: Micros) -> Motion:
        """Return the motion just after the switching, which leaves the rotors where they were."""
        scale = self._plant.load_scale(np.array([time]))
        circuit, motion = self._circuit(float(scale[0])), self._swing.motion((time - self.start) / SECOND)
        shift = self._shift(scale)[0] - self._first_shift
        lead, first = circuit.emf / circuit.grid.voltage, self._swing.circuit
        rotor = motion.rotor + shift[: len(lead)] + np.angle(lead * first.grid.voltage / first.emf)
        emf = np.abs(np.where(circuit.grid.rating > 0, circuit.emf, following.emf)) * np.exp(1j * rotor)
        before, after = (each.voltages(emf) + 1e-12 for each in (circuit, circuit.switched(following)))
        jumped = motion.voltages + shift + stacked(np.log(after / before))
        return Motion(np.where(np.tile(circuit.islands < 0, 2), stacked(np.log(after)), jumped), rotor, motion.speed)

    def _smooth(self, times: Ints) -> Floats:
        """Return the plant's rows without the loads' fluctuations, NaN on dead buses."""
        rows, islands = self._plant._rows, self._swing.circuit.islands
        values = self._swing.voltages((times - self.start) / SECOND, rows)
        values += self._shift(self._plant.load_scale(times), rows) - self._first_shift[rows]
        values[:, islands[rows % len(islands)] < 0] = np.nan
        return values

    def _circuit(self, scale: float) -> Circuit:
        return Circuit(self._steady(scale), self._plant._machines, self._shorted)

    def _steady(self, scale: float) -> Grid:
        causes = "".join(f" and a {fault.kind} at {fault.element}" for fault in self._faults)
        grid = self._plant.scheduled(self._faults, scale, self.start)
        return _solved(grid, f"with {scale:.0%} of its load{causes}")

    def _shift(self, scales: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Return how the steady voltages at these loads differ from those at the start, (frames, rows)."""
        below = np.floor(scales / LOAD_KNOT).astype(np.int64)
        knots = range(below.min(), below.max() + 2)
        for knot in knots:
            if knot not in self._knots:
                self._knots[knot] = stacked(np.log(self._steady(knot * LOAD_KNOT).voltage / self._first_voltages))
        table = np.array([self._knots[knot][rows] for knot in knots])
        return np.asarray(np.maximum(0, 1 - np.abs(scales[:, None] / LOAD_KNOT - np.array(knots))) @ table)


class _Wander:
    """Independent Ornstein-Uhlenbeck processes."""

    def __init__(self, spread: float, memory: float, count: int, step: float, random: np.random.Generator) -> None:
        self._kept, self._random = np.exp(-step / memory), random
        self._kick = spread * np.sqrt(1 - self._kept**2)
        self._state = self._kept * spread * random.standard_normal((1, count))

    def next(self, frames: int) -> Floats:
        kicks = self._random.standard_normal((frames, self._state.shape[1]))
        path, self._state = lfilter([self._kick], [1, -self._kept], kicks, axis=0, zi=self._state)
        return np.asarray(path)


def _real_grid(network: Grid, branch_error: Floats, load_error: Floats) -> Grid:
    """A real grid carries its daily peak. So where a case is close to collapse, the errors are halved until it does."""
    for peak in (1 + DAILY_CYCLE + LOAD_KNOT / 2, 1.0):
        for share in ERROR_SHARES:
            admittance, load = network.admittance / (1 + share * branch_error), network.load * (1 + share * load_error)
            real = flow.solve(replace(network, admittance=admittance, load=load))
            if real and flow.solve(replace(real, load=real.load * peak, generation=real.generation * peak)):
                return real
    return network


def _solved(grid: Grid, circumstances: str) -> Grid:
    if not grid.rating.any() or (solved := flow.solve(grid)) is None:
        raise InputError(f"the grid has no power flow {circumstances}: its voltage would collapse")
    return solved

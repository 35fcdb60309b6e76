"""A power grid whose PMUs read the angles of an AC power flow, with rotor swings after each event."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, MINUTE, SECOND, Micros
from monitor.core.errors import InputError
from monitor.core.readings import Readings
from monitor.core.sensors import Site
from monitor.power.physics import flow
from monitor.power.physics.grid import Grid
from simulators.plant import Plant, Stretch
from simulators.power_dynamics import Ambient, Circuit, Machines, Motion, Swing
from simulators.scenario import Fault, FaultKind, Scenario

DAILY_CYCLE = 0.05  # of the load, either way
FLUCTUATIONS = ((0.002, 3.0), (0.005, 600.0))  # each load's relative spread, and the seconds that it remembers
FREQUENCY_WANDER = (0.015, 60.0)  # Hz, and the seconds that it remembers
FREQUENCY_OFFSET = 0.02  # Hz at most
LOAD_KNOT = 0.02  # the power flow is solved at these steps of the load, and interpolated between them
CLEARING_TIME = 70_000  # µs: about four cycles
USUAL_LOAD_STEP = 0.3  # of the bus's load
MOST_TRIES = 30
ERROR_SHARES = tuple(0.5**halvings for halvings in range(8))


class PowerPlant(Plant):
    usual_step = SECOND / 30
    usual_duration = MINUTE
    fault_kinds = frozenset({FaultKind.TRIP, FaultKind.LOAD_STEP, FaultKind.GENERATOR_TRIP, FaultKind.SHORT_CIRCUIT})

    def __init__(self, network: Grid, site: Site, scenario: Scenario) -> None:
        self._scenario, self._buses = scenario, network.bus_indices([sensor.element for sensor in site.sensors])
        random, count = np.random.default_rng([scenario.seed, len(network.buses)]), len(network.buses)
        self._machines = Machines(random.uniform(0.17, 0.35, count), random.uniform(3, 7, count))
        branch_error = scenario.model_error * random.uniform(-1, 1, (len(network.branches), 1, 1))
        self._grid = _real_grid(network, branch_error, scenario.model_error * random.uniform(-1, 1, count))
        self._loads = np.flatnonzero(network.load != 0)

    def elements(self, kind: FaultKind) -> Sequence[str]:
        grid = self._grid
        if kind == FaultKind.TRIP:
            return [name for name, closed in zip(grid.branches, grid.closed, strict=True) if closed]
        possible = grid.rating > 0 if kind == FaultKind.GENERATOR_TRIP else grid.islands() >= 0
        return [grid.buses[bus] for bus in np.flatnonzero(possible)]

    def complete(self, fault: Fault, others: Sequence[Fault], random: np.random.Generator) -> Fault:
        if fault.kind == FaultKind.SHORT_CIRCUIT and fault.end is None:
            fault = replace(fault, end=fault.start + CLEARING_TIME)
        if fault.element is None:
            fault = replace(fault, element=self._choose(fault, others, random))
        if fault.kind == FaultKind.LOAD_STEP and fault.size is None:
            loads = self._grid.load.real * self._grid.base_mva
            own = loads[self._grid.buses.index(str(fault.element))]
            fault = replace(fault, size=round(USUAL_LOAD_STEP * float(own or loads[self._loads].mean()), 3))
        return fault

    def run(self, times: Iterator[Ints], faults: Sequence[Fault], random: np.random.Generator) -> Iterator[Stretch]:
        scenario, step = self._scenario, self._scenario.step / SECOND
        changes = sorted({time for fault in faults for time in (fault.start, fault.end) if time is not None})
        moments = [scenario.start, *(time for time in changes if time > scenario.start)]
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
            phases = phase + 2 * np.pi * step * (offset + frequency.next(len(frames))).cumsum(axis=0)
            phase = float(phases[-1, 0]) % (2 * np.pi)
            bounds = pairwise([*frames.searchsorted(moments), len(frames)])
            parts = [s.angles(frames[a:b], fluctuation[a:b]) for s, (a, b) in zip(spells, bounds, strict=True) if a < b]
            yield Stretch(Readings(frames, np.concatenate(parts) + phases))

    def load_scale(self, times: Ints) -> Floats:
        scenario = self._scenario
        ramp = scenario.load_ramp * (times - scenario.start) / scenario.duration
        return np.asarray((scenario.load_scale + ramp) * (1 + DAILY_CYCLE * np.sin(2 * np.pi * (times % DAY) / DAY)))

    def scheduled(self, faults: Sequence[Fault], scale: float) -> Grid:
        """Return the grid under these faults, before its generators share out the imbalance."""
        grid = self._grid
        load, generation, rating, closed = (
            grid.load * scale,
            grid.generation * scale,
            grid.rating.copy(),
            grid.closed.copy(),
        )
        for fault in faults:
            if fault.kind == FaultKind.TRIP:
                closed[grid.branches.index(str(fault.element))] = False
            elif fault.kind == FaultKind.LOAD_STEP:
                load[grid.buses.index(str(fault.element))] += (fault.size or 0) / grid.base_mva
            elif fault.kind == FaultKind.GENERATOR_TRIP:
                bus = grid.buses.index(str(fault.element))
                generation[bus] = rating[bus] = 0
        regulated = grid.regulated & (rating > 0)
        return replace(grid, load=load, generation=generation, rating=rating, closed=closed, regulated=regulated)

    def _choose(self, fault: Fault, others: Sequence[Fault], random: np.random.Generator) -> str:
        """Pick among the larger half of the elements one whose loss the grid rides through in one piece."""
        grid = self._grid
        if fault.kind == FaultKind.TRIP:
            names, sizes = grid.branches, np.abs(grid.flows()[:, 0].real)
        else:
            power = grid.generation if fault.kind == FaultKind.GENERATOR_TRIP else grid.load
            names, sizes = grid.buses, np.maximum(power.real, 0) * (grid.islands() >= 0)
        taken = {other.element for other in others}
        scale = float(self.load_scale(np.array([fault.start]))[0])
        before = self.scheduled(others, scale).islands()
        large = sizes >= np.median(sizes[sizes > 0]) if sizes.any() else sizes > 0
        order = [*random.permutation(np.flatnonzero(large)), *random.permutation(np.flatnonzero(~large & (sizes > 0)))]
        free = (names[index] for index in order if names[index] not in taken)
        states = ((name, self.scheduled([*others, replace(fault, element=name)], scale)) for name in free)
        whole = ((name, state) for name, state in states if np.array_equal(state.islands(), before))
        for _, (name, state) in zip(range(MOST_TRIES), whole, strict=False):
            if flow.solve(state):
                return str(name)
        raise InputError(f"found no place for a {fault.kind} that leaves the grid whole and stable; name one")


class _Spell:
    """The time from one switching event to the next."""

    def __init__(self, plant: PowerPlant, faults: list[Fault], start: Micros, previous: "_Spell | None") -> None:
        self._plant, self._faults, self._start = plant, faults, start
        self._knots: dict[int, Floats] = {}
        scale = plant.load_scale(np.array([start]))
        circuit = self._circuit(float(scale[0]))
        self._first_angles = np.angle(circuit.grid.voltage)
        self._first_shift = self._shift(scale)[0]
        surplus = plant.scheduled(faults, float(scale[0])).generation.real - circuit.grid.generation.real
        self._swing = Swing(circuit, surplus, previous.hand_over(circuit, start) if previous else None)
        self._ambient: Ambient = self._swing.ambient(plant._loads, plant._buses, plant._scenario.step / SECOND)
        self._ambient.earlier = previous._ambient if previous else None

    def angles(self, times: Ints, fluctuation: Floats) -> Floats:
        buses = self._plant._buses
        angles = self._swing.angles((times - self._start) / SECOND, buses) + self._ambient.angles(fluctuation)
        angles += self._shift(self._plant.load_scale(times), buses) - self._first_shift[buses]
        angles[:, self._swing.circuit.islands[buses] < 0] = np.nan
        return np.asarray(angles)

    def hand_over(self, following: Circuit, time: Micros) -> Motion:
        """Return the motion just after the switching, which leaves the rotors where they were."""
        scale = self._plant.load_scale(np.array([time]))
        circuit, motion = self._circuit(float(scale[0])), self._swing.motion((time - self._start) / SECOND)
        shift = self._shift(scale)[0] - self._first_shift
        lead, first = circuit.emf / circuit.grid.voltage, self._swing.circuit
        rotor = motion.rotor + shift + np.angle(lead * first.grid.voltage / first.emf)
        emf = np.abs(np.where(circuit.grid.rating > 0, circuit.emf, following.emf)) * np.exp(1j * rotor)
        after = circuit.switched(following).voltages(emf)
        jumped = motion.angle + shift + np.angle(after * circuit.voltages(emf).conj())
        return Motion(np.where(circuit.islands < 0, np.angle(after), jumped), rotor, motion.speed)

    def _circuit(self, scale: float) -> Circuit:
        grid = self._steady(scale)
        shorted = (grid.buses.index(str(f.element)) for f in self._faults if f.kind == FaultKind.SHORT_CIRCUIT)
        return Circuit(grid, self._plant._machines, tuple(shorted))

    def _steady(self, scale: float) -> Grid:
        causes = "".join(f" and a {fault.kind} at {fault.element}" for fault in self._faults)
        return _solved(self._plant.scheduled(self._faults, scale), f"with {scale:.0%} of its load{causes}")

    def _shift(self, scales: Floats, buses: Ints | slice = slice(None)) -> Floats:
        """Return how the steady angles at these loads differ from those at the start, (frames, buses)."""
        below = np.floor(scales / LOAD_KNOT).astype(np.int64)
        knots = range(below.min(), below.max() + 2)
        for knot in knots:
            if knot not in self._knots:
                self._knots[knot] = np.angle(self._steady(knot * LOAD_KNOT).voltage * np.exp(-1j * self._first_angles))
        table = np.array([self._knots[knot][buses] for knot in knots])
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

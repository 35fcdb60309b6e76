"""How a grid's voltages move between two switching events.

Machines are classical: a voltage behind a reactance, on a rotor with inertia. At an event the rotors hold and the
network is solved exactly. They then swing, as damped linear modes, about the new AC power flow.

Voltages are held as one real vector: every bus's angle, and then every bus's log magnitude. `rows` index that.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.signal import lfilter
from scipy.sparse import csc_array
from scipy.sparse.linalg import SuperLU, splu

from monitor.core.arrays import Floats, Ints
from monitor.power.physics.angles import wrap
from monitor.power.physics.grid import Complexes, Grid

SYNCHRONOUS_SPEED = 2 * np.pi * 60  # rad/s
DAMPING = 0.7  # 1/s: a swing of 1 Hz has a damping ratio of 11 %
RECOVERY = 1.5  # s for voltage regulators and loads to settle
GOVERNOR_LAG = 0.5  # s
DROOP = 0.05  # pu of frequency for each pu of a machine's rating
FASTEST_SLIP = 2 * np.pi * 1.5  # rad/s; beyond it, load shedding would act
FAULT_ADMITTANCE = 1.5  # over the grid's own at the faulted bus, whose voltage so falls to 40 %


def stacked(logarithms: Complexes) -> Floats:
    return np.concatenate([logarithms.imag, logarithms.real])


@dataclass(frozen=True)
class Machines:
    """For each bus, on the machines' own rating."""

    reactance: Floats
    inertia: Floats
    """H, in s."""


@dataclass(frozen=True)
class Motion:
    """The voltages, and each bus's rotor angle and speed, against a reference at nominal frequency."""

    voltages: Floats
    rotor: Floats
    speed: Floats


class Circuit:
    """A solved grid with loads as impedances, machines as sources, and perhaps some buses short-circuited."""

    def __init__(self, grid: Grid, machines: Machines, shorted: tuple[int, ...] = ()) -> None:
        self.grid, self.machines, self.shorted = grid, machines, shorted
        self.islands = grid.islands()
        self.spinning = np.flatnonzero(grid.rating > 0)
        self.source = grid.rating / (1j * machines.reactance)
        self.mass = (2 * machines.inertia * grid.rating / SYNCHRONOUS_SPEED)[self.spinning]
        self.emf = grid.voltage.copy()
        self.emf[self.spinning] += (grid.generation / grid.voltage).conj()[self.spinning] / self.source[self.spinning]

    @cached_property
    def _healthy_matrix(self) -> csc_array:
        grid, count = self.grid, len(self.grid.buses)
        ends, buses = grid.ends[grid.closed], np.arange(count)
        own = grid.shunt + grid.load.conj() / np.abs(grid.voltage) ** 2 + self.source + (self.islands < 0)
        rows, columns = (np.concatenate([ends[:, side].ravel(), buses]) for side in ([0, 0, 1, 1], [0, 1, 0, 1]))
        return csc_array((np.concatenate([grid.admittance[grid.closed].ravel(), own]), (rows, columns)))

    @cached_property
    def faults(self) -> dict[int, complex]:
        """The admittance of the short circuit on each bus that has one."""
        buses = np.arange(len(self.emf))
        own = {bus: splu(self._healthy_matrix).solve((buses == bus) + 0j)[bus] for bus in self.shorted}
        return {bus: -1j * FAULT_ADMITTANCE / abs(impedance) for bus, impedance in own.items()}

    @cached_property
    def factors(self) -> SuperLU:
        matrix = self._healthy_matrix.copy()
        for bus, admittance in self.faults.items():
            matrix[bus, bus] += admittance
        return splu(matrix)

    def voltages(self, emf: Complexes) -> Complexes:
        return np.asarray(self.factors.solve(self.source * emf))

    def output(self, emf: Complexes) -> Floats:
        """Return the electrical power of each spinning machine."""
        return np.asarray((emf * (self.source * (emf - self.voltages(emf))).conj()).real[self.spinning])

    def switched(self, other: "Circuit") -> "Circuit":
        """Return this circuit at the instant when it gets the other's switches and loads."""
        fed = (self.islands >= 0) & (other.islands >= 0)
        grid = replace(other.grid, voltage=np.where(fed, self.grid.voltage, other.grid.voltage))
        return Circuit(grid, self.machines, other.shorted)

    def answer(self, buses: Ints, currents: Complexes) -> tuple[Floats, Floats]:
        """Return how the voltages and machines' powers change with a small current into each of `buses`."""
        injected = np.zeros((len(self.emf), len(buses)), complex)
        injected[buses, np.arange(len(buses))] = currents
        change = self.factors.solve(injected)
        powers = -(self.emf * self.source.conj())[self.spinning, None] * change[self.spinning].conj()
        return stacked(change / self.grid.voltage[:, None]), powers.real


class Swing:
    """The motion that follows an event. Times are in seconds since the event."""

    def __init__(self, circuit: Circuit, imbalance: Floats, start: Motion | None) -> None:
        """`imbalance` is what each machine's governor must take up."""
        self.circuit = circuit
        spinning, mass, grid = circuit.spinning, circuit.mass, circuit.grid
        healthy = Circuit(grid, circuit.machines) if circuit.shorted else circuit
        self._follow, powers = healthy.answer(spinning, (1j * circuit.source * circuit.emf)[spinning])
        coupling = np.maximum(-(powers + powers.T) / 2, 0) * (1 - np.eye(len(spinning)))
        stiffness = np.diag(coupling.sum(axis=1)) - coupling
        squares, modes = np.linalg.eigh(stiffness / np.sqrt(np.outer(mass, mass)))
        swinging = squares > 1e-6
        self._squares, self._modes = squares[swinging], modes[:, swinging] / np.sqrt(mass)[:, None]
        self._poles = -DAMPING + 1j * np.sqrt(self._squares)
        self._shapes, self._healthy = self._follow @ self._modes, healthy

        push = healthy.output(circuit.emf) - circuit.output(circuit.emf)
        rating = grid.rating[spinning]
        slip = self._island_mean((imbalance[spinning] + push) / rating, rating) * DROOP * SYNCHRONOUS_SPEED
        self._slip = slip.clip(-FASTEST_SLIP, FASTEST_SLIP)
        self._rest = self._modes.T @ push / self._squares
        self._emf_lead = np.angle(circuit.emf / grid.voltage)
        steady = np.angle(grid.voltage)
        start = start or Motion(stacked(np.log(grid.voltage)), steady + self._emf_lead, np.zeros(len(steady)))
        away = np.exp(1j * (start.rotor - steady - self._emf_lead))
        heading = np.angle(
            self._island_mean(away[spinning].real, mass) + 1j * self._island_mean(away[spinning].imag, mass)
        )
        offset = np.angle(away * np.exp(-1j * heading))[spinning]
        self._base = np.append(steady + heading + self._island_mean(offset, mass), np.log(np.abs(grid.voltage)))
        self._speed = self._island_mean(start.speed[spinning], mass)
        position, speed = self._modes.T @ (mass * offset), self._modes.T @ (mass * start.speed[spinning])
        excess = position - self._rest
        self._amplitudes = excess - 1j * (speed + DAMPING * excess) / self._poles.imag
        self._remainder = start.voltages - self._base - self._shapes @ position
        self._remainder[: len(steady)] = wrap(self._remainder[: len(steady)])

    def voltages(self, seconds: Floats, rows: Ints) -> Floats:
        """Return (frames, rows)."""
        count = len(self._slip)
        values = self._base[rows] + self._turned(seconds[:, None], rows % count) * (rows < count)
        if self.circuit.shorted:
            return np.asarray(values + self._remainder[rows] + self._modal(seconds).real @ self._shapes[rows].T)
        early = seconds < 20 * RECOVERY
        values[early] += np.exp(-seconds[early, None] / RECOVERY) * self._remainder[rows]
        values[early] += self._modal(seconds[early]).real @ self._shapes[rows].T
        return np.asarray(values)

    def motion(self, seconds: float) -> Motion:
        buses, moment = np.arange(len(self._slip)), np.array([seconds])
        modal = self._modal(moment)[0]
        rotor = self._base[buses] + self._emf_lead + self._turned(moment, buses)
        speed = self._slip + (self._speed - self._slip) * np.exp(-seconds / GOVERNOR_LAG)
        rotor[self.circuit.spinning] += self._modes @ modal.real
        speed[self.circuit.spinning] += self._modes @ (self._poles * (modal - self._rest)).real
        return Motion(self.voltages(moment, np.arange(2 * len(buses)))[0], rotor, speed)

    def ambient(self, loads: Ints, rows: Ints, step: float) -> "Ambient":
        grid = self.circuit.grid
        direct, powers = self._healthy.answer(loads, -(grid.load / grid.voltage).conj()[loads])
        forcing = -(self._modes.T @ powers) / self._squares[:, None]
        return Ambient(direct[rows], forcing, self._shapes[rows], self._poles, step)

    def _modal(self, seconds: Floats) -> Complexes:
        return np.asarray(self._rest + self._amplitudes * np.exp(seconds[:, None] * self._poles))

    def _turned(self, seconds: Floats, buses: Ints) -> Floats:
        """How far each bus's island has turned as its governors take up its imbalance."""
        lagging = (self._speed - self._slip)[buses] * GOVERNOR_LAG * -np.expm1(-seconds / GOVERNOR_LAG)
        return np.asarray(self._slip[buses] * seconds + lagging)

    def _island_mean(self, values: Floats, weights: Floats) -> Floats:
        """Average a value of the spinning machines over each island, and give the result for each bus."""
        islands = self.circuit.islands
        labels = islands[self.circuit.spinning]
        return np.asarray((np.bincount(labels, values * weights) / np.bincount(labels, weights))[islands])


class Ambient:
    """The small motion that fluctuating loads cause: at once through the network, and then through the rotors."""

    def __init__(self, direct: Floats, forcing: Floats, shapes: Floats, poles: Complexes, step: float) -> None:
        self._direct, self._forcing, self._shapes = direct, forcing, shapes
        self._decays, self._phases = np.exp(poles * step), 1 + 1j * poles.real / poles.imag
        self._states = np.zeros(len(poles), complex)
        self._step, self._frames, self._seam = step, 0, np.zeros(len(direct))
        self.earlier: Ambient | None = None
        """The motion before the event, from which this one goes on without a jump."""

    def voltages(self, fluctuation: Floats) -> Floats:
        """Take each load's relative change, (frames, loads), for consecutive frames."""
        rests = self._forcing @ fluctuation.T
        if not self._frames:
            self._states[:] = self._decays * rests[:, 0]
        modal = np.empty_like(rests)
        for mode, decay in enumerate(self._decays):
            path, self._states[mode : mode + 1] = lfilter(
                [1 - decay], [1, -decay], rests[mode], zi=self._states[mode : mode + 1]
            )
            modal[mode] = (self._phases[mode] * path).real
        angles = fluctuation @ self._direct.T + modal.T @ self._shapes.T
        if self.earlier:
            self._seam, self.earlier = self.earlier.voltages(fluctuation[:1])[0] - angles[0], None
        seconds = (self._frames + np.arange(len(angles))) * self._step
        self._frames += len(angles)
        if seconds[0] < 20 * RECOVERY:
            angles += np.exp(-seconds[:, None] / RECOVERY) * self._seam
        return np.asarray(angles)

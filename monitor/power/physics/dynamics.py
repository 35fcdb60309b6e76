"""The first seconds after an event: typical machines that swing on a linear network.

    V = V₀ + Z·(y·(E − E₀) + u)

Z is the inverse of the admittance matrix with loads and machines in it, and u the currents that stand for an event.
Each machine is the sixth-order model of Kundur, "Power System Stability and Control", with a voltage regulator.
Time is cut into equal cells. A current enters at a *port*: a bus, or a branch just behind a current transformer.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from monitor.core.arrays import Floats, Ints
from monitor.power.physics.channels import Signals
from monitor.power.physics.grid import Complexes, Grid

# Case files hold no dynamic data, so every machine is one between steam and hydro. Reactances are in pu of its rating.
SUBTRANSIENT = 0.28
TRANSIENT_D, TRANSIENT_Q = 0.35, 0.6
SYNCHRONOUS_D, SYNCHRONOUS_Q = 1.8, 1.5
DAMPER_LAG, FIELD_LAG, ROTOR_LAG, EXCITER_LAG = 0.05, 6.0, 0.7, 0.2  # s
REGULATOR_GAIN, FIELD_CEILING = 15.0, 3.0  # pu
INERTIA = 4.0  # s
DAMPING = 0.5  # 1/s
SYNCHRONOUS_SPEED = 2 * np.pi * 55  # rad/s: 50 and 60 Hz differ by less than inertias do


class Rotor(IntEnum):
    """A machine's states, as changes from before the event."""

    ANGLE = 0
    SPEED = 1
    DAMPER_Q = 2
    DAMPER_D = 3
    FLUX_Q = 4
    FLUX_D = 5
    FIELD = 6


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Each array is (cells, cases, ...)."""

    signals: Floats
    """Their changes."""
    voltages: Complexes
    """Of the region."""
    states: Floats
    """(..., states, machines)"""
    currents: Complexes
    """The change of each machine's current in its rotor's frame, i_q − j·i_d."""

    def case(self, case: int) -> "Trajectory":
        return Trajectory(self.signals[:, case], self.voltages[:, case], self.states[:, case], self.currents[:, case])


class Dynamics:
    def __init__(self, grid: Grid, region: Ints, signals: Signals, step: float, basis: Floats) -> None:
        """`region` lists buses in rising order, among them the signals' own and far ones. Rotors beyond it hold.

        Linear responses are given by their terms under `basis`, (terms, cells).
        """
        self.grid, self.region, self.signals, self.step, self.basis = grid, region, signals, step, basis
        ties = np.asarray(grid.rating / (1j * SUBTRANSIENT), complex)
        self.impedance = _impedance(grid, ties, region)
        self.machines = np.flatnonzero(grid.rating[region] > 0)
        """As places in the region, like all buses here."""
        self.terminals = np.unique(signals.terminal[signals.terminal >= 0])
        self.port_buses = np.append(np.arange(len(region)), region.searchsorted(grid.ends.ravel()[self.terminals]))
        self.voltage, own = grid.voltage[region], region[self.machines]
        self._near, self._far = region.searchsorted(signals.bus), region.searchsorted(signals.far_buses(grid))

        current = (grid.generation / grid.voltage).conj()[own] / grid.rating[own]
        self._axis = np.exp(1j * np.angle(grid.voltage[own] + 1j * SYNCHRONOUS_Q * current))
        self._emf, self._current = (grid.voltage[own] + 1j * SUBTRANSIENT * current) / self._axis, current / self._axis
        self._from_emfs = (self.impedance[:, self.machines] * ties[own]).T

        of_near, of_far, of_current = signals.gradients(grid)
        reach = self.impedance[:, self.port_buses]
        self.direct = (of_near[:, None] * reach[self._near] + of_far[:, None] * reach[self._far]).T
        """(ports, signals): a current u moves the signals at once by Re(u·direct)."""
        self._measured_at = np.zeros(self.direct.shape)
        self._measured_at[len(region) :] = self.terminals[:, None] == signals.terminal
        self.direct -= self._measured_at * of_current
        self._impulses = self._impulse_responses(reach, of_near, of_far)
        padded = np.pad(basis, ((0, 0), (0, basis.shape[1] - 1)))
        self._delayed = np.ascontiguousarray(sliding_window_view(padded, basis.shape[1], axis=1).transpose(2, 0, 1))

    def ports(self, branches: Ints) -> Ints:
        """Return the ports inside these branches' two ends, (branches, 2)."""
        terminals = 2 * branches[:, None] + np.arange(2)
        behind = len(self.region) + self.terminals.searchsorted(terminals)
        return np.where(np.isin(terminals, self.terminals), behind, self.region.searchsorted(self.grid.ends[branches]))

    def port_inputs(self, ports: Ints) -> Ints:
        """Return the inputs that are a real and an imaginary current into these ports, (..., 2)."""
        return len(Rotor) * len(self.machines) + 2 * ports[..., None] + np.arange(2)

    def state_inputs(self, state: Rotor) -> Ints:
        """Return the inputs that add to the rate of change of this state of each machine."""
        return state * len(self.machines) + np.arange(len(self.machines))

    def respond(self, inputs: Ints, waveforms: Floats) -> Floats:
        """Return (cases, terms, signals) for small waveforms (cases or 1, cells), each at one input."""
        delayed = np.tensordot(waveforms, self._delayed, 1)
        return np.asarray(delayed @ self._impulses[inputs])

    def simulate(self, ports: Ints, gains: Complexes, currents: Complexes) -> Trajectory:
        """Follow large events, in which u = gains·V' + currents·V'/V₀ for the voltages V' that the machines alone give.

        `ports` is (cases, k), `gains` (cells, cases, k, k) and `currents` (cells, cases, k).
        """
        buses, (cells, cases, _) = self.port_buses[ports], currents.shape
        gains = gains + (currents / self.voltage[buses])[..., None] * np.eye(ports.shape[1])
        from_ports, rows = self.impedance.T[buses], np.arange(cases)[:, None]
        voltages, injected = np.empty((cells, cases, len(self.region)), complex), np.empty(currents.shape, complex)
        states = np.zeros((cells + 1, cases, len(Rotor), len(self.machines)))
        drawn = np.empty((cells, cases, len(self.machines)), complex)
        for cell, gain in enumerate(gains):
            free = self._free(states[cell])
            injected[cell] = (gain @ free[rows, buses, None])[..., 0]
            voltages[cell] = free + (injected[cell, :, None] @ from_ports)[:, 0]
            states[cell + 1], drawn[cell] = self._advance(states[cell], voltages[cell])
        signals, near, start = self.signals, voltages[..., self._near], self.voltage[self._near]
        flowing = signals.phasors(self.grid, near, voltages[..., self._far])
        flowing -= np.einsum("tck,cks->tcs", injected, self._measured_at[ports])
        before = signals.of(start, signals.phasors(self.grid, start, self.voltage[self._far]), start)
        return Trajectory(
            signals.of(np.asarray(near + 1e-12, complex), flowing, start) - before, voltages, states[:-1], drawn
        )

    def _free(self, states: Floats) -> Complexes:
        emf = (self._emf + states[:, Rotor.DAMPER_Q] - 1j * states[:, Rotor.DAMPER_D]) * np.exp(1j * states[:, 0])
        return np.asarray(self.voltage + ((emf - self._emf) * self._axis) @ self._from_emfs)

    def _advance(self, states: Floats, voltages: Complexes) -> tuple[Floats, Complexes]:
        """Return the states one cell later, and the change of the machines' currents."""
        angle, speed, damper_q, damper_d, flux_q, flux_d, field = states.transpose(1, 0, 2)
        terminal, emf = voltages[:, self.machines], self._emf + damper_q - 1j * damper_d
        current = (emf - terminal * np.exp(-1j * angle) / self._axis) / (1j * SUBTRANSIENT)
        braking, change = (emf * current.conj() - self._emf * self._current.conj()).real, current - self._current
        along_q, along_d = change.real, -change.imag
        acceleration = -braking * (SYNCHRONOUS_SPEED / (2 * INERTIA)) - DAMPING * speed
        wanted = REGULATOR_GAIN * (np.abs(self.voltage[self.machines]) - np.abs(terminal))
        rates = (
            speed + self.step * acceleration,
            acceleration,
            (flux_q - (TRANSIENT_D - SUBTRANSIENT) * along_d - damper_q) / DAMPER_LAG,
            (flux_d + (TRANSIENT_Q - SUBTRANSIENT) * along_q - damper_d) / DAMPER_LAG,
            (field - (SYNCHRONOUS_D - TRANSIENT_D) * along_d - flux_q) / FIELD_LAG,
            ((SYNCHRONOUS_Q - TRANSIENT_Q) * along_q - flux_d) / ROTOR_LAG,
            (np.minimum(wanted, FIELD_CEILING) - field) / EXCITER_LAG,
        )
        return states + self.step * np.stack(rates, axis=1), change

    def _impulse_responses(self, reach: Complexes, of_near: Complexes, of_far: Complexes) -> Floats:
        """Linearise one cell by finite differences, and return (inputs, delays, signals)."""
        size, nudge = len(Rotor) * len(self.machines), 1e-6
        states = np.zeros((size + 2 * reach.shape[1], len(Rotor), len(self.machines)))
        states[:size] = nudge * np.eye(size).reshape(size, len(Rotor), -1)
        voltages = self._free(states)
        voltages[size:] += nudge * (reach.T[:, None] * np.array([[1], [1j]])).reshape(-1, len(self.region))
        moved, after = (voltages - self.voltage)[:size] / nudge, self._advance(states, voltages)[0] / nudge
        transition, from_ports = np.split(after.reshape(len(after), size), [size])
        seen = np.empty((self.basis.shape[1], size, len(self.signals)))
        seen[0], seen[1] = 0, (moved[:, self._near] * of_near + moved[:, self._far] * of_far).real
        for delay in range(2, len(seen)):
            seen[delay] = transition @ seen[delay - 1]
        of_ports = from_ports @ seen
        of_ports[0] = np.stack([self.direct.real, -self.direct.imag], axis=1).reshape(len(from_ports), -1)
        return np.ascontiguousarray(np.concatenate([self.step * seen, of_ports], axis=1).transpose(1, 0, 2))


def _impedance(grid: Grid, ties: Complexes, region: Ints) -> Complexes:
    count, ends, buses = len(grid.buses), grid.ends[grid.closed], np.arange(len(grid.buses))
    # A small leak to ground keeps a bus solvable that an event cuts off with nothing on it.
    own = grid.shunt + grid.load.conj() / np.abs(grid.voltage) ** 2 + ties + (grid.islands() < 0) + 1e-6
    rows, columns = (np.concatenate([ends[:, side].ravel(), buses]) for side in ([0, 0, 1, 1], [0, 1, 0, 1]))
    matrix = csc_array((np.concatenate([grid.admittance[grid.closed].ravel(), own]), (rows, columns)))
    units = np.zeros((count, len(region)), complex, order="F")
    units[region, np.arange(len(region))] = 1
    return np.asarray(splu(matrix).solve(units)[region])

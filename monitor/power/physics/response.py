"""How a grid's voltages answer an injection of power, or the switching of a branch.

There are two regimes. At the *instant* of an event the rotors hold, so a generator is a fixed source behind its
reactance and a load is an impedance. Once *settled*, generators hold their voltage and share any imbalance.
Either is one sparse system J·u = ΔS in u = (Δθ, Δlog V), and switching a branch changes J at its two ends alone.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import SuperLU

from monitor.core.arrays import Floats, Ints
from monitor.graph.responses import factorise
from monitor.power.physics import flow
from monitor.power.physics.angles import centred
from monitor.power.physics.grid import Grid

MACHINE_REACTANCE = 0.25  # pu on the machine's rating: between the usual subtransient and transient values
REGULATOR_DROOP = 0.01  # pu of voltage for each pu of the machine's rating
# pu of the rating per rad. So weak a tie to a fixed angle moves no flow, and shares out an island's imbalance.
GOVERNOR_TIE = 1e-6
LOAD_EXPONENT = 1.0  # of the voltage, once settled: between a constant power and an impedance
REFINEMENTS = 2
COLLAPSE = 0.3  # change of log voltage, beyond which refining would only diverge
LEAKAGE = 1e-9  # pu to ground on every bus, so that an island without generators stays solvable


class Response:
    def __init__(self, grid: Grid, buses: Ints, settled: bool) -> None:
        """`buses` are those of the channels that watch."""
        self.grid, self.buses, self.settled = grid, buses, settled
        self.count, self.islands = len(grid.buses), grid.islands()
        live = self.islands >= 0
        self.joining = self.islands[grid.ends[:, 0]] != self.islands[grid.ends[:, 1]]
        self.terms = grid.end_terms()
        self.powers = self.terms.sum(axis=2)
        if settled:
            # A branch that closes ends up with little angle across it, so that is where it is linearised.
            across = np.angle(-self.terms[:, 0, 1] * grid.admittance[:, 1, 1]) * ~grid.closed
            self.terms[:, [0, 1], [1, 0]] *= np.exp(1j * across[:, None] * [-1, 1])
            self.powers = self.terms.sum(axis=2) + 1j * across[:, None] * self.terms[:, [0, 1], [1, 0]] * [1, -1]
            self._sent, self._ties = flow.injections(grid), np.zeros((2, 2, self.count))
            self._ties[:, 1] = LOAD_EXPONENT * grid.load.real, LOAD_EXPONENT * grid.load.imag
            self._ties[0, 0] += GOVERNOR_TIE * grid.rating
            self._ties[1, 1] += grid.regulated * grid.rating / REGULATOR_DROOP
            diagonal = flow.real_blocks(flow.shunt_power(grid), self._sent) + self._ties
        else:
            devices = (
                flow.shunt_power(grid) + grid.load + 1j * np.abs(grid.voltage) ** 2 * grid.rating / MACHINE_REACTANCE
            )
            diagonal = flow.real_blocks(devices, np.zeros_like(devices))
        diagonal[[0, 1], [0, 1]] += np.where(live, LEAKAGE, flow.RIGID)
        self._jacobian = flow.assemble(grid, diagonal)

    @cached_property
    def factors(self) -> SuperLU:
        return factorise(self._jacobian)

    @cached_property
    def _transposed(self) -> SuperLU:
        """SuperLU takes three times as long to solve with the transpose of what it has factorised."""
        return factorise(self._jacobian.T.tocsc())

    def drop_factors(self) -> None:
        """SciPy never frees a factorisation that is dropped in another thread than the one that made it."""
        for name in ("factors", "_transposed"):
            vars(self).pop(name, None)

    @cached_property
    def sensitivity(self) -> Floats:
        """Each channel's angle per pu of P at each bus, and then of Q: (channels, 2·buses)."""
        rows = self.effects(self._units(self.buses)).T
        return centred(rows, self.islands[self.buses]) if self.settled else np.ascontiguousarray(rows)

    @cached_property
    def transfers(self) -> tuple[Floats, Floats]:
        """Each channel's angle per pu of P, and of Q, put in at a branch's start and taken out at its end."""
        start, end = self.grid.ends.T
        active, reactive = np.split(self.sensitivity, 2, axis=1)
        return active[:, start] - active[:, end], reactive[:, start] - reactive[:, end]

    def columns(self, unknowns: Ints) -> Floats:
        """Return those columns of J⁻¹."""
        return np.asarray(self.factors.solve(self._units(unknowns)))

    def effects(self, gradients: Floats) -> Floats:
        """Return how each injection changes the quantities whose gradients in u are these columns."""
        return np.asarray(self._transposed.solve(gradients))

    def terminals(self, branches: Ints) -> Ints:
        """Return the unknowns at each branch's ends, (..., 4): two angles and then two voltages."""
        ends = self.grid.ends[branches]
        return np.concatenate([ends, ends + self.count], axis=-1)

    def gradients(self, branches: Ints) -> Floats:
        """Return how the power entering each branch changes with its `terminals`, (branches, 4, 4)."""
        return self._gradients[branches]

    @cached_property
    def _gradients(self) -> Floats:
        own = self.terms.sum(axis=2)[:, :, None] * np.eye(2) * self.settled
        return flow.real_blocks(self.terms, own).transpose(2, 0, 3, 1, 4).reshape(-1, 4, 4)

    def switching(self, branches: Ints, inverse: Floats) -> tuple[Floats, Floats]:
        """Find the injections that stand for switching some branches together, by Woodbury's identity.

        `branches` is (cases, k), and `inverse` (cases, 4k, 4k) is J⁻¹ at their terminals. Returns the injections
        (cases, 4k), and how they change with the P and Q that each branch carries (cases, 4k, 2k).
        """
        cases, together = branches.shape
        change, sources = np.zeros_like(inverse), np.zeros((cases, 4 * together, 1 + 2 * together))
        for place, column in enumerate(branches.T):
            own, sign = slice(4 * place, 4 * place + 4), np.where(self.grid.closed[column], 1.0, -1.0)
            power = self.powers[column]
            change[:, own, own] = sign[:, None, None] * self.gradients(column)
            sources[:, own, 0] = sign[:, None] * np.hstack([power.real, power.imag])
            sources[:, own, 1 + 2 * place : 3 + 2 * place] = [[1, 0], [-1, 0], [0, 1], [0, -1]]
        solved = np.linalg.solve((1 + 1e-13) * np.eye(4 * together) - change @ inverse, sources)
        return np.asarray(solved[..., 0], float), np.asarray(solved[..., 1:], float)

    def refined(self, state: Floats, branches: Ints, columns: Floats) -> Floats:
        """Carry a settled solution nearer to the AC power flow. `columns` are those of the branches' terminals."""
        grid, terminals = self.grid, self.terminals(branches).ravel()
        closed = grid.closed.copy()
        closed[branches] ^= True
        blocks = np.where(grid.closed[branches], 1, -1)[:, None, None] * self.gradients(branches)
        change = np.einsum("bij,bc->bicj", blocks, np.eye(len(blocks))).reshape(len(terminals), -1)
        woodbury = columns @ np.linalg.solve(np.eye(len(change)) - change @ columns[terminals], change)
        for _ in range(REFINEMENTS):
            both = state.reshape(2, -1)
            if np.abs(both[1]).max() > COLLAPSE:
                break
            moved = replace(grid, closed=closed, voltage=grid.voltage * np.exp(both[1] + 1j * both[0]))
            surplus = (flow.injections(moved) - self._sent) * (self.islands >= 0)
            excess = np.array([surplus.real, surplus.imag]) + (self._ties * both).sum(axis=1) + LEAKAGE * both
            step = self.factors.solve(excess.ravel())
            state = state - step - woodbury @ step[terminals]
        return state

    def angles(self, state: Floats) -> Floats:
        """Return the channels' change of angle for a solution u (2·buses, ...)."""
        if self.settled:
            return state[self.buses]
        # At the instant the network is linear in the complex voltage, and u is ΔV/V exactly.
        return np.asarray(np.arctan2(state[self.buses], 1 + state[self.count + self.buses]))

    def seen(self, state: Floats) -> Floats:
        """As `angles`, but without each island's common angle where that means nothing."""
        return centred(state[self.buses], self.islands[self.buses]) if self.settled else self.angles(state)

    def _units(self, unknowns: Ints) -> Floats:
        units = np.zeros((2 * self.count, len(unknowns)), order="F")
        units[unknowns, np.arange(len(unknowns))] = 1
        return units

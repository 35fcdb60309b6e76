"""Events at one bus as explanations: a step of load, a generator's trip, or a short circuit."""

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.signatures import match
from monitor.power.diagnosis.likelihood import Cause, Hypothesis
from monitor.power.diagnosis.priors import FAULT_SHARE, GENERATOR_SHARE, LOAD_SHARE, Priors, load_sizes
from monitor.power.physics.grid import Complexes
from monitor.power.physics.response import MACHINE_REACTANCE, REGULATOR_DROOP, Response

BARE_BUS_WEIGHT = 0.03  # of a step at a bus where the case has no load, against one where it has
# Standard deviations for a fault of depth d: of its bus's angle, in rad over d·(1 − d), and of its depth, over d.
FAULT_TURN, FAULT_DEPTH_SPREAD = 0.6, 0.4
FAULT_DEPTHS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)  # the share of its voltage that a faulted bus loses
OUTPUT_ERROR = 0.2  # of a generator's power, P and Q alike
SETPOINT_LOSS = 0.03  # pu by which a bus's voltage may move when its generator trips


class BusEvents:
    """A step of load or generation at one bus, or a short circuit there."""

    def __init__(self, response: Response, priors: Priors) -> None:
        self.response, self.priors, grid = response, priors, response.grid
        self._live = response.islands >= 0
        loaded = np.where(grid.load.real != 0, 1, BARE_BUS_WEIGHT) * self._live
        self._loads = LOAD_SHARE * loaded / loaded.sum()
        self._generators = GENERATOR_SHARE * (grid.rating > 0) / np.count_nonzero(grid.rating)
        self._load_limits, _ = load_sizes(grid)
        # A machine that trips takes its own admittance with it, so the same step needs a larger injection here.
        self._generator_limits = (1 if response.settled else 2) * np.maximum(np.abs(grid.generation), grid.rating / 4)

    def screen(self, white: Floats, whitener: Floats, count: int, least_odds: float) -> list[Hypothesis]:
        """List the likeliest events whose rough log odds reach `least_odds`. `white` is `whitener` @ the change."""
        active, reactive = np.split(whitener @ self.response.sensitivity, 2, axis=1)
        sizes = np.maximum(self._load_limits, self._generator_limits)
        power, odds = _fit_both(white, active, reactive, sizes, sizes / 2)
        odds = odds + np.log(self._loads + self._generators + 1e-300)
        buses = [bus for bus in np.argsort(-odds)[:count].tolist() if self._live[bus] and odds[bus] >= least_odds]
        found = [self._step(bus, complex(power[bus])) for bus in buses]
        if self.response.settled or not np.isfinite(self.priors.faults):
            return found
        stiffness = 1 / np.abs(self.response.sensitivity[:, : len(sizes)]).max(axis=0).clip(1e-3)
        odds = _fit_both(white, active, reactive, stiffness / 10, stiffness)[1]
        # The screen is linear and a short circuit is not, so more of them pass.
        buses = [bus for bus in np.argsort(-odds)[: 3 * count].tolist() if self._live[bus] and odds[bus] >= least_odds]
        return found + [self.fault(bus, white, whitener) for bus in buses]

    def machine_trips(self, white: Floats, whitener: Floats, count: int) -> list[Hypothesis]:
        """List the generators whose loss points most nearly along the change."""
        machines = np.flatnonzero(self.response.grid.generation.real > 0)
        directions = whitener @ self.response.sensitivity[:, machines]
        fits = -(white @ directions) / np.maximum(np.linalg.norm(directions, axis=0), 1e-300)
        return [self._machine_trip(int(bus)) for bus in machines[np.argsort(-fits)[:count]]]

    def fault(self, bus: int, white: Floats, whitener: Floats) -> Hypothesis:
        """Fit the angle and the depth of a short circuit at a bus, and linearise about them."""
        response, own = self.response, [bus, bus + self.response.count]
        columns = response.columns(np.array(own))
        turn, sag = (columns @ np.linalg.inv(columns[own])).T
        angles = response.angles(-np.outer(sag, FAULT_DEPTHS))
        depth = FAULT_DEPTHS[np.argmin(((white[:, None] - whitener @ angles) ** 2).sum(axis=0))]
        directions = np.column_stack([turn, -sag])
        fitted = np.array([0.0, depth])
        for _ in range(3):  # Gauss-Newton
            state = directions @ fitted
            mean = response.angles(state)
            # The fault's own resistance turns the voltage.
            spreads = np.array([FAULT_TURN * fitted[1] * (1 - fitted[1]), FAULT_DEPTH_SPREAD * fitted[1]])
            factors = (response.angles(state[:, None] + 1e-3 * directions * spreads) - mean[:, None]) * 1e3
            seen, offset = whitener @ factors, np.array([fitted[0] / spreads[0], 0])
            step = np.linalg.solve(seen.T @ seen + np.eye(2), seen.T @ (white - whitener @ mean) - offset)
            fitted = np.clip(fitted + step * spreads, [-1, FAULT_DEPTHS[0]], [1, FAULT_DEPTHS[-1]])
        mean = mean - factors @ offset
        log_prior = self.priors.faults + np.log(FAULT_SHARE / self._live.sum() / 3)
        return Hypothesis(
            Cause.FAULT, (bus,), log_prior, mean, factors, state, complex(*np.linalg.solve(columns[own], state[own]))
        )

    def _machine_trip(self, bus: int) -> Hypothesis:
        """All that a bus generates is lost, and the machines' admittance with it."""
        response, grid, own = self.response, self.response.grid, [bus, bus + self.response.count]
        columns, output = response.columns(np.array(own)), grid.generation[bus]
        ties = [0, grid.regulated[bus] / REGULATOR_DROOP] if response.settled else [1 / MACHINE_REACTANCE] * 2
        gain = np.linalg.inv((1 + 1e-9) * np.eye(2) - grid.rating[bus] * np.diag(ties) @ columns[own])
        state = columns @ gain @ [-output.real, -output.imag]
        factors = response.sensitivity[:, own] @ gain * (OUTPUT_ERROR * abs(output))
        log_prior = self.priors.injections + np.log(self._generators[bus])
        return Hypothesis(Cause.GENERATOR, (bus,), log_prior, response.seen(state), factors, state, -complex(output))

    def _step(self, bus: int, power: complex) -> Hypothesis:
        """The size has a prior that is uniform in its logarithm, up to what the bus has to lose."""
        response, own, size = self.response, [bus, bus + self.response.count], abs(power.real)
        columns = response.columns(np.array(own))
        state = columns @ [power.real, power.imag]
        as_load = self._loads[bus] / (1 + (abs(power) / self._load_limits[bus]) ** 2) ** 3
        as_generator = self._generators[bus] / (1 + (abs(power) / max(self._generator_limits[bus], 1e-9)) ** 2) ** 3
        as_generator *= 1 if power.real < 0 else BARE_BUS_WEIGHT
        cause = Cause.GENERATOR if as_generator > as_load else Cause.LOAD
        # A capacitor or a reactor that switches is a step of reactive power alone.
        spreads = np.array([max(size, abs(power) / 10), max(size / 3, abs(power.imag))])
        # A regulator takes up any usual step of reactive power, so there the prior is on the voltage instead.
        if response.settled and response.grid.regulated[bus]:
            spreads[1] = SETPOINT_LOSS / abs(columns[own[1], 1])
        curvature = response.angles(state) - state[response.buses]
        log_prior = self.priors.injections + np.log((as_load + as_generator) / 2 + 1e-300)
        factors = response.sensitivity[:, own] * spreads
        return Hypothesis(cause, (bus,), log_prior, curvature, factors, state, power)


def _fit_both(
    white: Floats, active: Floats, reactive: Floats, sizes: Floats, reactive_sizes: Floats
) -> tuple[Complexes, Floats]:
    """Match each bus's two signatures together. Returns the complex power that fits, and the log odds."""
    overlap = (active * reactive).sum(axis=0)
    first = match(white @ active, (active**2).sum(axis=0), 0.0, sizes)
    energy = (reactive**2).sum(axis=0) - first.variance * overlap**2
    second = match(white @ reactive - first.amplitude * overlap, energy, 0.0, reactive_sizes)
    power = first.amplitude - first.variance * overlap * second.amplitude + 1j * second.amplitude
    return np.asarray(power, complex), first.log_odds + second.log_odds

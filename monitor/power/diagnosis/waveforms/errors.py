"""How far an episode's waveforms may lie from a simulation of the right sequence of events.

Waveforms are compared by their lowest cosine terms. IEEE C37.118 makes every PMU's filter flat over these, so the
filters need not be known. A wrong machine, load or branch acts as a current in proportion to the change at it.
Every covariance here is over the (terms, signals) of `Projection.observed`, flattened.
"""

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.diagnosis.waveforms.sequences import Timeline
from monitor.power.diagnosis.waveforms.transients import Transient, Waveforms
from monitor.power.physics.channels import Quantity
from monitor.power.physics.dynamics import DAMPER_LAG, Dynamics, Rotor, Trajectory
from monitor.power.physics.grid import Complexes

BANDWIDTH = 5.0  # Hz, and a fifth of the frame rate at most: the pass band of class M
MOST_TERMS = 20  # a long episode is compared over a narrower band
CELL = 0.02  # s

# Standard deviations of how real machines differ from the typical one. Each error drives one of a machine's states, in
# proportion to a change in that machine. Reactances are in pu; the others are the state's rate for each pu.
REACTANCE_D, REACTANCE_Q, SALIENCY = 0.15, 0.3, 0.06  # dampers, by the current on their own axis and on the other
FLUX_Q, FLUX_D = 0.5, 1.8  # by the current
REGULATOR, EXCITER, STABILISER = 2.0, 0.15, 0.15  # the field's flux, by the voltage, the field voltage and the speed
INERTIA, DAMPING = 0.3, 1.2  # the speed, by its own rate and by itself
FLUX_WANDER, ROTOR_WANDER = 0.6, 3.0  # unmodelled dynamics, by the root of the current's change squared and integrated
WANDER_RATES = (0.0, 0.35, 0.7, 1.05, 1.4)  # Hz: the cosines that carry those
LOAD_EXPONENT = 1.0  # of the voltage, that loads follow
BRANCH = 0.1  # of each branch's admittance

# What goes on without any event.
SWING = 0.7  # how far each rotor is from rest, over the angles' standard deviation before the episode
# How far each state is from rest, for each rad of that.
UNDER_WAY = {
    Rotor.ANGLE: 1.0,
    Rotor.SPEED: 5.0,
    Rotor.FLUX_Q: 0.3,
    Rotor.FLUX_D: 0.3,
}
LOAD_WANDER, WANDER_TERMS = 0.003, 8  # of each load in a second, as a random walk of so many sine terms

# Each signal's own errors.
GAIN, FILTER, FAULT_GAIN = 0.08, 0.08, 0.01  # of its waveform, of its sharp part, and of its part in the transients
OWN_WANDER = 0.012  # of its range in a second, as a random walk: all that the model has no term for
ROUNDING = 1e-9


class Projection:
    """An episode's waveforms as (terms, signals), and the cells on which it is simulated."""

    def __init__(self, waveforms: Waveforms, start: float, stop: float, transients: list[Transient]) -> None:
        self.waveforms, interval = waveforms, waveforms.interval
        self.frames = np.flatnonzero((waveforms.times >= start) & (waveforms.times <= stop))
        self.times = waveforms.times[self.frames]
        begin, span = self.times[0] - interval / 2, len(self.times) * interval
        count = int(np.ceil(span / CELL))
        self.step, self.timeline = span / count, Timeline(begin + (np.arange(count) + 0.5) * span / count, transients)
        terms = np.arange(min(int(2 * span * min(BANDWIDTH, 0.2 / interval)) + 1, MOST_TERMS))

        def cosines(times: Floats) -> Floats:
            return np.asarray(np.cos(np.pi * np.outer(terms, times - begin) / span) / len(times))

        self.of_frames, self.of_cells = cosines(self.times), cosines(self.timeline.cells)
        self.values = waveforms.values[self.frames] - waveforms.values[self.frames[0]]
        self.observed = self.of_frames @ self.values


class WaveformErrors:
    def __init__(self, projection: Projection, dynamics: Dynamics, free_turn: bool) -> None:
        """`free_turn` says that the angles' common motion means nothing, as when one of them is the reference."""
        self.projection, self.dynamics = projection, dynamics
        self._angles: Mask = dynamics.signals.quantity == Quantity.ANGLE
        cells, basis = projection.timeline.cells, projection.of_cells
        self._kernel = basis @ np.maximum(np.minimum.outer(cells, cells) - self._onset, 0) ** 2 @ basis.T
        self.ambient = self._instruments() + self._background(free_turn)
        """The covariance if nothing is known of any event."""

    @property
    def _onset(self) -> float:
        return self.projection.timeline.transients[0].start

    def of_event(self, path: Trajectory, switched: Ints) -> Floats:
        """Return what an event adds, from its trajectory and the branches that it switches."""
        dynamics, step, start = self.dynamics, self.projection.step, self.dynamics.voltage
        along_q, along_d, states = path.currents.real.T, -path.currents.imag.T, path.states.transpose(1, 2, 0)
        sags = (np.abs(path.voltages / start) - 1).T
        shaken = np.sqrt(np.cumsum(np.abs(path.currents.T) ** 2, axis=1) * step)
        errors = [
            (Rotor.DAMPER_Q, (REACTANCE_D / DAMPER_LAG) * along_d),
            (Rotor.DAMPER_D, (REACTANCE_Q / DAMPER_LAG) * along_q),
            (Rotor.DAMPER_Q, (SALIENCY / DAMPER_LAG) * along_q),
            (Rotor.DAMPER_D, (SALIENCY / DAMPER_LAG) * along_d),
            (Rotor.FLUX_Q, FLUX_Q * along_d),
            (Rotor.FLUX_D, FLUX_D * along_q),
            (Rotor.FLUX_Q, REGULATOR * sags[dynamics.machines]),
            (Rotor.FLUX_Q, EXCITER * states[Rotor.FIELD]),
            (Rotor.FLUX_Q, STABILISER * states[Rotor.SPEED]),
            (Rotor.SPEED, INERTIA * np.diff(states[Rotor.SPEED], append=0) / step),
            (Rotor.SPEED, DAMPING * states[Rotor.SPEED]),
        ]
        for rate in WANDER_RATES:
            wander = shaken * np.cos(2 * np.pi * rate * (self.projection.timeline.cells - self._onset))
            errors += [(Rotor.SPEED, ROTOR_WANDER * wander), (Rotor.FLUX_D, FLUX_WANDER * wander)]
        inputs = np.concatenate([dynamics.state_inputs(state) for state, _ in errors])
        factors = [dynamics.respond(inputs, np.vstack([waveform for _, waveform in errors]))]
        loads = LOAD_EXPONENT * (dynamics.grid.load[dynamics.region] / start).conj()
        loaded = np.flatnonzero(loads)
        both = dynamics.respond(dynamics.port_inputs(loaded).ravel(), sags[loaded].repeat(2, axis=0))
        for current in (loads[loaded], 0.5j * loads[loaded]):
            factors.append(current.real[:, None, None] * both[::2] + current.imag[:, None, None] * both[1::2])
        turned = np.exp(
            -1j * np.average(states[Rotor.ANGLE], 0, dynamics.grid.rating[dynamics.region[dynamics.machines]])
        )
        factors.append(self._branches(path.voltages * turned[:, None], switched))
        flat = np.concatenate(factors).reshape(-1, len(self.ambient))
        covariance = flat.T @ flat
        covariance.flat[:: len(covariance) + 1] *= 1 + ROUNDING
        return np.asarray(covariance)

    def unknown(self) -> list[Floats]:
        """Return what events that we have no model of would add: anywhere on the grid, or in each signal by itself."""
        projection, direct = self.projection, self.dynamics.direct
        timeline, basis = projection.timeline, projection.of_cells
        edges = [time for each in timeline.transients for time in (each.start, each.end)]
        steps = basis @ np.array([timeline.step(time) for time in edges]).T
        kernel, sizes = steps @ steps.T + 4 * self._kernel, np.ptp(self._detrended(), axis=0)
        anywhere = _spread(direct)
        scale = np.median(sizes**2 / np.diag(anywhere))
        return [np.kron(kernel, scale * anywhere), np.kron(kernel, scale * anywhere / 10 + np.diag(sizes**2) / 10)]

    def one_pmu(self) -> list[Floats]:
        """Return what a fault of the PMU that steps most would add: a jump of its clock, or any waveform at all."""
        projection, buses = self.projection, self.dynamics.signals.bus
        own = np.ptp(self._detrended(), axis=0) * (buses == buses[projection.waveforms.steps.max(axis=0).argmax()])
        timeline, basis = projection.timeline, projection.of_frames
        steps = projection.of_cells @ np.array([timeline.step(each.middle) for each in timeline.transients]).T
        jumps = steps @ steps.T + (basis * self._during()) @ basis.T
        anything = jumps + 4 * self._kernel + 1e-4 * np.eye(len(steps))
        return [np.kron(jumps, np.diag((own * self._angles) ** 2)), np.kron(anything, np.diag(own**2))]

    def _during(self) -> Floats:
        """Mark the frames over which filters spread the transients."""
        projection = self.projection
        middles = np.array([(each.start + each.end) / 2 for each in projection.timeline.transients])
        return np.asarray((np.abs(projection.times[:, None] - middles) < 0.1).any(axis=1), float)

    def _frequency_wander(self) -> Floats:
        """The frequency is a random walk, whose rate shows in the common angle before the event."""
        projection, waveforms = self.projection, self.projection.waveforms
        common, lag = waveforms.values[: waveforms.calm, self._angles].mean(axis=1), round(0.2 / waveforms.interval)
        bends = common[2 * lag :] - 2 * common[lag:-lag] + common[: -2 * lag] if len(common) > 2 * lag else np.zeros(1)
        rate = np.mean(bends**2) / (2 / 3 * (lag * waveforms.interval) ** 3)
        since = projection.times - projection.times[0]
        early, late = np.minimum.outer(since, since), np.maximum.outer(since, since)
        return np.asarray(rate * projection.of_frames @ (early**2 * (late / 2 - early / 6)) @ projection.of_frames.T)

    def _branches(self, voltages: Complexes, switched: Ints) -> Floats:
        """A branch's error acts at once. What it does to the rotors is small beside their own errors."""
        dynamics, grid = self.dynamics, self.dynamics.grid
        inside = grid.closed & np.isin(grid.ends, dynamics.region).all(axis=1)
        inside[switched] = False
        ports = dynamics.ports(branches := np.flatnonzero(inside))
        moved = self.projection.of_cells @ (voltages - dynamics.voltage)
        across = moved[:, dynamics.port_buses[ports]] @ np.array([1, -1]) * (BRANCH * grid.admittance[branches, 0, 1])
        return np.asarray(
            (across.T[:, :, None] * (dynamics.direct[ports[:, 0]] - dynamics.direct[ports[:, 1]])[:, None]).real
        )

    def _detrended(self) -> Floats:
        values = self.projection.values
        return np.asarray(values - np.median(values[:, self._angles], axis=1, keepdims=True) * self._angles)

    def _instruments(self) -> Floats:
        """Each signal's own noise, holes, offset and gain, and the part of a transient that depends on its filter."""
        projection, values = self.projection, self._detrended()
        basis, noise, missing = projection.of_frames, projection.waveforms.noise, projection.waveforms.missing
        missing = missing[projection.frames]
        bends = np.abs(np.diff(projection.values, 2, axis=0, prepend=0, append=projection.values[-1:]))
        bends[[0, -1]] = 0
        reach = np.ptp(values, axis=0) + noise
        # A step of height h may lie anywhere between two values, s frames apart. It makes two bends of h/s.
        strides = projection.waveforms.strides
        sharpness = FILTER**2 + strides**2 * (strides**2 - 1) / 24
        variances = noise**2 + sharpness * bends**2 + missing * missing.sum(axis=0) * (4 * reach) ** 2
        blocks = np.einsum("kt,ts,lt->skl", basis, variances, basis, optimize=True)
        for own in (GAIN * (basis @ values).T, FAULT_GAIN * (basis * self._during() @ values).T):
            blocks += own[:, :, None] * own[:, None, :]
        since = np.maximum(projection.times - self._onset + 0.05, 0)
        blocks += (OWN_WANDER * reach[:, None, None]) ** 2 * (basis @ np.minimum.outer(since, since) @ basis.T)
        blocks[:, 0, 0] += (10 * reach) ** 2
        covariance = np.zeros((len(basis), len(noise), len(basis), len(noise)))
        covariance[:, np.arange(len(noise)), :, np.arange(len(noise))] = blocks
        return covariance.reshape(projection.observed.size, -1)

    def _background(self, free_turn: bool) -> Floats:
        """The swings that were under way, the loads that wander, and the frequency."""
        projection, dynamics, angles = self.projection, self.dynamics, self._angles
        basis, cells, count = projection.of_cells, projection.timeline.cells, len(dynamics.machines)
        before = projection.waveforms.values[projection.waveforms.times < self._onset - 0.2][:, angles]
        before = before - before.mean(axis=1, keepdims=True)
        swinging = float(np.sqrt(before.var(axis=0).mean())) if len(before) > 1 else 0.0
        kick = (cells == cells[0])[None] * (SWING * swinging / projection.step)
        kicked = [dynamics.respond(dynamics.state_inputs(state), size * kick) for state, size in UNDER_WAY.items()]
        motion = np.concatenate(kicked).reshape(len(UNDER_WAY) * count, -1)
        loads, since = LOAD_WANDER * np.abs(dynamics.grid.load[dynamics.region]), cells - cells[0]
        inputs = dynamics.port_inputs(np.flatnonzero(loads))
        phases = np.exp(1j * np.angle((dynamics.grid.load[dynamics.region] / dynamics.voltage).conj()))
        currents, rows = (loads * phases)[loads > 0, None, None], [motion]
        for rate in (np.arange(WANDER_TERMS) + 0.5) * np.pi / since[-1]:
            walk = np.sqrt(2 / since[-1]) * np.sin(rate * since)[None] / rate
            moved = currents.real * dynamics.respond(inputs[:, 0], walk) + currents.imag * dynamics.respond(
                inputs[:, 1], walk
            )
            rows.append(moved.reshape(len(inputs), motion.shape[1]))
        motion = np.vstack(rows)
        trends = basis @ np.column_stack([since, 0.01 * since**2, 0.003 * since**3])
        turning = np.eye(len(basis)) if free_turn else trends @ trends.T + self._frequency_wander()
        return np.asarray(motion.T @ motion + np.kron(turning, np.outer(angles, angles)))


def _spread(gradients: Complexes) -> Floats:
    """Return the covariance of the signals if a current of any phase enters at each row."""
    return np.asarray((gradients.conj().T @ gradients).real)

"""How likely an observed change of angles is under one explanation, given that the model is somewhat wrong.

A wrong parameter acts as an unknown injection in proportion to the change that its element sees. So each explanation
has its own covariance of errors, which is wide only along the directions in which that explanation can be wrong:

    change ~ Student(mean, noise + factors·factorsᵀ + e₁²·B + e₂²·D)

All is in rad, over the channels. B and D are the covariances from errors of 100 % in the branches and in the machines
and loads. The density is averaged over the `ERROR_LEVELS` (e₁, e₂) and over the change's `noises`.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from monitor.core.arrays import Floats, Ints
from monitor.core.covariance import whitener
from monitor.power.physics.ambient import LEAST_NOISE
from monitor.power.physics.angles import FREE, centred, membership, together
from monitor.power.physics.response import MACHINE_REACTANCE, REGULATOR_DROOP, Response

# How wrong the model may be, as relative errors of (branches, machines and loads). The evidence is averaged over them.
ERROR_LEVELS = ((0.01, 0.25), (0.06, 0.25), (0.01, 0.7), (0.08, 0.7))
SALIENCY = 0.3  # the share of a machine's change of P that may show as Q, or the reverse
EXPONENT_ERROR = 2.0  # loads go with a power of the voltage that may be off by this much, at a machine error of 1
CHANNEL_ERROR = 0.1  # of each channel's own change, over the branch error
TAIL_FREEDOM = 8.0  # degrees of freedom of the Student's t that stands in for the Gaussian
COMMON_FREE_ODDS = 0.05  # that the angles' common step means nothing, as when they are given against a reference
SWING_SHARE = 0.4  # a measured change already holds about this share of the swing that follows it
SWING_SPREAD = 0.15  # the relative error of each rotor's part in that swing
SHOCK_TURN = 0.06  # rad by which a rotor may turn during a short circuit, for each pu that its voltage sags
SHOCK_FADE = 0.15  # pu by which its flux may fade, likewise
STRAY_CHANCE, STRAY_SIZE = 0.3, 0.3  # that one machine is far off, and its usual share of the largest change
OUT_OF_REACH = 30.0  # a hypothesis that trails by these log odds under the widest errors is not tried further
MOST_SOURCES = 400  # only so many of the largest branch errors count, and of the machine and load errors


class Cause(StrEnum):
    NOTHING = "nothing"
    SWITCHING = "switching"
    RECLOSING = "reclosing"
    """A branch opened, and is closed again."""
    TAP = "tap_change"
    LOAD = "load_step"
    GENERATOR = "generator_trip"
    FAULT = "short_circuit"
    DC_LINK = "dc_link"
    PHASE_SHIFT = "phase_shift"
    TRANSFER = "transfer"
    """Power moved between two buses, where the case names no device."""
    CLOCK = "clock_jump"
    UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False)
class Change:
    """What some channels' angles did, in rad, and what they would have done with no event."""

    angles: Floats
    noises: tuple[Floats, ...]
    """Covariances, of which one holds, each without the islands' common angles."""
    common_variance: float = FREE
    """Of the angle that an island's channels have in common."""
    swing: Floats | None = None
    """(frames, channels): how far the angles would move in as long a time, at their speed just after it."""
    dynamic: bool = False
    """Whether that is plainly more than noise, so that the grid had not settled."""

    def of(self, channels: Ints) -> "Change":
        square = np.ix_(channels, channels)
        swing = None if self.swing is None else self.swing[:, channels]
        return replace(
            self, angles=self.angles[channels], noises=tuple(each[square] for each in self.noises), swing=swing
        )


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """The change is `mean + factors·x + errors`, with x standard normal."""

    cause: Cause
    elements: tuple[int, ...]
    """Branches for a switching, channels for a clock, two buses for a transfer of any kind, and otherwise one."""
    log_prior: float
    mean: Floats
    factors: Floats
    state: Floats | None = None
    """The change of every bus's angle and log voltage, which sizes the errors."""
    power: complex = 0j
    """The power put in, in pu."""
    groups: Floats | None = field(default=None, repr=False)
    """(channels, groups): the channels whose common angle it leaves open, if they are not the present islands."""


class Likelihood:
    def __init__(self, response: Response, change: Change, shock: Floats | None = None) -> None:
        """`shock` is the power that a short circuit put in at each bus during the change, P and then Q."""
        self.response, self.change = response, change
        self.islands = response.islands[response.buses]
        self._members, self._to_beat = membership(self.islands), -np.inf
        grid, self._together = response.grid, together(self.islands)
        self._machines, self._loads = np.flatnonzero(grid.rating), np.flatnonzero(grid.load)
        if change.swing is not None and not response.settled:
            turned = self._turned_rotors(change.swing, shock)
            self.change = Change(
                change.angles, tuple(noise + turned for noise in change.noises), change.common_variance
            )
        self._common = FREE if response.settled else change.common_variance
        self._noises = [noise + self._common * self._together for noise in self.change.noises]

    def __call__(self, hypothesis: Hypothesis) -> float:
        """Return the log of the prior times the likelihood, up to a constant."""
        residual, own = self.change.angles - hypothesis.mean, hypothesis.factors @ hypothesis.factors.T
        if hypothesis.groups is not None:
            residual = residual - hypothesis.groups @ np.linalg.lstsq(hypothesis.groups, residual)[0]
            own = own + FREE * hypothesis.groups @ hypothesis.groups.T
        noises, prior = self._noises, hypothesis.log_prior
        if hypothesis.state is None:
            return prior + _log_mean([self._density(residual, noise + own) for noise in noises])
        branches, devices = self.errors(hypothesis)

        def covariance(level: tuple[float, float]) -> Floats:
            return own + level[0] ** 2 * branches + level[1] ** 2 * devices

        middle, widest = noises[len(noises) // 2], covariance(ERROR_LEVELS[-1])
        densities = [self._density(residual, middle + widest)]
        self._to_beat = max(self._to_beat, prior + densities[0])
        if prior + densities[0] < self._to_beat - OUT_OF_REACH:
            return prior + densities[0]
        for each in (widest, *map(covariance, ERROR_LEVELS[:-1])):
            others = (noise for noise in noises if noise is not middle or each is not widest)
            densities += [self._density(residual, noise + each) for noise in others]
        return prior + _log_mean(densities)

    def with_stray_machine(self, hypothesis: Hypothesis) -> Hypothesis:
        """Let the one machine that best explains what is left be far from its model, as one often is."""
        response, machines = self.response, self._machines
        whiten = whitener(self.typical(hypothesis) + _gram(hypothesis.factors))
        left = whiten @ (self.change.angles - hypothesis.mean)
        own = np.stack([response.sensitivity[:, machines + shift] for shift in (0, response.count)], axis=2)
        seen = np.tensordot(whiten, own, 1).transpose(1, 0, 2)
        energy = seen.mT @ seen
        energy += np.eye(2) * (1 + 1e-9 * energy.trace(axis1=1, axis2=2)[:, None, None]) * 1e-3
        powers = np.linalg.solve(energy, (left @ seen)[..., None])[..., 0]
        best = int(np.argmax((powers * (left @ seen)).sum(axis=1)))
        stray = own[:, best] * np.abs(powers[best])
        # A machine's error is a part of the event, and can't dwarf it.
        size = np.ptp(own[:, best] @ powers[best]) / max(STRAY_SIZE * np.ptp(self.change.angles), LEAST_NOISE)
        log_prior = hypothesis.log_prior + np.log(STRAY_CHANCE / len(machines)) - 2 * np.log1p(size**2)
        return replace(hypothesis, log_prior=log_prior, factors=np.hstack([hypothesis.factors, stray]))

    def typical(self, hypothesis: Hypothesis | None = None) -> Floats:
        """Return one covariance that serves to compare many explanations of about this one's size and place."""
        covariance = self.change.noises[len(self.change.noises) // 2] + FREE * self._together
        if hypothesis is None or hypothesis.state is None:
            return covariance
        line, device = np.mean(ERROR_LEVELS, axis=0)
        branches, devices = self.errors(hypothesis)
        return np.asarray(covariance + line**2 * branches + device**2 * devices)

    def errors(self, hypothesis: Hypothesis) -> tuple[Floats, Floats]:
        """Return the covariances that errors of 100 % would cause: in branches, and in machines and loads."""
        assert hypothesis.state is not None
        response, grid, machines, loads = self.response, self.response.grid, self._machines, self._loads
        angle, voltage = hypothesis.state.reshape(2, -1)
        start, end = grid.ends.T
        moved = response.terms[:, 0, 1] * (voltage[end] - voltage[start] - 1j * (angle[end] - angle[start]))
        moved *= grid.closed
        if hypothesis.cause == Cause.SWITCHING:
            moved[list(hypothesis.elements)] = 0  # their own errors are in the hypothesis's factors
        largest = _largest(np.abs(moved))
        active, reactive = response.transfers
        branches = _gram(active[:, largest] * moved.real[largest] + reactive[:, largest] * moved.imag[largest])
        own = centred(response.angles(hypothesis.state), self.islands) if response.settled else angle[response.buses]
        if hypothesis.groups is not None:
            own = own - hypothesis.groups @ np.linalg.lstsq(hypothesis.groups, own)[0]
        branches.flat[:: len(branches) + 1] += (CHANNEL_ERROR * own) ** 2

        rating = grid.rating[machines]
        if response.settled:
            imbalance = abs(hypothesis.power.real) + abs(np.sum(grid.load.real * voltage))
            active_error = imbalance * np.sqrt(rating * rating.mean()) / rating.sum()
            reactive_error = 2 * rating * voltage[machines] / REGULATOR_DROOP
        else:
            active_change, reactive_change = rating / MACHINE_REACTANCE * np.array([angle, voltage])[:, machines]
            active_error = np.hypot(active_change, SALIENCY * reactive_change)
            reactive_error = np.hypot(reactive_change, SALIENCY * active_change)
        load_error = EXPONENT_ERROR * grid.load[loads] * voltage[loads]
        unknowns = np.concatenate([machines, machines + response.count, loads, loads + response.count])
        sizes = np.concatenate([active_error, reactive_error, load_error.real, load_error.imag])
        # A bus's machine and its load act along the same direction.
        sizes = np.sqrt(np.bincount(unknowns, sizes**2, 2 * response.count))
        largest = _largest(sizes)
        return branches, _gram(response.sensitivity[:, largest] * sizes[largest])

    def _turned_rotors(self, swing: Floats, shock: Floats | None) -> Floats:
        """Return the covariance that the rotors' motion adds, from each machine's part in the swing that follows."""
        response, machines = self.response, self._machines
        stiffness = response.grid.rating[machines] / MACHINE_REACTANCE
        active, reactive = (response.sensitivity[:, machines + shift] * stiffness for shift in (0, response.count))
        noise = self.change.noises[0] + FREE * self._together
        variances = np.full(len(machines), np.mean(swing**2) + 1e-20)
        for _ in range(3):  # expectation-maximisation
            gain = np.linalg.solve(noise + (active * variances) @ active.T, active) * variances
            variances = ((swing @ gain) ** 2).mean(axis=0) + variances * (1 - (gain * active).sum(axis=0))
        turn = fade = SWING_SPREAD * np.sqrt(variances)
        if shock is not None:
            sag = np.hypot(*response.factors.solve(shock).reshape(2, -1)[:, machines])
            turn, fade = np.hypot(turn, SHOCK_TURN * sag), np.hypot(fade, SHOCK_FADE * sag)
        together = swing.T @ swing / len(swing) + np.mean(swing**2) * self._together
        return _gram(np.hstack([active * turn, reactive * fade])) + SWING_SHARE**2 * together

    def _density(self, residual: Floats, covariance: Floats) -> float:
        """`covariance` is overwritten."""
        members = self._members
        # It is symmetric, and its transpose is in the order that LAPACK needs no copy of.
        root, failed = dpotrf(covariance.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            return -np.inf
        white = dtrtrs(root, np.column_stack([residual, members]), lower=True)[0]
        distance, log_size = float(white[:, 0] @ white[:, 0]), float(np.log(np.diag(root)).sum())
        if self._common >= FREE:
            return _student(distance, log_size, len(residual))
        # The same with the common angles free, by Woodbury's identity.
        inner, overlap = np.eye(members.shape[1]) / FREE + white[:, 1:].T @ white[:, 1:], white[:, 0] @ white[:, 1:]
        freed = distance - float(overlap @ np.linalg.solve(inner, overlap))
        free = _student(freed, log_size + np.linalg.slogdet(FREE * inner)[1] / 2, len(residual))
        return float(np.logaddexp(_student(distance, log_size, len(residual)), free + np.log(COMMON_FREE_ODDS)))


def _largest(sizes: Floats) -> Ints | slice:
    return slice(None) if len(sizes) <= MOST_SOURCES else np.argsort(-sizes, kind="stable")[:MOST_SOURCES]


def _log_mean(logs: list[float]) -> float:
    return float(np.logaddexp.reduce(logs) - np.log(len(logs)))


def log_student(distance: Floats | float, dimensions: int, freedom: float) -> Floats:
    """Return −(ν + n)/2 · log(1 + d/ν): Student's log density at the squared Mahalanobis distance d.

    It lacks the constant, and −log|Σ|/2.
    """
    return np.asarray(-(freedom + dimensions) / 2 * np.log1p(distance / freedom))


def _student(distance: float, log_size: float, channels: int) -> float:
    return float(log_student(distance, channels, TAIL_FREEDOM) - log_size)


def _gram(factors: Floats) -> Floats:
    return factors @ factors.T

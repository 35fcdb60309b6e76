"""Gauss-Newton steps on all of the model's errors at once.

The errors θ have the prior N(0, P), from `Priors`. A survey at θ₀ gives whitened residuals r and sensitivities S, so

    r + S·θ₀ ≈ S·θ + noise        C = S·P·Sᵀ + Cov(noise)        θ = P·Sᵀ·C⁻¹·(r + S·θ₀)

C has one row for each residual, so no matrix as large as the network squared is ever formed.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.water.calibration.priors import Priors
from monitor.water.calibration.survey import Survey, SwitchStates, survey
from monitor.water.hydraulics.clock import wall_seconds
from monitor.water.twin import noise
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import LEAST_PRESSURE, Baseline
from monitor.water.twin.nominal import NominalRun
from monitor.water.twin.profile import (
    HOURS,
    TIERS,
    DemandProfile,
    learn_profile,
    likeliest_phase,
    pattern_demands,
    reshaped,
)
from monitor.water.twin.slots import Slots

# No step changes the log of a pipe's resistance by more than this, because the linearisation holds no further.
LARGEST_STEP = 0.8
# This share of the residuals' size counts as more noise, for what the linearisation misses. It damps early steps.
NONLINEAR_SHARE = 0.3
# The patterns are shifted in time only if that leaves less than this share of the spread in the scale of demand.
BETTER_PHASE = 0.8
# A step that multiplies the misfit by more than this has overshot. It is halved while that helps, at most so often.
OVERSHOT = 1.3
MOST_HALVINGS = 3


@dataclass(frozen=True)
class Iterate:
    """One trial of the model, and how the history looks under it."""

    errors: Floats
    """θ, laid out as in `Priors`."""
    shut: list[int]
    survey: Survey


@dataclass(frozen=True)
class LinearProblem:
    """With L·Lᵀ = C: `residuals` (rows,) are L⁻¹·(r + S·θ₀), and `sensitivities` (rows, errors) are L⁻¹·S."""

    residuals: Floats
    sensitivities: Floats

    @property
    def misfit(self) -> float:
        """The χ² that ordinary errors and noise leave."""
        return float(self.residuals @ self.residuals)

    @property
    def overdispersion(self) -> float:
        """The χ² a row, if that is above 1. Evidence is divided by it, so that a bad fit proves little."""
        return max(1.0, self.misfit / len(self.residuals))

    def evidence(self, columns: slice) -> tuple[Floats, Floats]:
        """Return the correlations and the energies of some errors' signatures, as `match` takes them."""
        signatures = self.sensitivities[:, columns]
        return self.residuals @ signatures / self.overdispersion, (signatures**2).sum(axis=0) / self.overdispersion


class GaussNewton:
    """Also holds what is learned between steps: the noise, the demand profile and the lag of the tanks' levels."""

    def __init__(self, instruments: Instruments, slots: Slots, slot: Micros, nominal: NominalRun) -> None:
        self.instruments, self.slots, self._nominal = instruments, slots, nominal
        self.priors = Priors(instruments)
        self.profile = DemandProfile(0, np.ones(HOURS), np.zeros(TIERS - 1))
        self.lag = 0.5
        self.switch_states: SwitchStates | None = None
        """If set, surveys try no others."""
        self._first_variances = noise.first_variances(instruments, slot, nominal.swings)
        self._variances = self.priors.as_noise(self._first_variances)
        self._loadings = noise.first_loadings(instruments)
        self._demand_modes = min(noise.MOST_DEMAND_MODES, instruments.channels)
        self._usual_pressures = np.ones(len(instruments.network.node_ids))

    def start(self) -> Iterate:
        """Survey the file as it is given, with its patterns shifted to the hours at which the demand really comes."""
        network, iterate = self.instruments.network, self.evaluate(np.zeros(len(self.priors.spreads)), [])
        scales, seconds = iterate.survey.scales, self.seconds(iterate)
        if phase := likeliest_phase(network, seconds, scales * pattern_demands(network, seconds)):
            self.profile = replace(self.profile, phase=phase)
            shifted = self.evaluate(iterate.errors, [])
            if _relative_spread(shifted.survey.scales) < BETTER_PHASE * _relative_spread(scales):
                iterate = shifted
            else:
                self.profile = replace(self.profile, phase=0)
        self._learn_profile(iterate, self.profile.reshaping)
        self._variances = self._first_variances
        return iterate

    def step(self, iterate: Iterate, *, learn: bool = True) -> Iterate:
        problem, seen, network = self.linearise(iterate), iterate.survey, self.instruments.network
        step = self.priors.times_covariance(problem.residuals @ problem.sensitivities) - iterate.errors
        step *= LARGEST_STEP / max(np.abs(step[network.pipes]).max(), LARGEST_STEP)
        if learn:
            self._variances, self._loadings = noise.learn_noise(
                seen.scatters, self._first_variances, self._variances, self._loadings
            )
            self.lag = float(np.clip(self.lag + seen.lag_correction, 0, 1))
            self._learn_profile(iterate, reshaped(network, self.profile.reshaping, seen.shape_evidence))
        best = self.evaluate(iterate.errors + step, iterate.shut)
        for halvings in range(1, MOST_HALVINGS + 1):
            if best.survey.misfit < OVERSHOT * max(seen.misfit, 1):
                break
            shorter = self.evaluate(iterate.errors + step / 2**halvings, iterate.shut)
            if shorter.survey.misfit > best.survey.misfit:
                break
            best = shorter
        return best

    def evaluate(self, errors: Floats, shut: list[int]) -> Iterate:
        """Raise `InputError` if EPANET solves none of the slots."""
        errors = self._centred(self.priors.bounded(errors))
        baseline, modes = self.baseline(errors, shut), self._nominal.modes
        seen = survey(self.instruments, baseline, self.profile, modes, self.lag, self.slots, self.switch_states)
        if seen is None:
            raise InputError(f"EPANET can't solve {self.instruments.site.name} under any of the readings")
        return Iterate(errors, shut, seen)

    def linearise(self, iterate: Iterate, damped_as: Iterate | None = None) -> LinearProblem:
        """Two misfits can only be compared under the same damping, or the worse fit would be forgiven more."""
        seen, channels = iterate.survey, self.instruments.channels
        variance = 1 + NONLINEAR_SHARE**2 * np.mean((damped_as or iterate).survey.residuals ** 2)
        covariance = self.priors.covariance_through(seen.sensitivities) + variance * np.eye(len(seen.residuals))
        # Each pool of slots has a mean demand of its own, which is unknown.
        for pool, per_demand in enumerate(seen.per_demand):
            rows = slice(pool * channels, (pool + 1) * channels)
            covariance[rows, rows] += per_demand.T @ per_demand
        root = cholesky(covariance + 1e-10 * np.diag(covariance.diagonal()), lower=True)
        sensitivities = solve_triangular(root, seen.sensitivities, lower=True)
        residuals = solve_triangular(root, seen.residuals, lower=True) + sensitivities @ iterate.errors
        return LinearProblem(residuals, sensitivities)

    def baseline(self, errors: Floats, shut: list[int]) -> Baseline:
        links, demands, losses, offsets, gains = (errors[part] for part in self.priors.parts)
        return Baseline(
            links + self._nominal.link_errors,
            shut,
            1 + demands,
            losses,
            self._usual_pressures,
            offsets,
            self._variances,
            gains=gains,
            loadings=self._loadings[:, : self._demand_modes],
        )

    def drop_faint_demand_modes(self) -> None:
        """Learn only the modes that the twin keeps from now on, so that the variances take up the others."""
        self._loadings = self._loadings[:, : self._demand_modes]

    def seconds(self, iterate: Iterate) -> Ints:
        return wall_seconds(iterate.survey.times, self.instruments.site.timezone)

    def _learn_profile(self, iterate: Iterate, reshaping: Floats) -> None:
        network, seen = self.instruments.network, iterate.survey
        profile = learn_profile(network, self.profile.phase, self.seconds(iterate), seen.scales)
        self.profile = replace(profile, reshaping=reshaping)
        self._usual_pressures = np.maximum(seen.pressures, LEAST_PRESSURE)

    def _centred(self, errors: Floats) -> Floats:
        """Give the demand factors a mean of 1. The total demand is the profile's, and must not be fitted twice."""
        if len(demands := np.abs(self.instruments.entry_demands)):
            factors = 1 + errors[self.priors.demands]
            errors[self.priors.demands] = factors / np.average(factors, weights=demands) - 1
        return errors


def _relative_spread(scales: Floats) -> float:
    return float(np.mean(np.abs(scales / np.median(scales) - 1)))

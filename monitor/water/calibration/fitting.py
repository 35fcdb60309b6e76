"""Fitting the twin to a history: Gauss-Newton steps on all errors at once, then greedy edge disconnection."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import DAY, Micros
from monitor.core.errors import InputError
from monitor.core.reporting.events import Candidate, rank_candidates
from monitor.core.runtime.progress import progress
from monitor.core.signatures import Match, log_total, match_positive, posterior
from monitor.water.calibration.basis import LeakBasis, error_directions, leak_basis
from monitor.water.calibration.closures import weigh_closures
from monitor.water.calibration.priors import Priors
from monitor.water.calibration.survey import Survey, survey
from monitor.water.hydraulics.clock import wall_seconds
from monitor.water.twin import noise
from monitor.water.twin.cache import OperatingPoints
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import LEAST_PRESSURE, Baseline, Linearisation
from monitor.water.twin.nominal import NominalRun
from monitor.water.twin.precision import single
from monitor.water.twin.profile import (
    HOURS,
    TIERS,
    DemandProfile,
    hourly_means,
    learn_profile,
    likeliest_phase,
    pattern_demands,
    reshaped,
)
from monitor.water.twin.slots import Slots

# Only the start of a longer history is fitted at once. The filter takes the rest, along with its leaks.
LONGEST_FIT = 28 * DAY
# A shorter history may lack modes, which the file's own run then supplies.
AMPLE_HISTORY = 5 * DAY
ROUNDS = 5
# The largest step of a link's error, which keeps the linearisation honest.
LARGEST_STEP = 0.8
# The linearisation misses this share of what a step has to explain.
BENT_SHARE = 0.3
# Log odds, after the choice among all pipes, for believing that one is shut or that a leak runs throughout.
CONVINCING = 3.0
MOST_FAULTS = 6
# A leak that can be told from errors of the model is about this share of the demand.
STEADY_LEAK_SHARE = 0.2
TRIED_CLOSURES = 3
# A closure must not fit better by turning slots into outliers, or into ones without a solution. This share must stay.
STILL_EXPLAINED = 0.97
# Another phase of the patterns must leave less than this share of the spread in the scale of demand.
BETTER_PHASE = 0.8


@dataclass(frozen=True)
class Calibration:
    slot: Micros
    baseline: Baseline
    profile: DemandProfile
    modes: Mask
    balance_lag: float
    basis: LeakBasis
    error_directions: Floats
    """(links, coordinates): the links' errors for one deviation of each coordinate."""
    typical_inputs: Floats
    typical_mode: Mask

    def typical_linearisation(self, instruments: Instruments) -> Linearisation:
        instruments.hydraulics.adjust(self.baseline.link_errors, self.baseline.switched)
        return Linearisation(instruments, self.baseline, self.typical_inputs, self.typical_mode)


@dataclass(frozen=True)
class SteadyLeak:
    """One that ran throughout the history. The calibration's losses hold it."""

    flow: float
    shares: Floats
    """The probability of each pipe."""
    log_odds: float
    """Against errors of the model."""


@dataclass
class Diagnosis:
    """What the report tells of a calibration."""

    misses_before: Floats
    misses_after: Floats
    """For each channel, the root mean square of measured less modelled."""
    shut: list[tuple[Candidate, ...]] = field(default_factory=list)
    steady_leaks: list[SteadyLeak] = field(default_factory=list)


@dataclass(frozen=True)
class _Estimate:
    """Link errors, demand factors less one, losses, offsets and gains in one vector, and how well they fit."""

    values: Floats
    shut: list[int]
    seen: Survey


@dataclass(frozen=True)
class _Linear:
    """An estimate's survey as one linear problem about the priors' means, whitened by all that is uncertain."""

    residuals: Floats
    sensitivities: Floats

    @property
    def misfit(self) -> float:
        return float(self.residuals @ self.residuals)

    @property
    def inflation(self) -> float:
        return max(1.0, self.misfit / len(self.residuals))

    def evidence(self, columns: slice) -> tuple[Floats, Floats]:
        signatures = self.sensitivities[:, columns]
        return self.residuals @ signatures / self.inflation, (signatures**2).sum(axis=0) / self.inflation


def calibrate(
    instruments: Instruments, slots: Slots, slot: Micros, nominal: NominalRun
) -> tuple[Calibration, Diagnosis]:
    return _Calibrator(instruments, slots[: max(LONGEST_FIT // slot, 28)], slot, nominal).run()


class _Calibrator:
    def __init__(self, instruments: Instruments, slots: Slots, slot: Micros, nominal: NominalRun) -> None:
        self.instruments, self.slots, self.slot, self.nominal = instruments, slots, slot, nominal
        self.priors = Priors(instruments)
        self.first_variances = noise.first_variances(instruments, slot, nominal.swings)
        self.variances = self.priors.as_noise(self.first_variances)
        self.profile = DemandProfile(0, np.ones(HOURS), np.zeros(TIERS - 1))
        self.pressures = np.ones(len(instruments.network.node_ids))
        self.lag = 0.5
        self.loadings = noise.first_loadings(instruments)

    def run(self) -> tuple[Calibration, Diagnosis]:
        estimate = self._look(np.zeros(len(self.priors.spreads)), [])
        estimate = self._set_clock(estimate)
        diagnosis = Diagnosis(before := _root_mean_squares(estimate.seen.misses), before)
        self.variances = self.first_variances
        for done in progress(range(ROUNDS), "calibrating"):
            if done == ROUNDS - 1:
                self.loadings = self.loadings[:, : self._demand_modes]
            estimate = self._step(estimate, learn=True)
        for _ in progress(range(MOST_FAULTS), "looking for shut pipes"):
            if (better := self._explain(estimate, diagnosis)) is None:
                break
            estimate = self._step(better, learn=True)
        estimate = self._step(estimate, learn=True)
        diagnosis.misses_after = _root_mean_squares(estimate.seen.misses)
        return self._calibration(estimate), diagnosis

    def _calibration(self, estimate: _Estimate) -> Calibration:
        seen, seconds = estimate.seen, wall_seconds(estimate.seen.times, self.instruments.site.timezone)
        usual = np.column_stack([hourly_means(seconds, amounts) for amounts in seen.amounts.T])
        return Calibration(
            self.slot,
            self._baseline(estimate.values, estimate.shut),
            replace(self.profile, amounts=usual),
            self.nominal.modes,
            self.lag,
            *self._bases(estimate),
            seen.points.inputs[0],
            seen.points.modes[0],
        )

    @property
    def _demand_modes(self) -> int:
        return min(noise.MOST_DEMAND_MODES, self.instruments.channels)

    def _baseline(self, values: Floats, shut: list[int]) -> Baseline:
        links, demands, losses, offsets, gains = (values[part] for part in self.priors.parts)
        links = links + self.nominal.link_errors
        loadings = self.loadings[:, : self._demand_modes]
        return Baseline(
            links, shut, 1 + demands, losses, self.pressures, offsets, self.variances, gains=gains, loadings=loadings
        )

    def _look(self, values: Floats, shut: list[int]) -> _Estimate:
        baseline = self._baseline(values, shut)
        seen = survey(self.instruments, baseline, self.profile, self.nominal.modes, self.lag, self.slots)
        if seen is None:
            raise InputError(f"EPANET can't solve {self.instruments.site.name} under any of the readings")
        return _Estimate(values, shut, seen)

    def _set_clock(self, estimate: _Estimate) -> _Estimate:
        network, seen = self.instruments.network, estimate.seen
        seconds = wall_seconds(seen.times, self.instruments.site.timezone)
        if phase := likeliest_phase(network, seconds, seen.scales * pattern_demands(network, seconds)):
            self.profile = replace(self.profile, phase=phase)
            shifted = self._look(estimate.values, [])
            if _unsteadiness(shifted.seen.scales) < BETTER_PHASE * _unsteadiness(seen.scales):
                estimate = shifted
            else:
                self.profile = replace(self.profile, phase=0)
        self._learn_profile(estimate.seen)
        return estimate

    def _learn_profile(self, seen: Survey, *, shapes: bool = False) -> None:
        seconds = wall_seconds(seen.times, self.instruments.site.timezone)
        network, profile = self.instruments.network, self.profile
        reshaping = reshaped(network, profile.reshaping, seen.shape_evidence) if shapes else profile.reshaping
        self.profile = replace(learn_profile(network, profile.phase, seconds, seen.scales), reshaping=reshaping)
        self.pressures = np.maximum(seen.pressures, LEAST_PRESSURE)

    def _linear(self, estimate: _Estimate) -> _Linear:
        seen = estimate.seen
        bent = 1 + BENT_SHARE**2 * np.mean(seen.residuals**2)
        covariance = self.priors.covariance_through(seen.sensitivities) + bent * np.eye(len(seen.residuals))
        for pool, per_demand in enumerate(seen.per_demand):
            rows = slice(pool * self.instruments.channels, (pool + 1) * self.instruments.channels)
            covariance[rows, rows] += per_demand.T @ per_demand
        root = cholesky(covariance + 1e-10 * np.diag(covariance.diagonal()), lower=True)
        sensitivities = solve_triangular(root, seen.sensitivities, lower=True)
        return _Linear(
            solve_triangular(root, seen.residuals, lower=True) + sensitivities @ estimate.values, sensitivities
        )

    def _step(self, estimate: _Estimate, *, learn: bool) -> _Estimate:
        linear = self._linear(estimate)
        step = self.priors.times_covariance(linear.residuals @ linear.sensitivities) - estimate.values
        step *= LARGEST_STEP / max(np.abs(step[self.instruments.network.pipes]).max(), LARGEST_STEP)
        if learn:
            self.variances, self.loadings = noise.learn_noise(
                estimate.seen.scatters, self.first_variances, self.variances, self.loadings
            )
            self.lag = float(np.clip(self.lag + estimate.seen.lag_correction, 0, 1))
            self._learn_profile(estimate.seen, shapes=True)
        return self._look(self._centred(self.priors.bounded(estimate.values + step)), estimate.shut)

    def _centred(self, values: Floats) -> Floats:
        """Leave what all demands share to their scale. Shrinking them all would loosen the prior on each."""
        if len(demands := np.abs(self.instruments.entry_demands)):
            factors = 1 + values[self.priors.demands]
            values[self.priors.demands] = factors / np.average(factors, weights=demands) - 1
        return values

    def _explain(self, estimate: _Estimate, diagnosis: Diagnosis) -> _Estimate | None:
        """Shut the pipe, or allow for the steady leak, that best explains what ordinary errors can't."""
        instruments, priors, linear = self.instruments, self.priors, self._linear(estimate)
        network = instruments.network
        baseline = self._baseline(estimate.values, estimate.shut)
        instruments.hydraulics.adjust(baseline.link_errors, baseline.switched)
        typical = Linearisation(instruments, baseline, estimate.seen.points.inputs[0], estimate.seen.points.modes[0])
        closed = weigh_closures(typical, *linear.evidence(priors.links), estimate.shut)
        closures = closed.log_odds
        leaks = self._weigh_leaks(linear)
        needed = CONVINCING + np.log(len(closures))
        if closures.max() > max(needed, leaks.log_odds.max()):
            likeliest = np.argsort(-closures, kind="stable")[:TRIED_CLOSURES]
            links = (link for link in likeliest.tolist() if closures[link] > needed)
            trials = (self._try_closing(estimate, linear, link, closed.amplitude[link]) for link in links)
            enough = STILL_EXPLAINED * estimate.seen.explained
            misfits = (
                (self._linear(trial).misfit, trial) for trial in trials if trial and trial.seen.explained > enough
            )
            misfit, best = min(misfits, key=lambda pair: pair[0], default=(np.inf, estimate))
            if (linear.misfit - misfit) / 2 / linear.inflation > needed - CONVINCING:
                diagnosis.shut.append(rank_candidates(network.link_ids, posterior(closures), best.shut[-1]))
                return best
        return self._try_leak(estimate, leaks, diagnosis) if leaks.log_odds.max() > needed - CONVINCING else None

    def _weigh_leaks(self, linear: _Linear) -> Match:
        return match_positive(*linear.evidence(self.priors.losses), STEADY_LEAK_SHARE * self.instruments.usual_demand)

    def _try_leak(self, estimate: _Estimate, leaks: Match, diagnosis: Diagnosis) -> _Estimate | None:
        """Weigh a steady leak again with it in the twin, since the errors fitted so far have made up for much of it."""
        priors, network, usual = self.priors, self.instruments.network, self.priors.spreads.copy()

        def allow(leaks: Match) -> Floats:
            shares = posterior(leaks.log_odds)
            priors.spreads[priors.losses] = np.hypot(usual[priors.losses], 2 * leaks.amplitude * np.sqrt(shares))
            return shares

        allow(leaks)
        estimate = self._step(self._step(estimate, learn=True), learn=True)
        priors.spreads[:] = usual
        leaks = self._weigh_leaks(self._linear(estimate))
        if (log_odds := log_total(leaks.log_odds) - np.log(len(leaks.log_odds))) < CONVINCING:
            return None
        shares = allow(leaks)
        on_pipes = shares[network.starts[network.pipes]] + shares[network.ends[network.pipes]]
        flow = max(estimate.values[priors.losses][shares > 1e-3].sum(), shares @ leaks.amplitude)
        diagnosis.steady_leaks.append(SteadyLeak(float(flow), on_pipes / on_pipes.sum(), log_odds))
        return estimate

    def _try_closing(self, estimate: _Estimate, linear: _Linear, link: int, effect: float) -> _Estimate | None:
        """Start from the errors that the rest would have, since those fitted so far have made up for the closure."""
        rest = linear.residuals - effect * linear.sensitivities[:, link]
        values = self.priors.times_covariance(rest @ linear.sensitivities)
        try:
            shut = self._look(self._centred(self.priors.bounded(values)), [*estimate.shut, link])
            return self._step(shut, learn=False)
        except InputError:  # nothing can be solved without that link
            return None

    def _bases(self, estimate: _Estimate) -> tuple[LeakBasis, Floats]:
        instruments, points = self.instruments, estimate.seen.points
        baseline = self._baseline(estimate.values, estimate.shut)
        days = len(estimate.seen.times) * self.slot / DAY
        if days * DAY < AMPLE_HISTORY and self.slots.times[0] != self.nominal.slots.times[0]:
            profile = replace(self.profile, phase=0)
            if more := survey(instruments, baseline, profile, self.nominal.modes, self.lag, self.nominal.slots):
                points = OperatingPoints(
                    *(getattr(points, n) + getattr(more.points, n) for n in ("inputs", "modes", "uses"))
                )
        return bases(instruments, baseline, points, self.slot)


def bases(
    instruments: Instruments, baseline: Baseline, points: OperatingPoints, slot: Micros
) -> tuple[LeakBasis, Floats]:
    """Find the coordinates of leaks, and the directions of the links' errors, that show at these operating points."""
    instruments.hydraulics.adjust(baseline.link_errors, baseline.switched)
    priors = Priors(instruments)
    spreads, to_losses, to_errors = single(priors.spreads[priors.links]), [], []
    for inputs, mode, uses in zip(points.inputs, points.modes, points.uses, strict=True):
        linear = Linearisation(instruments, baseline, inputs, mode)
        daily = single(linear.whitener * np.sqrt(uses / sum(points.uses) * DAY / slot))
        to_losses.append(daily @ linear.to_loss())
        to_errors.append(daily @ linear.to_error() * spreads)
    directions = error_directions(np.vstack(to_errors), instruments.channels)
    return leak_basis(np.vstack(to_losses), instruments.channels), directions * spreads[:, None]


def _root_mean_squares(misses: Floats) -> Floats:
    counts = np.count_nonzero(~np.isnan(misses), axis=0)
    return np.asarray(np.sqrt(np.nansum(misses**2, axis=0) / np.where(counts, counts, np.nan)))


def _unsteadiness(scales: Floats) -> float:
    return float(np.mean(np.abs(scales / np.median(scales) - 1)))

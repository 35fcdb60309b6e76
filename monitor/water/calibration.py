"""Fitting the twin to a history: Gauss-Newton steps on all errors at once, then greedy edge disconnection."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.errors import InputError
from monitor.core.events import Candidate, rank_candidates
from monitor.core.progress import progress
from monitor.core.signatures import match_positive, posterior
from monitor.water import noise
from monitor.water.anchor import LEAST_PRESSURE, Anchor, Baseline
from monitor.water.basis import LeakBasis, error_directions, leak_basis
from monitor.water.closures import weigh_closures
from monitor.water.instruments import Instruments
from monitor.water.priors import LEAK_SHARE, Priors
from monitor.water.rehearsal import Rehearsal
from monitor.water.routine import HOURS, TIERS, Routine, learn_routine, likeliest_phase, pattern_demands, wall_seconds
from monitor.water.slots import Slots
from monitor.water.survey import Survey, survey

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
MOST_FINDINGS = 6
TRIED_CLOSURES = 3
# A closure must not fit better by turning slots into outliers, or into ones without a solution. This share must stay.
STILL_EXPLAINED = 0.97
# Another phase of the patterns must leave less than this share of the spread in the scale of demand.
BETTER_PHASE = 0.8


@dataclass(frozen=True)
class Calibration:
    slot: Micros
    baseline: Baseline
    routine: Routine
    modes: Mask
    balance_lag: float
    basis: LeakBasis
    error_directions: Floats
    typical_inputs: Floats
    typical_mode: Mask
    loss_spreads: Floats

    def typical_anchor(self, instruments: Instruments) -> Anchor:
        instruments.hydraulics.adjust(self.baseline.link_errors, self.baseline.shut)
        return Anchor(instruments, self.baseline, self.typical_inputs, self.typical_mode)


@dataclass
class Findings:
    """What the report tells of a calibration."""

    misses_before: Floats
    misses_after: Floats
    """For each channel, the root mean square of measured less modelled."""
    shut: list[tuple[Candidate, ...]] = field(default_factory=list)
    steady_leaks: list[tuple[float, tuple[Candidate, ...]]] = field(default_factory=list)


@dataclass(frozen=True)
class _Estimate:
    """Link errors, demand factors less one, losses and offsets in one vector, and what they leave unexplained."""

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
    instruments: Instruments, slots: Slots, slot: Micros, rehearsal: Rehearsal
) -> tuple[Calibration, Findings]:
    return _Calibrator(instruments, slots[: max(LONGEST_FIT // slot, 28)], slot, rehearsal).run()


def as_given(instruments: Instruments, rehearsal: Rehearsal) -> Calibration:
    """Describe the file as it is. Its own run has no errors to fit."""
    return _Calibrator(instruments, rehearsal.slots[: DAY // HOUR], HOUR, rehearsal).unfitted()


class _Calibrator:
    def __init__(self, instruments: Instruments, slots: Slots, slot: Micros, rehearsal: Rehearsal) -> None:
        self.instruments, self.slots, self.slot, self.rehearsal = instruments, slots, slot, rehearsal
        self.priors = Priors(instruments)
        self.first_variances = noise.first_variances(instruments, slot, rehearsal.swings)
        self.variances = self.priors.as_noise(self.first_variances)
        self.routine = Routine(0, np.ones(HOURS), np.zeros(TIERS - 1))
        self.pressures = np.ones(len(instruments.network.node_ids))
        self.lag = 0.5

    def run(self) -> tuple[Calibration, Findings]:
        estimate = self._look(np.zeros(len(self.priors.spreads)), [])
        estimate = self._set_clock(estimate)
        findings = Findings(before := _root_mean_squares(estimate.seen.misses), before)
        self.variances = self.first_variances
        for _ in progress(range(ROUNDS), "calibrating"):
            estimate = self._step(estimate, learn=True)
        for _ in progress(range(MOST_FINDINGS), "looking for shut pipes"):
            if (better := self._explain(estimate, findings)) is None:
                break
            estimate = self._step(better, learn=True)
        estimate = self._step(estimate, learn=True)
        findings.misses_after = _root_mean_squares(estimate.seen.misses)
        return self._calibration(estimate), findings

    def unfitted(self) -> Calibration:
        self.variances, exact = self.first_variances, np.zeros(len(self.priors.spreads))
        self._learn_routine(self._look(exact, []).seen)
        return self._calibration(self._look(exact, []))

    def _calibration(self, estimate: _Estimate) -> Calibration:
        return Calibration(
            self.slot,
            self._baseline(estimate.values, estimate.shut),
            self.routine,
            self.rehearsal.modes,
            self.lag,
            *self._bases(estimate),
            *estimate.seen.typical,
            self.priors.spreads[self.priors.losses],
        )

    def _baseline(self, values: Floats, shut: list[int]) -> Baseline:
        links, demands, losses, offsets = (values[part] for part in self.priors.parts)
        links = links + self.rehearsal.link_errors
        return Baseline(links, shut, 1 + demands, losses, self.pressures, offsets, self.variances)

    def _look(self, values: Floats, shut: list[int]) -> _Estimate:
        baseline = self._baseline(values, shut)
        seen = survey(self.instruments, baseline, self.routine, self.rehearsal.modes, self.lag, self.slots)
        if seen is None:
            raise InputError(f"EPANET can't solve {self.instruments.site.name} under any of the readings")
        return _Estimate(values, shut, seen)

    def _set_clock(self, estimate: _Estimate) -> _Estimate:
        network, seen = self.instruments.network, estimate.seen
        seconds = wall_seconds(seen.times, self.instruments.site.timezone)
        if phase := likeliest_phase(network, seconds, seen.scales * pattern_demands(network, seconds)):
            self.routine = replace(self.routine, phase=phase)
            shifted = self._look(estimate.values, [])
            if _unsteadiness(shifted.seen.scales) < BETTER_PHASE * _unsteadiness(seen.scales):
                estimate = shifted
            else:
                self.routine = replace(self.routine, phase=0)
        self._learn_routine(estimate.seen)
        return estimate

    def _learn_routine(self, seen: Survey) -> None:
        seconds = wall_seconds(seen.times, self.instruments.site.timezone)
        self.routine = learn_routine(self.instruments.network, self.routine.phase, seconds, seen.scales)
        self.pressures = np.maximum(seen.pressures, LEAST_PRESSURE)

    def _linear(self, estimate: _Estimate) -> _Linear:
        seen = estimate.seen
        bent = 1 + BENT_SHARE**2 * np.mean(seen.residuals**2)
        covariance = self.priors.covariance_through(seen.sensitivities) + bent * np.eye(len(seen.residuals))
        for pool, per_scale in enumerate(seen.per_scale):
            rows = slice(pool * len(per_scale), (pool + 1) * len(per_scale))
            covariance[rows, rows] += np.outer(per_scale, per_scale)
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
            self.variances = noise.learn_variances(estimate.seen.scatters, self.first_variances, self.variances)
            self.lag = float(np.clip(self.lag + estimate.seen.lag_correction, 0, 1))
            self._learn_routine(estimate.seen)
        return self._look(self._centred(self.priors.bounded(estimate.values + step)), estimate.shut)

    def _centred(self, values: Floats) -> Floats:
        """Leave what all demands share to their scale. Shrinking them all would loosen the prior on each."""
        if len(demands := np.abs(self.instruments.entry_demands)):
            factors = 1 + values[self.priors.demands]
            values[self.priors.demands] = factors / np.average(factors, weights=demands) - 1
        return values

    def _explain(self, estimate: _Estimate, findings: Findings) -> _Estimate | None:
        """Shut the pipe, or allow for the steady leak, that best explains what ordinary errors can't."""
        instruments, priors, linear = self.instruments, self.priors, self._linear(estimate)
        network = instruments.network
        baseline = self._baseline(estimate.values, estimate.shut)
        instruments.hydraulics.adjust(baseline.link_errors, baseline.shut)
        typical = Anchor(instruments, baseline, *estimate.seen.typical)
        closed = weigh_closures(typical, *linear.evidence(priors.links), estimate.shut)
        closures = closed.log_odds
        leaks = match_positive(*linear.evidence(priors.losses), LEAK_SHARE * instruments.usual_demand)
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
                findings.shut.append(rank_candidates(network.link_ids, posterior(closures), best.shut[-1]))
                return best
        if leaks.log_odds.max() > needed:
            shares = posterior(leaks.log_odds)
            flow = float(shares @ leaks.amplitude)
            priors.spreads[priors.losses] = np.hypot(priors.spreads[priors.losses], flow * np.sqrt(shares))
            on_pipes = shares[network.starts[network.pipes]] + shares[network.ends[network.pipes]]
            pipe_ids = [network.link_ids[pipe] for pipe in network.pipes]
            findings.steady_leaks.append((flow, rank_candidates(pipe_ids, on_pipes / on_pipes.sum())))
            return estimate
        return None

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
        instruments, priors, seen = self.instruments, self.priors, estimate.seen
        sensitivities, days = seen.sensitivities, len(seen.times) * self.slot / DAY
        if days * DAY < AMPLE_HISTORY and self.slots.times[0] != self.rehearsal.slots.times[0]:
            baseline, routine = self._baseline(estimate.values, estimate.shut), replace(self.routine, phase=0)
            if more := survey(instruments, baseline, routine, self.rehearsal.modes, self.lag, self.rehearsal.slots):
                sensitivities = np.vstack([sensitivities, more.sensitivities])
                days += len(more.times) * self.slot / DAY
        basis = leak_basis(sensitivities[:, priors.losses] / np.sqrt(days), instruments.channels)
        return basis, error_directions(priors.through_white(sensitivities), instruments.channels)


def _root_mean_squares(misses: Floats) -> Floats:
    counts = np.count_nonzero(~np.isnan(misses), axis=0)
    return np.asarray(np.sqrt(np.nansum(misses**2, axis=0) / np.where(counts, counts, np.nan)))


def _unsteadiness(scales: Floats) -> float:
    return float(np.mean(np.abs(scales / np.median(scales) - 1)))

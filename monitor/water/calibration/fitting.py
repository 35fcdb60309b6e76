"""Fitting the twin to a history: first its ordinary errors, then shut pipes and steady leaks, one at a time."""

from dataclasses import dataclass, field, replace

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import DAY, Micros
from monitor.core.reporting.events import Candidate, rank_candidates
from monitor.core.runtime.progress import progress
from monitor.core.signatures import posterior
from monitor.water.calibration.basis import LeakBasis, bases
from monitor.water.calibration.closures import try_closures, weigh_closures
from monitor.water.calibration.gauss_newton import GaussNewton, Iterate
from monitor.water.calibration.steady_leaks import SteadyLeak, try_leak, weigh_leaks
from monitor.water.calibration.survey import survey
from monitor.water.twin.cache import OperatingPoints
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import Baseline, Linearisation
from monitor.water.twin.nominal import NominalRun
from monitor.water.twin.profile import DemandProfile, hourly_means
from monitor.water.twin.slots import Slots

# Only the start of a longer history is calibrated on. The estimator follows the rest, and finds its leaks.
LONGEST_FIT = 28 * DAY
# A shorter history may lack some states of the pumps, which the file's own run then supplies.
AMPLE_HISTORY = 5 * DAY
ROUNDS = 5
# All rounds but the last bring the model near, for which about this many slots are enough.
SAMPLED_SLOTS = 650
# The log odds, after paying for the choice among all pipes, for believing in a shut pipe or a steady leak.
CONVINCING = 3.0
MOST_FAULTS = 6


@dataclass(frozen=True)
class Calibration:
    slot: Micros
    baseline: Baseline
    profile: DemandProfile
    modes: Mask
    """(modes, switches + stores): the usual ones, the commonest first."""
    balance_lag: float
    """As `Balance` takes it."""
    basis: LeakBasis
    error_directions: Floats
    """(links, coordinates): the links' errors for one deviation of each coordinate."""
    typical_inputs: Floats
    typical_mode: Mask
    """The operating point that served most slots."""

    def typical_linearisation(self, instruments: Instruments) -> Linearisation:
        instruments.hydraulics.adjust(self.baseline.link_errors, self.baseline.switched)
        return Linearisation(instruments, self.baseline, self.typical_inputs, self.typical_mode)


@dataclass
class Diagnosis:
    """What the report tells of a calibration."""

    misses_before: Floats
    misses_after: Floats
    """(channels,): the root mean square of measured less modelled, in m or m³/h; NaN without readings."""
    shut: list[tuple[Candidate, ...]] = field(default_factory=list)
    steady_leaks: list[SteadyLeak] = field(default_factory=list)


def calibrate(
    instruments: Instruments, slots: Slots, slot: Micros, nominal: NominalRun
) -> tuple[Calibration, Diagnosis]:
    slots = slots[: max(LONGEST_FIT // slot, 28)]
    fit = GaussNewton(instruments, _sampled(slots), slot, nominal)
    iterate = fit.start()
    diagnosis = Diagnosis(before := _root_mean_squares(iterate.survey.misses), before)
    for done in progress(range(ROUNDS), "calibrating"):
        if done == ROUNDS - 1:
            fit.slots = slots
            fit.drop_faint_demand_modes()
        iterate = fit.step(iterate)
        if done == 0:  # before any step the model is too far off to tell all states apart
            fit.switch_states = iterate.survey.switch_states
    for _ in progress(range(MOST_FAULTS), "looking for shut pipes"):
        if (better := _add_fault(fit, iterate, diagnosis)) is None:
            break
        iterate = fit.step(better)
    iterate = fit.step(iterate)
    diagnosis.misses_after = _root_mean_squares(iterate.survey.misses)
    return _calibration(fit, iterate, slot, nominal), diagnosis


def _sampled(slots: Slots) -> Slots:
    """Take whole days at even steps, for the first rounds. The steps are under a week, so all weekdays are there."""
    step = int(np.clip(len(slots) // SAMPLED_SLOTS, 1, 6))
    return slots[(slots.times - slots.times[0]) // DAY % step == 0]


def _add_fault(fit: GaussNewton, iterate: Iterate, diagnosis: Diagnosis) -> Iterate | None:
    """Shut the pipe, or allow for the steady leak, that best explains what ordinary errors can't."""
    link_ids, problem = fit.instruments.network.link_ids, fit.linearise(iterate)
    closures, leaks = weigh_closures(fit, iterate, problem), weigh_leaks(fit, problem)
    choice = np.log(len(link_ids))
    likelier = closures.log_odds.max() > leaks.log_odds.max()
    if likelier and (closed := try_closures(fit, iterate, problem, closures, CONVINCING + choice)):
        diagnosis.shut.append(rank_candidates(link_ids, posterior(closures.log_odds), closed.shut[-1]))
        return closed
    if leaks.log_odds.max() > choice and (leaking := try_leak(fit, iterate, leaks, CONVINCING)):
        diagnosis.steady_leaks.append(leaking[1])
        return leaking[0]
    return None


def _calibration(fit: GaussNewton, iterate: Iterate, slot: Micros, nominal: NominalRun) -> Calibration:
    instruments, seen, points = fit.instruments, iterate.survey, iterate.survey.points
    baseline, seconds = fit.baseline(iterate.errors, iterate.shut), fit.seconds(iterate)
    if len(seen.times) * slot < AMPLE_HISTORY:
        profile = replace(fit.profile, phase=0)
        if more := survey(instruments, baseline, profile, nominal.modes, fit.lag, nominal.slots):
            points = OperatingPoints(
                points.inputs + more.points.inputs, points.modes + more.points.modes, points.uses + more.points.uses
            )
    usual_amounts = np.column_stack([hourly_means(seconds, amounts) for amounts in seen.amounts.T])
    return Calibration(
        slot,
        baseline,
        replace(fit.profile, amounts=usual_amounts),
        nominal.modes,
        fit.lag,
        *bases(instruments, baseline, points, slot),
        points.inputs[0],
        points.modes[0],
    )


def _root_mean_squares(misses: Floats) -> Floats:
    counts = np.count_nonzero(~np.isnan(misses), axis=0)
    return np.asarray(np.sqrt(np.nansum(misses**2, axis=0) / np.where(counts, counts, np.nan)))

"""What `fit` learns from a history."""

from dataclasses import dataclass, field, replace

from monitor.core.clock import DAY, Micros
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.readings import Readings
from monitor.water.calibration.fitting import CONVINCING, LONGEST_FIT, Calibration, Diagnosis, calibrate
from monitor.water.calibration.steady_leaks import SteadyLeak
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.estimator import Estimate, Estimator
from monitor.water.estimation.field import carried, explanation
from monitor.water.reporting.credence import untempered
from monitor.water.reporting.dry_sensors import often_dry
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.noise import with_rounding
from monitor.water.twin.nominal import NominalRun
from monitor.water.twin.slots import slot_length, to_slots


@dataclass(frozen=True)
class Fitted:
    """A calibration, and the estimator as its history left it."""

    calibration: Calibration
    diagnosis: Diagnosis
    estimate: Estimate
    often_dry: list[int] = field(default_factory=list)


def fit_history(instruments: Instruments, history: Readings, nominal: NominalRun) -> Fitted:
    length = slot_length(history)
    slots = to_slots(history, length, instruments.steadiness)
    calibration, diagnosis = calibrate(instruments, slots, length, nominal)
    variances = with_rounding(calibration.baseline.variances, instruments, history)
    calibration = replace(calibration, baseline=replace(calibration.baseline, variances=variances))
    estimator = Estimator(instruments, calibration)
    estimator.learn(slots[: LONGEST_FIT // length])
    believe_steady_leaks(estimator, diagnosis.steady_leaks, int(slots.times[0]))
    week = 7 * DAY // length + 1
    for start in progress(range(0, len(slots), week), "following the history"):
        list(estimator.feed(slots[start : start + week]))
    estimator.learn_without_faults()
    return Fitted(calibration, diagnosis, estimator.estimate, often_dry(history))


def restarted(instruments: Instruments, fitted: Fitted, since: Micros) -> Estimator:
    """Return an estimator that has learned what the history's did, and has seen none of its readings."""
    estimator = Estimator(instruments, fitted.calibration)
    estimator.start_with(fitted.estimate.variances, fitted.estimate.learned_until)
    believe_steady_leaks(estimator, fitted.diagnosis.steady_leaks, since)
    return estimator


def believe_steady_leaks(estimator: Estimator, leaks: list[SteadyLeak], since: Micros) -> None:
    for leak in leaks:
        carried(
            estimator,
            Cause.LEAK,
            explanation(untempered(leak.log_odds - CONVINCING), leak.shares, leak.flow),
            since,
            calibrated=True,
        )

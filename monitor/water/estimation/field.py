"""What is known beside the readings: crews' findings, operators' changes, and faults found earlier."""

from dataclasses import replace

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, Micros
from monitor.water.estimation.causes import RATES, Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.effects import Departure
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import Evidence, Explanation
from monitor.water.estimation.faults import Fault, Testimony, Trace

# A crew misses a leak that is there with this probability. It is not sent to the same pipes again.
MISSED = 0.05
# What a crew has seen, or an operator has done, is this many times likelier than the readings alone would make it.
WITNESSED = 1e12
ANNOUNCED = 1e3
# A change may be reported this long after it was made, and this long before.
REPORTED_AFTER = 3 * DAY
REPORTED_BEFORE = DAY
SPELL_SETTLED = 3 * DAY


def searched(estimator: Estimator, cause: Cause, elements: Ints, time: Micros) -> None:
    """No fault that had begun by this time is on these of the cause's elements."""
    weights = np.ones(len(estimator.causes.elements[cause].log_prior))
    weights[elements] = 0
    _testify(estimator, Testimony(cause, weights, MISSED, 0, time))


def witnessed(estimator: Estimator, fault: Fault, cause: Cause, element: int) -> None:
    weights = np.zeros(len(estimator.causes.elements[cause].log_prior))
    weights[element] = WITNESSED
    _testify(estimator, Testimony(cause, weights, WITNESSED, 0, estimator.search.now, fault.number))


def announced(estimator: Estimator, cause: Cause, number: int, time: Micros) -> None:
    """A gauge or a device was changed on purpose about this time, so a step there is expected, and no anomaly."""
    elements = estimator.causes.elements[cause]
    weights = np.where(elements.members @ (elements.numbers == number) > 0, ANNOUNCED, 1.0)
    _testify(estimator, Testimony(cause, weights, 0.0, time - REPORTED_AFTER, time + REPORTED_BEFORE, excuses=True))


def expected(estimator: Estimator, cause: Cause, shares: Floats, since: Micros, until: Micros) -> None:
    """A fault is as likely as not to begin between these times, on the cause's elements by these shares."""
    elements, belief = estimator.causes.elements[cause], estimator.estimate.belief
    # Each is as large as the network, and a spell that is some days old is settled.
    belief.testimonies = [each for each in belief.testimonies if not each.passing or each.until > since - SPELL_SETTLED]
    usual = RATES[cause][0] * (until - since) / DAY * np.exp(elements.log_prior)
    _testify(estimator, Testimony(cause, 1 + 0.5 * shares / usual, 0.0, since, until, passing=True))


def changed(estimator: Estimator, departure: Departure) -> None:
    """The network departs this much more from its calibration, from the next reading on."""
    estimator.flush()
    estimator.estimate.readings.known += estimator.effects.known(departure)


def ended(estimator: Estimator, fault: Fault) -> None:
    """A fault is over by now. If the readings disagree, its next review takes that back."""
    if fault.trace.course.end is None and len(estimator.kalman):
        now = estimator.search.now
        fault.trace = replace(fault.trace, course=replace(fault.trace.course, end=now))
        fault.running, fault.due = 0.0, now + DAY


def carried(estimator: Estimator, cause: Cause, found: Explanation, onset: Micros, *, calibrated: bool) -> Fault:
    """Believe in a fault that began before the window. The calibration holds it too if it was in the history."""
    causes, effects, readings = estimator.causes, estimator.effects, estimator.estimate.readings
    # A day of readings gives about this information in the leak basis.
    signature, spread = causes.summarise(cause, found, Evidence(np.zeros(effects.size), np.eye(effects.size)), [])
    fault = estimator.estimate.belief.propose(Trace(Course.step(onset), signature, spread))
    fault.trace = replace(fault.trace, course=Course.steady())
    fault.cause, fault.explanations, fault.log_prior = cause, {cause: found}, np.log(found.probabilities + 1e-300)
    held = causes.assumption(cause, found)
    for kept in readings.blocks:
        kept.known += effects.known(-held.departure)
    if calibrated:
        readings.known += effects.known(-held.departure)
    kalman = estimator.kalman
    kalman.subtract(-held.effects, np.tile(-held.effects, (len(kalman), 1)))
    estimator.estimate.belief.faults.append(fault)
    fault.weights = np.eye(1, 2 + spread.shape[1])[0]
    return fault


def explanation(log_odds: float, shares: Floats, size: float) -> Explanation:
    return Explanation(log_odds, shares / shares.sum(), np.full(len(shares), size))


def _testify(estimator: Estimator, testimony: Testimony) -> None:
    belief = estimator.estimate.belief
    belief.testimonies.append(testimony)
    for fault in belief.faults:
        if testimony.concerns(fault) and testimony.cause in fault.explanations:
            fault.explanations = testimony.applied(fault.explanations)
            fault.due = 0
            if fault.log_prior is not None and fault.cause == testimony.cause:
                fault.log_prior = fault.log_prior + np.log(testimony.weights + 1e-300)

"""Estimators for the town, as ten days of history left them."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np

from monitor.core.clock import DAY, HOUR
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import Explanation
from monitor.water.estimation.faults import Trace
from monitor.water.twin.slots import to_slots
from simulators.scenario import Fault, FaultKind
from tests.water import town
from tests.water.town import LIVE


@cache
def model():
    return town.fit(town.readings(days=1)[0])


def start():
    fitted = model().parameters.twin.learned
    return Estimator(town.instruments(), fitted.calibration, deepcopy(fitted.estimate))


def slots(*faults, days=2):
    return to_slots(Readings.join(read_readings(town.readings(*faults, days=days)[1], model().site)), HOUR)


def fed(live):
    list((estimator := start()).feed(live))
    return estimator


def blank():
    """Return one that has seen no readings."""
    return Estimator(town.instruments(), model().parameters.twin.learned.calibration)


def copied(estimator):
    """Return one as after a restart."""
    return Estimator(estimator.instruments, estimator.calibration, deepcopy(estimator.estimate))


@cache
def leaking():
    """Return one that has followed a burst of 15 m³/h for its first two days. It is shared, so change only copies."""
    return fed(slots(Fault(FaultKind.LEAK, LIVE + DAY, "e32", size=15.0), days=3))


def leaks(estimator):
    return [fault for fault in estimator.estimate.belief.faults if fault.cause == Cause.LEAK]


def pipe(estimator, name):
    """Return its place among the pipes."""
    network = estimator.instruments.network
    return network.pipes.tolist().index(network.link_ids.index(name))


def signature(estimator, name):
    return estimator.causes.signatures.pipes[:, pipe(estimator, name)]


def show(estimator, course, effects):
    """Add effects that follow a course to the blocks in the window."""
    sizes = course.terms(*estimator.kalman.spans).sum(axis=1)
    estimator.kalman.subtract(0 * effects, -np.outer(sizes, effects))


def believe(estimator, course, cause=Cause.LEAK, log_odds=200.0, place=3, size=5.0):
    """Put a fault into the belief, whether the readings show it or not."""
    belief, elements = estimator.estimate.belief, estimator.causes.elements.get(cause)
    columns = np.zeros((estimator.effects.size, place + 1)) if elements is None else elements.columns
    fault = belief.propose(
        Trace(Course.step(course.times[0] if len(course.times) else 0), size * columns[:, place], columns[:, :0])
    )
    found = Explanation(log_odds, np.eye(columns.shape[1])[place], np.full(columns.shape[1], size))
    fault.trace, fault.cause, fault.explanations = replace(fault.trace, course=course), cause, {cause: found}
    belief.faults.append(fault)
    estimator.search.regression.refit(belief.faults)
    return fault


def calls(monkeypatch, owner, name):
    """Return a list that grows with each call of a method."""
    made, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: made.append(args) or method(*args, **options))
    return made

"""What the estimator believes, and what it leaves to noise."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR, MINUTE
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from monitor.water.estimation.causes import Believed, Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.effects import Assumption
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import Evidence, Explanation
from monitor.water.estimation.faults import Trace
from monitor.water.estimation.feedback import Feedback, Solved
from monitor.water.estimation.switchings import SwitchingTrials
from monitor.water.twin.slots import to_slots
from simulators.scenario import Fault, FaultKind
from tests.water import town
from tests.water.town import LIVE

pytestmark = pytest.mark.xdist_group("search")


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


def pooled(live, flow=0.0):
    """Return the block of these slots, with a leak of this flow held in the twin."""
    estimator = start()
    effects, pipes = estimator.effects, len(estimator.instruments.network.pipes)
    departure = estimator.causes.signatures.departure(flow * np.eye(pipes)[17])
    feedback = Feedback(effects, estimator.calibration, estimator.estimate.solved)
    return feedback.compare(live, Assumption(departure, effects.vector(departure)), estimator.estimate.readings.recent)[
        0
    ]


@pytest.mark.parametrize(("spike", "weight"), [(0.6, 0.8), (30.0, 0.751)])
def test_a_slot_that_disagrees_with_its_block_counts_less(spike, weight):
    live = slots()[:4]
    live.values[1, 4] += spike
    assert 0.7 < pooled(live).weight < weight


def test_a_block_whose_slots_all_disagree_says_nearly_nothing():
    live = slots()[:4]
    live.values[:, :12] += np.random.default_rng(0).normal(0, 1, (4, 12))
    assert pooled(live).weight < 1e-3


def test_the_weight_of_senseless_slots_falls_faster_than_their_noise_grows():
    noise, weights = np.random.default_rng(0).normal(0, 1, (4, 12)), []
    for size in 0.5, 1.0:
        live = slots()[:4]
        live.values[:, :12] += size * noise
        weights.append(pooled(live).weight)
    assert weights[1] < weights[0] / 10


def test_the_twin_is_trusted_less_where_most_sensors_are_yet_to_report():
    live = slots()[:4]
    live.values[:, 4:] = np.nan
    guessed = pooled(live)
    live.values[:, 13:] = slots()[:4].values[:, 13:]
    offset = start().effects.offsets.start
    assert np.linalg.norm(guessed.design[:, offset]) < np.linalg.norm(pooled(live).design[:, offset]) / 4


def test_the_error_of_held_leaks_grows_faster_than_they_do():
    offset = start().effects.offsets.start + 4
    small, large = (
        np.linalg.norm(pooled(slots(Fault(FaultKind.LEAK, LIVE, "e32", size=flow))[:4], flow).design[:, offset])
        for flow in (15.0, 45.0)
    )
    assert small > 45 / 15 * large


def test_one_block_that_fits_nothing_is_noise_and_no_fault():
    live = slots()[:28]
    live.values[24:, :12] += np.random.default_rng(0).normal(0, 0.5, 12)
    estimator = fed(live)
    assert all(fault.explanations[fault.cause].log_odds < 20 for fault in estimator.estimate.belief.faults)
    assert estimator.kalman.window.blocks[-1].weakening > 10


def test_blocks_keep_their_hours_when_some_slots_stand_for_an_earlier_time():
    live = slots()
    live.times[::3] -= 22 * MINUTE
    assert {len(kept.slots) for kept in fed(live).estimate.readings.blocks[-12:]} == {4}


def test_the_twin_compares_again_only_within_its_allowance():
    estimator = fed(slots(Fault(FaultKind.LEAK, LIVE + DAY, "e32", size=25.0)))
    estimate = estimator.estimate
    estimate.belief.faults.clear()
    estimate.readings.allowance = 0
    assert not estimator.source.relinearise(estimate.variances)
    estimate.readings.allowance = 1
    assert estimator.source.relinearise(estimate.variances)


def test_exact_solves_refuse_a_closure_that_is_really_a_leak():
    estimator = fed(slots(Fault(FaultKind.LEAK, LIVE + DAY, "e32", size=15.0)))
    (fault,) = (fault for fault in estimator.estimate.belief.faults if fault.cause == Cause.LEAK)
    fault.explanations[Cause.CLOSURE] = replace(fault.explanations[Cause.CLOSURE], log_odds=1e6)
    assert SwitchingTrials(estimator.search, estimator.source).settle(estimator.estimate.variances)
    assert all(each.switched is None for each in estimator.estimate.belief.faults)


def test_a_plain_leak_is_not_learned_as_noise_and_a_faint_fault_is():
    estimator = fed(slots(Fault(FaultKind.LEAK, LIVE + DAY, "e32", size=15.0), days=3))
    learned = []
    for log_odds in 100.0, 2.0:
        again = Estimator(estimator.instruments, estimator.calibration, deepcopy(estimator.estimate))
        for fault in again.estimate.belief.faults:
            fault.explanations[fault.cause] = replace(fault.explanations[fault.cause], log_odds=log_odds)
        again._relearn(thoroughly=False)
        learned.append(again.estimate.variances.sum())
    assert learned[0] < learned[1]


@pytest.mark.parametrize(
    ("cause", "log_odds", "ramp", "days"),
    [(Cause.LEAK, 50, False, 3), (Cause.LEAK, 5, False, 1), (Cause.DEMAND, 50, False, 9), (Cause.DEMAND, 50, True, 4)],
)
def test_a_fault_of_six_days_is_reviewed_sooner_if_it_is_in_doubt_or_has_a_slope(cause, log_odds, ramp, days):
    search = start().search
    course = Course(np.array([search.now - 6 * DAY]), np.array([ramp]), np.array([-0.1 if ramp else 1.0]))
    fault = search.belief.propose(Trace.exact(course, search.kalman.ordinary.effects.size))
    fault.cause, fault.explanations = cause, {cause: Explanation(log_odds, np.ones(1), np.ones(1))}
    search._schedule(fault)
    assert (days - 1) * DAY < fault.due - search.now <= days * DAY


def test_two_halves_of_one_burst_become_one():
    estimator = fed(slots(Fault(FaultKind.LEAK, LIVE + 4 * HOUR, "e32", size=6.0), days=3))
    search, faults = estimator.search, estimator.estimate.belief.faults
    (whole,) = (fault for fault in faults if fault.cause == Cause.LEAK)
    pipes, names = estimator.causes.signatures.pipes, estimator.instruments.network.link_ids
    faults.clear()
    for pipe in "e22", "e42":
        trace = Trace(whole.trace.course, 3 * pipes[:, names.index(pipe)], np.zeros((len(pipes), 0)))
        faults.append(half := search.belief.propose(trace))
        half.cause, half.explanations = Cause.LEAK, {Cause.LEAK: replace(whole.explanations[Cause.LEAK], log_odds=20)}
    search.regression.refit(faults)
    search.improve(deep=False)
    (leak,) = (fault for fault in faults if fault.cause == Cause.LEAK)
    assert names[leak.explanations[Cause.LEAK].probabilities.argmax()] == "e32"


def test_a_leak_that_begins_to_grow_beside_another_is_its_own():
    first = Fault(FaultKind.LEAK, LIVE, "e32", size=12.0, growth=6 * DAY)
    second = Fault(FaultKind.LEAK, LIVE + 12 * DAY, "e34", size=8.0, growth=10 * DAY)
    faults = fed(slots(first, second, days=26)).estimate.belief.faults
    flows = sorted(fault.explanations[Cause.LEAK].size for fault in faults if fault.chance(Cause.LEAK) > 0.9)
    assert flows == pytest.approx([8, 12], rel=0.3)


def test_a_repair_stays_an_explanation_when_the_leak_was_believed_on_another_pipe():
    causes, names = start().causes, town.instruments().network.link_ids
    believed, true = (4 * causes.signatures.pipes[:, names.index(pipe)] for pipe in ("e32", "e34"))
    leak = Believed(np.column_stack([believed, 0.1 * believed]), running=True, growing=False)
    found = causes.weigh(Evidence(-true, np.eye(len(true))), False, 1.0, [leak], 0.0)
    assert found[Cause.CHANGE].log_odds > found[Cause.INFLOW].log_odds - 25
    assert found[Cause.CHANGE].size == pytest.approx(-1, abs=0.2)


def holding(**changes):
    """Return the commonest linearisation of a twin that holds this departure."""
    estimator = start()
    solved = Solved(replace(estimator.effects.none, **changes))
    cache = Feedback(estimator.effects, estimator.calibration, solved)._cache
    number = cache.find(estimator.calibration.typical_inputs[None], estimator.calibration.typical_mode[None])[0]
    return cache.linearisations[number]


def test_a_leak_that_takes_its_own_pressure_away_keeps_the_flow_that_it_was_given():
    names, signatures = town.instruments().network.link_ids, start().causes.signatures
    losses = signatures.departure(60.0 * (np.arange(signatures.pipes.shape[1]) == names.index("e54"))).losses
    sound, leaking = holding(), holding(losses=losses)
    corner, inflow = town.instruments().network.node_ids.index("n54"), town.SENSORS.sensor.tolist().index("Qin")
    assert sound.solution.heads[corner] - leaking.solution.heads[corner] > 10
    assert leaking.to_loss()[inflow, corner] == pytest.approx(sound.to_loss()[inflow, corner], rel=0.1)


def test_heads_behind_a_shut_pipe_are_no_measure_of_what_a_leak_there_takes():
    estimator = start()
    network, effects = estimator.instruments.network, estimator.effects
    down = network.link_ids.index("down")
    losses = estimator.causes.signatures.departure(5.0 * (network.pipes == down)).losses
    feedback = Feedback(effects, estimator.calibration, Solved(replace(effects.none, losses=losses, switched=(down,))))
    assert np.abs(feedback._cache.baseline.reliefs).max() < 10

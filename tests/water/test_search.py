"""What the estimator believes, and what it leaves to noise."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR, MINUTE
from monitor.water.estimation.causes import Believed, Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.effects import Assumption
from monitor.water.estimation.evidence import Evidence, Explanation
from monitor.water.estimation.faults import Trace
from monitor.water.estimation.feedback import Feedback, Solved
from monitor.water.estimation.switchings import SwitchingTrials
from simulators.scenario import Fault, FaultKind
from tests.water import town
from tests.water.estimators import believe, calls, copied, fed, leaking, leaks, pipe, show, signature, slots, start
from tests.water.town import LIVE

pytestmark = pytest.mark.xdist_group("search")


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
    assert not SwitchingTrials(estimator.search, estimator.source).settle(estimator.estimate.variances)


def test_a_plain_leak_is_not_learned_as_noise_and_a_faint_fault_is():
    learned = []
    for log_odds in 100.0, 2.0:
        again = copied(leaking())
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
    for name in "e22", "e42":
        trace = Trace(whole.trace.course, 3 * pipes[:, names.index(name)], np.zeros((len(pipes), 0)))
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


def test_a_plain_leak_is_not_tried_as_a_closure():
    estimator = copied(leaking())
    leaks(estimator)[0].tried.clear()
    assert not SwitchingTrials(estimator.search, estimator.source).settle(estimator.estimate.variances)


def test_no_blocks_bear_out_no_switching():
    estimator = start()
    assert SwitchingTrials(estimator.search, estimator.source)._misfit(estimator.search.now) == np.inf


@pytest.mark.parametrize(
    ("began", "ended", "running", "days"),
    [(40, None, 1.0, 10), (9, 2, 0.5, 3), (9, 0.5, 0.0, 0.75), (9, 2, 0.0, 10_000)],
)
def test_an_old_leak_is_reviewed_every_ten_days_and_one_that_has_surely_ended_never(began, ended, running, days):
    search = (estimator := start()).search
    fault = believe(estimator, Course.step(search.now - DAY))
    fault.onset, fault.running = search.now - began * DAY, running
    course = replace(Course.step(fault.onset), end=ended and search.now - int(ended * DAY))
    fault.trace = replace(fault.trace, course=course)
    search._schedule(fault)
    assert fault.due - search.now == days * DAY


def test_blocks_that_change_make_the_faults_due_that_began_near_them():
    search = (estimator := start()).search
    old, new = (believe(estimator, Course.step(search.now - days * DAY)) for days in (6, 2))
    old.due = new.due = search.now + DAY
    search.doubt(search.now - 2 * DAY)
    assert (old.due, new.due) == (search.now + DAY, 0)


def test_only_the_daily_scan_looks_far_back():
    search = (estimator := start()).search
    draw = replace(Course.step(search.now - 8 * DAY), end=search.now - 6 * DAY)
    show(estimator, draw, 10 * signature(estimator, "e32"))
    search.improve(deep=False)
    assert leaks(estimator) == []
    search.improve(deep=True)
    assert [leak.onset for leak in leaks(estimator)] == [search.now - 8 * DAY]


def test_a_proposal_that_was_refused_is_not_weighed_again_that_day(monkeypatch):
    search = (estimator := start()).search
    offset = np.eye(estimator.effects.size)[estimator.effects.offsets.start + 4]
    show(estimator, Course.step(search.now - 4 * HOUR), 0.028 * offset)  # enough for the scan, too little for a fault
    reviews = calls(monkeypatch, search, "review")
    assert [search.improve(deep=False), search.improve(deep=False)] == [False, False]
    assert len(reviews) == 1


def test_one_wild_block_does_not_keep_fainter_changes_from_being_weighed():
    search, effects = (estimator := start()).search, np.zeros(estimator.effects.size)
    effects[estimator.effects.offsets][:12] = np.random.default_rng(0).normal(0, 0.5, 12)
    show(estimator, Course.step(search.now - 4 * HOUR), effects)
    assert not search.improve(deep=False)
    assert search.belief.refused == 0


def test_a_rough_proposal_becomes_a_leak_with_about_the_right_signature():
    search = (estimator := start()).search
    true = 12 * signature(estimator, "e32")
    show(estimator, Course.step(search.now - 3 * DAY), true)
    rough = Trace(Course.step(search.now - DAY), 5 * signature(estimator, "e54"), np.zeros((len(true), 0)))
    assert search.review(fault := search.belief.propose(rough))
    assert fault.cause == Cause.LEAK
    assert np.linalg.norm(fault.trace.signature - true) < 0.35 * np.linalg.norm(true)


@pytest.mark.filterwarnings("error")
def test_a_fault_that_no_sensor_can_see_is_dropped():
    search = (estimator := start()).search
    fault = believe(estimator, Course.step(search.now - DAY), size=0.0)
    assert not search.review(fault)
    assert fault not in search.belief.faults


def test_a_leak_whose_course_has_come_to_nothing_is_fitted_afresh():
    search = (estimator := start()).search
    show(estimator, course := Course.step(search.now - 3 * DAY), 12 * signature(estimator, "e32"))
    fault = believe(estimator, course.scaled(0.0), place=pipe(estimator, "e32"), size=12.0)
    assert search.review(fault)
    assert fault.chance(Cause.LEAK) > 0.99


def test_a_repair_ends_its_leak_at_once_and_what_was_taken_for_a_change_of_it_is_due():
    search, course = (estimator := start()).search, Course.step(estimator.search.now - 6 * DAY)
    show(estimator, replace(course, end=search.now - 8 * HOUR), 8 * signature(estimator, "e32"))
    leak = believe(estimator, course, place=pipe(estimator, "e32"), size=8.0)
    change = believe(estimator, Course.step(search.now - 3 * DAY), Cause.CHANGE)
    leak.due, change.due, change.owner = search.now + DAY, search.now + DAY, leak.number
    search.improve(deep=False)
    assert leak.trace.course.end == pytest.approx(search.now - 8 * HOUR, abs=HOUR, rel=0)
    assert search.belief.faults == [leak, change]
    assert change.due == 0


def test_only_a_leak_takes_over_a_faint_fault_of_the_same_onset():
    search, course = (estimator := start()).search, Course.step(estimator.search.now - 3 * DAY)
    offset, faint = believe(estimator, course, Cause.OFFSET, size=1.0), believe(estimator, course, log_odds=8.0)
    search._merge(offset)
    assert search.belief.faults[-2:] == [offset, faint]


def test_two_leaks_that_begin_together_keep_their_own_flows():
    search, course = (estimator := start()).search, Course.step(estimator.search.now - 3 * DAY)
    show(estimator, course, 12 * signature(estimator, "e50") + 6 * signature(estimator, "e04"))
    first = believe(estimator, course, place=pipe(estimator, "e50"), size=12.0)
    believe(estimator, course, log_odds=20.0, place=pipe(estimator, "e04"), size=6.0)
    search._merge(first)
    assert [leak.explanations[Cause.LEAK].size for leak in leaks(estimator)] == pytest.approx([12, 6], rel=0.1)


def test_the_repair_of_a_leak_from_before_the_window_tells_where_it_was():
    search = (estimator := start()).search
    true, other = pipe(estimator, "e32"), pipe(estimator, "e34")
    show(estimator, Course.step(search.now - 2 * DAY), -8 * signature(estimator, "e32"))
    leak = believe(estimator, Course.steady(), place=other, size=8.0)
    leak.log_prior = estimator.causes.signatures.log_prior
    search.review(leak, search.now - 2 * DAY)
    assert leak.explanations[Cause.LEAK].probabilities.argmax() == true


def test_a_leaks_spurt_of_growth_somewhere_else_is_split_off():
    estimator = start()
    times = estimator.search.now - np.array([9, 3]) * DAY
    for time, slope, name in zip(times, (12 / 9, 8 / 3), ("e32", "e52"), strict=True):
        show(estimator, Course(np.array([time]), np.array([True]), np.array([slope])), signature(estimator, name))
    believe(
        estimator, Course(times, np.ones(2, bool), np.array([1 / 18, 1 / 6])), place=pipe(estimator, "e32"), size=20.0
    )
    estimator.search.improve(deep=False)
    explanations = [leak.explanations[Cause.LEAK] for leak in leaks(estimator)]
    found = {int(each.probabilities.argmax()): each.size for each in explanations}
    assert found == pytest.approx({pipe(estimator, "e32"): 12, pipe(estimator, "e52"): 8}, rel=0.15)

"""The life cycle of anomalies, on faults that are put into the estimator's belief by hand."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.core.reporting.events import Candidate, Finding, Kind
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.evidence import Explanation
from monitor.water.reporting.findings import Told
from tests.water.desk import NOW, Desk, end

pytestmark = pytest.mark.xdist_group("announcer")


@pytest.fixture
def desk():
    return Desk()


@pytest.mark.parametrize(
    ("raised", "held_back"),
    [
        pytest.param({"log_odds": 14}, {"log_odds": 8}, id="faint"),
        pytest.param({"log_odds": 200, "rival": 197}, {"log_odds": 20, "rival": 17}, id="surely something"),
        pytest.param({"log_odds": 14}, {"log_odds": 14, "age": 5 * HOUR}, id="may be a draw"),
        pytest.param({"log_odds": 200, "age": HOUR}, {"log_odds": 14, "age": HOUR}, id="plain"),
        pytest.param({"size": 0.6}, {"size": 0.3}, id="too small"),
        pytest.param({"cause": Cause.OFFSET}, {"cause": Cause.OFFSET, "age": 12 * HOUR}, id="young offset"),
        pytest.param({"cause": Cause.OFFSET}, {"cause": Cause.OFFSET, "log_odds": 45}, id="faint offset"),
        pytest.param({"cause": Cause.OFFSET}, {"cause": Cause.OFFSET, "places": (3, 4)}, id="either sensor"),
    ],
)
def test_what_is_raised_and_what_waits(raised, held_back):
    for fault, count in (raised, 1), (held_back, 0):
        (desk := Desk()).believe(**fault)
        assert len(desk.told()) == count


def test_a_closure_waits_for_exact_solves(desk):
    fault = desk.believe(Cause.CLOSURE)
    assert desk.told() == []
    fault.switched = 3
    assert desk.told() == ["blockage.raised"]


def test_a_leak_must_stand_out_of_the_twins_own_errors(desk):
    desk.believe(log_odds=30)
    error = desk.believe(Cause.CHANGE, 40)
    assert desk.told() == []
    desk.faults.remove(error)
    assert desk.told() == ["leak.raised"]


def test_nothing_is_raised_from_readings_that_take_several_rare_faults(desk):
    desk.believe(log_odds=300)
    rare = [desk.believe(Cause.INFLOW, 100, age=4 * HOUR), desk.believe(Cause.OFFSET, 100, age=4 * HOUR)]
    assert desk.told() == []
    desk.faults.remove(rare[0])
    assert desk.told() == ["leak.raised"]


def test_a_lull_in_senseless_readings_raises_nothing(desk):
    desk.estimator.estimate.misfit = 50.0
    assert desk.told() + desk.told(12 * HOUR) == ["disturbance.raised"]
    desk.estimator.estimate.misfit = 1.0
    desk.believe(age=0)
    assert desk.told(16 * HOUR) == []
    assert desk.told(40 * HOUR) == ["disturbance.cleared ended"]
    assert desk.told(50 * HOUR) == ["leak.raised"]


def test_a_leak_that_is_found_late_must_hold_for_a_while(desk):
    fault = desk.believe(age=10 * DAY)
    assert desk.told() + desk.told(2 * DAY) == []
    desk.faults.remove(fault)
    desk.told(2 * DAY + HOUR)
    desk.faults.append(fault)
    assert desk.told(4 * DAY) == []
    assert desk.told(7 * DAY) == ["leak.raised"]


def test_a_draw_in_its_first_block_is_as_likely_to_last_as_any(desk):
    desk.believe(age=NOW - desk.estimator.kalman.window.blocks[-1].start)
    desk.told()
    (anomaly,) = desk.book.listed()
    assert anomaly.finding.measures["chance"] < 0.35


def test_a_sensor_that_came_right_by_itself_must_be_off_for_longer_the_next_time(desk):
    fault = desk.believe(Cause.OFFSET)
    desk.told()
    end(fault, 0)
    assert desk.told(HOUR) == ["sensor_fault.cleared recovery"]
    desk.believe(Cause.OFFSET, age=-DAY)
    assert desk.told(2 * DAY + HOUR) == []
    assert desk.told(4 * DAY) == ["sensor_fault.raised"]


def test_a_sensor_with_no_value_is_not_blamed_for_an_offset(desk):
    desk.believe(Cause.OFFSET)
    desk.estimator.estimate.readings.blocks[-1].slots.values[:, 3] = np.nan
    assert desk.told() == []


def test_a_fault_that_has_more_likely_ended_than_not_is_not_raised(desk):
    desk.believe().running = 0.4
    assert desk.told() == []


def test_a_plain_change_that_fits_no_cause_is_told_as_unknown(desk):
    desk.believe(Cause.UNKNOWN, age=2 * DAY)
    assert desk.told() + desk.told(12 * HOUR) == ["disturbance.raised"]


def test_a_draw_that_has_stopped_does_not_become_worth_a_crew(desk):
    fault = desk.believe(age=HOUR)
    desk.told()
    end(fault, 2 * DAY)
    assert desk.told(3 * DAY) == ["leak.cleared repair"]
    assert not desk.last.located


def test_a_sensor_is_blamed_once(desk):
    desk.believe(Cause.OFFSET)
    desk.believe(Cause.OFFSET, age=3 * DAY)
    assert desk.told() == ["sensor_fault.raised"]


@pytest.mark.parametrize(("age", "place", "kept"), [(DAY, 3, True), (DAY, 40, False), (6 * HOUR, 40, True)])
def test_a_leak_that_is_found_again_keeps_its_subject_if_its_place_or_its_burst_is_the_same(desk, age, place, kept):
    first = desk.believe(age=age)
    desk.told()
    desk.faults.remove(first)
    desk.believe(age=age, places=(place,))
    assert ("leak.raised" not in desk.told(HOUR) + desk.told(DAY)) == kept


def test_a_burst_keeps_its_subject_when_its_first_hour_is_taken_for_a_draw(desk):
    first = desk.believe(age=2 * HOUR)
    desk.told()
    end(first, HOUR)
    desk.believe(age=-HOUR, places=(40,))
    assert desk.told(4 * HOUR) == ["leak.updated"]


def test_an_old_leak_outlives_a_short_doubt(desk):
    fault = desk.believe()
    desk.told(), desk.told(DAY)
    desk.faults.remove(fault)
    assert desk.told(DAY + 4 * HOUR) == []
    assert desk.told(DAY + 16 * HOUR) == ["leak.cleared revision"]


def test_a_leak_that_shrinks_away_has_faded(desk):
    fault = desk.believe()
    desk.told()
    fault.trace = replace(fault.trace, course=Course(np.array([fault.onset, NOW]), np.zeros(2, bool), np.r_[1, -0.9]))
    assert desk.told(HOUR) == ["leak.cleared fading"]


@pytest.mark.parametrize(("age", "reason"), [(DAY, "repair"), (3 * HOUR, "ended")])
def test_an_end_is_told_at_once(desk, age, reason):
    fault = desk.believe(age=age)
    desk.told()
    end(fault, HOUR, running=0.01)
    assert desk.told(4 * HOUR) == [f"leak.cleared {reason}"]


@pytest.mark.parametrize("doubt", ["dip", "errors", "uploads"])
def test_an_end_that_may_be_something_else_waits_in_silence(desk, doubt):
    fault = desk.believe(age=20 * DAY if doubt == "dip" else DAY)
    desk.told(-3 * DAY), desk.told()
    end(fault, HOUR, running=0.01)
    if doubt == "errors":
        desk.believe(Cause.CHANGE, 100)
    elif doubt == "uploads":
        desk.estimator.estimate.readings.blocks[-1].slots.values[:, :12] = np.nan
    assert desk.told(4 * HOUR) == []
    assert desk.told(30 * HOUR) == ["leak.cleared repair"]


def test_no_crew_is_sent_to_a_leak_whose_place_shows_only_when_it_ends(desk):
    fault = desk.believe(places=range(0, 60, 4))
    assert desk.told() == ["leak.raised"]
    assert not desk.last.located
    fault.explanations = desk.believe().explanations
    desk.faults.pop()
    end(fault, HOUR)
    assert desk.told(DAY) == ["leak.cleared repair"]
    assert not desk.last.located


def test_a_plain_leak_is_raised_among_errors_of_any_size(desk):
    desk.believe(log_odds=100)
    desk.believe(Cause.CHANGE, 500)
    assert desk.told() == ["leak.raised"]


def test_only_a_leak_that_is_found_late_must_hold_for_a_while(desk):
    desk.believe(Cause.OFFSET, age=10 * DAY)
    assert desk.told() == ["sensor_fault.raised"]


def test_a_sensor_that_was_off_for_months_is_blamed_again_after_forty_days(desk):
    fault = desk.believe(Cause.OFFSET, age=100 * DAY)
    desk.told()
    end(fault, 0)
    assert desk.told(DAY) == ["sensor_fault.cleared recovery"]
    desk.believe(Cause.OFFSET, age=-DAY)
    assert desk.told(40 * DAY) == []
    assert desk.told(41 * DAY) == ["sensor_fault.raised"]


def test_the_end_of_a_leak_of_months_waits_only_half_a_day(desk):
    fault = desk.believe()
    desk.told()
    end(fault, 100 * DAY, running=0.01)
    assert desk.told(100 * DAY + 11 * HOUR) == []
    assert desk.told(100 * DAY + 12 * HOUR) == ["leak.cleared repair"]
    assert desk.last.measures["chance"] == pytest.approx(1)


def test_a_leak_outlives_a_short_spell_as_a_closure(desk):
    fault = desk.believe()
    desk.told(), desk.told(DAY)
    fault.cause, fault.explanations = Cause.CLOSURE, desk.believe(Cause.CLOSURE).explanations
    desk.faults.pop()
    assert desk.told(DAY + 4 * HOUR) == []
    assert desk.told(DAY + 16 * HOUR) == ["leak.cleared revision"]


@pytest.mark.parametrize(("located", "pipe", "sent_to"), [(True, "e03", 3), (False, "e03", None), (True, "gone", None)])
def test_a_leak_of_an_earlier_model_keeps_its_volume_and_its_crew(desk, located, pipe, sent_to):
    fault, told = desk.believe(), Told("leak", 0, Cause.LEAK, NOW, np.zeros(0))
    desk.announcer.resume(
        told, fault, Finding(Kind.LEAK, 0, located, (Candidate(pipe, 1.0),), {"volume_m3": 900.0}, {}), NOW
    )
    assert told.sent_to == sent_to
    assert desk.announcer.findings.of(fault, told, NOW + 2 * HOUR).measures["volume_m3"] == pytest.approx(910)


def test_spells_of_misfit_that_are_short_do_not_add_up(desk):
    for hours, misfit in (0, 50.0), (4, 1.0), (12, 50.0):
        desk.estimator.estimate.misfit = misfit
        assert desk.told(hours * HOUR) == []


def nightly(desk, night, cause=Cause.LEAK):
    """Believe in one more spell of three hours, and tell of it twice."""
    desk.faults.clear()
    end(desk.believe(cause, age=-night * DAY, places=(1,)), night * DAY + 3 * HOUR)
    return desk.told(night * DAY + 4 * HOUR) + desk.told(night * DAY + 8 * HOUR)


@pytest.mark.parametrize(("cause", "measures"), [(Cause.LEAK, {"flow_m3h": 5}), (Cause.SETTING, {})])
def test_a_series_is_raised_at_its_third_spell_counts_on_and_ends_after_four_days_without(desk, cause, measures):
    assert [nightly(desk, night, cause) for night in range(4)] == [[], [], ["disturbance.raised"], []]
    (series,) = desk.book.listed()
    assert (series.finding.evidence["spells"], series.finding.measures) == (4, {"chance": 1} | measures)
    assert desk.told(7 * DAY) == []
    assert desk.told(8 * DAY) == ["disturbance.cleared ended"]


def test_after_two_spells_the_next_is_expected_at_the_same_place_and_hours(desk):
    testimonies = []
    for day in range(9):
        desk.faults.clear()
        end(desk.believe(age=-day * DAY), day * DAY + 5 * HOUR)
        desk.told(day * DAY + 6 * HOUR)
        testimonies.append(desk.estimator.estimate.belief.testimonies.copy())
    assert testimonies[0] == []
    (third,) = testimonies[1]
    assert third.concerns(desk.believe(age=-2 * DAY))
    assert not third.concerns(desk.believe(age=-2 * DAY - 6 * HOUR))
    assert third.weights[3] > 1000
    assert third.weights[40] == pytest.approx(1, abs=0.5)
    assert len(testimonies[-1]) <= 4, "old ones are dropped"


def test_a_burst_keeps_its_subject_when_its_first_hours_are_taken_for_demand(desk):
    first = desk.believe(age=3 * HOUR)
    assert desk.told() == ["leak.raised"]
    first.cause, first.explanations[Cause.DEMAND] = Cause.DEMAND, Explanation(220.0, np.ones(1), np.ones(1))
    desk.believe(age=-HOUR // 2, places=(40,))
    assert desk.told(4 * HOUR) == ["leak.updated"]

"""Anomalies of an earlier model, and news from the field, on faults that are put into the belief directly."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.core.commands import Found, NothingFound, Setting, Swapped
from monitor.core.errors import InputError
from monitor.core.reporting.events import Candidate, Finding, Kind, SearchArea
from monitor.water import operations
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.field import carried, explanation
from tests.water.test_announcer import NOW, Desk
from tests.water.test_hydraulics import PIPED
from tests.water.test_twin import small

pytestmark = pytest.mark.xdist_group("announcer")

LEAK = Finding(Kind.LEAK, NOW - 2 * DAY, False, (Candidate("e32", 0.6),), {"chance": 0.95, "flow_m3h": 5.0})


def named(kind, element, **evidence):
    return Finding(kind, NOW - 2 * DAY, True, (Candidate(element, 1.0),), {"chance": 1.0}, evidence)


def adopted(desk, finding):
    """Return the fault that the anomaly goes on with, if it does."""
    subject = desk.book.open(NOW, finding)
    desk.book.take_events()
    kept = operations.adopt(desk.announcer, [desk.book.anomalies[subject]], NOW)
    return desk.announcer.behind(subject)[1] if kept == [subject] else None


def raised(desk, **fault):
    believed = desk.believe(**fault)
    desk.told()
    return believed, desk.book.listed()[-1].subject


@pytest.mark.parametrize(
    "finding",
    [
        named(Kind.SENSOR_FAULT, "P23", fault="offset", error=-0.6, unit="m"),
        named(Kind.SENSOR_FAULT, "Qin", fault="gain", error=12.0, unit="%"),
        named(Kind.BLOCKAGE, "e02"),
    ],
)
def test_a_wrong_sensor_and_a_blockage_go_on_under_a_new_model(finding):
    adopted(desk := Desk(), finding)
    assert desk.told(HOUR) == []
    (anomaly,) = desk.book.listed()
    assert anomaly.finding.candidates[0].element == finding.candidates[0].element
    assert anomaly.finding.evidence.get("error", 0) == pytest.approx(finding.evidence.get("error", 0))
    assert np.isfinite(anomaly.finding.evidence.get("log_odds", 0))


@pytest.mark.parametrize(
    "finding",
    [
        pytest.param(replace(LEAK, candidates=(Candidate("gone", 1.0),)), id="no such pipe"),
        pytest.param(replace(LEAK, evidence={"spells": 3}), id="recurring"),
        pytest.param(named(Kind.DISTURBANCE, "P23", cause="no_pressure"), id="no fault of the estimator"),
        pytest.param(named(Kind.DISTURBANCE, "valve", cause="setting_change"), id="of no known size"),
    ],
)
def test_what_a_new_model_cannot_hold_is_not_adopted(finding):
    assert adopted(desk := Desk(), finding) is None
    assert desk.faults == []


@pytest.mark.parametrize(("area_chance", "share"), [(0.9, 0.15 / 0.9), (0.5, 0)])
def test_the_search_area_gets_the_chance_that_the_candidates_leave(area_chance, share):
    adopted(desk := Desk(), replace(LEAK, search_area=SearchArea(("e32", "e33", "s33"), 660, area_chance)))
    shares = desk.announcer.findings.shares(desk.faults[0], Cause.LEAK)
    assert shares[desk.announcer.findings.names(Cause.LEAK).index("s33")] == pytest.approx(share, abs=1e-4)


def test_a_leak_that_the_new_model_dates_later_outlives_being_proposed_again():
    desk = Desk()
    places = (desk.announcer.findings.names(Cause.LEAK).index("e32"),)
    own = desk.believe(age=DAY, places=places)
    assert adopted(desk, LEAK) is own
    desk.faults.clear()
    again = desk.believe(age=DAY, places=places)
    desk.told(HOUR)
    (anomaly,) = desk.book.listed()
    assert desk.announcer.behind(anomaly.subject)[1] is again


def test_a_leak_that_ran_through_the_new_history_keeps_the_flow_that_was_seen_to_begin():
    desk = Desk()
    shares = 1.0 * np.equal(desk.announcer.findings.names(Cause.LEAK), "e32")
    carried(desk.estimator, Cause.LEAK, explanation(30, shares, 2.0), NOW - DAY, calibrated=True)
    assert adopted(desk, LEAK).explanations[Cause.LEAK].size == pytest.approx(5)
    assert len(desk.faults) == 1


def test_a_search_that_names_no_pipes_rules_out_those_around_the_first():
    desk = Desk()
    far_apart = [desk.announcer.findings.names(Cause.LEAK).index(pipe) for pipe in ("e00", "e54")]
    fault, subject = raised(desk, places=far_apart)
    first = desk.last.candidates[0].element
    operations.hear(desk.announcer, NothingFound(subject), NOW)
    desk.told(HOUR)
    assert {first, desk.last.candidates[0].element} == {"e00", "e54"}
    assert fault.explanations[Cause.LEAK].probabilities.max() == pytest.approx(1)


def test_a_leak_cannot_be_found_on_a_pump():
    _, subject = raised(desk := Desk())
    with pytest.raises(InputError, match="a leak can't be on pump"):
        operations.hear(desk.announcer, Found(subject, "pump"), NOW)


def test_a_swap_ends_the_fault_of_that_sensor_alone():
    desk = Desk()
    swapped, other = (adopted(desk, named(Kind.SENSOR_FAULT, name, fault="offset", error=1)) for name in ("P14", "P23"))
    operations.hear(desk.announcer, Swapped("P14"), NOW)
    assert (swapped.excused, other.excused) == (True, False)
    assert [told.number for told in desk.announcer.announced.told] == [other.number]


def test_a_valves_setting_is_in_the_files_unit():
    desk = Desk()
    instruments = desk.estimator.instruments
    desk.estimator.instruments = in_psi = copy(instruments)
    in_psi.network = replace(instruments.network, pressure_unit="psi")
    operations.hear(desk.announcer, Setting("valve", 30), NOW)
    link = instruments.network.link_ids.index("valve")
    error = desk.estimator.calibration.baseline.link_errors[link] + desk.estimator.source.held(NOW).others[-1]
    assert 25 + error == pytest.approx(30 * 0.70307, abs=0.01)


def test_a_pipe_with_a_check_valve_cannot_be_switched(tmp_path):
    with pytest.raises(InputError, match="check valve"):
        operations.check_switch(small(tmp_path, PIPED + "one r b 100 200 120 0 CV\n", pressures=["b"]), "one")


def test_switching_a_pump_is_left_to_the_readings():
    desk = Desk()
    pump = desk.estimator.instruments.network.link_ids.index("pump")
    assert operations.switch(desk.announcer, pump, True, NOW) is None
    assert desk.estimator.source.held(NOW).switched == ()


def test_a_closure_that_was_found_before_it_was_announced_is_no_longer_a_fault():
    desk = Desk()
    link = desk.estimator.instruments.network.link_ids.index("e02")
    fault = adopted(desk, named(Kind.BLOCKAGE, "e02"))
    fault.switched = link
    assert operations.switch(desk.announcer, link, True, NOW)
    assert desk.faults == []
    assert desk.estimator.source.held(NOW).switched == (link,)

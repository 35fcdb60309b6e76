"""What events and the report of a fit say."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from monitor.core.clock import DAY
from monitor.water.calibration.fitting import Diagnosis
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import Explanation
from monitor.water.hydraulics.paths import Paths
from monitor.water.reporting.credence import credence
from monitor.water.reporting.dispatch import Dispatch
from monitor.water.reporting.findings import Findings, Told
from monitor.water.reporting.fit_report import describe_fit, describe_no_history
from tests.water import town
from tests.water.desk import NOW, Desk

pytestmark = pytest.mark.xdist_group("announcer")


@pytest.fixture
def desk():
    return Desk()


def finding(findings, fault):
    return findings.of(fault, Told("", fault.number, fault.cause, NOW, np.zeros(0)), NOW)


@pytest.mark.parametrize(("rival", "behind", "lag"), [(Cause.DEMAND, 4, 2), (Cause.OFFSET, 4, 4), (Cause.OFFSET, 9, 7)])
def test_a_lead_over_another_cause_counts_half_but_for_the_first_five_over_a_fault(desk, rival, behind, lag):
    fault = desk.believe(log_odds=200)
    fault.explanations[rival] = Explanation(200 - behind, np.ones(1), np.ones(1))
    assert credence(fault, Cause.LEAK) == pytest.approx(expit(lag))


@pytest.mark.parametrize(
    ("cause", "measures", "named"),
    [
        (Cause.INFLOW, {"chance": 1, "flow_m3h": 5}, "inflow"),
        (Cause.SETTING, {"chance": 1}, "setting_change"),
        (Cause.CLOSURE, {"chance": 1}, None),
    ],
)
def test_a_disturbance_names_its_cause_and_has_a_flow_only_if_it_is_water(desk, cause, measures, named):
    found = finding(desk.announcer.findings, desk.believe(cause, places=(1,)))
    assert (found.measures, found.evidence.get("cause")) == (pytest.approx(measures), named)


def test_a_ranking_decides_on_a_leaks_pipe_and_on_where_a_crew_searches(desk):
    findings = Findings(desk.estimator, lambda _, probabilities: np.roll(probabilities, 14))
    fault, names = desk.believe(places=(3,)), np.array(findings.names(Cause.LEAK))
    assert finding(findings, fault).candidates[0].element == "e32"
    assert names[findings.shares(fault, Cause.LEAK).argmax()] == "e32"
    assert {*names[findings.around(fault, Cause.LEAK)]} == {"e31", "e32", "e33", "s22", "s23", "s32", "s33"}


def test_a_leak_stays_located_on_less_than_it_took_to_send_a_crew(desk):
    fault = desk.believe()
    desk.told()
    fault.running = 0.5
    assert desk.told(DAY) == ["leak.updated"]
    assert desk.last.located


def test_a_leak_has_only_its_earlier_volume_before_the_first_block(desk):
    fault = replace(desk.believe(), volume=70.0)
    assert Findings(Estimator(desk.estimator.instruments, desk.estimator.calibration), None).volume(fault, NOW) == 70


def test_a_search_area_is_capped_and_a_stub_of_pipe_does_not_lead_it():
    pipes = np.arange(1000)
    network = replace(
        town.blank().network,
        node_ids=[f"n{node}" for node in range(1001)],
        starts=pipes,
        ends=pipes + 1,
        lengths=np.r_[1e-6, np.full(999, 10.0)],
        link_kinds=np.full(1000, town.blank().network.link_kinds[0]),
        link_ids=[f"p{pipe}" for pipe in pipes],
    )
    area, length = Dispatch(network, Paths(network)).search_area(np.r_[1e-6, np.full(999, 1e-3)])
    assert (area, length) == (list(range(1, 301)), 3000)


@pytest.mark.parametrize(
    ("kinds", "advice"),
    [
        (["pressure", "level"], "A flow meter on each inlet"),
        (["pressure", "flow"], "A level sensor on tank"),
        (["pressure", "flow", "level"], "Two to four weeks"),
    ],
)
def test_the_advice_names_the_sensor_that_is_lacking(kinds, advice, tmp_path):
    instruments = town.variant(tmp_path, town.text(), town.SENSORS[town.SENSORS.kind.isin(kinds)])
    assert describe_no_history(instruments)["verdict"][1].startswith(advice)


def test_sensors_without_readings_have_no_error_in_the_report(desk):
    misses = np.r_[0.3, 0.1, np.full(desk.estimator.instruments.channels - 2, np.nan)]
    report = describe_fit(desk.estimator, Diagnosis(2 * misses, misses))
    assert report["pressure_error_m"] == {"file_as_given": 0.4, "calibrated": 0.2}
    assert "flow_error_m3h" not in report
    assert list(report["worst_sensors_error_m"].values()) == [0.3, 0.1, 0]

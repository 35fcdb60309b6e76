from dataclasses import replace

import numpy as np
import pytest

from benchmarks.learning_paper import TRAININGS, four_junction_accuracy, four_junctions
from monitor.core.clock import DAY, HOUR, MINUTE, from_rfc3339
from monitor.core.commands import Repaired
from monitor.core.errors import InputError
from monitor.core.runtime.packing import pack, unpack
from monitor.core.telemetry.readings import Readings
from monitor.water.domain import DOMAIN
from monitor.water.hydraulics.engine import SolverError
from monitor.water.hydraulics.extended_period import ExtendedPeriod
from monitor.water.hydraulics.gauges import Gauges
from monitor.water.learning.paper import PaperDetector, PaperParameters, classifier, fit_paper, fitting
from monitor.water.learning.paper.cells import Cells
from monitor.water.learning.paper.parameters import Tally
from tests.learning.helpers import library_network, site_of

MONDAY = from_rfc3339("2025-04-07T00:00:00Z")
SITE = site_of(pressures="1234", levels=["tank"], flows=["pump"], method="paper")


@pytest.fixture(scope="module")
def fitted():
    network = four_junctions()
    return network, SITE, unpack(pack(fit_paper(network, SITE, Readings.empty(6))), PaperParameters)


@pytest.fixture(scope="module")
def readings(fitted):
    """Six days at 20 minutes, with 4 m³/h lost at junction 3 on the third."""
    network = fitted[0]
    times, gauges, values = np.arange(0, 6 * DAY, 20 * MINUTE), Gauges(network, SITE.sensors), []
    with ExtendedPeriod(network) as run:
        for time in times:
            run.set_demands(network.mean_demands() + 4 * (time // DAY == 2) * np.equal(network.node_ids, "3"))
            run.solve()
            values.append(gauges.read(run))
            run.advance(20 * 60)
    values = np.array(values)
    values[np.random.default_rng(0).random(values.shape) < 0.05] = np.nan
    return Readings(MONDAY + times, values)


def test_the_four_junction_case_is_classified_without_error():
    assert four_junction_accuracy(list(TRAININGS.values())[1], seed=0) == 1


def test_a_leak_is_raised_on_its_pipe_and_cleared_after_its_repair(fitted, readings):
    raised, *_, cleared = events = PaperDetector(*fitted).update(readings)
    assert [event.label for event in events] == ["leak.raised", "leak.cleared"]
    assert 2 * DAY < raised.time - MONDAY < 3 * DAY < cleared.time - MONDAY < 4 * DAY
    assert raised.finding.candidates[0].element == "b"
    assert 1 < raised.finding.measures["flow_m3h"] < 6


@pytest.mark.parametrize("frames", [1, 7, 100])
def test_events_are_the_same_however_the_input_is_cut_and_across_snapshots(fitted, readings, frames):
    events, detector = [], PaperDetector(*fitted)
    for batch in readings.batches(frames):
        events += detector.update(batch)
        snapshot, detector = detector.snapshot(), PaperDetector(*fitted)
        detector.restore(snapshot)
    assert events == PaperDetector(*fitted).update(readings)


def test_a_leak_that_an_operator_calls_repaired_is_not_raised_from_old_votes(fitted, readings):
    detector = PaperDetector(*fitted)
    (raised,) = detector.update(readings[readings.times < MONDAY + 3 * DAY + HOUR])
    assert [event.label for event in detector.obey(Repaired(raised.subject))] == ["leak.cleared"]
    assert detector.update(readings) == []


def test_a_few_sensors_share_out_the_network():
    network = library_network("Net3")
    cells = Cells.around_sensors(network, site_of(pressures=["123", "247", "123", "199"], flows=["10"]))
    assert cells.graph.nodes == 3
    assert cells.of_nodes[network.node_ids.index("249")] == cells.of_nodes[network.node_ids.index("247")]
    assert cells.spread(network, np.array([0.0, 1.0, 3.0])).sum() == pytest.approx(1)


def test_without_a_pressure_sensor_the_method_is_refused():
    with pytest.raises(InputError, match="no sensor measures one"):
        fit_paper(library_network("Net1"), site_of(flows=["10"]), Readings.empty(1))


def test_an_open_leak_has_its_latest_flow_which_is_never_negative(fitted, readings):
    network, site, parameters = fitted
    detector, flows = PaperDetector(*fitted), []
    for hours in 64, 71:
        detector.update(readings[readings.times < MONDAY + hours * HOUR])
        flows += [anomaly.finding.measures["flow_m3h"] for anomaly in detector.status().anomalies]
    assert flows[0] < flows[1]
    (raised, _) = PaperDetector(network, site, replace(parameters, usual_pressures=np.zeros(5))).update(readings)
    assert raised.finding.measures["flow_m3h"] == 0
    assert min(candidate.probability for candidate in raised.finding.candidates) >= 0


def test_the_first_frame_of_each_hour_that_has_a_pressure_is_classified():
    readings = Readings(np.array([0, 20, 60, 80]) * MINUTE, np.array([[1], [2], [np.nan], [4]]))
    due = Tally(*np.zeros((3, 1))).due(readings, np.array([0]))
    assert [(time // MINUTE, pressures.item()) for time, pressures in due] == [(0, 1), (80, 4)]


def test_the_alarm_level_is_a_majority_and_above_all_that_the_history_showed(fitted, readings, monkeypatch):
    assert fitted[2].alarm_votes.min() == 0.5
    monkeypatch.setattr(fitting, "NODE_DAYS", 1)  # as in a huge network, which gets the fewest days
    monkeypatch.setattr(classifier, "NODES_AT_ONCE", 4)  # and has more nodes than a part holds
    parameters = DOMAIN.fit(fitted[0], SITE, readings).paper
    assert parameters.alarm_votes.max() > 0.7
    assert PaperDetector(fitted[0], SITE, parameters).update(readings) == []
    assert (parameters.drops > 0).all(), "even for the tank, which no leak lowers at once"


def test_a_network_that_cannot_be_solved_with_leaks_is_refused(monkeypatch):
    def fail(period, demands):
        if demands.sum() > network.mean_demands().sum():
            raise SolverError("ill-conditioned")

    network = four_junctions()
    monkeypatch.setattr(ExtendedPeriod, "set_demands", fail)
    with pytest.raises(InputError, match=r"with the leaks to train on \(ill-conditioned"):
        fit_paper(network, SITE, Readings.empty(6))

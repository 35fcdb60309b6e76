"""What every detector must do, whatever its domain."""

import json
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import monitor
from monitor.core.commands import PlannedWork, Repaired
from monitor.core.reporting.events import Event, Stage
from monitor.core.telemetry.readings import Readings
from simulators.simulation import readings_frame
from tests import cases

pytestmark = pytest.mark.xdist_group("cases")

DETECTORS = {
    "water": ("water",),
    "water-paper": ("water", "paper"),
    "water-without-history": ("water", None, False),
    "power": ("power",),
    "power-without-history": ("power", None, False),
    "districts": ("districts",),
}


@pytest.fixture(scope="module", params=DETECTORS)
def case(request):
    case = cases.case(*DETECTORS[request.param])
    assert case.events, "a detector that says nothing would pass most of these tests"
    return case


@pytest.fixture(scope="module")
def reloaded(case, tmp_path_factory):
    case.model.save(folder := tmp_path_factory.mktemp("model"))
    return monitor.load(folder)


@pytest.mark.parametrize(("domain", "kind"), [("water", "leak"), ("power", "outage")])
def test_the_default_method_finds_the_fault_and_sees_it_end(domain, kind):
    fault = cases.STAGES[domain].rounds[0][0]
    life = [event for event in cases.case(domain).events if event.finding.kind == kind]
    assert (life[0].stage, life[-1].stage, len({event.subject for event in life})) == ("raised", "cleared", 1)
    assert fault.element in [candidate.element for candidate in life[-1].finding.candidates[:3]]


@settings(max_examples=4)
@given(shares=st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_the_events_are_the_same_however_the_input_is_cut(case, shares):
    detector, cuts = case.model.detector(), sorted(int(share * len(case.readings)) for share in shares)
    parts = np.split(np.arange(len(case.readings)), cuts)
    assert [event for part in parts for event in detector.update(case.readings[part])] == case.events


def test_frame_by_frame_each_event_bears_the_time_of_the_frame_that_decided_it(case):
    detector, events = case.model.detector(), []
    for frame in case.readings.batches(1):
        events += (decided := detector.update(frame))
        assert {event.time for event in decided} <= {frame.times[0]}
    assert events == case.events


def test_the_events_are_the_same_across_saves_and_restores(case, reloaded):
    # Just before and just after a decision is where state is most likely to be left out.
    decisions = case.readings.times.searchsorted([event.time for event in case.events])
    cuts = {*range(0, len(case.readings), 53), *decisions, *(decisions + 1), *np.maximum(0, decisions - 1)}
    snapshot, events = case.model.detector().snapshot(), []
    for part in np.split(np.arange(len(case.readings)), sorted(cuts)):
        detector = reloaded.detector()
        detector.restore(snapshot)
        events += detector.update(case.readings[part])
        snapshot = detector.snapshot()
    assert events == case.events


def test_every_replay_starts_from_the_fitted_state(case, reloaded):
    frame = readings_frame(case.readings, case.model.site)
    assert list(case.model.replay(frame)) == list(reloaded.replay(frame)) == case.events
    assert monitor.Model(case.model.site, case.model.network, case.model.parameters).fingerprint == reloaded.fingerprint


def test_anomalies_keep_to_their_life_cycle(case):
    lives = defaultdict(list)
    for event in case.events:
        lives[event.subject].append(event.stage)
    for first, *rest in lives.values():
        assert first == Stage.RAISED
        assert set(rest[:-1]) <= {Stage.UPDATED}
        assert Stage.RAISED not in rest
    assert len({event.id for event in case.events}) == len(case.events)


def test_events_are_well_formed(case):
    assets = case.model.assets()
    for event in case.events:
        finding = event.finding
        assert Event.from_dict(json.loads(json.dumps(event.to_dict(), allow_nan=False))) == event
        assert finding.onset <= event.time
        role = "node" if case.model.site.method == "districts" else event.candidate_role
        assert {c.element for c in finding.candidates} <= set(assets.ids(role))
        chances = [candidate.probability for candidate in finding.candidates]
        assert chances == sorted(chances, reverse=True)
        assert sum(chances) <= 1.001


def test_an_operator_can_close_any_anomaly(case):
    for raised in [event for event in case.events if event.stage == Stage.RAISED][:4]:
        detector = case.model.detector()
        detector.update(case.readings[case.readings.times <= raised.time])
        if raised.subject in detector.book.anomalies:
            assert [event.stage for event in detector.obey(Repaired(raised.subject))][-1] == Stage.CLEARED
            assert raised.subject not in {event.subject for event in detector.update(case.readings)}


def test_nothing_is_raised_during_planned_work(case):
    detector, times = case.model.detector(), case.readings.times
    detector.obey(work := PlannedWork(int(times[len(times) // 10]), int(times[-len(times) // 4])))
    raised = [event for event in detector.update(case.readings) if event.stage == Stage.RAISED]
    assert [event for event in raised if work.start <= event.time < work.until] == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wild", [np.nan, np.inf, 0.0, -9999.0, 1e300])
def test_wild_values_neither_crash_nor_blind_it(case, wild):
    values, tenth = case.readings.values.copy(), len(case.readings) // 10
    random = np.random.default_rng(0)
    values[tenth // 3] = wild
    values[tenth // 2 : tenth][random.random(values[tenth // 2 : tenth].shape) < 0.05] = wild
    detector = case.model.detector()
    events = detector.update(Readings(case.readings.times, values))
    json.dumps([[event.to_dict() for event in events], detector.status().statistics], allow_nan=False)
    assert {event.finding.kind for event in events} >= {event.finding.kind for event in case.events} & {
        "leak",
        "outage",
    }

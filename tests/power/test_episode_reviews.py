"""When an episode is reviewed, on what, and what a review may change."""

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.power.detection import episodes, recordings
from monitor.power.detection.episodes import QUIET, REVIEW_AFTER, next_look, write_review
from monitor.power.detection.recordings import recording_of
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.verdict import ProbableCause, Verdict
from monitor.power.diagnosis.waveforms.review import Review
from monitor.power.diagnosis.waveforms.transients import Transient
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.rig import at, fault, run, simulate, story
from tests.power.test_episodes import filtered, late, open_lines

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def begun(model, readings=None, trigger=2):
    """Return a watch that has seen calm frames until second 3, and an episode on it."""
    detector = model.detector()
    detector.update(simulate(model, 3) if readings is None else readings)
    watch = rig.watch_of(model, detector)
    episodes.begin(watch, at(trigger))
    return watch, watch.memory.episode


def step_at(seconds, strength=100.0):
    return Transient(seconds, seconds, seconds, strength)


def review_of(model, cause, line=None, strength=100.0):
    elements = (model.network.branches.index(line),) if line else ()
    verdict = Verdict((ProbableCause(cause, elements, 1.0),))
    return Review(verdict, model.network, [step_at(2, strength)], False, 0.0, False, (True,))


@pytest.mark.parametrize(
    ("reviewed", "starts", "due"),
    [
        (None, [2.4], 2.4 + REVIEW_AFTER),
        (2.5, [1.6, 2.4], 2.4 + REVIEW_AFTER),
        (2.5, [1.6], 1.6 + REVIEW_AFTER + QUIET / SECOND),
    ],
    ids=["the first transient", "a further one", "quiet"],
)
def test_an_episode_waits_until_its_frames_show_enough(quarter, reviewed, starts, due):
    watch, episode = begun(quarter)
    episode.reviewed = reviewed and at(reviewed)
    assert next_look(watch, episode, recording_of(watch, episode), [step_at(start) for start in starts]) == at(due)


def test_swings_after_an_event_that_hold_no_step_end_an_episode_unreviewed(quarter):
    watch, episode = begun(quarter)
    watch.expect_level(at(1), at(1))
    assert next_look(watch, episode, recording_of(watch, episode), [step_at(2.4, strength=0.5)]) is None


def test_a_small_step_that_is_no_lines_ends_its_episode_with_no_verdict(quarter):
    watch, episode = begun(quarter)
    review = review_of(quarter, Cause.UNKNOWN, strength=2)
    assert not write_review(watch, episode, review, recording_of(watch, episode))
    assert (episode.verdict, watch.book.take_events()) == (None, [])


@pytest.mark.parametrize(("later", "left_open"), [(Cause.UNKNOWN, ["6-7"]), (Cause.NOTHING, [])])
def test_a_later_review_takes_an_outage_back_only_if_it_can_explain_the_frames(quarter, later, left_open):
    watch, episode = begun(quarter)
    for review in (review_of(quarter, Cause.SWITCHING, "6-7"), review_of(quarter, later)):
        write_review(watch, episode, review, recording_of(watch, episode))
    assert open_lines(watch.book.take_events()) == left_open


def test_there_is_no_recording_without_calm_frames_before_the_trigger(quarter):
    assert recording_of(*begun(quarter, trigger=0.1)) is None


def test_there_is_no_recording_of_one_angle(quarter):
    readings = simulate(quarter, 3)
    readings.values[65:, 1:] = np.nan
    assert recording_of(*begun(quarter, readings)) is None


def test_a_recording_of_many_signals_keeps_the_angles_and_those_that_move_most(rich, monkeypatch):
    monkeypatch.setattr(recordings, "MOST_OTHER_SIGNALS", 1)
    readings = simulate(rich, 3)
    readings.values[:, rich.site.names().index("voltage_7")] = np.nan
    readings.values[88:, column := rich.site.names().index("voltage_21")] *= 0.9
    assert recording_of(*begun(rich, readings)).signals.column.tolist() == [*range(10), column]


def test_a_recording_holds_every_frame_of_a_stream_that_has_just_become_faster(quarter):
    waveforms = recording_of(*begun(quarter, simulate(quarter, 3, rate=120))).waveforms
    assert (len(waveforms.values), waveforms.interval) == (360, pytest.approx(1 / 120))


@pytest.mark.parametrize("filters", [Filters.NONE, Filters.M])
def test_a_pole_that_recloses_after_a_fault_is_one_outage_of_its_line(quarter, filters):
    events = run(quarter, simulate(quarter, 8, fault(FaultKind.SINGLE_POLE, "16-17", 3.01), filters=filters))
    assert story(events, "outage") == [("outage.raised", "16-17"), ("outage.cleared", "16-17")]


def test_a_trip_just_after_a_short_circuit_elsewhere_is_named(quarter):
    faults = fault(FaultKind.SHORT_CIRCUIT, "29", 3.01), fault(FaultKind.TRIP, "16-17", 3.81)
    assert open_lines(run(quarter, simulate(quarter, 12, *faults, filters=Filters.MIXED))) == ["16-17"]


def test_a_late_pmu_beside_the_line_settles_it_once_its_frames_have_come():
    bare = rig.fitted(rig.grid(), rig.QUARTER)
    model = rig.fitted(rig.grid(), rig.QUARTER, late(filtered(bare, 30, start=0), bare, "21"))
    *_, last = run(model, late(filtered(bare, 7, fault(FaultKind.LINE_FAULT, "21-22", 3.01)), bare, "21"))
    first = last.finding.candidates[0]
    assert (first.element, first.probability > 0.9) == ("21-22", True)

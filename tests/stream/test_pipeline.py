"""Readings as they really arrive."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND
from monitor.core.commands import Acknowledge, PlannedWork
from monitor.core.telemetry.readings import Readings
from monitor.stream.pipeline import alignment, framing
from monitor.stream.pipeline.output import Rewind
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.wire import Decoder, encode_frames
from monitor.stream.wire.commands import encode_command
from monitor.stream.wire.messages import ORIGIN_HEADER
from tests.stream.toy import START, Toy
from tests.stream.traffic import RECEIVED_MS, numbered, reading, single_values, whole_frames

TOY = Toy(sensors=5)
SITE, NAMES = TOY.site, TOY.site.names()
STEPS = [SECOND // 60, 15 * MINUTE]


def run(values, wait=None, **options):
    return Pipeline(TOY, wait).take(numbered(values, **options))


def replay(readings):
    events = TOY.detector().update(readings)
    assert events
    return events


def unused(outcome):
    counts = Counter()
    for rejection in outcome.rejections:
        counts[rejection.reason] += rejection.readings
    return counts


def untimed(events):
    return [replace(event, time=0) for event in events]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("form", [whole_frames, single_values, lambda _, r: list(encode_frames(NAMES, r, 37))])
def test_every_form_gives_the_events_of_a_file_even_across_gaps(form, step):
    readings = TOY.readings(600, step=step, leaks=0.2)
    readings.times[200:] += 3 * DAY
    readings.times[201:] += 100 * step
    outcome = run(form(SITE, readings))
    assert (outcome.frames, outcome.rejections) == (600, [])
    compared = untimed if form is single_values else list
    assert compared(outcome.events) == compared(replay(readings))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("seed", range(5))
def test_disorder_within_the_wait_loses_nothing_and_backdates_nothing(step, seed):
    readings = TOY.readings(300, seed, step, leaks=0.2)
    values = single_values(SITE, readings[:5]) + single_values(SITE, readings[5:], seed, disorder=2.5)
    outcome, expected = run(values), replay(readings)
    assert outcome.rejections == []
    assert untimed(outcome.events) == untimed(expected)
    assert all(live.time >= filed.time for live, filed in zip(outcome.events, expected, strict=True))


@pytest.mark.parametrize(("wait", "frames"), [(None, 4), (10 * SECOND, 10)])
def test_a_frame_without_one_sensor_is_decided_by_the_reading_that_ends_the_wait(wait, frames):
    values = [
        reading(START + frame * SECOND, **{name: 9.0 if (frame, name) == (20, "s0") else 0.0})
        for frame in range(40)
        for name in NAMES[:-1]
    ]
    raised = run(values, wait).events[0]
    assert (raised.finding.onset, raised.time) == (START + 20 * SECOND, START + (20 + frames) * SECOND)


def test_a_message_that_names_every_sensor_closes_its_frame_and_those_before():
    outcome = run([reading(START, s0=9.0), reading(START + SECOND, **dict.fromkeys(NAMES))])
    assert outcome.frames == 2
    assert [(event.finding.onset, event.time) for event in outcome.events] == [(START, START + SECOND)]


def test_the_end_of_input_decides_nothing():
    assert run([reading(START, s0=9.0)]).frames == 0


def test_duplicates_stragglers_and_strangers_are_counted_and_change_nothing():
    readings = TOY.readings(200, step=15 * MINUTE, leaks=0.2)
    values = single_values(SITE, readings)
    values[502:502] = [reading(readings.times[100], s0=99.0), reading(readings.times[60], s1=99.0)]
    values[-1] = reading(readings.times[-1], s4=readings.values[-1, 4], nobody=1.0)
    outcome = run(values)
    assert outcome.events == replay(readings)
    assert unused(outcome) == {"duplicate": 1, "late": 1, "unknown_sensor": 1}
    assert [rejection.offset for rejection in outcome.rejections] == [502, 503, 1001]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("ahead", [30 * DAY, 100 * 365 * DAY])
@pytest.mark.parametrize("form", [whole_frames, single_values])
def test_a_frame_from_the_future_is_rejected_and_blinds_nothing(form, ahead, step):
    readings = TOY.readings(200, step=step, leaks=0.2)
    stray = Readings(readings.times[[50]] + ahead, np.full((1, 5), 99.0))
    outcome = run([*form(SITE, readings[:50]), *form(SITE, stray), *form(SITE, readings[50:])])
    assert outcome.events == replay(readings)
    assert unused(outcome) == {"future": 5}


def test_a_first_message_from_the_future_is_rejected():
    readings = TOY.readings(100, leaks=0.2)
    outcome = run([reading(START + 9999 * DAY, **dict.fromkeys(NAMES, 1.0)), *whole_frames(SITE, readings)])
    assert (outcome.events, unused(outcome)) == (replay(readings), {"future": 5})


@pytest.mark.parametrize("shift", [30 * DAY, HOUR, -HOUR])
def test_one_sensor_whose_clock_stays_wrong_costs_no_other_sensor_a_reading(shift):
    frames = [(START + frame * SECOND, name) for frame in range(300) for name in NAMES]
    outcome = run([reading(time + shift * (name == "s0"), **{name: 0.5}) for time, name in frames])
    assert outcome.frames >= 295
    assert {rejection.offset % 5 for rejection in outcome.rejections} == {0}
    # Its first values come before there is a time to judge them by, and its last are still being held.
    assert {rejection.offset // 5 for rejection in outcome.rejections} >= set(range(5, 292))
    assert [(event.finding.candidates[0].element, event.finding.evidence) for event in outcome.events] == [
        ("s0", {"fault": "clock"})
    ]


def test_frames_go_on_when_most_sensors_have_died():
    survivor = [reading(START + frame * SECOND, s0=0.5) for frame in range(10, 100)]
    outcome = run(single_values(SITE, TOY.readings(10)) + survivor)
    assert (outcome.frames, outcome.rejections) == (100, [])


def test_a_simulation_may_run_ahead_of_the_brokers_clock():
    readings = TOY.readings(300, step=HOUR, leaks=0.2)
    outcome = run(whole_frames(SITE, readings), received_ms=START // 1000)
    assert (outcome.events, outcome.rejections) == (replay(readings), [])


def test_live_readings_after_a_gap_close_at_once():
    before = whole_frames(SITE, TOY.readings(10))
    assert run([*before, reading(1000 * RECEIVED_MS, **dict.fromkeys(NAMES, 1.0))]).frames == 11


def test_sensors_that_send_in_bursts_are_waited_for():
    readings = TOY.readings(900, step=SECOND // 30, leaks=0.2)
    values = [
        message
        for burst in readings.batches(60)
        for column, name in enumerate(NAMES)
        for message in encode_frames([name], Readings(burst.times, burst.values[:, [column]]))
    ]
    outcome = run(values)
    assert (untimed(outcome.events), outcome.rejections) == (untimed(replay(readings)), [])


def test_memory_is_bounded_however_long_the_wait(monkeypatch):
    monkeypatch.setattr(framing, "MOST_WAITING_FRAMES", 50)
    outcome = run([reading(START + frame * SECOND, s0=1.0) for frame in range(500)], wait=DAY)
    assert (outcome.frames, outcome.rejections) == (450, [])


def test_commands_act_where_they_stand_in_the_stream():
    readings = Readings(START + SECOND * np.arange(30), np.zeros((30, 5)))
    readings.values[5:, 0] = readings.values[20:25, 1] = 9
    acknowledge = encode_command(Acknowledge(replay(readings)[0].subject))
    values = whole_frames(SITE, readings)
    values[10:10] = [acknowledge, encode_command(PlannedWork(START + 18 * SECOND, START + 27 * SECOND))]
    outcome = run([acknowledge, *values])
    assert [(event.label, event.time - START) for event in outcome.events] == [
        ("leak.raised", 5 * SECOND),
        ("leak.updated", 9 * SECOND),
    ]
    assert [rejection.reason for rejection in outcome.rejections] == ["refused_command"]


def test_a_message_that_was_forwarded_twice_counts_once():
    messages = numbered(whole_frames(SITE, TOY.readings(3)) * 2)
    for message in messages:
        message.headers = [(ORIGIN_HEADER, b"2:%d" % (message.offset % 3))]
    outcome = Pipeline(TOY).take(messages)
    assert (outcome.frames, outcome.rejections) == (3, [])


def test_a_new_model_clears_open_anomalies_and_keeps_waiting_values():
    old = Pipeline(TOY)
    (raised,) = old.take(
        numbered([reading(START, **dict.fromkeys(NAMES, 0) | {"s0": 9}), reading(START + 1, s1=9)])
    ).events
    new = Pipeline(Toy(sensors=2))
    (cleared,) = new.restore(old.snapshot())
    assert (cleared.subject, cleared.finding.evidence["cleared_by"]) == (raised.subject, "model_replaced")
    (event,) = new.take(numbered([reading(START + 1, s0=0)])).events
    assert event.finding.candidates[0].element == "s1"


def test_an_orphan_is_cleared_unless_the_readings_raise_it_again():
    readings = Readings(START + SECOND * np.arange(30), np.zeros((30, 5)))
    readings.values[5:, 0] = 9
    (raised,) = replay(readings)
    for first, labels in ((0, ["leak.raised"]), (10, ["leak.raised", "leak.cleared"])):
        pipeline = Pipeline(TOY)
        pipeline.adopt([raised])
        events = pipeline.take(numbered(whole_frames(SITE, readings[first:]))).events
        assert [event.label for event in events] == labels
        assert events[-1].subject == raised.subject


ARRIVALS = st.tuples(
    st.sampled_from([0, 0, 0, 0, -1, -3, -500, 2, 40, 10**6, 10**10]),
    st.one_of(st.just(NAMES), st.lists(st.sampled_from(NAMES), min_size=1, unique=True)),
    st.sampled_from([0.25, 9.0]),
)


@given(
    st.lists(ARRIVALS, min_size=20, max_size=120),
    st.lists(st.integers(0, 120), max_size=6),
    st.sampled_from([TOY, Toy(sensors=5, late=True)]),
    st.sampled_from([0, 333]),
)
def test_any_traffic_gives_one_result_however_it_is_cut_and_every_value_is_accounted_for(arrivals, cuts, toy, pace):
    values = [
        reading(START + (index // 3 + shift) * SECOND, **dict.fromkeys(names, value))
        for index, (shift, names, value) in enumerate(arrivals)
    ]
    messages, events, rejections, pipeline = numbered(values), [], [], Pipeline(toy)
    for message in messages * bool(pace):
        message.timestamp = START // 1000 + pace * message.offset
    for start, stop in pairwise([0, *sorted(cuts), 120]):
        outcome = pipeline.take(messages[start:stop])
        events, rejections, snapshot = events + outcome.events, rejections + outcome.rejections, pipeline.snapshot()
        pipeline = Pipeline(toy)
        pipeline.restore(snapshot)
    whole = Pipeline(toy).take(messages)
    assert (events, rejections) == (whole.events, whole.rejections)

    aligner, decoder = alignment.Aligner(5, None, toy.detector().backfill_span), Decoder(SITE)
    lost = sum(u.readings for m in messages for u in aligner.add(decoder.decode(m.value), m.offset, m.received()))
    (closed, _, marks), state = aligner.take(), aligner.state
    waiting = sum(len(frame.values) for frame in state.framing.frames.values()) + state.framing.backfill.count
    held = sum(len(held.values) for run in state.clocks.excursions.values() for held in run.held)
    used = np.isfinite(closed.values).sum() + whole.backfilled
    assert lost + waiting + held + used == sum(len(names) for _, names, _ in arrivals)
    rewinds = [frames for frames, _, mark in marks if isinstance(mark, Rewind)]
    assert all((np.diff(times) > 0).all() for times in np.split(closed.times, rewinds))
    assert rewinds or [event.time for event in events] == sorted(event.time for event in events)

"""Loggers, links and clocks as they are in the field."""

from collections import Counter

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND
from monitor.core.commands import Repaired
from monitor.core.telemetry.readings import Readings
from monitor.stream.kafka.reader import open_anomalies
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.wire.commands import encode_command
from tests.stream.field import (
    STEP,
    Delivery,
    check_against_tidy_replay,
    faults,
    pressures,
    rough_delivery,
    spikes,
    town,
)
from tests.stream.toy import START, Toy
from tests.stream.traffic import RECEIVED_MS, numbered, reading, whole_frames

TOWN, GRID = town(), Toy("grid", sensors=20)
EVERYONE, PMUS = list(range(8)), list(range(20))
FRAME = SECOND // 30

# Live, the broker's clock is a witness. For history that is sent in bulk it says nothing.
live_and_in_bulk = pytest.mark.parametrize("bulk", [False, True])


def run(model, delivery, form="single", bulk=False, wait=None):
    messages = delivery.messages(model.site, form)
    for message in messages * bulk:
        message.timestamp = RECEIVED_MS
    return Pipeline(model, wait).take(messages)


def lost(outcome):
    return sum(rejection.readings for rejection in outcome.rejections)


def onsets(events):
    return [
        (event.finding.candidates[0].element, event.finding.onset) for event in events if event.label == "leak.raised"
    ]


def daily(loggers, days=8):
    delivery = Delivery.live(pressures(TOWN, days * 96))
    for column in range(loggers):
        delivery.upload_daily(column, (column * 7 % 8) * 3 * HOUR + 7 * MINUTE)
    return delivery


@live_and_in_bulk
@pytest.mark.parametrize("form", ["single", "upload"])
@pytest.mark.parametrize("loggers", [3, 6, 8])
def test_daily_uploads_are_all_used_and_blame_no_sensor(loggers, form, bulk):
    delivery = daily(loggers)
    outcome = run(TOWN, delivery, form, bulk)
    assert (outcome.rejections, faults(outcome.events)) == ([], [])
    check_against_tidy_replay(TOWN, delivery, outcome.events, START + 7 * DAY)


@pytest.mark.parametrize("wait", [None, DAY])
@pytest.mark.parametrize(("scatter", "delay"), [(0, 0), (SECOND, 2 * STEP)])
def test_live_meters_wait_for_no_logger_and_no_event_is_backdated(wait, scatter, delay):
    delivery, pipeline, newest = daily(6), Pipeline(TOWN, wait), 0
    delivery.stamps += scatter * np.arange(8)
    delivery.arrivals += scatter * np.arange(8)
    delays = []
    for message in delivery.messages(TOWN.site, "upload"):
        for event in pipeline.take([message]).events:
            assert event.time >= max(newest, 1000 * message.timestamp - STEP - MINUTE)
            newest, (sensor, _) = event.time, event.finding.candidates[0].element.split("@")
            if sensor in ("s6", "s7") and event.finding.onset > START + 2 * DAY:
                delays.append(1000 * message.timestamp - event.finding.onset)
        if 1000 * message.timestamp > START + 7 * DAY:
            break
    assert len(delays) > 20
    assert max(delays) <= delay + 10 * SECOND


@live_and_in_bulk
@pytest.mark.parametrize("wait", [None, DAY])
@pytest.mark.parametrize("form", ["single", "upload"])
def test_backlogs_that_come_in_turn_are_all_used(form, wait, bulk):
    delivery = Delivery.live(pressures(TOWN, 8 * 96))
    delivery.cut_link(START + 2 * DAY, 4 * DAY, EVERYONE)
    outcome = run(TOWN, delivery, form, bulk, wait)
    assert (outcome.rejections, faults(outcome.events)) == ([], [])
    check_against_tidy_replay(TOWN, delivery, outcome.events, START + 8 * DAY - HOUR)


@live_and_in_bulk
@pytest.mark.parametrize("form", ["single", "upload"])
def test_loggers_that_all_upload_in_the_night_are_used_that_night(form, bulk):
    delivery = Delivery.live(pressures(TOWN, 4 * 96 - 1))
    for column in EVERYONE:
        delivery.upload_daily(column, column * MINUTE)
    outcome = run(TOWN, delivery, form, bulk)
    assert (outcome.rejections, faults(outcome.events)) == ([], [])
    check_against_tidy_replay(TOWN, delivery, outcome.events, START + 5 * DAY)


@live_and_in_bulk
@pytest.mark.parametrize("form", ["single", "frame"])
def test_sensors_with_paces_of_their_own_are_all_used(form, bulk):
    delivery = Delivery.live(pressures(TOWN, 3 * 288, step=5 * MINUTE))
    frames = np.arange(3 * 288)[:, None]
    delivery.readings.values[frames % [1, 1, 3, 3, 3, 12, 12, 12] > 0] = np.nan
    delivery.values = delivery.readings.values
    outcome = run(TOWN, delivery, form, bulk)
    assert (outcome.rejections, faults(outcome.events)) == ([], [])
    check_against_tidy_replay(TOWN, delivery, outcome.events, START + 2 * DAY)


@pytest.mark.parametrize("form", ["single", "frame"])
@pytest.mark.parametrize("ahead", [11 * MINUTE, HOUR])
def test_a_simulation_ahead_of_the_broker_outlasts_missing_frames(ahead, form):
    delivery = Delivery.live(pressures(TOWN, 300))
    delivery.values[100:103] = delivery.values[200:220] = np.nan
    messages = delivery.messages(TOWN.site, form)
    for message in messages:
        message.timestamp = (START - ahead) // 1000 + message.offset
    outcome = Pipeline(TOWN).take(messages)
    assert (outcome.frames, outcome.rejections, faults(outcome.events)) == (277, [], [])


def test_the_fields_troubles_give_the_same_events_across_restarts():
    messages, events, snapshot = rough_delivery(TOWN, 18, 0).messages(TOWN.site, "upload"), [], None
    for start in range(0, len(messages), 97):
        pipeline = Pipeline(TOWN)
        if snapshot:
            pipeline.restore(snapshot)
        events += pipeline.take(messages[start : start + 97]).events
        snapshot = pipeline.snapshot()
    assert events == Pipeline(TOWN).take(messages).events


def test_a_refit_with_one_more_logger_loses_no_upload_and_keeps_a_clock_fault():
    delivery = daily(3)
    delivery.shift_clock(START + 2 * DAY, 9 * DAY, [6], 30 * DAY)
    messages, old, new = delivery.messages(TOWN.site, "upload"), Pipeline(TOWN), Pipeline(town(sensors=9))
    events = old.take(messages[: len(messages) // 2]).events
    assert new.restore(old.snapshot()) == []
    outcome = new.take(messages[len(messages) // 2 :])
    assert (outcome.rejections, set(faults(outcome.events)) - {(8, "silent")}) == ([], set())
    delivery.faults.add((8, "silent"))
    check_against_tidy_replay(TOWN, delivery, events + outcome.events, START + 7 * DAY)


def test_an_upload_that_is_sent_twice_counts_once_and_one_that_is_too_old_is_late():
    pipeline, messages = Pipeline(TOWN), daily(3, days=20).messages(TOWN.site, "upload")
    pipeline.take(messages)
    used = pipeline.status().statistics
    uploads = [message for message in messages if len(message.value) > 1000]
    outcome = pipeline.take([uploads[-4], uploads[1]])
    assert [rejection.reason for rejection in outcome.rejections] == ["duplicate", "late"]
    assert pipeline.status().statistics == used


@live_and_in_bulk
@pytest.mark.parametrize("form", ["single", "frame"])
@pytest.mark.parametrize(("model", "step"), [(TOWN, STEP), (GRID, STEP), (GRID, FRAME)])
def test_a_first_frame_that_is_two_hours_ahead_costs_only_itself(model, step, form, bulk):
    readings = pressures(model, 200, step=step) if model.late else model.readings(200, step=step, leaks=0.1)
    delivery = Delivery.live(readings, latency=0)
    delivery.stamps[0] += 2 * HOUR
    outcome = run(model, delivery, form, bulk)
    assert outcome.rejections == []
    kept = [onset for onset in onsets(outcome.events) if onset[1] != START + 2 * HOUR]
    assert kept == [o for o in onsets(model.detector().update(readings[1:])) if o[1] != START + 2 * HOUR]


def tripping(seconds):
    readings = GRID.readings(30 * seconds, step=FRAME, leaks=0)
    readings.values[30:, 18] = readings.values[-60:, 19] = 9
    return Delivery.live(readings, latency=20_000)


@live_and_in_bulk
@pytest.mark.parametrize("form", ["single", "frame"])
@pytest.mark.parametrize("seconds", [1, 5])
def test_a_stream_that_is_five_minutes_ahead_for_a_while_loses_only_those_frames(seconds, form, bulk):
    delivery = tripping(16)
    delivery.shift_clock(START + 3 * SECOND, seconds * SECOND, PMUS, 5 * MINUTE)
    outcome = run(GRID, delivery, form, bulk)
    assert lost(outcome) <= delivery.spoiled.sum()
    assert onsets(outcome.events) == onsets(GRID.detector().update(delivery.readings))
    assert [event.label for event in open_anomalies(outcome.events)] == ["leak.raised"] * 2


@pytest.mark.parametrize("form", ["single", "frame"])
@pytest.mark.parametrize("error", [11 * MINUTE, HOUR])
@pytest.mark.parametrize("model", [TOWN, Toy(sensors=8, limit=40.95)])
def test_a_gateway_whose_clock_is_fast_outlasts_missing_frames(model, error, form):
    delivery = Delivery.live(pressures(model, 300))
    delivery.stamps += error
    delivery.values[100:103] = delivery.values[200:220] = np.nan
    outcome = run(model, delivery, form)
    assert (outcome.frames, outcome.rejections, faults(outcome.events)) == (277, [], [])


@pytest.mark.parametrize("error", [11 * MINUTE, HOUR, 9000 * DAY])
@pytest.mark.parametrize("sensors", [[2, 5], EVERYONE])
def test_a_clock_that_jumps_ahead_is_reported_and_its_error_undone(sensors, error):
    delivery = Delivery.live(pressures(TOWN, 400))
    delivery.shift_clock(START + DAY, 2 * DAY, sensors, error)
    outcome = run(TOWN, delivery)
    assert spikes(outcome.events) == spikes(TOWN.detector().update(delivery.readings))
    assert sorted(faults(outcome.events)) == [(sensor, "clock") for sensor in sensors]
    errors = {event.finding.measures.get("clock_error_s") for event in outcome.events} - {None}
    assert [*errors] == [pytest.approx(error / SECOND, rel=1e-3)]
    assert (outcome.rejections, open_anomalies(outcome.events)) == ([], [])


@live_and_in_bulk
@pytest.mark.parametrize("form", ["single", "frame"])
@pytest.mark.parametrize("error", [-7168 * DAY, HOUR])
def test_most_pmus_losing_their_time_leaves_the_others_watched(error, form, bulk):
    delivery = tripping(20)
    delivery.shift_clock(START + 2 * SECOND, DAY, PMUS[:11], error)
    outcome = run(GRID, delivery, form, bulk)
    assert onsets(outcome.events) == onsets(GRID.detector().update(delivery.readings))
    assert sorted(faults(outcome.events)) == [(sensor, "clock") for sensor in PMUS[:11]]
    assert outcome.frames == 600


def test_live_pmus_outweigh_a_majority_that_starts_in_2007():
    delivery = tripping(20)
    delivery.shift_clock(START, DAY, PMUS[:11], -7168 * DAY)
    outcome = run(GRID, delivery)
    assert onsets(outcome.events) == onsets(GRID.detector().update(delivery.readings))
    assert sorted(faults(outcome.events)) == [(sensor, "clock") for sensor in PMUS[:11]]


@pytest.mark.parametrize("form", ["single", "frame"])
def test_a_whole_stream_that_falls_back_to_2007_is_still_watched(form):
    delivery = tripping(12)
    delivery.shift_clock(START + 2 * SECOND, DAY, PMUS, -7168 * DAY)
    outcome = run(GRID, delivery, form)
    assert onsets(outcome.events) == onsets(GRID.detector().update(delivery.readings))
    assert len(faults(outcome.events)) == 20
    assert lost(outcome) < 20 * 30 * 2.1


def test_a_clock_that_was_always_fast_can_be_set_right():
    delivery = tripping(16)
    delivery.shift_clock(START, 8 * SECOND, PMUS, HOUR)
    events = run(GRID, delivery, "frame").events
    assert [event.finding.evidence["cleared_by"] for event in events if event.stage == "cleared"] == ["clock_reset"]
    assert [sensor for sensor, _ in onsets(open_anomalies(events))] == ["s18", "s19"]


def test_a_clock_fault_that_an_operator_clears_too_soon_is_raised_again():
    delivery, pipeline = tripping(10), Pipeline(GRID)
    delivery.shift_clock(START + SECOND, DAY, [0], HOUR)
    (fault,) = (e for e in pipeline.take(delivery.messages(GRID.site)).events if e.finding.kind == "sensor_fault")
    events = pipeline.take(numbered([encode_command(Repaired(fault.subject))])).events
    assert [event.stage for event in events] == ["cleared", "raised"]


def test_a_file_that_is_sent_twice_changes_nothing():
    readings = GRID.readings(900, step=FRAME, leaks=0.1)
    readings.times[450:] += HOUR
    outcome = Pipeline(GRID).take(numbered(whole_frames(GRID.site, readings) * 2))
    assert outcome.events == GRID.detector().update(readings)
    assert Counter(rejection.reason for rejection in outcome.rejections) == {"late": 900}


def test_a_network_is_blind_while_its_messages_close_no_frame():
    pipeline, readings = Pipeline(GRID), GRID.readings(100, step=STEP)

    def is_blind_after(messages):
        pipeline.take(messages)
        return bool(pipeline.arrivals().blindness)

    assert is_blind_after(numbered([b"{"] * 30))
    assert not is_blind_after(numbered(whole_frames(GRID.site, readings[:50])))
    assert not is_blind_after(numbered([b"{"] * 30 + whole_frames(GRID.site, readings[:3])))
    assert is_blind_after(numbered(whole_frames(GRID.site, readings[:30])))
    assert not is_blind_after(numbered(whole_frames(GRID.site, readings[50:])))
    hourly = [numbered([reading(START, nobody=1.0)], RECEIVED_MS + hour * 3_600_000) for hour in range(8)]
    assert [is_blind_after(message) for message in hourly] == [False] * 5 + [True] * 3


@pytest.mark.parametrize("seed", range(6))
def test_random_clocks_delays_backlogs_and_units_cost_no_sound_reading(seed):
    delivery = rough_delivery(TOWN, 34, seed)
    outcome = run(TOWN, delivery, ["single", "upload", "frame"][seed % 3])
    check_against_tidy_replay(TOWN, delivery, outcome.events, START + 33 * DAY)


def test_a_null_leaves_room_for_the_value_that_is_uploaded_later():
    readings = pressures(TOWN, 200)
    without = Readings(readings.times, np.where(np.arange(8) == 0, np.nan, readings.values))
    upload = [reading(time, s0=value) for time, value in zip(readings.times[:90], readings.values[:, 0], strict=False)]
    frames = whole_frames(TOWN.site, without)
    outcome = Pipeline(TOWN).take(numbered([*frames[:90], *upload, *frames[90:]]))
    assert (outcome.backfilled, outcome.rejections) == (90, [])

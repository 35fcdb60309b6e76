"""Whatever the clocks have done, a network is watched again soon after they are right."""

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND
from monitor.core.telemetry.readings import Readings
from monitor.stream.kafka.reader import open_anomalies
from monitor.stream.pipeline import backfill, excursions
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.pipeline.state import PipelineState
from monitor.stream.wire import encode_frames
from tests.stream.field import STEP, Delivery, pressures, spikes, town
from tests.stream.toy import START, Toy
from tests.stream.traffic import RECEIVED_MS, numbered, reading, whole_frames

ERRORS = (3 * SECOND, 5 * MINUTE, 11 * MINUTE, HOUR, 2 * DAY, 9000 * DAY, -MINUTE, -HOUR, -2 * DAY, -7168 * DAY)
TROUBLED, SOUND = 150, 300


def after_chaos(seed, bulk=False):
    """Return the network's state once overlapping clock faults and gaps have been followed by sound readings."""
    random = np.random.default_rng(seed)
    model, step = [(town(sensors=5), STEP), (Toy(sensors=5, limit=99), SECOND // 10)][seed % 2]
    delivery = Delivery.live(pressures(model, TROUBLED + SOUND, seed, step), latency=20_000)
    for _ in range(random.integers(1, 5)):
        first = random.choice([0, random.integers(TROUBLED)])
        frames = slice(first, min(TROUBLED, first + random.choice([1, 3, 8, 40, TROUBLED])))
        sensors = random.permutation(5)[: random.choice([1, 2, 3, 5, 5])]
        if random.random() < 0.2:
            delivery.values[frames, sensors] = np.nan
        else:
            delivery.stamps[frames, sensors] = delivery.readings.times[frames, None] + random.choice(ERRORS)
    pipeline, messages = Pipeline(model), delivery.messages(model.site, ["single", "frame"][seed // 2 % 2])
    last = [message for message in messages if 1000 * message.timestamp >= delivery.readings.times[-20]]
    for message in messages * bulk:
        message.timestamp = RECEIVED_MS + message.offset
    events = pipeline.take(messages[: -len(last)]).events
    outcome = pipeline.take(last)
    lateness = delivery.readings.times[-1] - (pipeline.status().time or 0)
    return lateness, outcome.rejections, open_anomalies(events + outcome.events)


@pytest.mark.parametrize("seed", [*range(30), 34, 157, 399, 879])
def test_a_network_recovers_from_any_mix_of_wrong_clocks(seed):
    assert after_chaos(seed) == (0, [], [])


def test_a_wrong_stamp_inside_a_message_costs_only_its_frame():
    readings = pressures(model := town(), 300)
    wrong = Readings(np.append(readings.times[100:149], START + 900 * DAY), readings.values[100:150])
    parts = readings[:100], wrong, readings[150:]
    outcome = Pipeline(model).take(numbered([m for part in parts for m in encode_frames(model.site.names(), part, 50)]))
    assert (outcome.frames, [(each.reason, each.readings) for each in outcome.rejections]) == (299, [("future", 8)])
    assert spikes(outcome.events) == spikes(model.detector().update(readings[np.arange(300) != 149]))


def test_stamps_that_are_held_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(excursions, "MOST_WAITING_VALUES", 100)
    flood = [reading(1000 * RECEIVED_MS + 900 * DAY, s0=1.0)] * 200
    assert len(Pipeline(Toy()).take(numbered(flood)).rejections) > 180


def test_the_frames_that_late_values_may_fill_are_bounded(monkeypatch):
    monkeypatch.setattr(backfill, "MOST_FRAMES_REMEMBERED", 50)
    delivery = Delivery.live(pressures(model := town(), 200))
    delivery.arrivals[[10, 190], 0] = delivery.arrivals.max() + 1000
    outcome = Pipeline(model).take(delivery.messages(model.site))
    assert [rejection.reason for rejection in outcome.rejections] == ["late"]


def test_a_late_null_does_not_keep_a_later_value_out():
    readings = pressures(model := town(), 20)
    readings.values[5, 0] = np.nan
    late = [reading(readings.times[5], s0=value) for value in (None, 41.0)]
    outcome = Pipeline(model).take(
        numbered([*whole_frames(model.site, readings[:19]), *late, *whole_frames(model.site, readings[19:])])
    )
    assert (outcome.backfilled, outcome.rejections) == (1, [])


def test_a_stamp_that_is_rejected_later_is_reported_at_its_own_offset():
    values = whole_frames(Toy().site, Toy().readings(40))
    values.insert(10, reading(START + DAY, s0=1.0))
    assert [(each.reason, each.offset) for each in Pipeline(Toy()).take(numbered(values)).rejections] == [
        ("future", 10)
    ]


def test_a_pmu_that_is_a_third_of_a_second_behind_is_waited_for():
    delivery = Delivery.live((model := Toy()).readings(120, step=SECOND // 60), latency=20_000)
    delivery.arrivals[30:, 0] += SECOND // 3
    assert Pipeline(model).take(delivery.messages(model.site)).rejections == []


def snapshot_after(model, readings):
    (pipeline := Pipeline(model)).take(numbered(whole_frames(model.site, readings)))
    return PipelineState.read(pipeline.snapshot())


@pytest.mark.parametrize(("frames", "kept"), [(100, True), (700, False)])
def test_the_state_from_before_a_leap_is_kept_only_while_the_leap_can_be_undone(frames, kept):
    readings = Toy().readings(20 + frames)
    readings.times[20:] += DAY
    assert (snapshot_after(Toy(), readings).before_leap is not None) == kept


def test_frames_that_are_too_old_to_fill_are_forgotten():
    state = snapshot_after(town(), pressures(town(), 120, step=6 * HOUR))
    assert len(state.alignment.framing.backfill.filled) <= 16 * 4

"""Single decisions about stamps: which are believed, and which sensors a frame waits for."""

from unittest.mock import patch

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND
from monitor.stream.pipeline.alignment import Aligner
from monitor.stream.pipeline.output import Leap, Rewind
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.pipeline.watermark import Watermark
from monitor.stream.wire.frames import Frames
from monitor.stream.wire.messages import Message
from tests.stream.toy import START, Toy
from tests.stream.traffic import reading

ALL = range(5)
IN_BULK = START + 400 * DAY


class Feed:
    """An aligner of five sensors. Times are counted in steps from the start."""

    def __init__(self, step=SECOND, backfill_span=0, received=None):
        """Unless `received` is the broker's time for all messages, each comes at the time of its frame."""
        self._aligner, self._step, self._received = Aligner(5, None, backfill_span), step, received
        self.unused, self.marks, self.frames, self.decided = [], [], {}, []
        self.clocks = self._aligner.state.clocks

    def message(self, frame, sensors=ALL, error=0):
        time = START + frame * self._step
        frames = Frames([time + error], [1.0] * len(sensors), list(sensors))
        self.unused += self._aligner.add(frames, 0, self._received or time)
        readings, decided, marks = self._aligner.take()
        self.marks += [mark for *_, mark in marks]
        self.decided += [(time - START) / self._step for time in decided.tolist()]
        for time, row in zip(readings.times.tolist(), readings.values, strict=True):
            self.frames[(time - START) / self._step] = int(np.isfinite(row).sum())

    def whole(self, frames, error=0):
        for frame in frames:
            self.message(frame, error=error)

    def singly(self, frames, sensors=ALL, errors=(0,) * 5):
        for frame in frames:
            for sensor in sensors:
                self.message(frame, [sensor], errors[sensor])

    def reasons(self):
        return [each.reason for each in self.unused]


def test_a_gap_that_the_brokers_clock_confirms_is_crossed_at_once():
    (feed := Feed()).singly([*range(10), 70])
    assert (feed.frames[70], feed.marks) == (5, [])


def test_messages_without_a_brokers_time_are_used_even_across_a_gap():
    (feed := Feed(received=-1000)).whole([*range(10), *range(100, 110)])
    assert (len(feed.frames), feed.unused, feed.marks) == (20, [], [Leap()])


def test_one_sensors_first_stamp_that_is_far_ahead_is_rejected_and_moves_no_time():
    feed = Feed(received=IN_BULK)
    feed.message(0, [0], HOUR)
    feed.singly([0], range(1, 5))
    feed.singly(range(1, 30), [1, 2, 3, 4, 0])
    assert (feed.reasons(), max(feed.decided)) == (["future"], 29)
    feed.singly(range(5, 25))
    assert (feed.reasons()[1:], feed.marks) == (["late"] * 100, [])


@pytest.mark.parametrize("step", [SECOND, SECOND // 30])
def test_history_whose_first_frames_are_ahead_starts_again_at_the_true_time(step):
    feed = Feed(step, received=IN_BULK)
    feed.whole(range(3), 2 * HOUR)
    feed.whole(range(3, 100))
    assert (feed.unused, feed.marks[:1]) == ([], [Rewind(to_start=True)])
    assert feed.frames.keys() >= set(range(3, 100))


def test_a_simulation_that_is_days_ahead_of_the_broker_may_have_a_gap():
    (feed := Feed(HOUR, received=START)).whole([*range(100), *range(200, 220)])
    assert (len(feed.frames), feed.unused) == (120, [])


def test_a_pmu_whose_values_come_five_seconds_late_is_not_blamed_for_its_clock():
    feed = Feed(SECOND // 30)
    feed.singly(range(200))
    feed.singly(range(200, 400), errors=(0, 0, 0, 0, -5 * SECOND))
    assert (set(feed.reasons()), feed.clocks.errors) == ({"late"}, {})


def test_an_hourly_clock_that_goes_back_two_days_is_corrected_and_not_waited_out():
    feed = Feed(HOUR)
    feed.whole(range(100))
    feed.whole(range(100, 120), -2 * DAY)
    assert (feed.clocks.errors, max(feed.frames)) == (dict.fromkeys(ALL, -2 * DAY), 119)


def test_a_short_burst_of_one_sensors_wrong_stamps_does_not_take_the_others_along():
    feed = Feed(received=IN_BULK)
    feed.singly(range(20))
    feed.singly(range(20, 26), [0], [HOUR])
    feed.singly(range(20, 40), range(1, 5))
    assert (Leap() in feed.marks, max(feed.decided) < 40, set(feed.reasons())) == (False, True, {"future"})


def test_a_gps_glitch_of_a_second_and_a_half_is_no_clock_fault():
    feed = Feed(SECOND // 30)
    for frames, error in ((range(30), 0), (range(30, 75), HOUR), (range(75, 120), 0)):
        feed.singly(frames, errors=(error, 0, 0, 0, 0))
    assert (feed.reasons(), feed.marks) == (["future"] * 45, [])


def test_a_live_networks_stamp_may_not_be_ahead_of_the_broker_by_most_of_a_step():
    feed = Feed(15 * MINUTE)
    feed.whole(range(10))
    feed.message(10, error=11 * MINUTE)
    feed.whole(range(11, 30))
    assert list(feed.frames) == [*range(10), *range(11, 30)]


def test_with_no_other_reading_a_stamp_is_said_to_be_ahead_of_the_broker():
    feed = Feed()
    for frame, error in enumerate([900 * DAY, 90 * DAY]):
        feed.message(frame, error=error)
    assert [each.detail.partition(" ")[2] for each in feed.unused] == ["is far ahead of the broker's clock"]


def test_without_backfill_a_value_for_the_frame_that_has_just_closed_is_late():
    feed = Feed()
    feed.whole(range(3))
    feed.message(2, [0])
    feed.whole([3])
    assert (feed.reasons(), feed.marks) == (["late"], [])


def test_a_sensor_that_was_away_is_waited_for_again_after_a_whole_frame():
    feed = Feed()
    feed.singly(range(100), range(4))
    feed.whole([100])
    feed.singly([101])
    assert (feed.frames[101], feed.unused) == (5, [])


def test_a_sensor_that_comes_back_last_in_each_frame_loses_only_its_first_value():
    feed = Feed()
    feed.singly(range(100), range(4))
    feed.singly(range(100, 110))
    assert feed.reasons() == ["late"]


def test_a_sensor_whose_values_are_all_far_too_late_holds_no_frame_up():
    feed = Feed()
    feed.singly(range(200), errors=(0, 0, 0, 0, -30 * SECOND))
    assert max(feed.frames) == 199


def test_an_old_value_that_is_sent_again_does_not_make_its_sensor_a_late_logger():
    feed = Feed(15 * MINUTE, 14 * DAY)
    feed.singly(range(50))
    feed.message(10, [4])
    feed.singly([50])
    assert (feed.reasons(), feed.frames[50]) == (["duplicate"], 5)


def test_a_logger_is_waited_for_again_a_day_after_its_backlog_or_as_soon_as_it_is_live():
    watermark = Watermark.among(2, START, 15 * MINUTE)

    def expected_at(time):
        watermark.front, watermark.latest[:] = time, [time, time]
        watermark.count(HOUR, set())
        return watermark.expected

    watermark.note_late(0, START - 9 * DAY, HOUR)
    assert [expected_at(START + hours * HOUR) for hours in (23, 25)] == [{1}, {0, 1}]
    watermark.note_late(0, START, HOUR)
    assert expected_at(START + 26 * HOUR) == {1}
    watermark.note_late(0, START + 26 * HOUR, HOUR)
    assert expected_at(START + 27 * HOUR) == {0, 1}


def test_a_clock_that_is_set_right_after_a_leap_forgets_the_frames_before_the_leap_too():
    stamps = [START + HOUR + n * SECOND for n in (*range(10), *range(100, 110))]
    timed = [(stamp, START) for stamp in stamps] + [(START + n * SECOND,) * 2 for n in range(15)]
    pipeline = Pipeline(Toy(sensors=1))
    outcome = pipeline.take([Message("", 0, n, at // 1000, b"", reading(t, s0=1)) for n, (t, at) in enumerate(timed)])
    # The first five right stamps are late; they are the evidence.
    assert (outcome.frames, pipeline.status().statistics["frames"]) == (20 + 10, 10)
    assert pipeline.status().time == START + 14 * SECOND


def test_of_a_frames_single_values_only_the_first_has_its_stamp_judged():
    (feed := Feed()).singly(range(5))
    with patch.object(Aligner, "_route", autospec=True, side_effect=Aligner._route) as judged:
        feed.singly(range(5, 15))
    assert (judged.call_count, feed.frames[14]) == (10, 5)


def test_the_sensors_are_counted_once_a_frame_and_not_once_a_message():
    (feed := Feed()).singly(range(10), range(4))
    with patch.object(Watermark, "count", autospec=True, side_effect=Watermark.count) as counted:
        for frame in range(10, 20):
            feed.message(frame, [0, 1])
            feed.message(frame, [2, 3])
    assert counted.call_count == 10

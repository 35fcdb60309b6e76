"""Frames, configurations and data, without sockets."""

import cmath
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.c37118.configuration import Configuration, ConfigurationReader
from monitor.c37118.data import Measurements
from monitor.c37118.frames import Frame, FrameParser, FrameType, PmuCommand, ProtocolError
from monitor.c37118.quality import CLOCK_ERROR, objections
from monitor.c37118.session import HELD_FRAMES, REQUESTS_A_TICK, Complaint, Session
from tests.c37118.device import CFG2, CFG3, DATA, EPOCH, VOLTS, Station, Stream, frame

CHANGING = 1 << 10


def hear(session, *frames):
    return session.receive(FrameParser().feed(b"".join(frames)))


def only(kind, outputs):
    return [output for output in outputs if isinstance(output, kind)]


def decoded(stream, *frames, kind=CFG2):
    (measurements,) = only(Measurements, hear(Session(stream.idcode), stream.configuration(kind), *frames))
    return measurements


def counts(outputs, rate=30):
    return [round((time / 1e6 - EPOCH) * rate) for batch in only(Measurements, outputs) for time in batch.times]


def running(stream):
    session = Session(stream.idcode)
    session.start()
    hear(session, stream.configuration(), stream.data(0))
    return session


@pytest.mark.parametrize("kind", [CFG2, CFG3])
def test_every_number_format_in_one_stream(kind):
    stations = [Station(f"S{n}", n, ("V1", "IA"), n, n % 3, n % 2, hertz=50 + 10 * (n > 7)) for n in range(16)]
    stream, phasors = Stream(stations), [cmath.rect(200_000, -2.3), cmath.rect(90_000, 3.1)]
    found = decoded(stream, stream.wrap(1, b"".join(station.measure(phasors) for station in stations)), kind=kind)
    assert found.phasors()[0] == pytest.approx(phasors * 16, rel=1e-4)
    assert found.frequencies()[0] == pytest.approx([50.025] * 8 + [60.025] * 8)
    described = [(p.station, p.idcode, [v.is_voltage for v in p.phasors]) for p in found.layout.configuration.pmus]
    assert described == [(f"S{n}", n, [True, False]) for n in range(16)]


@pytest.mark.parametrize("phasor_format", range(4))
def test_absent_phasors_are_nan_and_frame_3_scales_and_turns_every_format(phasor_format):
    stream = Stream([Station("S", 1, ("VA", "VB"), phasor_format, rotation=0.25, float_scale=3)])
    found = decoded(stream, stream.wrap(0, stream.stations[0].measure([None, cmath.rect(VOLTS, 1)])), kind=CFG3)
    absent, present = found.phasors()[0]
    assert np.isnan(absent)
    assert present == pytest.approx(cmath.rect(VOLTS * (3 if phasor_format & 2 else 1), 0.75), rel=2e-4)


@pytest.mark.parametrize("time_base", [720, 1000, 1_000_000, 2**24 - 1])
@pytest.mark.parametrize("rate", [25, 30, 60, 120])
def test_an_instant_has_one_time_whatever_the_time_base(time_base, rate):
    stream = Stream(rate=rate, time_base=time_base)
    times = decoded(stream, *map(stream.data, range(rate + 1))).times
    assert times.tolist() == [EPOCH * 10**6 + round(count * 1e6 / rate) for count in range(rate + 1)]


def test_a_stamp_between_reporting_times_is_kept_and_an_impossible_one_dropped():
    stream = Stream()
    frames = [frame(DATA, 7, stream.stations[0].measure([1j]), fraction=n) for n in (2_000_000, 20_000)]
    complaint, found = sorted(hear(running(stream), *frames), key=lambda output: type(output).__name__)
    assert "more than a second" in complaint.text
    assert found.times.tolist() == [EPOCH * 10**6 + 20_000]


def test_a_negative_rate_is_seconds_a_frame():
    (described,) = only(Configuration, hear(Session(7), Stream(rate=-5).configuration()))
    assert described.rate == 0.2


@pytest.mark.parametrize(
    ("status", "quality", "reason"),
    [
        (0, 0, None),
        (0x0800 | 0x0200 | 0x000F, 0x70 | 5, None),
        (3 << 6 | 1 << 4, 0, None),
        (0x4000, 0, "faulty"),
        (0x8000, 0, "faulty"),
        (0x1000, 0, "arrival"),
        (0x2000, 0, "clock"),
        (1 << 4, 0, "clock"),
        (4 << 6, 0, "clock"),
        (0, 6, "clock"),
        (0, 15, "clock"),
    ],
)
def test_status_and_time_quality_flags(status, quality, reason):
    found = decoded(Stream(), Stream().data(0, status=status, quality=quality))
    raised = [text for text, mask in objections(found, CLOCK_ERROR).items() if mask.any()]
    assert [reason in text for text in raised] == [True] * bool(reason)
    assert not any(mask.any() for text, mask in objections(found, np.inf).items() if "clock" in text)


def test_frame_3_may_come_in_fragments_with_long_names():
    stream = Stream([Station(f"Umspannwerk Süd, Sammelschiene {n}", n, digitals=1) for n in range(400)])
    fragments = FrameParser().feed(stream.configuration(CFG3))
    (described,) = only(Configuration, Session(7).receive(fragments))
    assert len(fragments) == 2
    assert [pmu.station for pmu in described.pmus] == [station.name for station in stream.stations]


@pytest.mark.parametrize("lost", [0, 1, -2])
def test_a_lost_fragment_is_noticed(lost):
    fragments = FrameParser().feed(Stream().configuration(CFG3, fragment=10))
    del fragments[lost]
    outputs = Session(7).receive(fragments)
    assert only(Complaint, outputs) == outputs != []


def test_endless_fragments_are_refused():
    reader = ConfigurationReader()
    fragments = (Frame(FrameType.CONFIGURATION_3, 7, 0, 0, 0, n.to_bytes(2) + bytes(60_000)) for n in range(1, 100))
    with pytest.raises(ProtocolError, match="limit"):
        list(map(reader.read, fragments))


@pytest.mark.parametrize(("before", "after"), [(0, CHANGING), (CHANGING, 0)])
def test_a_change_flag_holds_data_until_the_configuration_is_confirmed(before, after):
    stream, session = Stream(), Session(7)
    hear(session, stream.configuration())
    outputs = hear(session, stream.data(0, status=before), stream.data(1, status=after), stream.data(2, status=after))
    assert (counts(outputs), only(PmuCommand, outputs)) == ([0], [PmuCommand.SEND_CONFIGURATION_2])
    assert counts(hear(session, stream.configuration(), stream.data(3, status=after))) == [1, 2, 3]


def test_frames_that_could_be_from_before_a_change_are_not_decoded():
    old, new = Stream([Station("A"), Station("B")]), Stream([Station("B"), Station("A")])
    session = running(old)
    outputs = hear(session, old.data(1, status=CHANGING), new.configuration(), new.data(2))
    assert counts(outputs) == [2]


def test_a_new_frame_size_gets_the_new_configuration_and_loses_nothing():
    session, new = running(Stream()), Stream([Station("A"), Station("B")])
    assert only(PmuCommand, hear(session, new.data(1))) == [PmuCommand.SEND_CONFIGURATION_2]
    assert counts(hear(session, new.data(2), new.configuration())) == [1, 2]


def test_held_frames_and_requests_are_bounded():
    stream, other = Stream(), Stream([Station("A"), Station("B")])
    outputs = hear(running(stream), *[other.data(1), stream.configuration()] * 50)
    assert outputs.count(PmuCommand.SEND_CONFIGURATION_2) < REQUESTS_A_TICK
    outputs = hear(running(stream), *map(other.data, range(1000)), other.configuration())
    assert counts(outputs) == list(range(1000 - HELD_FRAMES, 1000))


def test_a_pmu_that_sends_both_configurations_does_not_make_them_alternate():
    stream = Stream()
    outputs = hear(Session(7), *[stream.configuration(CFG3), stream.configuration(CFG2)] * 3)
    assert [described.kind for described in only(Configuration, outputs)] == [CFG3, CFG2]


def test_another_idcode_is_named_and_not_used():
    (complaint,) = hear(Session(8), Stream().configuration())
    assert "IDCODE" in complaint.text


SAMPLE = Stream([Station("A", 1, ("V1", "IA"), 0, 2, 1), Station("B", 2, ("VA",), 15, 1)])
FRAMES = [SAMPLE.configuration(), SAMPLE.configuration(CFG3), *map(SAMPLE.data, range(8))]


def feed_in_pieces(parser, content, cuts):
    bounds = [0, *sorted(cut % (len(content) + 1) for cut in cuts), len(content)]
    return [found for start, end in pairwise(bounds) for found in parser.feed(content[start:end])]


@given(st.lists(st.integers(0, 5000), max_size=40) | st.just(range(5000)))
def test_frames_may_be_split_and_joined_anywhere(cuts):
    parser = FrameParser()
    found = feed_in_pieces(parser, b"".join(FRAMES), cuts)
    assert [one.encode(2 if one.kind == CFG3 else 1) for one in found] == FRAMES
    assert parser.skipped == 0


@settings(max_examples=400)
@given(st.integers(0, 8 * len(FRAMES[4]) - 1), st.lists(st.integers(0, 5000), max_size=10))
def test_a_flipped_bit_costs_one_frame_and_holds_up_none(bit, cuts):
    damaged = bytearray(FRAMES[4])
    damaged[bit // 8] ^= 1 << bit % 8
    parser = FrameParser()
    found = feed_in_pieces(parser, b"".join([*FRAMES[:4], damaged, FRAMES[5]]), cuts)
    assert found == FrameParser().feed(b"".join([*FRAMES[:4], FRAMES[5]]))
    assert parser.skipped == len(damaged)


false_starts = st.builds(b"\xaa\x01".__add__, st.binary(max_size=20))


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=50) | false_starts, max_size=8), st.lists(st.integers(0, 5000), max_size=10))
def test_frames_are_found_again_after_any_garbage(garbage, cuts):
    content = b"".join([*FRAMES[:4], *garbage, *FRAMES[4:]])
    assert feed_in_pieces(FrameParser(), content, cuts) == FrameParser().feed(b"".join(FRAMES))


def test_a_flood_of_false_starts_is_dropped_whole():
    parser, flood = FrameParser(), b"\xaa\x01\xff\xf0" * 250_000
    assert parser.feed(flood) == []
    assert parser.skipped == len(flood)


@st.composite
def mutants(draw):
    """Frames with a good checksum around a body that was changed, cut or lengthened."""
    (original,) = FrameParser().feed(draw(st.sampled_from(FRAMES[:3])))
    body = bytearray(original.body)
    for _ in range(draw(st.integers(0, 4))):
        at = draw(st.integers(0, 40) | st.integers(0, len(body)))
        patch = draw(st.binary(max_size=4) | st.sampled_from([b"\xff\xff", b"\x7f\x80\0\0", b"\x7f\x80\0\1", b"\0\0"]))
        body[at : at + draw(st.sampled_from([len(patch)] * 6 + [0, 1000]))] = patch
    stamp = draw(st.integers(0, 2**32 - 1)), draw(st.integers(0, 2**24 - 1)), draw(st.integers(0, 255))
    return frame(draw(st.sampled_from([original.kind] * 12 + list(range(6)))), 7, bytes(body), *stamp)


@pytest.mark.filterwarnings("error")
@settings(max_examples=600)
@given(st.lists(mutants() | st.sampled_from([*FRAMES[:4], None]), max_size=8))
def test_no_content_breaks_the_session(frames):
    session = Session(7)
    for content in frames:
        for found in only(Measurements, hear(session, content) if content else session.tick()):
            pmus, rows = found.layout.configuration.pmus, len(found.times)
            assert found.phasors().shape == (rows, sum(len(pmu.phasors) for pmu in pmus))
            assert found.frequencies().shape == found.status.shape == (rows, len(pmus))
            assert all(mask.shape == (rows, len(pmus)) for mask in objections(found, CLOCK_ERROR).values())
    session.tick()
    session.tick()
    assert counts(hear(session, FRAMES[0], FRAMES[5])) == [3]


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (Stream(time_base=0), "time base is zero"),
        (Stream([Station("S", phasors=("V",) * 8200)]), "more than a data frame"),
    ],
)
def test_a_configuration_that_no_data_could_follow_is_refused(stream, cause):
    (complaint,) = hear(Session(7), stream.configuration(CFG3))
    assert cause in complaint.text


def test_a_stream_that_gives_no_rate_keeps_its_stamps():
    assert decoded(Stream(rate=0), Stream().data(3)).times.tolist() == [EPOCH * 10**6 + 100_000]


def test_a_stream_that_flows_is_left_alone_at_a_tick():
    session = running(Stream())
    assert (session.tick(), session.silent_ticks) == ([], 0)


def test_complaints_name_a_missing_fragment_and_a_frame_of_another_size():
    first, _, *rest = FrameParser().feed(Stream().configuration(CFG3, fragment=10))
    assert "fragment" in Session(7).receive([first, *rest])[0].text
    assert "doesn't fit" in hear(running(Stream()), Stream([Station("A"), Station("B")]).data(1))[0].text


def test_a_configuration_with_bytes_left_over_is_refused():
    (whole,) = FrameParser().feed(Stream().configuration())
    (complaint,) = hear(Session(7), frame(CFG2, 7, whole.body + bytes(2)))
    assert "goes on after" in complaint.text


def test_a_damaged_length_does_not_hold_up_the_next_frame():
    first, second, third = map(Stream().data, range(3))
    found = FrameParser().feed(first + second[:2] + b"\xff" + second[3:] + third)
    assert [one.encode() for one in found] == [first, third]


@pytest.mark.parametrize(("rate", "seconds"), [(30, 2), (-10, 30)])
def test_a_stream_may_be_silent_for_two_seconds_or_for_three_frames(rate, seconds):
    hear(session := Session(7), Stream(rate=rate).configuration())
    assert session.tick_seconds == pytest.approx(seconds)

import json
import struct
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from unittest.mock import patch

import jsonschema
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from monitor.core.clock import HOUR, from_rfc3339
from monitor.core.commands import Acknowledge, PlannedWork, Repaired, Resume, Switch
from monitor.core.errors import InputError
from monitor.core.telemetry.readings import Readings
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.schemas import schemas
from monitor.stream.wire import Decoder, decoding, encode_frames
from monitor.stream.wire.commands import encode_command
from monitor.stream.wire.events import decode_event, encode_event
from monitor.stream.wire.messages import ORIGIN_HEADER, RECEIVED_HEADER, SOURCE_HEADER, Forwarded, Message
from monitor.stream.wire.rejections import Reason, Rejection
from monitor.stream.wire.shapes import LARGEST_MESSAGE
from monitor.stream.wire.status import Reply
from monitor.stream.worker.status import StatusBoard, Vitals
from tests.stream.rig import ROOT
from tests.stream.toy import START, Toy
from tests.stream.traffic import malformed, numbered, reading, whole_frames

TOY = Toy()
COMMANDS = [Acknowledge("town/leak/1"), Repaired("town/leak/1"), PlannedWork(START + 1, START + HOUR, "ventil zu")]
COMMANDS += [Resume(), Switch("16-21", False), Switch("16-21", True, START, START + HOUR)]


@given(arrays(np.float64, (5, 4)), st.permutations(range(4)))
def test_binary_frames_keep_every_bit_in_any_order_of_sensors(values, order):
    times = START + np.arange(5)
    (message,) = encode_frames([f"s{column}" for column in order], Readings(times, values[:, order]))
    frames = Decoder(TOY.site).decode(message)
    assert list(frames.times) == times.tolist()
    assert np.array(frames.values).tobytes() == values.tobytes()


def test_binary_layout_is_as_documented():
    names = b'["s2","s0"]'
    message = struct.pack("<3sBB3xII", b"MSF", 1, 4, 1, len(names)) + names + struct.pack("<qff", START, 2.5, 0.5)
    frames = Decoder(TOY.site).decode(message)
    assert (list(frames.times), frames.columns, list(frames.values)) == ([START], [0, 2], [0.5, 2.5])


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_come_back_as_they_were(command):
    assert Decoder(TOY.site).decode(encode_command(command)) == command


def test_a_time_without_an_offset_is_in_the_models_zone_unless_that_is_ambiguous():
    decoder = Decoder(Toy(timezone="Europe/Berlin").site)
    frames = decoder.decode(b'\xef\xbb\xbf{"time": "2025-07-01 12:00:00", "values": {"s0": 1}, "quality": "good"}\r\n')
    assert frames.times[0] == from_rfc3339("2025-07-01T10:00:00Z")
    with pytest.raises(InputError, match="clock change"):
        decoder.decode(b'{"time": "2025-10-26T02:30:00", "values": {"s0": 1}}')


def test_malformed_messages_raise_an_input_error():
    decoder, backwards = Decoder(TOY.site), TOY.readings(3)[np.array([0, 2, 1])]
    more = [*encode_frames(TOY.site.names(), backwards), *encode_frames(["s0"] * 4, TOY.readings(1))]
    for message in [*malformed(TOY.site, TOY.readings(3), 500), *more, reading(START, s0=1) + b" " * LARGEST_MESSAGE]:
        with pytest.raises(InputError):
            decoder.decode(message)


@given(st.booleans(), st.lists(st.tuples(st.integers(0, 150), st.integers(0, 255)), max_size=4))
def test_damage_raises_nothing_but_an_input_error(binary, changes):
    readings = TOY.readings(3)
    message = bytearray(
        next(encode_frames(TOY.site.names(), readings)) if binary else whole_frames(TOY.site, readings)[0]
    )
    for place, byte in changes:
        message[place % len(message)] = byte
    with suppress(InputError):
        frames = Decoder(TOY.site).decode(bytes(message))
        assert len(frames.values) == len(frames.times) * len(frames.columns)


def test_only_sound_events_are_decoded():
    event = TOY.detector().update(TOY.readings(500))[0]
    assert decode_event(encode_event(event)) == event
    for change in ({"id": []}, {"type": "other"}, {"time": 5}, {"data": None}):
        assert decode_event(json.dumps(event.to_dict() | change)) is None


def test_the_published_schemas_are_current_and_fit_real_messages():
    outcome = Pipeline(TOY).take(numbered([*whole_frames(TOY.site, TOY.readings(500)), b"\xff"]))
    vitals = Vitals(TOY.site, "", True, "", 0, 0, 0, *Pipeline(TOY).status_and_arrivals())
    samples = {
        "reading": [reading(START, s0=1.5, s1=None)],
        "command": map(encode_command, COMMANDS),
        "event": map(encode_event, outcome.events),
        "rejection": map(msgspec.json.encode, outcome.rejections),
        "status": map(msgspec.json.encode, StatusBoard().due([vitals], datetime.now(UTC))),
        "reply": map(msgspec.json.encode, [Reply("1", None), Reply("2", "no")]),
    }
    for name, schema in schemas().items():
        stored = json.loads((ROOT / "docs" / "schemas" / f"{name}.json").read_text())
        assert stored == schema, "run: python -m monitor.stream.schemas docs/schemas"
        for sample in samples[name]:
            jsonschema.validate(json.loads(sample), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"time": 5}, schema)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"MSF\x02" + next(encode_frames(TOY.site.names(), TOY.readings(1)))[4:], "version 2"),
        (encode_command(COMMANDS[2])[:-1] + b', "element": "n1"}', "a list of `elements`"),
    ],
    ids=["later version", "work on one element"],
)
def test_a_message_that_would_be_misread_is_refused(message, cause):
    with pytest.raises(InputError, match=cause):
        Decoder(TOY.site).decode(message)


def test_a_faulty_record_costs_only_itself_and_is_reported():
    frames = Decoder(TOY.site).decode(b'[{"values": {"s0": 2}}, %s]' % reading(START, s0=1))
    assert (list(frames.values), [flaw.reason for flaw in frames.flaws]) == ([1], ["malformed"])


def test_a_null_in_a_run_of_whole_frames_is_missing():
    decoder = Decoder(TOY.site)
    decoder.decode(reading(START, s0=0, s1=1, s2=2, s3=3))
    frames = decoder.decode(reading(START + 1, s0=0, s1=None, s2=2, s3=3))
    assert np.isnan(frames.values).tolist() == [False, True, False, False]


def test_frames_need_a_name_for_each_column_and_may_be_wider_than_a_usual_message():
    wide = Readings(START + np.arange(2), np.zeros((2, 20_000)))
    assert len(list(encode_frames([f"s{n}" for n in range(20_000)], wide))) == 2
    with pytest.raises(InputError, match="not those of 1 sensors"):
        list(encode_frames(["s0"], wide))


def test_a_message_without_a_key_can_be_rejected():
    assert Rejection.of(Message("readings", 0, 0, 0, None, None), Reason.UNKNOWN_NETWORK, "").key is None


@pytest.mark.parametrize("names", [["b", "a"], ['pipe "7"', "a\\b"]])
def test_sensors_of_any_name_may_come_in_any_order(names):
    sensors = tuple(replace(TOY.site.sensors[0], name=name) for name in names)
    decoder = Decoder(replace(TOY.site, sensors=sensors))
    for _ in range(2):  # the second is read by the quick way
        assert list(decoder.decode(reading(START, **{names[1]: 1, names[0]: 0})).values) == [0, 1]


@pytest.mark.parametrize(("time", "cause"), [({}, "has no 'time'"), ({"time": "noon"}, "'noon' is neither RFC 3339")])
def test_a_missing_or_unreadable_time_is_named(time, cause):
    with pytest.raises(InputError, match=cause):
        Decoder(TOY.site).decode(json.dumps(time | {"values": {"s0": 1}}).encode())


def test_only_the_first_of_a_run_of_whole_frames_is_read_into_a_dict():
    decoder, readings = Decoder(TOY.site), TOY.readings(10)
    with patch.object(decoding, "_decode_reading", wraps=decoding._decode_reading) as slow_way:
        values = [list(decoder.decode(message).values) for message in whole_frames(TOY.site, readings)]
    assert (values, slow_way.call_count) == (readings.values.tolist(), 1)


def test_binary_frames_in_the_sites_order_are_not_copied():
    (message,) = encode_frames(TOY.site.names(), TOY.readings(10))
    assert np.shares_memory(np.asarray(Decoder(TOY.site).decode(message).values), np.frombuffer(message, np.uint8))


def test_ever_new_sensor_names_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(decoding, "_MAP_CACHE_BYTES", 4000)
    decoder = Decoder(TOY.site)
    for number in range(100):
        assert decoder.decode(reading(START, s1=1, **{f"stranger{number}": 2})).columns == [1]
    assert len(decoder._maps) < 10


@pytest.mark.parametrize(("header", "received"), [(b"1234", 1_234_000), (b"noon", 7000), (None, 7000)])
def test_a_copy_keeps_the_time_at_which_the_broker_first_had_it(header, received):
    assert Message("readings", 0, 0, 7, None, b"", [(RECEIVED_HEADER, header)]).received() == received


@pytest.mark.parametrize(("name", "partition"), [(ORIGIN_HEADER, b"2"), (SOURCE_HEADER, b"topic:2")])
def test_a_copy_is_a_repeat_only_if_its_header_names_an_offset_that_has_come(name, partition):
    forwarded, offsets = Forwarded(), [b"5", b"5", b"4", b"6", b"x", b"", b"9" * 19, b"7"]
    copies = [Message("readings", 0, 0, 0, None, b"", [(name, b"%s:%s" % (partition, at))]) for at in offsets]
    assert [forwarded.repeats(copy) for copy in copies] == [False, True, True] + [False] * 5

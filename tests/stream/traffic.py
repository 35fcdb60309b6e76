"""Messages as producers send them, well and badly."""

import json

import numpy as np

from monitor.core.clock import from_rfc3339, to_rfc3339
from monitor.stream.wire import encode_frames
from monitor.stream.wire.messages import Message

RECEIVED_MS = from_rfc3339("2026-06-01T00:00:00Z") // 1000


def reading(time, **values):
    return json.dumps({"time": to_rfc3339(time), "values": values}).encode()


def whole_frames(site, readings):
    rows = zip(readings.times, readings.values.tolist(), strict=True)
    return [reading(time, **dict(zip(site.names(), row, strict=True))) for time, row in rows]


def single_values(site, readings, seed=0, disorder=0.0):
    """One sensor a message, each up to `disorder` frames late."""
    random = np.random.default_rng(seed)
    timed = [
        (frame + disorder * random.random(), reading(readings.times[frame], **{name: readings.values[frame, column]}))
        for frame in range(len(readings))
        for column, name in enumerate(site.names())
    ]
    return [value for _, value in sorted(timed, key=lambda pair: pair[0])]


def numbered(values, received_ms=RECEIVED_MS):
    return [Message("readings", 0, offset, received_ms, b"town", value) for offset, value in enumerate(values)]


def malformed(site, readings, count, seed=0):
    """Messages of which no part can be used."""
    random = np.random.default_rng(seed)
    text, binary = whole_frames(site, readings[:1])[0], next(encode_frames(site.names(), readings[:3]))
    name, time = site.names()[0], to_rfc3339(readings.times[0])
    fixed = [None, b"", b"null", b"[]", b"{}", b"[" * 100_000, b'{"x":' * 20_000, b"MSF", b"\xff\xfe{\x00"]
    fixed += [b'{"command": "reboot"}', b'{"command": "acknowledge"}', b'{"command": 5, "subject": []}']
    fixed += [json.dumps({"command": "planned-work", "start": time, "until": time}).encode()]
    for moment in (
        "yesterday",
        86400,
        None,
        "2025-02-30T00:00:00Z",
        "0001-01-01T00:00:00",
        "1970-01-01T00:00:00Z",
    ):
        fixed.append(json.dumps({"time": moment, "values": {name: 1.0}}).encode())
    for values in ({}, [], 7):
        fixed.append(json.dumps({"time": time, "values": values}).encode())
    makers = [
        lambda: random.bytes(random.integers(1, 200)),
        lambda: b"MSF\x01\x08" + random.bytes(random.integers(1, 200)),
        lambda: text[: random.integers(1, len(text))],
        lambda: binary[: random.integers(1, len(binary))],
        lambda: binary + random.bytes(random.integers(1, 9)),
    ]
    return (fixed + [makers[index % len(makers)]() for index in range(count)])[:count]

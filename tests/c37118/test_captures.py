"""Captures of real PMUs against the values that Zeek decodes (cisagov/icsnpp-synchrophasor, BSD-3-Clause)."""

from collections import defaultdict

import dpkt
import numpy as np
import pytest

from monitor.c37118.configuration import Format
from monitor.c37118.data import Measurements
from monitor.c37118.frames import FrameParser, FrameType, PmuCommand, encode_command
from monitor.c37118.session import Session

STATUS_FIELDS = {
    "trigger_reason": 0,
    "unlocked_time": 4,
    "pmu_time_quality": 6,
    "data_modified": 9,
    "config_change": 10,
    "pmu_trigger_pickup": 11,
    "data_sorting_type": 12,
    "pmu_sync_error": 13,
    "data_error_indicator": 14,
}


def payloads(path):
    """Yield the ports and the bytes of each C37.118 packet, without TCP's repeats."""
    seen = set()
    with path.open("rb") as file:
        for _, packet in dpkt.pcap.Reader(file):
            segment = getattr(dpkt.ethernet.Ethernet(packet).data, "data", None)
            if isinstance(segment, dpkt.tcp.TCP | dpkt.udp.UDP) and segment.data:
                key = segment.sport, segment.dport, getattr(segment, "seq", len(seen))
                if key not in seen and {4712, 4713} & {segment.sport, segment.dport}:
                    seen.add(key)
                    yield (segment.sport, segment.dport), segment.data


def our_rows(path):
    framers, sessions, rows = defaultdict(FrameParser), {}, defaultdict(list)
    for ports, payload in payloads(path):
        if frames := framers[ports].feed(payload):
            for found in sessions.setdefault(ports, Session(frames[0].idcode)).receive(frames):
                if isinstance(found, Measurements):
                    rows[ports[1]] += pmu_rows(found)
    assert not any(parser.skipped for parser in framers.values())
    return rows


def pmu_rows(found):
    for status, *columns in zip(found.status, found.frequencies(), found.phasors(), strict=True):
        hertz, phasors = map(iter, columns)
        for pmu, word in zip(found.layout.configuration.pmus, status, strict=True):
            voltages = np.array([next(phasors) for _ in pmu.phasors])
            polar = Format.POLAR in pmu.format
            yield [
                word,
                *(voltages.real * (not polar)),
                *(voltages.imag * (not polar)),
                *(np.abs(voltages) * polar),
                *(np.angle(voltages) * polar),
                1000 * (next(hertz) - pmu.nominal_hz),
            ]


def zeek_rows(path):
    rows, names = defaultdict(list), []
    for line in path.read_text().splitlines():
        if line.startswith("#fields"):
            names = line.split("\t")[1:]
        elif not line.startswith("#"):
            cells = dict(zip(names, line.split("\t"), strict=True))
            status = sum(int({"F": 0, "T": 1}.get(cells[n], cells[n])) << bit for n, bit in STATUS_FIELDS.items())
            compared = names[names.index("est_rectangular_real") :][:5]  # the phasors' four columns, and the frequency
            lists = [cells[name] for name in compared if cells[name] != "(empty)"]
            rows[int(cells["id.orig_p"])].append([status, *map(float, ",".join(lists).split(","))])
    return rows


@pytest.mark.parametrize("capture", ["1PMU_TCP", "1PMU_UDP", "2PMUsInSync_TCP", "4in1PMU_TCP"])
def test_every_value_equals_zeek_s(shared, capture):
    folder = shared / "data/power/c37118"
    ours = our_rows(folder / f"C37.118_{capture}.pcap")
    theirs = zeek_rows(folder / "zeek_expected" / f"{capture}.log")
    assert ours.keys() == theirs.keys() != set()
    for port, rows in theirs.items():
        assert list(map(len, ours[port])) == list(map(len, rows))
        np.testing.assert_allclose(np.concatenate(ours[port]), np.concatenate(rows), rtol=0, atol=1e-6)


def test_our_commands_equal_a_real_client_s(shared):
    sent = [
        data
        for _, data in payloads(shared / "data/power/c37118/C37.118_1PMU_TCP.pcap")
        if data[1] >> 4 == FrameType.COMMAND
    ]
    assert sent[:2] == [
        encode_command(command, 241, 0) for command in (PmuCommand.SEND_CONFIGURATION_2, PmuCommand.START)
    ]

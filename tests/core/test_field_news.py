"""What every detector does with crews' reports, local work and a refit."""

from dataclasses import dataclass, field, make_dataclass, replace
from typing import ClassVar

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.core.commands import Acknowledge, Found, Legitimate, NothingFound, PlannedWork, Resume, Setting, Swapped
from monitor.core.detector import Detector
from monitor.core.errors import InputError
from monitor.core.reporting.events import CallOut, Candidate, Event, Finding, Kind, SearchArea
from monitor.core.runtime.packing import pack, unpack
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site

LEAK = Finding(
    Kind.LEAK,
    0,
    True,
    (Candidate("p1", 0.5), Candidate("p2", 0.25)),
    {"chance_within_300_m": 0.6},
    search_area=SearchArea(("p1", "p2", "p3"), 840.0, 0.85),
)


@dataclass
class Memory:
    subjects: list[str] = field(default_factory=list)


class OneLeak(Detector[Memory]):
    """It raises one leak at its first frame."""

    def __init__(self, sensors="abc"):
        site = Site("water", "town", "UTC", "test", tuple(Sensor(n, SensorKind.FLOW, n, "m3/h", 1.0) for n in sensors))
        super().__init__(site, Patience.learn(Readings.empty(len(sensors)), 6 * HOUR, DAY), Memory())

    def _observe(self, readings):
        self.memory.subjects = self.memory.subjects or [self.book.open(readings.times[0], LEAK)]

    def _forget(self, subject):
        self.memory.subjects = ["gone" if ours == subject else ours for ours in self.memory.subjects]

    def _check_elements(self, names):
        if "p9" in names:
            raise InputError("no p9")

    def _adopt(self, anomalies):
        self.memory.subjects = [anomaly.subject for anomaly in anomalies]
        return self.memory.subjects

    def _statistics(self):
        return {}


def hours(start, stop, sensors=3, silent=()):
    values = np.random.default_rng(start).random((stop - start, sensors))
    values[:, list(silent)] = np.nan
    return Readings(HOUR * np.arange(start, stop), values)


@pytest.fixture
def detector():
    (running := OneLeak()).update(hours(1, 30, silent=[1]))
    return running


@pytest.mark.parametrize(
    ("report", "scored"),
    [
        (NothingFound("p1"), CallOut("nothing", ("p1",), 0.6, False)),
        (NothingFound("p1", ("p2",)), CallOut("nothing", ("p2",), 0.25, False)),
        (NothingFound("p1", ("p1", "p2", "p3")), CallOut("nothing", ("p1", "p2", "p3"), 0.85, False)),
        (Found("p1", "p3"), CallOut("found", ("p3",), 0.85, True)),
        (Found("p1", "p4"), CallOut("found", ("p4",), 0.85, False)),
        (Legitimate("p1"), CallOut("legitimate", (), 0.85, False)),
    ],
)
def test_a_report_is_scored_against_what_was_claimed(detector, report, scored):
    (event,) = detector.obey(report)
    assert event.outcomes == (scored,)
    assert event.finding.evidence.get("cleared_by") == ("legitimate_use" if scored.result == "legitimate" else None)
    assert Event.from_dict(event.to_dict()) == event
    assert event.to_dict()["data"]["search_area"] == {"pipes": ["p1", "p2", "p3"], "length_m": 840, "chance": 0.85}


@pytest.mark.parametrize(
    "command",
    [
        PlannedWork(0, HOUR),
        Resume(),
        Found("p1", "p9"),
        NothingFound("p7"),
        Swapped("z"),
        Setting("v1", 3),
        PlannedWork(DAY, 2 * DAY, "", ("p9",)),
    ],
)
def test_a_refused_command_changes_nothing(detector, command):
    before = detector.snapshot()
    with pytest.raises(InputError):
        detector.obey(command)
    assert detector.snapshot() == before


@pytest.mark.parametrize(
    "command", [lambda n: NothingFound("p1"), lambda n: PlannedWork(2 * DAY + n * HOUR, 30 * DAY + n * HOUR)]
)
def test_what_a_detector_keeps_of_commands_is_bounded(detector, command):
    with pytest.raises(InputError, match="already"):
        list(map(detector.obey, map(command, range(1001))))


def test_a_swap_clears_the_sensors_fault(detector):
    (event,) = detector.obey(Swapped("b"))
    assert (event.label, event.finding.candidates[0].element) == ("sensor_fault.cleared", "b")
    (again,) = detector.update(hours(30, 60, silent=[1]))
    assert (again.label, again.time) == ("sensor_fault.raised", 36 * HOUR)


def test_local_work_leaves_the_network_watched_and_is_remembered():
    detector, work = OneLeak(), PlannedWork(0, DAY, "flushing", ("p5",))
    detector.obey(work)
    assert [event.label for event in detector.update(hours(1, 3))] == ["leak.raised"]
    assert (detector.status().paused, detector.status().works) == (False, [work])
    detector.obey(Resume())
    detector.update(hours(3, 59 * 24))
    assert (detector.local_works, detector.status().works) == ([replace(work, until=2 * HOUR + 1)], [])
    detector.update(hours(59 * 24, 61 * 24))
    assert detector.local_works == []


def test_a_refit_with_other_sensors_keeps_what_is_open(detector):
    detector.obey(Acknowledge("p1"))
    detector.obey(NothingFound("p1"))
    refitted = OneLeak("xacb")
    assert refitted.succeed(detector.snapshot(), ["a", "b", "c"]) == []
    assert refitted.update(hours(30, 40, 4, silent=[3])) == []
    assert refitted.status().anomalies == detector.status().anomalies
    (recovered,) = refitted.update(hours(40, 41, 4))
    assert (recovered.label, recovered.finding.candidates[0].element) == ("sensor_fault.cleared", "b")


def test_a_refit_without_a_faulty_sensor_clears_its_fault(detector):
    (event,) = OneLeak("ac").succeed(detector.snapshot(), ["a", "b", "c"])
    assert (event.label, event.finding.evidence["cleared_by"]) == ("sensor_fault.cleared", "model_replaced")


def test_a_memory_of_an_older_layout_keeps_its_anomalies_and_a_later_one_is_refused(detector):
    later = type("Later", (OneLeak,), {"memory_format": 2})()
    later.memory = make_dataclass("Renamed", [("leaks", list[str])])([])
    later.restore(detector.snapshot())
    assert later.memory.subjects == detector.memory.subjects
    assert (later.update(hours(30, 32, silent=[1])), later.status().anomalies) == ([], detector.status().anomalies)
    with pytest.raises(InputError, match="later release"):
        detector.restore(later.snapshot())


def test_a_renamed_stored_field_is_an_error_unless_it_was_retired():
    @dataclass
    class Retired(Memory):
        RETIRED_FIELDS: ClassVar = ("leaks",)

    stored = pack({"town": [{"leaks": ["p1"]}]})
    with pytest.raises(InputError, match=r"Memory has fields .*: leaks"):
        unpack(stored, dict[str, list[Memory]])
    assert unpack(stored, dict[str, list[Retired]]) == {"town": [Retired()]}

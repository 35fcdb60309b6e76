"""A pressure that is gone is told of, though the twin can't use it."""

from functools import cache

import numpy as np
import pytest

from monitor.core.clock import HOUR
from monitor.core.commands import PlannedWork, Repaired
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from simulators.scenario import Fault, FaultKind
from tests.water import town
from tests.water.town import LIVE

pytestmark = pytest.mark.xdist_group("dry")
LOW, TANK = (town.SENSORS.sensor.tolist().index(name) for name in ("Plow", "Ltank"))


@cache
def model():
    return town.fit(town.readings(days=1)[0][-72:])


def frames(*faults, low=()):
    """Return a day, in which Plow has these values from 02:00 on."""
    readings = Readings.join(read_readings(town.readings(*faults, days=1)[1], model().site))
    readings.values[2 : 2 + len(low), LOW] = low
    return readings


def told(events):
    dry = (event for event in events if event.finding.evidence.get("cause") == "no_pressure")
    return [((event.time - LIVE) // HOUR, event.stage, event.finding.candidates[0].element) for event in dry]


def test_shutting_the_only_pipe_to_an_area_is_told():
    shut = Fault(FaultKind.SHUT, LIVE + 2 * HOUR, "down", end=LIVE + 9 * HOUR)
    assert told(model().detector().update(frames(shut))) == [(3, "raised", "Plow"), (9, "cleared", "Plow")]


@pytest.mark.parametrize("batch", [1, 24])
@pytest.mark.parametrize(
    ("low", "hours"),
    [([0], []), ([0, 9, 0], []), ([0, 0], [3, 4]), ([0.7, np.nan, -0.2], [4, 5]), ([0, 0, 1.5, 0, 0], [3, 7])],
)
def test_a_dry_spell_takes_two_values_and_lasts_until_the_pressure_is_plainly_back(low, hours, batch):
    detector = model().detector()
    events = [event for part in frames(low=low).batches(batch) for event in detector.update(part)]
    assert [hour for hour, *_ in told(events)] == hours


def test_a_low_tank_and_a_sensor_that_is_often_dry_are_no_news():
    history, readings = town.readings(days=1)[0][-72:], frames(low=[0] * 5)
    readings.values[2:7, TANK] = 0.5
    idle_at_night = town.fit(history.assign(Plow=history.Plow.mask(history.time.dt.hour < 3, 0)))
    assert told(idle_at_night.detector().update(readings)) == []


def test_planned_work_excuses_a_dry_spell_until_it_should_be_over():
    detector, readings = model().detector(), frames(low=[0] * 22)
    detector.update(readings[:1])
    detector.obey(PlannedWork(LIVE + HOUR, LIVE + 5 * HOUR, elements=("down",)))
    assert told(detector.update(readings)) == [(13, "raised", "Plow")]


def test_a_dry_spell_that_an_operator_has_cleared_stays_cleared():
    detector, readings = model().detector(), frames(low=[0] * 9)
    detector.obey(Repaired(detector.update(readings[:5])[-1].subject))
    assert told(detector.update(readings)) == []


def test_a_loggers_upload_is_told_when_it_comes_unless_newer_values_are_known():
    for later, expected in (np.nan, [(9, "raised", "Plow")]), (25.0, []):
        detector, upload = model().detector(), frames(low=[0] * 4)[2:6]
        detector.update(frames(low=[np.nan] * 7 + [later])[:10])
        assert told(detector.backfill(upload)) == expected

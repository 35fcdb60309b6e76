"""A grid that is off frequency, out of step or oscillating is never silent."""

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.power.diagnosis.stability import oscillation
from tests.power import rig
from tests.power.rig import at, run, simulate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def turned(readings, degrees):
    """Add a function of the run's seconds to the angles."""
    seconds = (readings.times[:, None] - at(0)) / SECOND
    return Readings(readings.times, (readings.values + degrees(seconds) + 180) % 360 - 180)


def life_of(events, cause):
    """Return the one disturbance's first and last event."""
    assert rig.story(events, "outage", "sensor_fault") == []
    own = [event for event in events if event.finding.evidence.get("cause") == cause]
    assert [event.stage for event in own] == ["raised", "cleared"]
    return own


@pytest.mark.parametrize("offset", [-6, 0.8])
def test_a_frequency_far_from_nominal_stays_open_until_it_is_back(quarter, offset):
    events = run(quarter, turned(simulate(quarter, 50), lambda t: 360 * offset * (t.clip(8, 40) - 8)))
    raised, cleared = life_of(events, "frequency")
    assert (raised.time < at(14), at(40) < cleared.time < at(47)) == (True, True)
    assert raised.finding.measures["frequency_hz"] == pytest.approx(60 + offset, abs=0.05)


def test_a_frequency_sensor_shows_what_angles_against_a_reference_hide(rich):
    readings = simulate(rich, 6)
    readings.values[:, rich.site.columns("frequency")] -= 6
    (raised,) = run(rich, readings)
    assert raised.finding.measures["frequency_hz"] == pytest.approx(54, abs=0.05)


def test_a_loss_of_synchronism_names_the_pmus_that_slip(quarter):
    slipping = np.isin(rig.QUARTER, ["2", "37", "38"])
    events = run(
        quarter,
        turned(
            simulate(quarter, 45),
            lambda t: slipping * 10 * (t.clip(8, 14) - 8) ** 2 + slipping * 120 * (t.clip(14, 35) - 14),
        ),
    )
    raised, cleared = life_of([event for event in events if event.time < at(43)], "loss_of_synchronism")
    assert (raised.time < at(20), cleared.time > at(35)) == (True, True)
    assert set(list(raised.finding.evidence["swinging_deg"])[:3]) == {"2", "37", "38"}


@pytest.mark.parametrize(("hertz", "degrees"), [(0.3, 3), (1.4, 0.5)])
def test_an_oscillation_stays_open_with_its_frequency_and_the_pmus_that_swing_most(quarter, hertz, degrees):
    shape = np.array([0.1, 0, -0.1, 0.2, -0.2, 0.7, 1, 0.1, 0, -0.2])

    def swings(t):
        return degrees * shape * np.sin(2 * np.pi * hertz * t) * np.interp(t, [5, 10, 60, 65], [0, 1, 1, 0])

    raised, cleared = life_of(run(quarter, turned(simulate(quarter, 90), swings)), "oscillation")
    assert (raised.time < at(46), cleared.time > at(60)) == (True, True)
    assert raised.finding.measures["oscillation_hz"] == pytest.approx(hertz, abs=0.02)
    assert [candidate.element for candidate in raised.finding.candidates[:2]] == ["34", "33"]


def test_a_frequency_just_inside_the_limit_keeps_its_disturbance_open(quarter):
    readings = turned(simulate(quarter, 16), lambda t: 360 * (0.6 * t.clip(0, 6) + 0.42 * (t - 6).clip(0)))
    assert [event.stage for event in run(quarter, readings) if event.finding.evidence["cause"] == "frequency"] == [
        "raised"
    ]


@pytest.mark.parametrize(
    ("hertz", "degrees", "found"),
    [([1], 0.5, True), ([0.5, 1, 1.5, 2, 2.5], 0.5, False), ([0.3], 0.3, False), ([3], 0.07, False)],
    ids=["one mode", "many", "too slow for its size", "too small"],
)
def test_an_oscillation_is_one_mode_that_is_large_in_angle_and_in_frequency(hertz, degrees, found):
    seconds = np.arange(200)[:, None] / 10
    swing = sum(np.radians(degrees) * hertz[0] / each * np.sin(2 * np.pi * each * seconds) for each in hertz)
    angles = swing * [1, -1, 0, 0]
    angles[50, 2] = np.nan
    assert bool(oscillation(angles, 10, np.zeros(4, np.int64), 1.0)) == found

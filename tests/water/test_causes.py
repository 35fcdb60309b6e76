"""Things that are no leak are told as what they are, and a burst on the same day is still found."""

import numpy as np
import pytest

import monitor
from monitor.core.clock import DAY, HOUR
from simulators.scenario import Fault, FaultKind
from tests.water import town
from tests.water.town import LIVE, SENSORS, START

pytestmark = pytest.mark.xdist_group("town")

WHEN = LIVE + DAY + 9 * HOUR
BURST = Fault(FaultKind.LEAK, WHEN + 9 * HOUR, "e43", size=9.0)


def told(life):
    finding = life[-1].finding
    return finding.kind, finding.evidence.get("cause", finding.evidence.get("fault"))


def names(life):
    return [candidate.element for candidate in life[-1].finding.candidates]


@pytest.mark.parametrize(
    ("change", "kind", "cause"),
    [
        (Fault(FaultKind.SETTING_CHANGE, WHEN, "valve", size=-5.0), "disturbance", "setting_change"),
        (Fault(FaultKind.OPENING, WHEN, "s20"), "disturbance", "opening"),
        (Fault(FaultKind.INFLOW, WHEN, "e13", size=9.0), "disturbance", "inflow"),
        (Fault(FaultKind.GAIN, WHEN, "Qin", size=0.08), "sensor_fault", "gain"),
    ],
)
def test_a_change_is_named_and_a_burst_beside_it_is_found(change, kind, cause, tmp_path):
    text = town.text() + "[STATUS]\ns20 Closed\n" * (change.kind == FaultKind.OPENING)
    (path := tmp_path / "town.inp").write_text(text)
    history, live = town.readings(change, BURST, days=5, model=monitor.fit(path, sensors=SENSORS))
    lives = {told(life): life for life in town.lives(monitor.fit(path, sensors=SENSORS, history=history).replay(live))}
    assert lives.keys() == {(kind, cause), ("leak", None)}
    # Water comes in at the junction where e13 begins, and s03 ends.
    assert names(lives[kind, cause])[0] in (change.element, "s03")
    assert BURST.element in names(lives["leak", None])[:3]


def test_a_hydrants_draw_ends_by_itself_and_sends_no_crew():
    history, live = town.readings(Fault(FaultKind.DRAW, WHEN, "e32", size=25.0), days=3, step=HOUR // 4)
    (life,) = town.lives(town.fit(history).replay(live))
    assert life[-1].finding.evidence["cleared_by"] == "ended"
    assert life[-1].time < WHEN + 8 * HOUR
    assert not any(event.finding.located for event in life)


def test_a_draw_that_returns_every_night_is_told_once():
    history, live = town.readings(Fault(FaultKind.RECURRING_USE, LIVE + DAY, "e32", size=12.0), days=8)
    *draws, recurring = town.lives(town.fit(history).replay(live))
    assert told(recurring) == ("disturbance", "recurring_use")
    assert len(draws) <= 3
    assert not any(event.finding.located for life in draws for event in life)


def test_readings_that_fit_nothing_are_told_as_that_and_leave_nothing_behind():
    burst = Fault(FaultKind.LEAK, LIVE + 9 * DAY, "e32", size=8.0)
    history, live = town.readings(burst, days=12)
    live, pressures = live.copy(), list(SENSORS.sensor[SENSORS.kind == "pressure"])
    live.loc[live.index[48:120], pressures] += np.random.default_rng(0).normal(0, 1.5, (72, len(pressures)))
    unknown, leak = town.lives(town.fit(history).replay(live))
    assert (told(unknown), unknown[-1].stage, unknown[0].finding.candidates) == (
        ("disturbance", "unknown"),
        "cleared",
        (),
    )
    assert burst.start < leak[0].time < burst.start + DAY
    assert leak[-1].finding.measures["flow_m3h"] == pytest.approx(8, rel=0.25)


def test_a_large_leak_throughout_the_history_is_raised_and_its_repair_seen():
    history, live = town.readings(Fault(FaultKind.LEAK, START, "e43", LIVE + 3 * DAY, 25.0), days=6)
    (life,) = town.lives(town.fit(history).replay(live))
    assert life[0].time < LIVE + DAY
    assert "e43" in life[0].finding.search_area.pipes
    assert life[-1].finding.evidence["cleared_by"] == "repair"

"""Measured against expected, and the words and axes around them."""

from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND
from monitor.core.maps.assets import SensorMark
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.web.view.anomaly import AnomalyView
from monitor.web.view.axes import TimeAxis, ValueAxis
from monitor.web.view.detail import Detail, plot_readings
from monitor.web.view.expectation import compare, window_of
from monitor.web.view.network import NetworkView
from monitor.web.view.plots import timeline
from monitor.web.view.words import duration, figure, local_time, percent
from tests.incidents.town import GRID, TOWN
from tests.web.rig import NOON, Model, cleared, districts, grid, raised, town, updated

LEAK = raised("leak", {"unmapped": 1}, NOON + HOUR)
MARKED = replace(TOWN, sensors=tuple(SensorMark(name, "pressure", "", x, 0) for x, name in enumerate("abcd")))
TIMES = NOON + 15 * MINUTE * np.arange(-7 * 96, 2 * 96)


def daily_cycle(times):
    return np.outer(np.sin(2 * np.pi * times / DAY), [3, 2, 4, 1]) + 40


def pressures(drops):
    noise = np.random.default_rng(0).normal(0, 0.02, (len(TIMES), 4))
    return Readings(TIMES, daily_cycle(TIMES) + noise - np.outer(TIMES >= NOON, drops))


def compared(readings, network, event=LEAK):
    return compare(readings, AnomalyView.of([event], network), window_of([event], network))


def test_pressures_that_all_fall_are_all_shown_as_falling():
    comparisons = compared(pressures([0.85, 2.0, 0.1, 1.5]), town())
    assert [c.sensor.name for c in comparisons] == ["b", "d", "a"]
    assert [c.shift for c in comparisons] == pytest.approx([-2.0, -1.5, -0.85], abs=0.02)


def test_the_models_prediction_is_used_where_it_has_one_less_each_sensors_zero():
    def prediction(readings):
        return daily_cycle(readings.times) + np.array([7, np.nan, 7, 7])

    comparisons = compared(pressures([0.5, 1, 0, 0]), NetworkView.of(Model(prediction=prediction)))[:2]
    assert {c.sensor.name: (c.basis, round(c.shift, 1)) for c in comparisons} == {
        "a": ("the model", -0.5),
        "b": ("the same hours of earlier days", -1.0),
    }


def test_the_model_is_not_solved_for_a_silent_sensor():
    event = raised("sensor_fault", {"c": 1}, NOON + HOUR, evidence={"fault": "silent"})
    (comparison,) = compared(pressures([0, 0, 0, 0]), NetworkView.of(Model(prediction=pytest.fail)), event)
    assert comparison.basis == "the same hours of earlier days"


def test_the_nearest_sensor_is_shown_even_if_it_did_not_move():
    comparisons = compared(pressures([1, 2, 3, 0]), town(MARKED), raised("leak", {"w": 1}, NOON + HOUR))
    assert [c.sensor.name for c in comparisons] == ["c", "b", "d"]


def test_a_sensor_fault_shows_its_sensor_and_a_district_its_own_meters():
    readings = pressures([5, 0, 0, 5])
    assert [c.sensor.name for c in compared(readings, town(), raised("sensor_fault", {"c": 1}, NOON + HOUR))] == ["c"]
    assert {c.sensor.name for c in compared(readings, districts(), raised("leak", {"South": 1}, NOON + HOUR))} == {
        "b",
        "c",
    }


def test_an_angles_step_shows_through_drift_wrapping_and_lost_frames():
    sensors = tuple(Sensor(f"pmu{n}", SensorKind.ANGLE, "a", "deg", np.pi / 180) for n in range(5))
    sensors = (*sensors[:4], replace(sensors[4], kind=SensorKind.CURRENT_ANGLE))
    network = NetworkView.of(Model(Site("power", "grid", "UTC", "", sensors), GRID))
    times = NOON + SECOND * np.arange(-300, 90) // 30
    angles = (
        np.linspace(0, 900, len(times))[:, None] + [0, 170, -20, 40, 95] + np.outer(times >= NOON, [0, -2, 0, 0, 99])
    )
    angles[295:305, 1] = np.nan
    event = raised("outage", {"a-b": 1}, NOON)
    event = replace(event, finding=replace(event.finding, onset=NOON))
    first, *others = compared(Readings(times, (angles + 180) % 360 - 180), network, event)
    assert (first.sensor.name, first.shift) == ("pmu1", pytest.approx(-2))
    assert [other.shift for other in others] == pytest.approx([0, 0], abs=1e-6)


def test_a_gap_breaks_the_line_and_takes_its_share_of_the_axis():
    readings = pressures([1, 0, 0, 0])
    plot = plot_readings([LEAK], town(), readings[(TIMES < NOON) | (TIMES >= NOON + DAY)])[0]
    _, before, after = plot.panels[0].lines["measured"].split("M")
    assert (int(before.split("L")[-1].split()[0]), int(after.split()[0])) == pytest.approx((500, 750), abs=5)


def test_with_no_earlier_readings_nothing_is_said_to_be_expected():
    plot = plot_readings([LEAK], town(), pressures([1, 0, 0, 0])[TIMES >= NOON])[0]
    assert (list(plot.panels[0].lines), plot.finding) == (["measured"], "Too few earlier readings to compare with.")


@given(st.integers(0, 4000 * DAY), st.floats(0, 15), st.lists(st.floats(-1e9, 1e9, width=32), min_size=1))
def test_any_axis_has_a_few_ticks_in_order(start, digits, values):
    times = TimeAxis(NOON + start, NOON + start + int(10**digits), ZoneInfo("Europe/Rome")).ticks()
    for ticks in (times, ValueAxis.around(np.array(values)).ticks()[::-1]):
        places = [tick.at for tick in ticks]
        assert places == sorted(set(places))
        assert len(places) <= 6
        assert all(0 <= place <= 100 for place in places)


def test_a_size_that_changed_is_plotted_from_zero():
    events = [
        replace(LEAK, time=NOON + n * DAY, finding=replace(LEAK.finding, measures={"flow_m3h": 5 * n}))
        for n in (2, 3, 4)
    ]
    (plot,) = Detail.of(events, town()).plots
    assert (plot.title, [tick.label for tick in plot.panels[0].ticks]) == (
        "Flow as estimated (m³/h)",
        ["0", "10", "20"],
    )
    assert Detail.of(events[:2], town()).plots == []


def test_words():
    said = [percent(0.9999), percent(1), percent(0.001), figure(82_512), figure(0.01234), duration(90 * MINUTE)]
    assert [text.replace("\xa0", " ") for text in said] == [">99 %", "100 %", "<1 %", "82,500", "0.0123", "90 min"]


def test_an_anomaly_that_is_nowhere_has_a_title_and_shows_the_sensors_that_moved():
    events = [raised("disturbance", {}, NOON + HOUR, evidence={"cause": cause}) for cause in ("unknown", "inflow")]
    assert [AnomalyView.of([event], town()).title for event in events] == ["Readings that fit no explanation", "Inflow"]
    assert compared(pressures([0, 2, 0, 0]), town(), events[0])[0].sensor.name == "b"


def test_a_long_span_is_drawn_as_daily_means():
    times = NOON + HOUR * np.arange(-30 * 24, 60 * 24)
    events = [raised("leak", {"x": 1}, NOON + HOUR, located=False)]
    events.append(updated(events[0], 40 * DAY, finding=replace(events[0].finding, located=True)))
    plot = plot_readings(events, town(), Readings(times, daily_cycle(times)))[0]
    assert plot.panels[0].lines["measured"].count("L") == pytest.approx(80, abs=1)


def test_evidence_is_put_in_words():
    evidence = {"error": 0.4, "unit": "m", "chance_within_300_m": 0.9, "hours": None}
    anomaly = AnomalyView.of([raised("sensor_fault", {"a": 1}, evidence=evidence)], town())
    assert anomaly.sizes_in_words == [("error", "0.4\xa0m")]
    assert anomaly.evidence_in_words == [("chance within 300 m", "90\xa0%"), ("hours", "unknown")]


def test_a_reading_from_a_clock_that_is_ahead_has_no_negative_age():
    assert duration(-MINUTE) == "0\xa0s"


@pytest.mark.parametrize(("span", "label"), [(2 * SECOND, "14:00:00.0"), (HOUR, "14:00"), (400 * DAY, "2025-07-01")])
def test_a_tick_is_as_exact_as_the_axis_needs(span, label):
    start = NOON - 14 * HOUR * (span > DAY)
    assert TimeAxis(start, start + span, ZoneInfo("Europe/Rome")).ticks()[0].label == label


def test_the_timeline_stays_inside_its_axis_and_an_open_anomaly_reaches_its_end():
    old, new = raised("leak", {"x": 1}, NOON - DAY), raised("leak", {"z": 1}, NOON + 10 * HOUR)
    bars = timeline([AnomalyView.of([event], town()) for event in (old, new)], TimeAxis(NOON, new.time, town().zone))
    assert [(bar.onset, bar.raised, bar.end, bar.anomaly.state) for bar in bars] == [
        (0, 0, 100, "open"),
        (90, 99, 100, "open"),
    ]


def test_the_history_lists_what_changed_and_the_latest_event():
    events = [LEAK, updated(LEAK), updated(LEAK, acknowledged=True), updated(LEAK, acknowledged=True)]
    assert [each.news for each in Detail.of(events, town()).milestones] == ["raised", "acknowledged", "latest"]


@pytest.mark.parametrize(
    ("event", "network", "title"),
    [
        (raised("leak", {"z": 1}), town(), "Leak on pipe z"),
        (raised("leak", {"town/z": 1}), town(), "Leak on town/z"),
        (raised("leak", {"South": 1}), districts(), "Leak in district South"),
        (raised("disturbance", {"a": 1}, located=False), grid(), "Disturbance, perhaps at bus a"),
        (raised("sensor_fault", {"logger": 1}, evidence={"fault": "stuck"}), town(), "Pressure sensor logger: stuck"),
        (raised("incident", {"town/P1": 1}, evidence={"summary": "No supply"}), town(), "No supply"),
    ],
)
def test_a_title_says_what_and_where(event, network, title):
    assert AnomalyView.of([event], network).title == title


def test_an_anomaly_loses_its_colour_when_it_is_cleared():
    assert [AnomalyView.of([event], town()).tone for event in (LEAK, cleared(LEAK))] == ["leak", "cleared"]


@pytest.mark.parametrize(("after", "shown"), [(0, "14:00"), (5 * SECOND, "14:00:05"), (33_333, "14:00:00.033")])
def test_a_time_is_as_exact_as_it_needs_to_be(after, shown):
    assert local_time(NOON + after, town().zone) == f"2025-07-01 {shown} CEST"


def test_an_axis_of_one_instant_has_it_at_the_start():
    assert TimeAxis(NOON, NOON, town().zone).at(NOON) == 0


def test_the_model_is_not_solved_for_no_readings():
    assert compared(Readings.empty(4), NetworkView.of(Model(prediction=pytest.fail))) == []


def test_a_nearest_sensor_that_fell_silent_comes_after_those_that_moved():
    (readings := pressures([1, 2, 0, 0])).values[TIMES >= NOON, 3] = np.nan
    comparisons = compared(readings, town(MARKED), raised("leak", {"w": 1}, NOON + HOUR))
    assert [c.sensor.name for c in comparisons] == ["b", "a", "d"]


def test_no_sensor_counts_as_nearest_on_a_map_without_real_coordinates():
    network = town(replace(MARKED, laid_out=True))
    comparisons = compared(pressures([1, 2, 3, 0]), network, raised("leak", {"w": 1}, NOON + HOUR))
    assert [c.sensor.name for c in comparisons] == ["c", "b", "a"]


def test_one_odd_reading_of_the_day_before_is_not_expected_again():
    times = NOON + 5 * MINUTE * np.arange(-400, 100)
    values = np.where(times == NOON - DAY + HOUR, 90.0, 40.0)[:, None].repeat(4, axis=1)
    first, *_ = compared(Readings(times, values), town())
    assert (first.basis, set(first.expected)) == ("the same hours of earlier days", {40})


def test_a_plot_gives_the_shift_in_words_and_draws_the_difference_unless_a_constant_is_expected():
    readings = Readings(TIMES, daily_cycle(TIMES) - np.outer(TIMES >= NOON, [2, 0, 0, 0]))
    cyclic, level = (plot_readings([LEAK], town(), part)[0] for part in (readings, readings[TIMES > NOON - 2 * HOUR]))
    assert cyclic.finding.startswith("2 cm below expected after the onset")
    assert [list(panel.lines) for panel in cyclic.panels] == [["expected", "measured"], ["zero", "difference"]]
    assert [list(panel.lines) for panel in level.panels] == [["expected", "measured"]]

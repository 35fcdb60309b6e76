"""Meters between districts, pressure loggers, and the figures."""

import numpy as np
import pandas as pd
import pytest

import monitor
from simulators.districts import town
from tests.cli.running import mainsight, printed_events
from tests.districts.town import START, at, told

SENSORS = pd.DataFrame(
    [
        ("works", "flow", "North", "L/s"),
        ("link", "flow", "north > South", "m3/h"),
        ("P", "pressure", "South", "m"),
    ],
    columns=["sensor", "kind", "element", "unit"],
)


def metered(north, south, pressure=40.0):
    return pd.DataFrame({"works": (north + south) / 3.6, "link": south, "P": pressure})


@pytest.fixture(scope="module")
def chain():
    inflows = town(2, 50, seed=8).inflows
    pressure = pd.Series(np.random.default_rng(0).normal(40, 0.1, len(inflows)), inflows.index)
    readings = metered(inflows["D1"], inflows["D2"], pressure)
    return monitor.fit(sensors=SENSORS, history=readings[readings.index < START]), readings[START:]


def stepped(readings, **steps):
    later = readings.index >= at(4)
    return readings.assign(**{name: readings[name] + step * later for name, step in steps.items()})


def test_a_burst_downstream_is_not_blamed_on_the_district_that_it_passes_through(chain):
    model, readings = chain
    flow = 0.3 * readings["link"].mean()
    events = list(model.replay(stepped(readings, works=flow / 3.6, link=flow, P=-0.5)))
    assert told(events) == [("leak.raised", "South")]
    assert events[0].finding.evidence["pressure_change_m"] == pytest.approx(-0.5, abs=0.1)
    assert [(node.id, node.kind) for node in model.assets().nodes] == [("North", "district"), ("South", "district")]


@pytest.mark.parametrize(("cause", "works", "pressure"), [("opening", 0, 0), ("setting_change", 1, 10)])
def test_other_causes_are_no_leak(chain, cause, works, pressure):
    model, readings = chain
    flow = 0.1 * readings["link"].mean()
    events = list(model.replay(stepped(readings, works=works * flow / 3.6, link=flow, P=pressure)))
    assert told(events) == [("disturbance.raised", "South"), ("disturbance.cleared", "South")]
    assert events[0].finding.evidence["cause"] == cause


def steady_week():
    """North: 30 m³/h, and 12 at night. South: 60 and 44, with a night pressure 1.2 times the mean."""
    times = pd.date_range("2025-03-03", periods=8 * 24 + 1, freq="h", tz="UTC", name="time")
    night = pd.Series(np.where(times.hour < 6, 1, -1 / 3), times)
    return metered(30 - 18 * night, 60 - 16 * night, 50 + 10 * night)


def test_the_figures_are_those_worked_out_by_hand():
    uses = pd.DataFrame({"District": ["north"], "properties": [2000], "billed_m3d": ["480"]})
    south, north = monitor.fit(sensors=SENSORS, districts=uses).districts(steady_week()).to_dict("records")
    assert north == pytest.approx(
        {
            "district": "North",
            "day": "2025-03-10",
            "minimum_night_flow_m3h": 12,
            "night_use_m3h": 3.4,
            "leakage_m3h": 8.6,
            "leakage_share": 0.287,
            "inflow_m3d": 720,
            "consumption_m3d": 480,
            "unaccounted_m3d": 720 - 480 - 24 * 8.6,
        },
        abs=0.01,
    )
    # 44 = 1.2 L + 0.2 (60 − L)
    assert (south["leakage_m3h"], south["night_use_m3h"]) == pytest.approx((32, 5.6), abs=0.01)
    assert np.isnan(south["unaccounted_m3d"])


def test_the_estimated_leakage_is_near_the_simulated_one():
    made = town(12, 10, seed=2)
    table = monitor.fit(sensors=made.sensor_table()).districts(made.inflows).set_index("district")
    assert table["leakage_m3h"].is_monotonic_decreasing
    assert ((table["leakage_m3h"] - made.leakage).abs() / made.inflows.mean()).max() < 0.08


@pytest.mark.parametrize(
    ("elements", "uses", "cause"),
    [
        (["North", "North>North", "North"], None, "neither a district nor two"),
        (["North", "North>", "North"], None, "has the kind 'demand'"),
        (["Works>North", "North>South", "South"], None, "no meter brings water to Works"),
        (["North", "North>South", "Suoth"], None, "no meter brings water to Suoth"),
        (["North", "North>South", "North>South"], None, "only a flow lies between"),
        (["South", "North>South", "South"], None, "60 m³/h more leaves North than enters"),
        (None, {"district": ["Nort"], "properties": [1]}, "the closest is 'North'"),
        (None, {"district": ["North", "NORTH"], "properties": [1, 2]}, "has another row too"),
        (None, {"district": ["North"], "properties": ["many"]}, "'many' is not a number"),
        (None, {"district": ["North"], "homes": [5]}, "no value in any of the columns"),
        (None, {"district": ["North"], "billed_m3d": [7200]}, "bills 7200 m³ a day, and gets only 7"),
        (None, {"district": ["North"], "night_use_m3h": [3400]}, "uses 3400 m³/h at night"),
    ],
)
def test_districts_that_do_not_add_up_are_refused(elements, uses, cause, tmp_path):
    sensors = SENSORS.assign(element=elements or SENSORS["element"])
    with pytest.raises(monitor.InputError, match=cause):
        monitor.fit(
            sensors=sensors, districts=uses and pd.DataFrame(uses), history=steady_week()[1:], out=tmp_path / "m"
        )
    assert not (tmp_path / "m").exists()


def test_daily_totals_are_refused():
    with pytest.raises(monitor.InputError, match="every 24 hours"):
        monitor.fit(sensors=SENSORS, history=steady_week()[::24])


def test_from_the_command_line(chain, tmp_path):
    model, readings = chain
    SENSORS.to_csv(tmp_path / "meters.csv", index=False)
    readings[: at(2)].to_csv(tmp_path / "a.csv")
    readings[at(2) :].to_csv(tmp_path / "b.csv")
    fit = mainsight("fit", "--sensors", "meters.csv", "--history", "a.csv", "b.csv", "--out", "m", cwd=tmp_path)
    assert "2 of 2 districts are watched" in fit.stdout
    model.save(tmp_path / "m")
    stepped(readings, works=10).to_csv(tmp_path / "live.csv")
    done = mainsight("replay", "m", "live.csv", "--districts", "table.csv", "--report", "report.html", cwd=tmp_path)
    assert printed_events(done)[0]["source"] == "/water/districts"
    assert list(pd.read_csv(tmp_path / "table.csv")["district"]) == ["North", "South"]

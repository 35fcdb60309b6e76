"""What an operator is told, on a simulated town whose model is up to 10 % wrong."""

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.core.clock import DAY, HOUR, MINUTE
from monitor.core.errors import InputError
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from monitor.water.hydraulics.paths import Paths
from simulators.demo_city import TOWN
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.simulation import Simulation
from tests.water import town
from tests.water.town import LIVE, SENSORS, START

BURST = Fault(FaultKind.LEAK, LIVE + 2 * DAY + 5 * HOUR, "e32", LIVE + 7 * DAY, 8.0)


def anomalies(history, live, **options):
    return town.lives(town.fit(history, **options).replay(live))


def metres(event, pipe):
    network = town.blank().network
    found, true = (network.link_ids.index(name) for name in (event.finding.candidates[0].element, pipe))
    return Paths(network).from_pipe(true)[found]


def assert_is_the_burst(life, within=DAY):
    assert (life[0].label, life[-1].label) == ("leak.raised", "leak.cleared")
    assert BURST.start < life[0].time < BURST.start + within
    assert BURST.end < life[-1].time < BURST.end + 2 * DAY
    assert metres(life[-1], "e32") <= 300
    assert life[-1].finding.measures["flow_m3h"] == pytest.approx(8, rel=0.25)


@pytest.mark.parametrize(("formula", "step"), [("H-W", HOUR), ("D-W", HOUR), ("C-M", HOUR), ("H-W", 5 * MINUTE)])
def test_a_burst_is_raised_located_measured_and_cleared(formula, step):
    (life,) = anomalies(*town.readings(BURST, formula=formula, step=step), formula=formula)
    assert_is_the_burst(life)
    last = life[-1].finding
    assert last.located
    assert abs(last.onset - BURST.start) <= 2 * HOUR
    assert last.measures["volume_m3"] == pytest.approx(8 * (BURST.end - BURST.start) / HOUR, rel=0.25)


def test_a_burst_that_takes_much_of_its_own_pressure_is_measured():
    burst = Fault(FaultKind.LEAK, LIVE + 2 * DAY, "e54", size=45.0)
    history, live = town.readings(burst, days=20)
    before, after = (table.Qin[table.Qpump == 0][-150:].mean() for table in (history, live))
    (life,) = anomalies(history, live)
    assert life[-1].stage != "cleared"
    assert life[-1].finding.measures["flow_m3h"] == pytest.approx(after - before, rel=0.25)


def test_bursts_within_a_block_are_raised_at_once_whatever_the_batches():
    bursts = [Fault(FaultKind.LEAK, LIVE + day * DAY + HOUR, pipe, size=20.0) for day, pipe in ((1, "e32"), (5, "s14"))]
    history, live = town.readings(*bursts, days=6, step=15 * MINUTE)
    live = live.copy()
    live.loc[live.index[30], "P23"] = 1e6
    model = town.fit(history)
    events = list(model.replay(live))
    for life, burst in zip(town.lives(events), bursts, strict=True):
        assert burst.start < life[0].time < burst.start + 2 * HOUR

    detector, again = model.detector(), []
    for batch in Readings.join(read_readings(live, model.site)).batches(37):
        again += detector.update(batch)
        snapshot, detector = detector.snapshot(), model.detector()
        detector.restore(snapshot)
    assert again == events


def test_a_valve_whose_setting_follows_a_schedule_raises_nothing_and_hides_nothing(tmp_path):
    schedule = "LINK valve 12 AT CLOCKTIME 1 AM\nLINK valve 18 AT CLOCKTIME 6 AM\nLINK valve 25 AT CLOCKTIME 11 PM\n"
    (path := tmp_path / "town.inp").write_text(town.text().replace("[CONTROLS]\n", f"[CONTROLS]\n{schedule}"))
    history, live = town.readings(BURST, model=monitor.fit(path, sensors=SENSORS, method="likelihood"))
    model = monitor.fit(path, sensors=SENSORS, history=history[-24:], method="likelihood")
    assert model.report()["sensor_offsets_m"] == {}
    (life,) = town.lives(model.replay(live))
    assert_is_the_burst(life)


def test_a_steady_pressure_that_crosses_its_rounding_step_is_no_fault():
    history, live = (table.copy() for table in town.readings(days=4))
    history["Pgate"], live["Pgate"] = 25.0, np.where(np.arange(len(live)) // 7 % 3 == 1, 25.1, 25.0)
    history.loc[history.index[5], "Pgate"] = 25.1
    sensors = pd.concat([SENSORS, pd.DataFrame([("Pgate", "pressure", "gate", "m")], columns=SENSORS.columns)])
    detector = (model := town.fit(history, sensors=sensors)).detector()
    for batch in Readings.join(read_readings(live, model.site)).batches(12):
        assert not detector.update(batch)
        assert detector.status().statistics["change_log_odds"] < 20


@pytest.mark.parametrize("hour", [23, 32])
def test_readings_faster_than_the_history_give_one_leak_among_pumps_and_tanks(hour):
    now, sensors = START + hour * HOUR, TOWN.sensor_table()
    history = Simulation(monitor.fit(TOWN.network_file(), sensors=sensors), TOWN.past(now)).to_frame()
    model = monitor.fit(TOWN.network_file(), sensors=sensors, history=history)
    burst = Fault(FaultKind.LEAK, now - 2 * DAY, "243", size=150)
    live = Simulation(model, Scenario(now - 4 * DAY, 4 * DAY, 15 * MINUTE, (burst,), roughness=0)).to_frame()
    (life,) = town.lives(model.replay(live))
    assert burst.start < life[0].time < burst.start + 12 * HOUR
    assert life[-1].finding.measures["flow_m3h"] == pytest.approx(150, rel=0.15)


def test_flows_that_reverse_in_the_tanks_mains_are_no_leak():
    now, sensors = START + 144 * HOUR, TOWN.sensor_table()
    history = Simulation(monitor.fit(TOWN.network_file(), sensors=sensors), TOWN.past(now)).to_frame()
    model = monitor.fit(TOWN.network_file(), sensors=sensors, history=history)
    (life,) = town.lives(model.replay(Simulation(model, TOWN.future(now, TOWN.round_seconds)).to_frame()))
    assert life[-1].finding.candidates[0].element == "243"


def test_a_quiet_season_raises_nothing():
    assert anomalies(*town.readings(days=60)) == []


def test_a_burst_is_found_beside_a_growing_leak():
    growing = Fault(FaultKind.LEAK, LIVE + DAY, "s14", size=8.0, growth=15 * DAY)
    burst = Fault(FaultKind.LEAK, LIVE + 20 * DAY, "e41", size=6.0)
    first, second = anomalies(*town.readings(growing, burst, days=26))
    assert first[0].time < growing.start + growing.growth < burst.start < second[0].time
    for life, fault in (first, growing), (second, burst):
        assert metres(life[-1], fault.element) <= 300
        assert life[-1].finding.measures["flow_m3h"] == pytest.approx(fault.size, rel=0.25)


@pytest.mark.parametrize(
    ("kind", "sensor", "size"),
    [(FaultKind.OFFSET, "P23", -0.6), (FaultKind.DRIFT, "P42", -0.6), (FaultKind.OFFSET, "Ltank", 0.4)],
)
def test_a_wrong_sensor_is_named_and_leaks_are_still_found(kind, sensor, size):
    wrong = Fault(kind, LIVE + DAY, sensor, size=size, growth=10 * DAY * (kind == FaultKind.DRIFT))
    burst = Fault(FaultKind.LEAK, LIVE + 14 * DAY, "e32", size=8.0)
    fault, leak = anomalies(*town.readings(wrong, burst, days=18))
    assert (fault[0].label, fault[0].finding.candidates[0].element) == ("sensor_fault.raised", sensor)
    assert fault[-1].finding.evidence["error"] == pytest.approx(size, rel=0.25)
    assert leak[0].label == "leak.raised"
    assert metres(leak[-1], "e32") <= 300


@pytest.mark.parametrize("sensor", ["P23", "P42"])
def test_a_sensor_whose_error_wavers_is_named_and_hides_no_leak(sensor):
    history, live = town.readings(Fault(FaultKind.LEAK, LIVE + 8 * DAY, "e32", size=8.0), days=12)
    days = (live.time - live.time.iloc[0]) / pd.Timedelta(days=1)
    error = (days > 1) * (-2 + 0.2 * np.sin(2 * np.pi * days))
    fault, leak = anomalies(history, live.assign(**{sensor: live[sensor] + error}))
    assert (fault[-1].label, fault[-1].finding.candidates[0].element) == ("sensor_fault.updated", sensor)
    assert leak[0].label == "leak.raised"
    assert metres(leak[-1], "e32") <= 300


def test_a_pipe_that_is_shut_and_opened_is_a_blockage():
    (life,) = anomalies(*town.readings(Fault(FaultKind.SHUT, LIVE + 2 * DAY, "e02", LIVE + 6 * DAY)))
    assert (life[0].label, life[-1].label) == ("blockage.raised", "blockage.cleared")
    assert life[0].finding.candidates[0].element == "e02"


def test_the_fit_names_a_pipe_that_was_shut_all_along():
    history, live = town.readings(Fault(FaultKind.SHUT, START, "e02"), BURST)
    model = town.fit(history)
    report = model.report()
    assert [next(iter(pipes)) for pipes in report["pipes_that_look_shut"]] == ["e02"]
    assert report["pressure_error_m"]["calibrated"] < report["pressure_error_m"]["file_as_given"] / 3
    (life,) = town.lives(model.replay(live))
    assert_is_the_burst(life)


def test_a_leak_throughout_the_history_does_not_hide_the_next():
    (life,) = anomalies(*town.readings(Fault(FaultKind.LEAK, START, "s14", size=6.0), BURST))
    assert_is_the_burst(life)


def test_a_leak_that_began_in_the_history_is_reported_and_raised():
    history, live = town.readings(Fault(FaultKind.LEAK, START + 6 * DAY, "e32", size=8.0), days=3)
    model = town.fit(history)
    assert len(model.report()["leaks_begun_in_history"]) == 1
    (life,) = town.lives(model.replay(live))
    assert abs(life[0].finding.onset - (START + 6 * DAY)) < DAY
    assert life[0].finding.evidence["log_odds"] > 30, "it must not have been learned as a swing of demand"
    assert metres(life[-1], "e32") <= 300


def test_missing_values_a_gap_and_dropouts_change_nothing():
    history, live = town.readings(BURST, missing=0.05)
    live = live.drop(live.index[200:215]).copy()
    live.loc[live.index[[10, 30]], "P23"] = 0.0
    (life,) = anomalies(history, live)
    assert_is_the_burst(life)


def test_pressures_alone_will_do():
    sensors = SENSORS[SENSORS.kind == "pressure"]
    history, live = (table[["time", *sensors.sensor]] for table in town.readings(BURST))
    (life,) = anomalies(history, live, sensors=sensors)
    assert_is_the_burst(life)


def test_sensors_may_share_an_element():
    twins = SENSORS[SENSORS.sensor.isin(["P23", "Qpump", "Ltank"])]
    sensors = pd.concat([SENSORS, twins.assign(sensor=twins.sensor + "b")])
    model = monitor.fit(town.path(), sensors=sensors, method="likelihood")
    (life,) = anomalies(*town.readings(BURST, model=model), sensors=sensors)
    assert_is_the_burst(life)


def test_neither_a_sensor_table_nor_a_history_is_needed():
    model = monitor.fit(town.path(), method="likelihood")
    (life,) = town.lives(model.replay(town.readings(BURST, model=model)[1]))
    assert_is_the_burst(life, within=2 * DAY)  # the twin has had one day to learn from


def test_the_patterns_phase_comes_from_the_history():
    history, live = (table.assign(time=table.time + pd.Timedelta(hours=5)) for table in town.readings(days=5))
    model = town.fit(history)
    assert model.report()["pattern_shift_hours"] == 19
    assert list(model.replay(live)) == []
    assert town.fit(history, timezone="America/Bogota").report()["pattern_shift_hours"] == 0


def test_a_history_in_other_units_is_refused():
    history, _ = town.readings(days=1)
    pressures = list(SENSORS.sensor[SENSORS.kind == "pressure"])
    with pytest.raises(InputError, match=r"P02.*plausible in psi"):
        town.fit(history.assign(**history[pressures] * 1.422))
    with pytest.raises(InputError, match=r"P23: .*plausible in bar"):
        town.fit(history.assign(P23=history.P23 / 10.2))


def test_the_fit_warns_of_a_metric_file_that_names_no_units(tmp_path):
    (path := tmp_path / "town.inp").write_text(town.text().replace("UNITS CMH", ""))
    assert "2540 mm" in monitor.fit(path, method="likelihood").report()["warning"]
    assert "warning" not in town.blank().report()


def test_a_site_with_nothing_to_compare_is_refused():
    with pytest.raises(InputError, match="add a pressure sensor"):
        monitor.fit(town.path(), sensors=SENSORS[SENSORS.kind == "level"])


def test_a_history_of_a_few_rows_gives_a_model():
    history, live = town.readings(days=3)
    model = town.fit(history[-3:])
    assert np.isfinite(model.report()["demand_over_file"])
    assert not [event for event in model.replay(live) if event.finding.located]

"""Recordings that our simulator did not make."""

import json

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from tests.power import rig


def test_time_domain_runs_of_the_39_bus_grid(shared):
    folder = shared / "data/power/ieee39"
    model = monitor.fit(folder / "grid.m", sensors=folder / "sensors-all.csv", history=folder / "history.parquet")
    for run in json.loads((folder / "truth.json").read_text()):
        raised = rig.story(model.replay(folder / run["file"]), "outage")
        named = [sorted(map(int, line.split("-"))) for label, line in raised if label == "outage.raised"]
        assert sorted(named) == sorted(sorted(line["buses"]) for line in run["lines"]), run


@pytest.mark.parametrize(("seed", "history"), [(0, 0), (1, 1800), (2, 900)])
def test_real_fluctuations_raise_no_outage_but_a_real_oscillation_and_a_real_clock_jump_are_found(
    shared, seed, history
):
    table, grid = pd.read_csv(shared / "data/power/isone/case3_angles_deg.csv", index_col="time"), rig.grid()
    table = table.loc[:, ~table.columns.str.split(":").str[1].duplicated()]
    buses = np.random.default_rng(seed).choice(39, 12, replace=False)
    angles = (table - table.iloc[0]).to_numpy() + np.degrees(np.angle(grid.voltage[buses]))
    readings = Readings(np.rint(table.index.to_numpy() * SECOND).astype(np.int64), (angles + 180) % 360 - 180)
    names = tuple(grid.buses[bus] for bus in buses)
    events = rig.run(rig.fitted(grid, names, readings[:history]), readings[history:])
    assert rig.story(events, "outage") == []
    (swinging, _) = (event for event in events if event.finding.evidence.get("cause") == "oscillation")
    assert swinging.finding.measures["oscillation_hz"] == pytest.approx(1.13, abs=0.03)
    assert next(iter(swinging.finding.evidence["swinging_deg"])) == names[1]
    jumps = [event for event in events if event.finding.evidence.get("fault") == "clock_jump"]
    assert rig.story(jumps[:1]) == [("sensor_fault.raised", names[11])]
    assert jumps[0].time / SECOND == pytest.approx(146.7, abs=0.5)

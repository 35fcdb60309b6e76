import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.water.zones import metered_zones

# R feeds A1-A2, which passes water on to B1. The tie between them is shut, and C1 has a tank.
NETWORK = """[JUNCTIONS]\nA1 0 10\nA2 0 10\nB1 0 5\nC1 0 5\n[RESERVOIRS]\nR 50\n[TANKS]\nT 45 4 0 8 20 0\n[PIPES]
inlet R A1 100 300 120\na A1 A2 100 200 120\non B1 A2 100 200 120\ntie A1 B1 100 200 120 0 Closed
hill A2 C1 100 100 120\nriser C1 T 100 200 120\n[OPTIONS]\nUNITS CMH\n[END]"""


def test_a_modelled_network_has_figures_for_its_metered_zones(tmp_path):
    (path := tmp_path / "town.inp").write_text(NETWORK)
    rows = [(f"Q_{link}", "flow", link, "m3/h") for link in ("inlet", "on", "hill")] + [("P", "pressure", "A2", "m")]
    model = monitor.fit(path, sensors=pd.DataFrame(rows, columns=["sensor", "kind", "element", "unit"]))
    times = pd.date_range("2025-03-03", periods=26, freq="h", name="time")
    use = np.where(times.hour < 6, 0.4, 1.2)
    readings = pd.DataFrame({"Q_inlet": 25 * use + 7, "Q_on": -5 * use, "Q_hill": 7.0, "P": 50.0}, times)
    table = model.districts(readings).set_index("district")
    assert table["minimum_night_flow_m3h"].to_dict() == pytest.approx({"A1 (Q_inlet, Q_on, Q_hill)": 8, "B1 (Q_on)": 2})
    assert table["inflow_m3d"].tolist() == pytest.approx([480, 120])


def test_a_zone_with_an_inflow_a_second_meter_and_a_meter_inside_a_zone_are_left_out(tmp_path):
    text = NETWORK.replace("B1 0 5", "B1 0 5\nB2 0 -1").replace(
        "\nhill", "\nwell B2 B1 9 99 120\nloop A1 A2 9 99 120\nhill"
    )
    (path := tmp_path / "town.inp").write_text(text)
    links = ("loop", "inlet", "on", "hill", "inlet")
    rows = [(f"Q{number}", "flow", link, "m3/h") for number, link in enumerate(links)]
    model = monitor.fit(path, sensors=pd.DataFrame(rows, columns=["sensor", "kind", "element", "unit"]))
    assert [district.name for district in metered_zones(model.network, model.site).districts] == ["A1 (Q1, Q2, Q3)"]

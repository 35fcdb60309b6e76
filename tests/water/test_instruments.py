"""What the twin assumes of a network and its sensors before any reading, and the file's own run."""

import itertools

import numpy as np
import pytest

import monitor
from monitor.core.errors import InputError
from monitor.water.hydraulics.engine import Engine, SolverError
from monitor.water.twin.instruments import MOST_PATCHES, Instruments
from monitor.water.twin.nominal import nominal_run
from tests.water import town
from tests.water.test_hydraulics import PIPED, PUMPED
from tests.water.test_twin import small

WELL = PIPED + "[JUNCTIONS]\nwell 0 -15\n[PIPES]\nw well a 100 200 120\n"


def test_of_too_many_pressure_sensors_far_flung_ones_are_compared():
    whole = town.instruments()
    few = Instruments(whole.hydraulics, whole.site, most_pressures=3)
    assert [few.network.node_ids[node] for node in few.head_nodes] == ["n02", "n50", "low"]


@pytest.mark.parametrize(("text", "demand"), [(WELL, 20), (PIPED.replace("b 0 20", "b 0 0"), 1)])
def test_the_usual_demand_leaves_out_inflows_and_is_never_zero(text, demand, tmp_path):
    assert small(tmp_path, text, pressures=["b"]).usual_demand == pytest.approx(demand)


def test_a_well_is_a_source_without_demand(tmp_path):
    (tmp_path / "well.inp").write_text(WELL)
    (well,) = [node for node in monitor.fit(tmp_path / "well.inp").assets().nodes if node.id == "well"]
    assert (well.source, well.demand) == (True, 0)


def test_a_well_is_no_part_of_a_patchs_demand(tmp_path):
    text = PIPED.replace("b 0 20", "b 0 -20") + "[TANKS]\nt 10 2 0 4 8 0\n[PIPES]\nriser b t 100 100 120\n"
    assert small(tmp_path, text, pressures=["b"]).patch_demands.sum() == 0


def test_links_are_shown_as_pipes_pumps_and_valves():
    kinds = {link.id: link.kind for link in town.blank().assets().links}
    assert [kinds[name] for name in ("main", "pump", "valve")] == ["pipe", "pump", "valve"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_node_without_pipes_leaks_at_its_own_height(tmp_path):
    instruments = small(tmp_path, PUMPED.replace("b 0 20", "b 4 20"), pressures=["b"])
    assert instruments.leak_elevations.tolist() == pytest.approx([2, 2, 30])


def test_a_small_pump_on_a_wide_main_counts_as_running(tmp_path):
    instruments = small(tmp_path, PUMPED.replace("100 200", "100 2000"), flows=["pump"])
    assert instruments.running_flows.tolist() == pytest.approx([0.01 * 20])


def test_a_pressure_may_hold_still_behind_a_valve_even_in_a_file_without_patterns(tmp_path):
    (tmp_path / "flat.inp").write_text(
        PIPED + "[JUNCTIONS]\nc 0 5\n[VALVES]\nv b c 200 PRV 12\n",
    )
    sensors = town.SENSORS[:2].assign(element=["b", "c"])
    assert monitor.fit(tmp_path / "flat.inp", sensors=sensors).parameters.twin.steady.tolist() == [False, True]


def test_a_file_that_runs_dry_is_told_of_with_the_hour(tmp_path):
    text = "[JUNCTIONS]\nb 0 20\n[TANKS]\nt 20 1 0 4 8 0\n[PIPES]\np t b 100 200 120\n[OPTIONS]\nUNITS CMH\n"
    trouble = nominal_run(small(tmp_path, text, pressures=["b"])).trouble
    assert "after 3 h: it runs dry" in trouble, "50 m³ last two hours and a half"


def test_a_run_that_epanet_gives_up_is_used_as_far_as_it_went(monkeypatch, tmp_path):
    instruments, solve, calls = small(tmp_path, PIPED, flows=["p"]), Engine.solve, itertools.count()

    def five_times(engine):
        if next(calls) >= 5:
            raise SolverError("ill-conditioned")
        return solve(engine)

    monkeypatch.setattr(Engine, "solve", five_times)
    run = nominal_run(instruments)
    np.testing.assert_allclose(run.slots.values, np.full((5, 1), 20), rtol=1e-4)
    assert "after 5 h (ill-conditioned)" in run.trouble
    with pytest.raises(InputError, match=r"can't solve the network of town \(ill-conditioned"):
        nominal_run(instruments)


def test_a_long_street_is_cut_into_a_bounded_number_of_patches(tmp_path):
    pairs = itertools.pairwise(["b", *range(99)])
    houses = "".join(f"[JUNCTIONS]\n{node} 0 1\n[PIPES]\ns{node} {last} {node} 9 200 120\n" for last, node in pairs)
    patches, _ = small(tmp_path, PIPED + houses, pressures=["b"]).patches
    assert (patches.shape[0], patches.sum()) == (MOST_PATCHES, 100)

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.learning_paper import four_junctions
from benchmarks.learning_placement import Trial, compare
from monitor.core.errors import InputError
from monitor.water.hydraulics.engine import Engine, SolverError
from monitor.water.hydraulics.network import read_network
from monitor.water.placement import place, placing
from monitor.water.placement.search import Search
from tests.learning.helpers import library_network, site_of
from tests.water.test_hydraulics import PIPED


def smallest(placement, column="smallest_leak_m3h"):
    return np.array([np.inf if row[column] is None else row[column] for row in placement.coverage])


def test_it_locates_more_simulated_leaks_than_even_and_random_layouts():
    scores = compare(Trial(library_network("Net3"), copies=1), count=6, layouts=5)
    located = {way: score[:, 1].mean() for way, score in scores.items()}
    assert located["ours"] > 1.1 * max(located["even"], located["random"])


def test_existing_sensors_are_kept_and_no_pipe_is_seen_worse():
    network = library_network("Net3")
    alone = place(network, (), 3)
    existing = (*alone.added, *site_of(flows=["60"], levels=["1"], demands=["101"]).sensors)
    more = place(network, existing, 4)
    assert len({sensor.element for sensor in alone.added + more.added}) == 7
    assert [row["element"] for row in more.coverage] == [network.link_ids[pipe] for pipe in network.pipes]
    assert (smallest(more) <= smallest(more, "smallest_leak_before_m3h")).all()
    assert more.summary["median_smallest_leak_m3h"] < alone.summary["median_smallest_leak_m3h"]
    assert {sensor.unit for sensor in more.added} == {"psi"}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_no_sensor_sees_nothing_and_a_count_of_zero_rates_those_that_exist():
    network = library_network("Net1")
    assert place(network, (), 0).summary["median_smallest_leak_m3h"] is None
    assert np.isinf(smallest(place(network, (), 0))).all()
    rated = place(network, site_of(pressures=["32"], levels=["2"]).sensors, 0)
    assert rated.added == ()
    assert np.array_equal(smallest(rated), smallest(rated, "smallest_leak_before_m3h"))
    assert np.isfinite(smallest(rated)).all()


def test_every_junction_can_get_a_sensor_under_a_name_of_its_own_but_no_more():
    existing = (replace(site_of(pressures="1").sensors[0], name="P_2"),)
    added = place(four_junctions(), existing, 3).added
    assert sorted(sensor.name for sensor in added) == ["P_2_new", "P_3", "P_4"]
    with pytest.raises(InputError, match="only 3 junctions"):
        place(four_junctions(), existing, 4)


def test_a_count_beyond_the_limit_and_a_network_that_cannot_be_solved_are_refused(monkeypatch):
    def fail(engine):
        raise SolverError("ill-conditioned")

    monkeypatch.setattr(Engine, "solve", fail)
    with pytest.raises(InputError, match="ill-conditioned"):
        place(four_junctions(), site_of(pressures="1").sensors, 0)
    monkeypatch.setattr(placing, "MOST_SENSORS", 2)
    with pytest.raises(InputError, match="at most 2 sensors"):
        place(four_junctions(), (), 3)


def test_more_sensors_are_placed_than_the_sample_of_sites_holds(monkeypatch):
    monkeypatch.setattr(placing, "MOST_SITES", 2)
    assert len({sensor.element for sensor in place(four_junctions(), (), 3).added}) == 3


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_sensors_that_set_only_the_boundary_see_nothing():
    assert np.isinf(smallest(place(library_network("Net1"), site_of(demands=["22"]).sensors, 0))).all()


def test_a_level_sensor_adds_to_what_a_pressure_beside_it_shows():
    network = library_network("Net1")
    alone, both = (place(network, site_of(pressures=["12"], levels=levels).sensors, 0) for levels in ((), ["2"]))
    assert np.median(smallest(alone)) > 30 * np.median(smallest(both))


def test_leaks_that_move_a_sensor_in_opposite_ways_are_told_apart():
    signatures = np.array([[[20.0, 20.0], [20.0, -20.0]]])
    alike, opposite = Search(signatures, np.eye(2)[None], ~np.eye(2, dtype=bool)).costs(np.arange(2))
    assert opposite < alike - 3


@pytest.mark.parametrize("demands", ["a 0 0\nb 0 0", "a 0 -200\nb 0 200"])
def test_a_meter_sees_leaks_in_a_network_without_net_demand(demands, tmp_path):
    (tmp_path / "line.inp").write_text(PIPED.replace("a 0 0\nb 0 20", demands))
    assert np.isfinite(smallest(place(read_network(tmp_path / "line.inp"), site_of(flows=["q"]).sensors, 0))[1])


def test_rating_the_sensors_that_exist_looks_at_no_other_site(monkeypatch):
    counts, views = [], placing.views
    monkeypatch.setattr(placing, "views", lambda *given: counts.append(len(given[2])) or views(*given))
    place(four_junctions(), site_of(pressures="1").sensors, 0)
    assert set(counts) == {1}

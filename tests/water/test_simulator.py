from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND, from_rfc3339
from monitor.core.errors import InputError
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.water import WaterPlant
from tests.learning.helpers import library_network, site_of

MONDAY = from_rfc3339("2025-04-07T00:00:00Z")
SITE = site_of(pressures=["123", "203"], flows=["111", "335"], levels=["1"], demands=["101"])


def play(faults=(), days=4, step=HOUR, site=SITE, network="Net3", pieces=1, start=MONDAY, **options):
    scenario = Scenario(start, days * DAY, step, **{"roughness": 0} | options)
    times = np.arange(start, start + scenario.duration, step).astype(np.int64)
    plant = WaterPlant(library_network(network), site, scenario)
    stretches = list(plant.run(iter(np.array_split(times, pieces)), faults, np.random.default_rng(0)))
    values = np.vstack([stretch.readings.values for stretch in stretches])
    sizes = {pipe: np.concatenate([stretch.sizes[pipe] for stretch in stretches]) for pipe in stretches[0].sizes}
    return dict(zip(site.names(), values.T, strict=True)), sizes


def test_readings_follow_from_the_seed_however_the_times_are_cut():
    whole, cut, other = (play(**options)[0]["pressure_123"] for options in ({}, {"pieces": 7}, {"seed": 1}))
    assert np.array_equal(whole, cut)
    assert not np.allclose(whole, other)


def test_a_burst_follows_the_pressure_and_stops_at_its_repair():
    site = site_of(pressures=["157", "159"])
    values, sizes = play([Fault(FaultKind.LEAK, MONDAY + DAY, "173", MONDAY + 3 * DAY, 50.0)], site=site)
    flow = sizes["173"]
    assert not flow[:24].any()
    assert not flow[72:].any()
    assert flow[24:72].mean() == pytest.approx(50, rel=0.05)
    assert np.corrcoef(flow[24:72] ** 2, values["pressure_159"][24:72])[0, 1] > 0.99


def test_a_growing_leak_reaches_its_size_at_the_end_of_its_growth():
    flow = play([Fault(FaultKind.LEAK, MONDAY, "173", size=40.0, growth=2 * DAY)])[1]["173"]
    assert flow[[12, 24, 48, 90]] == pytest.approx([10, 20, 40, 40], rel=0.08)


def test_a_shut_pipe_carries_nothing_until_it_is_opened():
    flow = play([Fault(FaultKind.SHUT, MONDAY + DAY, "111", MONDAY + 2 * DAY)])[0]["flow_111"]
    assert not flow[24:48].any()
    assert flow[:24].all()
    assert flow[48:].all()


def test_the_files_controls_cycle_the_pump():
    values, _ = play(site=site_of(flows=["9"], levels=["2"]), network="Net1", days=6, step=15 * MINUTE)
    assert np.count_nonzero(np.diff(values["flow_9"] > 0)) >= 6
    assert 110 * 0.3048 - 0.01 < values["level_2"].min() < values["level_2"].max() < 140 * 0.3048 + 0.01


@pytest.mark.parametrize(("zone", "hours_ahead"), [("UTC", 0), ("Asia/Tokyo", 9), ("America/New_York", -4)])
def test_patterns_start_at_midnight_in_the_sites_zone(zone, hours_ahead):
    network = library_network("Net3")
    demand = play(site=site_of(demands=["203"], timezone=zone), model_error=0, days=14)[0]["demand_203"]
    hours = np.arange(len(demand)) + hours_ahead
    expected = network.multipliers(hours * 3600) @ network.base_demands[:, network.node_ids.index("203")]
    total = play(site=site_of(demands=["123"], timezone=zone), model_error=0, days=2)[0]["demand_123"]
    pattern = network.multipliers(hours[:48] * 3600) @ network.base_demands[:, network.node_ids.index("123")]
    assert demand.mean() == pytest.approx(expected.mean(), rel=0.1)
    assert np.array_equal(total > 1e-6, pattern > 0)


def test_summer_demand_exceeds_winter_demand():
    july, january = (
        play(start=from_rfc3339(f"2025-{month}-10T00:00:00Z"))[0]["demand_101"].mean() for month in ("07", "01")
    )
    assert july / january == pytest.approx(1.1 / 0.9, rel=0.02)


def test_any_step_works():
    assert len(play(days=1 / 8640, step=SECOND / 4)[0]["level_1"]) == 40
    hourly, daily = (play(step=step)[0]["level_1"] for step in (HOUR, DAY))
    assert daily == pytest.approx(hourly[::24])


def test_chosen_faults_are_plausible_and_on_different_pipes():
    network = library_network("Net3")
    plant, random, chosen = WaterPlant(network, SITE, Scenario(MONDAY, DAY, HOUR)), np.random.default_rng(0), []
    for kind in [FaultKind.LEAK] * 20 + [FaultKind.SHUT] * 3:
        chosen.append(plant.complete(Fault(kind, MONDAY), chosen, random))
    assert len({fault.element for fault in chosen}) == 23
    assert all(0 < fault.size <= 0.125 * network.mean_demands().sum() for fault in chosen[:20])
    values, _ = play(chosen[20:], site=site_of(pressures=network.node_ids), days=1)
    assert min(series.min() for series in values.values()) > -5
    with pytest.raises(InputError, match="positive size"):
        plant.complete(replace(chosen[0], size=-1.0), [], random)

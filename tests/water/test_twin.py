from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.water.hydraulics.network import read_network
from monitor.water.hydraulics.solver import Boundary, Hydraulics
from monitor.water.twin import comparison
from monitor.water.twin.balance import Balance
from monitor.water.twin.cache import LinearisationCache, OperatingPoints
from monitor.water.twin.comparison import Recent, Twin
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import Amendment, Baseline, Linearisation
from monitor.water.twin.missing import Gaps, fit_slots
from monitor.water.twin.noise import PRESSURE_M, first_loadings, first_variances
from monitor.water.twin.operating_point import PointFit
from monitor.water.twin.profile import HOURS, DemandProfile
from monitor.water.twin.slots import Slots
from tests.learning.helpers import library_network, site_of
from tests.water import town
from tests.water.test_hydraulics import PIPED, PUMPED, REDUCED

INPUTS = np.array([1.0, 60.0, 77.0])  # the pattern's multiplier, and the heads of the lake and the tank
PUMPING = np.array([True, False, False])
IDLE = np.zeros(3, bool)


def baseline(instruments):
    nodes, links = len(instruments.network.node_ids), len(instruments.network.link_ids)
    entries, offsets = np.ones(len(instruments.entry_nodes)), np.zeros(len(instruments.gauge_sensors))
    variances = first_variances(instruments, 3_600_000_000, np.zeros(len(instruments.network.link_ids)))
    return Baseline(
        np.zeros(links),
        [],
        entries,
        np.zeros(nodes),
        np.full(nodes, 45.0),
        offsets,
        variances,
        loadings=first_loadings(instruments)[:, :2],
    )


def small(folder, text, **sensors):
    (folder / "small.inp").write_text(text)
    return Instruments(Hydraulics(read_network(folder / "small.inp")), site_of(**sensors))


def solved(instruments, base, inputs=INPUTS, mode=PUMPING):
    instruments.hydraulics.adjust(base.link_errors, base.switched)
    return Linearisation(instruments, base, inputs, mode)


@pytest.mark.parametrize("formula", town.ROUGHNESS)
def test_sensitivities_match_epanets_own_differences(formula):
    instruments, random = town.instruments(formula), np.random.default_rng(0)
    base = baseline(instruments)
    linear = solved(instruments, base)
    losses = 0.02 * random.random(len(base.losses)) * (np.arange(len(base.losses)) < instruments.network.junctions)
    errors = 0.01 * random.standard_normal(len(base.link_errors))
    for changed, expected in (
        (solved(instruments, replace(base, losses=losses)), linear.to_demand @ losses),
        (solved(instruments, replace(base, link_errors=errors)), linear.to_error() @ errors),
        (solved(instruments, base, INPUTS + np.array([0, 0, 0.05])), 0.05 * linear.outputs_per_input[2]),
    ):
        np.testing.assert_allclose(changed.outputs - linear.outputs, expected, rtol=0.06, atol=3e-4)


def test_the_second_order_step_is_far_closer_than_the_first():
    instruments = town.instruments()
    base = baseline(instruments)
    nothing = Amendment.none(instruments)
    inputs, errors = INPUTS * [1.3, 1, 1], 0.1 * np.random.default_rng(0).standard_normal(len(base.link_errors))
    errors[instruments.devices] = 0
    exact = solved(instruments, replace(base, link_errors=errors), inputs).outputs
    linear, amendment = solved(instruments, base), replace(nothing, link_errors=errors)
    first, second = (
        linear.estimate(inputs[None], amendment),
        linear.predict(inputs[None], np.zeros((1, 2)), amendment)[0],
    )
    assert np.linalg.norm(second - exact) < np.linalg.norm(first - exact) / 10


def test_a_solution_does_not_depend_on_those_before():
    instruments = town.instruments()
    base = baseline(instruments)
    first = solved(instruments, base).outputs
    solved(
        instruments, replace(base, switched=[3], link_errors=base.link_errors + 0.1), INPUTS * [2, 1, 1.01], ~PUMPING
    )
    assert np.array_equal(solved(instruments, base).outputs, first)


def test_a_full_tank_takes_no_water():
    instruments = town.instruments()
    pump = instruments.network.link_ids.index("pump")
    full = solved(instruments, baseline(instruments), np.array([1.0, 60, 79]), np.array([True, False, True]))
    assert full.solution.flows[pump] == 0 < solved(instruments, baseline(instruments)).solution.flows[pump]


def test_a_full_tank_on_one_pipe_is_shut_off_at_any_demand():
    instruments = Instruments(Hydraulics(library_network("Net1")), site_of(pressures=["22"], levels=["2"]))
    base, riser = baseline(instruments), instruments.network.link_ids.index("110")
    for demand in 0.5, 3.0:
        inputs = np.r_[demand, instruments.bottoms + instruments.highest]
        assert solved(instruments, base, inputs, np.array([True, False, True])).solution.flows[riser] == 0
        assert solved(instruments, base, inputs, np.array([True, False, False])).solution.flows[riser] != 0


def test_pumps_in_series_behind_check_valves_are_solved(shared):
    network = read_network(shared / "data/water/networks/MICROPOLIS_v1.inp")
    hydraulics = Hydraulics(network)
    running = np.array([network.link_ids[link] not in ("HSP#2", "HSP#3") for link in hydraulics.switches])
    heads = network.elevations[network.junctions :] + [store.initial for store in hydraulics.stores]
    for demands in network.multipliers(np.arange(0, 24, 4) * 3600) @ network.base_demands:
        boundary = Boundary(demands, heads, running, np.zeros(3, np.int64), hydraulics.switches[running])
        assert hydraulics.solve(boundary).flows[boundary.delivering].min() > 1


def test_only_a_bridge_has_no_way_round():
    instruments = town.instruments()
    links = np.array([instruments.network.link_ids.index(name) for name in ("up", "e22")])
    bridge, looped = solved(instruments, baseline(instruments)).laplacian.bypass_shares(links)
    assert abs(bridge) < 1e-6
    assert 0.05 < looped < 1


@pytest.mark.parametrize("sealed", [False, True])
def test_many_full_tanks_are_tried_together(sealed, tmp_path):
    tanks = [f"t{number}" for number in range(10)]
    text = PIPED + "[TANKS]\n" + "".join(f"{tank} 20 4 0 4 8 0\n" for tank in tanks)
    text += "[PIPES]\n" + "".join(f"r{t} b {t} 100 100 120\n" for t in tanks)
    instruments = small(tmp_path, text, pressures=["b"], flows=["p"], levels=tanks)
    base, mode = baseline(instruments), np.r_[False, np.full(10, sealed)]
    pressure, flow = solved(instruments, base, np.r_[1, 30, np.full(10, 24)], mode).outputs[:2]
    # The second slot fits no mode at all.
    values = np.array([[pressure, flow, *[4] * 10], [pressure - 9, flow, *[4] * 10]])
    cache, times = LinearisationCache(instruments, base, OperatingPoints()), town.START + np.array([0, DAY])
    twin = Twin(cache, DemandProfile(0, np.ones(HOURS), np.zeros(2)), np.zeros((1, 11), bool), 0.5)
    recent = Recent.starting(instruments, np.zeros(11, bool))
    residuals, _ = twin.compare(Slots(times, values, times), Amendment.none(instruments), recent)
    assert np.array_equal(cache.linearisations[residuals.linearisations[0]].mode, mode)
    assert len({linear.mode.tobytes() for linear in cache.linearisations}) == 2


class Bench:
    """The town's twin, and readings that its own model gives."""

    def __init__(self, instruments=None, inputs=INPUTS, mode=PUMPING):
        self.instruments = instruments = instruments or town.instruments()
        self.base, self.amendment = baseline(instruments), Amendment.none(instruments)
        outputs, elevations = solved(instruments, self.base, inputs, mode).outputs, instruments.network.elevations
        self.values = np.r_[outputs[:12] - elevations[instruments.head_nodes], outputs[12:14], inputs[2] - 75]
        self.cache = LinearisationCache(instruments, self.base, OperatingPoints())

    def compare(self, last_mode=PUMPING, **changed):
        values, times = self.values.copy(), np.array([town.START + 14 * HOUR])  # when the multiplier is 1
        for name, value in changed.items():
            values[town.SENSORS.sensor.tolist().index(name)] = value
        twin = Twin(self.cache, DemandProfile(0, np.ones(HOURS), np.zeros(2)), PUMPING[None], 0.5)
        recent = Recent.starting(self.instruments, last_mode)
        return twin.compare(Slots(times, values[None], times), self.amendment, recent)


def test_a_pipe_without_pressure_says_nothing():
    residuals, _ = Bench().compare(P23=0.0)
    assert residuals.missing[0, :14].nonzero()[0].tolist() == [4]


@pytest.mark.parametrize("level", [5000.0, -5000.0])
def test_a_level_far_outside_the_tank_is_not_given_to_epanet(level):
    assert 75 - 4 <= Bench().compare(Ltank=level)[1].heads[1] <= 75 + 2 * 4


@pytest.mark.parametrize("broken", [{"P54": 1.0}, {"Qin": 1e5}, {"Qin": -1e5}, {"Qin": 300.0}])
def test_one_absurd_value_hardly_moves_the_fitted_demand(broken):
    residuals, _ = Bench().compare(**broken)
    assert 0.5 < residuals.scales[0] < 2
    assert np.abs(residuals.amounts).max() <= 4.001


def test_a_mode_that_cuts_customers_off_is_refused_and_soon_no_longer_tried(monkeypatch):
    bench, solves, solve = Bench(), [], Hydraulics.solve
    monkeypatch.setattr(Hydraulics, "solve", lambda *arguments: solves.append(1) or solve(*arguments))
    empty, idle = np.array([[1.0, 60.0, 75.0]]), np.array([[False, False, True]])
    assert [bench.cache.find(empty, idle)[0] for _ in range(20)] == [-1] * 20
    assert len(solves) <= 5


def test_a_full_cache_keeps_its_busiest_linearisations():
    cache = Bench().cache
    for multiplier in 0.05, 1.0, 1.0, 0.4, 2.0:
        cache.find(INPUTS[None] * [multiplier, 1, 1], PUMPING[None])
    cache.find(INPUTS[None], np.zeros((1, 3), bool))
    cache.capacity = 2
    cache.thin()
    assert [linear.inputs[0] for linear in cache.linearisations] == [1.0]


def test_a_tanks_balance_counts_only_where_the_levels_can_give_it():
    balance, times = Balance(town.instruments(), 0.5), HOUR * np.array([1, 2, 3, 9])
    levels = np.array([[np.nan, level] for level in (2.1, 2.2, 4.0, 2.0)])
    fillings = balance.fillings(times, levels, 0, np.array([2 * 16 * np.pi]))
    modes = np.array([[1, 0, 0], [1, 0, 0], [0, 0, 0], [0, 0, 1], [0, 0, 0]], bool)
    inflows, _, errors = balance.inflows(fillings, modes, np.array([[5.0], [5.0], [-8.0], [0.0], [-8.0]]))
    assert inflows[0, 0] == pytest.approx(0.1 * 16 * np.pi)
    assert errors[0, 0] == 0 < errors[1, 0], "the pump stopped at some time in the second hour"
    assert np.isnan(inflows[2:]).all(), "the tank is full, and then six hours pass"
    assert balance.misfits(np.array([[500.0]]), np.array([[-500.0]])) < 99, "one tank alone can't refute a mode"


def test_the_main_between_two_tanks_at_nearly_one_level_is_followed_as_it_reverses(tmp_path):
    text = town.text() + "[TANKS]\nspare 75 2 0 4 8 0\n[PIPES]\nlink tank spare 2000 500 110\n"
    instruments, mode = town.variant(tmp_path, text), np.r_[PUMPING, False]
    base, nothing = baseline(instruments), Amendment.none(instruments)
    cache = LinearisationCache(instruments, base, OperatingPoints())
    for spare in 77.5, 76.5, 77.25, 76.7:
        inputs = np.r_[INPUTS, spare]
        number = cache.find(inputs[None], mode[None])[0]
        predicted = cache.linearisations[number].predict(inputs[None], np.zeros((1, 2)), nothing)[0]
        assert predicted[0, -1] == pytest.approx(solved(instruments, base, inputs, mode).outputs[-1], rel=0.1)


def test_a_pump_that_is_seen_to_deliver_has_no_solution_in_which_it_stands_still():
    assert Bench().cache.find(np.array([[1.0, 60.0, 200.0]]), PUMPING[None])[0] == -1


def test_a_slot_is_left_out_where_the_model_gives_absurd_heads():
    bench = Bench()
    bench.amendment.link_errors[bench.instruments.network.link_ids.index("up")] = 12
    assert not len(bench.compare()[0])


def test_a_small_pump_without_a_meter_is_seen_to_stop(tmp_path):
    bench = Bench(town.variant(tmp_path, town.text().replace("lift 18 22", "lift 4 22")), mode=IDLE)
    assert not bench.compare(Qpump=np.nan)[1].mode[0]


def test_a_tank_is_not_taken_for_empty_while_a_sensor_below_it_has_pressure(tmp_path):
    instruments = town.variant(tmp_path, town.text().replace("hill 50 8", "hill 50 1"))
    bench = Bench(instruments, np.array([1.0, 60.0, 75.01]), IDLE)
    assert not bench.compare(IDLE, Qpump=np.nan)[1].mode[2]


def test_demand_is_not_moved_along_a_slope_that_makes_the_fit_worse():
    bench = Bench(inputs=INPUTS * [0.2, 1, 1])
    bench.base.loadings[:] *= 20
    residuals, _ = bench.compare(Plow=bench.values[11] + 1)
    assert np.linalg.norm(residuals.white) < 1.1 / PRESSURE_M, "no more than the 1 m by which the sensor is off"


@pytest.mark.parametrize("inflow", [10.0, 15.0])
def test_a_night_with_hardly_any_demand_is_fitted_with_little_and_never_less_than_none(inflow):
    residuals, _ = Bench(inputs=INPUTS * [0.01, 1, 1]).compare(Qin=inflow)  # less than the pump takes
    assert 0 < residuals.scales[0] < 0.1


def test_missing_values_are_marked_and_leave_the_rest_usable():
    residuals, _ = Bench().compare(Qin=np.nan)
    assert np.array_equal(residuals.missing[0], np.isin(range(17), [12, 14])), "one level gives no inflow either"
    assert residuals.flows[0, 0] == 0
    assert np.abs(residuals.white).max() < 0.01
    assert np.abs(residuals.amounts).max() < 0.01


def test_a_level_that_is_not_measured_is_fitted_to_the_pressures():
    _, recent = Bench(inputs=np.array([1.0, 60.0, 78.5])).compare(Ltank=np.nan)
    assert recent.heads[1] == pytest.approx(78.5, abs=0.002)


def test_a_broken_sensor_does_not_take_an_unmeasured_level_far_from_its_tank():
    assert Bench(mode=IDLE).compare(IDLE, Ltank=np.nan, Phill=900.0)[1].heads[1] <= 75 + 4 + 20


def test_a_reservoir_follows_its_pattern(tmp_path):
    instruments = town.variant(tmp_path, town.text().replace("lake 60", "lake 60 tide") + "[PATTERNS]\ntide 1 1.05\n")
    cache = LinearisationCache(instruments, baseline(instruments), OperatingPoints())
    twin = Twin(cache, DemandProfile(0, np.ones(HOURS), np.zeros(2)), PUMPING[None], 0.5)
    slots = Slots(times := np.array([town.START + HOUR]), Bench().values[None], times)
    _, recent = twin.compare(slots, Amendment.none(instruments), Recent.starting(instruments, PUMPING))
    assert recent.heads[0] == pytest.approx(63)


def test_a_slot_that_fits_at_once_is_not_fitted_again_and_no_other_mode_is_sought(monkeypatch):
    bench, lookups, offered = Bench(), [], []
    find, alternatives = bench.cache.find, PointFit._alternatives
    monkeypatch.setattr(bench.cache, "find", lambda inputs, *rest: lookups.append(len(inputs)) or find(inputs, *rest))
    monkeypatch.setattr(PointFit, "_alternatives", lambda *a: (offered.append(1) or m for m in alternatives(*a)))
    bench.compare(Qpump=np.nan)
    assert lookups == [1, 1], "a rough one and an exact one"
    assert len(offered) <= 1
    bench.compare(Qpump=np.nan, P23=10.0)
    assert len(offered) > 2
    assert 0 not in lookups, "a mode that has been tried is skipped"


@pytest.mark.parametrize(("limit", "value"), [("CACHE_BYTES", 1), ("MOST_LINEARISATIONS", 8)])
@pytest.mark.parametrize("chunk", [168, 1])
def test_a_history_is_compared_whole_in_a_small_cache(limit, value, chunk, monkeypatch):
    monkeypatch.setattr(f"monitor.water.twin.cache.{limit}", value)
    monkeypatch.setattr(comparison, "CHUNK", chunk)
    bench, times = Bench(), town.START + HOUR * np.arange(16)
    for multiplier in np.geomspace(0.05, 3, 9):
        bench.cache.points.add(INPUTS * [multiplier, 1, 1], IDLE)
    cache = LinearisationCache(bench.instruments, bench.base, bench.cache.points)
    twin = Twin(cache, DemandProfile(0, np.ones(HOURS), np.zeros(2)), PUMPING[None], 0.5)
    slots, recent = Slots(times, np.tile(bench.values, (16, 1)), times), Recent.starting(bench.instruments, PUMPING)
    pieces = list(twin.compare_all(slots, bench.amendment, recent))
    assert np.array_equal(np.concatenate([piece.times for piece in pieces]), times)
    assert len(pieces[0]) == min(chunk, 4), "the full cache is thinned after the first chunk"
    assert len(cache.linearisations) <= 8


def test_a_mode_that_has_solutions_is_given_up_later():
    cache = Bench().cache
    cache.find(INPUTS[None], PUMPING[None])
    assert [cache.find(np.array([[1.0, 60.0, 200.0]]), PUMPING[None])[0] for _ in range(4)] == [-1] * 4
    assert cache.find(INPUTS[None] * [2, 1, 1], PUMPING[None])[0] == 1


def test_inputs_that_are_not_finite_have_no_linearisation():
    assert Bench().cache.find(INPUTS[None] * [np.nan, 1, 1], PUMPING[None])[0] == -1


def test_a_linearisation_does_not_serve_beyond_where_a_valve_stops_holding(tmp_path):
    instruments = small(tmp_path, REDUCED, pressures=["b"])
    cache = LinearisationCache(instruments, baseline(instruments), OperatingPoints())
    holding, also, wide_open = cache.find(np.array([[1, 13.0], [1, 20.0], [1, 11.0]]), np.zeros((3, 1), bool))
    assert holding == also != wide_open


def test_a_trickle_that_doubles_needs_no_new_linearisation(tmp_path):
    text = PIPED + "[JUNCTIONS]\nc 0 0.1\n[PIPES]\nend b c 100 200 120\n"
    instruments = small(tmp_path, text, pressures=["b"], demands=["c"])
    cache = LinearisationCache(instruments, baseline(instruments), OperatingPoints())
    assert cache.find(np.array([[1, 1.5, 30], [1, 3.0, 30]]), np.zeros((2, 1), bool)).tolist() == [0, 0]


@pytest.mark.parametrize(("head", "factor"), [(-5.0, 45**-0.5), (20.0, (20 / 45) ** 0.5), (900.0, 2)])
def test_a_leak_goes_with_the_root_of_its_pressure_within_limits(head, factor, tmp_path):
    instruments = small(tmp_path, PIPED, flows=["p"])
    linear = solved(instruments, baseline(instruments), np.array([1.0, head]), np.zeros(1, bool))
    assert linear.to_loss()[0, 1] == pytest.approx(factor, rel=0.01)


def test_a_network_with_all_its_demand_metered_is_predicted(tmp_path):
    instruments = small(tmp_path, PIPED, flows=["p"], demands=["b"])
    base = baseline(instruments)
    linear = solved(instruments, base, np.array([1.0, 20, 30]), np.zeros(1, bool))
    assert linear.estimate(np.array([[1.0, 22, 30]]), Amendment.none(instruments)).item() == pytest.approx(22)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_pump_of_constant_power_has_no_infinite_head_when_its_flow_stops(tmp_path):
    instruments = small(tmp_path, PUMPED.replace("HEAD lift", "POWER 2"), pressures=["b"])
    linear = solved(instruments, baseline(instruments), np.array([1.0, 30]), np.array([True, False]))
    predicted, _ = linear.predict(np.array([[0.0, 30]]), np.zeros((1, 1)), Amendment.none(instruments))
    assert abs(predicted.item()) < 1000


def test_a_tanks_misfit_is_the_same_whichever_flow_is_the_larger():
    balance, still, filling = Balance(town.instruments(), 0.5), np.zeros((1, 1)), np.full((1, 1), 20.0)
    assert balance.misfits(still, filling) == balance.misfits(filling, still) == pytest.approx(400 / 17, rel=0.01)


def test_gaps_take_out_what_a_missing_value_leaves_open():
    instruments = town.instruments()
    linear, missing = solved(instruments, baseline(instruments)), np.zeros((2, 17))
    missing[1, 4] = 1
    gaps, open_ended = Gaps(linear, missing), linear.white_unknowns[:, 4]
    taken_out = np.linalg.inv(np.eye(15) + np.outer(open_ended, open_ended))
    np.testing.assert_allclose(gaps.seen(np.array([np.eye(15)] * 2)), [np.eye(15), taken_out], atol=1e-7)
    np.testing.assert_allclose(gaps.shares(np.array([2.0, 3.0])), 2 * np.eye(15) + 3 * taken_out, atol=1e-7)


@pytest.mark.parametrize(("asked", "taken"), [(0.02, 0.02), (5.0, 0.3), (-5.0, -0.3)])
def test_the_scale_of_demand_takes_the_step_that_fits_up_to_thirty_spreads(asked, taken):
    instruments = town.instruments()
    linear, per_scale = solved(instruments, baseline(instruments)), np.full((1, 14), 30.0)
    steps, *_ = fit_slots(linear, np.eye(14), asked * per_scale, per_scale, np.zeros((1, 17), bool), 0.01)
    assert steps.item() == pytest.approx(taken, rel=1e-3)


def test_a_falling_level_shows_that_a_pump_which_no_other_sensor_feels_has_stopped():
    instruments = Instruments(town.instruments().hydraulics, site_of(pressures=["hill"], levels=["tank"]))
    base, times = baseline(instruments), town.START + HOUR * np.array([14, 15])
    pressure, inflow = solved(instruments, base, mode=IDLE).outputs - [50, 0]
    values = np.array([pressure, 2]) + np.array([[0], [inflow / (16 * np.pi)]])
    cache = LinearisationCache(instruments, base, OperatingPoints())
    twin = Twin(cache, DemandProfile(0, np.ones(HOURS), np.zeros(2)), PUMPING[None], 0.5)
    recent = Recent.starting(instruments, PUMPING)
    assert not twin.compare(Slots(times, values, times), Amendment.none(instruments), recent)[1].mode[0]


def test_the_head_that_a_known_leak_loses_in_a_stagnant_branch_is_not_taken_for_more_demand(tmp_path):
    text = PIPED.replace("100 200", "900 150") + "[JUNCTIONS]\nc 0 0\n[PIPES]\nstub b c 500 50 120\n"
    instruments = small(tmp_path, text, pressures=["b", "c"])
    base, amendment, mode = baseline(instruments), Amendment.none(instruments), np.zeros(1, bool)
    amendment.losses[2], base.usual_pressures[:] = 4, 27
    inputs = np.array([1.0, 30])
    values, _ = solved(instruments, base, inputs, mode).predict(inputs[None], np.zeros((1, 1)), amendment)
    cache, times = LinearisationCache(instruments, base, OperatingPoints()), np.array([town.START])
    twin = Twin(cache, DemandProfile(0, np.full(HOURS, 0.8), np.zeros(2)), mode[None], 0.5)
    residuals, _ = twin.compare(Slots(times, values, times), amendment, Recent.starting(instruments, mode))
    assert residuals.scales[0] == pytest.approx(1, abs=0.015)

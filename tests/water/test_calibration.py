"""Calibration and its checks, on histories that are out of the ordinary."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.core.errors import InputError
from monitor.core.signatures import Match
from monitor.core.telemetry.readings import Readings
from monitor.water.calibration import closures, steady_leaks, survey
from monitor.water.calibration.basis import _error_directions, _leak_basis
from monitor.water.calibration.fitting import calibrate
from monitor.water.calibration.gauss_newton import LARGEST_STEP, GaussNewton, LinearProblem
from monitor.water.calibration.plausibility import check_history
from monitor.water.calibration.steady_leaks import try_leak, weigh_leaks
from monitor.water.hydraulics.engine import Engine, SolverError
from monitor.water.twin import cache as twin_cache
from monitor.water.twin import linearisation
from monitor.water.twin.linearisation import LEAST_PRESSURE
from monitor.water.twin.nominal import nominal_run
from monitor.water.twin.slots import Slots
from simulators.scenario import Fault, FaultKind
from tests.water import town
from tests.water.test_hydraulics import PIPED

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NAMES = list(town.SENSORS.sensor)
LINKS = [line.split()[0] for line in town.text().split("[PIPES]\n")[1].split("[PUMPS]")[0].splitlines()]


@cache
def history(*faults):
    return town.readings(*faults, days=0)[0][NAMES].to_numpy()


def changed(values=None, **columns):
    table = pd.DataFrame(history() if values is None else values, columns=NAMES)
    return table.assign(**columns).to_numpy(float)


def given(values, step=HOUR, instruments=None):
    instruments, times = instruments or town.instruments(), town.START + step * np.arange(len(values))
    return instruments, Slots(times, values, times), step, nominal_run(instruments)


def check(values, instruments=None):
    instruments, slots, _, nominal = given(values, instruments=instruments)
    check_history(instruments, Readings(slots.times, values), nominal)


@cache
def plain():
    return calibrate(*given(history()))


def test_a_wrong_zero_of_any_size_goes_into_its_offset():
    calibration, diagnosis = calibrate(*given(changed(P23=lambda table: table.P23 + 20)))
    assert calibration.baseline.offsets[NAMES.index("P23")] == pytest.approx(20, rel=0.15)
    assert diagnosis.misses_after[NAMES.index("P23")] < 0.5


def test_a_step_is_short_and_no_error_is_absurd():
    fit = GaussNewton(*given(history(Fault(FaultKind.SHUT, town.START, "e00"))))
    fit.priors.spreads[fit.priors.links] *= 5
    iterate = fit.step(fit.start())
    assert np.abs(iterate.errors[fit.instruments.network.pipes]).max() == pytest.approx(LARGEST_STEP)
    absurd = fit.evaluate(np.where(np.arange(len(iterate.errors)) == 3, 50.0, 0), [])
    assert absurd.errors[3] < 10


def test_a_step_that_overshoots_is_halved(monkeypatch):
    fit, iterate, problem = fitted()
    monkeypatch.setattr(fit, "linearise", lambda _: replace(problem, residuals=3 * problem.residuals))
    full = fit.evaluate(fit.priors.times_covariance(3 * problem.residuals @ problem.sensitivities), [])
    assert fit.step(iterate, learn=False).survey.misfit < full.survey.misfit / 10


def test_a_trial_that_fits_far_worse_is_not_forgiven_for_it():
    fit, iterate, problem = fitted()
    worse = fit.evaluate(iterate.errors, [LINKS.index("e00")])
    assert fit.linearise(worse, damped_as=iterate).misfit > 10 * max(problem.misfit, fit.linearise(worse).misfit)


def test_a_bias_in_a_tanks_balance_does_not_average_out():
    fit, iterate, _ = fitted()
    rows = iterate.survey.sensitivities[:, fit.priors.losses].reshape(-1, fit.instruments.channels, 41)
    noise = np.sqrt(fit.baseline(iterate.errors, []).variances[-1])
    assert np.abs(rows[:, -1, fit.instruments.network.node_ids.index("tank")]).max() < 3 / noise


def test_the_demand_factors_leave_the_total_to_the_profile():
    weights = town.instruments().entry_demands
    assert np.average(plain()[0].baseline.demand_factors, weights=weights) == pytest.approx(1)


def test_spikes_do_not_move_the_calibration():
    spiked = changed(P23=lambda table: table.P23 + 20 * (table.index % 40 == 7))
    assert calibrate(*given(spiked))[0].baseline.offsets == pytest.approx(plain()[0].baseline.offsets, abs=0.1)


def test_sensors_without_readings_are_left_out():
    calibration, diagnosis = calibrate(
        *given(changed(P23=np.nan, Ltank=lambda table: table.Ltank.mask(table.index % 5 == 0)))
    )
    assert np.flatnonzero(np.isnan(diagnosis.misses_after)).tolist() == [NAMES.index("P23")]
    assert np.isfinite(calibration.basis.nodes).all()
    assert 0 <= calibration.balance_lag <= 1


def test_the_lag_of_a_level_stays_within_its_slot():
    fit = GaussNewton(*given(history()))
    iterate = fit.start()
    fit.step(replace(iterate, survey=replace(iterate.survey, lag_correction=5.0)))
    assert fit.lag == 1


def test_a_phase_that_fits_no_better_is_not_taken(monkeypatch):
    monkeypatch.setattr("monitor.water.calibration.gauss_newton.likeliest_phase", lambda *_: 7 * 3600)
    fit = GaussNewton(*given(history()))
    fit.start()
    assert fit.profile.phase == 0


def test_weekly_readings_are_calibrated_on_more_than_four():
    calibration, _ = calibrate(*given(history()[:24], 7 * DAY + HOUR))
    assert not np.allclose(
        calibration.baseline.offsets, calibrate(*given(history()[:4], 7 * DAY + HOUR))[0].baseline.offsets
    )


def test_a_history_in_which_the_pump_never_ran_still_shows_errors_of_the_pump():
    first = int(np.flatnonzero(history()[:, NAMES.index("Qpump")] == 0)[0])
    instruments, slots, step, nominal = given(history())
    calibration, _ = calibrate(instruments, slots[first : first + 2], step, nominal)
    assert np.abs(calibration.error_directions[instruments.network.link_ids.index("pump")]).max() > 1e-3


def test_a_network_whose_demands_are_all_metered_is_calibrated(tmp_path):
    text = PIPED.replace("100 200", "900 100")
    sensors = pd.DataFrame([("P", "pressure", "b", "m"), ("D", "demand", "b", "m3/h")], columns=town.SENSORS.columns)
    demands = np.linspace(5, 20, 48)
    values = np.column_stack([30 - 0.06 * demands**1.852, demands])
    calibration, diagnosis = calibrate(*given(values, instruments=town.variant(tmp_path, text, sensors)))
    assert calibration.balance_lag == 0.5
    assert diagnosis.misses_after[0] < diagnosis.misses_before[0] / 3


def test_a_history_that_epanet_cannot_solve_is_refused(monkeypatch):
    def fail(engine):
        raise SolverError

    arguments = given(history())
    monkeypatch.setattr(Engine, "solve", fail)
    with pytest.raises(InputError, match="under any of the readings"):
        calibrate(*arguments)


def test_a_small_cache_gives_the_same_fit_and_then_keeps_to_the_states_seen(monkeypatch):
    monkeypatch.setattr(twin_cache, "CACHE_BYTES", 1)
    monkeypatch.setattr(linearisation, "REACH", 0.05)
    sizes, thin = [], twin_cache.LinearisationCache.thin
    monkeypatch.setattr(twin_cache.LinearisationCache, "thin", lambda c: (sizes.append(len(c.linearisations)), thin(c)))
    fit = GaussNewton(*given(history()[:48]))
    iterate = fit.start()
    assert 8 < max(sizes) <= 20
    assert len(iterate.survey.times) == 48
    assert iterate.survey.switch_states == {b"\0", b"\1"}
    fit.switch_states = frozenset({b"\1"})
    pumping = np.count_nonzero(history()[:48, NAMES.index("Qpump")])
    assert len(fit.step(iterate).survey.times) == pumping < 48


def test_many_channels_leave_few_pools_but_some_of_everything(monkeypatch):
    pools = len(GaussNewton(*given(history())).start().survey.per_demand)
    for name in "MOST_ROWS", "NOISE_EFFORT", "BUSIEST_ROWS":
        monkeypatch.setattr(survey, name, 1)
    seen = GaussNewton(*given(history())).start().survey
    assert len(seen.per_demand) < pools
    assert seen.scatters
    assert len(seen.points.inputs) == 1


@cache
def fitted(*faults):
    fit = GaussNewton(*given(history(*faults)))
    iterate = fit.step(fit.step(fit.step(fit.start())))
    return fit, iterate, fit.linearise(iterate)


def test_no_bridge_and_no_operated_or_closed_link_is_taken_for_shut(tmp_path, monkeypatch):
    monkeypatch.setattr(closures, "SHORTLIST", 100)
    text = town.text() + "[CONTROLS]\nLINK e22 OPEN AT TIME 99\n[STATUS]\ne33 CLOSED\n"
    fit = GaussNewton(*given(history()[:24], instruments=town.variant(tmp_path, text)))
    iterate = fit.start()
    # Every link seems to resist far more than the file says, and e02 far less.
    residuals = np.where(np.arange(len(iterate.errors)) == LINKS.index("e02"), -1e3, 1e3)
    found = closures.weigh_closures(fit, iterate, LinearProblem(residuals, 1e3 * np.eye(len(residuals))))
    ruled_out = {name for name, odds in zip(LINKS, found.log_odds, strict=False) if odds == -np.inf}
    assert ruled_out - {"main"} == {"up", "down", "e02", "e22", "e33"}


def proposing(pipe, log_odds=50.0):
    odds = np.where(np.arange(len(LINKS) + 2) == LINKS.index(pipe), log_odds, -np.inf)
    return Match(odds, np.zeros(len(odds)), np.zeros(len(odds)))


def test_a_closure_is_kept_only_if_it_is_likely_and_exact_solves_bear_it_out(monkeypatch):
    state = fitted(Fault(FaultKind.SHUT, town.START, "e02"))
    assert closures.try_closures(*state, proposing("e02"), 7).shut == [LINKS.index("e02")]
    assert closures.try_closures(*state, proposing("e02", 6), 7) is None
    assert closures.try_closures(*state, proposing("e54"), 7) is None
    assert closures.try_closures(*state, proposing("main"), 7) is None
    monkeypatch.setattr(closures, "STILL_EXPLAINED", 2)
    assert closures.try_closures(*state, proposing("e02"), 7) is None


def test_a_steady_leak_that_the_refit_does_not_bear_out_leaves_the_prior_as_it_was():
    fit, iterate, problem = fitted()
    spreads = fit.priors.spreads.copy()
    assert try_leak(fit, iterate, weigh_leaks(fit, problem), 3) is None
    assert np.array_equal(fit.priors.spreads, spreads)


@pytest.mark.parametrize("shape", [(6, 30), (30, 6)])
def test_the_bases_hold_for_nodes_that_no_sensor_sees_and_for_a_rank_of_one(shape):
    random = np.random.default_rng(0)
    daily = np.outer(random.random(shape[0]), random.random(shape[1]) * (np.arange(shape[1]) > 0))
    basis = _leak_basis(daily, channels=3)
    assert basis.nodes.T @ basis.nodes == pytest.approx(daily.T @ daily)
    assert basis.nodes @ basis.lift == pytest.approx(np.eye(1), abs=1e-4)
    assert np.isfinite(_leak_basis(0 * daily, channels=3).lift).all()
    assert _error_directions(1e-3 * daily, channels=3).shape == (shape[1], 1)


def test_a_history_without_pressures_or_flows_is_refused():
    with pytest.raises(InputError, match="no pressure at a junction and no flow"):
        check(changed(**dict.fromkeys(NAMES[:-1], np.nan)))


@pytest.mark.parametrize(
    ("columns", "refusal"),
    [
        ({"Qin": lambda table: table.Qin / 3.6, "Qpump": lambda table: table.Qpump / 3.6}, "Qin, Qpump.*L/s"),
        ({"Ltank": lambda table: table.Ltank * 3.28}, "Ltank.*ft"),
        ({"P23": lambda table: table.P23 * 3.28}, "P23.*ft"),
        ({"P23": lambda table: table.P23 * 1.42}, None),
        ({**dict.fromkeys(NAMES[1:12], np.nan), "P02": lambda table: table.P02 * 1.42}, None),
        ({**dict.fromkeys(NAMES[3:12], 0.0), **{n: lambda t, n=n: t[n] * 1.42 for n in NAMES[:3]}}, "P02.*psi"),
        ({"Qin": 0.0, "Qpump": np.nan}, None),
        (dict.fromkeys(NAMES[:12], np.nan), None),
    ],
)
def test_only_a_plain_change_of_unit_is_refused(columns, refusal):
    if refusal:
        with pytest.raises(InputError, match=refusal):
            check(changed(**columns))
    else:
        assert check(changed(**columns)) is None


@pytest.mark.parametrize("height", [70, 200], ids=["little pressure", "dry"])
def test_a_modelled_pressure_that_says_nothing_refuses_nothing(height, tmp_path):
    instruments = town.variant(tmp_path, town.text().replace("hill 50", f"hill {height}"))
    modelled = np.quantile(np.abs(nominal_run(instruments).slots.values[:, NAMES.index("Phill")]), 0.9)
    assert check(changed(Phill=modelled / 10.2), instruments) is None


def test_fuller_tanks_and_their_pumps_head_are_not_taken_for_psi(tmp_path):
    instruments = town.variant(tmp_path, town.text().replace("tank 75 2 0 4", "tank 75 2 0 20"))
    pressures, full = NAMES[:12], np.arange(len(history())) % 5 == 0
    assert check(changed(**{n: lambda t, n=n: t[n] + 17 for n in pressures}), instruments) is None
    assert check(changed(**{n: lambda t, n=n: t[n] * (1 + 0.42 * full) for n in pressures}), instruments) is None
    with pytest.raises(InputError, match="plausible in psi"):
        check(changed(**{n: lambda t, n=n: t[n] * 1.42 for n in pressures}), instruments)
    with pytest.raises(InputError, match="plausible in psi"):
        check(changed(**{n: lambda t, n=n: t[n] + 21 for n in pressures}))  # more than a tank of 4 m can give


def test_a_flow_against_its_pipes_direction_is_checked_too(tmp_path):
    instruments = town.variant(tmp_path, town.text().replace("main lake n00", "main n00 lake"))
    with pytest.raises(InputError, match=r"Qin.*L/s"):
        check(changed(Qin=lambda table: table.Qin / -3.6, Qpump=np.nan), instruments)


def test_a_pressure_that_a_pump_can_give_is_not_taken_for_another_unit(tmp_path):
    instruments = town.variant(tmp_path, town.text().replace("PRV 25", "PRV 12"))
    assert check(changed(Plow=17 * 3.28), instruments) is None


def test_a_bad_fit_proves_less_and_a_perfect_one_no_more():
    energies = [LinearProblem(np.full(4, miss), np.ones((4, 1))).evidence(slice(1))[1][0] for miss in (0.1, 1, 10)]
    assert energies == pytest.approx([4, 4, 0.04])


def test_a_pool_counts_as_no_more_than_so_many_slots():
    slots = np.array([4.0, 1e6])
    weights = (survey._pool_whitener(np.diag(slots), np.full(2, 400)) @ slots) ** 2
    assert weights == pytest.approx([4, 400], rel=0.02)
    assert np.isfinite(survey._pool_whitener(np.zeros((2, 2)), np.ones(2))).all()


def test_large_residuals_damp_the_step():
    fit, iterate, _ = fitted()
    near, far = (
        fit.linearise(replace(iterate, survey=replace(iterate.survey, residuals=size + 0 * iterate.survey.residuals)))
        for size in (1, 100)
    )
    assert np.linalg.norm(far.sensitivities) < np.linalg.norm(near.sensitivities) / 2


def test_a_large_steady_leak_is_found_and_not_taken_for_a_closure(monkeypatch):
    def try_closures(fit, iterate, *arguments):
        assert iterate.errors[fit.priors.losses].max() > 1, "the leak is likelier, and must come first"
        return closures.try_closures(fit, iterate, *arguments)

    monkeypatch.setattr("monitor.water.calibration.fitting.try_closures", try_closures)
    leaking = history(Fault(FaultKind.LEAK, town.START, "s44", size=25.0))
    _, diagnosis = calibrate(*given(leaking))
    lost = (leaking - history())[:, NAMES.index("Qin")].mean()
    assert diagnosis.shut == []
    (leak,) = diagnosis.steady_leaks
    assert lost / 2 < leak.flow < lost  # some of it can't be told from background losses


def test_a_steady_loss_at_the_source_is_not_taken_for_a_leak_on_its_main():
    fit, _, problem = fitted()
    at_source = problem.sensitivities[:, fit.priors.losses][:, fit.instruments.network.node_ids.index("n00")]
    odds = weigh_leaks(fit, replace(problem, residuals=problem.residuals + 30 * at_source)).log_odds
    assert odds[LINKS.index("main")] == pytest.approx(0)


def test_one_steady_leak_in_the_middle_of_a_pipe_is_not_counted_twice():
    (leak,) = calibrate(*given(history(Fault(FaultKind.LEAK, town.START, "s12", size=30.0))))[1].steady_leaks
    assert LINKS[leak.shares.argmax()] == "s12"
    assert 20 < leak.flow < 30


def test_a_node_without_pressure_is_given_a_little(tmp_path):
    fit = GaussNewton(
        *given(history()[:24], instruments=town.variant(tmp_path, town.text().replace("n33 13", "n33 300")))
    )
    assert fit.baseline(fit.start().errors, []).usual_pressures.min() == LEAST_PRESSURE


def test_sensitivities_that_dwarf_the_noise_can_still_be_whitened():
    fit, iterate, _ = fitted()
    alike = np.full_like(iterate.survey.sensitivities, 1e9)
    assert np.isfinite(fit.linearise(replace(iterate, survey=replace(iterate.survey, sensitivities=alike))).misfit)


def test_a_steady_leak_is_no_smaller_than_the_losses_fitted_for_it(monkeypatch):
    fit = GaussNewton(*given(history(Fault(FaultKind.LEAK, town.START, "s44", size=25.0))))
    iterate = fit.step(fit.start())
    leaks = weigh_leaks(fit, fit.linearise(iterate))
    monkeypatch.setattr(
        steady_leaks, "weigh_leaks", lambda *_: Match(leaks.log_odds, 0 * leaks.amplitude, leaks.variance)
    )
    assert try_leak(fit, iterate, leaks, -np.inf)[1].flow > 5


def test_a_model_is_in_doubt_if_it_takes_many_faults_to_explain_its_history():
    table = town.readings(days=25)[1].reset_index(drop=True)
    assert town.fit(table).report()["verdict"][0] == "This model is good enough."
    for number, name in enumerate(("P02", "P35", "P50")):
        table.loc[table.index > 24 * (19 + 2 * number), name] += 2
    assert "in doubt" in town.fit(table).report()["verdict"][0]

"""What the ranking stage learns from, and how far it may move a probability."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import monitor
from monitor.core.telemetry.readings import Readings
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import Explanation
from monitor.water.fitted import fit_history
from monitor.water.learning.forest import Forest
from monitor.water.learning.ranking import Ranker, TrainingSet, fitting, train_ranking
from monitor.water.learning.ranking.features import Features, static_properties
from monitor.water.learning.ranking.ranker import log_odds
from monitor.water.twin.nominal import nominal_run
from tests.learning.test_ranking import NET3, PIPES, Guessing
from tests.water.test_hydraulics import PIPED
from tests.water.test_twin import small


@pytest.mark.parametrize(("log_odds", "sharp"), [(0.0, 1e40), (1e40, 0.0)])
def test_extreme_evidence_gives_bounded_features(log_odds, sharp):
    features = Features(NET3, np.zeros((PIPES, 3)), np.full(PIPES, -np.log(PIPES)))
    case = features.case(Explanation(log_odds, softmax(np.arange(PIPES)), np.zeros(PIPES), sharp * np.eye(PIPES)[0]))
    assert np.isfinite(case.rows).all()
    assert case.rows[:, :2].max() <= np.log1p(1e4)
    assert np.abs(case.fit).max() < 1e4


def test_a_pipe_that_no_sensor_sees_is_four_deviations_quiet_and_equal_pipes_are_average():
    network = replace(NET3, diameters=np.full(len(NET3.diameters), 128.0))
    statics = static_properties(network, 1 - np.eye(1, PIPES))
    assert statics[0, 0] == -4
    assert statics[:, 2] == pytest.approx(0, abs=1e-9)


def test_a_unanimous_forest_gives_odds_of_fifty_to_one():
    rows = np.arange(40.0)[:, None] // 20
    forest = Forest.train(rows, rows[:, 0] > 0, trees=2, smallest_leaf=1, seed=0)
    assert np.exp(log_odds(forest, rows[[0, -1]])) == pytest.approx([1 / 49, 49])


def test_a_costly_network_gets_the_fewest_cases_and_with_too_few_the_likelihood_stands(monkeypatch):
    monkeypatch.setattr(fitting, "EFFORT", 1)
    monkeypatch.setattr(fitting, "CASES", (20, 40))
    ranking = train_ranking(NET3, training := Guessing())
    assert ranking.forest is None
    ((_, found),) = training.cases(1, np.random.default_rng(0))
    assert np.array_equal(Ranker(NET3, ranking).improved(found, found.probabilities), found.probabilities)


@pytest.mark.parametrize("hours", [7, 24])
def test_a_history_of_hours_gives_leaks_of_plausible_flow_even_where_no_sensor_sees_them(hours, tmp_path):
    text = PIPED + "[JUNCTIONS]\nc 0 5\n[PIPES]\nunseen r c 100 200 120\n"
    instruments = small(tmp_path, text, pressures=["b"], flows=["p"])
    nominal = nominal_run(instruments)
    fitted = fit_history(instruments, Readings(nominal.slots.times, nominal.slots.values)[:hours], nominal)
    estimator = Estimator(instruments, fitted.calibration, fitted.estimate)
    flows = [found.size for _, found in TrainingSet(estimator).cases(30, np.random.default_rng(0))]
    assert 0 < min(flows) <= max(flows) < 5 * estimator.causes.elements[Cause.LEAK].spreads.max()


def test_only_the_full_method_trains_a_ranking(monkeypatch, tmp_path):
    monkeypatch.setattr(fitting, "CASES", (5, 5))
    (path := tmp_path / "line.inp").write_text(PIPED)
    full, plain = (monitor.fit(path, method=method).parameters.twin.ranking for method in ("full", "likelihood"))
    assert (len(full.log_prior), plain) == (2, None)

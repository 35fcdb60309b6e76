import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax

from monitor.core.runtime.packing import pack, unpack
from monitor.core.telemetry.readings import Readings
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import Explanation
from monitor.water.fitted import fit_history
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.learning.ranking import Ranker, Ranking, TrainingSet, train_ranking
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.nominal import nominal_run
from tests.learning.helpers import library_network, site_of

NET3 = library_network("Net3")
PIPES = len(NET3.pipes)


class Guessing:
    """Leaks with made-up signatures. The evidence takes the noise for `believed`, and the pipes for equally likely."""

    def __init__(self, believed=1.0, chances=None):
        self.signatures = np.random.default_rng(0).standard_normal((6, PIPES))
        self.log_prior = np.full(PIPES, -np.log(PIPES))
        self.believed, self.chances = believed, chances

    def cases(self, count, random):
        for pipe in random.choice(PIPES, count, p=self.chances):
            seen = self.signatures[:, pipe] + random.standard_normal(6)
            logs = -((self.signatures.T - seen) ** 2).sum(axis=1) / 2 / self.believed**2
            yield pipe, Explanation(0.0, softmax(logs), np.ones(PIPES), logs)


def losses(practice):
    """Return the true pipes' mean log loss on fresh cases, by the likelihood and as ranked."""
    ranker = Ranker(NET3, unpack(pack(train_ranking(NET3, practice)), Ranking))
    given_to_truth = [
        (found.probabilities[pipe], ranker.improved(found, found.probabilities)[pipe])
        for pipe, found in practice.cases(600, np.random.default_rng(1))
    ]
    return -np.log(np.maximum(given_to_truth, 1e-6)).mean(axis=0)


def test_a_likelihood_that_is_right_is_not_made_worse():
    alone, ranked = losses(Guessing())
    assert ranked < alone + 0.02


def test_the_forest_learns_what_no_tempering_can():
    narrow = NET3.diameters[NET3.pipes] < 250
    alone, ranked = losses(Guessing(chances=narrow / narrow.sum()))
    assert ranked < alone - 0.5


def test_it_does_no_harm_on_leaks_added_to_a_history():
    site = site_of(pressures=NET3.node_ids[5 : NET3.junctions : 8], flows=["10", "335"], levels="123")
    instruments = Instruments(Hydraulics(NET3), site)
    nominal = nominal_run(instruments)
    fitted = fit_history(instruments, Readings(nominal.slots.times, nominal.slots.values), nominal)
    alone, ranked = losses(TrainingSet(Estimator(instruments, fitted.calibration, fitted.estimate)))
    assert ranked < alone + 0.02 < np.log(PIPES) - 1


@pytest.fixture(scope="module")
def ranking():
    return train_ranking(NET3, Guessing(believed=0.7, chances=softmax(-NET3.diameters[NET3.pipes] / 200)))


def test_the_same_cases_give_the_same_model(ranking):
    assert ranking.trust > 0
    assert pack(train_ranking(NET3, Guessing(0.7, softmax(-NET3.diameters[NET3.pipes] / 200)))) == pack(ranking)


@given(logs=arrays(float, (2, PIPES), elements=st.floats(-1e30, 0)), flow=st.floats(-1e9, 1e9))
def test_any_evidence_gives_probabilities(ranking, logs, flow):
    found = Explanation(0.0, softmax(logs[0]), np.full(PIPES, flow), logs[1])
    probabilities = Ranker(NET3, ranking).improved(found, found.probabilities)
    assert probabilities.min() >= 0
    assert probabilities.sum() == pytest.approx(1)


def test_a_stored_ranking_runs_without_torch_and_scikit_learn(ranking, tmp_path):
    (tmp_path / "network").write_bytes(pack(NET3))
    (tmp_path / "ranking").write_bytes(pack(ranking))
    program = f"""
import sys, numpy
from monitor.core.runtime.packing import unpack
from monitor.water.estimation.evidence import Explanation
from monitor.water.learning.ranking import Ranker, Ranking
from monitor.water.hydraulics.network import Network
ranker = Ranker(unpack(open("network", "rb").read(), Network), unpack(open("ranking", "rb").read(), Ranking))
even = numpy.full({PIPES}, 1 / {PIPES})
total = ranker.improved(Explanation(0.0, even, even), even).sum()
print(total.round(6), {{"torch", "sklearn"}} & set(sys.modules))
"""
    output = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert output.stdout == "1.0 set()\n"

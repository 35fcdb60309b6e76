"""The odds of each cause, given what the readings say of a change."""

import numpy as np
import pytest

from monitor.water.estimation.causes import Cause, _together
from monitor.water.estimation.evidence import Blur, Elements, Evidence, Explanation, log_doubts
from tests.water.estimators import pipe, signature, start

pytestmark = [pytest.mark.xdist_group("search"), pytest.mark.filterwarnings("error")]


def test_rounding_leaves_no_energy_below_zero():
    assert Evidence(np.zeros(1), np.array([[-1e-12]])).along(np.ones((1, 1)))[1] == 0
    evidence, columns = Evidence(np.zeros(1), np.array([[1e18]])), np.linspace(1, 2, 50)[None]
    assert (Blur(evidence, *evidence.axes(np.ones((1, 1)))).along(columns, *evidence.along(columns))[1] >= 0).all()


def test_a_cause_may_have_no_element():
    assert Elements.alike(np.zeros(0, int), np.zeros((3, 0)), np.zeros(0)).log_prior.size == 0


@pytest.mark.parametrize("share", [0.0, 1.0, 1000.0])
def test_the_doubts_of_a_fault_of_any_size_have_a_prior_of_about_one(share):
    assert 0.8 < np.exp(log_doubts(share)).sum() < 1.1


def test_valves_are_set_in_pairs_or_all_at_once_and_many_only_all_at_once():
    assert _together([0, 1, 2]) == [[0, 1], [0, 2], [1, 2], [0, 1, 2]]
    assert _together(list(range(21))) == [list(range(21))]


def test_readings_that_say_nothing_leave_each_pipe_its_prior():
    causes, size = (estimator := start()).causes, estimator.effects.size
    found = causes.as_leak(Evidence(np.zeros(size), np.zeros((size, size))), 0.0)
    assert found.probabilities == pytest.approx(np.exp(causes.signatures.log_prior))


def test_a_pipe_has_the_likelihood_of_its_best_leak_and_none_for_an_inflow():
    effects, place = signature(estimator := start(), "e32"), pipe(estimator, "e32")
    leak, inflow = (estimator.causes.as_leak(Evidence(flow * effects, np.eye(len(effects))), 0.0) for flow in (3, -3))
    assert (leak.sharp[place], inflow.sharp[place]) == pytest.approx((3**2 * effects @ effects / 2, 0))


def test_a_leak_on_a_known_pipe_has_a_signature_that_may_be_off_and_an_offset_has_not():
    causes, size = (estimator := start()).causes, estimator.effects.size
    doubts = {}
    for cause in Cause.LEAK, Cause.OFFSET:
        count = len(causes.elements[cause].numbers)
        found = Explanation(50.0, np.eye(count)[3], np.full(count, 5.0))
        doubts[cause] = causes.summarise(cause, found, Evidence(np.zeros(size), 100 * np.eye(size)), [])[1].size
    assert doubts[Cause.LEAK] > doubts[Cause.OFFSET] == 0


def test_the_error_of_a_signature_grows_with_the_flow_only_up_to_a_limit():
    signatures = start().causes.signatures
    small, large, absurd = (
        np.linalg.norm(signatures.doubt(np.exp(signatures.log_prior), flow)) for flow in (0, 1e6, 1e9)
    )
    assert small < large == absurd

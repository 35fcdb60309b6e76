import numpy as np
import pytest
from scipy import sparse

from monitor import InputError
from monitor.graph import GMRF, EdgeModel, Graph, Heat, Injections, Tikhonov, detect, edge_scores, identify

TRIANGLE = np.ones((3, 3)) - np.eye(3)
GOOD = {"weights": TRIANGLE, "covariance": np.eye(3), "graph_filter": GMRF(), "samples": 10}


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"weights": np.triu(TRIANGLE)}, r"weights is not symmetric: 1 at \(0, 1\), 0 at \(1, 0\)"),
        ({"weights": 2 * np.eye(3) - TRIANGLE}, "not the Laplacian"),
        ({"weights": np.eye(3)}, "no edges"),
        ({"weights": "grid.csv"}, "weights must be a square matrix"),
        ({"weights": [[0, 1], [1]]}, "weights must be a matrix of numbers"),
        ({"weights": 1j * TRIANGLE}, "not complex"),
        ({"weights": sparse.coo_array((10**9, 10**9))}, "the limit is 10,000"),
        ({"covariance": np.ones((100, 3))}, r"not of shape \(100, 3\)"),
        ({"covariance": np.eye(4)}, "4 rows, but the graph has 3 nodes"),
        ({"covariance": np.diag([1, np.nan, 1])}, r"NaN or infinite entries, the first at \(1, 1\)"),
        ({"covariance": TRIANGLE}, "not positive semi-definite"),
        ({"covariance": np.ones((3, 3))}, "the same on all nodes"),
        ({"graph_filter": GMRF}, r"must be GMRF\(\)"),
        ({"samples": 0}, "samples must be"),
        ({"samples": None}, "samples must be"),
        ({"signal_var": 0}, "signal_var must be"),
        ({"noise_var": float("nan")}, "noise_var must be"),
        ({"method": "best"}, "method must be one of posterior, greedy"),
        ({"method": "exhaustive"}, "needs max_edges"),
        ({"prior": 1}, "prior must be"),
        ({"beta": 0.5}, "beta must be a whole number"),
        ({"weights": np.ones((40, 40)), "covariance": np.eye(40), "method": "exhaustive", "max_edges": 5}, "too many"),
    ],
)
def test_bad_input_is_named(changed, message):
    with pytest.raises(InputError, match=message):
        identify(**GOOD | changed)


def test_all_faults_come_at_once():
    with pytest.raises(InputError) as caught:
        identify(-TRIANGLE, np.eye(2), "heat", samples=-1, noise_var=-1)
    assert len(caught.value.faults) == 5


@pytest.mark.parametrize("kind", [Tikhonov, Heat])
@pytest.mark.parametrize("value", [0, -1, float("inf"), "0.5"])
def test_a_filter_s_parameter_must_be_positive(kind, value):
    with pytest.raises(InputError, match="above 0"):
        kind(value)


def test_a_heat_filter_that_leaves_nothing_asks_for_noise():
    with pytest.raises(InputError, match="give a noise_var"):
        edge_scores(TRIANGLE, np.eye(3), Heat(1000), signal_var=1, noise_var=0)


@pytest.mark.parametrize("changed", [{"false_alarm": 0}, {"false_alarm": 5}, {"false_alarm": 1e-9}, {"samples": 2.5}])
def test_detection_refuses_what_it_cannot_simulate(changed):
    with pytest.raises(InputError, match=next(iter(changed))):
        detect(**GOOD | changed)


def test_a_second_covariance_is_checked_too():
    with pytest.raises(InputError, match="4 rows"):
        detect(**GOOD, false_alarm=0.5).again(np.eye(4))


def test_a_number_may_be_an_array_without_dimensions():
    assert identify(**GOOD | {"samples": np.array(10)}) == identify(**GOOD)


def test_a_model_without_noise_that_is_singular_says_so():
    blind = Injections(np.zeros((2, 3)), np.zeros((1, 3)), np.eye(3), noise=np.zeros((2, 2)))
    with pytest.raises(InputError, match="give it more noise"):
        EdgeModel(Graph.of(3, [0, 1], [1, 2], [1, 1]), blind)

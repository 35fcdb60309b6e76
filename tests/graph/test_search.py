"""The search and its estimates on graphs and variances at the ends of their range."""

import sys

import networkx as nx
import numpy as np
import pytest

from monitor import InputError
from monitor.graph import GMRF, EdgeModel, Graph, Injections, Tikhonov, edge_scores, identify, search
from monitor.graph.search import greedy
from tests.graph import plain

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RING = nx.to_numpy_array(nx.cycle_graph(8))
TIKHONOV = Tikhonov(0.5)


def test_an_edge_too_weak_to_show_is_not_named_when_most_others_are_lost():
    weights = np.ones((5, 5)) - np.eye(5)
    weights[0, 1] = weights[1, 0] = 1e-6
    lost = plain.edges_of(weights)[1:8]
    covariance = plain.filter_covariance(plain.without(weights, lost), TIKHONOV)
    assert identify(weights, covariance, TIKHONOV, 10**4, 1.0, 0.1).edges == lost


def test_the_variances_are_estimated_no_more_once_the_answer_stays(monkeypatch):
    covariance, solved, eigh = plain.filter_covariance(plain.without(RING, [(2, 3)]), TIKHONOV), [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: solved.append(matrix) or eigh(matrix))
    assert identify(RING, covariance, TIKHONOV, 10**4).edges == [(2, 3)]
    assert len(solved) == 2  # the intact graph, and the one found


def test_a_signal_that_is_the_same_on_all_nodes_is_scored_if_its_variances_are_given():
    case = RING, np.ones((8, 8)), TIKHONOV, 1.0, 0.1
    assert edge_scores(*case) == pytest.approx(plain.edge_scores(*case))


@pytest.mark.parametrize("noise_var", [0.0, 1e-20])
def test_the_signal_s_variance_is_found_however_small_the_noise_is_said_to_be(noise_var):
    found = identify(RING, plain.filter_covariance(RING, TIKHONOV, 3.0, 0.0), TIKHONOV, 1000, noise_var=noise_var)
    assert (found.edges, found.signal_var) == ([], pytest.approx(3.0, rel=1e-3))


def test_the_loss_of_a_bridge_has_the_log_odds_of_the_direct_formula():
    weights = nx.to_numpy_array(nx.barbell_graph(3, 0))
    after = plain.without(weights, [(2, 3)])
    covariance = plain.filter_covariance(after, GMRF())
    found = identify(weights, covariance, GMRF(), 100, 1.0, 0.1, prior=0.5)
    gain = plain.filter_fit(after, covariance, GMRF()) - plain.filter_fit(weights, covariance, GMRF())
    assert (found.edges, found.log_odds) == ([(2, 3)], pytest.approx(50 * gain))


def test_too_many_sets_are_refused_at_once_even_if_any_number_of_edges_may_be_lost():
    with pytest.raises(InputError, match="up to 44850 of 44850 edges"):
        identify(np.ones((300, 300)), np.eye(300), GMRF(), 10, 1.0, 0.1, method="exhaustive", max_edges=10**6)


def test_an_error_states_only_the_bounds_that_a_number_has():
    with pytest.raises(InputError) as caught:
        identify(RING, np.eye(8), GMRF(), samples=0, prior=2)
    assert list(caught.value.faults) == [
        "samples must be a finite number, above 0, not 0",
        "prior must be a finite number, above 0 and below 1, not 2",
    ]


def test_products_across_edges_take_any_number_of_channels():
    values = np.array([3.0, 1.0, 0.0])[:, None, None] * np.ones(40_000)
    assert Graph.of(3, [0, 1], [1, 2], [1, 1]).products(values, values).ravel().tolist() == [160_000, 40_000]


def test_a_connected_graph_centres_values_without_building_its_null_space():
    graph = Graph.of(3, [0, 1], [1, 2], [1, 1])
    assert graph.centred(np.array([1.0, 2.0, 6.0])).tolist() == [-2, -1, 3]
    assert "null_space" not in vars(graph)


def test_a_first_pick_that_only_resembled_the_loss_is_swapped_for_the_right_edge():
    graph = Graph.of(5, *np.triu_indices(5, 1), np.ones(10))
    against_the_first, inputs = np.eye(5)[1:] - np.eye(5)[0], np.array([[0.0, 2, -3, 1, 0]])
    response = Injections(against_the_first, inputs, 1e-3 * np.eye(5), 1e-4 * np.eye(4))
    start = EdgeModel(graph, response).given(plain.injection_covariance(graph.toggled(0, 8), response))
    assert sorted(greedy(start, 20, -8.0, limit=2).edges) == [3, 8]
    assert sorted(search(start, 20, -8.0, limit=2).edges) == [0, 8]


def test_the_exhaustive_search_keeps_to_its_limit_on_topologies(monkeypatch):
    """Sets of up to two of 8 edges need 1 + 8 topologies to be scored, and sets of three another 28."""
    monkeypatch.setattr(sys.modules[search.__module__], "MOST_TOPOLOGIES", 9)
    case = RING, plain.filter_covariance(RING, TIKHONOV), TIKHONOV, 100, 1.0, 0.1
    assert identify(*case, method="exhaustive", max_edges=2).edges == []
    with pytest.raises(InputError, match="too many sets"):
        identify(*case, method="exhaustive", max_edges=3)


def test_a_tree_that_has_lost_its_slowest_signals_is_not_taken_for_noise():
    weights = 2 * nx.to_numpy_array(nx.random_labeled_tree(12, seed=6))
    lost = [(1, 7), (2, 10)]
    assert identify(weights, plain.filter_covariance(plain.without(weights, lost), GMRF()), GMRF(), 3000).edges == lost

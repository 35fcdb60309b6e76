from dataclasses import replace

import numpy as np
import pytest

from benchmarks.learning_paper import AUTOENCODERS, OURS, edit_distance, graph_of, wrong_edges
from monitor.core.runtime.packing import pack
from monitor.water.hydraulics.network import read_network
from monitor.water.learning import encoder, training
from monitor.water.learning.encoder import Autoencoder
from monitor.water.learning.graph import Adjacency
from monitor.water.learning.training import train_autoencoder
from tests.learning.helpers import library_network


@pytest.mark.parametrize("name", ["Net1", "Net2", "Net3"])
def test_our_decoder_rebuilds_the_network_exactly(name):
    assert edit_distance(library_network(name), OURS, seed=0) == 0


def test_our_decoder_rebuilds_l_town_exactly(shared):
    assert edit_distance(read_network(shared / "data/water/networks/L-TOWN.inp"), OURS, seed=0) == 0


def test_the_inner_product_decoder_rebuilds_11_nodes_and_fails_on_97():
    assert edit_distance(library_network("Net1"), AUTOENCODERS["published"], seed=0) == 0
    assert edit_distance(library_network("Net3"), AUTOENCODERS["published"], seed=0) > 100


def test_the_published_encoder_is_kipf_and_wellings_formula():
    random = np.random.default_rng(0)
    graph = Adjacency.from_links(4, np.array([0, 1, 1, 2, 3]), np.array([1, 2, 3, 1, 3]))
    adjacency = np.array([[1, 1, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0], [0, 1, 0, 1]])
    normalised = adjacency / np.sqrt(np.outer(adjacency.sum(0), adjacency.sum(0)))
    features, first, second = (random.standard_normal(shape) for shape in ((4, 3), (3, 5), (5, 2)))
    embeddings = Autoencoder(features[:, 1:], {"first": first, "second": second}).embed(graph, features[:, None, :1])
    assert embeddings[:, 0] == pytest.approx(normalised @ (normalised @ features @ first).clip(0) @ second, abs=1e-5)


def test_edit_distance_counts_missing_and_surplus_edges(monkeypatch):
    monkeypatch.setattr(encoder, "PAIRS_AT_ONCE", 1)
    path = Adjacency.from_links(4, np.array([0, 1, 2]), np.array([1, 2, 3]))
    autoencoder = Autoencoder(np.empty((4, 0)), {"radius": np.array([1.5])})
    assert wrong_edges(autoencoder, path, np.array([[0.0], [1], [2], [3]])) == 0
    assert wrong_edges(autoencoder, path, np.array([[0.0], [0.5], [1], [9]])) == 2


def test_training_follows_from_the_seed():
    graph = graph_of(library_network("Net2"))
    attributes, design = np.random.default_rng(0).random((graph.nodes, 5, 2)), replace(OURS, steps=30)
    first, again, other = (
        pack(train_autoencoder(graph, attributes, design, np.random.default_rng(s))) for s in (1, 1, 2)
    )
    assert first == again != other


def test_the_second_loss_makes_the_embeddings_keep_the_attributes():
    graph = graph_of(library_network("Net1"))
    attributes, errors = np.random.default_rng(0).standard_normal((graph.nodes, 20, 1)), []
    for weight in 0.0, 10.0:
        design = replace(OURS, steps=150, attribute_weight=weight)
        embeddings = train_autoencoder(graph, attributes, design, np.random.default_rng(0)).embed(graph, attributes)
        errors += [*np.linalg.lstsq(embeddings.reshape(attributes.size, -1), attributes.ravel())[1]]
    assert errors[1] < errors[0] / 3


def test_a_graph_of_one_node_is_learned():
    graph, attributes = Adjacency(1, np.empty((0, 2), np.int64)), np.ones((1, 2, 1))
    design = replace(AUTOENCODERS["published"], steps=20)
    embeddings = train_autoencoder(graph, attributes, design, np.random.default_rng(0)).embed(graph, attributes)
    assert (embeddings**2).sum(axis=2).min() > 1, "the node is joined to itself"
    assert np.isfinite(embeddings).all()


def test_a_graph_with_fewer_nodes_than_a_node_has_neighbours_sought_is_rebuilt():
    path, attributes = Adjacency.from_links(3, np.array([0, 1]), np.array([1, 2])), np.ones((3, 1, 1))
    autoencoder = train_autoencoder(path, attributes, replace(OURS, steps=40), np.random.default_rng(0))
    assert wrong_edges(autoencoder, path, autoencoder.embed(path, attributes)[:, 0]) == 0


def test_a_step_of_training_meets_pairs_in_proportion_to_the_nodes(monkeypatch):
    pairs, nodes = [], 1000
    monkeypatch.setattr(training, "decode", lambda *given: pairs.append(len(given[1])) or encoder.decode(*given))
    path = Adjacency.from_links(nodes, np.arange(nodes - 1), np.arange(1, nodes))
    train_autoencoder(path, np.ones((nodes, 1, 1)), replace(OURS, steps=1), np.random.default_rng(0))
    edges, others = pairs
    assert edges == nodes - 1
    assert nodes < others < 10 * nodes


def test_a_small_network_is_learned_in_few_steps_from_any_seed():
    assert [edit_distance(library_network("Net1"), replace(OURS, steps=40), seed) for seed in range(3)] == [0] * 3

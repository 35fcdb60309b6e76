from dataclasses import replace

import numpy as np
import pytest

from benchmarks.learning_paper import AUTOENCODERS, OURS, edit_distance, graph_of, wrong_edges
from monitor.core.runtime.packing import pack
from monitor.water.hydraulics.network import read_network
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


def test_edit_distance_counts_missing_and_surplus_edges():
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

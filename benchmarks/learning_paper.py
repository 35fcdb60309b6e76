"""The experiments of Coelho et al.: leaks on four junctions, and how well each decoder rebuilds a network.

python -m benchmarks.learning_paper
"""

import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, cpu_seconds
from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.hydraulics.extended_period import ExtendedPeriod
from monitor.water.hydraulics.network import read_network
from monitor.water.learning.design import Design
from monitor.water.learning.graph import Adjacency
from monitor.water.learning.paper.classifier import PUBLISHED, NodeClassifier
from monitor.water.learning.training import train_autoencoder

LIBRARY = Path(find_spec("wntr").origin).parent / "library" / "networks"

# The paper names the parts (four junctions, four pipes, a pump, a source and a tank) and gives no sizes.
FOUR_JUNCTIONS = """
[JUNCTIONS]
1 10 10
2 12 10
3 15 10
4 18 10
[RESERVOIRS]
source 10
[TANKS]
tank 50 5 0 10 20 0
[PIPES]
a 1 2 1000 150 100
b 2 3 1000 100 100
c 2 4 1000 150 100
d 4 tank 1000 150 100
[PUMPS]
pump source 1 HEAD curve
[CURVES]
curve 45 50
[OPTIONS]
UNITS CMH
[END]
"""
LEAK_M3H = 10.0

OURS = Design(by_distance=True, positions=64, hidden=64, dimensions=16, steps=1500)
AUTOENCODERS = {"published": replace(PUBLISHED, positions=64, hidden=64, steps=1500, batch=1), "ours": OURS}


def graph_of(network):
    return Adjacency.from_links(len(network.node_ids), network.starts, network.ends)


def four_junctions():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "four.inp").write_text(FOUR_JUNCTIONS)
        return read_network(path)


def leak_day(network, junctions, flow=LEAK_M3H):
    """Return pressures and labels (24, nodes) of a day whose second half has leaks at these junctions."""
    leaking = np.outer(np.arange(24) >= 12, np.isin(network.node_ids, junctions))
    pressures = []
    with ExtendedPeriod(network) as run:
        for leaks in leaking:
            run.set_demands(network.mean_demands() + flow * leaks)
            run.solve()
            pressures.append(run.pressures())
            run.advance(HOUR_S)
    return np.array(pressures), leaking


def four_junction_accuracy(training_days, seed):
    """Train on days given as (junctions, flow), and classify the junctions on a day with a leak at junction 3."""
    network = four_junctions()
    graph = graph_of(network)
    days = [leak_day(network, *day) for day in training_days]
    classifier = NodeClassifier.train(graph, *map(np.vstack, zip(*days, strict=True)), np.random.default_rng(seed))
    pressures, leaking = leak_day(network, ["3"])
    said = np.array([classifier.votes(graph, frame) > 0.5 for frame in pressures])
    return float((said == leaking)[:, : network.junctions].mean())


TRAININGS = {
    "all junctions leak at once, as published": [(list("1234"), LEAK_M3H)],
    "one at a time, as in fit; other flows than the test's": [
        ([junction], share * LEAK_M3H) for junction in "1234" for share in (0.8, 1.2)
    ],
}


def wrong_edges(autoencoder, graph, embeddings):
    """Count the edges to add and remove between the graph and the rebuilt one, each node keeping its name."""
    rebuilt = autoencoder.rebuild(embeddings)
    right = int(graph.joins(rebuilt).sum()) if len(rebuilt) else 0
    return len(rebuilt) + len(graph.edges) - 2 * right


def edit_distance(network, design, seed):
    """Node features are all 1, as in the paper's first case, and the positions."""
    graph = graph_of(network)
    attributes = np.ones((graph.nodes, 1, 1))
    autoencoder = train_autoencoder(graph, attributes, design, np.random.default_rng(seed))
    return wrong_edges(autoencoder, graph, autoencoder.embed(graph, attributes)[:, 0])


def main():
    seeds = range(5)
    print("Four junctions: accuracy for each seed")
    for name, days in TRAININGS.items():
        print(f"  {name}:", *(f"{four_junction_accuracy(days, seed):.1%}" for seed in seeds))

    networks = {"four junctions": four_junctions()}
    for path in [*(LIBRARY / f"Net{number}.inp" for number in "123"), SHARED / "data/water/networks/L-TOWN.inp"]:
        if path.exists():
            networks[path.stem] = read_network(path)
        else:
            print(f"skipping {path}, which is absent")
    print("Graph edit distance for each seed")
    for name, network in networks.items():
        graph = graph_of(network)
        print(f"  {name}, {graph.nodes} nodes and {len(graph.edges)} edges")
        for decoder, design in AUTOENCODERS.items():
            seconds, distances = cpu_seconds(lambda n=network, d=design: [edit_distance(n, d, seed) for seed in seeds])
            print(f"    {decoder}:", *distances, f"({seconds / len(seeds):.1f} CPU s each)")


if __name__ == "__main__":
    main()

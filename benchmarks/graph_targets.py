"""Errors against the paper's greedy search, and speed against its direct scores: python -m benchmarks.graph_targets"""

import numpy as np
from pandapower.converter.pypower import to_ppc
from pandapower.networks import case2869pegase
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from threadpoolctl import threadpool_limits

from benchmarks.common import cpu_seconds
from benchmarks.graph_trials import FILTERS, f_score, trial
from monitor.core.runtime.progress import progress
from monitor.graph import EdgeModel, Graph, Injections, edge_scores, identify, search
from monitor.graph.responses import solver
from tests.graph import plain

TRIALS = 200
KNOWN = {"signal_var": 1.0, "noise_var": 0.1}
METHODS = {"greedy": KNOWN | {"method": "greedy"}, "default": KNOWN, "default, variances estimated": {}}


def errors(name, graph_filter):
    random = np.random.default_rng(4)
    truths, answers = [], {method: [] for method in METHODS}
    for _ in progress(range(TRIALS), name):
        weights = plain.watts_strogatz(50, random)
        lost, covariance = trial(weights, graph_filter, 0.1, 1000, 5, random)
        truths.append(lost)
        for method, options in METHODS.items():
            answers[method].append(identify(weights, covariance, graph_filter, 1000, **options).edges)
    missed = {method: 1 - f_score(named, truths) for method, named in answers.items()}
    for method, share in missed.items():
        print(f"{name}, {method}: 1 - F = {share:.3f}, {share / missed['greedy']:.2f} of the greedy search's")


def speed(name, graph_filter):
    random = np.random.default_rng(5)
    weights = plain.watts_strogatz(300, random)
    case = weights, trial(weights, graph_filter, 0.1, 1000, 5, random)[1], graph_filter, 1.0, 0.1
    ours, scores = cpu_seconds(lambda: edge_scores(*case), repeats=10)
    direct, expected = cpu_seconds(lambda: plain.edge_scores(*case))
    bare = len(scores) * cpu_seconds(lambda: np.linalg.eigh(laplacian(weights)), repeats=10)[0]
    print(
        f"{name}, 300 nodes: {1000 * ours:.0f} ms, {direct / ours:.0f}x the direct formula's speed, "
        f"{bare / ours:.0f}x that of its eigendecompositions alone; "
        f"scores differ by {max(abs(scores[edge] - expected[edge]) for edge in scores):.0e}"
    )


def large_grid():
    """The physical model on PEGASE's 2,869 buses, a quarter of them observed, after the loss of its busiest line."""
    case, random = to_ppc(case2869pegase(), init="flat"), np.random.default_rng(7)
    branches, nodes = case["branch"].real, len(case["bus"])
    graph = Graph.of(nodes, branches[:, 0], branches[:, 1], 1 / branches[:, 3])
    generation = np.bincount(case["gen"][:, 0].astype(int), case["gen"][:, 1], nodes)
    injections = (generation - case["bus"][:, 2]) / case["baseMVA"]
    identity, (reference, *observed) = sparse.eye_array(nodes, format="csr"), random.permutation(nodes)[: nodes // 4]
    observation = identity[observed] - identity[[reference] * len(observed)]
    spread = sparse.diags_array((0.01 * injections) ** 2 + 1e-6, format="csr")
    response = Injections(observation, injections[None], spread, 1e-8 * (np.eye(len(observed)) + 1))
    building, model = cpu_seconds(lambda: EdgeModel(graph, response))
    flows = graph.weights * graph.across(solver(graph, None)(injections))
    lost = int(np.argmax(np.abs(flows) * ~model.changes_islands))
    updating, after = cpu_seconds(lambda: model.toggled(lost))
    covariance = after.covariance
    scoring, _ = cpu_seconds(lambda: model.given(covariance).scores(), repeats=2)
    searching, found = cpu_seconds(lambda: search(model.given(covariance), samples=5, prior=-10.0))
    print(
        f"PEGASE, {len(observed)} channels: build {building:.2f} s, score {len(flows)} edges {scoring:.2f} s, "
        f"update {updating:.2f} s, search {searching:.2f} s; lost edge {lost}, found {found.edges}"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        large_grid()
        for measure in (speed, errors):
            for named_filter in FILTERS.items():
                measure(*named_filter)

"""Redraws the paper's ROC, F-score and run-time figures in docs/figures: python -m benchmarks.graph_paper"""

from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from pandapower.converter.pypower import to_ppc
from pandapower.networks import case118
from sklearn.metrics import roc_auc_score, roc_curve
from threadpoolctl import threadpool_limits

from benchmarks import graph_baselines as baselines
from benchmarks.common import cpu_seconds
from benchmarks.graph_trials import FILTERS, f_score, trial
from monitor.core.runtime.progress import progress
from monitor.graph import GMRF, edge_scores, identify
from monitor.graph.detection import pooled_evidence
from tests.graph import plain

FOLDER = Path(__file__).parents[1] / "docs" / "figures"
ROC_TRIALS = 100
F_TRIALS = 20
LOSSES = 5
SEARCHES = {
    "greedy": {"method": "greedy"},
    "β = 1": {"method": "neighbourhood", "beta": 1},
    "β = 0": {"method": "neighbourhood", "beta": 0},
}
NAMES = ["Mainsight", *SEARCHES, "smoothness", "blind MSD", "GGM-GLRT", "constrained CGL", "greedy, direct scores"]


@cache
def ieee118():
    branches = to_ppc(case118(), init="flat")["branch"].real
    weights = np.zeros((118, 118))
    np.add.at(weights, tuple(branches[:, :2].astype(int).T), 1 / branches[:, 3])
    return weights + weights.T


SETUPS = {name: (partial(plain.watts_strogatz, 50), graph_filter) for name, graph_filter in FILTERS.items()} | {
    "IEEE 118, GMRF": (lambda _: ieee118(), GMRF())
}


def detectors(weights, covariance, graph_filter, samples, noise_var):
    scores = np.array(list(edge_scores(weights, covariance, graph_filter, 1.0, noise_var).values()))
    yield "Mainsight", pooled_evidence(samples / 2 * scores)
    for name, options in SEARCHES.items():
        found = identify(weights, covariance, graph_filter, samples, 1.0, noise_var, max_edges=LOSSES, **options)
        yield name, found.log_odds
    yield "smoothness", baselines.smoothness(weights, covariance)
    yield "blind MSD", baselines.blind_subspace(weights, covariance)


def identifiers(weights, covariance, graph_filter, samples, noise_var):
    """Our searches give edges; the baselines give each edge's suspicion."""
    for name, options in ({"Mainsight": {}} | SEARCHES).items():
        yield name, partial(identify, weights, covariance, graph_filter, samples, 1.0, noise_var, **options)
    yield "GGM-GLRT", partial(baselines.edge_exclusion, weights, covariance)
    yield "constrained CGL", partial(baselines.laplacian_learning, weights, covariance, graph_filter, noise_var)


def best_f_score(answers, truths):
    """A baseline gets the threshold that suits it best, chosen with the truth."""
    if not isinstance(answers[0], dict):
        return f_score([answer.edges for answer in answers], truths)
    cuts = np.quantile([value for answer in answers for value in answer.values()], np.linspace(0.7, 0.995, 60))
    return max(f_score([[e for e, value in a.items() if value >= cut] for a in answers], truths) for cut in cuts)


def roc(axes, title, graph_of, graph_filter, random):
    # The smoothness and subspace detectors set their thresholds for one graph, so it stays the same.
    weights, statistics = graph_of(random), defaultdict(list)
    faulty = np.repeat([0, 1], ROC_TRIALS)
    for fault in progress(faulty, title):
        _, covariance = trial(weights, graph_filter, 0.5, 100, LOSSES * fault, random)
        for name, statistic in detectors(weights, covariance, graph_filter, 100, 0.5):
            statistics[name].append(statistic)
    for name, values in statistics.items():
        draw(axes, name, *roc_curve(faulty, values)[:2])
    axes.set(title=title, xlabel="false-alarm rate", ylabel="detection rate")
    report(f"{title}, area under the ROC", {name: roc_auc_score(faulty, v) for name, v in statistics.items()})


def f_scores(axes, title, graph_of, graph_filter, random):
    decibels, curves = [0, 5, 10, 20, 30], defaultdict(list)
    for level in progress(decibels, title):
        truths, answers = [], defaultdict(list)
        for _ in range(F_TRIALS):
            weights, noise_var = graph_of(random), 10 ** (-level / 10)
            lost, covariance = trial(weights, graph_filter, noise_var, 1000, LOSSES, random)
            truths.append(lost)
            for name, run in identifiers(weights, covariance, graph_filter, 1000, noise_var):
                answers[name].append(run())
        for name, given in answers.items():
            curves[name].append(best_f_score(given, truths))
    for name, curve in curves.items():
        draw(axes, name, decibels, curve, marker=".")
    axes.set(title=title, xlabel="σx² / σw² (dB)", ylabel="F-score", ylim=(0, 1.02))
    report(f"{title}, F-score at 10 dB", {name: curve[decibels.index(10)] for name, curve in curves.items()})


def run_times(axes, title, graph_of, graph_filter, random):
    sizes, curves = [25, 50, 100, 200], defaultdict(list)
    for nodes in progress(sizes, title):
        weights = plain.watts_strogatz(nodes, random)
        _, covariance = trial(weights, graph_filter, 0.1, 100_000, 2, random)
        for name, run in identifiers(weights, covariance, graph_filter, 100_000, 0.1):
            curves[name].append(cpu_seconds(run, repeats=2)[0])
        curves[NAMES[-1]].append(cpu_seconds(partial(plain.greedy, weights, covariance, graph_filter))[0])
    for name, curve in curves.items():
        draw(axes, name, sizes, curve, marker=".")
    axes.set(title=title, xlabel="nodes", ylabel="CPU seconds", yscale="log")
    report(f"{title}, seconds at {sizes[-1]} nodes", {name: curve[-1] for name, curve in curves.items()})


def draw(axes, name, x, y, **style):
    axes.plot(x, y, label=name, color=f"C{NAMES.index(name)}", linewidth=2.2 if name == NAMES[0] else 1.1, **style)


def report(what, figures):
    print(f"{what}: " + ", ".join(f"{name} {value:.2f}" for name, value in figures.items()), flush=True)


def figure(name, panel, titles):
    page, panels = plt.subplots(1, len(titles), figsize=(3.2 * len(titles), 3.5), layout="constrained")
    for axes, title in zip(panels, titles, strict=True):
        panel(axes, title, *SETUPS[title], np.random.default_rng(6))
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False, fontsize=9)
    page.savefig(FOLDER / f"graph-{name}.png", dpi=80)


if __name__ == "__main__":
    with threadpool_limits(1):
        figure("roc", roc, SETUPS)
        figure("f-score", f_scores, SETUPS)
        figure("run-time", run_times, FILTERS)

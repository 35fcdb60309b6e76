from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.water.hydraulics.paths import Paths
from monitor.water.reporting.dispatch import AREA_SHARE, OWN_WEIGHT, Dispatch
from tests.water import town


@cache
def dispatch():
    return Dispatch(town.blank().network, Paths(town.blank().network))


def place(name):
    network = town.blank().network
    return network.pipes.tolist().index(network.link_ids.index(name))


def on_pipes(**named):
    probabilities = np.zeros(len(town.blank().network.pipes))
    probabilities[list(map(place, named))] = list(named.values())
    return probabilities


def drawn(seed, evenness):
    return np.random.default_rng(seed).dirichlet(np.full(len(town.blank().network.pipes), evenness))


def test_a_tie_goes_to_the_pipe_among_other_likely_ones():
    first, levelled = dispatch().lead(on_pipes(e00=0.3, e32=0.24, e33=0.23, e34=0.23))
    assert first == place("e33")
    assert levelled == pytest.approx(on_pipes(e00=0.265, e32=0.24, e33=0.265, e34=0.23))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(0.02, 5))
def test_the_leading_pipe_has_the_highest_probability_and_keeps_the_chance_nearby(seed, evenness):
    probabilities = drawn(seed, evenness)
    first, levelled = dispatch().lead(probabilities)
    assert levelled.sum() == pytest.approx(1)
    assert levelled[first] >= levelled.max() - 1e-4
    chance, plain = (probabilities[dispatch().reach(pipe)].sum() for pipe in (first, probabilities.argmax()))
    assert chance >= plain - OWN_WEIGHT


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(0.02, 5))
def test_a_search_area_holds_its_share_and_has_no_pipe_to_spare(seed, evenness):
    probabilities, network = drawn(seed, evenness), town.blank().network
    pipes, length = dispatch().search_area(probabilities)
    assert probabilities[pipes[:-1]].sum() < AREA_SHARE <= probabilities[pipes].sum() + 1e-9
    assert length == pytest.approx(network.lengths[network.pipes][pipes].sum())


@pytest.mark.parametrize(
    ("chance", "days", "volume", "located"),
    [(0.95, 0, 0, True), (0.7, 1, 100, False), (0.7, 1, 6000, True), (0.7, 35, 100, True), (0.45, 400, 1e6, False)],
)
def test_a_smaller_chance_will_do_as_time_or_water_runs_out(chance, days, volume, located):
    chances = on_pipes(e32=chance, e00=(1 - chance) / 2, e04=(1 - chance) / 2)
    assert dispatch().located(chances, place("e32"), None, days, volume) == located


def test_a_leak_is_no_longer_located_when_the_evidence_goes():
    assert dispatch().located(on_pipes(e32=0.5), place("e32"), place("e32"), 1, 0)
    assert not dispatch().located(on_pipes(e32=0.3), place("e32"), place("e32"), 1, 0)


def test_a_second_crew_counts_only_what_the_first_could_not_reach():
    assert not dispatch().located(on_pipes(e33=0.95), place("e34"), place("e32"), 1, 0)
    assert dispatch().located(on_pipes(e34=0.95), place("e34"), place("e32"), 1, 0)

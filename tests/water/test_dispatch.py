from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.clock import DAY
from monitor.water.calibration import as_given
from monitor.water.dispatch import OWN_WEIGHT, dispatch, lead
from monitor.water.evidence import Signatures
from monitor.water.ledger import Leak
from monitor.water.rehearsal import rehearse
from tests.water import town


@cache
def signatures():
    instruments = town.instruments()
    calibration = as_given(instruments, rehearse(instruments))
    return Signatures(calibration.typical_anchor(instruments), calibration.basis)


def place(name):
    network = town.blank().network
    return network.pipes.tolist().index(network.link_ids.index(name))


def on_pipes(**named):
    probabilities = np.zeros(len(signatures().log_prior))
    probabilities[list(map(place, named))] = list(named.values())
    return probabilities


def test_a_tie_goes_to_the_pipe_among_other_likely_ones():
    first, levelled = lead(on_pipes(e00=0.3, e32=0.24, e33=0.23, e34=0.23), signatures())
    assert first == place("e33")
    assert levelled == pytest.approx(on_pipes(e00=0.265, e32=0.24, e33=0.265, e34=0.23))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(0.02, 5))
def test_the_leading_pipe_has_the_highest_probability_and_none_moves_far(seed, evenness):
    probabilities = np.random.default_rng(seed).dirichlet(np.full(len(signatures().log_prior), evenness))
    first, levelled = lead(probabilities, signatures())
    assert levelled.sum() == pytest.approx(1)
    assert levelled[first] >= levelled.max() - 1e-4
    assert (np.abs(levelled - probabilities) <= probabilities).all()
    chance, plain = (probabilities[signatures().neighbours(pipe)].sum() for pipe in (first, probabilities.argmax()))
    assert chance >= plain - OWN_WEIGHT


@pytest.mark.parametrize(
    ("chance", "days", "volume", "located"),
    [(0.95, 0, 0, True), (0.6, 1, 100, False), (0.6, 1, 6000, True), (0.6, 35, 100, True), (0.45, 400, 1e6, False)],
)
def test_a_smaller_chance_will_do_as_time_or_water_runs_out(chance, days, volume, located):
    probabilities = on_pipes(e32=chance, e00=(1 - chance) / 2, e04=(1 - chance) / 2)
    leak = Leak.found_at(0, 0, np.zeros(1), np.eye(1), np.eye(1), probabilities)
    leak.confirmed, leak.volume = True, volume
    dispatch(leak, probabilities, signatures(), days * DAY, lasting=True)
    assert leak.located == located

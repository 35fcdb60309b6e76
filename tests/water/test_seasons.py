"""Floors and ceilings on rough seasons, so that a loss of accuracy or of honesty fails."""

import pytest

from benchmarks.water_seasons import Season, summary
from tests.learning.helpers import LIBRARY
from tests.water import town

pytestmark = pytest.mark.xdist_group("seasons")


@pytest.fixture(scope="module")
def scores():
    seasons = [
        *(Season(town.path(), seed, sensors=town.SENSORS) for seed in (1, 2)),
        *(Season(LIBRARY / f"{name}.inp", 1) for name in ("Net1", "Net3")),
    ]
    return summary(season.score() for season in seasons)


def test_most_leaks_are_found_and_few_alarms_are_false(scores):
    assert scores["found"] >= 0.7
    assert scores["phantoms"] <= 2
    assert scores["other_alarms"] <= 3


def test_three_call_outs_in_four_hit(scores):
    assert scores["call_outs"] >= 12
    assert scores["hits"] >= 0.75


def test_probabilities_come_true_as_often_as_they_say(scores):
    assert abs(scores["overclaim"]) <= 0.12
    assert scores["area_holds"] >= 0.85
    assert scores["area_holds"] == pytest.approx(scores["area_claims"], abs=0.12)

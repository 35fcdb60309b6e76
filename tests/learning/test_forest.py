from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

from monitor.core.runtime.packing import pack, unpack
from monitor.water.learning.forest import Forest


@settings(max_examples=20)
@given(seed=st.integers(0, 2**31), count=st.integers(2, 300), share=st.sampled_from([0, 0.1, 0.5, 1]))
def test_the_stored_forest_predicts_as_scikit_learn_does(seed, count, share):
    random = np.random.default_rng(seed)
    rows, positive = random.standard_normal((count, 4)).round(1), random.random(count) < share
    classifier = RandomForestClassifier(5, random_state=seed).fit(rows, positive)
    forest = unpack(pack(Forest.from_sklearn(classifier)), Forest)
    # Hundredths fall on the thresholds, which lie halfway between tenths.
    fresh = random.standard_normal((1500, 4)).round(2)
    expected = classifier.predict_proba(fresh) @ classifier.classes_.astype(float)
    assert forest.predict(fresh) == pytest.approx(expected, abs=1e-12)


def test_a_damaged_depth_is_refused_and_not_walked_for_ever():
    forest = Forest.train(np.eye(2), np.array([True, False]), trees=1, smallest_leaf=1, seed=0)
    with pytest.raises(ValueError, match="deeper"):
        replace(forest, depth=1 << 60)


def test_one_value_is_classified_by_a_leaf_above_the_deepest():
    rows = np.repeat([0.0, 1, 2], 20)[:, None]
    forest = Forest.train(rows, rows[:, 0] == 1, trees=1, smallest_leaf=1, seed=0)
    assert [forest.predict(row[None]).item() for row in rows[::20]] == [0, 1, 0]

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

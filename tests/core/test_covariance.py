import numpy as np
import pytest

from monitor.core.covariance import RollingCovariance, whitener

TRUE = np.array([[1, 0.6], [0.6, 2]])


def test_missing_values_do_not_shrink_the_estimate():
    random = np.random.default_rng(0)
    samples = random.multivariate_normal([0, 0], TRUE, 20_000)
    samples[random.random(samples.shape) < 0.3] = np.nan
    rolling = RollingCovariance.empty(2, memory=1e9)
    with pytest.raises(ValueError, match="need a prior"):
        rolling.add(samples)
    rolling.add(samples, TRUE)
    np.testing.assert_allclose(rolling.estimate(TRUE), TRUE, atol=0.05)


def test_only_a_covariance_can_be_whitened():
    np.testing.assert_allclose(whitener(TRUE) @ TRUE @ whitener(TRUE).T, np.eye(2), atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError):
        whitener(np.array([[1.0, 2], [2, 1]]))

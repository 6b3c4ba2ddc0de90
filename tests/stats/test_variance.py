import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import poisson

from sinc._counts.sparse import to_sparse
from sinc._stats.variance import estimate_technical_variance


def compute_exact_variance(mean):
    """Return Var log(1 + X) for X ~ Poisson(mean)."""
    counts = np.arange(20_000)
    return np.cov(np.log1p(counts), aweights=poisson.pmf(counts, mean), bias=True)


@pytest.mark.parametrize("estimator", ["poisson", "auto"])
def test_poisson_variance_is_averaged_over_depths(estimator):
    means = np.outer([1, 4], [1, 3, 40, 2000, 0])
    expected = np.mean([[compute_exact_variance(mean) for mean in row] for row in means], axis=0)
    assert_allclose(estimate_technical_variance(to_sparse(means), np.zeros(2, int), estimator), expected, rtol=0.01)


@pytest.mark.parametrize("estimator", ["trend", "auto"])
def test_trend_recovers_log_normal_noise_despite_class_effects(estimator):
    rng = np.random.default_rng(0)
    classes = np.arange(200) % 2
    log_means = rng.uniform(3, 6, 300) + rng.normal(0, 0.5, (2, 300))
    values = np.exp(log_means[classes] + rng.normal(0, 0.2, (200, 300)))
    values[:, 0] = 0
    variances = estimate_technical_variance(to_sparse(values), classes, estimator)
    assert variances[0] == 0
    assert_allclose(variances[1:], 0.2**2, rtol=0.15)


def test_array_of_variances_is_returned_unchanged():
    variances = np.array([0.1, 0.2])
    assert estimate_technical_variance(to_sparse(np.ones((3, 2))), np.zeros(3, int), variances) is variances

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from sinc._stats.logistic import compute_max_penalty, fit_elastic_net_path, fit_ridge_logistic

N_SAMPLES = 300


def draw_samples(n_classes):
    """Return features, of which only the first 4 of 10 are informative, and class indices."""
    rng = np.random.default_rng(0)
    classes = rng.integers(n_classes, size=N_SAMPLES)
    means = np.pad(rng.normal(size=(n_classes, 4)), [(0, 0), (0, 6)])
    return means[classes] + rng.normal(size=(N_SAMPLES, 10)), classes


def test_ridge_matches_scikit_learn():
    features, classes = draw_samples(3)
    actual = fit_ridge_logistic(features, np.eye(3)[classes], 0.02)
    weights = np.full(N_SAMPLES, 1 / (0.02 * N_SAMPLES))  # These set the penalty, under every scikit-learn release.
    expected = LogisticRegression(tol=1e-8).fit(features, classes, sample_weight=weights)
    np.testing.assert_allclose(actual, np.vstack([expected.intercept_, expected.coef_.T]), atol=5e-3)


def test_weighted_binary_ridge_without_intercept_matches_scikit_learn():
    features, classes = draw_samples(2)
    weights = np.where(classes, 0.1, 1)
    actual = fit_ridge_logistic(features, np.eye(2)[classes] * weights[:, None], 2 / N_SAMPLES, intercept=False)
    expected = LogisticRegression(fit_intercept=False, tol=1e-8).fit(features, classes, sample_weight=weights)
    np.testing.assert_allclose(actual[:, 1] - actual[:, 0], expected.coef_[0], atol=5e-3)


def test_penalty_for_each_feature_compensates_for_its_scale():
    features, classes = draw_samples(3)
    targets, scales = np.eye(3)[classes], np.linspace(0.5, 2, 10)
    actual = fit_ridge_logistic(features * scales, targets, 0.02 * scales**2)[1:] * scales[:, None]
    np.testing.assert_allclose(actual, fit_ridge_logistic(features, targets, 0.02)[1:], atol=5e-3)


def test_ridge_reaches_the_same_solution_from_a_warm_start():
    features, classes = draw_samples(3)
    targets = np.eye(3)[classes]
    actual = fit_ridge_logistic(features, targets, 0.02, fit_ridge_logistic(features, targets, 0.1))
    np.testing.assert_allclose(actual, fit_ridge_logistic(features, targets, 0.02), atol=5e-3)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_elastic_net_satisfies_the_optimality_conditions(l1_ratio):
    features, classes = draw_samples(3)
    targets = np.eye(3)[classes]
    *_, (slopes, intercepts) = fit_elastic_net_path(features, targets, [0.2, 0.1, 0.05], l1_ratio)
    residuals = targets - softmax(features @ slopes + intercepts, axis=1)
    gradient = features.T @ residuals / N_SAMPLES - 0.05 * (1 - l1_ratio) * slopes
    assert 0 < np.count_nonzero(slopes) < slopes.size
    np.testing.assert_allclose(gradient[slopes != 0], 0.05 * l1_ratio * np.sign(slopes[slopes != 0]), atol=2e-3)
    assert np.abs(gradient[slopes == 0]).max() < 0.05 * l1_ratio + 2e-3
    np.testing.assert_allclose(residuals.mean(axis=0), 0, atol=2e-3)


def test_max_penalty_is_where_the_first_slope_becomes_nonzero():
    features, classes = draw_samples(3)
    targets = np.eye(3)[classes]
    penalties = compute_max_penalty(features, targets, 0.5) * np.array([1.01, 0.95])
    (above, _), (below, _) = fit_elastic_net_path(features, targets, penalties, 0.5)
    assert not above.any()
    assert below[:4].any()
    assert not below[4:].any()

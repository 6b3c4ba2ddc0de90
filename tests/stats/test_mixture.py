import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from sinc._stats.mixture import Mixture, compute_log_likelihood, fit_mixture, run_e_step, run_m_step

PLANTED = Mixture(np.array([0.5, 0.3, 0.2]), np.array([[0.0, 0], [6, 0], [0, 7]]), np.array([[1, 0.4], [0.4, 1.5]]))


def draw_samples(n_samples=3000):
    rng = np.random.default_rng(0)
    components = rng.choice(3, n_samples, p=PLANTED.weights)
    return PLANTED.means[components] + rng.multivariate_normal([0, 0], PLANTED.covariance, n_samples), components


def compute_joint_densities(features):
    densities = [multivariate_normal(mean, PLANTED.covariance).pdf(features) for mean in PLANTED.means]
    return PLANTED.weights * np.column_stack(densities)


def test_e_step_follows_bayes_rule():
    features, _ = draw_samples(100)
    joint = compute_joint_densities(features)
    np.testing.assert_allclose(run_e_step(features, PLANTED), joint / joint.sum(axis=1, keepdims=True))


def test_e_step_subtracts_offsets_and_applies_log_priors():
    features, _ = draw_samples(100)
    offsets = np.random.default_rng(1).normal(size=features.shape)
    actual = run_e_step(features + offsets, PLANTED._replace(offsets=offsets), np.array([-np.inf, np.log(2), 0]))
    joint = compute_joint_densities(features) * [0, 2, 1]
    np.testing.assert_allclose(actual, joint / joint.sum(axis=1, keepdims=True))


def test_log_likelihood_matches_scipy_up_to_its_constant():
    features, _ = draw_samples(100)
    expected = np.log(compute_joint_densities(features).sum(axis=1)).sum() + features.size * np.log(2 * np.pi) / 2
    assert compute_log_likelihood(features, PLANTED) == pytest.approx(expected)


def test_m_step_ignores_samples_with_zero_weight():
    features, components = draw_samples(300)
    responsibilities = np.eye(3)[components]
    actual = run_m_step(features, responsibilities, 0, np.arange(300) < 100)
    expected = run_m_step(features[:100], responsibilities[:100], 0)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values)


def test_m_step_adds_shrinkage_to_the_diagonal():
    features, components = draw_samples(300)
    plain, shrunken = (run_m_step(features, np.eye(3)[components], value).covariance for value in (0, 0.5))
    np.testing.assert_allclose(shrunken - plain, 0.5 * np.median(plain.diagonal()) * np.eye(2), atol=1e-9)


def test_empty_component_and_constant_feature_give_finite_responsibilities():
    features = np.ones((5, 1))
    mixture = run_m_step(features, np.eye(2)[np.zeros(5, int)], 0.1)
    np.testing.assert_allclose(run_e_step(features, mixture), np.tile([1, 0], (5, 1)), atol=1e-3)


def test_em_recovers_planted_gaussians_and_agrees_with_scikit_learn():
    features, _ = draw_samples()
    initial = Mixture(np.ones(3), np.array([[1.0, 1], [3, -1], [-2, 3]]), 4 * np.eye(2))
    mixture = fit_mixture(features, initial, lambda responsibilities, _: run_m_step(features, responsibilities, 0), 20)
    np.testing.assert_allclose(mixture.weights / len(features), PLANTED.weights, atol=0.02)
    np.testing.assert_allclose(mixture.means, PLANTED.means, atol=0.1)
    np.testing.assert_allclose(mixture.covariance, PLANTED.covariance, atol=0.1)
    expected = GaussianMixture(3, covariance_type="tied", means_init=initial.means, tol=1e-6, random_state=0)
    np.testing.assert_allclose(mixture.means, expected.fit(features).means_, atol=0.01)

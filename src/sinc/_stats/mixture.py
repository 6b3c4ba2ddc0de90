"""Fit Gaussian mixtures whose components have one covariance matrix, by expectation-maximization (EM)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from sinc._utils import Array


class Mixture(NamedTuple):
    """The parameters of a Gaussian mixture with a tied covariance."""

    weights: Array
    """The prior weight of each component. The weights need not sum to 1."""
    means: Array
    """The mean of each component, of shape (components, features)."""
    covariance: Array
    """The covariance of every component, of shape (features, features)."""
    offsets: Array | float = 0
    """A shift of each sample that does not depend on its component, such as a batch effect: (samples, features)."""

    def compute_discriminant(self) -> tuple[Array, Array]:
        """Return the slopes (features, components) and the intercepts of the components' posterior logits."""
        slopes = np.linalg.solve(self.covariance, self.means.T)
        return slopes, np.log(self.weights) - (slopes.T * self.means).sum(axis=1) / 2


def run_e_step(features: Array, mixture: Mixture, log_priors: Array | float = 0) -> Array:
    """Return the responsibilities: the posterior probability of each component of `mixture` for each sample.

    `features` has the shape (samples, features). `log_priors` (samples, components) is added to the logits, so minus
    infinity excludes a component for a sample.
    """
    slopes, intercepts = mixture.compute_discriminant()
    return softmax((features - mixture.offsets) @ slopes + intercepts + log_priors, axis=1)


def run_m_step(features: Array, responsibilities: Array, shrinkage: float, weights: Array | None = None) -> Mixture:
    """Estimate a mixture from `features` (samples, features) and `responsibilities` (samples, components).

    The covariance is that of each sample's residual from its posterior mean, with `shrinkage` as in
    `estimate_covariance`. `weights` has one value per sample. A component without samples gets a mean of 0.
    """
    weighted = responsibilities if weights is None else responsibilities * weights[:, None]
    sizes = weighted.sum(axis=0) + 1e-3
    means = weighted.T @ features / sizes[:, None]
    return Mixture(sizes, means, estimate_covariance(features - responsibilities @ means, shrinkage, weights))


def estimate_covariance(residuals: Array, shrinkage: float, weights: Array | None = None) -> Array:
    """Return the covariance of `residuals` (samples, features), with one of `weights` for each sample.

    `shrinkage` times the median variance is added to the diagonal, which keeps the matrix invertible.
    """
    covariance = np.atleast_2d(np.cov(residuals.T, aweights=weights))
    return covariance + (shrinkage * np.median(covariance.diagonal()) + 1e-12) * np.eye(len(covariance))


def fit_mixture(
    features: Array, mixture: Mixture, m_step: Callable[..., Mixture], n_iterations: int, log_priors: Array | float = 0
) -> Mixture:
    """Refine the initial `mixture` of `features` (samples, features) by `n_iterations` of EM.

    `m_step(responsibilities, mixture)` returns the next mixture, so it applies the caller's constraints. `log_priors`
    (samples, components) is added to the logits in every E step.
    """
    for _ in range(n_iterations):
        mixture = m_step(run_e_step(features, mixture, log_priors), mixture)
    return mixture


def compute_log_likelihood(features: Array, mixture: Mixture) -> float:
    """Return the log likelihood of `features` (samples, features) under a `mixture` whose weights sum to 1.

    The term -log(2 * pi) / 2 for each value is left out, because it is the same for every mixture.
    """
    residuals = (features - mixture.offsets)[:, None] - mixture.means
    distances = np.sum(residuals @ np.linalg.inv(mixture.covariance) * residuals, axis=2)
    log_densities = -(distances + np.linalg.slogdet(mixture.covariance)[1]) / 2
    return float(logsumexp(np.log(mixture.weights) + log_densities, axis=1).sum())

"""Maximize the negative binomial quasi-likelihood of samples that are non-negative sums of class profiles.

The argument `xp` is `numpy` or `jax.numpy`. `fractions` has each gene's fraction of a sample's counts, as (samples,
genes), and `reads` the samples' effective numbers of reads, as (samples, 1). `profiles` has the shape (classes, genes).
"""

from typing import Any

import numpy as np

from sinc._utils import Array

DISPERSION = 0.6
"""The squared coefficient of variation of a gene around its expectation, which includes the error of the profiles."""
N_ITERATIONS = 32
"""The number of updates of a sample's loadings. More would only fit noise between similar classes."""


def compute_gradient_terms(fractions: Any, reads: Any, expected: Any) -> tuple[Any, Any]:
    """Return the positive and the negative term of the gradient with respect to the `expected` fractions."""
    precisions = 1 / (1 / reads + DISPERSION * expected)
    return fractions * precisions / expected, precisions


def update_loadings(
    fractions: Any, reads: Any, profiles: Any, loadings: Any, iteration_count: int = N_ITERATIONS, xp: Any = np
) -> Any:
    """Return the `loadings` (samples, classes) of the positive `profiles` after multiplicative updates.

    A loading of 0 stays 0, which excludes that class from that sample.
    """
    for _ in range(iteration_count):
        observed, precisions = compute_gradient_terms(fractions, reads, loadings @ profiles)
        factors = (observed @ profiles.T) / (precisions @ profiles.T)
        loadings = xp.where(loadings > 0, xp.maximum(loadings * factors, 1e-9), 0)
    return loadings


def compute_log_likelihoods(fractions: Array, reads: Array, expected: Array) -> Array:
    """Return each sample's log likelihood, up to a constant, if `expected` is scaled to the sum of its `fractions`."""
    odds = DISPERSION * reads * (expected * (fractions.sum(axis=1) / expected.sum(axis=1))[:, None] + 1e-9)
    return (fractions * reads * np.log(odds / (1 + odds)) - np.log1p(odds) / DISPERSION).sum(axis=1)

"""Map a cohort from a platform with another scale, such as a microarray, to the reference's scale, gene by gene.

Each gene gets the mean and the SD that the reference would have with the cohort's class proportions, which are
estimated. Standardizing to the reference's proportions would force those proportions on every cohort's predictions.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sinc._counts.sparse import build_csr, invert_nonzero, normalize_rows, take_genes, to_sparse
from sinc._stats.mixture import Mixture, compute_log_likelihood, fit_mixture, run_e_step
from sinc._stats.moments import compute_log_moments, subtract_row_medians
from sinc._utils import Array, Sparse

_SEPARATION_TOLERANCE = 0.15
"""The maximum relative difference between the class distances of an even cohort and of the reference.

The subgroups of one class are usually closer than two classes, and its outliers are farther.
"""
_TARGET_SUM = 1e6
"""The total to which each sample is normalized: counts per million."""
_N_ITERATIONS = 30
"""The number of EM iterations from each starting point."""


@dataclass(frozen=True)
class LogProfiles:
    """The reference's moments of log(1 + counts per million)."""

    means: Array
    """The mean of each class, of shape (classes, genes)."""
    variance: Array
    """Each gene's variance within the classes."""

    @classmethod
    def from_counts(cls, counts: Sparse, classes: Array, n_classes: int) -> Self:
        """Summarize `counts` (samples, genes) by the class indices `classes`."""
        moments = compute_log_moments(counts, classes, n_classes, _TARGET_SUM)
        return cls(moments.means.astype(np.float32), moments.within_variance.astype(np.float32))

    def compute_cohort_moments(self, proportions: Array) -> tuple[Array, Array]:
        """Return each gene's mean and SD in a cohort with the class `proportions`."""
        mean = proportions @ self.means
        return mean, np.sqrt(self.variance + proportions @ (self.means - mean) ** 2) + 1e-6

    def standardize_means(self, proportions: Array) -> Array:
        """Return the class means, of shape (classes, genes), as z-scores in a cohort with the class `proportions`."""
        mean, sd = self.compute_cohort_moments(proportions)
        return (self.means - mean) / sd


@dataclass(frozen=True)
class Rescaling:
    """A linear map for each gene, from one cohort's log expression to the reference's."""

    genes: Array
    """The indices of the measured genes. The next three fields have one value for each."""
    cohort_mean: Array
    """The cohort's mean log expression."""
    slopes: Array
    intercepts: Array

    @classmethod
    def fit(cls, counts: Sparse, measured: Array, profiles: LogProfiles, class_sizes: Array) -> Self | None:
        """Fit on one cohort's `counts`, with the gene mask `measured` and the reference's profiles and class sizes.

        Return None if the cohort does not determine its class proportions, and thus its scale.
        """
        genes = np.flatnonzero(measured)
        profiles = LogProfiles(profiles.means[:, genes], profiles.variance[genes])
        log_cpm = _compute_log_cpm(counts, genes)
        cohort_mean = log_cpm.mean(axis=0)
        deviations = subtract_row_medians(log_cpm - cohort_mean)
        inverse_sd = invert_nonzero(deviations.std(axis=0))
        proportions = _fit_proportions(deviations * inverse_sd, profiles, class_sizes / class_sizes.sum())
        if proportions is None:
            return None
        mean, sd = profiles.compute_cohort_moments(proportions)
        slopes = sd * inverse_sd
        return cls(genes, cohort_mean, slopes, mean - slopes * deviations.mean(axis=0))

    def __call__(self, counts: Sparse) -> Sparse:
        """Return `counts` as counts per million on the reference's scale. An empty sample stays empty."""
        log_cpm = _compute_log_cpm(counts, self.genes)
        mapped = np.maximum(subtract_row_medians(log_cpm - self.cohort_mean) * self.slopes + self.intercepts, 0)
        cpm = to_sparse(np.expm1(mapped) * log_cpm.any(axis=1, keepdims=True))
        return build_csr(cpm.data, self.genes[cpm.indices], cpm.indptr, counts.shape[1])


class _Fit(NamedTuple):
    """The result of one fitted mixture."""

    proportions: Array
    classes: Array
    """Each sample's most probable class."""
    separation: float
    """The distance between the cohort's classes, relative to the distance between the reference's."""
    log_likelihood: float


def _compute_log_cpm(counts: Sparse, genes: Array) -> Array:
    """Return log(1 + counts per million) of the columns `genes` of `counts`, as a dense array."""
    return np.log1p(take_genes(normalize_rows(counts, _TARGET_SUM), genes).toarray())


def _fit_proportions(standardized: Array, profiles: LogProfiles, prior: Array) -> Array | None:
    """Estimate the class proportions of a cohort from its `standardized` log expression (samples, genes).

    Mixtures are fitted along the axes that separate the classes of `profiles`, from the reference's proportions
    `prior`, from equal ones and from a majority of each class. The result is None if the best mixture has almost no
    minority, if its class distances differ from the reference's, or if a conflicting explanation is almost as likely.
    """
    class_count = len(prior)
    markers = profiles.standardize_means(prior) ** 3  # The cube gives most of the weight to the best markers.
    axes = np.linalg.svd(markers - markers.mean(axis=0), full_matrices=False)[2][: class_count - 1].T
    scores = (standardized - standardized.mean(axis=0)) @ axes
    covariance = scores.T @ scores / len(scores)
    ridge = (1e-2 * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))

    def run_constrained_m_step(responsibilities: Array, previous: Mixture) -> Mixture:
        """Return the next mixture. Its means are the class means of `profiles`, standardized for its proportions."""
        residuals = (scores[:, None] - previous.means).reshape(responsibilities.size, -1)
        scatter = (responsibilities.ravel() * residuals.T) @ residuals
        proportions = (responsibilities.sum(axis=0) + class_count * prior) / (len(scores) + class_count)
        return Mixture(proportions, profiles.standardize_means(proportions) @ axes, scatter / len(scores) + ridge)

    majorities = (class_count * np.eye(class_count) + prior) / (class_count + 1)
    fits = []
    for start in [prior, np.full(class_count, 1 / class_count), *majorities]:
        initial = Mixture(start, profiles.standardize_means(start) @ axes, covariance / 4 + ridge)
        fits.append(_evaluate_mixture(scores, fit_mixture(scores, initial, run_constrained_m_step, _N_ITERATIONS)))
    best = max(fits, key=lambda fit: fit.log_likelihood)

    one_class = compute_log_likelihood(scores, Mixture(np.ones(1), np.zeros_like(scores[:1]), covariance + ridge))
    conflicting = [fit.log_likelihood for fit in fits if np.mean(fit.classes != best.classes) > 0.5]
    is_decisive = best.log_likelihood - max([one_class, *conflicting]) > np.log(len(scores))
    # The prior counts as `class_count` samples. A smaller minority is as likely to consist of outliers.
    is_mixed = len(scores) - np.bincount(best.classes).max() >= class_count
    # A wrong distance matters in proportion to the SD between the classes, which is small if one class dominates.
    majority = max(best.proportions.max(), 0.5)
    is_separated = abs(best.separation - 1) * 2 * np.sqrt(majority * (1 - majority)) <= _SEPARATION_TOLERANCE
    return best.proportions if is_decisive and is_mixed and is_separated else None


def _evaluate_mixture(scores: Array, mixture: Mixture) -> _Fit:
    """Return how `mixture` assigns and fits the samples with `scores` (samples, axes)."""
    responsibilities, slopes = run_e_step(scores, mixture), mixture.compute_discriminant()[0]
    # Generalized least squares gives the factor by which the means should be scaled.
    expected = responsibilities.sum(axis=0) @ (mixture.means @ slopes).diagonal()
    separation = float(np.vdot(scores @ slopes, responsibilities) / (expected + 1e-30))
    return _Fit(mixture.weights, responsibilities.argmax(axis=1), separation, compute_log_likelihood(scores, mixture))

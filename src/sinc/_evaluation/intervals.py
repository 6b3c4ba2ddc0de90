"""95% confidence intervals for held-out results, which may be correlated within a group.

`groups` holds each sample's group index, and `weights` the fraction of an independent observation that it represents.
A sample's influence is its additive contribution to the error of an estimate.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from sinc._utils import Array

_Z = stats.norm.ppf(0.975)
# benchmarks/diagnostics.py measures the coverage that the next three factors give.
_FOLD_INFLATION = 1.5
"""Multiplies the variance of a cross-validated estimate, since the folds share most of their training samples."""
_UPPER_PROPORTION_INFLATION = 1.2
"""A further factor for a proportion's upper bound, since a fold trains on fewer samples than the final classifier."""
_UPPER_AUROC_INFLATION = 1.8
"""The same factor for an AUROC. It is larger because an AUROC also ranks the scores of different folds together."""


class Estimate(NamedTuple):
    """A value and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def estimate_proportion(outcomes: Array, groups: Array, weights: Array, n_repeats: int) -> Estimate:
    """Return the mean of the boolean `outcomes`, with Wilson's interval for the effective sample size.

    The arrays have one entry for each sample in each of `n_repeats` repeats. Repeats do not add to the effective size.
    """
    from statsmodels.stats.proportion import proportion_confint

    value, size, group_count = float(outcomes.mean()), len(outcomes) / n_repeats, len(np.unique(groups))
    if 1 < group_count < size:
        variance = _compute_cluster_variance((outcomes - value) / len(outcomes), groups)
        # If all outcomes are equal, the correlation within groups is unknown, so each group counts as one sample.
        size = min(size, value * (1 - value) / max(variance, 1e-300) if 0 < value < 1 else group_count)
    sizes = np.minimum(size / _FOLD_INFLATION / np.array([1, _UPPER_PROPORTION_INFLATION]), weights.sum() / n_repeats)
    (low, _), (_, high) = proportion_confint(value * sizes, sizes, method="wilson")
    return Estimate(value, float(np.clip(low, 0, value)), float(np.clip(high, value, 1)))


class AUROC(NamedTuple):
    """An area under the ROC curve, and each sample's influence on it (DeLong et al. 1988)."""

    value: float
    influences: Array

    @staticmethod
    def from_scores(scores: Array, is_positive: Array) -> "AUROC":
        """Compute the mean area over the rows of `scores` (repeats, samples), which are high where `is_positive`."""
        # A sample's placement is the fraction of the opposite class with which it is ranked in the correct order.
        placements, class_sizes = np.zeros((2, len(is_positive)))
        ranks = stats.rankdata(scores, axis=1)
        for mask in (is_positive, ~is_positive):
            fraction_below = (ranks[:, mask] - stats.rankdata(scores[:, mask], axis=1)).mean(axis=0) / np.sum(~mask)
            placements[mask] = np.where(is_positive[mask], fraction_below, 1 - fraction_below)
            class_sizes[mask] = mask.sum()
        value = float(placements[is_positive].mean())
        return AUROC(value, (placements - value) / class_sizes)


def compute_auroc_interval(
    area: AUROC, masks: Array, groups: Array, weights: Array, is_cross_validated: bool = True
) -> Estimate:
    """Return the score interval of `area`: the true areas within 1.96 of their own standard errors of it.

    Unlike DeLong's interval, it stays valid for an area near 1. `masks` has the shape (classes, samples), and marks the
    positives of each area that was averaged. `is_cross_validated` says that the scores come from cross-validation.
    """
    grid = np.linspace(0, 1, 2001)
    inflation = _FOLD_INFLATION * np.where(grid > area.value, _UPPER_AUROC_INFLATION, 1) if is_cross_validated else 1
    independent_variance = np.sum(area.influences**2)
    if independent_variance > 0 and 1 < len(np.unique(groups)) < len(groups):
        inflation *= max(_compute_cluster_variance(area.influences, groups) / independent_variance, 1)
    unweighted, weighted = (_compute_auroc_variance(grid, masks, w) for w in (np.ones(len(groups)), weights))
    accepted = grid[(grid - area.value) ** 2 <= _Z**2 * np.maximum(inflation * unweighted, weighted)]
    return Estimate(area.value, float(accepted.min(initial=area.value)), float(accepted.max(initial=area.value)))


def _compute_auroc_variance(areas: Array, masks: Array, weights: Array) -> Array:
    """Return the variance of the mean AUROC of the classes in `masks`, at each of the true `areas` (Newcombe 2006)."""
    positives = (masks @ weights)[:, None]
    negatives = weights.sum() - positives
    shape = (1 - areas) / (2 - areas) + areas / (1 + areas)
    variances = areas * (1 - areas) * (1 + max(weights.sum() / 2 - 1, 0) * shape) / (positives * negatives)
    # Every sample enters every class's area, so only half of the areas count as independent.
    return variances.mean(axis=0) / max(len(masks) / 2, 1)


def compute_paired_difference(value: float, influences: Array, groups: Array) -> tuple[Estimate, float]:
    """Return the interval of `value`, a paired difference of two methods, and its p-value by a t-test on `groups`."""
    # One discordant sample is added, as in Agresti and Min (2005), so that identical predictions give a nonzero width.
    standard_error = np.sqrt(_FOLD_INFLATION * (_compute_cluster_variance(influences, groups) + 1 / len(groups) ** 2))
    distribution = stats.t(max(len(np.unique(groups)) - 1, 1))
    half_width = float(distribution.ppf(0.975) * standard_error)
    estimate = Estimate(value, max(value - half_width, -1), min(value + half_width, 1))
    return estimate, float(2 * distribution.sf(abs(value) / standard_error))


def _compute_cluster_variance(influences: Array, groups: Array) -> float:
    """Return the cluster-robust variance of an estimate, from the sum of the `influences` within each of `groups`."""
    group_count = len(np.unique(groups))
    return float((np.bincount(groups, influences) ** 2).sum() * group_count / max(group_count - 1, 1))

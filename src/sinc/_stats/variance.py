"""Estimate each gene's technical variance: the variance of log(1 + count) that sequencing alone would cause."""

from collections.abc import Callable
from functools import cache, partial
from typing import Literal

import numpy as np
from scipy.special import gammaln

from sinc._counts.recovery import find_integer_rows
from sinc._counts.sparse import normalize_rows, sum_by_gene, sum_by_sample
from sinc._stats.moments import Moments, compute_log_moments
from sinc._utils import Array, Sparse

VarianceEstimator = Literal["auto", "poisson", "trend"]
_DEPTH_BIN_COUNT = 32
"""The Poisson variance is evaluated at the mean depth of this many bins of samples."""
_MAX_TABULATED_MEAN = 500.0
"""Above this Poisson mean, the variance of the log is 1 / mean to within 1%."""


def estimate_technical_variance(counts: Sparse, classes: Array, estimator: str | Array = "auto") -> Array:
    """Return each gene's technical variance in `counts`. If `estimator` is an array of variances, return it as is."""
    if not isinstance(estimator, str):
        return estimator
    fractions, totals = sum_by_gene(normalize_rows(counts)), sum_by_sample(counts)
    compute_moments = partial(compute_log_moments, counts, classes, classes.max() + 1)
    return estimate_variance_from_sums(fractions, totals, find_integer_rows(counts), compute_moments, estimator)


def estimate_variance_from_sums(
    fraction_sums: Array, totals: Array, is_integer: Array, compute_moments: Callable[[float], Moments], estimator: str
) -> Array:
    """Return each gene's technical variance. The `estimator` "auto" is "poisson" for counts, and otherwise "trend".

    `fraction_sums` holds each gene's sum of count / total. `totals` and `is_integer` have one value per sample.
    `compute_moments(total)` returns the log moments by class, with each sample scaled to `total`.
    """
    are_counts = is_integer.mean() >= 0.5
    if estimator == "poisson" or (estimator == "auto" and are_counts):
        return _estimate_poisson_variance(fraction_sums / max(fraction_sums.sum(), 1e-300), totals)
    return _estimate_trend_variance(compute_moments(float(np.median(totals[is_integer])) if are_counts else 1e6))


def _estimate_poisson_variance(fractions: Array, totals: Array) -> Array:
    """Return Var log(1 + X) for X ~ Poisson(fraction * total), for each of `fractions`, averaged over `totals`."""
    log_means, log_variances = _tabulate_poisson_variance()
    summed_variances = np.zeros(len(fractions))
    for bin_totals in np.array_split(np.sort(totals), min(_DEPTH_BIN_COUNT, len(totals))):
        means = np.maximum(fractions * bin_totals.mean(), 1e-300)
        # Below the table the variance is proportional to the mean, and above it to the inverse of the mean.
        clipped = np.clip(means, np.exp(log_means[0]), _MAX_TABULATED_MEAN)
        tabulated = np.exp(np.interp(np.log(clipped), log_means, log_variances))
        summed_variances += len(bin_totals) * tabulated * np.minimum(means / clipped, clipped / means)
    return np.where(fractions > 0, summed_variances / len(totals), 0)


@cache
def _tabulate_poisson_variance() -> tuple[Array, Array]:
    """Return a grid of log means, and at each the log of Var log(1 + X) for a Poisson variable X."""
    log_means = np.linspace(np.log(1e-4), np.log(_MAX_TABULATED_MEAN), 400)
    counts = np.arange(700)[:, None]
    probabilities = np.exp(counts * log_means - np.exp(log_means) - gammaln(counts + 1))
    deviations = np.log1p(counts) - (probabilities * np.log1p(counts)).sum(axis=0)
    return log_means, np.log((probabilities * deviations**2).sum(axis=0))


def _estimate_trend_variance(moments: Moments) -> Array:
    """Return the median within-class variance of the genes with a similar mean, interpolated at each gene's mean."""
    means, variances = moments.sums.sum(axis=0) / moments.sizes.sum(), moments.within_variance
    by_mean = np.argsort(means, kind="stable")[np.count_nonzero(means <= 0) :]
    if not len(by_mean):
        return np.zeros(len(means))
    bins = np.array_split(by_mean, int(np.clip(len(by_mean) // 25, 1, 50)))
    bin_means, bin_variances = ([np.median(values[genes]) for genes in bins] for values in (means, variances))
    return np.where(means > 0, np.interp(means, bin_means, bin_variances), 0)

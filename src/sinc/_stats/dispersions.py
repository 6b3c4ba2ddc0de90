"""Negative binomial dispersions and the Wald test, by the steps of DESeq2 (Love, Huber and Anders 2014).

The design always has one mean per class, so each step is vectorized over the genes. `counts` is a dense array of shape
(samples, genes), and `factors` holds each sample's size factor.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, polygamma
from scipy.stats import median_abs_deviation

from sinc._utils import Array, make_slices, map_in_threads

_MIN_DISPERSION = 1e-8
_MIN_MEAN = 0.5
"""Lower limit of a fitted mean count, so that a class without counts has a finite estimate."""
_RIDGE_PENALTY = 1e-6 / np.log(2) ** 2
"""DESeq2's penalty on a coefficient, converted from log2 to natural logs."""
_INVERSE_GOLDEN_RATIO = (np.sqrt(5) - 1) / 2
_Objective = Callable[[Array], Array]
"""Maps one log dispersion per gene to one value per gene."""


class Dispersions(NamedTuple):
    """The estimates for each gene. A gene without counts has NaN dispersions."""

    means: Array
    """The mean normalized count."""
    gene_wise: Array
    """The maximum likelihood dispersion."""
    trend: Array
    """The two coefficients of `dispersion = a0 + a1 / mean`, which all genes share."""
    final: Array
    """The dispersion after shrinkage toward the trend."""

    @property
    def fitted(self) -> Array:
        """The value of the trend at each gene's mean."""
        return self.trend[0] + self.trend[1] / np.where(self.means > 0, self.means, np.nan)


def fit_dispersions(counts: Array, factors: Array, classes: Array | None = None, shrink: bool = True) -> Dispersions:
    """Estimate each gene's dispersion within `classes`, and the trend of the dispersions against the mean.

    With `shrink`, the final estimates are shrunk toward the trend. Otherwise they are the gene-wise ones.
    """
    classes = np.zeros(len(counts), int) if classes is None else np.unique(classes, return_inverse=True)[1]
    design = np.equal.outer(np.arange(classes.max() + 1), classes).astype(float)
    residual_df = len(counts) - len(design)
    if residual_df < 1:
        raise ValueError("Dispersions need replicates, but every class has only one sample. Add samples.")
    normalized = counts / factors[:, None]
    means = normalized.mean(axis=0)
    is_expressed = means > 0
    counts, normalized = counts[:, is_expressed], normalized[:, is_expressed]
    class_means = (design @ normalized / design.sum(axis=1, keepdims=True))[classes]
    fitted_means = np.maximum(class_means * factors[:, None], _MIN_MEAN)
    bounds = np.array([_MIN_DISPERSION, max(10, len(counts))])

    def find_mode(prior_means: Array, prior_variance: float) -> Array:
        """Return each expressed gene's most probable dispersion, under a normal prior on its log."""

        def search_genes(genes: slice) -> Array:
            likelihood = _build_log_likelihood(counts[:, genes].copy(), fitted_means[:, genes].copy(), design)
            centers, scale = prior_means[genes], 2 * prior_variance
            return _maximize_objective(lambda x: likelihood(x) - (x - centers) ** 2 / scale, bounds, len(centers))

        gene_slices = make_slices(len(prior_means), 2**16 // len(counts))
        return np.exp(np.concatenate(list(map_in_threads(search_genes, gene_slices))))

    # DESeq2 starts from a moment estimate. It keeps that if it is at the lower bound, where the likelihood is flat, or
    # if the log likelihood improves by less than a millionth. The trend and the vst match DESeq2 only with this rule.
    initial = np.clip(_estimate_by_moments(normalized, factors, class_means, residual_df), *bounds)
    mode = find_mode(np.zeros(len(initial)), np.inf)
    initial_value, max_value = map(_build_log_likelihood(counts, fitted_means, design), np.log([initial, mode]))
    has_improved = (initial > 10 * _MIN_DISPERSION) & (max_value >= initial_value + np.abs(initial_value) / 1e6)
    gene_wise, shrunk = np.full((2, len(means)), np.nan)
    gene_wise[is_expressed] = np.where(has_improved, mode, initial)
    is_informative = gene_wise > 100 * _MIN_DISPERSION
    result = Dispersions(means, gene_wise, _fit_trend(means[is_informative], gene_wise[is_informative]), gene_wise)
    if not shrink:
        return result
    residuals = np.log(gene_wise / result.fitted)
    residual_sd = median_abs_deviation(residuals[is_informative], scale="normal") if is_informative.any() else 0
    prior_variance = max(residual_sd**2 - polygamma(1, residual_df / 2), 0.25)
    shrunk[is_expressed] = find_mode(np.log(result.fitted[is_expressed]), prior_variance)
    np.copyto(shrunk, gene_wise, where=residuals > 2 * residual_sd)  # Outliers above the trend are not shrunk.
    return result._replace(final=shrunk)


def _estimate_by_moments(normalized: Array, factors: Array, class_means: Array, residual_df: int) -> Array:
    """Return each gene's smaller moment estimate of dispersion: about the `class_means`, or about the overall mean."""
    floored, means = np.maximum(class_means, 1), normalized.mean(axis=0)
    within_classes = (((normalized - floored) ** 2 - floored) / floored**2).sum(axis=0) / residual_df
    return np.minimum(within_classes, (normalized.var(axis=0, ddof=1) - (1 / factors).mean() * means) / means**2)


def _build_log_likelihood(counts: Array, means: Array, design: Array) -> _Objective:
    """Build the Cox-Reid adjusted log likelihood of the genes' log dispersions, up to a constant.

    `means` holds the fitted value of each of `counts`. `design` has the shape (classes, samples), and is one-hot.
    """
    # The gamma functions cancel for a count of zero, so only the other counts are evaluated.
    samples, genes = np.nonzero(counts)
    y, mu = counts[samples, genes], means[samples, genes]

    def compute_log_likelihood(log_dispersions: Array) -> Array:
        size = np.exp(-log_dispersions)
        terms = gammaln(y + size[genes]) - gammaln(size)[genes] - y * np.log(mu + size[genes])
        excess = means / size
        adjustment = np.log(design @ (means / (1 + excess))).sum(axis=0) / 2
        return np.bincount(genes, terms, len(size)) - size * np.log1p(excess).sum(axis=0) - adjustment

    return compute_log_likelihood


def _maximize_objective(objective: _Objective, bounds: Array, gene_count: int) -> Array:
    """Return the log dispersion that maximizes `objective` for each gene, for dispersions within `bounds`.

    A coarse grid brackets the maximum, and golden-section search refines it.
    """
    grid = np.append(np.log(bounds[0]), np.linspace(-9, np.log(bounds[1]), 7))
    best_index = np.argmax([objective(np.full(gene_count, point)) for point in grid], axis=0)
    low, high = grid[np.maximum(best_index - 1, 0)], grid[np.minimum(best_index + 1, len(grid) - 1)]
    best = low + _INVERSE_GOLDEN_RATIO * (high - low)
    best_value = objective(best)
    for _ in range(16):
        probe = low + high - best
        probe_value = objective(probe)
        best, worse = np.where(probe_value > best_value, (probe, best), (best, probe))
        best_value = np.maximum(best_value, probe_value)
        low, high = np.where(worse < best, (worse, high), (low, worse))
    return np.where(best_index == 0, grid[0], best)


def _fit_trend(means: Array, dispersions: Array) -> Array:
    """Return the coefficients of a gamma regression of `dispersions` on 1 / `means`, refitted without outliers.

    If a coefficient is not positive, return the constant trend at the median dispersion.
    """
    if not len(means):
        return np.array([_MIN_DISPERSION, 0])
    design, coefficients = np.column_stack([np.ones(len(means)), 1 / means]), np.array([0.1, 1])
    for _ in range(10):
        previous, ratios = coefficients, dispersions / (design @ coefficients)
        is_inlier = (ratios > 1e-4) & (ratios < 15)
        for _ in range(25):
            scale = design[is_inlier] @ coefficients
            coefficients = np.linalg.lstsq(design[is_inlier] / scale[:, None], dispersions[is_inlier] / scale)[0]
            if (design @ coefficients <= 0).any():
                break
        if (coefficients <= 0).any():
            return np.array([np.median(dispersions), 0])
        if (np.log(coefficients / previous) ** 2).sum() < 1e-6:
            break
    return coefficients


def compute_wald_scores(counts: Array, factors: Array, classes: Array, dispersions: Array) -> Array:
    """Return each gene's Wald chi-square for the null hypothesis that all `classes` have the same mean.

    With two classes it is the square of DESeq2's `stat`. A gene whose dispersion is NaN gets minus infinity.
    """
    genes = np.isfinite(dispersions)
    class_masks = np.equal.outer(np.unique(classes), classes)
    fits = [_fit_log_means(counts[rows][:, genes], factors[rows, None], dispersions[genes]) for rows in class_masks]
    log_means, precisions = np.stack(fits, axis=1)
    scores = np.full(counts.shape[1], -np.inf)
    scores[genes] = (precisions * (log_means - np.average(log_means, 0, precisions)) ** 2).sum(axis=0)
    return scores


def _fit_log_means(counts: Array, factors: Array, dispersions: Array) -> tuple[Array, Array]:
    """Return each gene's log mean and its precision, by iteratively reweighted least squares. `factors` is a column."""
    log_means = np.log((counts / factors).mean(axis=0) + 0.1)
    for _ in range(100):
        weights, responses = compute_irls_terms(counts, factors, log_means, dispersions)
        previous, log_means = log_means, (weights * responses).sum(axis=0) / (weights.sum(axis=0) + _RIDGE_PENALTY)
        if np.abs(log_means - previous).max(initial=0) < 1e-5:
            break
    return log_means, weights.sum(axis=0)


def compute_irls_terms(counts: Array, factors: Array, log_means: Array, dispersions: Array) -> tuple[Array, Array]:
    """Return the weights and the working responses for one step of a negative binomial regression with a log link.

    `factors` has the shape (samples, 1). `log_means` is the current estimate of the log of the normalized mean.
    """
    means = np.maximum(factors * np.exp(log_means), _MIN_MEAN)
    return means / (1 + dispersions * means), np.log(means / factors) + (counts - means) / means

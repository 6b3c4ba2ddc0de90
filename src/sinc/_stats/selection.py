"""Filter, score and rank genes."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from sinc._counts.sparse import invert_nonzero
from sinc._stats.moments import Moments
from sinc._utils import Array

Selection = Literal["markers", "f-test", "wald"]
_ERROR_FLOOR = 0.2
"""Added to a marker score's standard error: the size of a typical batch effect on mean log expression."""
_MIN_SAMPLES_IN_BATCH = 3
"""A class with fewer samples in a batch has no usable variance there, so that batch is ignored for the class."""
_MIN_RELATIVE_SCORE = 0.05
"""Lower limit of a gene's score relative to the saturating score, so that no selected gene has a weight of 0."""


def apply_expression_filters(
    detection_rate: Array, log_mean: Array | None = None, *, max_zeros: float = 0.8, min_log_mean: float | None = None
) -> Array:
    """Return a mask of the genes that pass the SINC paper's two filters.

    The fraction of samples with a zero, 1 - `detection_rate`, must be below `max_zeros`. If both are given, the mean
    of log(1 + count), `log_mean`, must be at least `min_log_mean`.
    """
    mask = 1 - detection_rate < max_zeros - 1e-12
    return mask if min_log_mean is None or log_mean is None else mask & (log_mean >= min_log_mean)


def compute_marker_scores(moments: Moments, floor: float = _ERROR_FLOOR, batches: Iterable[Moments] = ()) -> Array:
    """Return t-scores of each class against all others, of shape (classes, genes). Genes without counts get -inf.

    The class's median standard error and `floor` are added to the denominator. If `batches` holds the moments of each
    batch, genes that mark a class in every batch score highest.
    """
    others = moments.pool_other_classes()
    is_expressed = moments.sums.sum(axis=0) > 0
    errors = np.sqrt(sum(side.scatter * invert_nonzero(side.sizes**2) for side in (moments, others)))
    median_errors = np.median(errors[:, is_expressed], axis=1, keepdims=True) if is_expressed.any() else 0
    differences = _adjust_for_batches(moments.means - others.means, batches)
    return np.where(is_expressed, differences / (errors + median_errors + floor + 1e-9), -np.inf)


def _adjust_for_batches(pooled_differences: Array, batches: Iterable[Moments]) -> Array:
    """Return each class's difference in mean from the other classes, less the SD of its mean between `batches`.

    The difference is a weighted mean of those within the batches. A class that no batch can compare with others keeps
    its row of `pooled_differences` (classes, genes). The SD excludes the variance that sampling explains.
    """
    sizes, weights = np.zeros((2, len(pooled_differences), 1))
    sums, squares, differences = np.zeros((3, *pooled_differences.shape))
    for batch in batches:
        others, size = batch.pool_other_classes(), np.where(batch.sizes >= _MIN_SAMPLES_IN_BATCH, batch.sizes, 0)
        weight = np.where(others.sizes >= _MIN_SAMPLES_IN_BATCH, size * others.sizes / batch.sizes.sum(), 0)
        weights, differences = weights + weight, differences + weight * (batch.means - others.means)
        sampling_noise = batch.scatter * invert_nonzero(np.maximum(size - 1, 0))
        sizes, sums, squares = sizes + size, sums + size * batch.means, squares + size * batch.means**2 - sampling_noise
    batch_sd = np.sqrt(np.maximum(squares * invert_nonzero(sizes) - (sums * invert_nonzero(sizes)) ** 2, 0))
    return np.where(weights > 0, differences * invert_nonzero(weights), pooled_differences) - batch_sd


def rank_markers(scores: Array) -> Array:
    """Reduce `scores` (classes, genes) to one score per gene: minus its best rank in any class, counted from 0.

    The top genes by this score hold equally many markers of each class. A score of -inf is preserved.
    """
    ranks = np.empty(scores.shape, np.int32)
    np.put_along_axis(ranks, np.argsort(-scores, axis=1, kind="stable"), np.arange(scores.shape[1]), axis=1)
    return np.where(np.isfinite(scores[0]), -ranks.min(axis=0), -np.inf)


def compute_gene_weights(scores: Array, saturating_score: float, exponent: float) -> Array:
    """Return each gene's weight, `min(highest score / saturating_score, 1) ** exponent`.

    `scores` has shape (classes, genes). If no score reaches `saturating_score`, the highest score replaces it.
    """
    max_scores = scores.max(axis=0)
    return np.clip(max_scores / min(saturating_score, max(max_scores.max(), 1e-9)), _MIN_RELATIVE_SCORE, 1) ** exponent


def compute_f_scores(moments: Moments) -> Array:
    """Return each gene's F statistic in a one-way analysis of variance. Genes without counts get -inf."""
    grand_means = moments.sums.sum(axis=0) / moments.sizes.sum()
    between_scatter = (moments.sizes * (moments.means - grand_means) ** 2).sum(axis=0)
    statistics = between_scatter / max(np.count_nonzero(moments.sizes) - 1, 1) / (moments.within_variance + 1e-12)
    return np.where(grand_means > 0, statistics, -np.inf)


def select_top_genes(scores: Array, n_genes: int | None) -> Array:
    """Return the indices of the `n_genes` highest finite `scores`, or of all for None, in ascending order of index."""
    ranked = np.argsort(-scores, kind="stable")[:n_genes]
    return np.sort(ranked[np.isfinite(scores[ranked])])

"""Statistics of a matrix that need not fit in memory, accumulated block by block."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sinc._counts import sparse
from sinc._counts.recovery import find_integer_rows
from sinc._stats.moments import Moments, compute_log_moments
from sinc._stats.variance import estimate_variance_from_sums
from sinc._utils import Array, Sparse

BlockReducer = Callable[[Callable[[Sparse, slice], Any], str], Any]
"""Calls a function on each block and its rows, and adds the named tuples that it returns. The text labels progress."""


class CountSummary(NamedTuple):
    """Sums over the samples for each gene, and values for each nonempty sample, as lists with one array per block."""

    summed_fractions: Array
    """The sum of count / total."""
    n_detected: Array
    """The number of samples with a nonzero count."""
    summed_logs: Array
    """The sum of log(1 + count)."""
    totals: list[Array]
    is_integer: list[Array]


def summarize_counts(sum_blocks: BlockReducer) -> CountSummary:
    """Summarize the matrix that `sum_blocks` reads, in one pass. Raise a ValueError if it has only zeros."""
    summary = sum_blocks(_summarize_block, "reading")
    if not summary.n_detected.any():
        raise ValueError("The matrix holds no counts: every value is zero. Pass a matrix or layer with counts.")
    return summary


def _summarize_block(counts: Sparse, rows: slice) -> CountSummary:
    totals, logs = sparse.sum_by_sample(counts), sparse.replace_values(counts, np.log1p(counts.data))
    gene_sums = map(sparse.sum_by_gene, (sparse.normalize_rows(counts), sparse.binarize_counts(counts), logs))
    return CountSummary._make([*gene_sums, [totals[totals > 0]], [find_integer_rows(counts)[totals > 0]]])


def compute_class_moments(sum_blocks: BlockReducer, classes: Array, total: float | None) -> Moments:
    """Return the moments of log(1 + count) by class, with each sample first scaled to `total` unless that is None.

    Empty samples, and those whose entry in `classes` is negative, are ignored.
    """
    return sum_blocks(partial(_compute_block_moments, classes, int(classes.max()) + 1, total), "reading")


def _compute_block_moments(classes: Array, n_classes: int, total: float | None, counts: Sparse, rows: slice) -> Moments:
    labeled = np.flatnonzero((classes[rows] >= 0) & (sparse.count_detected_genes(counts) > 0))
    return compute_log_moments(counts[labeled], classes[rows][labeled], n_classes, total)


def estimate_variance_in_blocks(
    sum_blocks: BlockReducer, summary: CountSummary, classes: Array, estimator: str
) -> Array:
    """Return each gene's technical variance, from the matrix's `summary`. The "trend" `estimator` reads it again."""
    totals, is_integer = np.concatenate(summary.totals), np.concatenate(summary.is_integer)
    compute_moments = partial(compute_class_moments, sum_blocks, classes)
    return estimate_variance_from_sums(summary.summed_fractions, totals, is_integer, compute_moments, estimator)

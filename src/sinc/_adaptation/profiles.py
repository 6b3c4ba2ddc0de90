"""Summarize each class by its mean expression, which is all that adaptation needs from the reference."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sinc._counts.recovery import estimate_read_counts
from sinc._counts.sparse import invert_nonzero, normalize_rows, sum_by_group
from sinc._stats.moments import compute_log_moments
from sinc._stats.selection import compute_marker_scores, rank_markers, select_top_genes
from sinc._utils import Array, Sparse

_N_MARKERS = 1000
"""The number of genes, over all classes, on which cells are compared with profiles."""
_N_SPECIFIC_MARKERS = 30
"""The number of genes of each class that `rank_specific_markers` returns."""


@dataclass(frozen=True)
class Profiles:
    """The mean expression of each class, with the amount of data that it is estimated from."""

    means: Array
    """Each gene's mean fraction of a sample's counts, of shape (classes, genes)."""
    sizes: Array
    """The number of samples of each class."""
    reads: Array
    """The total number of reads of each class."""

    @staticmethod
    def from_counts(counts: Sparse, classes: Array, n_classes: int) -> "Profiles":
        """Summarize `counts` (samples, genes) by the class indices `classes`. An absent class gets zeros."""
        sizes = np.bincount(classes, minlength=n_classes)
        means = sum_by_group(normalize_rows(counts), classes, n_classes) * invert_nonzero(sizes)[:, None]
        return Profiles(means.astype(np.float32), sizes, np.bincount(classes, estimate_read_counts(counts), n_classes))

    def select_genes(self, genes: Array) -> "Profiles":
        """Return the profiles of the columns `genes`, renormalized to sum to 1."""
        means = self.means[:, genes]
        totals = means.sum(axis=1)
        return Profiles(means * invert_nonzero(totals)[:, None].astype(np.float32), self.sizes, self.reads * totals)

    @property
    def overall_mean(self) -> Array:
        """Each gene's mean fraction of a sample's counts, over the samples of all classes."""
        return self.sizes @ self.means / self.sizes.sum()


@dataclass(frozen=True)
class MarkerProfiles(Profiles):
    """The reference's profiles, with marker scores."""

    scores: Array
    """The t-score of each class against the others, of shape (classes, genes)."""

    @classmethod
    def from_scored_counts(cls, counts: Sparse, classes: Array, n_classes: int) -> Self:
        """Summarize `counts` (samples, genes) by the class indices `classes`, and score every gene as a marker."""
        scores = compute_marker_scores(compute_log_moments(counts, classes, n_classes))
        return cls(**vars(Profiles.from_counts(counts, classes, n_classes)), scores=scores.astype(np.float32))

    def select_subset(self, classes: Array, genes: Array) -> "MarkerProfiles":
        """Return the profiles of the rows `classes` and the columns `genes`, renormalized to sum to 1."""
        subset, scores = self.select_genes(genes), self.scores[classes][:, genes]
        return MarkerProfiles(subset.means[classes], subset.sizes[classes], subset.reads[classes], scores)


def select_markers(scores: Array, measured: Array | bool = True) -> Array:
    """Return the indices of the best markers by `scores` (classes, genes), among the genes in the mask `measured`."""
    return select_top_genes(rank_markers(np.where(measured, scores, -np.inf)), _N_MARKERS)


def rank_specific_markers(means: Array, scores: Array) -> tuple[Array, Array]:
    """Return the gene indices and the scores of each class's most specific markers, best first: (classes, markers).

    `scores` (classes, genes) favors abundant genes, so it is discounted by the other classes' `means` of the gene.
    """
    other_means = (means.sum(axis=0) - means) / max(len(means) - 1, 1)
    scores = np.maximum(scores, 0) * np.maximum(1 - other_means / (means + 1e-9), 0) ** 2
    genes = np.argsort(-scores, axis=1, kind="stable")[:, :_N_SPECIFIC_MARKERS]
    return genes, np.take_along_axis(scores, genes, axis=1)

"""Detect a query whose samples are mixtures of cells, and find the samples in it that have no dominant type.

One sample cannot show this, because a single cell with ambient RNA or of an unknown type also fits as a mixture. In
spots, most classes are often accompanied by a second, dissimilar one, beyond a background that all samples share.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sinc._adaptation.profiles import Profiles
from sinc._counts.sparse import count_detected_genes, normalize_l2, take_genes
from sinc._mixtures.deconvolver import estimate_rna_contents
from sinc._mixtures.likelihood import compute_log_likelihoods, update_loadings
from sinc._mixtures.signature import Signature, read_fractions
from sinc._stats.folds import select_even_rows
from sinc._utils import Array, Sparse, format_function

_SAMPLE_SIZE_RANGE = (30, 400)
"""Fewer samples cannot show that they are spots, and more are not needed."""
_MIN_SECOND_FRACTION = 0.15
_MIN_LOG_LIKELIHOOD_RATIO = 5
"""A sample has a second type if that has this fraction of the two, and raises the log likelihood by this much."""
_MIN_CLASS_SIZE = 4
"""The number of samples from which a class counts as present in the query."""
_DIVERSITY_RANGE = (0, 0.6)
_MAX_MIXED_CELLS = (0.7, 0.24)
"""The fraction of samples with a second type, in the median class, that single cells do not exceed. It depends on the
mean distance between the samples' first types, because a sorted query is split among similar classes."""
_MIN_CELL_PURITY = 0.38
"""The median fraction of the dominant type and its relatives that single cells reach, even in imaging data."""
_MIN_DOMINANT_FRACTION = 0.9
"""The estimated fraction of cells from which a type dominates a sample. It allows for errors in the RNA contents."""


def describe_mixtures() -> str:
    """Return the message for a query in which most samples have no dominant type."""
    return (
        "Most samples have no dominant cell type, as in spots or bulk tissue, so their labels cannot be counted as "
        f"cells. {format_function('deconvolve')} estimates the fraction of each type in them."
    )


@dataclass(frozen=True)
class MixtureDetector:
    """Finds the samples of one batch that their predicted class does not dominate."""

    genes: Array
    """The indices of the measured genes."""
    signature: Signature
    contents: Array

    @classmethod
    def fit(cls, reference: Profiles, counts: Sparse, measured: Array, is_bulk: bool) -> Self | None:
        """Fit on one batch's `counts`, with a mask of its `measured` genes. Return None if they are single cells."""
        genes = np.flatnonzero(measured)
        counts = take_genes(counts[select_even_rows(counts.shape[0], _SAMPLE_SIZE_RANGE[1])], genes)
        counts, reference = counts[np.flatnonzero(count_detected_genes(counts))], reference.select_genes(genes)
        if counts.shape[0] < (1 if is_bulk else _SAMPLE_SIZE_RANGE[0]):
            return None
        signature = Signature.fit(reference, counts)
        if is_bulk or _are_spots(signature, *read_fractions(counts, signature.genes)):
            return cls(genes, signature, estimate_rna_contents(reference))
        return None

    def __call__(self, counts: Sparse, predictions: Array) -> Array:
        """Return whether each sample of `counts` is not dominated by its class index in `predictions`."""
        inputs = read_fractions(take_genes(counts, self.genes), self.signature.genes)
        cells = self.signature.estimate_loadings(*inputs) / self.contents
        return cells[np.arange(len(cells)), predictions] < _MIN_DOMINANT_FRACTION * cells.sum(axis=1)


def _are_spots(signature: Signature, fractions: Array, reads: Array) -> bool:
    """Return whether the samples with the marker `fractions` and `reads` are mixtures of several cells."""
    loadings = update_loadings(fractions, reads, signature.profiles, signature.pooled_loadings)
    loadings /= loadings.sum(axis=1, keepdims=True)
    first = loadings.argmax(axis=1)
    distances = _compute_class_distances(signature.profiles)[first]
    if np.median((loadings * (1 - distances)).sum(axis=1)) < _MIN_CELL_PURITY:
        return True
    # The query's own class means replace the reference's, whose misfit would look like a second type in every cell.
    memberships = np.eye(loadings.shape[1], dtype=np.float32)[first]
    sizes = memberships.sum(axis=0)
    is_present = sizes >= _MIN_CLASS_SIZE
    memberships *= is_present
    means = (memberships.T @ fractions + signature.profiles) / (memberships.sum(axis=0)[:, None] + 1)
    profiles = np.vstack([means, fractions.mean(axis=0) + 1e-9])
    diversity, distances = distances[:, first].mean(), distances * is_present
    rows, second = np.arange(len(first)), (loadings * distances).argmax(axis=1)
    # Each sample is fitted as the background with its first type, and with its first two.
    one_type = np.zeros((len(rows), len(profiles)), np.float32)
    one_type[rows, first], one_type[:, -1] = 0.7, 0.3
    two_types = one_type.copy()
    two_types[rows, second] += 0.2
    one_type, two_types = (update_loadings(fractions, reads, profiles, x, 15) for x in (one_type, two_types))
    one_fit, two_fit = (compute_log_likelihoods(fractions, reads, x @ profiles) for x in (one_type, two_types))
    second_fractions = (two_types[:, :-1] * distances).sum(axis=1) / two_types[:, :-1].sum(axis=1)
    is_mixed = (second_fractions > _MIN_SECOND_FRACTION) & (two_fit - one_fit > _MIN_LOG_LIKELIHOOD_RATIO)
    # A type that the reference lacks makes only one or two classes look mixed, so the median class decides.
    weights = np.minimum(sizes, 20) * is_present + 1e-9 * sizes
    mixed_fractions = np.bincount(first, is_mixed, len(sizes)) / np.maximum(sizes, 1)
    mixed_fraction = np.quantile(mixed_fractions, 0.5, weights=weights, method="inverted_cdf")
    return bool(mixed_fraction > np.interp(diversity, _DIVERSITY_RANGE, _MAX_MIXED_CELLS))


def _compute_class_distances(profiles: Array) -> Array:
    """Return how dissimilar each pair of class `profiles` is, from 0 to 1. Types of different lineages reach 1."""
    levels = np.sqrt(profiles / profiles.max(axis=0))
    directions = normalize_l2(levels - levels.min(axis=0))
    return np.clip((1 - directions @ directions.T) / 0.6, 0, 1)

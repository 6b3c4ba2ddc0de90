"""Fit a signature matrix for one query: marker profiles of the classes, as the query's platform would measure them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sinc._adaptation.profiles import Profiles
from sinc._counts.recovery import estimate_effective_reads
from sinc._counts.sparse import normalize_rows, sum_by_gene, take_genes
from sinc._mixtures.likelihood import N_ITERATIONS, compute_gradient_terms, update_loadings
from sinc._nn import runtime
from sinc._stats.selection import rank_markers, select_top_genes
from sinc._utils import Array, Sparse, make_slices

_GENES_PER_CLASS = 40
_GENE_COUNT_RANGE = (500, 2000)
AMBIENT_FRACTION = 0.1
"""The multiple of the query's mean that is added to each profile, for RNA that diffuses between samples."""
_PROFILE_PRIOR = 3
"""The information, in units of one precisely measured pure sample, that holds a profile at the reference's level."""
_N_PROFILE_UPDATES = 6
_N_POOLED_ITERATIONS = 50
_POOLED_PRIOR_PRECISION = 1
"""The precision of a normal prior on the differences between the classes' log loadings in the pooled query."""
TILE_ENTRIES = 2**16
"""The size of the dense tiles on which the loadings are updated, so that they stay in the CPU's cache."""


@dataclass(frozen=True)
class Signature:
    """The expected expression of each class in one query."""

    genes: Array
    """The indices of the markers."""
    profiles: Array
    """Each marker's fraction of a pure sample's counts, of shape (classes, markers)."""
    pooled_loadings: Array
    """The loading of each class in the mean of the query."""
    gains: Array
    """The platform's factor on each gene, markers or not."""

    @classmethod
    def fit(cls, reference: Profiles, counts: Sparse) -> Self:
        """Fit on `counts` (samples, genes), which has no empty row, and the class profiles of the `reference`."""
        mean = (sum_by_gene(normalize_rows(counts)) / counts.shape[0]).astype(np.float32)
        genes = select_signature_genes(reference, mean)
        means = add_pseudocounts(reference)
        floor = np.median(means[:, genes].max(axis=0)) / 20
        pooled_loadings = fit_pooled_loadings(mean[genes], means[:, genes], floor)
        gains = ((mean + floor) / (pooled_loadings @ means + floor)).astype(np.float32)
        prior = (means * gains + AMBIENT_FRACTION * mean)[:, genes]
        profiles = _adapt_profiles(*read_fractions(counts, genes), prior, pooled_loadings)
        return cls(genes, profiles, pooled_loadings, gains)

    @property
    def shift(self) -> float:
        """The SD of the markers' log gains: about 0.2 within a study, and 0.6 to 1.2 between platforms."""
        return float(np.log(self.gains[self.genes]).std())

    def estimate_loadings(self, fractions: Array, reads: Array) -> Array:
        """Return the loadings (samples, classes) for the result of `read_fractions`. They sum to about 1."""
        if accelerator := runtime.load_accelerator_module():
            constants = self.profiles, self.pooled_loadings
            return accelerator.map_row_tiles(update_loadings, (fractions, reads), constants)
        tiles = make_slices(len(fractions), TILE_ENTRIES // len(self.genes))
        return np.vstack([update_loadings(fractions[x], reads[x], self.profiles, self.pooled_loadings) for x in tiles])


def read_fractions(counts: Sparse, genes: Array) -> tuple[Array, Array]:
    """Return the fraction of each row of `counts` in each of `genes`, and its effective reads as (samples, 1)."""
    fractions = normalize_rows(counts)
    return take_genes(fractions, genes).toarray(), estimate_effective_reads(fractions)[:, None]


def add_pseudocounts(reference: Profiles) -> Array:
    """Return the means of `reference` plus a third of a read, since an undetected gene may still be expressed."""
    return (reference.means + 0.3 / np.maximum(reference.reads, 1)[:, None]).astype(np.float32)


def select_signature_genes(reference: Profiles, query_mean: Array) -> Array:
    """Return equally many genes of each class, by their fold change over the others, that `query_mean` detects."""
    means, class_count = reference.means, len(reference.means)
    peaks = means.max(axis=0)
    floors = np.median(peaks[peaks > 0]) / 5 + 3 / np.maximum(reference.reads, 1)[:, None]
    scores = np.log((means + floors) / ((means.sum(axis=0) - means) / (class_count - 1) + floors))
    gene_count = int(np.clip(_GENES_PER_CLASS * class_count, *_GENE_COUNT_RANGE))
    return select_top_genes(rank_markers(np.where(query_mean * peaks > 0, scores, -np.inf)), gene_count)


def fit_pooled_loadings(mean: Array, profiles: Array, floor: float) -> Array:
    """Return the loadings of `profiles` (classes, genes) that leave the smallest log gains to explain `mean`.

    This is a least squares fit of the logs, by damped Gauss-Newton steps. `floor` is a pseudocount.
    """
    class_count = len(profiles)
    penalty = _POOLED_PRIOR_PRECISION * (np.eye(class_count) - 1 / class_count)
    log_loadings = np.full(class_count, -np.log(class_count))
    for _ in range(_N_POOLED_ITERATIONS):
        terms = np.exp(log_loadings)[:, None] * profiles
        expected = terms.sum(axis=0) + floor
        jacobian, weights = terms / expected, 1 - floor / (expected + mean)
        gradient = jacobian @ (weights * np.log((mean + floor) / expected)) - penalty @ log_loadings
        hessian = (jacobian * weights) @ jacobian.T + penalty + 1e-3 * np.eye(class_count)
        log_loadings += 0.7 * np.clip(np.linalg.solve(hessian, gradient), -0.5, 0.5)
    return np.exp(log_loadings).astype(np.float32)


def _adapt_profiles(fractions: Array, reads: Array, prior: Array, loadings: Array) -> Array:
    """Return the profiles that fit samples best near `prior` (classes, genes), alternating with their `loadings`.

    A gain is shared by all classes. This also corrects each class, as far as the samples differ in composition.
    """
    profiles = prior
    for _ in range(_N_PROFILE_UPDATES):
        loadings = update_loadings(fractions, reads, profiles, loadings, N_ITERATIONS // 2)
        observed, precisions = compute_gradient_terms(fractions, reads, loadings @ profiles)
        ratios = (profiles * (loadings.T @ observed) + _PROFILE_PRIOR) / (
            prior * (loadings.T @ precisions) + _PROFILE_PRIOR
        )
        # Each profile keeps its total, which defines the unit of its loadings.
        profiles = prior * ratios / np.average(ratios, axis=1, weights=prior, keepdims=True)
    return profiles

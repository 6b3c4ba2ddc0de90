"""Group the cells of a batch into metacells: small, overlapping groups whose mean has little sampling noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from sinc._adaptation.embedding import N_COMPONENTS, Embedding, compute_root_moments, select_variable_genes
from sinc._adaptation.neighbors import find_nearest_neighbors
from sinc._adaptation.profiles import select_markers
from sinc._counts.recovery import estimate_effective_reads
from sinc._counts.sparse import normalize_rows, take_genes
from sinc._utils import Array, Sparse

_METACELLS_PER_ROOT = 3
"""A batch of n cells gets this many times sqrt(n) metacells, so that both their number and their size grow."""
_N_MEMBERSHIPS = 4
"""The number of nearest metacells among which each cell is divided."""
_HALF_WEIGHT_CELLS = 100
"""The batch size at which what is estimated from the batch alone, such as its variable genes, has half its weight."""
_N_KMEANS_ITERATIONS = 6


@dataclass(frozen=True)
class Metacells:
    """The k-means centers of a batch in its embedding, to which any cell of the batch can be assigned."""

    embedding: Embedding
    centers: Array
    """The coordinates of the metacells, of shape (metacells, components)."""
    bandwidth: float
    """The mean squared distance from a cell to its second nearest center."""

    @classmethod
    def fit(cls, counts: Sparse, marker_scores: Array) -> Self:
        """Fit on `counts` (cells, genes), weighting genes by the reference's `marker_scores` (classes, genes)."""
        cell_count = counts.shape[0]
        n_components = min(N_COMPONENTS, int(1.3 * np.sqrt(cell_count)))
        embedding = Embedding.fit(counts, *_weight_genes(counts, marker_scores), n_components)
        coordinates = embedding(counts)
        centers = _run_kmeans(coordinates, round(_METACELLS_PER_ROOT * cell_count**0.5))
        second_nearest = centers[find_nearest_neighbors(coordinates, centers, 2)[:, -1]]
        return cls(embedding, centers, float(np.square(coordinates - second_nearest).sum(axis=1).mean()) + 1e-9)

    def compute_memberships(self, coordinates: Array) -> Sparse:
        """Return the weights (cells, metacells) of cells at `coordinates`. Each row sums to 1."""
        nearest = find_nearest_neighbors(coordinates, self.centers, _N_MEMBERSHIPS)
        distances = np.square(coordinates[:, None] - self.centers[nearest]).sum(axis=2)
        weights = softmax(-_N_MEMBERSHIPS * distances / self.bandwidth, axis=1).astype(np.float32)
        row_starts = np.arange(len(nearest) + 1) * nearest.shape[1]
        return sp.csr_array((weights.ravel(), nearest.ravel(), row_starts), (len(nearest), len(self.centers)))


@dataclass(frozen=True)
class PooledBatch:
    """The mean expression of the metacells of a batch."""

    pooling: Sparse
    """The matrix (metacells, cells) that averages the cells' values within each metacell."""
    sizes: Array
    """The number of cells in each metacell, as a sum of memberships."""
    overlap: Array
    """The matrix (metacells, metacells) that averages each metacell's values with those that share its cells."""
    fractions: Array
    """Each gene's mean fraction of a cell's counts, of shape (metacells, genes)."""
    reads: Array
    """The number of reads of one sample that would have the same sampling noise, of shape (metacells, 1)."""

    @classmethod
    def from_counts(cls, counts: Sparse, memberships: Sparse, genes: Array) -> Self:
        """Pool the columns `genes` of `counts`, which has no empty row, by the cells' `memberships`."""
        sizes = memberships.sum(axis=0) + np.float32(1e-9)
        pooling = sp.csr_array(memberships.T.multiply(1 / sizes[:, None]))
        fractions = normalize_rows(counts)
        reads = estimate_effective_reads(fractions)
        pooled_reads = 1 / (pooling.power(2) @ (1 / reads) + 1e-12).astype(np.float32)
        pooled_fractions = pooling @ take_genes(fractions, genes).toarray()
        return cls(pooling, sizes, (pooling @ memberships).toarray(), pooled_fractions, pooled_reads[:, None])

    @cached_property
    def diffusion(self) -> Array:
        """The matrix (metacells, metacells) that averages over two steps of `overlap`."""
        return self.overlap @ self.overlap

    def smooth(self, averaging: Array) -> Self:
        """Return this batch with its expression averaged by the matrix `averaging` (metacells, metacells)."""
        return replace(self, fractions=averaging @ self.fractions, reads=1 / (averaging**2 @ (1 / self.reads)))


def compute_size_weight(cell_count: int) -> float:
    """Return the weight, from 0 to 1, of an estimate from a batch of `cell_count` cells alone."""
    return cell_count / (cell_count + _HALF_WEIGHT_CELLS)


def _weight_genes(counts: Sparse, marker_scores: Array) -> tuple[Array, Array]:
    """Return the indices of the reference's markers and of the variable genes of `counts`, and a weight for each.

    A gene's weight is its importance over its SD. The markers separate the known types even in a small batch,
    and the variable genes separate the types that the reference lacks.
    """
    means, variances = compute_root_moments(counts)
    markers, variable = select_markers(marker_scores), select_variable_genes(means, variances)
    genes = np.union1d(markers, variable)
    scores = np.maximum(marker_scores.max(axis=0), 0)
    importance = np.minimum(scores[genes] / (np.quantile(scores[markers], 0.95) + 1e-9), 1)
    importance += np.isin(genes, variable) * compute_size_weight(counts.shape[0])
    return genes, importance / np.sqrt(variances[genes] + np.median(variances[genes]) + 1e-12)


def _run_kmeans(coordinates: Array, center_count: int) -> Array:
    """Return at most `center_count` k-means centers of `coordinates`, which do not depend on the order of its rows."""
    starts = np.random.default_rng(0).permutation(len(coordinates))[:center_count]
    centers = coordinates[np.argsort(coordinates[:, 0], kind="stable")[starts]]
    for _ in range(_N_KMEANS_ITERATIONS):
        nearest = find_nearest_neighbors(coordinates, centers, 1)
        assignments = (np.unique(nearest) == nearest).astype(np.float32)
        centers = assignments.T @ coordinates / assignments.sum(axis=0)[:, None]
    return centers

"""Embed the cells of one batch by principal components. No batch effect enters the distances within a batch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sinc._counts.products import multiply_sparse
from sinc._counts.sparse import (
    invert_nonzero,
    normalize_rows,
    replace_values,
    scale_to_weighted_norm,
    sum_by_gene,
    sum_weighted_squares,
    take_genes,
)
from sinc._stats.components import compute_principal_components
from sinc._stats.selection import select_top_genes
from sinc._utils import Array, Sparse

N_COMPONENTS = 24
_N_VARIABLE_GENES = 1000
"""The numbers of principal components and of variable genes on which distances between cells are computed."""


@dataclass(frozen=True)
class Embedding:
    """A projection of the weighted square roots of a cell's counts, scaled to unit length, on their principal axes."""

    genes: Array
    weights: Array
    """The indices of the genes, and the weight of each."""
    components: Array
    """The principal axes, of shape (genes, components)."""
    center: Array
    """The mean of the fitted cells along those axes."""

    @classmethod
    def fit(cls, counts: Sparse, genes: Array, weights: Array, n_components: int = N_COMPONENTS) -> Self:
        """Fit on the columns `genes` of `counts` (cells, genes), with one of `weights` for each."""
        features = _compute_root_features(counts, genes, weights)
        mean = features.mean(axis=0)
        features -= mean
        components = compute_principal_components(features, n_components, iteration_count=4)
        return cls(genes, weights, components, mean @ components)

    def __call__(self, counts: Sparse) -> Array:
        """Return the coordinates, of shape (cells, components), of `counts` with the same columns as in the fit."""
        counts = take_genes(counts, self.genes)
        roots = replace_values(counts, np.sqrt(counts.data))
        # The weights and the norms are applied to the small arrays, which saves three passes over the counts.
        scales = invert_nonzero(np.sqrt(sum_weighted_squares(roots, self.weights, roots.data))).astype(np.float32)
        return multiply_sparse(roots, self.weights[:, None] * self.components) * scales - self.center


def _compute_root_features(counts: Sparse, genes: Array, weights: Array) -> Array:
    """Return the square roots of the columns `genes` of `counts`, times `weights`, with rows of unit length."""
    counts = take_genes(counts, genes)
    features = scale_to_weighted_norm(replace_values(counts, np.sqrt(counts.data)), weights).toarray()
    return np.multiply(features, weights.astype(np.float32), out=features)


def compute_root_moments(counts: Sparse) -> tuple[Array, Array]:
    """Return the mean and the variance, over the rows of `counts`, of the square root of each gene's fraction."""
    fractions = normalize_rows(counts)
    means = sum_by_gene(replace_values(fractions, np.sqrt(fractions.data))) / counts.shape[0]
    return means, np.maximum(sum_by_gene(fractions) / counts.shape[0] - means**2, 0)


def select_variable_genes(means: Array, variances: Array) -> Array:
    """Return the indices of the genes whose `variances` most exceed those of genes with similar `means`."""
    expressed = np.flatnonzero(variances)
    if not len(expressed):
        return expressed
    noise = np.zeros(len(means))
    sorted_by_mean = expressed[np.argsort(means[expressed], kind="stable")]
    for gene_bin in np.array_split(sorted_by_mean, np.clip(len(expressed) // 40, 1, 50)):
        noise[gene_bin] = np.median(variances[gene_bin] / means[gene_bin]) * means[gene_bin]
    excess = (variances - noise) / np.sqrt(noise + np.median(noise[expressed]))
    return select_top_genes(np.where(variances > 0, excess, -np.inf), _N_VARIABLE_GENES)

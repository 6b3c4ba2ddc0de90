"""Project cells into an embedding of the reference, such as its UMAP, by their nearest anchors of the predicted class.

An anchor is the mean of a few reference cells that are adjacent in the embedding. Distances are measured in a linear
space in which such adjacent cells are close, so the projection follows whatever pipeline made the embedding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy.linalg

from sinc._adaptation.neighbors import find_nearest_neighbors, measure_nearest_neighbors
from sinc._counts.products import multiply_sparse
from sinc._counts.sparse import (
    invert_nonzero,
    normalize_rows,
    replace_values,
    scale_rows,
    sum_by_gene,
    sum_by_sample,
    take_genes,
)
from sinc._stats.components import compute_principal_components
from sinc._stats.folds import sample_by_class, sample_stratified
from sinc._stats.selection import select_top_genes
from sinc._utils import Array, Sparse

_TARGET_SUM = 1e4
_N_GENES = 2000
_N_COMPONENTS = 50
"""The normalization and the sizes of a standard scanpy analysis, which most embeddings come from."""
_MAX_CELLS = 8000
_MAX_CLASS_ANCHORS = 600
_CELLS_PER_ANCHOR = 3
_N_ADJACENT = 10
"""The number of neighbors in the embedding whose differences from a cell are taken as noise."""
_N_NEIGHBORS = 16
_TEMPERATURE = 10
"""A neighbor's weight falls by a factor of e with this much squared distance, in units of the noise variance."""
_ISLAND_RADIUS = 0.15
"""The distance, relative to the SD of the embedding, beyond which anchors are not averaged with each other."""


@dataclass(frozen=True)
class Projection:
    """A linear map from log-normalized counts to a latent space, and the anchors in that space."""

    key: str
    """The embedding's key in the reference's `obsm`."""
    genes: Array
    """The indices of the variable genes. The next two fields have a row for each."""
    means: Array
    components: Array
    anchors: Array
    """The latent coordinates of the anchors. The next two fields have a row for each."""
    positions: Array
    classes: Array

    @classmethod
    def fit(cls, key: str, counts: Sparse, classes: Array, positions: Array, rng: np.random.Generator) -> Self:
        """Fit on reference cells with `counts`, class indices `classes` and `positions`, which are NaN if missing."""
        rows = np.flatnonzero(np.isfinite(positions).all(axis=1))
        rows = rows[sample_stratified(classes[rows], _MAX_CELLS, rng)]
        counts, classes, positions = counts[rows], classes[rows], positions[rows].astype(np.float32)
        genes = _select_dispersed_genes(normalize_rows(counts, _TARGET_SUM))
        features = _compute_log_features(counts, genes, _TARGET_SUM).toarray()
        means = features.mean(axis=0)
        features -= means
        components = _fit_components(features, positions)
        latent = features @ components
        kept = sample_by_class(classes, _MAX_CLASS_ANCHORS, rng)
        anchors = np.zeros((len(kept), latent.shape[1]), np.float32)
        for index in np.unique(classes):
            members, is_member = np.flatnonzero(classes == index), classes[kept] == index
            size = _CELLS_PER_ANCHOR * max(1, len(members) // _MAX_CLASS_ANCHORS)
            adjacent = find_nearest_neighbors(positions[kept[is_member]], positions[members], size)
            anchors[is_member] = latent[members[adjacent]].mean(axis=1)
        return cls(key, genes, means, components, anchors, positions[kept], classes[kept])

    def embed(self, counts: Sparse, measured: Array, mean_fractions: Array) -> Array:
        """Return the latent coordinates of `counts`. A gene outside the mask `measured` is taken to be at its mean.

        `mean_fractions` has each gene's mean fraction of a reference cell's counts, which scales a gene panel.
        """
        features = _compute_log_features(counts, self.genes, _TARGET_SUM * float(mean_fractions @ measured))
        return multiply_sparse(features, self.components) - (self.means * measured[self.genes]) @ self.components

    def estimate_offsets(self, latent: Array, predictions: Array, class_count: int) -> Array:
        """Return by how much each class of a shifted batch lies off its anchors, as (classes, latent dimensions).

        Without this correction, a platform's remaining effect would put all cells of a class at one of its edges.
        """
        offsets = np.zeros((class_count, latent.shape[1]), np.float32)
        for index in np.intersect1d(predictions, self.classes):
            residuals = latent[predictions == index] - self.anchors[self.classes == index].mean(axis=0)
            offsets[index] = residuals.sum(axis=0) / (len(residuals) + 1)
        return offsets

    def compute_positions(self, latent: Array, predictions: Array) -> Array:
        """Return the positions of cells at `latent` with the class indices `predictions`. The index -1 gives NaN."""
        result = np.full((len(latent), self.positions.shape[1]), np.nan, np.float32)
        squared_radius = _ISLAND_RADIUS**2 * self.positions.var(axis=0).sum() + np.float32(1e-12)
        for index in np.intersect1d(predictions, self.classes):
            rows, members = np.flatnonzero(predictions == index), np.flatnonzero(self.classes == index)
            neighbors, distances = measure_nearest_neighbors(latent[rows], self.anchors[members], _N_NEIGHBORS)
            weights, candidates = np.exp(-distances / _TEMPERATURE), self.positions[members].T.take(neighbors, axis=1)
            # A plain mean could lie between two islands, so it is moved to the heavier one by reweighting.
            robust_weights = weights
            for _ in range(5):
                centers = np.einsum("dck,ck->dc", candidates, robust_weights) / np.einsum("ck->c", robust_weights)
                robust_weights = weights / (np.square(candidates - centers[..., None]).sum(axis=0) + squared_radius)
            result[rows] = centers.T
        return result


def _compute_log_features(counts: Sparse, genes: Array, total: float) -> Sparse:
    """Return log(1 + x) of the columns `genes`, where each row of `counts` is scaled to the sum `total`."""
    scaled = scale_rows(take_genes(counts, genes), total * invert_nonzero(sum_by_sample(counts)))
    return replace_values(scaled, np.log1p(scaled.data))


def _select_dispersed_genes(normalized: Sparse) -> Array:
    """Return the genes of `normalized` whose log dispersion is highest among genes of their mean, as Seurat does."""
    means, squares = (
        sum_by_gene(replace_values(normalized, normalized.data**power)) / normalized.shape[0] for power in (1, 2)
    )
    expressed = np.flatnonzero(means)
    dispersions = pd.Series(np.log(np.maximum(squares - means**2, 1e-12)[expressed] / means[expressed]))
    bins = dispersions.groupby(pd.cut(np.log1p(means[expressed]), 20, labels=False))
    scores = (dispersions - bins.transform("mean")) / bins.transform("std")
    return expressed[select_top_genes(scores.fillna(1).to_numpy(), _N_GENES)]


def _fit_components(centered: Array, positions: Array) -> Array:
    """Return the map (genes, dimensions) from the features `centered` to the latent space, given their `positions`.

    The candidates are the principal components with and without scaling the genes, since embeddings use either. A
    linear discriminant analysis of the embedding's neighborhoods then weights them.
    """
    variances = centered.var(axis=0)
    bases = []
    for scales in (np.ones_like(variances), (variances + np.median(variances) / 4 + 1e-9) ** -0.5):
        basis = scales[:, None] * compute_principal_components(centered * scales, _N_COMPONENTS, iteration_count=3)
        bases.append(basis / np.sqrt(np.var(centered @ basis[:, -1]) + 1e-3))
    basis = np.hstack(bases)
    scores = centered @ basis
    smoothed = scores[find_nearest_neighbors(positions, positions, _N_ADJACENT + 1)[:, 1:]].mean(axis=1)
    signal, noise = (values.T @ values / len(scores) for values in (smoothed, scores - smoothed))
    noise = (noise + (noise.diagonal().mean() + 1e-9) * np.eye(len(noise))) / 2
    ratios, axes = (values[..., -_N_COMPONENTS:] for values in scipy.linalg.eigh(signal, noise))
    return (basis @ axes * (np.abs(ratios) / (np.abs(ratios) + 0.2))).astype(np.float32)

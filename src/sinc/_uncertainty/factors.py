"""Measure how much of a bulk sample's expression the reference's co-expression cannot explain.

Tumors of one tissue differ from each other as much as from another tissue, but along shared factors: subtype,
proliferation, stroma. Another tissue changes the variable genes in combinations that no factor has.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sinc._counts import sparse
from sinc._counts.resampling import downsample_counts
from sinc._stats.folds import make_splits, select_fitting_rows
from sinc._stats.moments import subtract_row_medians
from sinc._uncertainty.depth import build_depth_basis
from sinc._utils import Array, Sparse

_MAX_FACTORS = 40
_PSEUDOCOUNT = 0.01
"""The fraction of the average gene's expression that is added before the logarithm."""


@dataclass(frozen=True)
class FactorModel:
    """A probabilistic PCA (Tipping and Bishop 1999) of weighted log expression."""

    levels: Array
    """Each gene's mean expression, where the average gene has 1."""
    log_means: Array
    weights: Array
    """Each gene's weight. It is low for stably expressed genes, in which platforms differ and tissues do not."""
    loadings: Array
    """Shape (factors, genes)."""
    noise: float
    """The variance that the factors leave in the average gene."""

    @classmethod
    def fit(cls, counts: Sparse) -> Self:
        """Fit on the reference's `counts`."""
        sample_count, gene_count = counts.shape
        logs = _compute_logs(counts, gene_count)
        log_means = logs.mean(axis=0)
        deviations = subtract_row_medians(logs - log_means)
        variance = deviations.var(axis=0)
        weights = np.sqrt(variance / (variance + 1))
        deviations *= weights
        eigenvalues, eigenvectors = np.linalg.eigh(deviations @ deviations.T)
        factor_count = max(1, min(_MAX_FACTORS, min(sample_count, gene_count // 2) // 2))
        loadings = eigenvectors[:, -factor_count:].T @ deviations / sample_count**0.5
        noise = max(float(eigenvalues[:-factor_count].sum()) / deviations.size, 1e-6)
        levels = sparse.sum_by_gene(sparse.normalize_rows(counts, gene_count / sample_count)).astype(np.float32)
        return cls(levels, log_means, weights, loadings, noise)

    def select_genes(self, genes: Array) -> Self:
        """Return the model of only the indices `genes`."""
        names = ("levels", "log_means", "weights", "loadings")
        return replace(self, **{name: getattr(self, name)[..., genes] for name in names})

    @cached_property
    def projection(self) -> Array:
        """The map from weighted deviations to the posterior means of the factors, of shape (factors, genes)."""
        loadings = self.loadings.astype(np.float64)
        precision = loadings @ loadings.T + self.noise * np.eye(len(loadings))
        return (np.linalg.inv(precision) @ loadings).astype(np.float32)

    def decompose_squares(self, counts: Sparse) -> Array:
        """Return the squares of the residual and of the explained deviation of `counts`: (2, samples, genes)."""
        deviations = subtract_row_medians(_compute_logs(counts, self.levels.sum()) - self.log_means) * self.weights
        explained = deviations @ self.projection.T @ self.loadings
        return np.square([deviations - explained, explained])


@dataclass(frozen=True)
class FactorNovelty:
    """A sample's residual under a `FactorModel`, standardized against held-out samples of the same depth."""

    factors: FactorModel
    mean_squares: Array
    """Each gene's mean squared residual and explained deviation in held-out samples, of shape (2, genes)."""
    log_depth_quantiles: Array
    """The minimum, the median and the maximum log depth in the fit. Depth is the number of detected genes."""
    expected: Array
    """The log distance of held-out samples, as a quadratic in log depth."""
    spread: float
    """The SD of a held-out sample's distance, relative to the expected one."""

    @classmethod
    def fit(cls, counts: Sparse, folds: Array, min_fraction: float, rng: np.random.Generator) -> Self:
        """Fit on reference `counts`, given each sample's fold, with copies that keep `min_fraction` of the reads."""
        rows = np.flatnonzero(sparse.count_detected_genes(counts))
        rows = rows[select_fitting_rows(len(rows), counts.shape[1])]
        counts, sums, depths, total_squares = counts[rows], [], [], np.zeros((2, counts.shape[1]), np.float32)
        # Training samples have almost no residual, so samples are held out even if validation holds out none.
        for train, test in make_splits(folds[rows]) or make_splits(np.arange(len(rows)) % 5):
            factors = FactorModel.fit(counts[train])
            copies = counts[test], downsample_counts(counts[test], min_fraction, rng)
            squares = [factors.decompose_squares(copy) for copy in copies]
            total_squares += squares[0].sum(axis=1)
            sums.append(np.stack([copy.sum(axis=2) for copy in squares], axis=1))
            depths.append([sparse.count_detected_genes(copy) for copy in copies])
        all_sums = np.concatenate(sums, axis=2)  # Shape (residual or explained, original or copy, samples).
        mean_squares = total_squares / all_sums.shape[2] + np.float32(1e-12)
        log_distances = np.log(_compute_distances(all_sums.reshape(2, -1), mean_squares))

        log_depths = np.log(np.maximum(np.concatenate(depths, axis=1).ravel(), 1))
        quantiles = np.quantile(log_depths, [0, 0.5, 1])
        basis = build_depth_basis(log_depths, quantiles)
        expected = np.linalg.solve(basis.T @ basis + np.diag([1e-9, 0.1, 0.1]), basis.T @ log_distances)
        ratios = np.exp(log_distances - basis @ expected)[: all_sums.shape[2]]
        # No ratio is more than 1 below its mean, and the same bound above it limits the effect of outliers.
        spread = 1.25 * float(np.abs(np.minimum(ratios, 2) - 1).mean()) + 1e-3
        return cls(FactorModel.fit(counts), mean_squares, quantiles, expected, spread)

    def select_genes(self, genes: Array) -> Self:
        """Return the model for a query that has only the indices `genes`."""
        factors, mean_squares = self.factors.select_genes(genes), self.mean_squares[:, genes]
        # On fewer genes the factors absorb more of each gene's residual, and the sum of the residuals is noisier.
        leverage, full_leverage = ((part.projection * part.loadings).sum(axis=0) for part in (factors, self.factors))
        absorbed = mean_squares[0] * (1 - (1 - leverage) / (1 - full_leverage[genes] + 1e-6))
        mean_squares = mean_squares + np.array([-absorbed, absorbed])
        variance, full_variance = (2 * np.square(x / x.sum()).sum() for x in (mean_squares[0], self.mean_squares[0]))
        spread = float(np.sqrt(self.spread**2 + max(variance - full_variance, 0)))
        return replace(self, factors=factors, mean_squares=mean_squares, spread=spread)

    def compute_z_scores(self, counts: Sparse, depths: Array) -> Array:
        """Return the standardized distance of each sample of `counts`, which detects `depths` genes."""
        distances = _compute_distances(self.factors.decompose_squares(counts).sum(axis=2), self.mean_squares)
        basis = build_depth_basis(np.log(np.maximum(depths, 1)), self.log_depth_quantiles)
        return (distances / np.exp(basis @ self.expected) - 1) / self.spread


def _compute_logs(counts: Sparse, total: float) -> Array:
    """Return the log expression of `counts` as a dense array, with each sample scaled to `total`."""
    return np.log(sparse.normalize_rows(counts, total).toarray() + np.float32(_PSEUDOCOUNT))


def _compute_distances(sums: Array, mean_squares: Array) -> Array:
    """Return each sample's distance, from the `sums` (2, samples) of its squared residuals and explained deviations.

    Each sum is relative to its held-out mean. A sample that is far along the factors also has a larger residual.
    """
    residual, explained = sums / mean_squares.sum(axis=1, keepdims=True)
    return residual / (1 + explained) + 1e-9

"""Score how far a sample is from its predicted class, given its depth. It uses only counts, so it suits any method."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from sinc._counts import sparse
from sinc._counts.resampling import downsample_counts
from sinc._stats.folds import make_splits
from sinc._stats.selection import compute_gene_weights
from sinc._uncertainty.depth import build_depth_basis
from sinc._uncertainty.factors import FactorNovelty
from sinc._utils import Array, Sparse, compile_kernel

_NOVEL_Z_SCORE = 3.3
"""The standardized distance at which the score is 0.5."""
_TARGET_DOWNSAMPLED_SAMPLES = 300
"""Each held-out sample gets from 2 to 8 downsampled copies, to give about this many in total."""
_MIN_BULK_DEPTH = 10_000
"""The median number of detected genes from which the reference is taken to be of bulk samples."""
_BULK_VIEW_WEIGHTS = (0.3, 0.7)
"""The weights of the two views under such a reference, where `NoveltyModel.bulk` does not apply."""


@dataclass(frozen=True)
class NoveltyModel:
    """Log cosine distances from the predicted class's mean, on square roots of the counts, in two views of the genes.

    The first view weights the reference's markers, and detects a missing or an unexpected marker. The second weights
    all genes similarly, and detects an expression program that no class has. Each distance is standardized against
    held-out reference samples of that class and depth. Depth is the number of detected genes.
    """

    weights: Array
    """The gene weights, of shape (views, genes)."""
    centers: Array
    """The unit vector of each class's mean, of shape (classes, views, genes)."""
    detection: Array
    """The fraction of reference samples in which each gene is detected."""
    log_depth_quantiles: Array
    """The minimum, the median and the maximum log depth in the fit."""
    expected: Array
    spread: Array
    """The mean and the mean absolute deviation of the distance, as quadratics in log depth: (classes, 3, views)."""
    pooled_spread: Array
    """The mean absolute deviation in each view, over all classes and depths."""
    bulk: FactorNovelty | None = None
    """The distance that replaces the views for bulk samples. None for a reference of cells, and in formats 1 and 2."""

    @classmethod
    def fit(
        cls, counts: Sparse, classes: Array, folds: Array, scores: Array, min_fraction: float, rng: np.random.Generator
    ) -> Self:
        """Fit on reference `counts`, given each sample's class and fold, and the marker `scores` (classes, genes).

        Held-out samples are also downsampled, to at least `min_fraction` of their reads, to cover lower depths.
        """
        n_classes = len(scores)
        roots = sparse.replace_values(counts, np.sqrt(sparse.normalize_rows(counts).data))
        max_means = (sparse.sum_by_group(roots, classes, n_classes) / np.bincount(classes)[:, None]).max(axis=0)
        marker_weights = compute_gene_weights(scores, saturating_score=4, exponent=2)
        weights = np.array([marker_weights, max_means.mean() / (max_means + max_means.mean())], np.float32)

        results = []
        n_copies = max(2, min(8, _TARGET_DOWNSAMPLED_SAMPLES // len(classes)))
        for train, test in make_splits(folds) or [(np.arange(len(classes)), np.arange(len(classes)))]:
            test = test[np.isin(classes[test], classes[train])]
            centers, held_out = _compute_centers(roots[train], classes[train], n_classes, weights), counts[test]
            for copy in [held_out, *(downsample_counts(held_out, min_fraction, rng) for _ in range(n_copies))]:
                depths = sparse.count_detected_genes(copy)
                distances = _compute_log_distances(copy, classes[test], weights, centers)
                results.append([values[depths > 0] for values in (distances, depths, classes[test])])
        distances, depths, test_classes = map(np.concatenate, zip(*results, strict=True))

        log_depths = np.quantile(np.log(depths), [0, 0.5, 1])
        basis = build_depth_basis(np.log(depths), log_depths)
        expected = _fit_curves(basis, test_classes, n_classes, distances)
        deviations = np.abs(distances - _evaluate_curves(expected, basis, test_classes))
        spread = _fit_curves(basis, test_classes, n_classes, deviations)
        centers = _compute_centers(roots, classes, n_classes, weights)
        detection = (sparse.sum_by_gene(sparse.binarize_counts(counts)) / len(classes)).astype(np.float32)
        return cls(weights, centers, detection, log_depths, expected, spread, deviations.mean(axis=0) + 1e-3)

    def make_scorer(self, measured: Array, is_bulk: bool) -> "NoveltyScorer":
        """Return a scorer for a query that has the genes in the mask `measured`, and bulk samples if `is_bulk`."""
        centers = self.centers if measured.all() else sparse.normalize_l2(self.centers * measured).astype(np.float32)
        coverage = max(float(self.detection @ measured / self.detection.sum()), 1e-6)
        genes = np.flatnonzero(measured)
        return NoveltyScorer(
            self, centers, coverage, genes, self.bulk.select_genes(genes) if is_bulk and self.bulk else None
        )


@dataclass(frozen=True)
class NoveltyScorer:
    """A `NoveltyModel` that is restricted to the genes of one query."""

    model: NoveltyModel
    centers: Array
    """The model's class means, renormalized over the measured genes."""
    coverage: float
    """The fraction of a reference sample's detected genes that the query measures."""
    genes: Array
    """The indices of the measured genes."""
    bulk: FactorNovelty | None
    """The model's distance for bulk samples, on `genes`. None for a query of cells."""

    def estimate_depths(self, counts: Sparse) -> Array:
        """Estimate how many genes each sample of `counts` would detect if all the reference's genes were measured."""
        return sparse.count_detected_genes(counts) / self.coverage

    def __call__(self, counts: Sparse, classes: Array) -> Array:
        """Return the novelty, from 0 to 1, of each sample of `counts` for its predicted entry in `classes`."""
        return expit(self.compute_logits(counts, classes)).astype(np.float32)

    def compute_logits(self, counts: Sparse, classes: Array) -> Array:
        """Return the logit of the novelty of each sample of `counts` for its predicted entry in `classes`."""
        model, depths = self.model, self.estimate_depths(counts)
        if self.bulk:
            return self.bulk.compute_z_scores(sparse.take_genes(counts, self.genes), depths) - _NOVEL_Z_SCORE
        basis = build_depth_basis(np.log(np.maximum(depths, 1)), model.log_depth_quantiles)
        distances = _compute_log_distances(counts, classes, model.weights, self.centers)
        spread = np.maximum(_evaluate_curves(model.spread, basis, classes), 0.3 * model.pooled_spread)
        sd = 1.25 * (spread + model.pooled_spread) / 2  # 1.25 converts a mean absolute deviation to an SD.
        z_scores = (distances - _evaluate_curves(model.expected, basis, classes)) / sd
        if np.exp(model.log_depth_quantiles[1]) >= _MIN_BULK_DEPTH:
            return z_scores @ _BULK_VIEW_WEIGHTS - _NOVEL_Z_SCORE
        # Distances on fewer genes are noisier, so a low coverage shrinks them.
        return z_scores.mean(axis=1) * self.coverage**0.25 - _NOVEL_Z_SCORE


def _compute_centers(roots: Sparse, classes: Array, n_classes: int, weights: Array) -> Array:
    """Return the mean direction of the rows of `roots` in each of `classes`, of shape (classes, views, genes).

    In each view, the rows are multiplied by its `weights` (views, genes) and scaled to unit length.
    """
    sums = [sparse.sum_by_group(sparse.scale_to_weighted_norm(roots, view), classes, n_classes) for view in weights]
    return sparse.normalize_l2(np.stack(sums, axis=1) * weights).astype(np.float32)


def _compute_log_distances(counts: Sparse, classes: Array, weights: Array, centers: Array) -> Array:
    """Return the log cosine distance of each sample of `counts` from its entry in `classes`: (samples, views).

    `weights` (2, genes) multiplies the square roots of the counts, and `centers` (classes, 2, genes) has unit vectors.
    """
    # The kernel checks no bounds, and these arrays can come from a file.
    if weights.shape != (2, counts.shape[1]) or centers.shape[1:] != weights.shape or (classes >= len(centers)).any():
        raise ValueError("The model is damaged: its class profiles do not match its genes or classes. Train it again.")
    cosines = np.zeros((counts.shape[0], 2))
    _compute_cosines(sparse.get_csr_arrays(counts), classes.astype(np.int64), weights, centers, cosines)
    return np.log(np.maximum(1 - cosines, 1e-5))


@compile_kernel
def _compute_cosines(counts: sparse.CSRArrays, classes: Array, weights: Array, centers: Array, cosines: Array) -> None:
    """Write the cosine similarities for `_compute_log_distances` to `cosines` (samples, views). Empty rows get 0."""
    data, indices, indptr = counts
    for row in range(len(indptr) - 1):
        roots, genes = np.sqrt(data[indptr[row] : indptr[row + 1]]), indices[indptr[row] : indptr[row + 1]]
        for view in range(len(weights)):
            dot_product = squared_norm = np.float32(0)
            for i in range(len(genes)):
                value = roots[i] * weights[view, genes[i]]
                dot_product += value * centers[classes[row], view, genes[i]]
                squared_norm += value * value
            cosines[row, view] = dot_product / np.sqrt(squared_norm) if squared_norm > 0 else 0


def _fit_curves(basis: Array, classes: Array, n_classes: int, values: Array) -> Array:
    """Regress `values` (samples, views) on `basis` (samples, 3), and return coefficients of shape (classes, 3, views).

    All `classes` share one quadratic, and each adds a ridge-penalized correction to its intercept and its slope.
    """
    shared = np.linalg.solve(basis.T @ basis + np.diag([1e-9, 0.1, 0.1]), basis.T @ values)
    curves = np.tile(shared, (n_classes, 1, 1))
    for index in np.unique(classes):
        design, residuals = basis[classes == index, :2], values[classes == index] - basis[classes == index] @ shared
        curves[index, :2] += np.linalg.solve(design.T @ design + np.diag([1, 5]), design.T @ residuals)
    return curves


def _evaluate_curves(curves: Array, basis: Array, classes: Array) -> Array:
    """Evaluate `curves` (classes, 3, views) for samples with `basis` (samples, 3) and `classes`: (samples, views)."""
    return np.einsum("sb,sbv->sv", basis, curves[classes])

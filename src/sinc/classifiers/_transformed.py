"""The base of the general-purpose methods, which need normalized and transformed counts."""

from abc import abstractmethod

import numpy as np

from sinc._counts.sparse import iterate_dense_tiles, to_sparse
from sinc._stats.folds import select_fitting_rows
from sinc._stats.size_factors import Normalization, compute_size_factors
from sinc._stats.transforms import TRANSFORMS, Transformation
from sinc._utils import Array, Sparse, check_choice, format_option
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._dense import DenseClassifier, fit_sparse_size_factors

_MAX_FEATURE_VALUES = 2 * 10**8
"""Limits the dense matrix of training features to 800 MB."""


@declare_options
class TransformedClassifier(DenseClassifier):
    """Fits size factors, a gene selection and a transform on the training samples.

    Subclasses work on `features`: the transformed counts, of shape (samples, selected genes).
    """

    normalization: Normalization = define_option("total", check_choice, Normalization)
    transformation: Transformation = define_option("log", check_choice, Transformation)

    @abstractmethod
    def _fit_features(self, features: Array, classes: Array, rng: np.random.Generator) -> None:
        """Train on `features` and each sample's class index."""

    @abstractmethod
    def _score_features(self, features: Array) -> Array:
        """Return the logits for `features`, with the shape (samples, classes)."""

    def _fit_counts(self, counts: Sparse, classes: Array, rng: np.random.Generator) -> None:
        self.size_factors_, factors = fit_sparse_size_factors(counts, self.normalization)
        gene_count = len(self._select_genes(counts, factors, classes, rng))
        if gene_count * len(classes) > _MAX_FEATURE_VALUES:
            shape = f"{len(classes):,} samples by {gene_count:,} genes"
            raise ValueError(f"A dense matrix of {shape} is too large. Pass a smaller {format_option('n_genes')}.")

        rows = select_fitting_rows(*counts.shape)
        self.transform_ = TRANSFORMS[self.transformation].fit(counts[rows].toarray().astype(float), factors[rows])
        tiles, start = [], 0
        for tile in iterate_dense_tiles(counts):
            tiles.append(self._transform_counts(tile, factors[start : start + len(tile)]))
            start += len(tile)
        features = np.concatenate(tiles)
        self.feature_means_ = features.mean(axis=0)
        self._fit_features(features, classes, rng)

    def _transform_counts(self, counts: Array, factors: Array) -> Array:
        """Transform dense `counts` of `genes_` with their size `factors`, and return the selected genes' columns."""
        values = TRANSFORMS[self.transformation].apply(counts, factors, self.transform_)
        return values[:, self._selected_columns].astype(np.float32)

    def _compute_features(self, counts: Array, measured: Array, depth_factor: float = 1) -> Array:
        """Return the features of new dense `counts`. A gene that is not `measured` gets its training mean."""
        factors = compute_size_factors(to_sparse(counts), self.size_factors_) / depth_factor
        return np.where(measured[self._selected_columns], self._transform_counts(counts, factors), self.feature_means_)

    def _score_counts(self, counts: Array, measured: Array, depth_factor: float) -> Array:
        return self._score_features(self._compute_features(counts, measured, depth_factor))

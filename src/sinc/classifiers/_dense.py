"""The base of the methods that work on dense counts of the genes that pass the SINC paper's filter."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from sinc._counts import sparse
from sinc._stats import selection as ranking
from sinc._stats.dispersions import compute_wald_scores, fit_dispersions
from sinc._stats.folds import sample_stratified, select_fitting_rows
from sinc._stats.moments import compute_log_moments
from sinc._stats.size_factors import SizeFactorState, compute_size_factors, fit_size_factors
from sinc._utils import Array, Seed, Sparse, check_choice, check_integer
from sinc.classifiers._base import Scores, declare_options, define_option
from sinc.classifiers._estimator import CountClassifier
from sinc.classifiers._training_set import TrainingSet

_TIE_BREAK = 1e-14
"""Subtracted from a logit once per class index, so that a tie goes to the class that appeared first in training."""
# The Wald test fits a model for each gene, which would take minutes on all samples and genes.
_MAX_WALD_SAMPLES = 400
_MAX_WALD_GENES = 2000
_MIN_FILTERED_GENES = 10
"""If fewer genes pass the filter, as in a very shallow study, every expressed gene is kept."""


@declare_options
class DenseClassifier(CountClassifier):
    """Filters and selects genes, and imputes unmeasured ones. Only a few million values are dense at a time."""

    n_genes: int | None = define_option(1500, check_integer)
    selection: ranking.Selection = define_option("f-test", check_choice, ranking.Selection)
    max_zeros: float = 0.8
    random_state: Seed = 0

    def _fit(self, data: TrainingSet, rng: np.random.Generator) -> None:
        detection_rate = sparse.sum_by_gene(sparse.binarize_counts(data.counts)) / len(data)
        mask = ranking.apply_expression_filters(detection_rate, max_zeros=self.max_zeros) | (self.max_zeros >= 1)
        self.genes_ = np.flatnonzero(mask if mask.sum() >= min(_MIN_FILTERED_GENES, len(mask)) else detection_rate > 0)
        counts = self.select_input_genes(data.counts)
        self.profile_ = sparse.sum_by_gene(counts)
        self._fit_counts(counts, data.targets, rng)

    @abstractmethod
    def _fit_counts(self, counts: Sparse, classes: Array, rng: np.random.Generator) -> None:
        """Train on the `counts` of the genes that passed the filter, `genes_`, and each sample's class index."""

    def _select_genes(self, counts: Sparse, factors: Array, classes: Array, rng: np.random.Generator) -> Array:
        """Set `selected_` to the top `n_genes` genes, and return their columns in `counts`, given size `factors`."""
        columns = np.arange(counts.shape[1])
        if self.n_genes is not None and self.n_genes < len(columns):
            moments = compute_log_moments(sparse.scale_rows(counts, 1 / factors), classes, self._class_count, None)
            if self.selection == "markers":
                scores = ranking.rank_markers(ranking.compute_marker_scores(moments))
            else:
                scores = ranking.compute_f_scores(moments)
            if self.selection == "wald":  # It ranks the best genes of the F-test again.
                columns = ranking.select_top_genes(scores, max(_MAX_WALD_GENES, 2 * self.n_genes))
                scores = _run_wald_test(counts, columns, factors, classes, rng)
            columns = columns[ranking.select_top_genes(scores, self.n_genes)]
        self.selected_ = self.genes_[columns]
        return columns

    @property
    def _selected_columns(self) -> Array:
        """The indices of `selected_` within `genes_`."""
        return np.searchsorted(self.genes_, self.selected_)

    @abstractmethod
    def _score_counts(self, counts: Array, measured: Array, depth_factor: float) -> Array:
        """Return the logits for dense `counts` of `genes_`, with each size factor divided by `depth_factor`."""

    def _iterate_imputed_tiles(self, counts: Sparse, measured: Array) -> Iterator[Array]:
        """Yield consecutive rows of `counts` as dense arrays, with the genes that are not `measured` imputed.

        They get the training total, `profile_`, scaled to the sample's depth, so that size factors stay valid.
        """
        inverse_total = sparse.invert_nonzero(self.profile_[measured].sum(keepdims=True))
        for tile in sparse.iterate_dense_tiles(counts):
            tile[:, ~measured] = np.outer(tile.sum(axis=1) * inverse_total, self.profile_[~measured])
            yield tile

    def _compute_scores(self, counts: Sparse, measured: Array, depth_factor: float) -> Scores:
        if not counts.shape[0]:
            return Scores(np.zeros((0, self._class_count)))
        tiles = self._iterate_imputed_tiles(counts, measured)
        logits = np.concatenate([self._score_counts(tile, measured, depth_factor) for tile in tiles], dtype=float)
        return Scores(logits - _TIE_BREAK * np.arange(self._class_count))


def fit_sparse_size_factors(counts: Sparse, method: str) -> tuple[SizeFactorState, Array]:
    """Fit the size factor `method` on a bounded subset of `counts`. Return its state, and every sample's factor."""
    rows = select_fitting_rows(*counts.shape)
    state, fitted_factors = fit_size_factors(counts[rows].toarray().astype(float), method)
    if len(rows) == counts.shape[0]:
        return state, fitted_factors
    factors = compute_size_factors(counts, state)
    factors[rows] = fitted_factors
    return state, factors


def _run_wald_test(counts: Sparse, genes: Array, factors: Array, classes: Array, rng: np.random.Generator) -> Array:
    """Return the Wald statistic for each of the columns `genes` of `counts`, on a stratified subsample of its rows."""
    rows = sample_stratified(classes, max(_MAX_WALD_SAMPLES, 4 * (classes.max() + 1)), rng)
    subsample = sparse.take_genes(counts[rows], genes).toarray().astype(float), factors[rows], classes[rows]
    return compute_wald_scores(*subsample, fit_dispersions(*subsample).final)

"""The count model that PLDA and NBLDA share."""

from collections.abc import Iterator

import numpy as np

from sinc._counts.sparse import replace_values, sum_by_group, take_genes, to_sparse
from sinc._stats.size_factors import Normalization, compute_size_factors
from sinc._utils import Array, Sparse, check_choice, check_range
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._dense import DenseClassifier, fit_sparse_size_factors
from sinc.classifiers._tuning import tune_parameter

_WITTEN_NORMALIZATIONS = {"deseq": "witten-deseq", "upper-quartile": "witten-quartile"}
"""PoiClaClu defines these two size factors slightly differently from DESeq2 and edgeR."""


@declare_options
class CountDiscriminant(DenseClassifier):
    """Models each count, raised to `power_`, as negative binomial with the mean factor * rate * effect.

    The size factor belongs to the sample, the rate to the gene, and the effect to the gene and the class.
    """

    _shrinkage_grid_size = 30

    shrinkage: float | None = define_option(None, check_range, 0, np.inf)
    normalization: Normalization = define_option("total", check_choice, Normalization)

    def _fit_counts(self, counts: Sparse, classes: Array, rng: np.random.Generator) -> None:
        """Fit the size factors, rates, dispersions and shrunken class effects to `counts` raised to `power_`."""
        self.power_ = self._choose_power(counts)
        counts = replace_values(counts, counts.data**self.power_)
        normalization = _WITTEN_NORMALIZATIONS.get(self.normalization, self.normalization)
        self.size_factors_, factors = fit_sparse_size_factors(counts, normalization)
        counts = take_genes(counts, self._select_genes(counts, factors, classes, rng))
        dispersions = self._estimate_dispersions(counts)
        rates, observed, expected = _sum_by_class(counts, factors, classes)
        # As in PoiClaClu, the grid runs from two thirds of the shrinkage that would drop every gene down to 0.
        max_shrinkage = np.max(np.abs(observed / expected - 1) * np.sqrt(expected))
        grid = np.linspace(2 / 3 * max_shrinkage, 0, self._shrinkage_grid_size).tolist()

        def predict_fold(train: Array, test: Array) -> Iterator[Array]:
            fold_rates, fold_observed, fold_expected = _sum_by_class(counts[train], factors[train], classes[train])
            samples = counts[test].toarray(), factors[test]
            for shrinkage in grid:
                effects = _shrink_effects(fold_observed, fold_expected, shrinkage)
                yield _compute_log_likelihoods(*samples, fold_rates, effects, dispersions).argmax(axis=1)

        self.shrinkage_ = tune_parameter(grid, predict_fold, classes, rng) if self.shrinkage is None else self.shrinkage
        effects = _shrink_effects(observed, expected, self.shrinkage_)
        # A gene whose effects are all shrunk to 1 adds the same term to every class, so it is dropped.
        is_active = (effects != 1).any(axis=0)
        genes = is_active if is_active.any() and self.shrinkage_ > 0 else slice(None)
        self.selected_, self.effects_ = self.selected_[genes], effects[:, genes]
        self.rates_, self.dispersions_ = rates[genes], dispersions[genes]

    def _choose_power(self, counts: Sparse) -> float:
        """Return the power to which `counts` are raised."""
        return 1.0

    def _estimate_dispersions(self, counts: Sparse) -> Array:
        """Return the dispersion of each gene of `counts`. A dispersion of 0 gives the Poisson distribution."""
        return np.zeros(counts.shape[1])

    def _prepare_inputs(self, counts: Array, measured: Array, depth_factor: float = 1) -> tuple[Array, Array, Array]:
        """Return the selected genes' `counts` to the fitted power, the size factors, and the selected genes' rates.

        A gene that is not `measured` gets a count and a rate of 0, so it adds nothing to the likelihood.
        """
        counts, is_measured = counts**self.power_, measured[self._selected_columns]
        factors = compute_size_factors(to_sparse(counts), self.size_factors_) / depth_factor**self.power_
        return counts[:, self._selected_columns] * is_measured, factors, self.rates_ * is_measured

    def _score_counts(self, counts: Array, measured: Array, depth_factor: float) -> Array:
        inputs = self._prepare_inputs(counts, measured, depth_factor)
        return _compute_log_likelihoods(*inputs, self.effects_, self.dispersions_) - np.log(self._class_count)

    def _compute_attributions(self, counts: Sparse, measured: Array, contrasts: Array) -> Array:
        tiles = (self._prepare_inputs(tile, measured) for tile in self._iterate_imputed_tiles(counts, measured))
        values, factors, rates = zip(*tiles, strict=True)
        inputs = np.concatenate(values), np.concatenate(factors), rates[0]
        terms = (_compute_gene_terms(*inputs, effects, self.dispersions_) for effects in self.effects_)
        return sum((term * weights[:, None] for term, weights in zip(terms, contrasts.T, strict=True)), np.zeros(1))


def _sum_by_class(counts: Sparse, factors: Array, classes: Array) -> tuple[Array, Array, Array]:
    """Return each gene's rate per unit of size factor, and its observed and expected sums, of shape (classes, genes).

    The expected sums assume no class effect. Both sums include 1, from a Gamma(1, 1) prior on the effects.
    """
    sums = sum_by_group(counts, classes, classes.max() + 1)
    rates = sums.sum(axis=0) / factors.sum()
    return rates, 1 + sums, 1 + np.outer(np.bincount(classes, factors), rates)


def _shrink_effects(observed: Array, expected: Array, shrinkage: float) -> Array:
    """Return the class effects `observed` / `expected`, soft-thresholded toward 1 by `shrinkage` standard errors."""
    excess = observed / expected - 1
    return 1 + np.sign(excess) * np.maximum(np.abs(excess) - shrinkage / np.sqrt(expected), 0)


def _compute_gene_terms(counts: Array, factors: Array, rates: Array, effects: Array, dispersions: Array) -> Array:
    """Return the log likelihood of each of `counts` under one class's `effects`, less terms that all classes share."""
    means = np.outer(factors, rates * effects)
    log_vmr = np.log1p(means * dispersions)  # The log of the variance-to-mean ratio.
    return counts * (np.log(effects) - log_vmr) - np.divide(log_vmr, dispersions, out=means, where=dispersions > 0)


def _compute_log_likelihoods(counts: Array, factors: Array, rates: Array, effects: Array, dispersions: Array) -> Array:
    """Return each sample's log likelihood under each row of `effects` (classes, genes), up to a constant."""
    if not dispersions.any():  # Poisson terms are linear in the counts, so one matrix product sums them.
        return counts @ np.log(effects).T - np.outer(factors, effects @ rates)
    terms = (_compute_gene_terms(counts, factors, rates, class_effects, dispersions) for class_effects in effects)
    return np.column_stack([class_terms.sum(axis=1) for class_terms in terms])

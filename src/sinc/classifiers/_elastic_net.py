"""Logistic regression with the elastic net penalty (Zou and Hastie 2005)."""

from collections.abc import Iterator

import numpy as np
from scipy.special import log_softmax

from sinc._stats.logistic import compute_max_penalty, fit_elastic_net_path
from sinc._utils import Array, Sparse, check_range
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._transformed import TransformedClassifier
from sinc.classifiers._tuning import tune_parameter

_RELATIVE_PENALTIES = np.geomspace(1, 0.01, 20)
"""The candidates, as fractions of the penalty that drops every gene. It is glmnet's range for wide matrices."""


@declare_options
class ElasticNetClassifier(TransformedClassifier):
    """Multinomial logistic regression on standardized genes, with glmnet's penalty. It drops most genes.

    Parameters
    ----------
    penalty
        glmnet's lambda. None selects the one with the lowest cross-validated deviance, as `lambda.min` does.
    l1_ratio
        glmnet's alpha: 1 is the lasso, and near 0 is ridge regression.
    {normalization}
    {transformation}
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> len(ElasticNetClassifier().fit(samples.X, samples.obs["label"]).selected_) < samples.n_vars
    True
    """

    name = "elastic-net"
    max_samples = 10_000
    max_classes = 50

    penalty: float | None = define_option(None, check_range, 1e-9, np.inf)
    l1_ratio: float = define_option(0.5, check_range, 0.001, 1)

    def _fit_features(self, features: Array, classes: Array, rng: np.random.Generator) -> None:
        scales = features.std(axis=0) + np.float32(1e-6)
        standardized = (features - self.feature_means_) / scales
        one_hot = np.eye(self._class_count)[classes]
        penalties = list(compute_max_penalty(standardized, one_hot, self.l1_ratio) * _RELATIVE_PENALTIES)

        def predict_fold(train: Array, test: Array) -> Iterator[Array]:
            fits = fit_elastic_net_path(standardized[train], one_hot[train], penalties, self.l1_ratio)
            return (standardized[test] @ slopes + intercepts for slopes, intercepts in fits)

        self.penalty_ = float(self.penalty or tune_parameter(penalties, predict_fold, classes, rng, _compute_log_loss))
        # Each larger penalty gives a warm start for the next.
        path = [*(penalty for penalty in penalties if penalty > self.penalty_), self.penalty_]
        *_, (slopes, self.intercepts_) = fit_elastic_net_path(standardized, one_hot, path, self.l1_ratio)
        is_active = slopes.any(axis=1) | ~slopes.any()  # If every slope is 0, no gene is dropped.
        self.slopes_ = (slopes / scales[:, None])[is_active]
        self.selected_, self.feature_means_ = self.selected_[is_active], self.feature_means_[is_active]

    def _score_features(self, features: Array) -> Array:
        return (features - self.feature_means_).astype(float) @ self.slopes_ + self.intercepts_

    def _compute_attributions(self, counts: Sparse, measured: Array, contrasts: Array) -> Array:
        tiles = [self._compute_features(tile, measured) for tile in self._iterate_imputed_tiles(counts, measured)]
        return (np.concatenate(tiles) - self.feature_means_) * (contrasts @ self.slopes_.T)


def _compute_log_loss(logits: Array, classes: Array) -> Array:
    """Return minus the log probability that each row of `logits` gives to its true class in `classes`."""
    return -log_softmax(logits, axis=1)[np.arange(len(classes)), classes].astype(float)

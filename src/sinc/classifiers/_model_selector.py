"""Select a method by cross-validation within the training samples."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sinc._utils import Array, Seed, Sparse
from sinc.classifiers._base import Classifier, Scores, compute_median_margin, declare_options
from sinc.classifiers._training_set import TrainingSet
from sinc.classifiers._tuning import cross_predict_logits, make_inner_splits

_FOLD_COUNT = 3
"""The number of inner folds. Each costs one fit of every method."""
_TARGET_MARGIN = 3
"""The logits are scaled to this median margin between the top two classes, since the methods' scales differ by up to a
factor of 1,000, and each outer fold can select a different method."""


@declare_options
class ModelSelector(Classifier):
    """Trains the first of `methods` with the fewest cross-validated errors.

    Cross-validating this classifier repeats the selection in each fold. So its error is free of selection bias, unlike
    the minimum of the errors of several methods.
    """

    name = "best"
    is_selector = True

    methods: Sequence[Any] = ()
    random_state: Seed = 0

    def check_size(self, n_samples: int, n_classes: int) -> None:
        if not self._get_feasible_methods(n_samples, n_classes):
            self.methods[0].check_size(n_samples, n_classes)

    def _get_feasible_methods(self, n_samples: int, n_classes: int) -> list[Classifier]:
        """Return those of `methods` that can train on `n_samples` samples of `n_classes` classes."""
        return [item for item in self.methods if n_samples <= item.max_samples and n_classes <= item.max_classes]

    def fit_training_set(self, data: TrainingSet) -> Self:
        # Each candidate resolves partial labels and imputes genes within its own folds.
        self._fit(data, np.random.default_rng(self.random_state))
        return self

    def _fit(self, data: TrainingSet, rng: np.random.Generator) -> None:
        splits = make_inner_splits(data, _FOLD_COUNT, rng)
        candidates = self._get_feasible_methods(len(data), data.n_classes)
        results = [cross_predict_logits(candidate, data, splits) for candidate in candidates]
        best_index = int(np.argmin([np.sum(logits.argmax(axis=1) != classes) for logits, classes in results]))
        self.winner_ = candidates[best_index].clone_with().fit_training_set(data)
        self.scale_ = compute_median_margin(results[best_index][0]) / _TARGET_MARGIN
        self.genes_, self.selected_ = self.winner_.genes_, self.winner_.selected_
        self.outputs_ = np.arange(data.n_classes)

    def _compute_scores(self, counts: Sparse, measured: Array, depth_factor: float) -> Scores:
        return Scores(self.winner_.compute_scores(counts, measured, depth_factor).logits / self.scale_)

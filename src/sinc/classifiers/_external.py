"""Wrap any scikit-learn classifier in the default preprocessing, for cross-validation."""

from typing import Any

import numpy as np
from sklearn.base import clone

from sinc._utils import Array
from sinc.classifiers._base import declare_options
from sinc.classifiers._transformed import TransformedClassifier
from sinc.classifiers._voting import compute_vote_logits


@declare_options
class ExternalClassifier(TransformedClassifier):
    """Trains a clone of `estimator` on the logs of normalized counts. A model file cannot store such an object."""

    estimator: Any

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.estimator).__name__

    def _fit_features(self, features: Array, classes: Array, rng: np.random.Generator) -> None:
        self.estimator_ = clone(self.estimator)
        if self.estimator_.get_params().get("random_state", 0) is None:
            self.estimator_.set_params(random_state=int(rng.integers(2**30)))
        self.estimator_.fit(features, classes)

    def _score_features(self, features: Array) -> Array:
        if hasattr(self.estimator_, "predict_proba"):
            return np.log(self.estimator_.predict_proba(features).astype(float) + 1e-300)
        if hasattr(self.estimator_, "decision_function"):
            margins = self.estimator_.decision_function(features)
            return np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
        return compute_vote_logits(np.eye(self._class_count)[self.estimator_.predict(features)])

"""The learned scores of a batch: the novelty and, if it is adapted, the class probabilities.

scripts/fit_scores.py fits the weights in scores.json through these same functions. The argument `xp` is `numpy` or
`jax.numpy`, and `strength` is the weight of the batch's evidence, from 0 to 1.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

WEIGHTS_PATH = Path(__file__).with_name("scores.json")
MIN_LOG_PROBABILITY = -9
"""The floor of the classifier's log probabilities. Under a shift, it is not reliable enough to exclude a class."""
Weights = dict[str, Any]


@cache
def load_weights() -> Weights:
    """Return the learned arrays by name."""
    return {name: np.array(values, np.float32) for name, values in json.loads(WEIGHTS_PATH.read_text("utf-8")).items()}


class CellFeatures(NamedTuple):
    """The inputs of the learned scores, with a row for each of some cells of a batch."""

    misfit: Any
    """The mean of `measure_misfit` over the cell's metacells."""
    regimes: Any
    """How far the batch is one population, a small diverse batch and a large one. The three columns sum to 1."""
    log_depths: Any
    """The log of the number of detected genes, scaled to about -2 to 2."""


def compute_misfit_logits(weights: Weights, features: CellFeatures) -> Any:
    """Return the log odds that each cell is of a type that the reference lacks, from its metacells alone."""
    return features.misfit @ weights["misfit"] + features.regimes @ weights["misfit_intercepts"]


def compute_novelty_logits(
    weights: Weights, features: CellFeatures, distance_logits: Any, strength: Any, xp: Any = np
) -> Any:
    """Return each cell's novelty logit, from the misfit of its metacells and from its `distance_logits`.

    Under a shift every cell is far from its class, so the distance has a small, bounded weight. At a `strength` of 0,
    only the distance can make a cell novel, because it is relative to held-out reference cells: a metacell that fits
    badly may be a state that the reference also has. It is doubled so that a typical cell is well within `ok`.
    """
    distance_term = xp.tanh(distance_logits / 4) * (features.regimes @ weights["distance"])
    logits = compute_misfit_logits(weights, features) + distance_term
    return strength * logits + (1 - strength) * xp.maximum(2 * distance_logits, xp.minimum(logits, 0))


class ClassEvidence(NamedTuple):
    """A mixture of log-linear models of some cells' classes, which lacks only the classifier's log probabilities.

    The errors under a shift affect whole clusters. One softmax cannot be both sharp and calibrated for that, and a
    mixture of a sharp and a cautious one can.
    """

    slopes: Any
    """The weight of the classifier's log probabilities, of shape (cells, components, 1)."""
    offsets: Any
    """The weighted sum of all other evidence, of shape (cells, components, classes)."""
    proportions: Any
    """The weight of each component, of shape (cells, components, 1)."""

    @classmethod
    def from_features(
        cls, weights: Weights, features: CellFeatures, class_features: Any, strength: Any, xp: Any = np
    ) -> Any:
        """Weigh `class_features` (cells, classes, features). A `strength` of 0 keeps the classifier's probabilities."""
        strength = xp.reshape(xp.asarray(strength, "float32"), (-1, 1, 1))
        coefficients = strength * xp.tensordot(features.regimes, weights["class_coefficients"], axes=1)
        offsets = coefficients[..., 1:] @ xp.swapaxes(class_features, 1, 2)
        novelty = xp.tanh(compute_misfit_logits(weights, features) / 4)
        context = xp.stack([xp.ones_like(novelty), novelty, features.log_depths], axis=1)
        proportions = _compute_softmax(context @ weights["class_proportions"], xp)
        return cls(1 - strength + coefficients[..., :1], offsets, proportions[..., None])

    def compute_probabilities(self, log_probabilities: Any, xp: Any = np) -> Any:
        """Combine the classifier's `log_probabilities` (cells, classes) with this evidence. Minus infinity gives 0."""
        logits = self.slopes * xp.maximum(log_probabilities, MIN_LOG_PROBABILITY)[:, None] + self.offsets
        logits = xp.where(xp.isfinite(log_probabilities)[:, None], logits, -xp.inf)
        return (self.proportions * _compute_softmax(logits, xp)).sum(axis=1)

    def select_rows(self, rows: Any) -> "ClassEvidence":
        """Return the evidence for the cells `rows`."""
        return ClassEvidence(*(values[rows] for values in self))


def _compute_softmax(logits: Any, xp: Any) -> Any:
    """Return the softmax along the last axis of `logits`."""
    odds = xp.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)

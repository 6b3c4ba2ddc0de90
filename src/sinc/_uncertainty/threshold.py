"""Choose the probability threshold at which one class is predicted, to meet a target sensitivity or specificity."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from scipy.special import expit

from sinc._labels.tree import LabelTree
from sinc._stats.folds import make_splits
from sinc._utils import Array, check_choice, check_fraction, format_option

Metric = Literal["sensitivity", "specificity"]


def compute_log_odds(probabilities: Array) -> Array:
    """Return the log odds of each class against all others, from `probabilities` with classes on the last axis."""
    probabilities = probabilities.astype(float)
    is_best = probabilities.argmax(axis=-1, keepdims=True) == np.arange(probabilities.shape[-1])
    # For the best class, the sum of the others keeps the precision that 1 - p would lose.
    best_complement = np.where(is_best, 0, probabilities).sum(axis=-1, keepdims=True)
    complements = np.where(is_best, best_complement, probabilities.sum(axis=-1, keepdims=True) - probabilities)
    return np.log(probabilities + 1e-300) - np.log(complements + 1e-300)


def get_class_index(tree: LabelTree, label: Any) -> int:
    """Return the index in `tree` of the class `label`, which is the option `positive`. Labels are compared as text."""
    check_choice("positive", str(label), tree.class_names)
    return tree.class_names.tolist().index(str(label))


@dataclass(frozen=True)
class DecisionThreshold:
    """A decision rule: predict the positive class at or above a threshold, and otherwise the best other class."""

    positive: int
    """The index of the positive class."""
    log_odds: float
    """The threshold, as the log odds of the positive class against all others."""
    target_description: str
    """The target that the threshold was chosen for, as text for messages."""

    @property
    def probability(self) -> float:
        """The threshold as a probability."""
        return float(expit(self.log_odds))

    def predict_classes(self, probabilities: Array) -> Array:
        """Return each sample's class index, from `probabilities` (samples, classes)."""
        best_other = np.where(np.arange(probabilities.shape[1]) == self.positive, -1, probabilities).argmax(axis=1)
        return np.where(compute_log_odds(probabilities)[:, self.positive] >= self.log_odds, self.positive, best_other)


@dataclass(frozen=True)
class DiagnosticTarget:
    """The sensitivity or the specificity that a user requests for the class with the label `positive`."""

    positive: Any
    metric: Metric
    fraction: float
    """The requested value of the metric, between 0 and 1."""

    @classmethod
    def from_options(cls, positive: Any, sensitivity: float | None, specificity: float | None) -> Self | None:
        """Validate the user's options, and return the target, or None if neither metric is requested."""
        if sensitivity is not None and specificity is not None:
            options = f"{format_option('sensitivity', sensitivity)} and {format_option('specificity', specificity)}"
            raise ValueError(f"One threshold cannot meet both {options}. Pass only one of them.")
        metric: Metric = "specificity" if sensitivity is None else "sensitivity"
        fraction = specificity if sensitivity is None else sensitivity
        if fraction is None:
            return None
        check_fraction(metric, fraction)
        if positive is None:
            option, remedy = format_option(metric, fraction), format_option("positive", "CLASS")
            raise ValueError(f"{option} requires a positive class. Name it with {remedy}.")
        return cls(positive, metric, fraction)

    @classmethod
    def from_training_options(cls, positive: Any, sensitivity: float | None, specificity: float | None) -> Self | None:
        """Do as `from_options` does, but reject `positive` without a metric, since it has no effect in training."""
        if positive is not None and sensitivity is None and specificity is None:
            remedy = f"{format_option('sensitivity', 0.95)} or {format_option('specificity', 0.95)}, for example"
            raise ValueError(f"{format_option('positive', positive)} has no effect without a target. Add {remedy}.")
        return cls.from_options(positive, sensitivity, specificity)

    def __str__(self) -> str:
        return f"a {self.metric} of {100 * self.fraction:g}% for {str(self.positive)!r}"

    @property
    def min_samples(self) -> int:
        """The minimum number of samples n for the target: a new sample is beyond all n with probability 1 / (n + 1)."""
        return int(np.ceil(self.fraction / (1 - self.fraction) - 1e-9))

    def select_counted_samples(self, tree: LabelTree, classes: Array) -> Array:
        """Return a mask of the `classes` in the metric's denominator: positives for sensitivity, or else negatives."""
        return (classes == get_class_index(tree, self.positive)) == (self.metric == "sensitivity")

    def fit_threshold(self, tree: LabelTree, probabilities: Array, classes: Array) -> DecisionThreshold:
        """Return a threshold that meets the target on new samples, in expectation.

        `probabilities` (samples, classes) and the true `classes` are those of held-out samples.
        """
        positive = get_class_index(tree, self.positive)
        is_counted = self.select_counted_samples(tree, classes)
        if is_counted.all() or not is_counted.any():
            raise ValueError(
                f"A threshold requires held-out samples both of {str(self.positive)!r} and of other classes, but "
                f"{np.sum(classes == positive)} of {len(classes)} are positive. Add samples from several groups."
            )
        sign = 1 if self.metric == "sensitivity" else -1
        scores = sign * compute_log_odds(probabilities)[:, positive]
        # The Weibull method puts the k-th of n scores at k / (n + 1), the probability that a new score is below it.
        quantile = np.quantile(scores[is_counted], 1 - self.fraction, method="weibull")
        # Moving halfway to the next sample of the other side adds a margin, and adds no held-out error.
        lower_scores = scores[~is_counted & (scores < quantile)]
        threshold = (quantile + lower_scores.max()) / 2 if len(lower_scores) else quantile - 1e-6
        return DecisionThreshold(positive, float(sign * threshold), str(self))

    def cross_predict_classes(self, tree: LabelTree, probabilities: Array, classes: Array, folds: Array) -> Array:
        """Predict each of `folds` from `probabilities` (samples, classes), with a threshold fitted on the other folds.

        If the true `classes` of the other folds lack positives or negatives, the threshold is fitted on all samples.
        """
        predictions = np.zeros(len(classes), int)
        for train, test in make_splits(folds):
            rows = train if len(np.unique(self.select_counted_samples(tree, classes[train]))) == 2 else slice(None)
            threshold = self.fit_threshold(tree, probabilities[rows], classes[rows])
            predictions[test] = threshold.predict_classes(probabilities[test])
        return predictions

"""Count the independent observations among held-out predictions, and test the predictions against chance."""

import numpy as np
from scipy.special import betainc

from sinc._utils import Array

_SIGNIFICANCE_LEVEL = 0.001
"""It is strict because held-out predictions are correlated. 10 correct predictions of 2 balanced classes reach it."""


def count_minority_samples(classes: Array, groups: Array) -> Array:
    """Return, for each group index in `groups`, the number of samples outside the group's most frequent class."""
    class_count = classes.max() + 1
    pairs, pair_sizes = np.unique(groups * class_count + classes, return_counts=True)
    majority_sizes = np.zeros(groups.max() + 1, int)
    np.maximum.at(majority_sizes, pairs // class_count, pair_sizes)
    return np.bincount(groups) - majority_sizes


def compute_independence_weights(classes: Array, groups: Array | None) -> Array:
    """Return the fraction of an independent observation that each sample represents: 1 if `groups` is None.

    A group of one class, such as the cells of one patient, is one observation. In a group of several classes, each
    sample outside the most frequent class adds two observations, since it can be paired with a sample of that class.
    """
    if groups is None:
        return np.ones(len(classes))
    group_sizes = np.maximum(np.bincount(groups), 1)
    return np.minimum((1 + 2 * count_minority_samples(classes, groups)) / group_sizes, 1)[groups]


def beats_chance(classes: Array, predictions: Array, weights: Array) -> bool:
    """Return whether `predictions` match the true `classes` more often than chance, by a one-sided binomial test.

    Under the null hypothesis, the predictions have their observed frequencies and are independent of the classes.
    Each sample counts as the fraction of a trial that `weights` gives.
    """
    if not len(classes):
        return False
    trials, successes = weights.sum(), weights[predictions == classes].sum()
    size = max(classes.max(), predictions.max()) + 1
    chance_accuracy = np.bincount(classes, weights, size) @ np.bincount(predictions, weights, size) / trials**2
    return bool(successes > 0 and betainc(successes, trials - successes + 1, chance_accuracy) < _SIGNIFICANCE_LEVEL)


def shuffle_labels(classes: Array, groups: Array | None, rng: np.random.Generator) -> Array:
    """Permute `classes` between the `groups` that have one class, and within each group that has several."""
    if groups is None:
        return rng.permutation(classes)
    within_groups = np.empty_like(classes)
    within_groups[np.argsort(groups, kind="stable")] = classes[np.lexsort((rng.random(len(classes)), groups))]
    has_one_class = count_minority_samples(classes, groups) == 0
    group_classes = classes[np.unique(groups, return_index=True)[1]]
    group_classes[has_one_class] = rng.permutation(group_classes[has_one_class])
    return np.where(has_one_class[groups], group_classes[groups], within_groups)

"""Choose which reference samples to hold out for calibration. A group is never split."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sinc._stats.chance import compute_independence_weights
from sinc._stats.folds import ALWAYS_TRAINED, assign_folds, make_splits
from sinc._utils import Array
from sinc.classifiers import TrainingSet

_FOLD_COUNT = 5
_SUFFICIENT_HELD_OUT = 360
"""Independent held-out samples after which no further fold is trained. They estimate accuracy within a few points."""
_MAX_HELD_OUT_PER_FOLD = 2000
_MIN_POOLED_CELLS = 500
"""From this size on, batches that share too few classes to be held out are split by cell instead."""
_MIN_SAMPLES_WITHOUT_REFIT = 10_000
"""From this size on, the classifier of the first fold is the final one, which saves a second fit."""
MIN_CLASS_HELD_OUT = 30
"""Minimum number of held-out samples for a class to have its own conformal threshold."""
# The descriptions of held-out samples that calibrate a model, but measure no accuracy. Stored models hold these texts.
SIMULATED_SAMPLES = "cells drawn from the profiles"
SELF_LABELED_SAMPLES = "cells labelled by their own markers"


class ValidationSplit(NamedTuple):
    """The rows that each classifier is trained and tested on."""

    folds: Array
    """The fold of each sample."""
    splits: list[tuple[Array, Array]]
    """The training rows and the test rows of each fold that is used."""
    needs_refit: bool
    """Whether the final classifier is trained on all rows. Otherwise it is that of the only split."""
    description: str
    """What is held out or, if nothing can be, the reason."""
    is_grouped: bool = False

    @property
    def test_rows(self) -> Array:
        """The test rows of all splits."""
        return np.concatenate([np.zeros(0, int), *(test for _, test in self.splits)])


def make_validation_split(data: TrainingSet, rng: np.random.Generator) -> ValidationSplit:
    """Hold out whole groups of `data` if it has several, and otherwise single samples."""
    if data.is_drawn:
        return _split_simulated_cells(data, rng)
    if data.groups is not None and data.groups.any():
        return _split_by_group(data, data.groups, rng)
    needs_refit = len(data) < _MIN_SAMPLES_WITHOUT_REFIT
    fold_count = _FOLD_COUNT if needs_refit else max(10, len(data) // _MAX_HELD_OUT_PER_FOLD)
    folds = assign_folds(data.targets, fold_count, rng)
    if not needs_refit:  # The final classifier needs every sample of a rare class.
        folds[np.bincount(data.targets)[data.targets] < MIN_CLASS_HELD_OUT] = ALWAYS_TRAINED
    splits = _select_splits(folds, data, rng)
    if not splits:
        raise ValueError("No sample can be held out to test the classifier, because no class has two. Add samples.")
    description = f"{sum(len(test) for _, test in splits):,} held-out samples"
    return ValidationSplit(folds, splits, needs_refit, SELF_LABELED_SAMPLES if data.is_self_labeled else description)


def _split_simulated_cells(data: TrainingSet, rng: np.random.Generator) -> ValidationSplit:
    """Hold out the cells of a fold of the profiles' groups, such as studies, if they test a third of the classes.

    Otherwise a fold of single cells is held out. Those are cheap to simulate, so they are never trained on.
    """
    if data.groups is not None:
        folds = assign_folds(data.targets, _FOLD_COUNT, rng, data.groups)
        splits = [(train, test[np.isin(data.targets[test], data.targets[train])]) for train, test in make_splits(folds)]
        train, test = max(splits, key=lambda split: len(np.unique(data.targets[split[1]])))
        if len(np.unique(data.targets[test])) > max(1, data.n_classes / 3):
            return ValidationSplit(folds, [(train, test)], True, SIMULATED_SAMPLES, is_grouped=True)
    folds = assign_folds(data.targets, _FOLD_COUNT, rng)
    return ValidationSplit(folds, make_splits(folds)[:1], False, SIMULATED_SAMPLES)


def _split_by_group(data: TrainingSet, groups: Array, rng: np.random.Generator) -> ValidationSplit:
    """Hold out whole `groups`, or nothing if they cannot test half of the classes or of the labelled samples."""
    folds = assign_folds(data.targets, _FOLD_COUNT, rng, groups)
    split = ValidationSplit(folds, _select_splits(folds, data, rng), True, "", is_grouped=True)
    tested_classes = np.unique(data.targets[split.test_rows])
    tested_fraction = np.isin(data.targets[data.is_fully_labeled], tested_classes).mean()
    if len(tested_classes) > 1 and (2 * len(tested_classes) >= data.n_classes or tested_fraction > 0.5):
        group_count = len(np.unique(groups[split.test_rows]))
        held_out = f"{group_count} held-out group{'s' * (group_count > 1)} of {data.group_key!r}"
        return split._replace(description=f"{len(split.test_rows):,} samples of {held_out}")
    if len(data) >= _MIN_POOLED_CELLS and np.array_equal(groups, data.batches):
        return make_validation_split(replace(data, groups=None), rng)
    reason = f"most classes lie within one group of {data.group_key!r}"
    return split._replace(folds=np.full(len(data), ALWAYS_TRAINED), splits=[], description=reason)


def _select_splits(folds: Array, data: TrainingSet, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """Return the splits of successive `folds`, until they test enough independent samples and most classes."""
    weights = compute_independence_weights(data.targets, data.groups)
    splits = []
    tested = np.zeros(0, int)
    for train, test in make_splits(folds):
        test = test[data.is_fully_labeled[test] & np.isin(data.targets[test], data.targets[train])]
        if len(test) and len(np.unique(data.targets[train])) > 1:
            splits.append((train, np.sort(rng.permutation(test)[:_MAX_HELD_OUT_PER_FOLD])))
            tested = np.append(tested, splits[-1][1])
        if len(np.unique(data.targets[tested])) > data.n_classes / 2 and weights[tested].sum() >= _SUFFICIENT_HELD_OUT:
            break
    return splits

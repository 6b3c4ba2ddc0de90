"""Split and subsample rows. `classes` holds each sample's class index, and rows are returned in ascending order."""

import numpy as np
import pandas as pd

from sinc._utils import Array

Split = tuple[Array, Array]
"""The training rows and the test rows of one fold."""
ALWAYS_TRAINED = -1
"""The fold index of a sample that is in every training set and in no test set."""
_MAX_FITTING_SAMPLES = 2000
_MAX_FITTING_ENTRIES = 2 * 10**7
"""Limits the dense copy on which size factors and transforms are fitted to 160 MB."""
_RUN_LENGTH = 8
"""The number of consecutive rows that `select_row_runs` takes at each position."""
_MAX_RESERVED_SAMPLES = 500
"""The number of samples that `sample_stratified` reserves for each class, if half of the total allows it."""


def assign_folds(classes: Array, n_folds: int, rng: np.random.Generator, groups: Array | None = None) -> Array:
    """Return a fold index for each sample, stratified by class. The samples of each of `groups` share a fold.

    Groups are stratified by their most frequent class. Without groups, the only sample of a class gets
    `ALWAYS_TRAINED`, since no fold could predict it correctly.
    """
    if groups is None:
        folds = _assign_stratified_folds(classes, n_folds, rng)
        return np.where(np.bincount(classes)[classes] > 1, folds, ALWAYS_TRAINED)
    groups = np.unique(groups, return_inverse=True)[1]
    pairs, sizes = np.unique(np.column_stack([groups, pd.factorize(classes)[0]]), axis=0, return_counts=True)
    majority_classes = np.zeros(groups.max() + 1, int)
    by_size = pairs[np.argsort(sizes, kind="stable")]
    majority_classes[by_size[:, 0]] = by_size[:, 1]  # Each group keeps the last assignment, from its largest class.
    return _assign_stratified_folds(majority_classes, n_folds, rng)[groups]


def _assign_stratified_folds(classes: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """Shuffle the samples within each class, and assign them to the folds round-robin."""
    by_appearance = pd.factorize(classes)[0]  # The sort order of the labels must not change the folds.
    folds = np.empty(len(classes), int)
    folds[np.lexsort((rng.random(len(classes)), by_appearance))] = np.arange(len(classes)) % n_folds
    return folds


def make_splits(folds: Array) -> list[Split]:
    """Return a split for each fold that occurs in `folds`, which holds each sample's fold index."""
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds[folds >= 0])]


def draw_splits(classes: Array, n_folds: int, rng: np.random.Generator, groups: Array | None = None) -> list[Split]:
    """Draw stratified folds that keep `groups` intact, and return the splits with two or more training classes."""
    splits = make_splits(assign_folds(classes, n_folds, rng, groups))
    return [(train, test) for train, test in splits if len(np.unique(classes[train])) > 1]


def sample_by_class(classes: Array, quotas: Array | int, rng: np.random.Generator) -> Array:
    """Draw rows without replacement, up to `quotas`: one limit for each class, or the same limit for all."""
    sizes = np.bincount(classes)
    order = np.lexsort((rng.random(len(classes)), classes))
    index_in_class = np.arange(len(classes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.sort(order[index_in_class < np.repeat(np.broadcast_to(quotas, sizes.shape), sizes)])


def sample_stratified(classes: Array, max_count: int, rng: np.random.Generator) -> Array:
    """Draw at most `max_count` rows, but at least one of each class.

    Each class gets an equal reserve, so rare classes keep all their samples. The remainder is drawn proportionally.
    """
    if len(classes) <= max_count:
        return np.arange(len(classes))
    sizes = np.bincount(classes)
    reserved = np.minimum(sizes, np.clip(max_count // (2 * np.count_nonzero(sizes)), 1, _MAX_RESERVED_SAMPLES))
    fraction = max(max_count - reserved.sum(), 0) / max((sizes - reserved).sum(), 1)
    return sample_by_class(classes, reserved + (fraction * (sizes - reserved)).astype(int), rng)


def select_even_rows(row_count: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices of `row_count` rows."""
    return np.arange(row_count) if row_count <= max_count else np.linspace(0, row_count - 1, max_count).astype(int)


def select_fitting_rows(sample_count: int, gene_count: int) -> Array:
    """Return the rows on which to fit size factors and transforms: all, or as many as a bounded dense copy holds."""
    max_count = max(50, min(_MAX_FITTING_SAMPLES, _MAX_FITTING_ENTRIES // max(gene_count, 1)))
    return select_even_rows(sample_count, max_count)


def select_row_runs(row_count: int, max_count: int) -> Array:
    """Return at most `max_count` of `row_count` rows in evenly spaced runs, which need fewer reads from a file."""
    if row_count <= max_count:
        return np.arange(row_count)
    starts = _RUN_LENGTH * select_even_rows(row_count // _RUN_LENGTH, max_count // _RUN_LENGTH)
    return np.add.outer(starts, np.arange(_RUN_LENGTH)).ravel()

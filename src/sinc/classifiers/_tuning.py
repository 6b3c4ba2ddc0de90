"""Cross-validate within the training samples, so that test samples never influence a parameter or a threshold."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sinc._stats.folds import Split, draw_splits
from sinc._utils import Array
from sinc.classifiers._base import Classifier
from sinc.classifiers._training_set import TrainingSet


def tune_parameter(
    candidates: Sequence[Any],
    predict_fold: Callable[[Array, Array], Iterable[Array]],
    classes: Array,
    rng: np.random.Generator,
    compute_losses: Callable[[Array, Array], Array] = np.not_equal,
) -> Any:
    """Return the first of `candidates` with the lowest cross-validated loss on the samples with the labels `classes`.

    `predict_fold(train, test)` returns the test rows' predictions for every candidate, so it can reuse work between
    them. `compute_losses(predictions, classes)` returns each sample's loss: by default, 1 for a wrong class.
    """
    losses = np.zeros(len(candidates))
    for train, test in draw_splits(classes, 5 if len(classes) <= 1000 else 3, rng):
        losses += [compute_losses(predictions, classes[test]).sum() for predictions in predict_fold(train, test)]
    return candidates[int(losses.argmin())]


def make_inner_splits(data: TrainingSet, n_folds: int, rng: np.random.Generator) -> list[Split]:
    """Split `data` by group or, if that leaves no usable fold, by sample. Partially labelled samples are not tested."""
    for groups in (data.groups, None):
        splits = draw_splits(data.targets, n_folds, rng, groups)
        if usable := [(train, rows) for train, test in splits if len(rows := test[data.is_fully_labeled[test]])]:
            return usable
    raise ValueError(
        f"{len(data)} samples are too few for the inner folds that choose a method or threshold. Add more."
    )


def cross_predict_logits(classifier: Classifier, data: TrainingSet, splits: list[Split]) -> tuple[Array, Array]:
    """Train a copy of `classifier` on each of `splits`. Return the logits and true classes of all the test rows."""
    logits = []
    for train, test in splits:
        fitted = classifier.clone_with().fit_training_set(data.select_rows(train))
        logits.append(fitted.compute_batch_logits(data.counts[test], data.batches[test], data.measured))
    return np.concatenate(logits), np.concatenate([data.targets[test] for _, test in splits])

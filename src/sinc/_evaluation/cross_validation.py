"""The cross-validation loop. The classifier of a fold is fitted on that fold's training rows only."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax

from sinc._counts.resampling import compute_log_depth_radius
from sinc._counts.sparse import sum_by_sample
from sinc._stats.folds import sample_by_class
from sinc._uncertainty.concordance import compute_majority_fraction, draw_scale_factors
from sinc._uncertainty.threshold import DiagnosticTarget
from sinc._utils import Array, check_integer, count_threads, limit_blas_threads, show_progress
from sinc.classifiers import TrainingSet
from sinc.classifiers._base import Classifier
from sinc.classifiers._tuning import cross_predict_logits, make_inner_splits

_INNER_FOLD_COUNT = 5
"""The folds that choose a threshold. With fewer, the inner classifiers' scores differ from the outer classifier's."""


class Fold(NamedTuple):
    """The training and test rows of one fold, and the index of the repeat that it belongs to."""

    repeat: int
    train: Array
    test: Array


Run = Sequence[tuple[Classifier, Fold]]
"""The classifier to train in each fold of one cross-validation, in order of repeat."""


class OutOfFoldResult:
    """The results of one run. Where a sample was not tested, the floating-point arrays hold NaN.

    Attributes
    ----------
    probabilities
        The method's uncalibrated probabilities, of shape (repeats, samples, classes).
    predictions, rescaled_accuracy, scale_concordance
        Arrays of shape (repeats, samples): the predicted class index, the accuracy over the sample and its rescaled
        copies, and the fraction of those copies that get their most frequent prediction.
    is_class_trained
        For each sample, whether every fold that tested it had its label among the training samples.
    seconds
        The time for training and prediction, summed over the folds.
    selected_methods
        For the method "best", the name of the method that it selected in each fold.
    """

    def __init__(self, repeat_count: int, sample_count: int, class_count: int) -> None:
        shape = repeat_count, sample_count
        self.probabilities = np.full((*shape, class_count), np.nan)
        self.predictions, self.rescaled_accuracy, self.scale_concordance = np.full((3, *shape), np.nan)
        self.is_class_trained = np.ones(sample_count, bool)
        self.seconds = 0.0
        self.selected_methods: list[str] = []

    @property
    def is_tested(self) -> Array:
        """A mask of the samples that have results in every repeat."""
        return np.isfinite(self.probabilities[..., 0].sum(axis=0))


def subsample_folds(folds: list[Fold], classes: Array, fraction: float, rng: np.random.Generator) -> list[Fold]:
    """Return `folds` with the same test rows, and with `fraction` of each class's training rows, but at least two."""
    subsampled = []
    for repeat, train, test in folds:
        quotas = np.maximum(np.rint(fraction * np.bincount(classes[train])), 2)
        subsampled.append(Fold(repeat, train[sample_by_class(classes[train], quotas, rng)], test))
    return subsampled


def cross_validate(
    data: TrainingSet, runs: Sequence[Run], n_replicates: int, n_jobs: int | None, target: DiagnosticTarget | None
) -> list[OutOfFoldResult]:
    """Train and test each classifier of `runs` on its fold of `data`, and return one result for each run.

    Each test sample is also scored in `n_replicates` rescaled copies. With a `target`, predictions use a threshold that
    meets it. The folds run on `n_jobs` threads, unless `joblib.parallel_config` names another backend.
    """
    check_integer("n_replicates", n_replicates, 0)
    results = [OutOfFoldResult(run[-1][1].repeat + 1, len(data), data.n_classes) for run in runs]
    jobs = [(result, classifier, fold) for result, run in zip(results, runs, strict=True) for classifier, fold in run]
    parallel = Parallel(n_jobs=n_jobs or count_threads(), prefer="threads", return_as="generator")
    outputs = parallel(delayed(_run_fold)(data, classifier, fold, n_replicates, target) for _, classifier, fold in jobs)
    with limit_blas_threads(), show_progress("cross-validating", len(jobs), "fold") as progress:
        for (arrays, seconds, selected_methods), (result, _, fold) in zip(outputs, jobs, strict=True):
            for name, values in arrays.items():
                getattr(result, name)[fold.repeat, fold.test] = values
            result.is_class_trained[fold.test] &= np.isin(data.targets[fold.test], data.targets[fold.train])
            result.seconds += seconds
            result.selected_methods += selected_methods
            progress.update()
    return results


def _run_fold(
    data: TrainingSet, classifier: Classifier, fold: Fold, n_replicates: int, target: DiagnosticTarget | None
) -> tuple[dict[str, Array], float, list[str]]:
    """Train a copy of `classifier` on `fold`, and predict the fold's test rows.

    Return the test rows' values, keyed by the attributes of `OutOfFoldResult`; the time in seconds; and a list with the
    name of the selected method, which is empty unless `classifier` selects one.
    """
    start = time.perf_counter()
    training_set = data.select_rows(fold.train)
    fitted = classifier.clone_with().fit_training_set(training_set)
    score = partial(fitted.compute_batch_logits, data.counts[fold.test], data.batches[fold.test], data.measured)
    probabilities = _compute_probabilities(score())
    predict: Callable[[Array], Any] = partial(np.argmax, axis=1)
    if target:
        splits = make_inner_splits(training_set, _INNER_FOLD_COUNT, np.random.default_rng(classifier.random_state))
        logits, classes = cross_predict_logits(classifier, training_set, splits)
        predict = target.fit_threshold(data.tree, _compute_probabilities(logits), classes).predict_classes
    predictions = predict(probabilities)
    seconds = time.perf_counter() - start

    arrays = {"probabilities": probabilities, "predictions": predictions}
    if n_replicates:
        copies = [predictions]
        if not fitted.is_scale_invariant:
            factors = draw_scale_factors(compute_log_depth_radius(sum_by_sample(training_set.counts)), n_replicates)
            copies = [predict(_compute_probabilities(score(factor))) for factor in factors]
        # As in the SINC paper, the accuracy includes the original samples.
        arrays["rescaled_accuracy"] = data.tree.membership[data.targets[fold.test], [predictions, *copies]].mean(axis=0)
        arrays["scale_concordance"] = compute_majority_fraction(copies)
    return arrays, seconds, [fitted.winner_.name] if fitted.is_selector else []


def _compute_probabilities(logits: Array) -> Array:
    """Return the softmax of `logits` in double precision, so that probabilities near 1 keep their order."""
    return softmax(logits.astype(float), axis=1)

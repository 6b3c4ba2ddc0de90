"""Predict held-out samples, and fit the calibration, the decision threshold and the conformal sets on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sinc._counts.resampling import downsample_counts
from sinc._counts.sparse import count_detected_genes, take_genes
from sinc._stats.chance import beats_chance, compute_independence_weights
from sinc._uncertainty.calibration import Calibration
from sinc._uncertainty.split import MIN_CLASS_HELD_OUT, SELF_LABELED_SAMPLES, SIMULATED_SAMPLES, ValidationSplit
from sinc._uncertainty.threshold import DecisionThreshold, DiagnosticTarget
from sinc._utils import Array, format_option
from sinc.classifiers import TrainingSet
from sinc.classifiers._base import Classifier

_BATCH_GAIN_SD = 0.5
"""SD of the log gains of a simulated batch: more than between donors, and less than between protocols."""


class HeldOutLogits(NamedTuple):
    """The logits of held-out samples, or of a perturbed copy of them that simulates a query."""

    rows: Array
    logits: Array
    depths: Array
    """The number of detected genes among the classifier's input."""
    is_original: Array


@dataclass(frozen=True)
class ValidationResult:
    """The predictions for reference samples that their classifier was not trained on."""

    classes: Array
    predictions: Array
    true_probability: Array
    """The calibrated probability of each sample's true class."""
    probabilities: Array | None
    """Shape (samples, classes). None if nothing was held out, and in a model of format 1."""
    description: str
    """What was held out or, if nothing could be, the reason."""
    is_grouped: bool
    beats_chance: bool

    @property
    def is_simulated(self) -> bool:
        """Whether the held-out samples are cells that were simulated from mean profiles."""
        return self.description == SIMULATED_SAMPLES

    @property
    def measures_accuracy(self) -> bool:
        """Whether real samples with independent labels were held out."""
        return bool(len(self.classes)) and self.description not in (SIMULATED_SAMPLES, SELF_LABELED_SAMPLES)

    @property
    def accuracy(self) -> float:
        """The fraction of correct predictions, or NaN if it was not measured."""
        return float(np.mean(self.predictions == self.classes)) if self.measures_accuracy else np.nan

    @property
    def summary(self) -> str:
        """The accuracy as text."""
        if not len(self.classes):
            return f"accuracy not measurable, since {self.description}"
        return (
            f"accuracy {f'{self.accuracy:.1%}' if self.measures_accuracy else 'not measurable'} on {self.description}"
        )

    @property
    def chance_warning(self) -> str:
        """The warning for a model that has not beaten chance."""
        message = f"The model has not beaten chance ({self.summary}), so no prediction is ok. Train on more samples."
        remedy = f" Or, if the groups are not patients or batches, pass {format_option('group_key', False)}."
        return message + remedy if self.is_grouped else message

    def compute_conformal_thresholds(self, class_count: int, coverage: float) -> Array:
        """Return the probability from which each class is a candidate, so that `coverage` of its samples include it."""
        min_size = max(MIN_CLASS_HELD_OUT, 2 / (1 - coverage))
        by_class = [self.true_probability[self.classes == index] for index in range(class_count)]
        scores = [values if len(values) >= min_size else self.true_probability for values in by_class]
        # Without this limit an easy class would need 0.99, and a tie between two such classes would list only one.
        return np.minimum([_compute_conformal_quantile(values, coverage) for values in scores], 2 * (1 - coverage))


def _compute_conformal_quantile(scores: Array, coverage: float) -> float:
    """Return the largest of `scores` that a new, exchangeable score reaches with a probability of `coverage`, or 0."""
    rank = int((len(scores) + 1) * (1 - coverage) + 1e-9)
    return float(np.sort(scores)[min(rank, len(scores)) - 1]) if rank else 0.0


def predict_held_out(
    classifier: Classifier, data: TrainingSet, rows: Array, genes: Array, min_fraction: float, rng: np.random.Generator
) -> Iterator[HeldOutLogits]:
    """Yield the logits of `classifier` for the `rows` of `data`, and for three perturbed copies of them.

    The copies are thinned to at least `min_fraction` of their reads, get a simulated batch effect, or both. A sample's
    depth is its number of detected genes among the columns `genes`.
    """
    original = data.counts[rows]
    perturbations = ((min_fraction, 0), (1, _BATCH_GAIN_SD), (min_fraction, _BATCH_GAIN_SD))
    for counts in [original, *(downsample_counts(original, fraction, rng, sd) for fraction, sd in perturbations)]:
        logits = classifier.compute_batch_logits(counts, data.batches[rows], data.measured)
        depths = count_detected_genes(take_genes(counts, genes))
        yield HeldOutLogits(rows, logits, depths, np.full(len(rows), counts is original))


def fit_calibration(
    data: TrainingSet, split: ValidationSplit, held_out: list[HeldOutLogits], target: DiagnosticTarget | None
) -> tuple[Calibration, ValidationResult, DecisionThreshold | None]:
    """Calibrate on `held_out`, which is empty if `split` tests nothing, and fit a threshold for `target`, if given."""
    classes = data.targets[split.test_rows]
    if not held_out:
        if target:
            raise ValueError(f"The threshold for {target} needs held-out samples, but {split.description}. Add groups.")
        result = ValidationResult(classes, classes, np.zeros(0), None, split.description, split.is_grouped, False)
        return Calibration.make_uninformative(), result, None
    rows, logits, depths, is_original = map(np.concatenate, zip(*held_out, strict=True))
    predictions = logits[is_original].argmax(axis=1)
    weights = compute_independence_weights(data.targets, data.groups)[split.test_rows]
    is_significant = beats_chance(classes, predictions, weights)
    # A result that may be due to chance counts as one sample, which keeps every confidence below two thirds.
    calibration = Calibration.fit(logits, data.targets[rows], depths, weights.sum() if is_significant else 1)
    probabilities = calibration.compute_probabilities(logits[is_original], depths[is_original])
    threshold = None
    if target:
        threshold = target.fit_threshold(data.tree, probabilities, classes)
        predictions = target.cross_predict_classes(data.tree, probabilities, classes, split.folds[split.test_rows])
    true_probability = probabilities[np.arange(len(classes)), classes]
    result = ValidationResult(
        classes, predictions, true_probability, probabilities, split.description, split.is_grouped, is_significant
    )
    return calibration, result, threshold

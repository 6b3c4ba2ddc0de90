"""Turn a classifier's logits into probabilities, novelty and a status, with the evidence of the sample's batch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, softmax

from sinc._adaptation import scores
from sinc._adaptation.alignment import Alignment
from sinc._adaptation.batch_model import BatchModel
from sinc._adaptation.gains import remove_gains
from sinc._mixtures.detection import MixtureDetector
from sinc._uncertainty.droplets import DropletClassifier
from sinc._uncertainty.model import UncertaintyModel
from sinc._uncertainty.status import StatusEvidence, assign_statuses
from sinc._utils import Array, Sparse

_MIN_OK_CONFIDENCE = (0.7, 0.75)
"""The minimum confidence of `ok` at strengths of 0 and 1. Under a shift, errors affect whole clusters."""
_MAX_OK_NOVELTY = 0.2
"""The maximum novelty of an `ok` bulk sample or metacell. A single cell's distance is too noisy for one below 0.5."""


@dataclass(frozen=True)
class Adaptation:
    """The model of one batch of a query, and its corrections."""

    batch_model: BatchModel | None = None
    """None for a bulk cohort under a bulk reference, for unshifted bulk samples, and if only the gains are used."""
    strength: float = 0
    """The weight of the corrections, from 0 to 1. At 0, the fields below keep their defaults."""
    log_gains: Array | None = None
    """The log gain to remove from each of the model's genes."""
    corrects_units: bool = False
    """Whether most of the batch effect is removed, as a query in another unit than the reference's needs."""
    alignment: Alignment | None = None
    """None if there is no `batch_model`."""
    droplets: DropletClassifier | None = None
    mixtures: MixtureDetector | None = None
    """None unless the batch may consist of spots or of bulk samples, under a reference of cells."""
    latent_offsets: Array | None = None
    """The offset of each class in the latent space of the model's projection, if it has one."""

    def correct_counts(self, counts: Sparse, genes: Array | slice = slice(None)) -> Sparse:
        """Return `counts`, which has the columns `genes` of the model, without the gains."""
        return counts if self.log_gains is None else remove_gains(counts, self.log_gains[genes])

    def gather_evidence(self, counts: Sparse) -> "BatchEvidence":
        """Return the evidence for cells of the batch, from their `counts` in all of the model's genes."""
        if not self.batch_model:
            return BatchEvidence()
        locations, features = self.batch_model.describe_cells(counts)
        if not self.alignment:
            return BatchEvidence(features)
        return BatchEvidence(features, self.alignment.compute_class_evidence(locations, features, self.strength))


class BatchEvidence(NamedTuple):
    """What the model of a batch indicates about some of its cells."""

    features: scores.CellFeatures | None = None
    """None without a `BatchModel`."""
    classes: scores.ClassEvidence | None = None
    """None without an `Alignment`."""


class PredictionScorer:
    """An `UncertaintyModel`, prepared for a query's `measured` genes and for the `coverage` of its candidate sets.

    `is_bulk` describes the reference. In every method, `logits` has the shape (samples, classes), `depths` is each
    sample's number of detected genes among the classifier's input, and `evidence` is None unless the batch is adapted.
    """

    def __init__(
        self, uncertainty: UncertaintyModel, measured: Array, coverage: float, is_bulk: bool, is_bulk_query: bool
    ) -> None:
        self.uncertainty = uncertainty
        self.is_bulk = is_bulk
        self.coverage = coverage
        self.novelty = uncertainty.novelty.make_scorer(measured, is_bulk_query)
        class_count = len(uncertainty.is_placeholder)
        self.set_thresholds = uncertainty.validation.compute_conformal_thresholds(class_count, coverage)

    def compute_probabilities(self, logits: Array, depths: Array, evidence: scores.ClassEvidence | None) -> Array:
        """Return the calibrated probabilities, combined with the batch's `evidence`."""
        log_odds = self.uncertainty.calibration.compute_log_odds(logits, depths)
        if evidence is None:
            return softmax(log_odds, axis=1)
        return evidence.compute_probabilities(log_softmax(log_odds, axis=1).astype(np.float32))

    def predict_classes(
        self, logits: Array, depths: Array, evidence: scores.ClassEvidence | None, probabilities: Array | None = None
    ) -> Array:
        """Return each sample's predicted class. `probabilities` is the result of `compute_probabilities`, if known."""
        threshold = self.uncertainty.threshold
        if evidence is None and not threshold:
            return logits.argmax(axis=1)
        if probabilities is None:
            probabilities = self.compute_probabilities(logits, depths, evidence)
        return threshold.predict_classes(probabilities) if threshold else probabilities.argmax(axis=1)

    def score_samples(
        self,
        counts: Sparse,
        logits: Array,
        depths: Array,
        adaptation: Adaptation,
        evidence: BatchEvidence,
        is_empty: Array,
    ) -> dict[str, Array]:
        """Return the prediction, scores and status of each sample of `counts`, which has all of the model's genes.

        `is_empty` marks the samples that are known to be empty droplets.
        """
        rows = np.arange(len(logits))
        strength = adaptation.strength if evidence.classes else 0
        probabilities = self.compute_probabilities(logits, depths, evidence.classes)
        predictions = self.predict_classes(logits, depths, evidence.classes, probabilities)
        probabilities = probabilities.astype(np.float32)
        is_candidate = (probabilities >= self._compute_set_thresholds(strength)) & np.isfinite(logits)
        is_candidate[rows, predictions] = True

        novelty = self._compute_novelty(counts, predictions, adaptation, evidence)
        doublet, empty = self._score_droplets(counts, adaptation)
        min_depth = self.uncertainty.compute_min_depth(has_neighbors=evidence.classes is not None)
        status_evidence = StatusEvidence(
            confidence=probabilities[rows, predictions],
            min_ok_confidence=float(np.interp(strength, (0, 1), _MIN_OK_CONFIDENCE)),
            novelty=novelty,
            max_ok_novelty=_MAX_OK_NOVELTY if self.is_bulk or evidence.features else 0.5,
            candidate_count=is_candidate.sum(axis=1),
            doublet_probability=doublet,
            is_empty=is_empty | (empty > np.maximum(doublet, 0.5)),
            is_shallow=(depths == 0) | (self.novelty.estimate_depths(counts) < min_depth),
            is_mixture=adaptation.mixtures(counts, predictions) if adaptation.mixtures else np.zeros(len(rows), bool),
            is_placeholder_class=self.uncertainty.is_placeholder[predictions],
            is_validated=self.uncertainty.validation.beats_chance,
        )
        statuses, reasons = assign_statuses(status_evidence)
        return {
            "label": predictions.astype(np.int16),
            "probabilities": probabilities,
            "confidence": status_evidence.confidence,
            "novelty": novelty,
            "doublet": doublet,
            "status": statuses,
            "status_reason": reasons,
            "candidates": np.packbits(is_candidate, axis=1),
        }

    def _compute_set_thresholds(self, strength: float) -> Array:
        """Return the probability from which each class is a candidate, in a batch that is adapted with `strength`.

        Adapted probabilities have their own threshold, from queries that were simulated across studies.
        """
        if not strength:
            return self.set_thresholds
        levels, quantiles = scores.load_weights()["true_probability_quantiles"]
        adapted = min(np.interp(1 - self.coverage, levels, quantiles), 2 * (1 - self.coverage))
        return (1 - strength) * self.set_thresholds + strength * adapted

    def _compute_novelty(
        self, counts: Sparse, predictions: Array, adaptation: Adaptation, evidence: BatchEvidence
    ) -> Array:
        """Return the novelty, from 0 to 1, of each sample of `counts` for its entry in `predictions`."""
        if not evidence.features and not self.is_bulk:  # In a bulk cohort, the gains would hide another organ.
            counts = adaptation.correct_counts(counts)
        logits = self.novelty.compute_logits(counts, predictions)
        if evidence.features:
            logits = scores.compute_novelty_logits(
                scores.load_weights(), evidence.features, logits, adaptation.strength
            )
        return expit(logits).astype(np.float32)

    def _score_droplets(self, counts: Sparse, adaptation: Adaptation) -> Array:
        """Return the probabilities (2, samples) of a doublet and of an empty droplet, or NaN without a classifier.

        With the adaptation's strength, the classifier that was fitted on the batch replaces the reference's.
        """
        strength = adaptation.strength
        terms = []
        if self.uncertainty.droplets:
            is_needed = strength < 1
            reference = self.uncertainty.droplets(counts, self.novelty.coverage) if is_needed else (0, 0)
            terms.append((1 - strength) * np.reshape(reference, (2, -1)))
        if adaptation.droplets:
            terms.append(strength * np.array(adaptation.droplets(counts)))
        return np.full((2, counts.shape[0]), sum(terms) if terms else np.nan, np.float32)

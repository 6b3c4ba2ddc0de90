"""Measure how far one batch of a query is shifted from the reference, and adapt to it in proportion."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from sinc._adaptation.alignment import Alignment
from sinc._adaptation.batch_model import BatchModel, MatchedSample
from sinc._adaptation.gains import compute_shift, estimate_log_gains, remove_gains
from sinc._adaptation.profiles import MarkerProfiles, Profiles, select_markers
from sinc._counts.sparse import count_detected_genes, take_genes
from sinc._mixtures.detection import MixtureDetector
from sinc._model.model import Model
from sinc._stats.folds import select_even_rows
from sinc._uncertainty.droplets import DropletClassifier
from sinc._uncertainty.novelty import NoveltyScorer
from sinc._uncertainty.scoring import Adaptation
from sinc._utils import Array, Sparse, format_option

_MAX_SHIFT_SAMPLES = 1000
_MAX_UNSHIFTED_SAMPLES = 2000
"""The numbers of cells from which the shift is estimated, and from which metacells are formed if there is none."""
_STRENGTH_RANGE = (0.45, 0.53)
"""The shifts between which the strength rises from 0 to 1. Other donors are mostly below, and other platforms above."""
_STATE_LOGIT_RANGE = (-0.3, 0.3)
_STATE_SHIFT = 0.25
"""As the 95th percentile of the novelty logits crosses this range, as under a stimulus, the shift gains this much."""
_MIN_STATE_CELLS = 5
"""In a small batch, a lower quantile is used that this many cells exceed, so that a few outliers are no state."""
_MIN_SPOT_DEPTH_RATIO = 1.3
_FULL_GAIN_SAMPLES = 40
"""The size from which a bulk cohort gets its full gains."""
_MIN_FORCED_STRENGTH = 0.3
"""The strength of an adaptation that the user asks for, if the batch shows no shift."""


class AdaptationOutcome(NamedTuple):
    """The adaptation to one batch, and the reason for it."""

    reason: str
    shift: float = np.nan
    """The SD of the genes' log gains, or NaN if it was not estimated."""
    adaptation: Adaptation = Adaptation()


class ShiftEvidence(NamedTuple):
    """How a batch differs from the reference, under the classifier's uncorrected predictions."""

    shift: float
    """The SD of the genes' log gains. It shows a difference that all types share."""
    distance_logits: Array
    """The novelty logit of each of a sample of the cells. It also shows a state that only some cells are in."""

    @classmethod
    def measure(
        cls, counts: Sparse, profiles: MarkerProfiles, novelty: NoveltyScorer, classify: Callable[[Sparse], Array]
    ) -> Self:
        """Compare `counts` with the class `profiles`, on the genes of `novelty`. `classify` returns probabilities."""
        sample = counts[select_even_rows(counts.shape[0], _MAX_SHIFT_SAMPLES)]
        predictions = classify(sample).argmax(axis=1)
        reference = profiles.select_genes(novelty.genes)
        query = Profiles.from_counts(take_genes(sample, novelty.genes), predictions, len(profiles.sizes))
        shift = compute_shift(estimate_log_gains(reference, query), reference.overall_mean)
        return cls(shift, novelty.compute_logits(sample, predictions))

    @property
    def strength(self) -> float:
        """The weight of the batch's evidence. It rises continuously from 0, for a batch that is like the reference."""
        level = np.clip(1 - _MIN_STATE_CELLS / len(self.distance_logits), 0, 0.95)
        state_shift = np.interp(np.quantile(self.distance_logits, level), _STATE_LOGIT_RANGE, (0, _STATE_SHIFT))
        return float(np.interp(self.shift + state_shift, _STRENGTH_RANGE, (0, 1)))


def classify_samples(model: Model, measured: Array, allowed: Array, counts: Sparse) -> Array:
    """Return the calibrated probabilities of `model` for `counts`, given masks of the genes and of the classes."""
    inputs = model.classifier.select_input_genes(counts)
    logits = model.classifier.compute_scores(inputs, measured[model.classifier.genes_]).logits
    logits = np.where(allowed, logits, -np.inf)
    return model.uncertainty.calibration.compute_probabilities(logits, count_detected_genes(inputs))


def fit_adaptation_if_shifted(
    model: Model, counts: Sparse, measured: Array, is_bulk: bool, allowed: Array, steps: Collection[str]
) -> AdaptationOutcome:
    """Adapt `model` to `counts`, a sample of one batch, given masks of its `measured` genes and `allowed` classes.

    `steps` holds "gain" and "self-training" to force those, "auto" to run both if the batch is shifted, or nothing.
    A batch of cells that is not shifted gets no correction, but its metacells still give the novelty.
    """
    profiles, is_auto = model.reference.profiles, "auto" in steps
    if not steps:
        return AdaptationOutcome(format_option("adapt", False))
    if profiles is None:
        return AdaptationOutcome("a model from sinc 0.1 has no class profiles, so train it again to adapt")
    novelty = model.uncertainty.novelty.make_scorer(measured, is_bulk)
    depths = novelty.estimate_depths(counts)
    counts = counts[np.flatnonzero(depths >= model.uncertainty.compute_min_depth(not is_bulk))]
    if not counts.shape[0]:
        return AdaptationOutcome("no sample has enough counts")
    classify = partial(classify_samples, model, measured, allowed)
    evidence = ShiftEvidence.measure(counts, profiles, novelty, classify)
    strength = max(evidence.strength, 0 if is_auto else _MIN_FORCED_STRENGTH)
    # Spots from the reference's own platform show no shift, but they detect more genes than its cells.
    is_deeper = np.median(depths) > _MIN_SPOT_DEPTH_RATIO * model.uncertainty.typical_depth
    is_simulated = model.uncertainty.validation.is_simulated
    may_be_mixed = not model.reference.is_bulk and (strength or is_deeper or is_simulated)
    mixtures = MixtureDetector.fit(profiles, counts, measured, is_bulk) if may_be_mixed else None
    if mixtures or is_simulated:  # Real cells always differ from those that were drawn from profiles.
        strength = 1
    if not strength:
        if is_bulk:
            return AdaptationOutcome("like the reference", evidence.shift)
        counts = counts[select_even_rows(counts.shape[0], _MAX_UNSHIFTED_SAMPLES)]
        sample = MatchedSample.fit(counts, classify(counts), measured, profiles, allowed)
        return AdaptationOutcome("like the reference", evidence.shift, Adaptation(BatchModel.from_sample(sample)))

    # Bulk samples need not cluster by their class. Their number, and not their diversity, then supports the gains, and
    # their metacells are no evidence for a class.
    is_cohort = is_bulk and model.reference.is_bulk
    min_gain_fraction = min(1, counts.shape[0] / _FULL_GAIN_SAMPLES) * is_cohort
    sample = MatchedSample.fit(counts, classify(counts), measured, profiles, allowed)
    alignment = Alignment.fit(sample, classify, min_gain_fraction)
    markers = select_markers(profiles.scores, measured)
    droplets = None if is_bulk else DropletClassifier.fit(counts, alignment.predictions, markers, is_query=True)
    log_gains = alignment.log_gains * np.float32(strength * (is_auto or "gain" in steps))
    uses_metacells = (is_auto or "self-training" in steps) and not is_cohort
    corrects_units = bool(log_gains.any()) and strength * alignment.gain_fraction > 0.5
    offsets = None
    if model.projection and uses_metacells:
        latent = model.projection.embed(remove_gains(counts, log_gains), measured, model.reference.mean_fractions)
        offsets = strength * model.projection.estimate_offsets(latent, alignment.predictions, len(allowed))
    adaptation = Adaptation(
        batch_model=BatchModel.from_sample(sample) if uses_metacells else None,
        strength=strength,
        log_gains=log_gains,
        corrects_units=corrects_units,
        alignment=alignment if uses_metacells else None,
        droplets=droplets,
        mixtures=mixtures,
        latent_offsets=offsets,
    )
    return AdaptationOutcome("unlike the reference" if is_auto else "as asked", evidence.shift, adaptation)

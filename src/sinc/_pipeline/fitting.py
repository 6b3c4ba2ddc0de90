"""Fit a `Model` to a `TrainingSet`: the classifier, its uncertainty on held-out samples, and a reference summary."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import sinc
from sinc._adaptation.gene_panels import compute_housekeeping_fractions
from sinc._adaptation.profiles import MarkerProfiles, Profiles, select_markers
from sinc._adaptation.projection import Projection
from sinc._adaptation.rescaling import LogProfiles
from sinc._adaptation.units import ARRAY_UNITS, compute_typical_deviation, infer_unit
from sinc._counts.resampling import compute_depth_ratios, compute_log_depth_radius
from sinc._counts.sparse import count_detected_genes, invert_nonzero, sum_by_sample
from sinc._io.counts import CountSource
from sinc._model.model import Model, Provenance, ReferenceSummary, compute_fingerprints
from sinc._pipeline.caveats import warn_of_target
from sinc._pipeline.training_set import are_bulk_samples
from sinc._stats.folds import sample_by_class, sample_stratified, select_even_rows
from sinc._stats.moments import compute_log_moments
from sinc._stats.selection import compute_marker_scores
from sinc._stats.variance import estimate_technical_variance
from sinc._uncertainty.droplets import DropletClassifier
from sinc._uncertainty.factors import FactorNovelty
from sinc._uncertainty.model import UncertaintyModel
from sinc._uncertainty.novelty import NoveltyModel
from sinc._uncertainty.split import make_validation_split
from sinc._uncertainty.threshold import DiagnosticTarget, get_class_index
from sinc._uncertainty.validation import HeldOutLogits, fit_calibration, predict_held_out
from sinc._utils import Array, format_names, log, map_in_threads
from sinc.classifiers import TrainingSet
from sinc.classifiers._base import Classifier, compute_median_margin
from sinc.classifiers._model_selector import ModelSelector

_MIN_DEPTH_FRACTION = 0.02
"""The fraction of its reads down to which a held-out sample is thinned, unless the query is shallower."""
_PROFILE_SAMPLES_PER_CLASS = 200
_MAX_DROPLET_SAMPLES = 3000
_MAX_MODALITY_SAMPLES = 500
_MAX_LOGGED_ERRORS = 5


def fit_model(
    classifier: Classifier,
    data: TrainingSet,
    source: CountSource,
    rng: np.random.Generator,
    target: DiagnosticTarget | None = None,
    panel: Array | None = None,
    placeholder_labels: tuple[str, ...] = (),
) -> Model:
    """Train `classifier` on the validation folds and on all of `data`, which was read from `source`.

    If `panel` is a mask of genes, the model has only those. Each fold still selects its panel from all genes.
    Predictions of `placeholder_labels` are always `novel`.
    """
    if target:
        get_class_index(data.tree, target.positive)
    data, resolved = _resolve_labels(data)
    final_data = resolved if panel is None else resolved.select_genes(panel)
    is_bulk = are_bulk_samples(resolved.counts[select_even_rows(len(resolved), _MAX_MODALITY_SAMPLES)])
    split = make_validation_split(data, rng)
    query_ratio = 1 if data.query is None else min(1, 5 * compute_depth_ratios(data.query, data.counts)[0])
    min_depth_fraction = _MIN_DEPTH_FRACTION * query_ratio
    profile_rng, calibration_rng, projection_rng = rng.spawn(3)

    def fit_classifier(rows: Array) -> Classifier:
        if len(rows) == len(data):
            return classifier.clone_with().fit_training_set(resolved)
        clone = classifier.clone_for_validation(len(rows)) if split.needs_refit else classifier.clone_with()
        return clone.fit_training_set(data.select_rows(rows))

    # The class models run first, during the tracing of a network's step. The classifier with the most rows is next.
    training_rows = [train for train, _ in split.splits] + [np.arange(len(data))] * split.needs_refit
    fit_class_models = partial(_fit_class_models, final_data, is_bulk, split.folds, min_depth_fraction, profile_rng)
    tasks: list[Callable[[], Any]] = [fit_class_models, *(partial(fit_classifier, x) for x in reversed(training_rows))]
    tasks.append(partial(_fit_projection, final_data, projection_rng))
    (novelty, droplets, profiles, housekeeping), *fitted, projection = map_in_threads(lambda task: task(), tasks)
    final = fitted[0] if panel is None else classifier.clone_with(required=()).fit_training_set(final_data)

    held_out: list[HeldOutLogits] = []
    for (_, test), fold_classifier in zip(split.splits, reversed(fitted), strict=False):
        depth_genes = (final if panel is None else fold_classifier).genes_
        held_out += predict_held_out(fold_classifier, data, test, depth_genes, min_depth_fraction, calibration_rng)
    calibration, validation, threshold = fit_calibration(data, split, held_out, target)
    if isinstance(final, ModelSelector):
        log.info(f"chose {final.winner_.name!r} of {len(final.methods)} methods; each held-out fold chose for itself")
        calibration, final = replace(calibration, gap_scale=calibration.gap_scale * final.scale_), final.winner_
    elif panel is None and held_out and fitted[-1].get_options() != final.get_options():
        # The folds were trained for less time, so their logits are on another scale.
        final_margin, fold_margin = (_measure_margin(x, resolved, split.splits[0][0]) for x in (final, fitted[-1]))
        calibration = replace(calibration, gap_scale=calibration.gap_scale * final_margin / fold_margin)

    measured_counts = (data if panel is None else data.select_genes(panel)).counts
    typical_depth = float(np.median(count_detected_genes(measured_counts)))
    is_placeholder = np.isin(data.tree.class_names, placeholder_labels)
    uncertainty = UncertaintyModel(calibration, validation, threshold, novelty, droplets, typical_depth, is_placeholder)
    totals = sum_by_sample(measured_counts)
    marker_strength = np.maximum(profiles.scores[:, final.selected_], 0) ** 2
    marker_strength = marker_strength * invert_nonzero(marker_strength.sum(axis=1, keepdims=True))
    mean_fractions = profiles.overall_mean.astype(np.float32)
    reference = ReferenceSummary(
        is_bulk=is_bulk,
        class_sizes=np.bincount(final_data.targets),
        technical_variance=np.asarray(final_data.technical_variance),
        marker_strength=marker_strength.astype(np.float32),
        mean_fractions=mean_fractions,
        housekeeping_fractions=housekeeping,
        log_depth_radius=compute_log_depth_radius(totals),
        typical_deviation=compute_typical_deviation(final_data.counts, mean_fractions),
        fingerprints=np.sort(compute_fingerprints(data.names, totals)[training_rows[-1]]),
        profiles=profiles,
        log_profiles=LogProfiles.from_counts(final_data.counts, final_data.targets, data.n_classes)
        if is_bulk
        else None,
        depths=np.quantile(totals, [0.05, 0.5, 0.95]),
    )
    caveats = np.array([*data.caveats, *(warn_of_target(target, data, split.test_rows) if target else ())], object)
    provenance = _build_provenance(source, data, caveats)
    model = Model(final, final_data.genes, data.tree, uncertainty, reference, provenance, projection)
    _log_training(model, data.names[split.test_rows])
    return model


def _resolve_labels(data: TrainingSet) -> tuple[TrainingSet, TrainingSet]:
    """Return `data` without its empty classes, and a copy in which each sample has a leaf class and every gene.

    Both hold the estimated technical variance.
    """
    classes = data.resolve_labels().targets
    tree, new_indices = data.tree.prune_classes(np.bincount(classes, minlength=data.n_classes) > 0)
    if partial_count := np.sum(~data.is_fully_labeled):
        remainders = tree.class_names[tree.is_remainder]
        kept = f", and kept a class for unnamed subtypes of {format_names(remainders)}" if len(remainders) else ""
        log.info(f"placed {partial_count:,} partly labelled samples under their labels{kept}")
    data = replace(data, tree=tree, targets=new_indices[data.targets])
    resolved = replace(data, targets=new_indices[classes]).impute_genes()
    variance = estimate_technical_variance(resolved.counts, resolved.targets, data.technical_variance)
    return replace(data, technical_variance=variance), replace(resolved, technical_variance=variance)


def _fit_class_models(
    data: TrainingSet, is_bulk: bool, folds: Array, min_depth_fraction: float, rng: np.random.Generator
) -> tuple[NoveltyModel, DropletClassifier | None, MarkerProfiles, Array]:
    """Fit the parts that need no classifier: novelty, doublets, class profiles and housekeeping genes' fractions.

    `folds` has each sample's fold index. Held-out samples are thinned to at least `min_depth_fraction` of their reads.
    """
    rows = sample_by_class(data.targets, _PROFILE_SAMPLES_PER_CLASS, rng)
    counts, classes = data.counts[rows], data.targets[rows]
    scores = compute_marker_scores(compute_log_moments(counts, classes, data.n_classes))
    novelty = NoveltyModel.fit(counts, classes, folds[rows], scores, min_depth_fraction, rng)
    means = Profiles.from_counts(data.counts, data.targets, data.n_classes)
    profiles = MarkerProfiles(**vars(means), scores=scores.astype(np.float32))
    droplets = None
    if is_bulk:
        novelty = replace(novelty, bulk=FactorNovelty.fit(counts, folds[rows], min_depth_fraction, rng))
    else:
        rows = sample_stratified(data.targets, _MAX_DROPLET_SAMPLES, rng)
        markers = select_markers(scores, profiles.overall_mean > 0)
        droplets = DropletClassifier.fit(data.counts[rows], data.targets[rows], markers)
    return novelty, droplets, profiles, compute_housekeeping_fractions(counts, classes)


def _measure_margin(classifier: Classifier, data: TrainingSet, rows: Array) -> float:
    """Return the median difference between the two highest logits of `classifier` on `rows` of `data`."""
    logits = classifier.compute_batch_logits(data.counts[rows], data.batches[rows], data.measured)
    return compute_median_margin(logits)


def _fit_projection(data: TrainingSet, rng: np.random.Generator) -> Projection | None:
    """Fit the projection into the embedding of `data`, if it has one."""
    if data.positions is None:
        return None
    return Projection.fit(data.embedding_key, data.counts, data.targets, data.positions, rng)


def _build_provenance(source: CountSource, data: TrainingSet, caveats: Array) -> Provenance:
    """Describe the reference `data`, with the citation and the license from the `uns` of `source`, as in CELLxGENE."""
    uns = source.adata.uns
    credits = (uns.get("citation"), uns.get("licence", uns.get("license")))
    citation, licence = (text if isinstance(text, str) else "" for text in credits)
    unit = ARRAY_UNITS.get(source.values) or infer_unit(data.counts)
    return Provenance(sinc.__version__, len(data), unit, data.genes.species, caveats, citation, licence)


def _log_training(model: Model, held_out_names: Array) -> None:
    """Log the model's size and accuracy, and the held-out samples whose labels have the lowest probability."""
    validation = model.uncertainty.validation
    if (recipe := getattr(model.classifier, "recipe_", None)) and not validation.is_simulated:
        log.info(f"the samples are {recipe}, by their reads for each detected gene: used the {recipe} recipe")
    log.info(
        f"trained {model.method!r} on {model.provenance.n_samples:,} samples, {len(model.classes)} classes and "
        f"{len(model.selected_genes):,} genes; {validation.summary}"
    )
    if description := model.uncertainty.threshold_description:
        log.info(f"the positive class is {description}")
    labels, predictions = model.classes[validation.classes], model.classes[validation.predictions]
    if validation.measures_accuracy and len(errors := np.flatnonzero(labels != predictions)):
        worst = errors[np.argsort(validation.true_probability[errors], kind="stable")][:_MAX_LOGGED_ERRORS]
        listed = ", ".join(f"{held_out_names[row]!r} ({labels[row]}, predicted {predictions[row]})" for row in worst)
        log.info(f"{len(errors):,} held-out predictions differ from their labels, most firmly for {listed}")

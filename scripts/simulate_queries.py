"""Simulate queries of every composition from one pair of studies, and compute the inputs of the learned scores."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import sinc
from sinc._adaptation.alignment import Alignment
from sinc._adaptation.batch_model import BatchModel, MatchedSample
from sinc._adaptation.gains import remove_gains
from sinc._adaptation.scores import CellFeatures
from sinc._counts.sparse import count_detected_genes, drop_zeros, mask_genes, replace_values, to_sparse
from sinc._pipeline.adaptation import ShiftEvidence, classify_samples
from sinc._utils import Array, Sparse

SORTED_CELL_COUNT = 300
SMALL_CELL_COUNT = 60
MIN_TYPE_CELL_COUNT = 60
UNSEEN = -1
"""The true class of a cell whose type the model lacks."""


class Design(NamedTuple):
    """One query: some rows of the study, thinned to `keep_fraction` of their reads and `gene_fraction` of the genes."""

    composition: str
    rows: Array
    keep_fraction: float = 1
    gene_fraction: float = 1
    excluded_types: Array = np.zeros(0, str)
    """Types that the model is not allowed to predict, which simulates a reference that lacks several."""


class Simulation(NamedTuple):
    """Everything that the learned scores see of one query, with the truth."""

    composition: str
    removed_type: str | None
    rows: Array
    classes: Array
    """Each cell's true class index, or `UNSEEN`."""
    shift: ShiftEvidence
    raw_probabilities: Array
    corrected_probabilities: Array
    """The classifier's probabilities without and with the gains removed."""
    distance_logits: Array
    features: CellFeatures
    class_features: Array


def design_queries(labels: Array, removed_type: str | None, rng: np.random.Generator) -> Iterator[Design]:
    """Yield full, sorted, enriched, small and random queries of cells with `labels`, for a model without one type."""
    types, type_indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    shuffled = rng.permutation(len(labels))
    if removed_type is None:
        yield Design("full", np.arange(len(labels)))
        yield Design("thinned", shuffled[:1000], keep_fraction=0.1)
        yield Design("panel", shuffled[:1000], gene_fraction=0.3)
        for label in rng.permutation(types[sizes >= MIN_TYPE_CELL_COUNT])[:5]:
            members = np.flatnonzero(labels == label)[:SORTED_CELL_COUNT]
            yield Design("sorted", members)
            yield Design("enriched", np.append(members, shuffled[labels[shuffled] != label][: len(members) // 9]))
        for _ in range(3):
            yield Design("small", rng.choice(len(labels), SMALL_CELL_COUNT, replace=False))
        excluded = rng.permutation(types)[: len(types) // 2]
        yield Design("half unseen", shuffled[:500], excluded_types=excluded)
        yield Design("all unseen", shuffled[np.isin(labels[shuffled], excluded)][:500], excluded_types=excluded)
    else:
        yield Design("full", shuffled[:1500])
        yield Design("sorted", np.flatnonzero(labels == removed_type)[:SORTED_CELL_COUNT])
    for _ in range(6 if removed_type is None else 3):
        proportions = rng.dirichlet(np.full(len(types), rng.choice([0.15, 0.5, 3])))
        rates = (proportions / sizes)[type_indices] * np.exp(rng.uniform(0, np.log(800)))
        yield Design("random", np.flatnonzero(rng.random(len(labels)) < rates), *rng.choice([1, 1, 0.35], 2))


def simulate_pair(pair: dict[str, Any], rng: np.random.Generator) -> Iterator[Simulation]:
    """Yield the simulations of `pair`, which has a query's counts `X`, its labels `y` and `models` by removed type."""
    study = to_sparse(pair["X"])
    for removed_type, stored in pair["models"].items():
        model = sinc.Model.from_dict(stored)
        for design in design_queries(pair["y"], removed_type, rng):
            counts = study[design.rows]
            if design.keep_fraction < 1:
                reads = rng.binomial(counts.data.round().astype(int), design.keep_fraction)
                counts = drop_zeros(replace_values(counts, reads.astype(np.float32)))
            # A targeted panel is not reduced further.
            measured = rng.random(len(model.genes)) < max(design.gene_fraction, 500 / len(model.genes))
            counts = mask_genes(counts, measured)
            is_kept = count_detected_genes(model.classifier.select_input_genes(counts)) > 0
            if is_kept.any():
                rows = design.rows[is_kept]
                allowed = ~np.isin(model.classes, design.excluded_types)
                classes = pd.Index(model.classes[allowed]).get_indexer(pair["y"][rows])
                inputs = compute_inputs(model, counts[np.flatnonzero(is_kept)], measured, allowed)
                yield Simulation(design.composition, removed_type, rows, classes, *inputs)


def compute_inputs(model: sinc.Model, counts: Sparse, measured: Array, allowed: Array) -> tuple[Any, ...]:
    """Adapt `model` fully to `counts`, and return the last six fields of a `Simulation`, for the `allowed` classes."""
    profiles, classify = model.reference.profiles, partial(classify_samples, model, measured, allowed)
    probabilities = classify(counts)
    sample = MatchedSample.fit(counts, probabilities, measured, profiles, allowed)
    alignment = Alignment.fit(sample, classify)
    locations, features = BatchModel.from_sample(sample).describe_cells(counts)
    novelty = model.uncertainty.novelty.make_scorer(measured, is_bulk=False)
    return (
        ShiftEvidence.measure(counts, profiles, novelty, classify),
        probabilities[:, allowed],
        classify(remove_gains(counts, alignment.log_gains))[:, allowed],
        novelty.compute_logits(counts, alignment.predictions),
        features,
        alignment.compute_class_features(locations, features)[:, allowed],
    )

"""Train a model on a reference, either for any query or for one query."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sinc._adaptation.gene_panels import compute_housekeeping_fractions, find_panels, split_by_panel
from sinc._counts.sparse import count_detected_genes, normalize_rows, sum_by_gene, take_genes
from sinc._genes import GeneSet
from sinc._io.counts import CountSource
from sinc._io.updates import check_level_keys
from sinc._model import Model
from sinc._pipeline.empty_droplets import read_cell_sample
from sinc._pipeline.fitting import fit_model
from sinc._pipeline.gene_overlap import find_shared_genes
from sinc._pipeline.options import PredictionOptions
from sinc._pipeline.query import Query
from sinc._pipeline.training_set import ReferenceOptions, are_bulk_samples, read_training_set
from sinc._uncertainty.threshold import DiagnosticTarget
from sinc._utils import Seed, Sparse, format_option, log
from sinc.classifiers import TrainingSet
from sinc.classifiers._base import Classifier
from sinc.classifiers._registry import check_storable, make_classifier

_MAX_QUERY_SAMPLES = 2000
"""The number of query samples from which its depth and its unmeasured genes are estimated."""


@dataclass(frozen=True)
class TrainingOptions:
    """The options of :func:`sinc.tl.train` that determine the model."""

    reference: ReferenceOptions
    rng: Seed
    method: Any = "sinc"
    method_options: Mapping[str, Any] = field(default_factory=dict)
    target: DiagnosticTarget | None = None
    caveats: tuple[str, ...] = ()
    """Limitations of the reference that the caller knows of, for the model to store."""
    placeholder_labels: tuple[str, ...] = ()
    """The labels that represent no known type. Their predictions are always `novel`."""


def train_model(reference: CountSource, options: TrainingOptions) -> Model:
    """Train a model on all genes of `reference`."""
    classifier, data, rng = _prepare_training(reference, GeneSet.from_columns(reference.columns), options, True)
    return fit_model(classifier, data, reference, rng, options.target)


def train_for_query(
    reference: CountSource, query: CountSource, options: TrainingOptions, prediction_options: PredictionOptions
) -> Query:
    """Train a model on the genes that `reference` and `query` share, down to the query's depth, and adapt to it."""
    genes = GeneSet.from_columns(reference.columns)
    genes = genes.select_genes(find_shared_genes(genes, query, "transfer"))
    sample = read_cell_sample(query.read_as_genes(genes), _MAX_QUERY_SAMPLES, prediction_options.batch_key)
    classifier, data, rng = _prepare_training(reference, genes, options, are_bulk_samples(sample))
    prediction_options.get_allowed_classes(data.tree)  # An unknown class raises an error before training.
    data = _attach_query(data, take_genes(sample, np.searchsorted(genes.names, data.genes.names)))
    model = fit_model(classifier, data, reference, rng, options.target, placeholder_labels=options.placeholder_labels)
    prepared = Query.prepare(query, model, prediction_options)
    provenance = replace(model.provenance, query=f"trained for one query; {prepared.summary}")
    return replace(prepared, model=replace(model, provenance=provenance))


def _prepare_training(
    reference: CountSource, genes: GeneSet, options: TrainingOptions, query_is_bulk: bool
) -> tuple[Classifier, TrainingSet, np.random.Generator]:
    """Return the untrained classifier, the labelled samples of `reference` in `genes`, and the random generator.

    Unless `query_is_bulk`, a reference with a few bulk samples per class is taken as profiles to simulate cells from.
    """
    rng = np.random.default_rng(options.rng)
    classifier = make_classifier(options.method, options.method_options, rng)
    check_storable(classifier)
    data, _ = read_training_set(reference, genes, options.reference, classifier.check_size, rng, query_is_bulk)
    check_level_keys(data.tree.level_keys)
    if data.is_drawn and classifier.is_selector:
        raise ValueError(
            f"{format_option('method', classifier.name)} compares methods on held-out samples, but the reference is "
            "taken as mean profiles, with too few of each class to hold any out. Name one method, or add samples."
        )
    return classifier, replace(data, caveats=(*options.caveats, *data.caveats)), rng


def _attach_query(data: TrainingSet, query: Sparse) -> TrainingSet:
    """Return `data` with a sample of the `query`, and without the genes that no batch of the query measured."""
    data = replace(data, query=query[np.flatnonzero(count_detected_genes(query))])
    mean_fractions = sum_by_gene(normalize_rows(data.counts)) / len(data)
    housekeeping = compute_housekeeping_fractions(data.counts, pd.factorize(data.targets)[0])
    panels = find_panels(query, np.ones(len(data.genes), bool), housekeeping, mean_fractions)
    measured = np.any([panels[index].measured for index, _, _ in split_by_panel(query, panels)], axis=0)
    if measured.all():
        return data
    log.info(f"{np.sum(~measured):,} genes are zero beyond chance in the query: taken as unmeasured")
    return data.select_genes(measured)

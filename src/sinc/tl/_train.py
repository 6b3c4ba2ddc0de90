"""Train a model, for any query or for one query."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from sinc._io.annotations import LabelColumn
from sinc._io.counts import CountSource, split_pairs
from sinc._io.hierarchy import HierarchySource
from sinc._io.keys import MODEL
from sinc._io.updates import build_prediction_update, make_writable_keys
from sinc._io.values import Values
from sinc._model import Model
from sinc._pipeline.options import AdaptOption, PredictionOptions
from sinc._pipeline.prediction import predict_query
from sinc._pipeline.query import Query
from sinc._pipeline.training import TrainingOptions, train_for_query, train_model
from sinc._pipeline.training_set import MAX_SAMPLES, ReferenceOptions
from sinc._uncertainty.threshold import DiagnosticTarget
from sinc._utils import Seed, fill_docstring


@fill_docstring
def train(
    adata: AnnData,
    label_key: str,
    *,
    hierarchy: HierarchySource = None,
    embedding: str | None = None,
    method: Any = "sinc",
    positive: Any = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    unlabelled: Any = None,
    batch_key: str | None = None,
    group_key: str | bool | None = None,
    technical_variance: str = "auto",
    max_samples: int = MAX_SAMPLES,
    n_replicates: int = 20,
    key_added: str | None = "sinc",
    rng: Seed = 0,
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
    **method_options: Any,
) -> Model:
    """Learn labels from raw counts, and label every sample, including those that had none.

    Writes all that :func:`predict` does, and also `obs["sinc_in_training"]`, `var["sinc_technical_variance"]`,
    `var["sinc_selected"]` and `uns["sinc"]["model"]`. Predictions for training samples are no measure of accuracy: see
    :attr:`sinc.Model.accuracy`.

    Parameters
    ----------
    adata
        The reference, with raw counts.
    {labels}
    {hierarchy}
    embedding
        The key in `obsm` of an embedding, such as "X_umap". :func:`predict` then places cells in it, as `X_sinc_umap`.
    {diagnosis}
    {batches}
    technical_variance
        The estimator of each gene's technical variance (see :func:`sinc.pp.technical_variance`), or the name of a
        column of `var` with your own estimate.
    {max_samples}
    {n_replicates}
    key_added
        The prefix of sinc's keys. With None, nothing is labelled or written, which saves a pass over an atlas.
    {rng}
    {reading}
    {method}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> model = sinc.tl.train(cells, "cell_type", batch_key="donor")
    >>> "INS" in model.selected_genes
    True
    """
    source = CountSource(adata, layer, use_raw, gene_key, values)
    keys = None if key_added is None else make_writable_keys(adata, key_added, label_key)
    prediction_options = PredictionOptions(batch_key=batch_key, n_replicates=n_replicates)
    labels = ReferenceOptions(label_key, unlabelled, batch_key, group_key, hierarchy, max_samples, technical_variance)
    labels = replace(labels, embedding=embedding)
    target = DiagnosticTarget.from_training_options(positive, sensitivity, specificity)
    model = train_model(source, TrainingOptions(labels, rng, method, method_options, target))
    if keys is None:
        return model

    unlabeled_rows = np.flatnonzero(LabelColumn.from_obs(adata, label_key, unlabelled).codes < 0)
    query = Query.prepare(source, model, prediction_options, unlabeled_rows)
    update = build_prediction_update(adata, keys, model, *predict_query(query))
    is_selected = np.isin(np.arange(len(model.genes)), model.classifier.selected_)
    update.var[keys["selected"]] = query.reader.map_to_var(is_selected, False)
    update.var[keys["score"]] = None  # It belongs to an earlier selection of genes.
    update.var[keys["technical_variance"]] = query.reader.map_to_var(model.reference.technical_variance, np.nan)
    update.uns[keys.prefix][MODEL] = model.to_dict()
    update.apply(adata)
    return model


@fill_docstring
def transfer(
    reference: AnnData,
    query: AnnData,
    label_key: str,
    *,
    adapt: AdaptOption = "auto",
    hierarchy: HierarchySource = None,
    embedding: str | None = "auto",
    method: Any = "sinc",
    positive: Any = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    unlabelled: Any = None,
    batch_key: str | None = None,
    group_key: str | bool | None = None,
    technical_variance: str = "auto",
    max_samples: int = MAX_SAMPLES,
    classes: Iterable[Any] | None = None,
    certainty: float = 0.9,
    coverage: float = 0.9,
    n_replicates: int = 20,
    key_added: str = "sinc",
    rng: Seed = 0,
    layer: str | tuple[str | None, str | None] | None = None,
    use_raw: bool | tuple[bool, bool] = False,
    gene_key: str | tuple[str | None, str | None] | None = None,
    values: Values | tuple[Values, Values] = "auto",
    gene_map: Mapping[str, str] | None = None,
    unmeasured: Collection[str] | None = None,
    **method_options: Any,
) -> Model:
    """Train a model for one query, on the genes that both have and down to the query's depth, and label the query.

    Writes to `query` all that :func:`predict` does. `reference` is not modified. `layer`, `use_raw`, `gene_key` and
    `values` take one value for both objects, or a pair: one for the reference and one for the query. `batch_key` may
    be a column of either object, or of both.

    Parameters
    ----------
    reference
        Labelled samples.
    query
        The samples to label. Its labels, if it has any, are never read.
    {adapt}
    {labels}
    {hierarchy}
    embedding
        The key of the reference's embedding in which to place the query, or None. "auto" takes "X_umap" if it exists.
    {diagnosis}
    {batches}
    technical_variance
        As in :func:`train`.
    {max_samples}
    {prediction_options}
    {n_replicates}
    {key_added}
    {rng}
    {reading}
    {matching}
    {method}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> reference = cells[cells.obs["donor"] == "human1"].copy()
    >>> panel = cells[cells.obs["donor"] != "human1", cells.var_names[::5]].copy()
    >>> model = sinc.tl.transfer(reference, panel, "cell_type", batch_key="donor")
    >>> set(model.selected_genes) <= set(panel.var_names)
    True
    """
    reference_options, query_options = split_pairs(layer=layer, use_raw=use_raw, gene_key=gene_key, values=values)
    reference_source = CountSource(reference, **reference_options, name="reference")
    query_source = CountSource(query, **query_options, gene_map=gene_map, unmeasured=unmeasured, name="query")
    keys = make_writable_keys(query, key_added, label_key if query is reference else None)
    query_batch_key = batch_key if batch_key in query.obs.columns else None
    batch_key = None if query_batch_key and batch_key not in reference.obs.columns else batch_key
    if embedding == "auto":
        embedding = "X_umap" if "X_umap" in reference.obsm else None
    prediction_options = PredictionOptions(adapt, query_batch_key, classes, certainty, coverage, n_replicates)
    labels = ReferenceOptions(label_key, unlabelled, batch_key, group_key, hierarchy, max_samples, technical_variance)
    labels = replace(labels, embedding=embedding)
    target = DiagnosticTarget.from_training_options(positive, sensitivity, specificity)
    options = TrainingOptions(labels, rng, method, method_options, target)
    prepared = train_for_query(reference_source, query_source, options, prediction_options)
    build_prediction_update(query, keys, prepared.model, *predict_query(prepared)).apply(query)
    return prepared.model

"""Label samples with a trained model."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from sinc._io.counts import CountSource
from sinc._io.keys import VOTE_COLUMNS
from sinc._io.results import ModelSource, find_record_of_model, get_result_column, get_uns_entry, resolve_model
from sinc._io.updates import build_prediction_update, make_writable_keys
from sinc._io.values import Values
from sinc._pipeline.options import AdaptOption, PredictionOptions
from sinc._pipeline.prediction import predict_query
from sinc._pipeline.query import Query
from sinc._uncertainty.concordance import Perturbation
from sinc._utils import check_integer, fill_docstring


@fill_docstring
def predict(
    adata: AnnData,
    model: ModelSource,
    *,
    adapt: AdaptOption = "auto",
    batch_key: str | None = None,
    classes: Iterable[Any] | None = None,
    certainty: float = 0.9,
    coverage: float = 0.9,
    n_replicates: int = 20,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
    gene_map: Mapping[str, str] | None = None,
    unmeasured: Collection[str] | None = None,
) -> None:
    """Label each sample, and estimate the uncertainty of each prediction.

    Writes `sinc_label`, `sinc_confidence`, `sinc_concordance`, `sinc_novelty`, `sinc_status`, `sinc_candidates` and
    `sinc_resolved` to `obs`, `sinc_probabilities` and `X_sinc` to `obsm`, and `classes` and `prediction` to
    `uns["sinc"]`. Single cells also get `sinc_doublet`, and a model with a hierarchy adds each of its levels and, if it
    has terms, `sinc_ontology_id`. A model with an embedding such as `X_umap` adds `X_sinc_umap` to `obsm`.

    Parameters
    ----------
    adata
        The query, with raw counts.
    {model}
    {adapt}
    batch_key
        The column of `obs` with batches, such as studies, that are aligned with the reference separately.
    {prediction_options}
    {n_replicates}
    {key_added}
    {reading}
    {matching}

    Examples
    --------
    {example_query}
    >>> bool((query.obs["sinc_label"].astype(str) == query.obs["cell_type"]).mean() > 0.9)
    True
    """
    source = CountSource(adata, layer, use_raw, gene_key, values, gene_map, unmeasured)
    keys = make_writable_keys(adata, key_added)
    model = resolve_model(model, keys)
    options = PredictionOptions(adapt, batch_key, classes, certainty, coverage, n_replicates)
    prediction = predict_query(Query.prepare(source, model, options))
    build_prediction_update(adata, keys, model, *prediction).apply(adata)


@fill_docstring
def concordance(
    adata: AnnData,
    model: ModelSource,
    *,
    perturbation: Perturbation = "resample",
    n_replicates: int = 20,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
    gene_map: Mapping[str, str] | None = None,
    unmeasured: Collection[str] | None = None,
) -> None:
    """Measure how often each prediction is unchanged by a perturbation of its sample.

    Writes `obs["sinc_concordance"]` and all else that :func:`predict` does, so that the score always belongs to the
    prediction beside it. The options of this model's last prediction are kept.

    Parameters
    ----------
    adata
        The query, with raw counts.
    {model}
    perturbation
        "resample" sequences the sample again at half its depth, with fresh technical noise, and counts the copies that
        keep the prediction. "scale" is the SINC paper's measure: it multiplies the counts by a random factor, and
        counts the copies that agree with their majority.
    n_replicates
        The number of perturbed copies of each sample.
    {key_added}
    {reading}
    {matching}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> model = sinc.tl.train(samples, "label")
    >>> sinc.tl.concordance(samples, model, perturbation="scale")
    >>> float(samples.obs["sinc_concordance"].min())
    1.0
    """
    check_integer("n_replicates", n_replicates)
    source = CountSource(adata, layer, use_raw, gene_key, values, gene_map, unmeasured)
    keys = make_writable_keys(adata, key_added)
    model = resolve_model(model, keys)
    record = find_record_of_model(adata, keys, model)
    options = PredictionOptions.from_record(record, model.classes)
    options = replace(options, n_replicates=n_replicates, perturbation=perturbation)
    update = build_prediction_update(adata, keys, model, *predict_query(Query.prepare(source, model, options)))
    labels = np.asarray(update.obs[keys["label"]], str)
    if record and np.array_equal(labels, np.asarray(get_result_column(adata, keys, "label"), str)):
        for name in VOTE_COLUMNS:  # The labels are unchanged, so the clusters' votes remain valid.
            del update.obs[keys[name]]
        del update.uns[keys.get_color_key("vote")]
        update.uns[keys.prefix] = get_uns_entry(adata, keys) | update.uns[keys.prefix]
    update.apply(adata)

"""Attribute predictions to genes."""

from collections.abc import Collection, Mapping

import pandas as pd
from anndata import AnnData

from sinc._io.annotations import find_sample_row
from sinc._io.counts import CountSource
from sinc._io.keys import ResultKeys
from sinc._io.results import ModelSource, find_record_of_model, get_predicted_classes, get_training_mask, resolve_model
from sinc._io.values import Values
from sinc._pipeline import explanation
from sinc._pipeline.options import PredictionOptions
from sinc._pipeline.prediction import predict_query
from sinc._pipeline.query import Query
from sinc._utils import check_integer, fill_docstring


@fill_docstring
def explain(
    adata: AnnData,
    model: ModelSource,
    *,
    cell: str | int | None = None,
    n_genes: int | None = 20,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
    gene_map: Mapping[str, str] | None = None,
    unmeasured: Collection[str] | None = None,
) -> pd.DataFrame:
    """List the genes that contribute most to each class, or to one sample's prediction. Writes nothing.

    A class's score against the rest is its log odds, before calibration, less the mean of the others'. Against the
    runner-up, it is the difference of the two. For the networks it is measured from the average training sample. The
    attributions of all of the model's genes add up to the score. If this model has labelled the object, those
    predictions are explained, with the gains that were divided out for them.

    Parameters
    ----------
    adata
        Samples with raw counts. A class is explained by the mean over the samples that are predicted as it.
    {model}
    cell
        The name or the row index of one sample to explain, instead of the classes.
    n_genes
        The number of genes to list for each comparison, or None for all.
    {key_added}
    {reading}
    {matching}

    Returns
    -------
    For each `class` and what it is compared `against`: the `gene`, its `attribution`, its `log2_fold_change` over the
    reference's mean (negative when its absence is the evidence), and the total `score`. For TSP and k-TSP, the pairs: a
    `gene` that is `above` the other votes for the `class`.

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> genes = sinc.tl.explain(cells, sinc.tl.train(cells, "cell_type"), n_genes=5)
    >>> "INS" in genes.loc[genes["class"] == "beta", "gene"].tolist()
    True
    """
    if n_genes is not None:
        check_integer("n_genes", n_genes)
    source = CountSource(adata, layer, use_raw, gene_key, values, gene_map, unmeasured)
    keys = ResultKeys(key_added)
    model = resolve_model(model, keys)
    row = None if cell is None else find_sample_row(adata, cell)
    record = find_record_of_model(adata, keys, model)
    options = PredictionOptions.from_record(record, model.classes)
    if record and "adaptation" in record:  # The recorded gains replace a new adaptation.
        batch_key = options.batch_key if record["rescaled"] else None
        query = Query.prepare(source, model, PredictionOptions(False, batch_key, may_rescale=record["rescaled"]))
        predictions = get_predicted_classes(adata, keys)
    else:
        query = Query.prepare(source, model, options)
        results, record = predict_query(query)
        predictions = results["label"]
    if model.classifier.has_gene_pairs:
        return explanation.explain_gene_pairs(query, row)
    correction = explanation.RecordedCorrection(query, record, get_training_mask(adata, keys))
    if row is None:
        return explanation.explain_classes(query, correction, predictions, n_genes)
    return explanation.explain_sample(query, correction, row, predictions[row], n_genes)

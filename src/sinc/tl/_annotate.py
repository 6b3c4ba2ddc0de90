"""Label cells without a reference from the user."""

from collections.abc import Collection, Mapping

import pandas as pd
from anndata import AnnData

from sinc._genes.vocabulary import Species
from sinc._io.counts import CountSource
from sinc._io.updates import build_prediction_update, make_writable_keys
from sinc._io.values import Values
from sinc._model import Model
from sinc._pipeline.annotation import train_on_atlas, train_on_markers
from sinc._pipeline.options import AdaptOption, PredictionOptions
from sinc._pipeline.prediction import predict_query
from sinc._utils import Seed, fill_docstring, format_option


@fill_docstring
def annotate(
    adata: AnnData,
    tissue: str | None = None,
    *,
    species: Species | None = None,
    markers: Mapping[str, Collection[str]] | pd.DataFrame | None = None,
    adapt: AdaptOption = "auto",
    batch_key: str | None = None,
    certainty: float = 0.9,
    coverage: float = 0.9,
    n_replicates: int = 20,
    key_added: str = "sinc",
    rng: Seed = 0,
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> Model:
    """Label cells from the atlas, or from lists of markers, with a model trained for their genes.

    Writes all that :func:`transfer` does, `sinc_ontology_id`, and the tissues to
    `uns["sinc"]["prediction"]["tissues"]`.

    Parameters
    ----------
    adata
        Cells with raw counts.
    tissue
        One of :func:`sinc.datasets.reference`. By default it is inferred from the cells, which can show several.
    species
        The species of the reference: "human" or "mouse". By default it is inferred from the gene names.
    markers
        The markers of each type, as a mapping or a table, to use instead of a reference. Cells that match no list are
        "unassigned" and `novel`.
    {adapt}
    batch_key
        The column of `obs` with batches that are aligned separately.
    certainty
        The probability that `sinc_resolved` must reach.
    coverage
        The target fraction of samples for which `sinc_candidates` contains the true class.
    {n_replicates}
    {key_added}
    {rng}
    {reading}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> model = sinc.tl.annotate(cells, markers={"alpha": ["GCG", "TTR"], "beta": ["INS", "IAPP"]})
    >>> cells.obs.groupby("cell_type", observed=True)["sinc_label"].first()[["beta", "acinar"]].tolist()
    ['beta', 'unassigned']
    """
    source = CountSource(adata, layer, use_raw, gene_key, values)
    keys = make_writable_keys(adata, key_added)
    if markers is not None and tissue is not None:
        raise ValueError(f"Pass either {format_option('tissue', tissue)} or {format_option('markers')}, not both.")
    if markers is not None and adapt == "auto":
        adapt = True  # The neighbors extend the labels beyond the clear cells that the model is trained on.
    options = PredictionOptions(adapt, batch_key, None, certainty, coverage, n_replicates)
    if markers is None:
        query, selection = train_on_atlas(source, tissue, species, options, rng)
        atlas_record = {"tissues": selection.to_record()}
    else:
        query, atlas_record = train_on_markers(source, markers, options, rng), {}
    results, record = predict_query(query)
    build_prediction_update(adata, keys, query.model, results, record | atlas_record).apply(adata)
    return query.model

"""Summarize the predictions within the user's clusters."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._io.annotations import describe_obs_column, get_obs_column
from sinc._io.counts import CountSource
from sinc._io.keys import CLUSTERS, PREDICTION, VOTE_COLUMNS
from sinc._io.results import get_class_indices, get_predicted_classes, get_result_column, get_uns_entry
from sinc._io.updates import AnnDataUpdate, make_writable_keys
from sinc._io.values import Values
from sinc._pipeline.annotation import suggest_cell_types
from sinc._pipeline.clusters import add_verdicts, compare_with_profiles, count_votes
from sinc._uncertainty.verdicts import DifferentialGenes
from sinc._utils import fill_docstring, log


@fill_docstring
def vote(
    adata: AnnData,
    cluster_key: str,
    *,
    suggest: bool = False,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> pd.DataFrame:
    """Give each cluster the label that most of its cells were given, and a verdict. The cells' labels are unchanged.

    A cluster is "known", "changed" if it keeps its class's markers and adds a gene program, "mixed" if its cells are of
    several classes or mostly doublets and empty droplets, or "new" if the reference lacks its type.

    Writes `sinc_vote`, `sinc_vote_share`, `sinc_vote_novel` and `sinc_verdict` to `obs`, and the table to
    `uns["sinc"]["clusters"]`.

    Parameters
    ----------
    adata
        An object that :func:`predict` has labelled.
    cluster_key
        The column of `obs` with the clusters.
    suggest
        Whether to look up each "new" cluster in the atlas of :func:`annotate`, which is downloaded on first use.
    {key_added}
    {reading}

    Returns
    -------
    For each cluster: its `label`, that label's `share` of the labelled cells, its fraction of `novel` cells, `n_cells`,
    its `verdict`, the genes that it `has` beyond its class, and the class's markers that it `lacks`. A tie goes to the
    label with more summed confidence. With `suggest`, a new cluster also has the atlas's nearest type as its
    `suggestion`, and their `similarity` from 0 to 1. The same type in another study mostly has 0.6 or more.

    Examples
    --------
    {example_query}
    >>> sinc.tl.vote(query, "cell_type").loc["beta", ["label", "verdict"]].tolist()
    ['beta', 'known']
    """
    keys = make_writable_keys(adata, key_added)
    clusters = pd.Categorical(get_obs_column(adata, cluster_key)).remove_unused_categories()
    if not len(clusters.categories):
        raise ValueError(f"{describe_obs_column(cluster_key)} has only missing values. Pass a column of clusters.")
    names = ("label", "confidence", "novelty", "status")
    votes = count_votes(pd.DataFrame({name: get_result_column(adata, keys, name).array for name in names}), clusters)
    entry = get_uns_entry(adata, keys)
    try:
        source = CountSource(adata, layer, use_raw, gene_key, values)
        get_predicted_classes(adata, keys)  # A renamed label has no profile to compare with.
        classes = get_class_indices(votes["label"], entry)
        gene_lists = compare_with_profiles(source, clusters.codes, classes, entry.get(PREDICTION, {}))
    except ValueError as error:  # The vote itself needs no counts, and `X` is often scaled by now.
        if layer or use_raw or gene_key or suggest:
            raise
        log.info(f'no genes are compared, so no cluster has the verdict "changed". {error}')
        no_genes = [np.zeros(0, str)] * len(votes)
        gene_lists = DifferentialGenes(no_genes, no_genes, np.zeros(len(votes), int))
    table = add_verdicts(votes, gene_lists)
    if suggest:
        table = table.join(suggest_cell_types(source, clusters.codes, table.index[table["verdict"] == "new"]))

    cell_table = table.reindex(clusters.codes)[["label", "share", "novel", "verdict"]]
    obs = {keys[name]: cell_table[column].values for name, column in zip(VOTE_COLUMNS, cell_table, strict=True)}
    record = {"key": cluster_key, "table": table.set_axis(np.asarray(clusters.categories.astype(str), object))}
    colors = {keys.get_color_key("vote"): adata.uns.get(keys.get_color_key("label"))}
    AnnDataUpdate(obs=obs, uns=colors | {keys.prefix: entry | {CLUSTERS: record}}).apply(adata)
    return table.set_axis(clusters.categories.rename(cluster_key))

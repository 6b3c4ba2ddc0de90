"""Summarize the predictions within each cluster, and compare the cluster with the profile of its class."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from sinc._counts.sparse import sum_by_group
from sinc._io.counts import CountReader, CountSource
from sinc._uncertainty.status import ARTIFACT_STATUSES
from sinc._uncertainty.verdicts import VERDICTS, DifferentialGenes, assign_verdicts, find_differential_genes
from sinc._utils import Array, Sparse

_MAX_LISTED_GENES = 8
_MAX_COMPARED_CLUSTERS = 1000


def count_votes(cells: pd.DataFrame, clusters: pd.Categorical) -> pd.DataFrame:
    """Return each cluster's majority label and statistics, from its `cells`' label, confidence, novelty and status."""
    labels = pd.Categorical(cells["label"])
    is_novel, is_artifact = cells["status"] == "novel", cells["status"].isin(ARTIFACT_STATUSES)
    cells = cells.assign(cluster=clusters.codes, label=labels.codes, novel=is_novel, artifact=is_artifact)
    cells = cells[cells["cluster"] >= 0]
    votes = cells[cells["label"] >= 0].groupby(["cluster", "label"])["confidence"].agg(["size", "sum"]).reset_index()
    votes["share"] = votes["size"] / votes.groupby("cluster")["size"].transform("sum")
    winners = votes.sort_values(["size", "sum"]).drop_duplicates("cluster", keep="last").set_index("cluster")
    table = cells.groupby("cluster").agg(
        novel=("novel", "mean"), n_cells=("novel", "size"), artifact=("artifact", "mean"), novelty=("novelty", "median")
    )
    winner_codes = winners["label"].reindex(table.index, fill_value=-1)
    table.insert(0, "label", pd.Categorical.from_codes(winner_codes, dtype=labels.dtype))
    table.insert(1, "share", winners["share"])
    return table


def compare_with_profiles(
    source: CountSource, clusters: Array, classes: Array, record: Mapping[str, Any]
) -> DifferentialGenes:
    """Compare each cluster's summed counts with the profile of its entry in `classes`, from a prediction's `record`.

    `clusters` holds each cell's cluster, or -1. The object may have lost genes since the prediction.
    """
    if "profiles" not in record:
        raise ValueError("The model has no class profiles. Train it again.")
    if len(classes) > _MAX_COMPARED_CLUSTERS:
        raise ValueError(f"There are {len(classes):,} clusters, and at most {_MAX_COMPARED_CLUSTERS:,} are compared.")
    profiles = record["profiles"]
    positions = pd.Series(np.arange(len(profiles["var_names"])), profiles["var_names"])
    positions = positions[~positions.index.duplicated()].reindex(source.columns.var_names, fill_value=-1).to_numpy()
    columns = np.flatnonzero(positions >= 0)
    if not len(columns):
        raise ValueError("The genes have been renamed since the prediction.")

    totals = sum_clusters(source.read_as_columns(), clusters, len(classes))[:, columns]
    means = profiles["means"][:, positions[columns]].astype(float)
    elevated, lacking, strong_counts = find_differential_genes(totals * (classes >= 0)[:, None], means, classes)
    names = np.asarray(profiles["names"], object)[positions[columns]]
    return DifferentialGenes([names[genes] for genes in elevated], [names[genes] for genes in lacking], strong_counts)


def sum_clusters(reader: CountReader, clusters: Array, cluster_count: int) -> Array:
    """Return the summed counts (clusters, genes) of `reader`. `clusters` holds each cell's cluster, or -1."""

    def sum_block(counts: Sparse, rows: slice) -> Array:
        return sum_by_group(counts, clusters[rows].astype(int) + 1, cluster_count + 1)[1:]

    return reduce(np.add, reader.iterate_results(sum_block, "comparing"))


def add_verdicts(votes: pd.DataFrame, gene_lists: DifferentialGenes) -> pd.DataFrame:
    """Return the table of `count_votes` with each cluster's verdict and its genes from `gene_lists`."""
    share, artifact, novel, novelty = (votes[name].to_numpy() for name in ("share", "artifact", "novel", "novelty"))
    absent_counts = np.array([len(genes) for genes in gene_lists.absent])
    indices = assign_verdicts(share, artifact, novel, novelty, gene_lists.strong_counts, absent_counts)
    verdicts = pd.Categorical.from_codes(indices, VERDICTS)
    elevated, lacking = ([", ".join(genes[:_MAX_LISTED_GENES]) for genes in lists] for lists in gene_lists[:2])
    return votes.drop(columns=["artifact", "novelty"]).assign(verdict=verdicts, has=elevated, lacks=lacking)

"""Print how a cell's result depends on the rest of its query, as CSV: composition.py

The same cells are predicted in the full query, as a sorted sample of one type, as a sample with 90% of that type, and
as a small sample. Each type is also predicted as a sorted sample under a reference that lacks it.
"""

import sys

import anndata as ad
import numpy as np
import openset
import pandas as pd
import tasks
from harness import silence_sinc

import sinc

SORTED_CELL_COUNT = 300
SMALL_CELL_COUNT = 60
MIN_TYPE_CELL_COUNT = 100
TASK_NAMES = ("pbmc3k_to_kang", "kang_to_chemistries", "cells_to_nuclei", "plate_to_droplet", "cells_to_merfish")


def predict_cells(query: ad.AnnData, model: sinc.Model) -> pd.DataFrame:
    """Return whether each cell of `query` is wrong, and whether it is `ok`."""
    query = query.copy()
    expected = query.obs.pop("label").to_numpy(str)
    sinc.tl.predict(query, model, n_replicates=0)
    is_wrong = query.obs["sinc_label"].to_numpy(str) != expected
    return pd.DataFrame({"is_wrong": is_wrong, "is_ok": query.obs["sinc_status"] == "ok"}, query.obs_names)


def measure_task(name: str) -> list[dict[str, str | float]]:
    """Return a row of fractions for each query that is drawn from the task `name` of `openset.CASES`."""
    load_splits, unseen_types = openset.CASES[name]
    reference, query = (tasks.subsample_cells(adata, 3000) for adata in load_splits()[0])
    query.obs_names_make_unique()
    labels, rng = query.obs["label"].to_numpy(str), np.random.default_rng(0)
    model = sinc.tl.train(reference, "label", key_added=None)
    baseline = predict_cells(query, model)

    def measure_query(composition: str, rows: np.ndarray) -> dict[str, str | float]:
        cells = predict_cells(query[rows], model)
        return {
            "query": composition,
            "error": cells["is_wrong"].mean(),
            "error_in_full_query": baseline["is_wrong"].iloc[rows].mean(),
            "ok": cells["is_ok"].mean(),
            "wrong_and_ok": (cells["is_wrong"] & cells["is_ok"]).mean(),
        }

    results = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)[:SORTED_CELL_COUNT]
        if len(members) >= MIN_TYPE_CELL_COUNT:
            others = rng.choice(np.flatnonzero(labels != label), len(members) // 9, replace=False)
            results += [measure_query("sorted", members), measure_query("enriched", np.append(members, others))]
    results += [measure_query("small", rng.choice(query.n_obs, SMALL_CELL_COUNT, replace=False)) for _ in range(3)]
    for label in unseen_types:
        members = np.flatnonzero(labels == label)[:SORTED_CELL_COUNT]
        if len(members) >= SMALL_CELL_COUNT:
            partial_model = sinc.tl.train(tasks.drop_labels(reference, label), "label", key_added=None)
            results.append(
                {"query": "sorted_unseen", "ok": predict_cells(query[members], partial_model)["is_ok"].mean()}
            )
    return results


if __name__ == "__main__":
    silence_sinc()
    table = pd.DataFrame([row for name in TASK_NAMES for row in measure_task(name)])
    (100 * table.groupby("query", sort=False).mean()).round(1).to_csv(sys.stdout)

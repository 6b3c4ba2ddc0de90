"""Print the detection rates of doublets and empty droplets as CSV: junk.py [scrublet]"""

import contextlib
import sys
from collections.abc import Callable

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
import tasks
from sklearn.metrics import roc_auc_score


def _make_droplets(counts: sp.csr_matrix, template: ad.AnnData, label: str) -> ad.AnnData:
    names = [f"{label}{index}" for index in range(counts.shape[0])]
    return ad.AnnData(counts.astype(np.float32), obs=pd.DataFrame({"label": label}, index=names), var=template.var)


def add_artifacts(query: ad.AnnData, droplet_count: int = 200) -> ad.AnnData:
    """Append `droplet_count` heterotypic doublets to `query`, and as many with 100 to 1,000 reads of ambient RNA."""
    rng, labels = np.random.default_rng(5), query.obs["label"].to_numpy(str)
    first, second = rng.integers(query.n_obs, size=(2, 10 * droplet_count))
    heterotypic = np.flatnonzero(labels[first] != labels[second])[:droplet_count]
    ambient = np.asarray(query.X.sum(axis=0), float).ravel()
    empty = rng.multinomial(np.geomspace(100, 1000, droplet_count).astype(int), ambient / ambient.sum())
    doublets = query.X[first[heterotypic]] + query.X[second[heterotypic]]
    return ad.concat(
        [query, _make_droplets(doublets, query, "doublet"), _make_droplets(sp.csr_matrix(empty), query, "empty")]
    )


def make_simulated_split(load_splits: Callable[[], list[tasks.Split]]) -> tasks.Split:
    ((reference, query),) = load_splits()
    return tasks.subsample_cells(reference, 3000), add_artifacts(tasks.subsample_cells(query, 2500))


def make_hashing_split() -> tasks.Split:
    """Split a study of four cell lines, whose doublets were identified by hashtags and not by expression."""
    cells = tasks.load_dataset("hashing_cell_lines")
    is_singlet = (cells.obs["hash_class"] == "Singlet").to_numpy()
    in_first_half = np.random.default_rng(0).random(cells.n_obs) < 0.5
    query = cells[(is_singlet & ~in_first_half) | (cells.obs["heterotypic"] == "True")].copy()
    query.obs["label"] = query.obs["label"].replace({"Doublet": "doublet"})
    return cells[is_singlet & in_first_half].copy(), query


CASES = {
    "pancreas_donors": lambda: make_simulated_split(tasks.SUITES["cells"]["pancreas_donors"]),
    "blood_donors": lambda: make_simulated_split(
        lambda: tasks.split_by_column(tasks.load_blood_study("kang_ifnb"), "donor", ["1015", "101", "107"])
    ),
    "blood_studies": lambda: make_simulated_split(
        lambda: tasks.make_split(tasks.load_blood_study("pbmc3k"), tasks.load_blood_study("kang_ifnb"))
    ),
    "hashed": make_hashing_split,
}


def measure_detection(method: str, reference: ad.AnnData, query: ad.AnnData) -> dict[str, float]:
    truth = query.obs.pop("label").to_numpy(str)
    is_doublet, is_empty = truth == "doublet", truth == "empty"
    if method == "scrublet":
        import scanpy as sc

        cells = query[~is_empty].copy()
        sc.pp.scrublet(cells, threshold=0.25, n_prin_comps=20)
        return {"doublet_auroc": 100 * roc_auc_score(is_doublet[~is_empty], cells.obs["doublet_score"].fillna(0))}

    import sinc

    sinc.tl.predict(query, sinc.tl.train(reference, "label", n_replicates=0), n_replicates=0)
    score = query.obs["sinc_doublet" if "sinc_doublet" in query.obs else "sinc_novelty"].fillna(0).to_numpy()
    status = query.obs["sinc_status"].to_numpy(str)
    return {
        "doublet_auroc": 100 * roc_auc_score(is_doublet[~is_empty], score[~is_empty]),
        "doublets_ok": 100 * np.mean(status[is_doublet] == "ok"),
        "empty_ok": 100 * np.mean(status[is_empty] == "ok") if is_empty.any() else np.nan,
        "cells_called_junk": 100 * np.isin(status[~is_doublet & ~is_empty], ["doublet", "low_counts"]).mean(),
    }


def build_table(method: str = "sinc", cases: dict = CASES) -> pd.DataFrame:
    with contextlib.redirect_stdout(sys.stderr):
        frame = pd.DataFrame({name: measure_detection(method, *load_splits()) for name, load_splits in cases.items()}).T
    frame.loc["mean"] = frame.mean()
    return frame.round(1).rename_axis("task")


if __name__ == "__main__":
    build_table(*sys.argv[1:]).to_csv(sys.stdout)

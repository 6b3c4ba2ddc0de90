"""Evaluate the scores that accompany each prediction: scores.py TABLE."""

from unittest import mock

import anndata as ad
import numpy as np
import pandas as pd
import tasks
from harness import print_selected_table

import sinc


def load_task(name: str) -> tuple[ad.AnnData, ad.AnnData]:
    return tasks.SUITES["cells"][name]()[0]


def predict_labels(query: ad.AnnData, model: sinc.Model, n_replicates: int = 0) -> pd.DataFrame:
    query = query.copy()
    sinc.tl.predict(query, model, n_replicates=n_replicates)
    return query.obs.assign(wrong=query.obs["sinc_label"].astype(str) != query.obs["label"])


def measure_candidate_sets() -> pd.DataFrame:
    """Measure the coverage and size of the 90% candidate sets, the percentage of each status, and the errors."""
    rows = {}
    for name in ("sorted_pbmc", "pbmc3k", "pbmc_donors", "pancreas_donors", "control_to_stimulated", "pbmc3k_to_kang"):
        reference, query = load_task(name)
        model = sinc.tl.train(reference, "label", n_replicates=0)
        for depth, cells in (("full", query), ("tenth", tasks.thin_counts(query))):
            obs = predict_labels(cells, model)
            candidates, is_ok = obs["sinc_candidates"].str.split(" | ", regex=False), obs["sinc_status"] == "ok"
            is_covered = [label in names for label, names in zip(obs["label"], candidates, strict=True)]
            rows[name, depth] = {
                "coverage": 100 * np.mean(is_covered),
                "size": candidates.str.len().mean(),
                "novel": 100 * np.mean(obs["sinc_status"] == "novel"),
                "ok": 100 * is_ok.mean(),
                "error_of_ok": 100 * obs["wrong"][is_ok].mean(),
                "error": 100 * obs["wrong"].mean(),
            }
    return pd.DataFrame(rows).T


def measure_novelty() -> pd.Series:
    """Measure the percentage of cells that are flagged when the reference lacks their type or their tissue."""
    rows = {}
    for name, types in (
        ("pancreas_donors", ("acinar", "endothelial", "delta", "gamma")),
        ("pbmc_donors", ("CD16 Mono", "DC", "NK")),
    ):
        reference, query = load_task(name)
        for unseen_type in types:
            model = sinc.tl.train(reference[reference.obs["label"] != unseen_type].copy(), "label", n_replicates=0)
            rows[f"{unseen_type}: novel"] = np.mean(
                predict_labels(query[query.obs["label"] == unseen_type], model)["sinc_status"] == "novel"
            )
    obs = predict_labels(tasks.load_dataset("baron_human"), sinc.tl.train(reference, "label", n_replicates=0))
    unrelated = obs[~obs["label"].isin(["macrophage", "mast", "t_cell"])]
    return 100 * pd.Series(rows | {"pancreas under a blood model: ok": np.mean(unrelated["sinc_status"] == "ok")})


def measure_concordance() -> pd.DataFrame:
    """Measure the error on `pbmc_donors` above and below a concordance of 0.9."""
    reference, query = load_task("pbmc_donors")
    obs = predict_labels(query, sinc.tl.train(reference, "label", n_replicates=0), n_replicates=20)
    return obs.groupby(np.where(obs["sinc_concordance"] >= 0.9, "0.9 or more", "below 0.9"))["wrong"].agg(
        ["size", "mean"]
    )


def measure_concordance_shortcut(*suites: str) -> pd.DataFrame:
    """Measure the percentage of cells whose concordance changes by over 0.05 if every cell is resampled."""
    rows = {}
    for suite in suites or ("cells", "shift", "fine", "organs"):
        for name, load_splits in tasks.SUITES[suite].items():
            reference, query = load_splits()[0]
            model = sinc.tl.train(reference, "label", key_added=None)
            for depth, cells in (("full", query), ("tenth", tasks.thin_counts(query))):
                approximate = predict_labels(cells, model, 20)["sinc_concordance"]
                with mock.patch("sinc._uncertainty.concordance._MIN_CONFIDENCE", np.inf):
                    exact = predict_labels(cells, model, 20)["sinc_concordance"]
                rows[name, depth] = {
                    "cells": len(approximate),
                    "moved": 100 * np.mean((approximate - exact).abs() > 0.051),
                }
    return pd.DataFrame(rows).T


def measure_swap_detection() -> pd.Series:
    """Run `check_labels` with 5% of the labels of the `pancreas_donors` reference swapped at random."""
    reference, rng = load_task("pancreas_donors")[0], np.random.default_rng(0)
    codes, names = pd.factorize(reference.obs["label"])
    swapped = rng.choice(len(codes), len(codes) // 20, replace=False)
    codes[swapped] = (codes[swapped] + rng.integers(1, len(names), len(swapped))) % len(names)
    reference.obs["label"] = names[codes]
    is_swapped = np.isin(sinc.tl.check_labels(reference, "label")["row"], swapped)
    return pd.Series(
        {"cells": len(codes), "swapped": len(swapped), "found": is_swapped.sum(), "false alarms": (~is_swapped).sum()}
    )


def measure_technical_variance() -> pd.DataFrame:
    """Measure the median ratio of the estimated technical variance to that of Marioni's replicates, at equal depth."""
    lanes, rows = tasks.load_dataset("marioni"), {}
    for tissue in ("Kidney", "Liver"):
        replicates = lanes[lanes.obs["label"] == tissue].copy()
        counts = replicates.X.toarray()
        totals = counts.sum(axis=1, keepdims=True)
        observed = np.log1p(counts / totals * totals.mean()).var(axis=0, ddof=1)
        for method in ("poisson", "trend"):
            sinc.pp.technical_variance(replicates, method=method)
            rows[tissue, method] = np.median(
                replicates.var["sinc_technical_variance"][observed > 0] / observed[observed > 0]
            )
    return pd.Series(rows).unstack()


if __name__ == "__main__":
    print_selected_table(
        sets=measure_candidate_sets,
        novelty=measure_novelty,
        concordance=measure_concordance,
        shortcut=measure_concordance_shortcut,
        swaps=measure_swap_detection,
        variance=measure_technical_variance,
    )

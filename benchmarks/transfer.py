"""Measure the contribution and the limits of each part of label transfer: transfer.py TABLE."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import tasks
from accuracy import CONDITIONS
from harness import print_selected_table

import sinc
from sinc.classifiers import SincClassifier

SEEDS = range(3)


def iterate_cell_tasks() -> Iterator[tuple[str, ad.AnnData, ad.AnnData]]:
    for name, load_splits in tasks.SUITES["cells"].items():
        yield name, *load_splits()[0]


def compute_classifier_error(classifier: SincClassifier, reference: ad.AnnData, query: ad.AnnData) -> float:
    """Return the error in percent, with the genes of `reference` that `query` lacks marked as unmeasured."""
    measured = reference.var_names.isin(query.var_names)
    counts = query.X.copy()
    counts.indices = np.flatnonzero(measured)[counts.indices].astype(np.int32)
    counts.resize(query.n_obs, reference.n_vars)
    return 100 * np.mean(classifier.predict(counts, measured=measured) != query.obs["label"].to_numpy())


def compute_transfer_error(reference: ad.AnnData, query: ad.AnnData, **options: Any) -> float:
    query = query.copy()
    sinc.tl.transfer(reference, query, "label", n_replicates=0, **options)
    return compute_error(query)


def compute_error(query: ad.AnnData) -> float:
    return 100 * np.mean(query.obs["sinc_label"].astype(str) != query.obs["label"])


def ablate_augmentation() -> pd.DataFrame:
    """Measure the mean error on the suite `cells` with each perturbation omitted from the augmentation."""
    perturbations = ["depth", "noise", "trend", "panel"]
    variants = {"all": perturbations, "none": []} | {
        f"no {omitted}": [name for name in perturbations if name != omitted] for omitted in perturbations
    }
    rows = []
    for _, reference, query in iterate_cell_tasks():
        queries = {condition: transform(query) for condition, transform in CONDITIONS.items()}
        for variant, augment in variants.items():
            for seed in SEEDS:
                fitted = SincClassifier(augment=augment, random_state=seed).fit(reference.X, reference.obs["label"])
                errors = {name: compute_classifier_error(fitted, reference, cells) for name, cells in queries.items()}
                rows.append({"variant": variant} | errors)
    return pd.DataFrame(rows).groupby("variant", sort=False).mean()


def ablate_adaptation() -> pd.DataFrame:
    """Measure the mean error of a trained model with each part of adaptation, on each suite and with each seed."""
    rows = []
    for suite, seed in product(("cells", "shift", "organs"), SEEDS):
        for load_splits in tasks.SUITES[suite].values():
            ((reference, query),) = load_splits()
            model = sinc.tl.train(reference, "label", n_replicates=0, rng=seed)
            for adapt in (False, "gain", "self-training", "auto"):
                sinc.tl.predict(query, model, adapt=adapt, n_replicates=0)
                rows.append({"suite": suite, "seed": seed, "adapt": str(adapt), "error": compute_error(query)})
    return pd.DataFrame(rows).pivot_table("error", ["suite", "seed"], "adapt")


def ablate_batch_key() -> pd.DataFrame:
    """Measure the error with and without `batch_key`, for references of several donors, stimuli or studies."""
    names = ("kang_ifnb", "zheng_sorted", "pbmc3k", "pbmc_3chemistries")
    kang, zheng, pbmc3k, chemistries = (tasks.subsample_cells(tasks.load_blood_study(name), 3000) for name in names)

    def pool_studies(query: ad.AnnData, *studies: ad.AnnData) -> tuple[ad.AnnData, ad.AnnData, str]:
        return *tasks.make_split(ad.concat(studies, label="study", index_unique="-"), query)[0], "study"

    splits = {
        "pancreas, 3 donors": (
            *tasks.split_by_column(tasks.load_dataset("baron_human"), "donor", ["human1", "human2", "human3"])[0],
            "donor",
        ),
        "blood, 2 stimuli": (*tasks.SUITES["cells"]["pbmc_donors"]()[0], "batch"),
        "studies to zheng": pool_studies(zheng, kang, pbmc3k),
        "studies to kang": pool_studies(kang, zheng, pbmc3k),
        "studies to pbmc3k": pool_studies(pbmc3k, kang, zheng),
        "studies to chemistries": pool_studies(chemistries, kang, zheng, pbmc3k),
    }
    rows = {}
    for name, (reference, query, key) in splits.items():
        for column, batches in (("without", None), ("with", reference.obs[key])):
            fits = (
                SincClassifier(random_state=seed).fit(reference.X, reference.obs["label"], batches=batches)
                for seed in SEEDS
            )
            rows[name, column] = np.mean([compute_classifier_error(fitted, reference, query) for fitted in fits])
    return pd.Series(rows).unstack()


def measure_adaptation_harm() -> pd.DataFrame:
    """Measure the default error minus the error with `adapt=False`, on full queries and on subsets of them."""
    rows = {}
    for name, load_splits in (tasks.SUITES["cells"] | tasks.SUITES["shift"]).items():
        ((reference, query),) = load_splits()
        model = sinc.tl.train(reference, "label", n_replicates=0)
        types_by_frequency = query.obs["label"].value_counts().index
        subsets = {
            "whole": np.arange(query.n_obs),
            "one type": np.flatnonzero(query.obs["label"] == types_by_frequency[0]),
            "two types": np.flatnonzero(query.obs["label"].isin(types_by_frequency[:2])),
            "150 cells": np.random.default_rng(0).choice(query.n_obs, 150, replace=False),
        }
        for subset_name, kept in subsets.items():
            errors, subset = [], query[kept].copy()
            for adapt in (False, "auto"):
                sinc.tl.predict(subset, model, adapt=adapt, n_replicates=0)
                errors.append(compute_error(subset))
            rows[name, subset_name] = errors[1] - errors[0]
    return pd.Series(rows).unstack()


def measure_gene_overlap() -> pd.DataFrame:
    """Measure the error on the suite `cells` against the query's fraction of genes, with and without retraining."""
    rows = []
    for _, reference, query in iterate_cell_tasks():
        fitted = SincClassifier().fit(reference.X, reference.obs["label"])
        for fraction in (1, 0.5, 0.3, 0.2, 0.1, 0.05):
            kept = np.random.default_rng(2).random(query.n_vars) < fraction
            panel = query[:, kept].copy()
            transfer_error = compute_transfer_error(reference[:, kept].copy(), panel, adapt=False)
            predict_error = compute_classifier_error(fitted, reference, panel)
            rows.append({"share": fraction, "predict": predict_error, "transfer": transfer_error})
    return pd.DataFrame(rows).groupby("share", sort=False).mean()


if __name__ == "__main__":
    print_selected_table(
        augmentation=ablate_augmentation,
        adaptation=ablate_adaptation,
        batches=ablate_batch_key,
        safety=measure_adaptation_harm,
        overlap=measure_gene_overlap,
    )

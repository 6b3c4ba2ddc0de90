"""Check the statistics of a bulk study: diagnostics.py {coverage,null,thresholds,panels,platforms}"""

import sys
from collections.abc import Iterator
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import tasks
from harness import silence_sinc
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import sinc
from sinc._stats.logistic import compute_max_penalty, fit_elastic_net_path

N_STUDIES = 200
N_SAMPLES = 40
POSITIVE = "class 2"
PANEL_SIZES = (10, 30, 100)
Rows = Iterator[dict[str, Any]]


def simulate_study(seed: int, design: str, effect_sd: float) -> tuple[ad.AnnData, ad.AnnData]:
    """Simulate 40 training samples and 1,000 held-out ones.

    By `design`, each patient has one sample ("single"), one of each class ("paired"), or two of one class ("repeated").
    """
    samples = sinc.datasets.simulate(N_SAMPLES + 1000, 100, dispersion=0.3, effect_sd=effect_sd, rng=seed)
    rows = np.arange(samples.n_obs)
    patients = {"single": rows, "paired": rows // 2, "repeated": rows // 4 * 2 + rows % 2}[design]
    samples.obs["patient"] = patients.astype(str)
    if design != "single":
        rng = np.random.default_rng(seed)
        samples.X = rng.poisson(samples.X * np.exp(0.5 * rng.standard_normal(samples.shape))[patients])
    return samples[:N_SAMPLES].copy(), samples[N_SAMPLES:].copy()


def measure_interval_coverage(method: str = "plda") -> Rows:
    """Measure how often an interval contains the held-out metric of the classifier that is fitted on all 40 samples."""
    for design in ("single", "paired", "repeated"):
        for effect_sd in (0.15, 0.3):
            results = []
            for seed in range(N_STUDIES):
                training, held_out = simulate_study(seed, design, effect_sd)
                options = {"positive": POSITIVE, "group_key": "patient", "n_replicates": 0, "rng": seed}
                table = sinc.tl.cross_validate(training, "label", methods=method, **options).set_index("metric")
                classifier = sinc.classifiers.METHODS[method]().fit(training.X, training.obs["label"])
                probabilities = classifier.predict_proba(held_out.X)
                is_positive = (held_out.obs["label"] == POSITIVE).to_numpy()
                is_predicted_positive = probabilities[:, 1] > 0.5
                truth = {
                    "error": np.mean(is_predicted_positive != is_positive),
                    "auroc": roc_auc_score(is_positive, -probabilities[:, 0] / (probabilities[:, 1] + 1e-300)),
                    "sensitivity": is_predicted_positive[is_positive].mean(),
                    "specificity": 1 - is_predicted_positive[~is_positive].mean(),
                }
                covered = {
                    name: table.at[name, "low"] <= value <= table.at[name, "high"] for name, value in truth.items()
                }
                results.append({"true auroc": truth["auroc"]} | covered)
            yield {"design": design} | dict(100 * pd.DataFrame(results).mean())


def measure_false_positive_rates() -> Rows:
    """With random labels, measure each test's rejection rate at the 5% level, and the error after method selection."""
    methods = ["plda", "knn", "tsp"]
    for design in ("single", "paired", "repeated"):
        results = []
        for seed in range(N_STUDIES):
            training = simulate_study(seed, design, 0)[0]
            options = {"group_key": "patient", "n_replicates": 0, "n_jobs": 1, "rng": seed}
            untuned_classifier = sinc.classifiers.PLDAClassifier(power=0.5, shrinkage=0)
            table = sinc.tl.cross_validate(training, "label", methods=untuned_classifier, n_permutations=19, **options)
            row = {"permutation test": table.set_index("metric").at["permutation_p", "value"] <= 0.05}
            if seed < N_STUDIES / 4:
                table = sinc.tl.cross_validate(training, "label", methods=[*methods, "best"], **options)
                errors = table.query("metric == 'error'")["value"].to_numpy()
                row["paired test"] = (table.query("metric == 'error_difference_p'")["value"] <= 0.05).mean()
                row |= {"least error": errors[:-1].min(), "error of best": errors[-1]}
            results.append(row)
        yield {"design": design} | dict(100 * pd.DataFrame(results).astype(float).mean())


def measure_thresholds() -> Rows:
    """Measure the sensitivity and specificity of a stored threshold on held-out samples."""
    for metric in ("sensitivity", "specificity"):
        results = []
        for seed in range(50):
            training, held_out = simulate_study(seed, "single", 0.2)
            model = sinc.tl.train(training, "label", method="plda", positive=POSITIVE, **{metric: 0.9})
            sinc.tl.predict(held_out, model)
            is_correct = held_out.obs["sinc_label"] == held_out.obs["label"]
            recalls = is_correct.groupby(held_out.obs["label"], observed=True).mean()
            results.append({"specificity": recalls.iloc[0], "sensitivity": recalls.iloc[1]})
        yield {"target": f"{metric} 90"} | dict(100 * pd.DataFrame(results).mean())


def predict_with_lasso(reference: ad.AnnData, query: ad.AnnData) -> dict[tuple[str, int], np.ndarray]:
    """Return the predictions of L1 logistic regression for each panel size, with and without a refit on its genes.

    Unlike a panel, it normalizes by each sample's total over all genes.
    """
    depth = np.median(reference.X.sum(axis=1).A1)
    train, test = (adata.X.multiply(depth / adata.X.sum(axis=1)).tocsr().log1p() for adata in (reference, query))
    names, classes = np.unique(reference.obs["label"], return_inverse=True)
    genes = np.argsort(-np.nan_to_num(f_classif(train, classes)[0]))[:2000]
    train, test = train[:, genes].toarray(), test[:, genes].toarray()
    train, test = ((values - train.mean(axis=0)) / (train.std(axis=0) + 1e-9) for values in (train, test))
    targets = np.eye(len(names))[classes]
    fits = {}
    penalties = compute_max_penalty(train, targets, 1) * 0.93 ** np.arange(1, 90)
    for fit in fit_elastic_net_path(train, targets, penalties, 1):
        selected_count = fit[0].any(axis=1).sum()
        if selected_count > max(PANEL_SIZES):
            break
        fits |= {size: fit for size in PANEL_SIZES if selected_count <= size}
    predictions = {}
    for size, (slopes, intercepts) in fits.items():
        is_selected = slopes.any(axis=1)
        predictions["lasso", size] = names[(test @ slopes + intercepts).argmax(axis=1)]
        refitted = LogisticRegression().fit(train[:, is_selected], classes)
        predictions["lasso, refitted", size] = names[refitted.predict(test[:, is_selected])]
    return predictions


def measure_panels(*names: str) -> Rows:
    """Measure the held-out error on the panel's genes alone, and the error that `select_panel` estimated."""
    for name in names or ("tcga_luad", "tcga_pcpg_mirna", "baron_human", "kang_ifnb"):
        adata = tasks.load_dataset(name)
        folds = StratifiedKFold(5, shuffle=True, random_state=1).split(adata.X, adata.obs["label"])
        splits = (
            tasks.split_in_half(adata, 1)
            if adata.n_obs > 1000
            else [(adata[train].copy(), adata[test].copy()) for train, test in folds]
        )
        results = []
        for reference, query in splits:
            truth = query.obs["label"].to_numpy(str)
            predictions = predict_with_lasso(reference, query)
            for size in PANEL_SIZES:
                network = sinc.classifiers.SincClassifier(n_genes=size).fit(reference.X, reference.obs["label"])
                predictions["n_genes=", size] = network.predict(query.X)
                panel = sinc.tl.select_panel(reference, "label", n_genes=size)
                sinc.tl.predict(assay := query[:, panel.genes.index].copy(), panel.model)
                predictions["panel", size] = assay.obs["sinc_label"].to_numpy(str)
                estimated = 1 - panel.accuracy.loc[size, ["accuracy", "high", "low"]].to_numpy()
                errors = {
                    method: np.mean(labels != truth)
                    for (method, gene_count), labels in predictions.items()
                    if gene_count == size
                }
                results.append({"size": size} | errors | dict(zip(("promised", "from", "to"), estimated, strict=True)))
        for size, row in (100 * pd.DataFrame(results).groupby("size").mean()).iterrows():
            yield {"data": name, "size": size} | dict(row)


def measure_platform_transfer() -> Rows:
    """Transfer from RNA-seq of breast tumors to a microarray and to log2 FPKM, for several class compositions."""
    reference = ad.read_h5ad(tasks.DATA_DIRECTORY / "brca_tcga.h5ad")
    model = sinc.tl.train(reference.copy(), "label")
    for name, values in (("brca_array_nki", "log-ratio"), ("brca_oslo2", "log2p"), ("brca_oslo2", "log2")):
        cohort = ad.read_h5ad(tasks.DATA_DIRECTORY / f"{name}.h5ad")
        positive, negative = (np.flatnonzero(cohort.obs["label"] == label) for label in ("ER+", "ER-"))
        compositions = {"all": slice(None), "even": [*positive[:18], *negative[:18]], "ER+": positive, "ER-": negative}
        for composition, rows in compositions.items():
            for function_name in ("transfer", "predict"):
                query = cohort[rows].copy()
                try:
                    if function_name == "transfer":
                        sinc.tl.transfer(reference, query, "label", values=("auto", values))
                    else:
                        sinc.tl.predict(query, model, values=values)
                except ValueError as error:
                    print(f"{name}, {composition}, {function_name}: {error}", file=sys.stderr)
                    continue
                is_wrong = query.obs["sinc_label"].astype(str) != query.obs["label"].astype(str)
                is_ok = query.obs["sinc_status"] == "ok"
                fractions = {"error": is_wrong.mean(), "ok": is_ok.mean(), "error of ok": is_wrong[is_ok].mean()}
                row = {"query": name, "values": values, "mix": composition, "way": function_name}
                yield row | dict(100 * pd.Series(fractions))


TABLES = {
    "coverage": measure_interval_coverage,
    "null": measure_false_positive_rates,
    "thresholds": measure_thresholds,
    "panels": measure_panels,
    "platforms": measure_platform_transfer,
}

if __name__ == "__main__":
    silence_sinc()
    print(pd.DataFrame(TABLES[sys.argv[1]](*sys.argv[2:])).round(1).to_string(index=False))

"""Repeat the experiments of the SINC and the bagSVM papers: papers.py TABLE."""

import tracemalloc
from itertools import product

import anndata as ad
import numpy as np
import pandas as pd
import tasks
from harness import measure_seconds, print_selected_table
from sklearn.ensemble import BaggingClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import sinc
from sinc.classifiers import BagSVMClassifier, TSPClassifier

BAGSVM_METHODS = ["bagsvm", "svm", "plda", "rf", "cart"]


def load_baron2() -> ad.AnnData:
    adata = tasks.load_dataset("baron_human24_2k")
    return adata[(adata.obs["donor"] == "human4") & (adata.obs["label"] != "endothelial")].copy()


def compute_mean_percent(table: pd.DataFrame, metric: str, *group_keys: str) -> pd.Series:
    return 100 * table[table["metric"] == metric].groupby(list(group_keys), observed=True, sort=False)["value"].mean()


def compare_on_sinc_datasets() -> pd.DataFrame:
    """Measure each method's 5-fold error, error on rescaled samples and concordance, on the SINC paper's data sets."""
    datasets = {"Baron1": tasks.load_baron1(), "Baron2": load_baron2()}
    file_names = {"LUAD": "tcga_luad", "PCPG": "tcga_pcpg_mirna", "Buettner": "buettner_2k", "RCC": "tcga_kirc_kirp"}
    datasets |= {name: tasks.load_dataset(file) for name, file in file_names.items()}
    tables = {name: sinc.tl.cross_validate(adata, "label", methods="all") for name, adata in datasets.items()}
    result = pd.DataFrame({name: compute_mean_percent(table, "error", "method") for name, table in tables.items()})
    combined = pd.concat(tables.values())
    for metric in ("error", "rescaled_error", "concordance"):
        result[metric] = compute_mean_percent(combined, metric, "method")
    result["Baron1 concordance"] = compute_mean_percent(tables["Baron1"], "concordance", "method")
    result.index = result.index.astype(str)
    return result.assign(rank=sinc.tl.rank_methods(tables).table["rank"])


def measure_donor_transfer() -> pd.Series:
    """Repeat the SINC paper's case study: train on Baron1's cells of Baron2's five types, and label Baron2."""
    reference, query = tasks.load_baron1(), load_baron2()
    reference, errors = reference[reference.obs["label"].isin(query.obs["label"])].copy(), {}
    for method in ("sinc", "sinc-paper"):
        sinc.tl.transfer(reference, query, "label", method=method, n_replicates=0)
        errors[method] = 100 * np.mean(query.obs["sinc_label"].astype(str) != query.obs["label"])
    return pd.Series(errors)


def compare_on_simulations() -> pd.DataFrame:
    """Measure the error in 36 of the bagSVM paper's 144 scenarios, by dispersion, and the aggregated rank."""
    scenarios = product((20, 80), (25, 100), (2, 3, 4), (0.01, 0.1, 1))
    tables = []
    for seed, (n_samples, n_genes, n_classes, dispersion) in enumerate(scenarios):
        samples = sinc.datasets.simulate(
            n_samples, n_genes, n_classes=n_classes, dispersion=dispersion, effect_sd=0.5, rng=seed
        )
        tables.append(
            sinc.tl.cross_validate(samples, "label", methods=BAGSVM_METHODS, n_replicates=0).assign(
                dispersion=dispersion
            )
        )
    result = compute_mean_percent(pd.concat(tables), "error", "method", "dispersion").unstack()
    result.index = result.index.astype(str)
    return result.assign(rank=sinc.tl.rank_methods(tables).table["rank"])


def compare_on_bagsvm_datasets() -> pd.DataFrame:
    """Measure the error on the bagSVM paper's two real data sets, against the number of genes."""
    options = {"methods": BAGSVM_METHODS, "n_genes": (20, 100, 200), "n_replicates": 0, "n_repeats": 2}
    tables = {
        name: sinc.tl.cross_validate(tasks.load_dataset(name), "label", **options) for name in ("cervical", "marioni")
    }
    return pd.concat(
        {name: compute_mean_percent(table, "error", "method", "n_genes").unstack() for name, table in tables.items()},
        axis=1,
    )


def measure_costs() -> pd.Series:
    """Time all methods on cervical, bagging and TSP, and measure TSP's peak memory."""
    cervical, luad, baron1 = tasks.load_dataset("cervical"), tasks.load_dataset("tcga_luad"), tasks.load_baron1()
    rows = {
        "twelve methods on cervical, s": measure_seconds(
            lambda: sinc.tl.cross_validate(cervical, "label", methods="all")
        )
    }

    sinc.pp.select_genes(luad, "label", method="f-test", n_genes=1500)
    features, labels = np.log1p(luad[:, luad.var["sinc_selected"]].X.toarray()), luad.obs["label"]
    bagsvm = BagSVMClassifier(cost=1, normalization="none", transformation="none", n_genes=None, max_zeros=1)
    bagging = BaggingClassifier(SVC(C=1, gamma="auto"), n_estimators=100, random_state=0)
    rows["bagSVM, s"] = np.median([measure_seconds(lambda: bagsvm.fit(features, labels)) for _ in range(3)])
    rows["BaggingClassifier, s"] = np.median(
        [measure_seconds(lambda: bagging.fit(scale(features), labels)) for _ in range(3)]
    )

    tracemalloc.start()
    rows["TSP on Baron1, s"] = measure_seconds(lambda: TSPClassifier().fit(baron1.X, baron1.obs["label"]))
    rows["TSP on Baron1, GB"] = tracemalloc.get_traced_memory()[1] / 2**30
    return pd.Series(rows)


if __name__ == "__main__":
    print_selected_table(
        sinc_paper=compare_on_sinc_datasets,
        second_donor=measure_donor_transfer,
        simulations=compare_on_simulations,
        real_studies=compare_on_bagsvm_datasets,
        costs=measure_costs,
    )

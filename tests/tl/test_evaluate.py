from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from support import FAST_OPTIONS, assert_raises_unchanged

import sinc


def get_metric(table, metric):
    rows = table[table["metric"] == metric]
    return rows.set_index(rows["method"].astype(str))["value"]


@pytest.mark.parametrize("method", FAST_OPTIONS)
def test_shuffled_labels_give_chance_accuracy_with_20_of_20000_genes(method):
    samples = sinc.datasets.simulate(80, 20_000, dispersion=0.3)
    samples.obs["label"] = np.random.default_rng(0).permutation(samples.obs["label"])
    estimator = sinc.classifiers.METHODS[method](**FAST_OPTIONS[method] | {"n_genes": 20})
    table = sinc.tl.cross_validate(samples, "label", methods=estimator, n_folds=4, n_replicates=0)
    assert get_metric(table, "balanced_accuracy").item() < 0.5 + 3 * 0.5 / np.sqrt(80)


def test_gene_selection_before_the_folds_exceeds_chance_and_warns():
    samples = sinc.datasets.simulate(80, 20_000, dispersion=0.3)
    samples.obs["label"] = np.random.default_rng(0).permutation(samples.obs["label"])
    sinc.pp.select_genes(samples, "label", n_genes=20)
    with pytest.warns(UserWarning, match="selected with its own labels, so the held-out accuracy is too high"):
        table = sinc.tl.cross_validate(samples[:, samples.var["sinc_selected"]].copy(), "label", methods="svm")
    assert get_metric(table, "balanced_accuracy").item() > 0.5 + 3 * 0.5 / np.sqrt(80)


def test_metrics_match_the_stored_predictions():
    samples = sinc.datasets.simulate(91, 50, n_classes=3, dispersion=0.5)
    table = sinc.tl.cross_validate(samples, "label", methods="svm")
    true_labels, predictions = samples.obs["label"], samples.obs["sinc_cv_svm"]
    probabilities = samples.obsm["sinc_cv_svm_probabilities"]
    expected = {
        "error": 1 - metrics.accuracy_score(true_labels, predictions),
        "balanced_accuracy": metrics.balanced_accuracy_score(true_labels, predictions),
        "macro_f1": metrics.f1_score(true_labels, predictions, average="macro"),
        "auroc": metrics.roc_auc_score(true_labels, probabilities, multi_class="ovr"),
        "recall": metrics.recall_score(true_labels, predictions, average=None),
        "precision": metrics.precision_score(true_labels, predictions, average=None),
    }
    for metric, value in expected.items():
        np.testing.assert_allclose(get_metric(table, metric), value, rtol=1e-6)
    error = table.iloc[0]
    assert 0 < error["low"] < error["value"] < error["high"] < error["low"] + 0.26


def test_folds_do_not_split_groups():
    # Patients are separable and labels are arbitrary, so only the same patient's samples can predict a label.
    samples = sinc.datasets.simulate(160, n_classes=40, effect_sd=1)
    samples.obs["patient"] = samples.obs["label"]
    samples.obs["label"] = samples.obs["patient"].cat.codes % 2
    errors = [
        get_metric(sinc.tl.cross_validate(samples, "label", methods="knn", group_key=key), "error").item()
        for key in (False, "patient")
    ]
    assert errors[0] < 0.05
    assert errors[1] > 0.25


def test_rescaling_affects_only_scale_dependent_methods():
    table = sinc.tl.cross_validate(
        sinc.datasets.simulate(effect_sd=0.2), "label", methods=["sinc", "ktsp", "svm", "plda"]
    )
    concordance = get_metric(table, "concordance")
    error_increase = get_metric(table, "rescaled_error") - get_metric(table, "error")
    assert concordance[["sinc", "ktsp"]].tolist() == [1, 1]
    np.testing.assert_allclose(error_increase[["sinc", "ktsp"]], 0, atol=1e-6)
    assert concordance[["svm", "plda"]].max() < 0.99
    assert error_increase["svm"] > 0.03


def test_sweeps_apply_to_the_methods_that_have_the_option():
    samples = sinc.datasets.simulate()
    table = sinc.tl.cross_validate(
        samples, "label", methods=["knn", "tsp"], normalizations=["total", "tmm"], n_genes=[5, 50]
    )
    assert len(get_metric(table, "error")) == 6
    assert {"sinc_cv_knn_tmm_50", "sinc_cv_tsp_5"} < set(samples.obs)
    sinc.tl.cross_validate(samples, "label", methods="plda")
    assert [key for key in [*samples.obs, *samples.obsm] if "sinc" in key] == [
        "sinc_cv_plda",
        "sinc_cv_plda_probabilities",
    ]


def test_any_scikit_learn_classifier_can_be_compared():
    methods = {"logistic": LogisticRegression(), "ridge": RidgeClassifier()}
    assert get_metric(sinc.tl.cross_validate(sinc.datasets.simulate(), "label", methods=methods), "error").max() < 0.1


def test_results_do_not_depend_on_the_number_of_workers():
    tables = [
        sinc.tl.cross_validate(
            sinc.datasets.simulate(dispersion=1), "label", methods=["sinc", "cart"], n_repeats=2, n_jobs=n
        )
        for n in (1, 2)
    ]
    pd.testing.assert_frame_equal(*(table[table["metric"] != "seconds"] for table in tables))


def test_groups_confounded_with_labels_raise():
    samples = sinc.datasets.simulate()
    with assert_raises_unchanged(samples, "at least two groups"):
        sinc.tl.cross_validate(samples, "label", group_key="label")


def test_error_decreases_along_the_learning_curve():
    samples = sinc.datasets.simulate(200, dispersion=0.5, effect_sd=0.2)
    errors = sinc.tl.learning_curve(samples, "label", methods="plda", fractions=[1, 0.05]).query("metric == 'error'")
    assert errors["n_train"].tolist() == [8, 160]
    assert errors["value"].iloc[0] > errors["value"].iloc[1] + 0.1


@pytest.mark.parametrize("seed", range(5))
def test_ranking_minimizes_footrule_distance(seed):
    errors = pd.DataFrame(np.random.default_rng(seed).integers(4, size=(6, 5)) / 10, columns=list("abcde"))
    tables = [
        pd.DataFrame({"method": list(errors), "metric": "error", "class": None, "value": row})
        for row in errors.to_numpy()
    ]
    ranking = sinc.tl.rank_methods(tables)

    def compute_distance(order):
        return np.abs(errors.rank(axis=1)[list(order)].to_numpy() - np.arange(1, 6)).sum()

    assert compute_distance(ranking.table.index) == min(map(compute_distance, permutations(errors)))
    assert ranking.linkage.shape == (4, 4)


def test_check_labels_finds_swapped_labels(reference):
    rng, codes = np.random.default_rng(0), reference.obs["cell_type"].cat.codes.to_numpy().copy()
    swapped = rng.choice(len(codes), len(codes) // 20, replace=False)
    true_labels = reference.obs["cell_type"].copy()
    codes[swapped] = (codes[swapped] + rng.integers(1, 12, len(swapped))) % 12
    reference.obs["cell_type"] = pd.Categorical.from_codes(codes, dtype=true_labels.dtype)
    flagged = sinc.tl.check_labels(reference, "cell_type")
    assert np.isin(swapped, flagged["row"]).mean() >= 0.9
    assert len(np.setdiff1d(flagged["row"], swapped)) < 0.02 * reference.n_obs
    assert (flagged["suggested"].to_numpy() == true_labels.to_numpy()[flagged["row"]]).mean() > 0.75

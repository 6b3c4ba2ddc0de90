"""The statistics of a diagnostic test, and method selection."""

import re
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from sklearn import metrics
from support import assert_raises_unchanged, predict_labels

import sinc

POSITIVE = "class 2"
FAST_PLDA = sinc.classifiers.PLDAClassifier(power=0.5, shrinkage=0)


def compute_cv_metrics(samples, methods=FAST_PLDA, **options):
    table = sinc.tl.cross_validate(samples, "label", methods=methods, n_replicates=0, n_jobs=1, **options)
    return table[table["class"].isna()].set_index("metric")


def simulate_weak_signal(n_samples, seed=0):
    return sinc.datasets.simulate(n_samples, 60, dispersion=0.3, effect_sd=0.22, rng=seed)


def test_diagnostic_metrics_match_the_stored_predictions():
    samples = sinc.datasets.simulate(90, 50, n_classes=3, dispersion=0.5)
    table = compute_cv_metrics(samples, positive=POSITIVE)["value"]
    is_positive, predicts_positive = samples.obs["label"] == POSITIVE, samples.obs["sinc_cv_plda"] == POSITIVE
    expected = {
        "sensitivity": predicts_positive[is_positive].mean(),
        "specificity": 1 - predicts_positive[~is_positive].mean(),
        "ppv": is_positive[predicts_positive].mean(),
        "npv": 1 - is_positive[~predicts_positive].mean(),
        "auroc": metrics.roc_auc_score(is_positive, sinc.tl.probabilities(samples, method="plda")[POSITIVE]),
    }
    np.testing.assert_allclose(table[list(expected)], list(expected.values()))


def test_intervals_cover_the_performance_on_new_samples():
    covered = []
    for seed in range(25):
        samples = simulate_weak_signal(540, seed)
        table = compute_cv_metrics(samples[:40].copy(), positive=POSITIVE, rng=seed)
        query = samples[40:]
        probabilities = (
            FAST_PLDA.clone_with().fit(samples.X[:40], samples.obs["label"][:40]).predict_proba(query.X)[:, 1]
        )
        is_positive = (query.obs["label"] == POSITIVE).to_numpy()
        true_values = {
            "auroc": metrics.roc_auc_score(is_positive, probabilities),
            "sensitivity": np.mean(probabilities[is_positive] > 0.5),
        }
        covered += [table.at[name, "low"] <= value <= table.at[name, "high"] for name, value in true_values.items()]
        assert table.at["auroc", "high"] - table.at["auroc", "low"] < 0.5
    assert np.mean(covered) >= 0.9


def test_duplicated_samples_of_a_group_do_not_narrow_intervals():
    samples = simulate_weak_signal(40)
    samples.obs["patient"] = samples.obs_names
    widths = []
    for cohort in (samples, ad.concat([samples] * 5, index_unique="-")):
        table = compute_cv_metrics(cohort, positive=POSITIVE, group_key="patient").loc[
            ["auroc", "sensitivity", "error"]
        ]
        widths.append((table["high"] - table["low"]).to_numpy())
    np.testing.assert_allclose(widths[1], widths[0], rtol=0.15)


def test_auroc_of_one_has_an_interval_of_nonzero_width():
    row = compute_cv_metrics(sinc.datasets.simulate(40, effect_sd=1)).loc["auroc"]
    assert row["value"] == row["high"] == 1
    assert 0.8 < row["low"] < 0.95


@pytest.mark.parametrize(("metric", "label"), [("sensitivity", POSITIVE), ("specificity", "class 1")])
def test_a_stored_threshold_meets_its_target_on_new_samples(metric, label):
    samples = simulate_weak_signal(2200)
    reference, query = samples[:200].copy(), samples[200:].copy()
    sinc.tl.train(reference, "label", method=FAST_PLDA, positive=POSITIVE, **{metric: 0.95}).save("model.sinc")
    model = sinc.load("model.sinc")
    sinc.tl.predict(query, model)
    assert (query.obs["sinc_label"][query.obs["label"] == label] == label).mean() == pytest.approx(0.95, abs=0.035)
    probabilities = sinc.tl.probabilities(query)
    assert ((probabilities[POSITIVE] >= model.threshold) == (query.obs["sinc_label"] == POSITIVE)).all()
    # A prediction that the threshold changed from the most probable class keeps its low confidence.
    overridden = query.obs[probabilities.idxmax(axis=1) != query.obs["sinc_label"].astype(str)]
    assert len(overridden) > 100
    assert (overridden["sinc_confidence"] < 0.5).all()
    assert "ok" not in set(overridden["sinc_status"])
    assert overridden["sinc_concordance"].mean() > 0.6


def test_cross_validation_chooses_the_threshold_inside_the_folds():
    samples = simulate_weak_signal(200)
    default, targeted = (
        compute_cv_metrics(samples, positive=POSITIVE, sensitivity=target)["value"] for target in (None, 0.97)
    )
    assert default["sensitivity"] < 0.88 < 0.93 < targeted["sensitivity"]
    assert targeted["specificity"] < default["specificity"]


def test_target_that_needs_more_samples_adds_a_caveat():
    with pytest.warns(UserWarning, match="rests on 15 independent samples, and that target needs 99"):
        model = sinc.tl.train(
            sinc.datasets.simulate(30), "label", method=FAST_PLDA, positive=POSITIVE, sensitivity=0.99
        )
    assert "Expect about 94% at best" in model.caveats[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 0.9}, "Name it with positive="),
        ({"positive": POSITIVE}, "Add sensitivity="),
        ({"positive": POSITIVE, "sensitivity": 95}, "sensitivity must be a fraction between 0 and 1"),
        ({"positive": POSITIVE, "sensitivity": 0.9, "specificity": 0.9}, "only one of them"),
        ({"positive": "class2", "sensitivity": 0.9}, "Did you mean 'class 2'"),
    ],
)
def test_invalid_target_raises(options, message):
    with assert_raises_unchanged(samples := sinc.datasets.simulate(), message):
        sinc.tl.train(samples, "label", **options)


def test_permutation_test_detects_a_signal():
    assert compute_cv_metrics(sinc.datasets.simulate(30, 50), n_permutations=19).at["permutation_p", "value"] == 1 / 20


def test_permutation_test_permutes_labels_by_group():
    # Six separable patients with arbitrary labels. Permuting single samples would give spuriously small p-values.
    p_values = []
    for seed in range(6):
        samples = sinc.datasets.simulate(60, 50, n_classes=6, effect_sd=1, rng=seed)
        samples.obs["patient"] = samples.obs["label"]
        samples.obs["label"] = samples.obs["patient"].cat.codes % 2
        p_values.append(compute_cv_metrics(samples, n_folds=3, n_permutations=9).at["permutation_p", "value"])
    assert 0.25 < np.mean(p_values) < 0.85


def test_methods_are_compared_in_pairs_with_the_first():
    table = compute_cv_metrics(
        simulate_weak_signal(200), {"first": FAST_PLDA, "same": FAST_PLDA, "one_gene": FAST_PLDA.clone_with(n_genes=1)}
    )
    same, one_gene = (table[table["method"] == name] for name in ("same", "one_gene"))
    assert same.at["error_difference_p", "value"] == same.at["auroc_difference_p", "value"] == 1
    assert same.at["error_difference", "low"] < 0 < same.at["error_difference", "high"]
    assert one_gene.at["error_difference", "value"] == pytest.approx(
        one_gene.at["error", "value"] - same.at["error", "value"]
    )
    assert one_gene.at["error_difference_p", "value"] < 0.01
    assert one_gene.at["auroc_difference", "high"] < 0


def test_best_is_unbiased_unlike_the_minimum_error():
    methods = {str(size): FAST_PLDA.clone_with(n_genes=size) for size in (1, 3, 8, 20, 60)} | {"best": "best"}
    errors = np.array(
        [
            compute_cv_metrics(sinc.datasets.simulate(30, 60, effect_sd=0, rng=seed), methods, n_folds=3).loc[
                "error", "value"
            ]
            for seed in range(12)
        ]
    )
    assert errors[:, :-1].min(axis=1).mean() < 0.43
    assert errors[:, -1].mean() == pytest.approx(0.5, abs=0.06)


def test_best_stores_the_selected_method_with_calibrated_confidence():
    samples = simulate_weak_signal(1150)
    sinc.tl.train(
        samples[:150].copy(), "label", method="best", methods=[FAST_PLDA.clone_with(n_genes=1), FAST_PLDA]
    ).save("best")
    assert (sinc.load("best").method, len(sinc.load("best").selected_genes) > 1) == ("plda", True)
    query = predict_labels(samples[150:].copy(), "best").obs
    assert query["sinc_confidence"].mean() == pytest.approx((query["sinc_label"] == query["label"]).mean(), abs=0.07)


def test_curve_areas_match_scikit_learn():
    samples = simulate_weak_signal(300)
    query = predict_labels(samples[100:].copy(), sinc.tl.train(samples[:100].copy(), "label", method=FAST_PLDA))
    is_positive, probabilities = query.obs["label"] == POSITIVE, sinc.tl.probabilities(query)[POSITIVE]
    for plot, area in (
        (sinc.pl.roc, metrics.roc_auc_score),
        (sinc.pl.precision_recall, metrics.average_precision_score),
    ):
        legend_text = plot(query, "label").get_legend().texts[0].get_text()
        assert legend_text.startswith(f"{POSITIVE}: {area(is_positive, probabilities):.2f}")
    assert metrics.auc(*sinc.pl.roc(query, "label").lines[1].get_data()) == pytest.approx(
        metrics.roc_auc_score(is_positive, probabilities)
    )
    with pytest.raises(ValueError, match=r"Run sinc\.tl\.cross_validate"):
        sinc.pl.roc(query)


def test_cohort_report_lists_swaps_and_outliers_after_a_round_trip():
    samples = sinc.datasets.simulate(dispersion=0.02)
    samples.obs_names = ["<b>swapped", "odd", *samples.obs_names[2:]]
    samples.obs.loc["<b>swapped", "label"] = POSITIVE
    samples.X[1, ::3] *= 8
    compute_cv_metrics(samples, [FAST_PLDA, "knn"], positive=POSITIVE, sensitivity=0.9)
    samples.write_h5ad("cohort.h5ad")
    sinc.pl.report(ad.read_h5ad("cohort.h5ad"), "cohort.html")
    html = Path("cohort.html").read_text("utf-8")
    assert re.search(r"firmly contradicts.*&lt;b&gt;swapped.*1 far from every class.*<td>odd<", html, re.S)
    for text in ("ROC curve for “class 2”", "Confusion matrix", "Sensitivity, %", "choice of method was not held out"):
        assert text in html


@pytest.mark.parametrize("method", ["sinc", "elastic-net", "tsp"])
def test_sample_report_mentions_no_other_sample(method):
    samples = sinc.datasets.simulate(64, effect_sd=0.6)
    samples.uns["citation"] = "<i>A study</i>"
    model = sinc.tl.train(samples[:60].copy(), "label", method=method)
    query = predict_labels(samples[60:].copy(), model)
    sinc.pl.report(query, "one.html", sample="sample62", model=model)
    html = re.sub(r'base64,[^"]*', "", Path("one.html").read_text("utf-8"))
    assert set(re.findall(r"sample\d+", html)) == {"sample62"}
    for text in (
        f"<b>{POSITIVE}</b>",
        f"{query.X[1].sum():,} counts",
        "Among the cohort",
        model.checksum,
        "&lt;i&gt;A study",
    ):
        assert text in html
    if method != "tsp":
        genes = sinc.tl.explain(query, model, cell="sample62")
        assert f"<td>{genes['gene'].iloc[0]}</td>" in html.split("For “class 1”")[0]
    with pytest.raises(ValueError, match="Another model labelled"):
        sinc.pl.report(query, "one.html", sample=0, model=sinc.tl.train(samples, "label", method=FAST_PLDA))


def test_patients_are_classified_from_their_summed_cells(load_dataset):
    import scanpy as sc

    cells = load_dataset("kang_ifnb")
    patients = sc.get.aggregate(cells[cells.obs["label"] == "CD14 Mono"], by=["donor", "batch"], func="sum")
    table = sinc.tl.cross_validate(
        patients, "batch", methods=FAST_PLDA, layer="sum", group_key="donor", positive="STIM"
    )
    assert table.query("metric == 'sensitivity'")["value"].item() == 1


def test_a_bulk_sample_that_fits_its_class_poorly_is_not_ok():
    samples = sinc.datasets.simulate(260, effect_sd=1)
    query = samples[60:].copy()
    query.X = np.rint(
        query.X * np.exp(np.linspace(0, 0.5, 200)[:, None] * np.random.default_rng(0).normal(size=query.shape))
    )
    predictions = predict_labels(query, sinc.tl.train(samples[:60].copy(), "label", method=FAST_PLDA), adapt=False).obs
    assert set(predictions["sinc_status"][predictions["sinc_novelty"].between(0.21, 0.49)]) == {"ambiguous"}
    assert (predictions["sinc_status"][predictions["sinc_novelty"] < 0.2] == "ok").mean() > 0.9

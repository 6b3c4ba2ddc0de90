"""Render each template. mypy does not check the attributes that a template reads, so only these tests do."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import predict_labels, train_fast

import sinc
from sinc.pl._sample_report import _plot_sample_in_cohort

SPECIAL_LABELS = ["<script>alert(1)</script>", r"$\broken{$", "β cell", "a very long name " * 6]


def render_report(adata, **options):
    """Return the HTML of a report, with each run of whitespace as one space."""
    sinc.pl.report(adata, "report.html", **options)
    return " ".join(Path("report.html").read_text("utf-8").split())


def test_the_report_escapes_text_and_is_self_contained(small_reference, small_query):
    small_reference.obs["cell_type"] = small_reference.obs["cell_type"].cat.rename_categories(SPECIAL_LABELS)
    small_reference.var_names = ["<img src=x>", *small_reference.var_names[1:]]
    small_reference.X = small_reference.X.toarray()
    small_reference.X[small_reference.obs["cell_type"] == "β cell", 0] += 50
    predict_labels(small_query, train_fast(small_reference, group_key=None))
    sinc.tl.cross_validate(small_query, "cell_type", methods="plda")
    small_query.obs["<b>cluster"] = "<script>" + small_query.obs["donor"].astype(str)
    sinc.tl.vote(small_query, "<b>cluster")
    html = render_report(small_query, label_key="cell_type", batch_key="<b>cluster")
    for expected in (
        "&lt;script&gt;alert(1)&lt;/script&gt;",
        "&lt;img src=x&gt;",
        "β cell",
        "Each cluster of “&lt;b&gt;cluster”",
        "By “&lt;b&gt;cluster”",
        "60 cells",
        "Cross-validation",
    ):
        assert expected in html
    assert "<script" not in html
    assert set(re.findall(r'<\w+ (?:src|href)="?(\w+)', html)) == {"data"}
    assert not plt.get_fignums()


def test_uncertain_cells_are_summarized_by_class_and_candidates(small_query, small_model):
    obs = predict_labels(small_query, small_model).obs
    is_alpha = obs["sinc_label"] == "alpha"
    obs["sinc_status"] = np.where(is_alpha, "ambiguous", "ok")
    obs["sinc_candidates"] = "alpha | beta"
    html = render_report(small_query)
    confidence = obs["sinc_confidence"][is_alpha].mean()
    assert f"<td>alpha</td><td>{is_alpha.sum()}</td><td>{confidence:.1%}</td><td>0.0%</td>" in html
    assert f"<td>alpha | beta</td><td>{is_alpha.sum()}</td>" in html
    assert "these classes are ok: alpha." in html
    assert '<div class="doublet">' in html
    assert not any(barcode in html for barcode in obs.index)


def test_uncertain_bulk_samples_are_listed_by_name():
    samples = sinc.datasets.simulate(70)
    query = predict_labels(samples[60:].copy(), sinc.tl.train(samples[:60].copy(), "label", method="plda"))
    query.obs["sinc_status"] = ["novel", "low_counts", *["ok"] * 8]
    html = render_report(query)
    assert set(re.findall(r"<td>(sample\d+)</td>", html)) == {"sample61", "sample62"}
    assert "1 samples have too little RNA" in html
    assert '<div class="doublet">' not in html


def test_a_report_on_training_samples_has_no_predictions(small_reference):
    train_fast(small_reference, method="knn")
    html = render_report(small_reference)
    assert "trained on 160 of them" in html
    assert "no predictions outside the training samples" in html


def test_the_cross_validation_report_has_the_metrics_and_the_confusion_matrix():
    samples = sinc.datasets.simulate(40, 60, dispersion=0.6, effect_sd=0.3)
    samples.obs["label"] = samples.obs["label"].cat.rename_categories(["healthy", "<i>ill"])
    options = {"positive": "<i>ill", "sensitivity": 0.8, "n_folds": 3, "n_replicates": 0}
    sinc.tl.cross_validate(samples, "label", methods=["plda", "knn", "best"], **options)
    html = render_report(samples)
    labels, predictions = samples.obs["label"], samples.obs["sinc_cv_best"]
    assert f"Accuracy, %</td><td>{100 * (labels == predictions).mean():.1f} <small>" in html
    n_correct = ((labels == "healthy") & (predictions == "healthy")).sum()
    assert f'<td>healthy</td><td class="correct">{n_correct}</td><td>{20 - n_correct}</td>' in html
    assert html.count("<td></td><td></td>") == 1  # Only "best" has no difference from "best".
    for expected in ("ROC curve for “&lt;i&gt;ill”", "So did the threshold", "So did the choice of method for “best”"):
        assert expected in html
    assert "<i>" not in html


@pytest.mark.parametrize("method", ["plda", "tsp"])
def test_the_sample_report_has_the_prediction_and_escapes_text(method):
    samples = sinc.datasets.simulate(62, effect_sd=0.6)
    samples.obs["label"] = samples.obs["label"].cat.rename_categories(["<i>healthy", "<i>ill"])
    samples.uns |= {"citation": "<i>A study", "licence": "<i>CC0"}
    options = {"positive": "<i>ill", "specificity": 0.9} if method == "plda" else {}
    model = sinc.tl.train(samples[:60].copy(), "label", method=method, **options)
    query = samples[60:].copy()
    query.X[1] = 0
    sinc.tl.predict(query, model)

    html = render_report(query, sample="sample61", model=model)
    confidence = query.obs["sinc_confidence"].iloc[0]
    for expected in ("<b>&lt;i&gt;healthy</b>", f"<b>{confidence:.1%}</b>", "Concordance", "&lt;i&gt;CC0"):
        assert expected in html
    assert ("<th>Threshold</th>" in html) == (method == "plda")
    assert "<i>" not in html

    html = render_report(query, sample=1, model=model)
    assert "<b>none</b>" in html
    assert "Among the cohort" not in html


def test_the_sample_is_plotted_among_the_held_out_samples():
    model = sinc.tl.train(sinc.datasets.simulate(dispersion=0.3), "label", method="elastic-net")
    ax = _plot_sample_in_cohort(model, np.array([0.2, 0.8]), 1)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), np.log(4), rtol=1e-5)
    validation = model.uncertainty.validation
    for class_index, dots in enumerate(ax.collections):
        expected = validation.probabilities[validation.classes == class_index, 1]
        np.testing.assert_allclose(1 / (1 + np.exp(-dots.get_offsets()[:, 0])), expected, atol=1e-3)

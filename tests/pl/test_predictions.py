import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import compute_accuracy, predict_labels, train_fast

import sinc


def get_texts(labels):
    return [label.get_text() for label in labels]


def get_row_classes(ax):
    """Return the class of each row, from tick labels such as "alpha (15)"."""
    return [text.rsplit(" (", 1)[0] for text in get_texts(ax.get_yticklabels())]


def test_the_confusion_matrix_holds_the_row_fractions(query, model):
    ax = sinc.pl.confusion(predict_labels(query, model), "cell_type")
    expected = pd.crosstab(query.obs["cell_type"], query.obs["sinc_label"], normalize="index")
    expected = expected.loc[get_texts(ax.get_yticklabels()), get_texts(ax.get_xticklabels())]
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert sum(map(int, get_texts(ax.texts))) == query.n_obs


def test_labels_with_other_names_can_be_compared_but_not_scored(query, model):
    query.obs["code"] = query.obs["cell_type"].cat.codes
    ax = sinc.pl.confusion(predict_labels(query, model), "code")
    assert len(ax.get_yticklabels()) == query.obs["code"].nunique()
    with pytest.raises(ValueError, match="other names"):
        sinc.pl.reliability(query, "code")


def test_training_cells_are_excluded(small_reference):
    train_fast(small_reference, method="knn")
    with pytest.raises(ValueError, match="trained on"):
        sinc.pl.status(small_reference)
    small_reference.obs["partial_label"] = small_reference.obs["cell_type"].where(np.arange(160) >= 30)
    train_fast(small_reference, "partial_label", "knn")
    row_labels = get_texts(sinc.pl.status(small_reference).get_yticklabels())
    assert sum(int(re.search(r"\((\d+)\)", text)[1]) for text in row_labels) == 30


def test_the_colors_of_the_object_and_the_given_axes_are_used(small_reference, small_query):
    small_reference.uns["cell_type_colors"] = ["#ff0000", "#00ff00", "#0000ff", "#000000"]
    ax = plt.subplots()[1]
    assert sinc.pl.scores(predict_labels(small_query, train_fast(small_reference, method="knn")), ax=ax) is ax
    assert [box.get_facecolor()[:3] for box in ax.patches] == [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0)]


def test_the_boxes_show_the_percentiles_of_each_class(query, model):
    ax = sinc.pl.scores(predict_labels(query, model), "novelty")
    rows = zip(get_row_classes(ax), ax.patches, ax.lines[::2], ax.lines[1::2], strict=True)
    for label, box, whiskers, median in rows:
        expected = np.percentile(query.obs["sinc_novelty"][query.obs["sinc_label"] == label], [5, 95, 25, 75, 50])
        actual = [*whiskers.get_xdata(), *box.get_bbox().intervalx, *median.get_xdata()]
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_score_that_was_not_computed_is_named(small_query, small_model):
    with pytest.raises(ValueError, match="no obs column 'sinc_concordance'"):
        sinc.pl.scores(predict_labels(small_query, small_model), "concordance")


def test_the_status_bars_show_the_fractions_in_each_class(query, model):
    ax = sinc.pl.status(predict_labels(query, model))
    statuses = [query.obs["sinc_status"][query.obs["sinc_label"] == label] for label in get_row_classes(ax)]
    offsets = np.zeros(len(statuses))
    for bars in ax.containers:
        expected = [(values == bars.get_label()).mean() for values in statuses]
        np.testing.assert_allclose([bar.get_width() for bar in bars], expected, atol=1e-9)
        np.testing.assert_allclose([bar.get_x() for bar in bars], offsets, atol=1e-9)
        offsets += expected
    np.testing.assert_allclose(offsets, 1)


def test_the_accuracy_curves_average_to_the_accuracy(query, model):
    expected = pytest.approx(compute_accuracy(predict_labels(query, model)), abs=1e-3)
    assert sinc.pl.reliability(query, "cell_type").lines[1].get_ydata().mean() == expected
    assert sinc.pl.accuracy_by_depth(query, "cell_type").lines[0].get_ydata().mean() == expected


def test_the_accuracy_curves_show_the_means_of_quantile_bins(small_query, small_model):
    obs = predict_labels(small_query, small_model).obs
    obs["cell_type"] = obs["cell_type"].mask(np.arange(60) % 4 == 0, "alpha")
    is_correct = (obs["sinc_label"].astype(str) == obs["cell_type"].astype(str)).to_numpy()
    confidence, n_genes = obs["sinc_confidence"].to_numpy(), (small_query.X.toarray() > 0).sum(axis=1)

    bins = np.argsort(confidence, kind="stable").reshape(3, 20)
    curve = sinc.pl.reliability(small_query, "cell_type", n_bins=3).lines[1]
    np.testing.assert_allclose(curve.get_data(), [confidence[bins].mean(1), is_correct[bins].mean(1)], rtol=1e-5)

    bins = np.argsort(n_genes, kind="stable").reshape(3, 20)
    curves = sinc.pl.accuracy_by_depth(small_query, "cell_type", n_bins=3).lines
    for curve, values in zip(curves, (is_correct, confidence), strict=True):
        np.testing.assert_allclose(curve.get_data(), [n_genes[bins].mean(1), values[bins].mean(1)], rtol=1e-5)


def test_proportions_are_drawn_with_their_intervals(query, model):
    table = sinc.tl.proportions(predict_labels(query, model), "donor")
    ax = sinc.pl.proportions(table)
    expected = table[table["donor"] == ax.get_legend().get_texts()[0].get_text()]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), expected["share"])
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], expected[["low", "high"]])


def test_a_plot_of_predictions_names_the_function_to_run_first(small_query):
    with pytest.raises(ValueError, match=r"tl\.predict"):
        sinc.pl.scores(small_query)


def test_proportions_colors_donors_by_their_condition(query, model):
    query.obs["sample"] = np.arange(query.n_obs) % 16
    query.obs["condition"] = np.where(query.obs["sample"] % 2, "treated", "control")
    sinc.tl.predict(query, model, n_replicates=0)
    table = sinc.tl.proportions(query, ["sample", "condition"])
    ax = sinc.pl.proportions(table)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["control", "treated"]
    colors = [line.get_color() for line in ax.lines]
    assert colors == [colors[0]] * 8 + [colors[-1]] * 8
    assert len(sinc.pl.proportions(table, "sample").get_legend().get_texts()) == 16

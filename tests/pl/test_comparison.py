import numpy as np
import pytest

import sinc

METHODS = ["plda", "knn"]


@pytest.fixture
def samples():
    """Samples whose classes overlap, so that the methods' errors differ."""
    return sinc.datasets.simulate(60, 100, dispersion=0.6, effect_sd=0.2)


def select_metric(table, metric, method):
    return table[(table["metric"] == metric) & (table["method"] == method) & table["class"].isna()]


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_comparison_shows_the_metrics_of_each_method(samples):
    table = sinc.tl.cross_validate(samples, "label", methods=METHODS)
    axes = sinc.pl.comparison(table)
    methods = get_row_labels(axes[0])
    errors = [(samples.obs[f"sinc_cv_{method}"] != samples.obs["label"]).mean() for method in methods]
    assert 0 < errors[0] < errors[1]
    np.testing.assert_allclose([bar.get_width() for bar in axes[0].patches], errors)
    intervals = [select_metric(table, "error", method)[["low", "high"]].iloc[0] for method in methods]
    np.testing.assert_allclose(np.array(axes[0].collections[0].get_segments())[:, :, 0], intervals)
    for ax, metric in zip(axes[1:], ["rescaled_error", "concordance"], strict=True):
        expected = [select_metric(table, metric, method)["value"].item() for method in methods]
        np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected)


def test_the_error_is_drawn_at_each_number_of_genes(samples):
    ax = sinc.pl.error_by_genes(sinc.tl.cross_validate(samples, "label", methods=METHODS, n_genes=[40, 5]))
    assert [line.get_label() for line in ax.lines] == METHODS
    for method, line in zip(METHODS, ax.lines, strict=True):
        errors = [(samples.obs[f"sinc_cv_{method}_{n_genes}"] != samples.obs["label"]).mean() for n_genes in (5, 40)]
        np.testing.assert_allclose(line.get_data(), [[5, 40], errors])


def test_the_error_is_drawn_at_each_training_size(samples):
    table = sinc.tl.learning_curve(samples, "label", methods=METHODS, fractions=[0.5, 1])
    ax = sinc.pl.learning_curve(table)
    assert [line.get_label() for line in ax.lines] == METHODS
    for method, line in zip(METHODS, ax.lines, strict=True):
        np.testing.assert_allclose(line.get_data(), [[24, 48], select_metric(table, "error", method)["value"]])


def test_the_accuracy_is_drawn_at_each_panel_size(samples):
    panel = sinc.tl.select_panel(samples, "label", n_genes=5)
    ax = sinc.pl.panel_size(panel)
    np.testing.assert_allclose(ax.lines[0].get_data(), [panel.accuracy.index, panel.accuracy["accuracy"]])
    assert list(ax.lines[1].get_xdata()) == [5, 5]
    expected = {point for bound in ("low", "high") for point in panel.accuracy[bound].items()}
    assert set(map(tuple, ax.collections[0].get_paths()[0].vertices)) == expected


def test_the_ranking_shows_each_error_and_the_distances_between_methods(samples):
    table = sinc.tl.cross_validate(samples, "label", methods=["plda", "knn", "cart"], n_replicates=0)
    errors = {"plda": [0.5, 0.6], "knn": [0.1, 0.2], "cart": [0.2, 0.2]}
    tables = [table.copy(), table.copy()]
    for method, values in errors.items():
        for copy, value in zip(tables, values, strict=True):
            copy.loc[select_metric(copy, "error", method).index, "value"] = value
    metric_ax, tree_ax = sinc.pl.ranking(sinc.tl.rank_methods(tables))

    assert get_row_labels(metric_ax) == ["1. knn", "2. cart", "3. plda"]
    points, means = (collection.get_offsets().T for collection in metric_ax.collections)
    np.testing.assert_allclose(points, [[0.1, 0.2, 0.2, 0.2, 0.5, 0.6], [0, 0, 1, 1, 2, 2]])
    np.testing.assert_allclose(means, [[0.15, 0.2, 0.55], [0, 1, 2]])
    # knn and cart are 0.1 apart, and plda joins them at the mean of its Euclidean distances to both.
    heights = [line.get_xdata().max() for line in tree_ax.lines]
    np.testing.assert_allclose(heights, [0.1, (np.hypot(0.4, 0.4) + np.hypot(0.3, 0.4)) / 2])
    assert {get_row_labels(tree_ax)[round(row)] for row in tree_ax.lines[0].get_ydata()} == {"knn", "cart"}


def test_the_training_curve_shows_each_loss_and_its_running_mean(small_model):
    losses, running_mean = sinc.pl.training_curve(small_model).lines
    np.testing.assert_allclose(losses.get_data(), [np.arange(1, 101), small_model.loss_history])
    expected = np.convolve(small_model.loss_history, np.ones(5) / 5, "valid")
    np.testing.assert_allclose(running_mean.get_ydata()[2:-2], expected, rtol=1e-5)


def test_a_model_without_a_network_has_no_training_curve():
    with pytest.raises(ValueError, match="'plda' model has no training curve"):
        sinc.pl.training_curve(sinc.tl.train(sinc.datasets.simulate(), "label", method="plda"))

import numpy as np
import pytest
from matplotlib.colors import to_hex

import sinc
from sinc.pl._style import BLUE


def test_the_technical_variance_is_drawn_against_the_mean_count():
    samples = sinc.datasets.simulate(20, 50)
    sinc.pp.technical_variance(samples)
    samples.var["sinc_selected"] = is_selected = np.arange(50) < 10
    totals = samples.X.sum(axis=1, keepdims=True)
    means = (samples.X / totals).mean(axis=0) * totals.mean()
    expected = np.column_stack([means, samples.var["sinc_technical_variance"]])
    other_genes, selected_genes = sinc.pl.technical_variance(samples).collections
    np.testing.assert_allclose(other_genes.get_offsets(), expected[~is_selected & (means > 0)], rtol=1e-4)
    np.testing.assert_allclose(selected_genes.get_offsets(), expected[is_selected & (means > 0)], rtol=1e-4)


def test_the_histogram_counts_every_finite_dispersion():
    samples = sinc.datasets.simulate(20, 7)
    samples.var["sinc_dispersion"] = [0, 0.012, 0.012, 0.012, 0.3, 1, np.nan]
    ax = sinc.pl.dispersions(samples)
    # There are 40 bins from 1e-4 to 1, so a value is in the bin 10 * log10(value / 1e-4).
    heights = {index: bar.get_height() for index, bar in enumerate(ax.patches) if bar.get_height()}
    assert heights == {0: 1, 20: 3, 34: 1, 39: 1}
    np.testing.assert_allclose(ax.lines[0].get_xdata(), 0.012)


def test_the_explanation_shows_the_top_attributions_of_each_class(small_query, small_model):
    table = sinc.tl.explain(small_query, small_model)
    axes = sinc.pl.explanation(table, classes=["beta", "delta"], n_genes=3)
    for label, ax in zip(["beta", "delta"], axes, strict=True):
        expected = table[table["class"] == label].nlargest(3, "attribution")
        assert ax.get_title().startswith(f"{label}\nvs ")
        assert [text.get_text() for text in ax.get_yticklabels()] == expected["gene"].tolist()
        np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected["attribution"])
        assert [to_hex(bar.get_facecolor()) == BLUE for bar in ax.patches] == list(expected["log2_fold_change"] >= 0)


def test_the_explanation_shows_the_scores_of_gene_pairs():
    samples = sinc.datasets.simulate()
    table = sinc.tl.explain(samples, sinc.tl.train(samples, "label", method="tsp"))
    ax = sinc.pl.explanation(table)[0]
    pair = table.iloc[0]
    assert ax.get_yticklabels()[0].get_text() == f"{pair['gene']} > {pair['above']}"
    assert ax.patches[0].get_width() == pytest.approx(pair["score"])


@pytest.mark.parametrize("name", ["dispersions", "technical_variance"])
def test_a_plot_of_genes_names_the_function_to_run_first(small_query, name):
    with pytest.raises(ValueError, match=rf"pp\.{name}"):
        getattr(sinc.pl, name)(small_query)

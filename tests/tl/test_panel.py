import numpy as np
import pytest
from support import (
    assert_raises_unchanged,
    assert_same_predictions,
    compute_accuracy,
    predict_labels,
    rescale_samples,
    split_by_column,
)

import sinc


@pytest.fixture(scope="module")
def panel():
    reference = split_by_column(sinc.datasets.pancreas(), "donor", ["human1"])[0]
    return sinc.tl.select_panel(reference, "cell_type", n_genes=15, include="TTR", exclude=["gcg", "absent"], n_folds=3)


def test_a_panel_model_needs_only_the_panel_genes(panel, query):
    panel.model.save("panel.sinc")
    assay = predict_labels(rescale_samples(query[:, panel.genes.index]), "panel.sinc", values="linear", adapt=False)
    assert compute_accuracy(assay) > 0.85
    assert_same_predictions(assay, predict_labels(query, panel.model, adapt=False), ("confidence", "novelty"))
    assert sorted(panel.model.genes.names) == sorted(panel.genes.index)


def test_panel_tables_report_direction_frequency_and_accuracy(panel):
    assert (len(panel.genes), "GCG" in panel.genes.index) == (15, False)
    assert panel.genes.index[panel.genes["required"]].tolist() == ["TTR"]
    assert panel.genes.loc["SST", ["class", "direction", "frequency"]].tolist() == ["delta", "up", 1]
    assert panel.genes["frequency"].min() < 1
    assert panel.accuracy.index.tolist() == [2, 3, 5, 10, 15, 20, 30]
    assert panel.accuracy.at[3, "high"] < panel.accuracy.at[15, "low"]


def test_a_query_that_lacks_a_panel_gene_is_rejected(panel, query):
    with assert_raises_unchanged(
        query := query[:, query.var_names != "SST"].copy(), "needs all of its genes, and the query lacks 'SST'"
    ):
        predict_labels(query, panel.model)


def test_a_panel_selected_from_noise_reports_chance_accuracy():
    samples = sinc.datasets.simulate(60, 3000, effect_sd=0)
    panel = sinc.tl.select_panel(samples, "label", n_genes=5)
    assert panel.accuracy.at[5, "low"] < 0.5 < panel.accuracy.at[5, "high"]
    assert "has not beaten chance" in panel.model.caveats[0]
    assert panel.genes["frequency"].mean() < 0.6
    assert not samples.uns


def test_the_accuracy_interval_contains_the_held_out_accuracy_on_real_tumors(load_dataset):
    tumors = load_dataset("tcga_pcpg_mirna")
    panel = sinc.tl.select_panel(tumors[::2].copy(), "label", n_genes=10)
    accuracy = compute_accuracy(predict_labels(tumors[1::2, panel.genes.index].copy(), panel.model), "label")
    assert 0.7 < panel.accuracy.at[10, "low"] < accuracy < panel.accuracy.at[10, "high"]


def test_direction_refers_to_the_positive_class():
    samples = sinc.datasets.simulate()
    genes = sinc.tl.select_panel(samples, "label", n_genes=4, positive="class 1", n_folds=2).genes
    means = (
        samples[:, genes.index]
        .to_df()
        .div(samples.obs["size"], axis=0)
        .groupby(samples.obs["label"], observed=True)
        .mean()
    )
    assert genes["direction"].tolist() == np.where(means.loc["class 1"] > means.loc["class 2"], "up", "down").tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["absent"]}, "'absent', which the object lacks"),
        ({"exclude": ["absent"]}, "None of the genes to exclude"),
        ({"include": ["gene1"], "exclude": ["gene1"]}, "both included and excluded"),
        ({"include": ["gene1", "gene2", "gene3"], "n_genes": 2}, "do not fit a panel of n_genes=2"),
        ({"n_genes": 500}, "Only 200 expressed genes"),
        ({"n_genes": 5000}, "between 2 and 1,000"),
    ],
)
def test_invalid_panel_options_are_rejected(options, message):
    with assert_raises_unchanged(samples := sinc.datasets.simulate(), message):
        sinc.tl.select_panel(samples, "label", **options)

from unittest import mock

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import (
    assert_raises_unchanged,
    assert_same_predictions,
    compute_accuracy,
    predict_labels,
    split_by_column,
    thin_counts,
    train_fast,
)

import sinc

ALL_SCORES = ("confidence", "novelty", "concordance")


def find_correct_predictions(adata, key="cell_type"):
    return (adata.obs["sinc_label"].astype(str) == adata.obs[key].astype(str)).to_numpy()


def compute_coverage(adata, key):
    pairs = zip(adata.obs[key], adata.obs["sinc_candidates"], strict=True)
    return np.mean([str(label) in candidates.split(" | ") for label, candidates in pairs])


@pytest.fixture(scope="module")
def pbmc(load_dataset):
    """A model of three PBMC donors, and the cells of the other donors."""
    reference, query = split_by_column(load_dataset("kang_ifnb"), "donor", ["1015", "101", "107"])
    return sinc.tl.train(reference, "label", n_replicates=0), query


def test_every_method_is_accurate_on_other_donors(baseline_prediction):
    assert compute_accuracy(baseline_prediction) > (
        0.75 if baseline_prediction.uns["sinc"]["prediction"]["method"] == "tsp" else 0.85
    )


def test_unadapted_predictions_are_independent_of_other_cells_and_their_order(small_query, any_model):
    small_query = thin_counts(small_query, 0.05)
    expected = predict_labels(small_query.copy(), any_model, n_replicates=5, adapt=False)
    order = np.random.default_rng(0).permutation(small_query.n_obs)
    assert_same_predictions(
        predict_labels(small_query[order].copy(), any_model, n_replicates=5, adapt=False), expected[order], ALL_SCORES
    )
    least_concordant = [expected.obs["sinc_concordance"].argmin()]
    assert_same_predictions(
        predict_labels(small_query[least_concordant].copy(), any_model, n_replicates=5, adapt=False),
        expected[least_concordant],
        ALL_SCORES,
    )


@pytest.mark.parametrize("method", ["sinc", "sinc-paper"])
def test_the_accelerator_path_agrees_with_the_cpu_path(small_reference, query, method, enable_accelerator, monkeypatch):
    model, query = train_fast(small_reference, method=method), thin_counts(query, 0.5)[:, query.var_names[::2]]
    query = query[query.obs["cell_type"].isin(model.classes)]
    expected = predict_labels(query.copy(), model, n_replicates=5, adapt=False)
    accelerator = enable_accelerator()
    monkeypatch.setattr("sinc._nn.accelerator._BLOCK_ENTRIES", 2**17)  # The query then takes several blocks.
    with mock.patch("sinc._nn.inference.compute_activations", side_effect=AssertionError("the CPU path ran")):
        actual = predict_labels(query.copy(), model, n_replicates=5, adapt=False)
    accelerator.compute_activations.assert_called()
    accelerator.compute_replicate_logits.assert_called()
    assert_same_predictions(actual, expected, ALL_SCORES)
    assert expected.obs["sinc_concordance"].min() < 1


def test_a_small_query_stays_on_the_cpu(small_query, small_model, enable_accelerator):
    accelerator = enable_accelerator(min_samples=small_query.n_obs + 1)
    predict_labels(small_query, small_model)
    assert not accelerator.method_calls


def test_the_accelerator_path_accepts_a_block_with_nothing_to_resample(query, model, enable_accelerator):
    most_confident = query[[predict_labels(query, model).obs["sinc_confidence"].argmax()]].copy()
    accelerator = enable_accelerator()
    assert predict_labels(most_confident, model, n_replicates=20).obs["sinc_concordance"].tolist() == [1]
    accelerator.compute_replicate_logits.assert_called_once()
    _, _, counts, *_ = accelerator.compute_replicate_logits.call_args.args
    assert counts.shape[0] == 0


def test_classes_restricts_labels_candidates_and_probabilities(query, model):
    predict_labels(query, model, classes=["alpha", "beta"], n_replicates=3)
    assert set(query.obs["sinc_label"]) == {"alpha", "beta"}
    assert set(query.obs["sinc_candidates"]) <= {"alpha", "beta", "alpha | beta", "beta | alpha"}
    np.testing.assert_allclose(
        query.obsm["sinc_probabilities"][:, np.isin(model.classes, ["alpha", "beta"])].sum(axis=1), 1, atol=1e-6
    )
    before = query.obs.copy()
    sinc.tl.concordance(query, model, n_replicates=3)
    assert query.obs.equals(before)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"classes": ["alfa"]}, "Did you mean 'alpha'"), ({"classes": []}, "empty"), ({"coverage": 90}, "such as 0.9")],
)
def test_invalid_options_are_rejected(small_query, small_model, options, message):
    with assert_raises_unchanged(small_query, message):
        predict_labels(small_query, small_model, **options)


def test_low_concordance_predicts_errors(pbmc):
    query = predict_labels(pbmc[1].copy(), pbmc[0], n_replicates=20)
    is_wrong, is_unstable = ~find_correct_predictions(query, "label"), (query.obs["sinc_concordance"] < 0.9).to_numpy()
    assert is_wrong[is_unstable].mean() > 5 * is_wrong[~is_unstable].mean()


@pytest.mark.parametrize("depth", [1, 0.1])
def test_confidence_is_calibrated_on_new_donors(pbmc, depth):
    query = predict_labels(thin_counts(pbmc[1], depth), pbmc[0])
    confidence, is_correct = query.obs["sinc_confidence"].to_numpy(), find_correct_predictions(query, "label")
    bins = np.array_split(np.argsort(confidence), 10)
    assert np.mean([abs(confidence[rows].mean() - is_correct[rows].mean()) for rows in bins]) < 0.04
    assert (query.obs["sinc_status"] == "novel").mean() < 0.05


def test_confidence_is_calibrated_with_many_similar_classes():
    cells = sinc.datasets.simulate(6000, 300, n_classes=60, dispersion=0.6)
    query = predict_labels(cells[3000:].copy(), sinc.tl.train(cells[:3000].copy(), "label", n_replicates=0))
    assert 0.3 < compute_accuracy(query, "label") == pytest.approx(query.obs["sinc_confidence"].mean(), abs=0.08)


def test_candidate_sets_reach_the_requested_coverage(pbmc):
    model, query = pbmc[0], pbmc[1].copy()
    assert compute_coverage(predict_labels(query, model), "label") > 0.9
    assert (
        query.obs["sinc_candidates"].str.split(" | ", regex=False).str[0] == query.obs["sinc_label"].astype(str)
    ).all()
    assert compute_coverage(predict_labels(query, model, coverage=0.99), "label") > 0.975


@pytest.mark.parametrize("unseen_type", ["acinar", "endothelial"])
def test_a_type_that_the_reference_lacks_is_novel(reference, query, unseen_type):
    predict_labels(query, sinc.tl.train(reference[reference.obs["cell_type"] != unseen_type].copy(), "cell_type"))
    is_unseen = (query.obs["cell_type"] == unseen_type).to_numpy()
    is_novel = (query.obs["sinc_status"] == "novel").to_numpy()
    assert roc_auc_score(is_unseen, query.obs["sinc_novelty"]) > 0.93
    assert is_novel[is_unseen].mean() > 0.5
    assert is_novel[~is_unseen].mean() < 0.06


def test_low_depth_and_missing_genes_are_not_novel(query, model):
    for degraded in (thin_counts(query), query[:, ::3].copy()):
        assert (predict_labels(degraded, model).obs["sinc_status"] == "novel").mean() < 0.08


def test_status_follows_the_documented_rules(query, model):
    first, second = np.random.default_rng(0).integers(query.n_obs, size=(2, 600))
    doublets = ad.AnnData(query.X[first] + query.X[second], var=query.var)
    shallow = predict_labels(thin_counts(query, 0.02), model)
    assert {"ok", "ambiguous", "low_counts"} <= set(shallow.obs["sinc_status"])
    obs = pd.concat(
        [
            shallow.obs.assign(has_metacells=True),
            predict_labels(doublets, model, adapt=False).obs.assign(has_metacells=False),
        ]
    )
    obs = obs[obs["sinc_status"] != "low_counts"]
    rules = [
        ("doublet", obs["sinc_doublet"] > 0.5),
        ("novel", obs["sinc_novelty"] > 0.5),
        ("ambiguous", obs["sinc_candidates"].str.contains("|", regex=False) | (obs["sinc_confidence"] < 0.7)),
        ("ambiguous", (obs["sinc_novelty"] > 0.2) & obs["has_metacells"]),
        ("ambiguous", obs["sinc_doublet"] > 0.25),
        ("ok", np.ones(len(obs), bool)),
    ]
    statuses, conditions = zip(*rules, strict=True)
    deciding_rules = np.argmax(conditions, axis=0)
    assert obs["sinc_status"].tolist() == [statuses[index] for index in deciding_rules]
    assert set(deciding_rules) == set(range(len(rules))), "each rule must decide the status of some cell"


def test_another_tissue_warns_once_and_is_not_ok(pbmc, load_dataset):
    with pytest.warns(UserWarning, match="far from the reference") as caught_warnings:
        pancreas = predict_labels(load_dataset("baron_human"), pbmc[0])
    assert len(caught_warnings) == 1
    is_unrelated = ~pancreas.obs["label"].isin(["macrophage", "mast", "t_cell"])
    assert (pancreas.obs.loc[is_unrelated, "sinc_status"] == "ok").mean() < 0.1


def test_vote_assigns_each_cluster_its_majority_label(query, model):
    predict_labels(query, model)
    query.obs["cluster"] = query.obs["cell_type"].astype(str).replace({"gamma": "alpha", "mast": None})
    predictions = query.obs["sinc_label"].copy()
    table, is_member = sinc.tl.vote(query, "cluster"), query.obs["cluster"] == "alpha"
    assert table.loc["alpha", "label"] == "alpha"
    assert table.loc["alpha", "share"] == pytest.approx((predictions[is_member] == "alpha").mean())
    assert table.loc["alpha", "novel"] == pytest.approx((query.obs["sinc_status"][is_member] == "novel").mean())
    assert (query.obs.loc[is_member, "sinc_vote"] == "alpha").all()
    assert query.obs["sinc_vote"].isna().equals(query.obs["cluster"].isna())
    assert query.obs["sinc_label"].equals(predictions)


def test_vote_requires_a_prediction(query):
    with assert_raises_unchanged(query, "Run sinc.tl.predict first"):
        sinc.tl.vote(query, "donor")


def test_skipping_stable_predictions_approximates_the_exact_concordance(pbmc, load_dataset, monkeypatch):
    # These mixtures have confident predictions that resampling often changes.
    plates, others = split_by_column(load_dataset("cellbench_rnamix"), "protocol", ["CEL-seq2"])
    for model, query in [pbmc, (sinc.tl.train(plates, "label"), others)]:
        approximate = predict_labels(query.copy(), model, n_replicates=20).obs["sinc_concordance"]
        with monkeypatch.context() as patch:
            patch.setattr("sinc._uncertainty.concordance._MIN_CONFIDENCE", np.inf)
            exact = predict_labels(query.copy(), model, n_replicates=20).obs["sinc_concordance"]
        assert np.mean((approximate - exact).abs() <= 0.051) >= 0.995
        assert np.mean(exact < 0.9) > 0.03

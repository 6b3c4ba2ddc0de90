"""Test predictions and statuses on queries from another study or platform."""

import functools

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import (
    assert_raises_unchanged,
    assert_same_predictions,
    compute_accuracy,
    predict_labels,
    replace_matrix,
    rescale_samples,
    train_fast,
)

import sinc

BLOOD_LABELS = {
    **dict.fromkeys(["CD4 Naive T", "CD4 Memory T", "Naive CD4 T", "Memory CD4 T"], "CD4 T"),
    **dict.fromkeys(["CD14 Mono", "CD14+ Mono"], "CD14 Mono"),
    **dict.fromkeys(["CD16 Mono", "FCGR3A+ Mono"], "CD16 Mono"),
    **dict.fromkeys(["B", "B Activated"], "B"),
    **{name: name for name in ("CD8 T", "NK", "DC")},
}


@pytest.fixture(scope="module")
def load_blood_study(load_dataset):
    @functools.cache
    def load_cached(name, step=1):
        adata = load_dataset(name)[::step].copy()
        adata.obs["cell_type"] = adata.obs["label"].astype(str).map(BLOOD_LABELS)
        return adata[adata.obs["cell_type"].notna()].copy()

    return lambda *arguments: load_cached(*arguments).copy()


@pytest.fixture(scope="module")
def blood_model(load_blood_study):
    return sinc.tl.train(load_blood_study("pbmc3k"), "cell_type", n_replicates=0)


def simulate_platform_shift(adata, seed=0):
    """Return a copy of `adata` in which each gene is thinned to a random, log-normal fraction."""
    gains = np.minimum(np.exp(1.5 * np.random.default_rng(seed).standard_normal(adata.n_vars) - 1), 1)
    matrix = sp.csr_matrix(adata.X, copy=True)
    matrix.data = np.random.default_rng(1).binomial(matrix.data.astype(int), gains[matrix.indices]).astype(np.float32)
    return replace_matrix(adata, matrix)


def get_adaptation_record(adata):
    return adata.uns["sinc"]["prediction"]["adaptation"]


def compute_status_fraction(adata, status):
    return (adata.obs["sinc_status"] == status).mean()


def test_a_saved_model_adapts_to_another_study(load_blood_study, blood_model, tmp_path, caplog):
    blood_model.save(tmp_path / "blood.sinc")
    query = predict_labels(load_blood_study("kang_ifnb", 4), tmp_path / "blood.sinc")
    assert "adapted to the query" in caplog.text
    assert compute_accuracy(query) > max(
        0.92, compute_accuracy(predict_labels(load_blood_study("kang_ifnb", 4), blood_model, adapt=False)) + 0.05
    )
    assert compute_status_fraction(query, "novel") < 0.03
    assert compute_status_fraction(query, "ok") > 0.75
    assert compute_accuracy(query[query.obs["sinc_status"] == "ok"]) > 0.96


@pytest.mark.parametrize("only_ok", [False, True])
def test_stimulation_does_not_bias_the_proportions(load_blood_study, blood_model, only_ok):
    query = predict_labels(load_blood_study("kang_ifnb", 2), blood_model)
    truth = pd.crosstab(query.obs["batch"], query.obs["cell_type"], normalize="index")
    table = sinc.tl.proportions(query[query.obs["sinc_status"] == "ok"] if only_ok else query, "batch")
    actual = table.pivot_table("share", "batch", "label", observed=True)[truth.columns]
    assert (actual.diff() - truth.diff()).abs().max().max() < 0.03


def test_verdict_is_new_for_an_unseen_type_and_changed_for_a_stimulated_one(load_blood_study):
    cells = load_blood_study("kang_ifnb", 2)
    is_control = (cells.obs["batch"] == "CTRL").to_numpy()
    query = predict_labels(
        cells[~is_control].copy(), train_fast(cells[is_control & (cells.obs["cell_type"] != "B")].copy())
    )
    assert compute_status_fraction(query[query.obs["cell_type"] == "B"], "novel") > 0.7
    table = sinc.tl.vote(query, "cell_type")
    assert table.loc[["B", "CD4 T", "CD14 Mono"], "verdict"].tolist() == ["new", "changed", "changed"]
    assert "ISG15" in table.loc["CD4 T", "has"]
    assert {"CD74", "CD79A", "MS4A1"} & set(table.loc["B", "has"].split(", "))


def test_verdicts_within_the_reference_donor_are_known_or_mixed(reference):
    query = predict_labels(reference[1::2].copy(), train_fast(reference[::2].copy()))
    query.obs["cluster"] = query.obs["cell_type"].astype(str).replace({"delta": "both", "ductal": "both"})
    assert sinc.tl.vote(query, "cluster").loc[["alpha", "beta", "both"], "verdict"].tolist() == [
        "known",
        "known",
        "mixed",
    ]


def test_vote_skips_the_gene_comparison_on_scaled_values(query, model, caplog):
    predict_labels(query, model).X = query.X.toarray() - 1.5
    assert sinc.tl.vote(query, "cell_type").loc["beta", ["verdict", "has"]].tolist() == ["known", ""]
    assert "no genes are compared" in caplog.text


def test_an_unshifted_query_is_not_adapted(query, model):
    assert not get_adaptation_record(predict_labels(query, model))["adapted"].any()
    assert_same_predictions(query, predict_labels(query.copy(), model, adapt=False), ["confidence", "doublet"])


def test_an_unseen_close_relative_is_not_ok_in_the_reference_study(load_blood_study):
    cells = load_blood_study("pbmc3k")
    reference, query = cells[::2], cells[1::2].copy()
    model = sinc.tl.train(reference[reference.obs["cell_type"] != "NK"].copy(), "cell_type", key_added=None)
    is_unseen = (query.obs["cell_type"] == "NK").to_numpy()
    assert compute_status_fraction(predict_labels(query[is_unseen].copy(), model), "ok") < 0.3
    assert not get_adaptation_record(predict_labels(query, model))["adapted"].any()
    assert compute_status_fraction(query[is_unseen], "ok") < 0.2
    assert compute_status_fraction(query[~is_unseen], "ok") > 0.8


def test_a_state_that_the_reference_also_has_is_not_novel(reference):
    # A tenth of this donor's beta cells form a separate cluster.
    query = predict_labels(reference[1::2].copy(), train_fast(reference[::2].copy()))
    assert compute_status_fraction(query[query.obs["cell_type"] == "beta"], "novel") < 0.03


def test_a_single_foreign_cell_is_novel_in_a_query_like_the_reference(query, model):
    foreign = query.X[:1][:, np.random.default_rng(0).permutation(query.n_vars)]
    cells = predict_labels(ad.AnnData(sp.vstack([foreign, query.X], "csr"), var=query.var), model)
    assert cells.obs["sinc_novelty"].iloc[0] > 0.5


def test_sorted_queries_are_about_as_accurate_as_in_the_full_query(load_blood_study, blood_model):
    full = predict_labels(load_blood_study("kang_ifnb", 4), blood_model)
    for name in ("B", "CD4 T", "CD16 Mono"):
        cells = full[full.obs["cell_type"] == name][:200]
        assert compute_accuracy(predict_labels(cells.copy(), blood_model)) > compute_accuracy(cells) - 0.02


def test_queries_of_60_cells_gain_from_adaptation(load_blood_study, blood_model):
    cells = load_blood_study("kang_ifnb", 4)
    queries = [cells[rows] for rows in np.random.default_rng(0).choice(cells.n_obs, (5, 60), replace=False)]
    unadapted, adapted = (
        np.mean([compute_accuracy(predict_labels(query.copy(), blood_model, adapt=adapt)) for query in queries])
        for adapt in (False, "auto")
    )
    assert adapted > unadapted + 0.01


@pytest.mark.parametrize("cell_count", [1, 2, 3, 12])
def test_a_few_cells_are_adapted_with_finite_scores(query, model, cell_count):
    cells = predict_labels(simulate_platform_shift(query[:cell_count].copy()), model, adapt=True)
    assert get_adaptation_record(cells)["adapted"].all()
    assert np.isfinite(cells.obs[["sinc_confidence", "sinc_novelty"]]).all(axis=None)
    np.testing.assert_allclose(cells.obsm["sinc_probabilities"].sum(axis=1), 1, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:The query is far")
def test_sorted_cells_of_an_unseen_type_are_not_ok(load_blood_study):
    reference, query = load_blood_study("pbmc3k"), load_blood_study("kang_ifnb")
    model = sinc.tl.train(reference[reference.obs["cell_type"] != "NK"].copy(), "cell_type", key_added=None)
    assert compute_status_fraction(predict_labels(query[query.obs["cell_type"] == "NK"].copy(), model), "ok") < 0.2


@pytest.mark.filterwarnings("ignore:The query is far")
def test_sorted_progenitors_are_not_ok_as_t_cells(load_dataset):
    model, cells = sinc.tl.train(load_dataset("pbmc3k"), "label", key_added=None), load_dataset("zheng_sorted")
    assert compute_status_fraction(predict_labels(cells[cells.obs["label"] == "CD34+"].copy(), model), "ok") < 0.25


def test_control_and_stimulated_cells_together_get_the_right_proportions(load_blood_study):
    cells = load_blood_study("kang_ifnb", 2)
    in_reference = (cells.obs["batch"] == "CTRL").to_numpy() & (np.arange(cells.n_obs) % 2 == 0)
    query = predict_labels(cells[~in_reference].copy(), train_fast(cells[in_reference].copy()))
    expected = pd.crosstab(query.obs["batch"], query.obs["cell_type"], normalize="index").loc["STIM", "CD14 Mono"]
    actual = sinc.tl.proportions(query, "batch").set_index(["batch", "label"]).loc["STIM", "CD14 Mono"]
    assert actual["share"] == pytest.approx(expected, abs=0.02)
    assert actual["low"] < expected < actual["high"]


def test_every_cell_that_is_not_ok_has_a_reason_of_its_status(load_blood_study, blood_model):
    obs = predict_labels(load_blood_study("kang_ifnb", 8), blood_model).obs
    assert (obs["sinc_status_reason"].isna() == (obs["sinc_status"] == "ok")).all()
    has_one_candidate = ~obs["sinc_candidates"].str.contains("|", regex=False)
    reasons = obs.loc[has_one_candidate & (obs["sinc_status"] == "ambiguous"), "sinc_status_reason"]
    assert {"possibly novel", "possibly a doublet"} <= set(reasons)
    assert "several candidates" not in set(reasons)


def test_only_stimulated_lymphocytes_of_another_study_are_changed(load_blood_study, blood_model):
    query = predict_labels(load_blood_study("kang_ifnb", 2), blood_model)
    query.obs["cluster"] = query.obs["label"].astype(str) + " " + query.obs["batch"].astype(str)
    verdicts = sinc.tl.vote(query, "cluster")["verdict"]
    for name in ("B", "CD4 Naive T", "NK"):
        assert verdicts[[f"{name} CTRL", f"{name} STIM"]].tolist() == ["known", "changed"]


def test_unadapted_predictions_are_independent_of_other_cells(query, model):
    shifted = predict_labels(simulate_platform_shift(query), model, adapt=False)
    assert_same_predictions(
        predict_labels(shifted[:5].copy(), model, adapt=False), shifted[:5], ["confidence", "novelty", "doublet"]
    )


def test_adapted_predictions_are_scale_invariant(query, model):
    shifted = predict_labels(simulate_platform_shift(query), model)
    assert get_adaptation_record(shifted)["adapted"].all()
    rescaled = predict_labels(rescale_samples(shifted), model)
    assert (rescaled.obs["sinc_label"] == shifted.obs["sinc_label"]).all()
    np.testing.assert_allclose(rescaled.obs["sinc_confidence"], shifted.obs["sinc_confidence"], atol=0.01)


def test_adaptation_is_the_same_for_a_backed_file(query, model, tmp_path):
    shifted = simulate_platform_shift(query)
    shifted.write_h5ad(tmp_path / "query.h5ad")
    assert_same_predictions(
        predict_labels(ad.read_h5ad(tmp_path / "query.h5ad", backed="r"), model), predict_labels(shifted, model)
    )


def test_shift_is_detected_per_batch(query, model):
    combined = ad.concat({"same": query[::2], "other": simulate_platform_shift(query[1::2].copy())}, label="lab")
    record = get_adaptation_record(predict_labels(combined, model, batch_key="lab"))
    assert dict(zip(record["batch"], record["adapted"], strict=True)) == {"same": False, "other": True}
    assert_same_predictions(
        combined[combined.obs["lab"] == "same"], predict_labels(query[::2].copy(), model, adapt=False)
    )


@pytest.mark.parametrize("method", ["knn", "plda"])
def test_adaptation_improves_knn_and_plda(reference, query, method):
    model = train_fast(reference, method=method)
    unadapted, adapted = (
        compute_accuracy(predict_labels(simulate_platform_shift(query), model, adapt=adapt))
        for adapt in (False, "auto")
    )
    assert adapted > max(unadapted, 0.88)


def test_adaptation_preserves_a_type_of_15_cells(query, model):
    dropped_rows = np.flatnonzero(query.obs["cell_type"] == "delta")[15:]
    shifted = predict_labels(
        simulate_platform_shift(query[np.setdiff1d(np.arange(query.n_obs), dropped_rows)].copy()), model
    )
    assert get_adaptation_record(shifted)["adapted"].all()
    assert compute_accuracy(shifted[shifted.obs["cell_type"] == "delta"]) > 0.8


@pytest.mark.parametrize("types", [["alpha"], ["alpha", "beta"]])
def test_adaptation_preserves_the_labels_of_a_query_of_one_or_two_types(query, model, types):
    shifted = predict_labels(
        simulate_platform_shift(query[query.obs["cell_type"].isin(types)].copy()), model, adapt=True
    )
    assert compute_accuracy(shifted) > 0.96
    assert compute_status_fraction(shifted, "novel") < 0.1


@pytest.mark.filterwarnings("ignore:The query is far")
def test_cells_of_another_tissue_are_not_ok_after_adaptation(load_dataset, blood_model):
    pancreas = load_dataset("baron_human")[::2]
    query = pancreas[pancreas.obs["label"] != "macrophage"].copy()
    assert compute_status_fraction(predict_labels(query, blood_model), "ok") < 0.05


@pytest.mark.filterwarnings("ignore:The query is far")
@pytest.mark.parametrize("n_copies", [1, 3])
def test_kidney_and_liver_are_novel_under_a_lung_tumor_model(load_dataset, lung_model, n_copies):
    query = ad.concat([load_dataset("marioni")] * n_copies, index_unique="-")
    assert compute_status_fraction(predict_labels(query, lung_model), "novel") == 1
    assert "sinc_doublet" not in query.obs


@pytest.fixture(scope="module")
def lung_model(load_dataset):
    return sinc.tl.train(load_dataset("tcga_luad"), "label", n_replicates=0)


@pytest.mark.parametrize("is_shifted", [False, True])
def test_doublets_and_empty_droplets_are_not_ok(query, model, is_shifted):
    query = simulate_platform_shift(query) if is_shifted else query
    first, second = np.random.default_rng(0).integers(query.n_obs, size=(2, 200))
    types = query.obs["cell_type"].to_numpy()
    heterotypic = np.flatnonzero(types[first] != types[second])[:60]
    doublets = query.X[first[heterotypic]] + query.X[second[heterotypic]]
    ambient = np.asarray(query.X.sum(axis=0), float).ravel()
    empty = sp.csr_matrix(np.random.default_rng(0).multinomial(300, ambient / ambient.sum(), 60))
    droplets = predict_labels(ad.AnnData(sp.vstack([doublets, empty, query.X], "csr"), var=query.var), model)
    assert compute_status_fraction(droplets[:60], "doublet") > 0.3
    assert compute_status_fraction(droplets[:60], "ok") < 0.3
    assert compute_status_fraction(droplets[60:120], "low_counts") > 0.7
    assert compute_status_fraction(droplets[60:120], "ok") < 0.1
    assert droplets[120:].obs["sinc_status"].isin(["doublet", "low_counts"]).mean() < 0.05


@pytest.mark.parametrize("n_cells", [50, 1000])
def test_forced_adaptation_does_not_reduce_accuracy(query, model, n_cells):
    subset = query[:: query.n_obs // n_cells]
    unadapted, adapted = (
        compute_accuracy(predict_labels(subset.copy(), model, adapt=adapt)) for adapt in (False, True)
    )
    assert adapted >= unadapted - 0.02


def test_a_subset_is_explained_with_the_recorded_gains(query, model, tmp_path):
    shifted = predict_labels(simulate_platform_shift(query), model)
    shifted[:3].copy().write_h5ad(tmp_path / "subset.h5ad")
    subset = ad.read_h5ad(tmp_path / "subset.h5ad")
    expected = sinc.tl.explain(shifted, model, cell=1)
    pd.testing.assert_frame_equal(sinc.tl.explain(subset, model, cell=1), expected)
    assert sinc.tl.explain(predict_labels(subset, model), model, cell=1)["score"][0] != pytest.approx(
        expected["score"][0], rel=0.01
    )


def test_repr_of_a_transferred_model_reports_the_adaptation(reference, query):
    assert "adapted to the query" in repr(
        sinc.tl.transfer(reference, simulate_platform_shift(query), "cell_type", n_steps=60)
    )


def test_proportion_intervals_cover_the_truth_and_widen_with_uncertainty(query, model):
    table = sinc.tl.proportions(predict_labels(query, model), "donor").set_index(["donor", "label"])
    truth = pd.crosstab(query.obs["donor"], query.obs["cell_type"], normalize="index").stack()
    original = table[table.index.isin(truth.index)]
    true_fractions = pd.Series(truth[original.index].to_numpy(), original.index)
    assert true_fractions.between(original["low"], original["high"]).mean() > 0.85
    query.obsm["sinc_probabilities"] = 0.8 * query.obsm["sinc_probabilities"] + 0.2 / len(model.classes)
    smoothed = sinc.tl.proportions(query, "donor").set_index(["donor", "label"])[table.index.isin(truth.index)]
    assert (smoothed["high"] - smoothed["low"] > original["high"] - original["low"]).all()


def test_invalid_arguments_are_rejected(small_query, model):
    with assert_raises_unchanged(small_query, "Did you mean 'auto'"):
        sinc.tl.predict(small_query, model, adapt="atuo")
    with assert_raises_unchanged(small_query, "Did you mean 'donor'"):
        sinc.tl.predict(small_query, model, batch_key="doner")
    with assert_raises_unchanged(small_query, "Run sinc.tl.predict first"):
        sinc.tl.proportions(small_query, "donor")

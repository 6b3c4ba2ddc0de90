from itertools import permutations

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import (
    assert_raises_unchanged,
    assert_same_predictions,
    compute_accuracy,
    predict_labels,
    replace_matrix,
    rescale_samples,
    train_fast,
    with_two_methods,
)

import sinc


def log_normalize(adata, base=None, target_sum=1e4):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata, base=base)
    return adata


def convert_to_tpm(adata):
    values = adata.X.toarray() / np.random.default_rng(0).uniform(0.5, 5, adata.n_vars)
    return replace_matrix(adata, values / values.sum(axis=1, keepdims=True) * 1e6)


@with_two_methods
def test_every_container_gives_the_same_predictions(small_query, any_model, baseline_prediction, convert_container):
    assert_same_predictions(
        predict_labels(replace_matrix(small_query, convert_container(small_query.X)), any_model),
        baseline_prediction,
        ("confidence", "novelty"),
    )


@pytest.mark.parametrize("any_model", ["nblda"], indirect=True)  # Every method gets the same `TrainingSet`.
def test_every_container_trains_the_same_model(small_reference, small_query, any_model, convert_container):
    model = train_fast(replace_matrix(small_reference, convert_container(small_reference.X)), method=any_model.method)
    assert_same_predictions(predict_labels(small_query.copy(), model), predict_labels(small_query, any_model))


def test_training_does_not_modify_the_input_matrix(small_query, small_model):
    small_query = replace_matrix(
        small_query, small_query.X[:, np.random.default_rng(0).permutation(small_query.n_vars)] * 0.5
    )
    before = small_query.X.data.copy(), small_query.X.indices.copy()
    train_fast(small_query)
    np.testing.assert_array_equal(small_query.X.data, before[0])
    np.testing.assert_array_equal(small_query.X.indices, before[1])


@pytest.fixture
def adapt(baseline_prediction):
    """The default of `adapt`, or False if it adapts to `small_query`: a subset would then get other results."""
    return False if baseline_prediction.uns["sinc"]["prediction"]["adaptation"]["adapted"].any() else "auto"


@pytest.fixture
def independent_prediction(small_query, any_model, adapt):
    return predict_labels(small_query.copy(), any_model, adapt=adapt)


@with_two_methods
def test_a_view_is_copied_on_write(small_query, any_model, independent_prediction, adapt):
    small_query.uns["sinc"] = {"mine": 1}
    with pytest.warns(ad.ImplicitModificationWarning):
        view = predict_labels(small_query[:20], any_model, adapt=adapt)
    assert_same_predictions(view, independent_prediction[:20])
    assert "sinc_label" not in small_query.obs
    assert small_query.uns["sinc"] == {"mine": 1}


def test_predictions_are_invariant_to_sample_scale_factors(small_query, any_model):
    expected = predict_labels(small_query.copy(), any_model, n_replicates=5)
    assert_same_predictions(
        predict_labels(rescale_samples(small_query), any_model, n_replicates=5),
        expected,
        ("confidence", "novelty", "concordance"),
    )


def test_rescaled_samples_train_the_same_model(small_reference, small_query, small_model):
    assert_same_predictions(
        predict_labels(small_query.copy(), train_fast(rescale_samples(small_reference))),
        predict_labels(small_query, small_model),
    )


def test_the_network_is_invariant_without_counts_to_recover(small_reference, small_query):
    model, tpm = train_fast(convert_to_tpm(small_reference)), convert_to_tpm(small_query)
    assert_same_predictions(
        predict_labels(rescale_samples(tpm), model), predict_labels(tpm, model), ("confidence", "novelty")
    )


def test_tpm_works_on_both_sides(small_reference, small_query, any_model):
    assert (
        compute_accuracy(
            predict_labels(
                convert_to_tpm(small_query), train_fast(convert_to_tpm(small_reference), method=any_model.method)
            )
        )
        > 0.65
    )


@pytest.mark.parametrize("name", ["tcga_brca_er_tpm", "tcga_kirc_kirp"])
def test_real_tpm_and_expected_counts_are_accepted(load_dataset, name):
    samples = load_dataset(name)
    model = sinc.tl.train(samples[::2].copy(), "label")
    assert compute_accuracy(predict_labels(samples[1::2].copy(), model), "label") > 0.85


@pytest.mark.parametrize(("base", "recorded"), [(None, True), (None, False), (2, True), (10, False), (3, True)])
@with_two_methods
def test_logged_counts_are_recovered(small_query, any_model, baseline_prediction, base, recorded, caplog):
    logged = log_normalize(small_query, base)
    if not recorded:
        del logged.uns["log1p"]
    assert_same_predictions(predict_labels(logged, any_model), baseline_prediction)
    assert "log-transformed" in caplog.text


def test_logged_counts_are_recovered_from_a_gene_subset(query, model):
    assert_same_predictions(
        predict_labels(log_normalize(query)[:, ::3].copy(), model), predict_labels(query[:, ::3].copy(), model)
    )


def test_the_log_of_raw_counts_is_recovered(small_query, small_model):
    assert_same_predictions(
        predict_labels(replace_matrix(small_query, small_query.X.log1p()), small_model),
        predict_labels(small_query, small_model),
    )


@with_two_methods
def test_a_stale_log1p_entry_is_ignored(small_query, any_model, baseline_prediction):
    small_query.uns["log1p"] = {"base": None}
    assert_same_predictions(predict_labels(small_query, any_model), baseline_prediction)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    counts=st.lists(st.integers(0, 3000), min_size=8, max_size=8),
    scale=st.floats(0.05, 200),
    logged=st.booleans(),
)
def test_counts_are_recovered_from_any_scaled_or_logged_sample(counts, scale, logged):
    row = np.array([[1, 2, 3, *counts]], float)
    stored = ad.AnnData((np.log1p(row * scale) if logged else row * scale).astype(np.float32))
    sinc.pp.augment(stored, kinds=[])
    np.testing.assert_array_equal(stored.layers["sinc_augmented"].toarray(), row)


@pytest.mark.parametrize(("values", "log"), [("log2p", lambda x: np.log2(x + 1)), ("log1p", np.log1p)])
def test_unverifiable_logs_require_the_values_option(small_query, small_model, values, log):
    tpm = convert_to_tpm(small_query)
    logged = replace_matrix(small_query, log(tpm.X))
    with assert_raises_unchanged(logged, "looks logged.*values="):
        predict_labels(logged, small_model)
    assert_same_predictions(predict_labels(logged, small_model, values=values), predict_labels(tpm, small_model))


@pytest.mark.parametrize("name", ["tcga_brca_er_tpm", "tcga_kirc_kirp", "tcga_luad", "tcga_pcpg_mirna"])
def test_real_logged_tpm_is_rejected(load_dataset, name):
    samples = load_dataset(name)[:20].copy()
    tpm = samples.X / np.random.default_rng(0).uniform(0.5, 5, samples.n_vars)
    samples.X = np.log2(tpm / tpm.sum(axis=1, keepdims=True) * 1e6 + 1)
    with assert_raises_unchanged(samples, "looks logged"):
        sinc.pp.filter_genes(samples)


def test_fractional_counts_of_shallow_cells_are_not_classified_as_logs(load_dataset):
    cells = load_dataset("zheng_sorted")
    cells.X = cells.X.astype(np.float32)
    cells.X.data *= np.random.default_rng(0).uniform(0.8, 1, cells.X.nnz)  # as after removing ambient RNA
    cells = ad.concat([cells, replace_matrix(cells[:50], cells.X[:50].minimum(2.5))], index_unique="-")
    sinc.pp.filter_genes(cells)
    assert cells.var["sinc_passes_filter"].any()
    logged = log_normalize(cells, target_sum=None)
    with assert_raises_unchanged(logged, "looks logged"):
        sinc.pp.filter_genes(logged)


def test_counts_declared_as_logs_are_rejected(small_query, small_model):
    with assert_raises_unchanged(small_query, "too large to be a logarithm"):
        predict_labels(small_query, small_model, values="log1p")


@pytest.mark.parametrize(("slot", "advice"), [("layer", 'layer="counts"'), ("raw", "use_raw=True")])
def test_the_error_for_scaled_values_names_the_slot_with_counts(small_query, small_model, slot, advice):
    scaled = replace_matrix(small_query, small_query.X.toarray() - 0.5)
    if slot == "layer":
        scaled.layers["counts"] = small_query.X
    else:
        scaled.raw = small_query
    with assert_raises_unchanged(scaled, f"negative.*{advice}"):
        predict_labels(scaled, small_model)
    option = {"layer": "counts"} if slot == "layer" else {"use_raw": True}
    assert_same_predictions(predict_labels(scaled, small_model, **option), predict_labels(small_query, small_model))


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("run_tool", [predict_labels, lambda adata, _: train_fast(adata, max_samples=200)])
def test_an_invalid_value_in_the_last_block_is_located(query, model, invalid_value, run_tool):
    large_query = ad.concat([query] * 3, index_unique="-")
    large_query.X.data[-1] = invalid_value
    gene = large_query.var_names[large_query.X.indices[-1]]
    with assert_raises_unchanged(large_query, f"NaN or infinity.*row {large_query.n_obs - 1}.*{gene}"):
        run_tool(large_query, model)


def test_mixed_scales_are_rejected_across_blocks(query, model):
    mixed = ad.concat([query] * 3 + [log_normalize(query[:5])], index_unique="-")
    with assert_raises_unchanged(mixed, f"mixes scales.*row {3 * query.n_obs}"):
        predict_labels(mixed, model)


@pytest.mark.parametrize("options", [{"layer": "cuonts"}, {"use_raw": True}, {}])
def test_the_error_for_a_missing_slot_lists_the_available_slots(small_query, small_model, options):
    without_x = ad.AnnData(obs=small_query.obs, var=small_query.var, layers={"counts": small_query.X})
    with assert_raises_unchanged(without_x, 'does not exist.*layer="counts"'):
        predict_labels(without_x, small_model, **options)


def test_raw_may_have_more_genes(small_reference):
    all_genes = small_reference.copy()
    train_fast(all_genes)
    small_reference.raw = small_reference
    subset = small_reference[:, ::-7].copy()
    train_fast(subset, use_raw=True)
    assert_same_predictions(subset, all_genes)
    np.testing.assert_array_equal(subset.var["sinc_technical_variance"], all_genes.var["sinc_technical_variance"][::-7])


def test_an_empty_sample_gets_no_label(small_query, any_model, independent_prediction, adapt):
    small_query.X = sp.csr_matrix(sp.diags(np.arange(small_query.n_obs) > 0, dtype=float) @ small_query.X)
    predict_labels(small_query, any_model, n_replicates=2, adapt=adapt)
    assert (
        small_query.obs[["sinc_label", "sinc_confidence", "sinc_candidates", "sinc_concordance"]].iloc[0].isna().all()
    )
    assert small_query.obs["sinc_status"].iloc[0] == "low_counts"
    assert_same_predictions(small_query[1:], independent_prediction[1:])


@pytest.mark.parametrize("n_cells", [0, 1])
def test_a_query_of_one_cell_or_none(small_query, any_model, independent_prediction, n_cells):
    tiny_query = small_query[:n_cells].copy()
    del tiny_query.obs["cell_type"]
    assert_same_predictions(predict_labels(tiny_query, any_model, n_replicates=2), independent_prediction[:n_cells])
    tiny_query.write_h5ad("tiny.h5ad")


def test_too_many_columns_are_rejected(small_model):
    with pytest.raises(ValueError, match="at most 200,000 genes"):
        predict_labels(ad.AnnData(sp.csr_matrix((2, 200_001))), small_model)


def convert_to_fpkm(tumors):
    totals = tumors.obs[["protein_coding_total"]].to_numpy()
    return replace_matrix(tumors, tumors.X * 1e9 / tumors.var["length"].to_numpy() / totals)


@pytest.mark.parametrize(("genes", "decimals"), [(slice(None), 8), (slice(None), 2), (slice(None, None, 20), 8)])
def test_each_logged_tumor_is_rejected_individually(load_dataset, genes, decimals):
    tumors = convert_to_fpkm(load_dataset("tcga_luad"))[::12, genes].copy()
    for row in range(tumors.n_obs):
        with pytest.raises(ValueError, match=r"looks logged.*values="):
            sinc.pp.filter_genes(replace_matrix(tumors[row], np.log2(tumors.X[[row]] + 1).round(decimals)))


ROUNDINGS = {"three decimals": lambda x: x.round(3), "two decimals": lambda x: x.round(2), "half": np.float16}


@pytest.mark.parametrize("round_values", ROUNDINGS.values(), ids=ROUNDINGS)
def test_rounded_logs_are_recovered_and_never_mixed_with_counts(query, model, round_values):
    cells = query[:500].copy()
    logs = round_values(np.log1p(cells.X.toarray())).astype(np.float32)
    predictions = predict_labels(replace_matrix(cells, logs), model).obs["sinc_label"]
    # Rounding makes the high counts inexact.
    assert (predictions != predict_labels(cells.copy(), model).obs["sinc_label"]).sum() <= 1
    mixed = replace_matrix(cells, np.vstack([cells.X[:300].toarray(), logs[300:]]))
    with assert_raises_unchanged(mixed, "mixes scales: 200 samples are logged.*300 are not"):
        predict_labels(mixed, model)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(seed=st.integers(0, 10**6), scale=st.floats(0.5, 30), base=st.sampled_from([np.e, 2]), digits=st.integers(3, 6))
@example(seed=0, scale=2.0, base=np.e, digits=3)
def test_counts_are_recovered_from_any_rounded_log(seed, scale, base, digits):
    row = np.random.default_rng(seed).geometric(0.5, (1, 200))
    stored = ad.AnnData((np.log1p(row * scale) / np.log(base)).round(digits))
    sinc.pp.augment(stored, kinds=[])
    np.testing.assert_array_equal(stored.layers["sinc_augmented"].toarray(), row)


def test_a_unit_mismatch_between_reads_and_tpm_requires_adaptation(load_dataset):
    reads = load_dataset("tcga_luad")
    units = {"read counts": reads, "TPM or FPKM": convert_to_fpkm(reads)}
    for (reference_unit, training), (query_unit, new_samples) in permutations(units.items()):
        model = train_fast(training[:150].copy(), "label")
        assert compute_accuracy(predict_labels(training[150:].copy(), model), "label") > 0.8
        for rows in (slice(150, None), [200]):
            with assert_raises_unchanged(
                query := new_samples[rows].copy(), f"reference holds {reference_unit} and the query {query_unit}"
            ):
                predict_labels(query, model, adapt="auto" if query.n_obs == 1 else False)
        # Adaptation estimates each gene's gain from the cohort.
        assert compute_accuracy(predict_labels(new_samples[150:].copy(), model), "label") > 0.8


def test_rescaled_expected_counts_are_not_classified_as_tpm(load_dataset):
    samples = load_dataset("tcga_kirc_kirp")
    model, new_samples = train_fast(samples[::2].copy(), "label"), samples[1::2].copy()
    assert_same_predictions(
        predict_labels(replace_matrix(new_samples, new_samples.X * 1.37), model), predict_labels(new_samples, model)
    )


def test_the_slot_with_more_of_the_models_genes_is_recommended(small_query, small_model):
    small_query.raw = small_query
    scaled = small_query[:, ::4].copy()
    scaled.layers["counts"] = scaled.X
    scaled.X = scaled.X.toarray() - 0.5
    sizes = [f"{np.isin(small_model.selected_genes, adata.var_names).sum():,}" for adata in (small_query, scaled)]
    with assert_raises_unchanged(
        scaled, f"use_raw=True. It has {sizes[0]} of the model's genes, and .*counts.* has {sizes[1]}"
    ):
        predict_labels(scaled, small_model)


def test_transfer_names_the_object_that_lacks_a_slot(small_reference, small_query):
    small_query.raw = small_query
    with assert_raises_unchanged(small_query, r"reference\.raw does not exist.*use_raw=\(False, True\)"):
        sinc.tl.transfer(small_reference, small_query, "cell_type", use_raw=True)

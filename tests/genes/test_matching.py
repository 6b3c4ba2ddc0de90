import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    append_genes,
    assert_raises_unchanged,
    assert_same_predictions,
    compute_accuracy,
    predict_labels,
    rename_genes,
    replace_matrix,
    split_by_column,
    thin_counts,
    train_fast,
    with_two_methods,
)

import sinc


def make_ensembl_ids(adata, version=""):
    return [f"ENSG{index:011d}{version}" for index in range(adata.n_vars)]


def draw_noise(adata, n_genes):
    return np.random.default_rng(0).poisson(40, (adata.n_obs, n_genes)).astype(np.float32)


def shuffle_genes(adata):
    return adata[:, np.random.default_rng(0).permutation(adata.n_vars)].copy()


def get_gene_report(adata):
    return adata.uns["sinc"]["prediction"]["genes"]


def test_predictions_are_invariant_to_gene_order_and_extra_genes(small_query, any_model, baseline_prediction):
    other = shuffle_genes(append_genes(small_query, ["new1", "new2"], draw_noise(small_query, 2)))
    assert_same_predictions(predict_labels(other, any_model), baseline_prediction, ("confidence", "novelty"))


def test_gene_order_does_not_change_the_model(small_reference, small_query, any_model, baseline_prediction):
    assert_same_predictions(
        predict_labels(small_query, train_fast(shuffle_genes(small_reference), method=any_model.method)),
        baseline_prediction,
    )


@pytest.mark.parametrize("column", ["gene_symbols", "feature_name"])
@with_two_methods
def test_a_query_named_by_id_is_matched_through_its_symbols(small_query, any_model, baseline_prediction, column):
    assert_same_predictions(
        predict_labels(
            rename_genes(small_query, make_ensembl_ids(small_query), **{column: small_query.var_names}), any_model
        ),
        baseline_prediction,
    )


@pytest.mark.parametrize("named_by", ["symbol", "id"])
def test_the_model_keeps_both_symbols_and_ids(small_reference, small_query, small_model, named_by):
    if named_by == "symbol":
        model = train_fast(
            rename_genes(small_reference, small_reference.var_names, gene_ids=make_ensembl_ids(small_reference, ".7"))
        )
    else:
        model = train_fast(
            rename_genes(small_reference, make_ensembl_ids(small_reference, ".7"), gene_name=small_reference.var_names)
        )
    expected = predict_labels(small_query.copy(), small_model)
    for names in (small_query.var_names, make_ensembl_ids(small_query), make_ensembl_ids(small_query, ".16")):
        assert_same_predictions(predict_labels(rename_genes(small_query, names), model), expected)


def test_gene_key_overrides_the_inferred_column(small_query, small_model):
    misleading = rename_genes(
        small_query, make_ensembl_ids(small_query), gene_symbols=small_query.var_names[::-1], mine=small_query.var_names
    )
    assert_same_predictions(
        predict_labels(misleading, small_model, gene_key="mine"), predict_labels(small_query, small_model)
    )


def test_only_ensembl_ids_lose_their_version(small_reference):
    names = ["AL627309.1", "AL627309.2", "ENSG00000182378.14", "ENSG00000182378.14_PAR_Y"]
    model = train_fast(append_genes(small_reference, names, draw_noise(small_reference, 4)))
    assert {*names[:2], "ENSG00000182378", "ENSG00000182378_PAR_Y"} <= set(model.genes.names)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("made_unique", [False, True])
@with_two_methods
def test_columns_with_one_name_are_summed(small_query, any_model, baseline_prediction, made_unique):
    half = small_query[:, "INS"].X.toarray() // 2
    matrix = small_query.X.toarray()
    matrix[:, small_query.var_names.get_loc("INS")] -= half[:, 0]
    small_query.X = matrix
    for order in (slice(None), slice(None, None, -1)):
        repeated = append_genes(small_query, ["INS"], half)[:, order].copy()
        if made_unique:
            repeated.var_names_make_unique()
        assert_same_predictions(predict_labels(repeated, any_model), baseline_prediction)


@with_two_methods
def test_another_case_is_matched_with_a_warning(small_query, any_model, baseline_prediction):
    with pytest.warns(UserWarning, match="another species"):
        assert_same_predictions(
            predict_labels(rename_genes(small_query, small_query.var_names.str.lower()), any_model), baseline_prediction
        )


def test_names_that_r_changed_are_matched(small_query, small_model):
    assert "HLA.DRA" in small_query.var_names
    assert_same_predictions(
        predict_labels(rename_genes(small_query, small_query.var_names.str.replace(".", "-")), small_model),
        predict_labels(small_query, small_model),
    )


def test_an_exact_match_takes_precedence_over_another_case(small_query, small_model):
    assert_same_predictions(
        predict_labels(append_genes(small_query, ["Ins"], draw_noise(small_query, 1)), small_model),
        predict_labels(small_query, small_model),
    )


def test_orthologues_can_be_mapped(small_query, small_model):
    mouse = [f"mouse{index}" for index in range(small_query.n_vars)]
    mapped = predict_labels(
        rename_genes(small_query, mouse), small_model, gene_map=dict(zip(mouse, small_query.var_names, strict=True))
    )
    assert_same_predictions(mapped, predict_labels(small_query, small_model))


def test_absent_genes_are_unmeasured_and_reported(query, model):
    removed_genes = sinc.tl.explain(query, model, n_genes=150).query("`class` == 'delta'")["gene"]
    subset = predict_labels(query[:, ~query.var_names.isin(removed_genes)].copy(), model)
    assert set(get_gene_report(subset)["missing"]) == set(removed_genes)
    assert "delta" in get_gene_report(subset)["weakened_classes"]
    assert "endothelial" not in get_gene_report(subset)["weakened_classes"]


@pytest.mark.filterwarnings("ignore:The query is far")  # A tree without its genes predicts novel samples.
def test_every_method_tolerates_absent_genes(small_query, any_model):
    assert compute_accuracy(predict_labels(small_query[:, np.arange(small_query.n_vars) % 5 > 0].copy(), any_model)) > (
        0.4 if any_model.method in ("cart", "tsp") else 0.8
    )


def pad_with_zeros(adata, is_measured):
    return replace_matrix(adata, sp.csr_matrix(adata.X.multiply(is_measured)))


def compute_agreement(first, second):
    return np.mean(first.obs["sinc_label"].to_numpy(str) == second.obs["sinc_label"].to_numpy(str))


@pytest.mark.parametrize("fraction", [0.9, 0.6, 0.25])
def test_genes_padded_with_zeros_are_unmeasured(query, model, fraction):
    is_measured = np.random.default_rng(0).random(query.n_vars) < fraction
    subset, padded = (
        predict_labels(query[:, is_measured].copy(), model),
        predict_labels(pad_with_zeros(query, is_measured), model),
    )
    assert compute_agreement(padded, subset) > 0.995
    assert len(get_gene_report(padded)["silent"]) > 0.7 * len(get_gene_report(subset)["missing"])
    assert set(sinc.tl.explain(padded, model, n_genes=3)["gene"]) <= set(query.var_names[is_measured])


def test_the_minimum_overlap_excludes_padding_and_transfer_succeeds(reference, query, model):
    is_measured = np.random.default_rng(0).random(query.n_vars) < 0.12
    padded = pad_with_zeros(query, is_measured)
    with assert_raises_unchanged(padded, "pads with zeros.*prediction needs 20%.*transfer"):
        predict_labels(padded, model)
    assert set(sinc.tl.transfer(reference, padded, "cell_type").selected_genes) <= set(query.var_names[is_measured])


def test_padding_is_detected_per_batch_in_a_shuffled_outer_join(load_dataset):
    reference, query = split_by_column(load_dataset("kang_ifnb")[::2], "donor", ["1015", "101", "107"])
    model, rng = sinc.tl.train(reference, "label", n_replicates=0), np.random.default_rng(0)
    fractions = (1, 0.7, 0.3)
    parts = [
        query[start::3].copy()[:, rng.random(query.n_vars) < fraction].copy()
        for start, fraction in enumerate(fractions)
    ]
    joined = ad.concat(parts, join="outer")
    joined = predict_labels(joined[rng.permutation(joined.n_obs)].copy(), model)
    for part in parts:
        assert compute_agreement(joined[part.obs_names], predict_labels(part, model)) > 0.98


def test_unmeasured_genes_can_be_named(query, model):
    is_measured = np.arange(query.n_vars) % 3 > 0
    marked = predict_labels(pad_with_zeros(query, is_measured), model, unmeasured=query.var_names[~is_measured])
    assert_same_predictions(marked, predict_labels(query[:, is_measured].copy(), model))


def test_padding_is_detected_in_one_bulk_sample_but_not_in_shallow_ones(load_dataset):
    tumors = load_dataset("tcga_luad")
    model, new_samples = train_fast(tumors[:100].copy(), "label"), tumors[100:130].copy()
    shallow = predict_labels(thin_counts(new_samples, 0.01), model)
    assert not len(get_gene_report(shallow)["silent"])
    np.testing.assert_allclose(shallow.obs["sinc_depth"], shallow.X.sum(axis=1).A1)
    is_measured = np.arange(new_samples.n_vars) % 2 == 0
    sample = predict_labels(replace_matrix(new_samples[:1], new_samples.X[:1] * is_measured), model)
    assert len(get_gene_report(sample)["silent"]) > 900


def test_row_numbers_are_never_names(small_reference, small_query, small_model):
    def use_row_numbers(adata, **columns):
        return rename_genes(adata, map(str, range(adata.n_vars)), **columns)

    model, other = (
        train_fast(use_row_numbers(small_reference, _index=small_reference.var_names)),
        shuffle_genes(small_query),
    )
    assert_same_predictions(
        predict_labels(use_row_numbers(other, _index=other.var_names), model), predict_labels(small_query, small_model)
    )
    with assert_raises_unchanged(unnamed := use_row_numbers(other), "has 0 of the model's"):
        predict_labels(unnamed, model)
    # Without names on either side, an equal number of columns is the only evidence that they match.
    model = train_fast(use_row_numbers(small_reference))
    assert compute_accuracy(predict_labels(use_row_numbers(small_query), model)) > 0.9
    with assert_raises_unchanged(unnamed := use_row_numbers(small_query[:, 5:]), "has 0 of the model's"):
        predict_labels(unnamed, model)


def test_equal_var_names_always_match(small_reference, small_query, small_model):
    entrez = [str(100 + 37 * index) for index in range(small_query.n_vars)]
    expected = predict_labels(small_query.copy(), small_model)
    for options in ({}, {"gene_key": "symbol"}):
        model = train_fast(rename_genes(small_reference, entrez, symbol=small_reference.var_names), **options)
        assert_same_predictions(predict_labels(shuffle_genes(rename_genes(small_query, entrez)), model), expected)


@pytest.mark.parametrize("with_symbols", [False, True])
def test_the_selected_genes_index_the_reference(small_reference, with_symbols):
    reference = rename_genes(
        small_reference,
        make_ensembl_ids(small_reference, ".7"),
        **{"symbol": small_reference.var_names} if with_symbols else {},
    )
    model = train_fast(reference, n_genes=50)
    assert reference[:, model.selected_genes].var["sinc_selected"].tolist() == [True] * 50


@pytest.mark.parametrize(
    ("column", "gene", "other"),
    [("feature_type", "Gene Expression", "Antibody Capture"), ("feature_types", "GEX", "ADT")],
)
@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_antibodies_named_as_genes_are_not_summed_into_them(small_query, small_model, column, gene, other):
    cite_seq = append_genes(small_query, ["GCG", "SST"], 100 * draw_noise(small_query, 2))
    cite_seq.var[column] = [gene] * small_query.n_vars + [other] * 2
    assert_same_predictions(predict_labels(cite_seq, small_model), predict_labels(small_query, small_model))


def test_biotypes_are_all_genes(small_query, small_model):
    typed = rename_genes(
        small_query, small_query.var_names, feature_type=["protein_coding", "lncRNA"] * (small_query.n_vars // 2)
    )
    assert_same_predictions(predict_labels(typed, small_model), predict_labels(small_query, small_model))


def test_only_columns_that_are_used_are_counted_and_checked(small_reference, small_query, small_model):
    def add_multiome_features(adata):
        peaks = [f"chr1:{1000 * index}-{1000 * index + 500}" for index in range(1, 200_001)]
        adata = append_genes(adata, ["AB_CD3"], draw_noise(adata, 1) / 7 - 6)
        return append_genes(adata, peaks, sp.eye(adata.n_obs, len(peaks)))

    expected = predict_labels(small_query.copy(), small_model)
    assert_same_predictions(
        predict_labels(add_multiome_features(small_query), train_fast(add_multiome_features(small_reference))), expected
    )
    assert_same_predictions(
        predict_labels(append_genes(small_query, ["my score"], -draw_noise(small_query, 1) / 7), small_model), expected
    )


def test_an_object_without_genes_is_rejected(small_reference, small_query):
    with assert_raises_unchanged(small_query, "reference.X has no genes"):
        sinc.tl.transfer(small_reference[:, :0].copy(), small_query, "cell_type")


def test_the_error_for_too_few_genes_recommends_transfer(small_query, small_model):
    panel = small_query[:, ::20].copy()
    with assert_raises_unchanged(panel, r"of the model's [\d,]+ genes, and prediction needs 20%.*transfer"):
        predict_labels(panel, small_model)


@with_two_methods
def test_no_shared_genes_shows_names_from_both_sides(small_query, any_model):
    other = rename_genes(small_query, make_ensembl_ids(small_query))
    with assert_raises_unchanged(
        other, r"has 0 of the model's.*reference has names like '\w.*ENSG00000000000.*transfer"
    ):
        predict_labels(other, any_model)


def test_a_transposed_object_is_detected(small_query, small_reference, small_model):
    with pytest.raises(ValueError, match=r"adata\.T"):
        predict_labels(small_query.T, small_model)
    with pytest.raises(ValueError, match=r"adata\.T"):
        train_fast(small_reference.T)


@with_two_methods
def test_antibodies_are_excluded(small_query, any_model, baseline_prediction, caplog):
    cite_seq = append_genes(small_query, ["INS_protein", "CD3"], draw_noise(small_query, 2) * 0.37 - 15)
    cite_seq.var["feature_types"] = ["Gene Expression"] * small_query.n_vars + ["Antibody Capture"] * 2
    assert_same_predictions(predict_labels(cite_seq, any_model), baseline_prediction)
    assert "Antibody Capture" in caplog.text


@with_two_methods
def test_summary_rows_are_excluded(small_reference, small_query, any_model, baseline_prediction):
    names = ["__no_feature", "__ambiguous", "N_unmapped", "Total"]
    model = train_fast(
        append_genes(small_reference, names, 1000 * draw_noise(small_reference, 4)), method=any_model.method
    )
    assert_same_predictions(
        predict_labels(append_genes(small_query, names, 1000 * draw_noise(small_query, 4)), model), baseline_prediction
    )


def test_dates_are_reported_and_not_matched(small_reference, small_query):
    model = train_fast(append_genes(small_reference, ["MARCH1", "SEPT2", "1-Mar"], draw_noise(small_reference, 3)))
    with_dates = predict_labels(append_genes(small_query, ["1-Mar", "2-Sep"], draw_noise(small_query, 2)), model)
    assert list(get_gene_report(with_dates)["dates"]) == ["1-Mar", "2-Sep"]
    assert_same_predictions(with_dates, predict_labels(small_query, model))


def test_deep_cells_with_few_genes_are_not_detected_as_padded_batches(load_dataset, download_cache):
    cells = load_dataset("tabula_muris_facs")
    query = cells[cells.obs["tissue"].str.lower() == "lung"].copy()
    sinc.tl.annotate(query, "lung", n_replicates=0)
    assert len(query.uns["sinc"]["prediction"]["adaptation"]["panels"]) == 1


def test_red_blood_cells_are_not_detected_as_a_padded_batch(query, model):
    matrix = query[:200].X.toarray()
    matrix[:40] = 2000 * (np.arange(query.n_vars) < 2)
    cells = predict_labels(replace_matrix(query[:200], matrix), model)
    assert set(cells.obs["sinc_status"][:40]) == {"low_counts"}

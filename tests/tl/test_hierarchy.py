"""Test label hierarchies, partial labels and references that combine several studies."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from commands import run_command
from support import (
    assert_raises_unchanged,
    assert_same_predictions,
    compute_accuracy,
    predict_labels,
    rename_genes,
    thin_counts,
    to_dense,
    train_fast,
)

import sinc

PARENTS = {
    **dict.fromkeys(["alpha", "beta", "delta", "gamma"], "islet"),
    **dict.fromkeys(["acinar", "ductal"], "exocrine"),
    **dict.fromkeys(["islet", "exocrine"], "epithelial"),
}
TERMS = {"alpha": "pancreatic alpha cell", "beta": "CL:0000169", "delta": "Pancreatic D cell", "ductal": "my ducts"}


def add_level_columns(adata):
    adata.obs["family"] = adata.obs["cell_type"].astype(str).replace({key: PARENTS[key] for key in list(PARENTS)[:6]})
    adata.obs["lineage"] = adata.obs["family"].map(PARENTS).fillna("other")
    return adata


def rename_labels(adata, names):
    adata.obs["cell_type"] = adata.obs["cell_type"].astype(str).replace(names)
    return adata


@pytest.mark.parametrize("method", ["sinc", "knn", "plda"])
def test_levels_are_consistent_and_resolved_labels_reach_the_certainty(reference, query, method):
    model = train_fast(add_level_columns(reference), method=method, hierarchy=["lineage", "family"])
    cells = predict_labels(thin_counts(query, 0.03), model, adapt=False, certainty=0.8)
    obs = cells.obs.dropna(subset="sinc_label")
    ancestors = reference.obs.astype(str).drop_duplicates("cell_type").set_index("cell_type")
    for level in ("family", "lineage"):
        assert obs[f"sinc_{level}"].tolist() == ancestors.loc[obs["sinc_label"], level].tolist()
    is_leaf = obs["sinc_resolved"].astype(str) == obs["sinc_label"].astype(str)
    assert is_leaf[obs["sinc_confidence"] >= 0.8].all()
    is_islet = cells.obs["sinc_resolved"] == "islet"
    assert is_islet.sum() > 10
    assert (cells.obs.loc[is_islet, "sinc_confidence"] < 0.8).all()
    is_islet_class = ancestors.loc[model.classes, "family"].to_numpy() == "islet"
    assert (cells.obsm["sinc_probabilities"][is_islet][:, is_islet_class].sum(axis=1) > 0.7999).all()
    resolved = add_level_columns(cells).obs.dropna(subset="sinc_resolved").astype(str)
    assert resolved[["cell_type", "family", "lineage"]].eq(resolved["sinc_resolved"], axis=0).any(axis=1).mean() > 0.85


def test_without_a_hierarchy_resolved_equals_the_label_or_is_missing(query, model):
    obs = predict_labels(thin_counts(query), model).obs
    pd.testing.assert_series_equal(
        obs["sinc_resolved"], obs["sinc_label"].where(obs["sinc_confidence"] >= 0.9), check_names=False
    )


def test_a_tree_round_trips_and_stale_level_columns_are_deleted(small_reference, small_query, small_model):
    model = train_fast(add_level_columns(small_reference), method="nblda", hierarchy=["family"])
    model.save("model.sinc")
    pd.testing.assert_frame_equal(
        predict_labels(small_query.copy(), "model.sinc").obs, predict_labels(small_query, model).obs
    )
    small_query.write_h5ad("query.h5ad")
    assert set(predict_labels(small_query, model, classes=["islet"]).obs["sinc_family"]) == {"islet"}
    assert "sinc_family" not in predict_labels(small_query, small_model).obs


@pytest.mark.parametrize("method", ["sinc", "plda"])
def test_a_partial_label_is_used_for_training_but_is_not_a_class(reference, query, method):
    types = reference.obs["cell_type"].astype(str)
    is_exact = types.groupby(types).cumcount() % 5 == 0
    reference.obs["cell_type"] = types.where(is_exact, types.map(PARENTS).fillna(types))
    model = train_fast(reference, method=method, hierarchy=PARENTS)
    assert not {"islet", "exocrine"} & set(model.classes)
    assert model.accuracy.loc["beta", "n_samples"] == pytest.approx((types == "beta").sum(), rel=0.1)
    assert model.accuracy.loc["beta", "n_held_out"] <= (types[is_exact] == "beta").sum()
    assert compute_accuracy(predict_labels(query, model)) > 0.9


def test_an_unlabelled_subtype_is_predicted_as_its_parent(reference, query):
    model = train_fast(rename_labels(reference, {"delta": "islet"}), hierarchy=PARENTS)
    majority_labels = (
        predict_labels(query, model)
        .obs.groupby("cell_type", observed=True)["sinc_label"]
        .agg(lambda labels: labels.mode()[0])
    )
    assert majority_labels[["delta", "alpha", "beta"]].tolist() == ["islet", "alpha", "beta"]


def test_cells_with_only_a_coarse_label_are_used_for_training(small_reference):
    add_level_columns(small_reference).obs.loc[small_reference.obs_names[::2], "cell_type"] = None
    assert train_fast(small_reference, method="nblda", hierarchy=["family"]).provenance.n_samples == 160


def test_labels_are_mapped_to_ontology_terms(small_reference, small_query, caplog):
    model = train_fast(rename_labels(small_reference, TERMS), method="nblda", hierarchy="ontology")
    assert "stay classes with no parent: 'my ducts'" in caplog.text
    terms = (
        predict_labels(small_query, model).obs.groupby("sinc_label", observed=True)["sinc_ontology_id"].first().dropna()
    )
    assert terms.to_dict() == {TERMS["alpha"]: "CL:0000171", TERMS["beta"]: "CL:0000169", TERMS["delta"]: "CL:0000173"}


def test_an_ancestor_term_in_the_term_column_makes_a_label_partial(small_reference):
    terms = {"alpha": "CL:0000171", "beta": "CL:0000169", "ductal": "CL:0002079", "endocrine": "CL:0008024"}
    small_reference = small_reference[small_reference.obs["cell_type"] != "delta"].copy()
    types = small_reference.obs["cell_type"].astype(str)
    small_reference.obs["cell_type"] = types.mask((types != "ductal") & (np.arange(len(types)) % 2 == 0), "endocrine")
    small_reference.obs["cell_type_ontology_term_id"] = small_reference.obs["cell_type"].map(terms)
    model = train_fast(small_reference, method="nblda", hierarchy="ontology")
    assert model.classes.tolist() == ["alpha", "beta", "ductal"]
    assert "endocrine" in train_fast(small_reference, method="nblda").classes
    assert set(small_reference.obs["sinc_ontology_id"]) <= set(terms.values())


def test_cross_validation_reports_the_error_at_each_level(small_reference):
    cells = thin_counts(add_level_columns(small_reference), 0.01)
    table = sinc.tl.cross_validate(cells, "cell_type", hierarchy=["family"], methods="plda").set_index("metric")
    predictions = cells.obs["sinc_cv_plda"].dropna().astype(str)
    expected = (predictions.map(PARENTS) != cells.obs.loc[predictions.index, "family"]).mean()
    assert table.loc["error at family", "value"] == pytest.approx(expected)
    assert expected < table.loc["error", "value"]


def test_plots_order_the_classes_by_the_tree(small_reference, small_query):
    model = train_fast(
        small_reference,
        method="nblda",
        hierarchy={"alpha": "first", "ductal": "first", "beta": "second", "delta": "second"},
    )
    order = ["alpha", "ductal", "beta", "delta"]
    assert [
        text.get_text() for text in sinc.pl.confusion(predict_labels(small_query, model), "cell_type").get_xticklabels()
    ] == order
    heights = {text.get_text(): text.get_position()[1] for text in sinc.pl.hierarchy(model).texts}
    assert [heights[name] for name in (*order, "first", "second")] == [0, 1, 2, 3, 0.5, 2.5]


def test_invalid_hierarchies_are_rejected(small_reference):
    with assert_raises_unchanged(small_reference, "cycle: 'a' under 'b' under 'a'"):
        train_fast(small_reference, hierarchy={"alpha": "a", "a": "b", "b": "a"})
    with assert_raises_unchanged(small_reference, "its one parent"):
        train_fast(small_reference, hierarchy={"islet": ["alpha", "beta"]})
    with assert_raises_unchanged(small_reference, "none of those is a label"):
        train_fast(small_reference, hierarchy={"Alpha": "islet"})
    with assert_raises_unchanged(small_reference, "None of the labels"):
        train_fast(small_reference, hierarchy="ontology")
    small_reference.obs["status"] = add_level_columns(small_reference).obs["family"]
    with assert_raises_unchanged(small_reference, "level 'status' would overwrite sinc's own 'status'"):
        train_fast(small_reference, hierarchy=["status"])
    small_reference.obs.loc[small_reference.obs_names[small_reference.obs["cell_type"] == "beta"][0], "family"] = (
        "exocrine"
    )
    with assert_raises_unchanged(small_reference, "'beta' is under both"):
        train_fast(small_reference, hierarchy=["family"])


@pytest.fixture
def studies(reference, query):
    """Two studies. The second renames two types, merges two, lacks two, and measures other genes."""
    first = reference[reference.obs["cell_type"].isin(PARENTS)][::2, :1800].copy()
    second = query[query.obs["cell_type"].isin(list(PARENTS)[:4])][::2, 300:].copy()
    return {"a": first, "b": rename_labels(second, {"alpha": "major", "beta": "major", "delta": "D", "gamma": "G"})}


def test_combine_matches_symbols_and_ids_and_reads_backed_files(small_reference):
    ids = [f"ENSG{index:011}" for index in range(small_reference.n_vars)]
    rename_genes(small_reference[50:], ids).write_h5ad("ids.h5ad")
    symbols_and_ids = rename_genes(small_reference[:20], small_reference.var_names, gene_ids=ids)
    studies = {
        "symbols": small_reference[:50, ::-1],
        "ids": ad.read_h5ad("ids.h5ad", backed="r"),
        "both": symbols_and_ids,
    }
    atlas = sinc.pp.combine(studies)
    assert atlas.obs_names.is_unique
    np.testing.assert_array_equal(to_dense(atlas[:160, small_reference.var_names].X), to_dense(small_reference.X))
    assert sinc.pp.combine(studies, max_samples=30).obs["study"].value_counts().to_dict() == {
        "symbols": 30,
        "ids": 30,
        "both": 20,
    }
    with pytest.raises(ValueError, match="'ids' shares 0 genes"):
        sinc.pp.combine({name: studies[name] for name in ("symbols", "ids")})


def test_training_selects_from_the_union_of_genes_without_study_bias(reference, query):
    # Only the first study has beta cells, so the genes that only it measures could be mistaken for their markers.
    others = reference[1::2][reference.obs["cell_type"].to_numpy()[1::2] != "beta"]
    atlas = sinc.pp.combine({"a": reference[::2, :1200], "b": others[:, 800:]})
    model = train_fast(atlas)
    for genes in (slice(None, 800), slice(1200, None)):
        assert len(set(model.selected_genes) & set(reference.var_names[genes])) > 400
    assert compute_accuracy(predict_labels(query, model, adapt=False)) > 0.92


@pytest.mark.filterwarnings("ignore:Labels and batches are wholly confounded")
def test_harmonize_finds_synonyms_subtypes_and_unique_types(studies, query):
    atlas = sinc.pp.combine(studies)
    with pytest.warns(UserWarning, match="look like one type: .*(D and delta|G and gamma)"):
        train_fast(atlas, method="nblda", batch_key="study", group_key=False, key_added=None)
    parents = sinc.tl.harmonize(atlas, "cell_type", batch_key="study")
    nodes = atlas.obs.groupby("cell_type", observed=True)["sinc_harmonized"].first()
    assert parents == {"alpha": "major", "beta": "major"}
    assert (nodes["delta"], nodes["gamma"], nodes["acinar"]) == (nodes["D"], nodes["G"], "acinar")
    evidence = atlas.uns["sinc"]["harmonization"].set_index(["label", "other_label"])
    assert evidence.loc[[("delta", "D"), ("alpha", "major")], "relation"].tolist() == ["same", "within"]
    model = train_fast(atlas, "sinc_harmonized", hierarchy=parents, batch_key="study")
    cells = query[query.obs["cell_type"].isin(PARENTS)][1::2].copy()
    assert compute_accuracy(predict_labels(rename_labels(cells, nodes.astype(str).to_dict()), model)) > 0.9


def test_studies_with_no_type_in_common_use_only_shared_genes(small_reference, small_query):
    is_islet = small_reference.obs["cell_type"].isin(["alpha", "beta"])
    atlas = sinc.pp.combine({"a": small_reference[is_islet, :1500], "b": small_reference[~is_islet, 500:]})
    with pytest.warns(UserWarning, match="wholly confounded"):
        model = sinc.tl.transfer(atlas, small_query, "cell_type", method="plda", n_replicates=0)
    assert set(model.genes.names) == set(small_reference.var_names[500:1500])
    assert (small_query.obs["sinc_status"] == "novel").mean() < 0.2


def test_harmonize_nests_a_rare_subtype_under_a_coarse_label(reference, query):
    coarse = query[query.obs["cell_type"].isin(PARENTS) & (query.obs["donor"] == "human3")].copy()
    islet_parents = dict.fromkeys(("alpha", "beta", "delta", "gamma"), "islet")
    atlas = sinc.pp.combine(
        {"a": reference[reference.obs["cell_type"].isin(PARENTS)], "b": rename_labels(coarse, islet_parents)}
    )
    assert sinc.tl.harmonize(atlas, "cell_type", batch_key="study") == islet_parents


def test_equal_cluster_ids_of_two_studies_are_not_merged(small_reference, small_query):
    cluster_ids = dict(zip(["alpha", "beta", "delta", "ductal"], "0123", strict=True))
    atlas = sinc.pp.combine(
        {
            "a": rename_labels(small_reference.copy(), cluster_ids),
            "b": rename_labels(small_query.copy(), dict(zip(cluster_ids, "1230", strict=True))),
        }
    )
    sinc.tl.harmonize(atlas, "cell_type", batch_key="study")
    truth = [*small_reference.obs["cell_type"], *small_query.obs["cell_type"]]
    assert (pd.crosstab(np.array(truth), atlas.obs["sinc_harmonized"].to_numpy()) > 0).to_numpy().sum() == 4


def test_the_command_line_matches_the_library_from_combine_to_predict(studies, small_query):
    for name, adata in {**studies, "query": small_query}.items():
        adata.write_h5ad(f"{name}.h5ad")
    assert run_command("combine a.h5ad b.h5ad -o atlas.h5ad") == 0
    assert run_command("harmonize atlas.h5ad --label cell_type -o harmonized.h5ad --parents parents.csv") == 0
    train_command = "train harmonized.h5ad --label sinc_harmonized --hierarchy parents.csv --method plda -o model.sinc"
    assert run_command(train_command) == 0
    assert run_command("predict query.h5ad --model model.sinc --certainty 0.99 -o predictions.h5ad") == 0
    atlas = sinc.pp.combine(studies)
    parents = sinc.tl.harmonize(atlas, "cell_type", batch_key="study")
    predict_labels(small_query, train_fast(atlas, "sinc_harmonized", "plda", hierarchy=parents), certainty=0.99)
    assert_same_predictions(actual := ad.read_h5ad("predictions.h5ad"), small_query)
    assert actual.obs["sinc_resolved"].astype(str).tolist() == small_query.obs["sinc_resolved"].astype(str).tolist()

"""Test annotation from mean profiles, ready-made references and marker lists."""

import re
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from commands import run_command
from support import assert_raises_unchanged, compute_accuracy, predict_labels, rename_genes, split_by_column, train_fast

import sinc
from sinc._atlas.pooling import Atlas

TERMS = {
    "alpha": "CL:0000171",
    "beta": "CL:0000169",
    "delta": "CL:0000173",
    "acinar": "CL:0002064",
    "ductal": "CL:0002079",
}
MARKERS = {
    "alpha": ["GCG", "TTR", "IRX2"],
    "beta": ["INS", "IAPP", "MAFA"],
    "delta": ["SST", "RBP4", "LEPR"],
    "acinar": ["PRSS1", "CPA1", "CTRB1"],
    "hepatocyte": ["ALB", "APOA1", "FGB", "APOC3"],
}
KIDNEY_EPITHELIUM = [
    "Collecting_duct",
    "Glomerular_epithelium",
    "Loop_of_Henle",
    "Proximal_tubuluar_cells",
    "Urothelium",
]


def get_tissues(adata):
    return adata.uns["sinc"]["prediction"]["tissues"]["names"].tolist()


def compute_fraction(adata, label, pattern):
    """Return the fraction of the cells with the true `label` whose predicted label matches `pattern`."""
    return adata.obs.loc[adata.obs["label"] == label, "sinc_label"].str.contains(pattern).mean()


def test_annotate_infers_the_tissue_and_assigns_ontology_terms(download_cache, query, caplog):
    model = sinc.tl.annotate(query, n_replicates=0)
    assert "atlas for pancreas, which fits clearly" in caplog.text
    obs = query.obs[query.obs["cell_type"].isin(TERMS)]
    assert (obs["sinc_ontology_id"].astype(str) == obs["cell_type"].astype(str).map(TERMS)).mean() > 0.92
    assert query.obs.loc[query.obs["cell_type"] == "endothelial", "sinc_label"].str.contains("endothelial").mean() > 0.7
    assert "Enge et al" in model.provenance.citation
    assert model.uncertainty.validation.is_grouped  # Whole studies calibrate the confidence.
    assert query.obs.loc[query.obs["cell_type"] == "gamma", "sinc_label"].mode()[0] == "pancreatic PP cell"
    sinc.pl.report(query, "report.html")
    assert "atlas for pancreas, which fits clearly" in Path("report.html").read_text("utf-8")


def test_a_sample_of_two_tissues_gets_the_types_of_both(download_cache, load_dataset):
    cells = ad.concat([load_dataset("young_kidney")[::3], load_dataset("baron_human")[::8]])
    sinc.tl.annotate(cells, n_replicates=0)
    assert sorted(get_tissues(cells)) == ["kidney", "pancreas"]
    assert compute_fraction(cells, "Loop_of_Henle", "kidney") > 0.9
    assert compute_fraction(cells, "Glomerular_epithelium", "podocyte") > 0.8
    assert compute_fraction(cells, "beta", "type B pancreatic") > 0.9


@pytest.mark.filterwarnings("ignore:The query is far")
def test_epithelium_of_a_missing_organ_gets_only_its_lineage(download_cache, load_dataset, monkeypatch):
    # The tissue is hidden from the selection only, so that the cached atlas of all tissues is used.
    kidney_types = sinc._atlas.catalog.load_catalog()["tissues"]["kidney"]
    compute_means = Atlas.compute_type_means
    monkeypatch.setattr(Atlas, "compute_type_means", lambda atlas: compute_means(atlas).drop(kidney_types))
    cells = load_dataset("young_kidney")[::2].copy()
    with pytest.warns(UserWarning, match="labelled only as 'epithelial cell'"):
        sinc.tl.annotate(cells, n_replicates=0)
    epithelium = cells.obs[cells.obs["label"].isin(KIDNEY_EPITHELIUM)]
    assert get_tissues(cells) == []
    assert (epithelium["sinc_status"] == "ok").mean() < 0.05
    assert (epithelium["sinc_label"] == "epithelial cell").mean() > 0.8
    assert compute_fraction(cells, "Ascending_vasa_recta", "endothelial") > 0.85
    assert cells.obs.loc[cells.obs["sinc_label"] == "epithelial cell", "sinc_resolved"].isna().all()


def test_sorted_blood_cells_keep_their_types(download_cache, load_dataset):
    cells = load_dataset("zheng_sorted")
    monocytes = cells[cells.obs["label"] == "CD14+ Monocyte"].copy()
    model = sinc.tl.annotate(monocytes, n_replicates=0)
    assert get_tissues(monocytes) == ["blood"]
    assert compute_fraction(monocytes, "CD14+ Monocyte", "^classical monocyte") > 0.9
    for label, pattern in {"CD4+/CD45RA+/CD25- Naive T": "CD4", "CD8+/CD45RA+ Naive Cytotoxic": "naive.*CD8"}.items():
        assert compute_fraction(predict_labels(cells[cells.obs["label"] == label].copy(), model), label, pattern) > 0.9


def test_cells_that_fit_the_atlas_poorly_are_not_taken_for_spots(download_cache, load_dataset):
    cells = load_dataset("gayoso_spleen_lymph_mouse")[::3].copy()
    sinc.tl.annotate(cells, "spleen", n_replicates=0)
    assert not cells.uns["sinc"]["prediction"]["are_mixtures"]
    assert (cells.obs["sinc_status"] == "ok").mean() > 0.6


def test_vote_suggests_an_atlas_type_for_a_new_cluster(download_cache, reference, query):
    model = train_fast(reference[reference.obs["cell_type"] != "endothelial"].copy(), "cell_type")
    table = sinc.tl.vote(predict_labels(query, model), "cell_type", suggest=True)
    assert table.at["endothelial", "verdict"] == "new"
    assert "endothelial" in table.at["endothelial", "suggestion"]
    assert table["suggestion"].notna().equals(table["verdict"] == "new")
    query.write_h5ad("query.h5ad")
    assert ad.read_h5ad("query.h5ad").uns["sinc"]["clusters"]["table"]["suggestion"].notna().any()


def test_mouse_genes_select_a_mouse_reference(download_cache, load_dataset):
    cells = load_dataset("tabula_muris_droplet_immune")[::3].copy()
    sinc.tl.annotate(cells, "PBMC", n_replicates=0)
    assert compute_fraction(cells, "B cell", "B cell") > 0.95
    assert compute_fraction(cells, "T cell", "T cell") > 0.95


@pytest.mark.filterwarnings("ignore:The query is far")
def test_islet_cells_are_not_ok_under_the_liver_reference(download_cache, load_dataset):
    query = load_dataset("baron_human")[::4].copy()
    query.obs["cell_type"] = query.obs["label"]
    sinc.tl.annotate(query, "liver", n_replicates=0)
    assert (
        query.obs.loc[query.obs["cell_type"].isin(["alpha", "beta", "delta", "gamma"]), "sinc_status"] == "ok"
    ).mean() < 0.1


@pytest.mark.filterwarnings("ignore:The query is far")
def test_an_embryo_on_a_gene_panel_is_not_ok(download_cache, load_dataset, caplog):
    cells = load_dataset("seqfish_embryo")[::20].copy()
    with pytest.warns(UserWarning, match="fit no tissue of the atlas"):
        model = sinc.tl.annotate(cells, n_replicates=0)
    statuses = cells.obs["sinc_status"].copy()
    assert (statuses == "ok").mean() < 0.05
    assert len(set(caplog.messages)) == len(caplog.messages)
    assert not re.search(r"accuracy \d|drawn cell", caplog.text)

    sinc.pl.report(cells, "report.html")
    html = Path("report.html").read_text("utf-8")
    assert "fit no tissue of the atlas" in html
    assert "accuracy is not measurable on cells drawn" in html
    sinc.tl.concordance(cells, model, n_replicates=2)
    assert cells.obs["sinc_status"].equals(statuses)


def test_a_lazy_object_is_annotated_with_each_message_once(download_cache, query, caplog):
    cells = rename_genes(query[::6], ["1-Mar", *query.var_names[1:]])
    sc.pp.log1p(cells)
    cells.write_zarr("cells.zarr")
    sinc.tl.annotate(lazy := ad.experimental.read_lazy("cells.zarr"), "Pancreas", species="Human", n_replicates=0)
    labels = np.asarray(lazy.obs["sinc_label"])
    assert np.mean(labels[cells.obs["cell_type"] == "beta"] == "type B pancreatic cell") > 0.9
    assert len(set(caplog.messages)) == len(caplog.messages)


def test_training_on_mean_profiles_gives_a_calibrated_model(reference, query):
    means = sc.get.aggregate(reference, "cell_type", "mean")
    model = sinc.tl.train(ad.AnnData(means.layers["mean"], obs=means.obs, var=means.var), "cell_type", n_replicates=0)
    assert "mean profiles" in model.caveats[0]
    obs = predict_labels(query, model).obs
    assert compute_accuracy(query) > 0.88
    assert abs(obs["sinc_confidence"].mean() - compute_accuracy(query)) < 0.08
    assert compute_accuracy(query[obs["sinc_status"] == "ok"]) > 0.95


@pytest.fixture(scope="module")
def marker_annotation():
    """The cells of three donors, labelled from `MARKERS`, and their model."""
    cells = split_by_column(sinc.datasets.pancreas(), "donor", ["human1"])[1]
    return cells, sinc.tl.annotate(cells, markers=MARKERS, n_replicates=0)


def test_markers_label_only_the_types_that_express_them(marker_annotation):
    query, model = marker_annotation
    assert "accuracy not measurable" in repr(model)
    assert compute_accuracy(query[query.obs["cell_type"].isin(MARKERS)]) > 0.93
    assert "hepatocyte" not in query.obs["sinc_label"].tolist()
    assert (query.obs.loc[query.obs["cell_type"] == "activated_stellate", "sinc_status"] == "novel").mean() > 0.8
    assert "sinc_in_training" not in query.obs


@pytest.mark.parametrize("adapt", [False, True])
def test_unassigned_cells_stay_novel_when_a_saved_marker_model_predicts(reference, marker_annotation, adapt):
    marker_annotation[1].save("markers.sinc")
    obs = predict_labels(reference, "markers.sinc", adapt=adapt).obs
    unassigned = obs[(obs["sinc_label"] == "unassigned") & ~obs["sinc_status"].isin(["doublet", "low_counts"])]
    assert (unassigned["sinc_novelty"] < 0.5).sum() > 20  # The novelty alone would not flag these cells.
    assert set(unassigned["sinc_status"]) == {"novel"}
    assert (obs.loc[obs["sinc_label"] == "beta", "sinc_status"] == "ok").mean() > 0.5


def test_the_command_line_reads_markers_from_a_table(query, caplog):
    cells = rename_genes(query[::3], ["1-Mar", *query.var_names[1:]])
    cells.write_h5ad("cells.h5ad")
    Path("markers.csv").write_text(
        "gene,type\n" + "".join(f"{gene},{name}\n" for name in MARKERS for gene in MARKERS[name])
    )
    assert run_command("annotate cells.h5ad --markers markers.csv -o predictions.csv") == 0
    caplog.clear()
    sinc.tl.annotate(cells, markers=MARKERS, n_replicates=0)
    assert len(set(caplog.messages)) == len(caplog.messages)
    assert pd.read_csv("predictions.csv")["sinc_label"].tolist() == cells.obs["sinc_label"].tolist()


def test_invalid_arguments_are_rejected(query):
    with assert_raises_unchanged(query, "Did you mean 'liver'"):
        sinc.tl.annotate(query, "livre")
    with assert_raises_unchanged(query, "no mouse reference of 'placenta'. Pass species=\"human\""):
        sinc.tl.annotate(query, "placenta", species="mouse")
    with assert_raises_unchanged(query, "got 'cochlea'"):
        sinc.tl.annotate(query, "cochlea")
    with assert_raises_unchanged(query, "species must be one of 'human', 'mouse'; got 'rat'"):
        sinc.tl.annotate(query, species="rat")
    with assert_raises_unchanged(query, "None of the markers"):
        sinc.tl.annotate(query, markers={"a": ["nothing"]})
    with assert_raises_unchanged(
        unknown_genes := rename_genes(query, [f"gene{index}" for index in range(query.n_vars)]),
        "neither human nor mouse",
    ):
        sinc.tl.annotate(unknown_genes, "pancreas")


@pytest.mark.parametrize(
    ("names", "match_methods"),
    [
        (["ENSG00000254647", "ENSG00000115263.15", "ENSG00000157005", "ENSG00000169429"], ["vocabulary"] * 4),
        (["3630", "2641", "6750", "3576"], ["vocabulary"] * 4),
        (["GRCh38_INS", "GRCh38_GCG", "GRCh38_SST", "GRCh38_IL8"], ["name", "name", "name", "vocabulary"]),
        (["Ins1", "Gcg", "Sst", "Cxcl15"], ["orthologue"] * 3 + ["unmatched"]),
    ],
)
def test_gene_ids_aliases_and_orthologs_match_through_the_vocabulary(
    small_reference, small_query, names, match_methods
):
    symbols = ["INS", "GCG", "SST", "CXCL8"]
    model = sinc.tl.train(small_reference[:, symbols].copy(), "cell_type", method="plda", shrinkage=0, n_replicates=0)
    # Without one large Entrez ID, the names could be row indices.
    extra_gene = "100507436" if names[0].isdigit() else "other"
    renamed = rename_genes(small_query[:, [*symbols, "TTR"]], [*names, names[0][:7] * ("_" in names[0]) + extra_gene])
    report = predict_labels(renamed, model).uns["sinc"]["prediction"]["genes"]
    assert pd.Series(report["matched_by"], report["names"])[symbols].tolist() == match_methods
    expected = predict_labels(small_query[:, [*symbols, "TTR"]].copy(), model)
    if "unmatched" not in match_methods:
        np.testing.assert_allclose(renamed.obsm["sinc_probabilities"], expected.obsm["sinc_probabilities"], atol=1e-5)


def test_matching_by_id_gives_the_same_labels_as_matching_by_symbol(load_dataset):
    model = sinc.tl.train(load_dataset("baron_human"), "label", key_added=None)
    nuclei = load_dataset("pancreas_nuclei_tosti")
    by_id = predict_labels(rename_genes(nuclei, nuclei.var_names), model)
    assert (by_id.obs["sinc_label"] == predict_labels(nuclei, model).obs["sinc_label"]).mean() >= 0.99

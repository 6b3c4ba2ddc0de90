"""Test the atlas's catalog, and each profile's type against its markers and against the other studies."""

import numpy as np
import pytest
from commands import run_command

import sinc
from sinc._atlas.catalog import find_family
from sinc._atlas.pooling import Atlas
from sinc._atlas.similarity import compute_similarities

EARLIER_TISSUES = {
    "human": "blood,bone marrow,brain,colon,esophagus,heart,ileum,liver,lung,muscle,pancreas,placenta,prostate,retina,"
    "skin,spleen,testis",
    "mouse": "blood,bone marrow,brain,kidney,liver,lung,pancreas,small intestine,spleen",
}
# Each profile of a type whose name contains the key must express one of these genes well above the atlas's median.
CANONICAL_MARKERS = {
    "B cell": "CD79A MS4A1 VPREB3",
    "regulatory T": "FOXP3",
    "invariant T": "SLC4A10",
    "dendritic cell type 1": "CLEC9A XCR1",
    "T cell": "CD3D CD3G TRAC TRBC1 TRDC",
    "CD8-positive": "CD8A CD8B",
    "natural killer": "NKG7 GZMA KLRD1",
    "plasma cell": "JCHAIN MZB1",
    "plasmacytoid": "IRF8 SIGLECH",
    "macrophage": "C1QA CD68 MARCO CHIL3 LYZ LYZ2",
    "monocyte": "LYZ LYZ2 LST1 PLAC8",
    "neutrophil": "S100A8 CSF3R",
    "endothelial": "CLDN5 PECAM1 CDH5 CLEC4G PLVAP CCL21",
    "fibroblast": "DCN COL1A2",
    "smooth muscle": "ACTA2 MYH11",
    "pericyte": "RGS5",
    "erythroid": "HBB ALAS2 CAR2 BPGM",
    "hepatocyte": "APOA1 CPS1",
    "astrocyte": "AQP4 SLC1A3",
    "mast cell": "TPSAB1",
}


@pytest.mark.parametrize("species", ["human", "mouse"])
def test_each_profile_expresses_its_markers_and_resembles_its_type_in_other_studies(download_cache, species):
    atlas = Atlas.load_all(species)
    profiles, means = atlas.profiles, atlas.compute_type_means()
    cell_types = profiles.index.get_level_values("cell_type")
    fold_changes = ((profiles + 0.1) / (means.median() + 0.1)).rename(columns=str.upper)
    for key, genes in CANONICAL_MARKERS.items():
        highest = fold_changes.loc[cell_types.str.contains(key), fold_changes.columns.isin(genes.split())].max(axis=1)
        assert len(highest)
        assert highest.index[highest < 3].tolist() == []

    agreements = []
    for _, table in profiles.groupby(level="table"):
        other_means = Atlas(profiles.drop(table.index)).compute_type_means()
        nearest = compute_similarities(table.to_numpy() / 1e4, other_means).idxmax(axis=1)
        for name, other in zip(table.index.get_level_values("cell_type"), nearest, strict=True):
            if name in other_means.index:
                agreements.append((find_family(name) or name) == (find_family(other) or other))
    assert np.mean(agreements) > 0.9


def test_a_reference_has_terms_and_credits_and_the_listed_types(download_cache):
    profiles = sinc.datasets.reference("ileum")
    assert profiles.obs["cell_type_ontology_term_id"].str.fullmatch(r"CL:\d{7}").all()
    assert profiles.uns["licence"] == "CC BY 4.0 and CC BY-SA 3.0"
    assert profiles.uns["hierarchy"]["conventional dendritic cell type 1"] == "conventional dendritic cell"
    assert profiles.obs.loc[profiles.obs["cell_type"] == "natural killer cell", "table"].nunique() > 8
    listed_types = sinc.datasets.reference(species="human").set_index("tissue").at["small intestine", "cell_types"]
    assert listed_types == sorted(set(profiles.obs["cell_type"]))


def test_the_tissues_are_listed_without_a_download_and_earlier_names_resolve(monkeypatch):
    monkeypatch.setattr(Atlas, "load", None)
    table = sinc.datasets.reference()
    assert len(table) >= 35
    assert len(table.explode("cell_types").drop_duplicates(["species", "cell_types"])) >= 200
    assert set(sinc.datasets.reference(species="Mus musculus")["species"]) == {"mouse"}
    for species, names in EARLIER_TISSUES.items():
        resolved = {sinc._atlas.catalog.resolve_tissue_name(name, species) for name in names.split(",")}
        assert resolved <= set(table.loc[table["species"] == species, "tissue"])


def test_fetch_fills_the_cache_for_use_without_a_network(download_cache, monkeypatch, capsys):
    assert run_command("fetch") == 0
    assert str(sinc._atlas.downloads.get_cache_directory()) in capsys.readouterr().out
    monkeypatch.setattr("sinc._atlas.study_tables.download_file", None)
    assert "regular atrial cardiac myocyte" in sinc.datasets.reference("heart", species="mouse").obs["cell_type"].values


def test_a_failed_download_names_the_file_url_and_cache_directory(tmp_path, monkeypatch):
    def raise_connection_error(*arguments, **options):
        raise ConnectionError

    monkeypatch.setenv("SINC_CACHE", str(tmp_path))
    monkeypatch.setattr("requests.get", raise_connection_error)
    with pytest.raises(OSError, match=rf"\.RData .*https://.* put it in {tmp_path}"):
        sinc.datasets.reference("liver")

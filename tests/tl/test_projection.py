"""Test the placement of query cells in an embedding of the reference."""

from itertools import pairwise
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from commands import run_command
from support import assert_raises_unchanged, predict_labels, rescale_samples, train_fast

import sinc

ISLANDS = {"alpha": 0, "beta": 20, "ductal": 40, "delta": 60}


def add_embedding(cells):
    """Give each type an island, within which y is the first principal component of the type's cells."""
    cells = cells[cells.obs["cell_type"].isin(ISLANDS)].copy()
    logs = np.log1p(1e4 * cells.X.toarray() / np.asarray(cells.X.sum(axis=1)))
    positions = np.zeros((cells.n_obs, 2))
    for name, rows in cells.obs.groupby("cell_type", observed=True).indices.items():
        scores = np.linalg.svd(logs[rows] - logs[rows].mean(axis=0), full_matrices=False)[0][:, 0]
        positions[rows] = np.column_stack([np.full(len(rows), ISLANDS[name]), 3 * scores / scores.std()])
    cells.obsm["X_umap"] = positions
    return cells


@pytest.fixture(scope="module")
def study():
    """One donor's cells with an embedding, split into a reference and a query, and the model of that reference."""
    cells = sinc.datasets.pancreas()
    cells = add_embedding(cells[cells.obs["donor"] == "human1"])
    reference = cells[::2].copy()
    return reference, cells[1::2].copy(), train_fast(reference.copy(), embedding="X_umap")


def test_held_out_cells_land_near_their_own_positions(study):
    query = predict_labels(study[1].copy(), study[2])
    query = query[query.obs["sinc_status"] == "ok"]
    actual, expected = query.obsm["X_sinc_umap"], query.obsm["X_umap"]
    assert np.mean(np.abs(actual[:, 0] - expected[:, 0]) < 1) > 0.97
    assert np.corrcoef(actual[:, 1], expected[:, 1])[0, 1] > 0.85


def test_unsorted_sparse_indices_give_the_same_positions(study):
    reference = study[0].copy()
    for start, end in pairwise(reference.X.indptr):
        for values in (reference.X.data, reference.X.indices):
            values[start:end] = values[start:end][::-1]
    reference.X.has_sorted_indices = False
    models = study[2], train_fast(reference, embedding="X_umap")
    expected, actual = (predict_labels(study[1].copy(), model).obsm["X_sinc_umap"] for model in models)
    assert np.nanmedian(np.abs(actual - expected)[:, 1]) < 0.02


def test_other_donors_land_on_the_island_of_their_label_and_novel_cells_nowhere(study, query):
    sinc.tl.transfer(study[0], query, "cell_type", n_replicates=0)
    positions, is_novel = query.obsm["X_sinc_umap"], (query.obs["sinc_status"] == "novel").to_numpy()
    assert is_novel.sum() > 100
    np.testing.assert_array_equal(np.isnan(positions).any(axis=1), is_novel)
    np.testing.assert_allclose(positions[~is_novel, 0], query.obs["sinc_label"][~is_novel].map(ISLANDS), atol=1e-3)
    assert np.nanstd(positions[query.obs["cell_type"] == "beta", 1]) > 1  # The reference's SD is 3.

    ax = sinc.pl.projection(query)
    assert [len(points.get_offsets()) for points in ax.collections[:2]] == [np.sum(~is_novel), study[0].n_obs]
    assert ax.get_title("left").startswith(f"{is_novel.sum():,} novel")


def test_a_saved_model_gives_a_backed_or_rescaled_query_the_same_positions(study):
    expected = predict_labels(study[1].copy(), study[2]).obsm["X_sinc_umap"]
    study[2].save("model.sinc")
    study[1].write_h5ad("query.h5ad")
    for query in (ad.read_h5ad("query.h5ad", backed="r"), rescale_samples(study[1])):
        # Rounding can swap a cell's last neighbor. The embedding's SD is 3 within a type.
        np.testing.assert_allclose(predict_labels(query, "model.sinc").obsm["X_sinc_umap"], expected, atol=0.02)


def test_a_later_prediction_without_an_embedding_removes_the_projection(study, small_model):
    query = predict_labels(predict_labels(study[1].copy(), study[2]), small_model)
    assert "X_sinc_umap" not in query.obsm
    with pytest.raises(ValueError, match="has no projection"):
        sinc.pl.projection(query)


def test_the_command_line_takes_any_embedding_with_missing_rows(study):
    reference = study[0].copy()
    reference.obsm["layout"] = pd.DataFrame(reference.obsm.pop("X_umap"), reference.obs_names, ["x", "y"])
    reference.obsm["layout"].iloc[::3] = np.nan
    reference.write_h5ad("reference.h5ad")
    study[1].write_h5ad("query.h5ad")
    options = "--label cell_type --method elastic-net --embedding layout -o out.h5ad"
    assert run_command(f"transfer reference.h5ad query.h5ad {options}") == 0
    assert np.isfinite(ad.read_h5ad("out.h5ad").obsm["X_sinc_layout"]).mean() > 0.95


def test_the_report_has_maps_and_reads_markers_from_the_layer_of_the_prediction(study):
    query = study[1].copy()
    query.layers["counts"], query.X, query.obsm["spatial"] = query.X, -query.X, query.obsm["X_umap"]
    sinc.pl.report(predict_labels(query, study[2], layer="counts"), "report.html")
    html = Path("report.html").read_text("utf-8")
    for caption in ("embedding, by label", "embedding, by status", "Tissue map, by label", "markers in each predicted"):
        assert caption in html
    assert html.index("Batch correction") < html.index("<img")


def test_an_invalid_embedding_is_rejected(study):
    reference = study[0].copy()
    reference.obsm["empty"] = np.full((reference.n_obs, 2), np.nan)
    for key, message in {"umap": "Did you mean 'X_umap'", "empty": "must be a dense array of coordinates"}.items():
        with assert_raises_unchanged(reference, message):
            sinc.tl.train(reference, "cell_type", embedding=key)

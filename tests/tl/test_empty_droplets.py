"""Test that the empty droplets of an unfiltered query are set aside, and that no cell of a filtered query is."""

from unittest import mock

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from commands import run_command
from support import predict_labels, replace_matrix, thin_counts

import sinc
from sinc._genes import GeneSet
from sinc._io.counts import CountReader, CountSource
from sinc._pipeline import annotation
from sinc._pipeline.empty_droplets import find_empty_droplets
from sinc._uncertainty.ambient import AmbientProfile

SHALLOW = np.geomspace(5, 100, 3000)
DEEP = np.geomspace(100, 1000, 1500)
ALL_BARCODES = np.r_[np.arange(6000) % 3, SHALLOW]


def sum_genes(adata):
    return np.asarray(adata.X.sum(axis=0), float).ravel()


def draw_droplets(profile, depths):
    """Return a multinomial draw from `profile` for each of `depths`."""
    rows = np.repeat(np.arange(len(depths)), np.asarray(depths, int))
    genes = np.random.default_rng(0).choice(len(profile), len(rows), p=profile / profile.sum())
    return sp.csr_matrix((np.ones(len(rows), np.float32), (rows, genes)), (len(depths), len(profile)))


def add_droplets(cells, depths, profile=None):
    """Return `cells` in their order, spread among droplets of `profile`, which is by default their pooled RNA."""
    matrix = sp.vstack([cells.X, draw_droplets(sum_genes(cells) if profile is None else profile, depths)], "csr")
    order = np.argsort(np.r_[np.linspace(0, 1, cells.n_obs), np.random.default_rng(1).random(len(depths))])
    obs = pd.DataFrame({"is_cell": order < cells.n_obs}, order.astype(str))
    return ad.AnnData(matrix[order], obs=obs, var=cells.var)


def compute_empty_mask(adata):
    source, rows = CountSource(adata), np.arange(adata.n_obs)
    reader = source.read_as_genes(GeneSet.from_columns(source.columns))
    return find_empty_droplets(reader, np.zeros(adata.n_obs, int), rows, reader.read_rows(rows))


def assert_droplets_have_no_effect(actual, expected):
    """Assert that the cells of `actual` have the results of `expected`, and that its droplets are `low_counts`."""
    is_cell = actual.obs["is_cell"].to_numpy()
    for column in ("sinc_label", "sinc_status"):
        assert np.mean(actual.obs[column].to_numpy(str)[is_cell] == expected.obs[column].to_numpy(str)) > 0.97
    assert np.mean(actual.obs["sinc_status"][~is_cell] == "low_counts") > 0.998


@pytest.fixture
def cells(query):
    return query[:: query.n_obs // 250].copy()


@pytest.fixture
def shifted_cells(cells):
    """The cells as if from another platform, on which each gene keeps its own fraction of the reads."""
    rng, matrix = np.random.default_rng(2), sp.csr_matrix(cells.X, copy=True)
    keep_rates = np.minimum(rng.lognormal(-0.7, 1, cells.n_vars), 1)
    matrix.data = rng.binomial(matrix.data.astype(int), keep_rates[matrix.indices]).astype(np.float32)
    return replace_matrix(cells, matrix)


@pytest.fixture(scope="module")
def blood(load_dataset):
    return load_dataset("kang_ifnb")[::12].copy()


def test_divergence_is_unbiased_at_any_depth():
    ambient = np.full(100, 0.01)
    cell = ambient * np.tile([0.5, 1.5], 50)
    profile = AmbientProfile.from_counts(draw_droplets(ambient, [50_000]))
    for depth in (30, 300):
        empty = profile.compute_divergences(draw_droplets(ambient, [depth] * 2000))
        assert empty.estimates.mean() == pytest.approx(0, abs=0.03)
        assert empty.estimates.std() == pytest.approx(empty.errors[0], rel=0.1)
        estimates = profile.compute_divergences(draw_droplets(cell, [depth] * 2000)).estimates
        assert estimates.mean() == pytest.approx(100 * 0.005**2 / 0.011, abs=0.03)


@pytest.mark.parametrize(
    "depths",
    [SHALLOW, DEEP, DEEP[::10], np.full(500, 1000), ALL_BARCODES, np.zeros(6000)],
    ids=["shallow", "deep", "few", "one depth", "all barcodes", "zeros"],
)
def test_cells_get_the_results_that_they_get_alone(shifted_cells, model, depths):
    actual = predict_labels(add_droplets(shifted_cells, depths), model)
    assert_droplets_have_no_effect(actual, predict_labels(shifted_cells, model))


def test_ambient_profile_need_not_be_the_mean_of_the_cells(cells):
    profile = sum_genes(cells) * np.random.default_rng(3).lognormal(0, 0.5, cells.n_vars)
    profile[0] = profile.sum() / 5
    unfiltered = add_droplets(cells, DEEP, profile)
    assert np.mean(compute_empty_mask(unfiltered) != unfiltered.obs["is_cell"]) > 0.998


def test_unfiltered_sample_of_one_type(query):
    unfiltered = add_droplets(query[query.obs["cell_type"] == "beta"].copy(), DEEP)
    assert np.mean(compute_empty_mask(unfiltered) != unfiltered.obs["is_cell"]) > 0.995


def test_each_batch_has_its_own_ambient_profile(cells, shifted_cells, model):
    unfiltered = ad.concat(
        [add_droplets(batch, DEEP) for batch in (cells, shifted_cells)], label="run", index_unique="-"
    )
    filtered = unfiltered[unfiltered.obs["is_cell"]].copy()
    assert_droplets_have_no_effect(*(predict_labels(adata, model, batch_key="run") for adata in (unfiltered, filtered)))


def test_backed_and_logged_input(shifted_cells, model, tmp_path):
    unfiltered = add_droplets(shifted_cells, SHALLOW)
    unfiltered.write_h5ad(tmp_path / "raw.h5ad")
    expected = predict_labels(shifted_cells, model)
    assert_droplets_have_no_effect(predict_labels(ad.read_h5ad(tmp_path / "raw.h5ad", backed="r"), model), expected)
    normalized = sp.diags(1e4 / np.asarray(unfiltered.X.sum(axis=1)).ravel()) @ unfiltered.X
    assert_droplets_have_no_effect(predict_labels(replace_matrix(unfiltered, normalized.log1p()), model), expected)


def test_command_line(shifted_cells, model, tmp_path):
    add_droplets(shifted_cells, DEEP).write_h5ad(tmp_path / "raw.h5ad")
    model.save(tmp_path / "model.sinc")
    assert run_command(f"predict {tmp_path}/raw.h5ad --model {tmp_path}/model.sinc -o {tmp_path}/labelled.h5ad") == 0
    assert_droplets_have_no_effect(ad.read_h5ad(tmp_path / "labelled.h5ad"), predict_labels(shifted_cells, model))


def test_transfer_trains_for_the_cells(small_reference, shifted_cells):
    queries = add_droplets(shifted_cells, DEEP), shifted_cells
    for query in queries:
        sinc.tl.transfer(small_reference, query, "cell_type", n_steps=20, n_replicates=0)
    assert_droplets_have_no_effect(*queries)


def test_annotate_selects_the_tissue_from_the_cells(blood, download_cache, caplog):
    stop = mock.patch.object(annotation, "train_for_query", side_effect=InterruptedError)
    with stop, pytest.raises(InterruptedError):
        sinc.tl.annotate(add_droplets(blood[::6].copy(), np.geomspace(500, 1000, 2500)))
    assert "using the human atlas for blood," in caplog.text


def test_explain_averages_over_the_cells(small_query, small_model):
    actual = sinc.tl.explain(add_droplets(small_query, DEEP[::5]), small_model, n_genes=3)
    pd.testing.assert_frame_equal(actual, sinc.tl.explain(small_query, small_model, n_genes=3), atol=1e-3)


def test_filtered_query_is_read_once(query, model):
    with mock.patch.object(CountReader, "map_blocks", autospec=True, side_effect=CountReader.map_blocks) as map_blocks:
        predict_labels(query, model)
    assert map_blocks.call_count == 1


@pytest.mark.parametrize("keep_fraction", [1, 0.1, 0.02])
def test_no_cell_of_a_thinned_or_sorted_query_is_set_aside(blood, keep_fraction):
    thinned, is_sorted = thin_counts(blood, keep_fraction), blood.obs["label"] == "CD4 Naive T"
    for filtered in (thinned, thinned[is_sorted].copy(), ad.concat([thinned[is_sorted], blood[~is_sorted]])):
        assert not compute_empty_mask(filtered).any()


def test_uniform_shallow_type_is_not_ambient_rna(query):
    is_acinar = query.obs["cell_type"] == "acinar"
    filtered = add_droplets(query[~is_acinar].copy(), DEEP, sum_genes(query[is_acinar]))
    assert not compute_empty_mask(filtered).any()


def test_uniform_shallow_type_is_kept_among_all_barcodes(query):
    is_acinar = query.obs["cell_type"] == "acinar"
    cells = add_droplets(query[~is_acinar].copy(), np.full(1000, 500), sum_genes(query[is_acinar]))
    unfiltered = add_droplets(cells, ALL_BARCODES)
    assert np.mean(compute_empty_mask(unfiltered) != unfiltered.obs["is_cell"]) > 0.999


@pytest.mark.parametrize("name", ["starmap_mpfc", "moffitt_scrna_panel", "tcga_brca_er_tpm", "cervical"])
def test_no_sample_of_a_panel_or_a_cohort_is_set_aside(load_dataset, name):
    assert not compute_empty_mask(load_dataset(name)).any()

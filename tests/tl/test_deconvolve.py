"""Test deconvolution, and the statuses that prediction gives to spots."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from commands import run_command
from sklearn.metrics import roc_auc_score
from support import assert_raises_unchanged, predict_labels, rename_genes, replace_matrix, rescale_samples

import sinc

TYPES = ["alpha", "beta", "delta", "acinar", "ductal", "endothelial"]
PARENTS = {"alpha": "endocrine", "beta": "endocrine", "delta": "endocrine", "acinar": "exocrine", "ductal": "exocrine"}


@pytest.fixture
def spots(query):
    """300 sums of eight cells of other donors, with their true fractions in `obsm["truth"]`."""
    rng, rows = np.random.default_rng(0), query.obs.groupby("cell_type", observed=True).indices
    sizes = rng.multinomial(8, rng.dirichlet(np.full(len(TYPES), 0.3), 300))
    members = [
        np.concatenate([rng.choice(rows[name], size) for name, size in zip(TYPES, row, strict=True)]) for row in sizes
    ]
    adata = ad.AnnData(sp.csr_matrix(query.X.toarray()[members].sum(axis=1)), var=query.var)
    adata.obsm["truth"] = pd.DataFrame(sizes / 8, adata.obs_names, TYPES)
    adata.obsm["spatial"] = rng.random((300, 2))
    return adata


def estimate_fractions(adata, *arguments, **options):
    sinc.tl.deconvolve(adata, *arguments, **options)
    return adata.obsm["sinc_fractions"]


def compute_error(spots):
    """Return the mean fraction of a spot's cells that are assigned to a wrong type."""
    return 1 - np.minimum(spots.obsm["sinc_fractions"][TYPES], spots.obsm["truth"]).sum(axis=1).mean()


def test_fractions_are_accurate_and_their_intervals_cover_the_truth(reference, spots):
    fractions = estimate_fractions(spots, reference, "cell_type")
    np.testing.assert_allclose(fractions.sum(axis=1), 1, atol=1e-5)
    assert compute_error(spots) < 0.25
    low, high, truth = (spots.obsm[key][TYPES] for key in ("sinc_fractions_low", "sinc_fractions_high", "truth"))
    assert 0.8 < ((low <= truth) & (truth <= high)).to_numpy().mean() < 0.97
    assert "sinc_group_fractions" not in spots.obsm


def test_bulk_tpm_matches_flow_cytometry(load_dataset, shared_directory):
    cells, samples = load_dataset("pbmc3k"), load_dataset("monaco_pbmc_flow")
    flow = ad.read_h5ad(shared_directory / "data/monaco_pbmc_flow.h5ad").obsm["proportions"]
    fractions = estimate_fractions(samples, cells, "label")
    assert fractions["B"].corr(flow["B.Cells"]) > 0.8
    assert fractions.filter(like="Mono").sum(axis=1).corr(flow["Monocytes"]) > 0.7


def test_a_model_its_file_and_mean_profiles_agree_with_the_cells(reference, model, spots):
    expected = estimate_fractions(spots, reference, "cell_type")
    model.save("model.sinc")
    for source in (model, "model.sinc", Path("model.sinc")):
        pd.testing.assert_frame_equal(estimate_fractions(spots, source), expected, atol=0.01)
    means = sc.get.aggregate(reference, "cell_type", "mean")
    profiles = ad.AnnData(means.layers["mean"], obs=means.obs, var=means.var)
    assert (estimate_fractions(spots, profiles, "cell_type") - expected).abs().to_numpy().mean() < 0.02
    assert spots.uns["sinc"]["deconvolution"]["unit"] == "cells"


def test_a_tissue_of_the_atlas_gives_fractions_of_rna_at_every_level(download_cache, spots, caplog):
    fractions = estimate_fractions(spots, "Pancreas")
    assert "fractions of RNA" in caplog.text
    assert fractions["type B pancreatic cell"].corr(spots.obsm["truth"]["beta"]) > 0.8
    assert spots.obsm["sinc_group_fractions"]["leukocyte"].mean() < 0.05


def test_rna_fractions_are_larger_for_types_with_more_rna(reference, spots):
    ratios = estimate_fractions(spots, reference, "cell_type", unit="rna") / estimate_fractions(
        spots, reference, "cell_type"
    )
    totals = pd.Series(np.ravel(reference.X.sum(axis=1))).groupby(reference.obs["cell_type"].to_numpy()).mean()[TYPES]
    assert (ratios[totals.idxmax()] > ratios[totals.idxmin()]).all()


def test_a_branch_sums_its_types_and_is_more_certain_than_they_are(reference, spots):
    fractions = estimate_fractions(spots, reference, "cell_type", hierarchy=PARENTS)
    endocrine = ["alpha", "beta", "delta"]
    np.testing.assert_allclose(
        spots.obsm["sinc_group_fractions"]["endocrine"], fractions[endocrine].sum(axis=1), atol=1e-5
    )
    widths, group_widths = (
        spots.obsm[f"sinc_{x}_high"] - spots.obsm[f"sinc_{x}_low"] for x in ("fractions", "group_fractions")
    )
    assert group_widths["endocrine"].mean() < widths[endocrine].sum(axis=1).mean()
    sinc.tl.deconvolve(spots, reference, "cell_type")
    assert "sinc_group_fractions_low" not in spots.obsm


@pytest.mark.parametrize("missing", ["alpha", "acinar"])
def test_the_fit_is_low_where_the_reference_lacks_the_main_type(reference, spots, missing):
    sinc.tl.deconvolve(spots, reference[reference.obs["cell_type"] != missing], "cell_type")
    assert roc_auc_score(spots.obsm["truth"][missing] > 0.5, -spots.obs["sinc_fit"]) > 0.85


def test_fractions_do_not_depend_on_a_samples_scale(model, spots):
    for adata in (spots, replace_matrix(spots, spots.X.multiply(np.linspace(0.5, 2, spots.n_vars)).tocsr())):
        pd.testing.assert_frame_equal(
            estimate_fractions(rescale_samples(adata), model), estimate_fractions(adata, model), atol=0.01
        )


def test_backed_lazy_and_accelerated_results_are_the_same(model, spots, enable_accelerator):
    spots.X = sp.csr_matrix(spots.X.multiply(np.arange(300)[:, None] > 0))
    spots.write_h5ad("spots.h5ad")
    spots.write_zarr("spots.zarr")
    expected = estimate_fractions(spots, model)
    assert expected.isna().all(axis=1).tolist() == [True] + [False] * 299
    for adata in (ad.read_h5ad("spots.h5ad", backed="r"), ad.experimental.read_lazy("spots.zarr"), spots[:].copy()):
        pd.testing.assert_frame_equal(estimate_fractions(adata, model), expected, atol=1e-4, check_names=False)
        assert len(sinc.pl.fraction_map(adata, "beta")) == 1
    spy = enable_accelerator()
    pd.testing.assert_frame_equal(estimate_fractions(spots, model), expected, atol=1e-4)
    assert spy.map_row_tiles.called


def test_one_sample_can_be_deconvolved(model, spots):
    pooled = ad.AnnData(np.asarray(spots.X.sum(axis=0)), var=spots.var)
    assert (estimate_fractions(pooled, model).iloc[0][TYPES] - spots.obsm["truth"].mean()).abs().max() < 0.12


def test_predict_names_deconvolve_for_spots_and_does_not_count_them_as_cells(model, spots):
    with pytest.warns(UserWarning, match="sinc.tl.deconvolve") as warnings:
        obs = predict_labels(spots, model).obs
    assert len(warnings) == 1
    purity = spots.obsm["truth"].max(axis=1)
    assert (obs["sinc_status"][purity <= 0.6] == "ok").mean() < 0.1
    assert (obs["sinc_status"][purity == 1] == "ok").mean() > 0.5
    with pytest.raises(ValueError, match="no dominant cell type"):
        sinc.tl.proportions(spots, "sinc_label")


def test_plots_show_the_fractions(reference, spots):
    fractions = estimate_fractions(spots, reference, "cell_type", hierarchy=PARENTS)
    spots.obs["region"] = ["a", "b"] * 150
    ax = sinc.pl.fractions(spots, "region")
    widths = {bars.get_label(): bars[0].get_width() for bars in ax.containers}
    assert widths == pytest.approx(fractions[::2].mean().to_dict(), abs=1e-5)
    panels = sinc.pl.fraction_map(spots, ["beta", "endocrine"])
    np.testing.assert_allclose(panels[0].collections[0].get_array(), fractions["beta"])
    sinc.pl.report(spots, "report.html")
    assert f"{fractions['beta'].mean():.1%}" in Path("report.html").read_text("utf-8")
    with pytest.raises(ValueError, match="Pass a group_key"):
        sinc.pl.fractions(spots)
    with pytest.raises(ValueError, match="Did you mean 'beta'"):
        sinc.pl.fraction_map(spots, "betta")


def test_the_command_line_gives_the_librarys_fractions(reference, model, spots):
    reference.obs["cell_type"] = reference.obs["cell_type"].cat.rename_categories({"mast": "mast/basophil"})
    reference.write_h5ad("cells.h5ad")
    spots.write_h5ad("spots.h5ad")
    model.save("model.sinc")
    expected = estimate_fractions(spots, reference, "cell_type")
    assert run_command("deconvolve spots.h5ad --model model.sinc -o fractions.csv") == 0
    np.testing.assert_allclose(pd.read_csv("fractions.csv")["sinc_fractions_beta"], expected["beta"], atol=0.01)
    assert run_command("deconvolve spots.h5ad --reference cells.h5ad --label cell_type -o out.h5ad") == 0
    pd.testing.assert_frame_equal(
        ad.read_h5ad("out.h5ad").obsm["sinc_fractions"], expected.rename(columns={"mast/basophil": "mast|basophil"})
    )
    assert "exactly one of" in run_command("deconvolve spots.h5ad -o fractions.csv")


def test_invalid_arguments_are_rejected(reference, model, spots):
    cases = {
        "Name the reference's column": ((reference,), {}),
        "has its own labels": ((model, "cell_type"), {}),
        "unit must be one of": ((model,), {"unit": "reads"}),
        "Did you mean 'liver'": (("livre",), {}),
    }
    for message, (arguments, options) in cases.items():
        with assert_raises_unchanged(spots, message):
            sinc.tl.deconvolve(spots, *arguments, **options)
    with assert_raises_unchanged(
        other := rename_genes(spots, [f"g{i}" for i in range(spots.n_vars)]), "shares 0 genes"
    ):
        sinc.tl.deconvolve(other, model)
    with assert_raises_unchanged(empty := replace_matrix(spots, spots.X * 0), "has no counts"):
        sinc.tl.deconvolve(empty, model)

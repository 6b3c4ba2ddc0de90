import anndata as ad
import numpy as np
import pytest
from scipy import stats
from support import replace_matrix

import sinc


def test_the_poisson_variance_is_exact():
    means = np.array([0.01, 0.3, 1.7, 8, 120, 5000])
    adata = ad.AnnData(np.tile(means, (3, 1)) * (1 + 1e-3 * np.pi * np.arange(6) ** 2 / 1000))
    sinc.pp.technical_variance(adata, method="poisson", values="linear")
    counts = np.arange(6000)[:, None]
    probabilities = stats.poisson.pmf(counts, means)
    expected = (probabilities * np.log1p(counts) ** 2).sum(axis=0) - (probabilities * np.log1p(counts)).sum(axis=0) ** 2
    np.testing.assert_allclose(adata.var["sinc_technical_variance"], expected, rtol=0.005)


@pytest.mark.parametrize("method", ["poisson", "trend"])
def test_the_estimate_matches_true_technical_replicates(load_dataset, method):
    lanes = load_dataset("marioni")
    for tissue in ("Kidney", "Liver"):
        replicates = lanes[lanes.obs["label"] == tissue].copy()
        sinc.pp.technical_variance(replicates, method=method)
        totals = replicates.X.sum(axis=1, keepdims=True)
        observed = np.log1p(replicates.X / totals * totals.mean()).var(axis=0, ddof=1)
        assert 0.7 < np.median(replicates.var["sinc_technical_variance"][observed > 0] / observed[observed > 0]) < 1.4


def test_the_filter_reproduces_the_papers_baron1_gene_count(load_dataset):
    cells = load_dataset("baron_human")
    cells = cells[cells.obs["donor"] == "human1"]
    cells = cells[cells.obs.groupby("label", observed=True)["label"].transform("size") >= 20].copy()
    sinc.pp.filter_genes(cells)
    assert (cells.n_obs, cells.var["sinc_passes_filter"].sum()) == (1895, 3070)


def test_the_zero_and_log_mean_filters_are_applied():
    adata = ad.AnnData(np.array([[1, 0, 0, 200]] * 4 + [[1, 1, 0, 200]]))
    sinc.pp.filter_genes(adata)
    assert adata.var["sinc_passes_filter"].tolist() == [True, False, False, True]
    sinc.pp.filter_genes(adata, min_log_mean=5)
    assert adata.var["sinc_passes_filter"].tolist() == [False, False, False, True]


def test_the_f_test_equals_scipys(small_reference, convert_container):
    adata = replace_matrix(small_reference, convert_container(small_reference.X))
    sinc.pp.select_genes(adata, "cell_type", method="f-test", n_genes=100)
    is_selected = adata.var["sinc_selected"].to_numpy()
    logs = np.log1p(small_reference.X.toarray()[:, is_selected].astype(float))
    expected = stats.f_oneway(
        *(logs[small_reference.obs["cell_type"] == name] for name in small_reference.obs["cell_type"].unique())
    )
    np.testing.assert_allclose(adata.var["sinc_score"][is_selected], expected.statistic, rtol=1e-4)
    assert is_selected.sum() == 100
    assert adata.var["sinc_score"][~is_selected].max() <= expected.statistic.min()


def test_rare_classes_get_their_markers(reference):
    sinc.pp.select_genes(reference, "cell_type", n_genes=30)
    assert reference.var.loc[["GHRL", "TPSAB1", "INS"], "sinc_selected"].all()


def test_the_wald_test_matches_r(cervical, load_r_output):
    train, expected = cervical[0], load_r_output("deseq2_wald_train")["stat"].abs()
    sinc.pp.select_genes(train, "label", method="wald", n_genes=100)
    actual = np.sqrt(train.var["sinc_score"])
    assert actual.isna().tolist() == expected.isna().tolist()
    assert np.isclose(actual, expected, rtol=0.01, atol=0.01)[expected.notna()].mean() > 0.97
    assert train.var.loc[expected.nlargest(100).index, "sinc_selected"].sum() >= 99


@pytest.mark.parametrize(("label_key", "name"), [(None, "blind"), ("label", "design")])
def test_dispersions_match_r(cervical, load_r_output, label_key, name):
    train, expected = cervical[0], load_r_output(f"deseq2_dispersions_{name}")
    sinc.pp.dispersions(train, label_key)
    np.testing.assert_allclose(train.var["sinc_trend_dispersion"], expected["dispFit"], rtol=0.01)
    assert np.isclose(train.var["sinc_dispersion"], expected["dispersion"], rtol=0.01, equal_nan=True).mean() > 0.97

import anndata as ad
import numpy as np
import pytest
from support import assert_raises_unchanged, replace_matrix, to_dense

import sinc

SIZE_FACTORS = ["total", "upper-quartile", "deseq", "poscounts", "tmm", "scran"]
TRANSFORMS = ["log", "vst", "rlog", "voom", "quantile", "power"]


def compute_size_factors(adata, method, reference=None):
    sinc.pp.size_factors(adata, method=method, reference=reference)
    return adata.obs["sinc_size_factor"]


def compute_transform(adata, method, reference=None, **options):
    sinc.pp.transform(adata, method=method, reference=reference, **options)
    return to_dense(adata.layers[f"sinc_{method}"])


def test_deseq_size_factors_match_r(cervical, load_r_output):
    (train, test), expected = cervical, load_r_output("deseq2_size_factors")
    for adata in (train, test):
        np.testing.assert_allclose(
            compute_size_factors(adata, "deseq", train), expected.loc[adata.obs_names, "size_factor"], rtol=1e-7
        )
    np.testing.assert_allclose(
        compute_size_factors(train, "poscounts"), expected.loc[train.obs_names, "poscounts"], rtol=1e-7
    )


@pytest.mark.parametrize(("method", "column"), [("tmm", "tmm"), ("upper-quartile", "upperquartile_p75")])
def test_edger_size_factors_match_r(cervical, load_r_output, method, column):
    (train, test), table = cervical, load_r_output("edger_norm_factors")
    expected = (table[column] * table["lib_size"]).dropna()
    expected /= np.exp(np.log(expected[expected.index.isin(train.obs_names)]).mean())
    for adata in (train, test):
        shared_names = adata.obs_names.intersection(expected.index)
        np.testing.assert_allclose(
            compute_size_factors(adata, method, train)[shared_names], expected[shared_names], rtol=1e-7
        )


def test_a_sample_whose_upper_quartile_is_zero_gets_a_finite_factor(cervical):
    train = cervical[0]
    assert compute_size_factors(train, "upper-quartile")["N7"] == pytest.approx(
        compute_size_factors(train, "total")["N7"], rel=0.5
    )


def test_scran_size_factors_match_r(load_r_output):
    cells = ad.AnnData(load_r_output("sc_sim_counts"))
    np.testing.assert_allclose(
        compute_size_factors(cells, "scran"), load_r_output("scran_size_factors")["pooled"], rtol=1e-5
    )


def test_scran_generalizes_to_new_cells(load_r_output):
    cells, true_factors = (
        ad.AnnData(load_r_output("sc_sim_counts")),
        load_r_output("scran_size_factors")["true_size_factor"],
    )
    assert (
        np.corrcoef(compute_size_factors(cells[1::2].copy(), "scran", cells[::2].copy()), true_factors[1::2])[0, 1]
        > 0.95
    )


@pytest.mark.parametrize(
    ("method", "name", "tolerance"),
    [
        ("vst", "deseq2_vst", 1e-3),
        ("voom", "voom_logcpm", 1e-5),
        ("quantile", "quantile", 1e-5),
    ],
)
def test_transforms_match_r(cervical, load_r_output, method, name, tolerance):
    train, test = cervical
    for adata, part in ((train, "train"), (test, "test")):
        np.testing.assert_allclose(
            compute_transform(adata, method, train), load_r_output(f"{name}_{part}"), rtol=tolerance, atol=tolerance
        )


def test_rlog_matches_r_where_r_has_converged(cervical, load_r_output):
    # DESeq2 stops early on weakly expressed genes, and turns one test count of 576 into 100 on the log2 scale.
    train, test = cervical
    for adata, part in ((train, "train"), (test, "test")):
        actual, expected = compute_transform(adata, "rlog", train), load_r_output(f"deseq2_rlog_{part}").to_numpy()
        assert np.isclose(actual, expected, rtol=0.01, atol=0.01)[:, train.X.mean(axis=0) >= 10].mean() > 0.95
        assert np.median(np.abs(actual - expected)) < 0.003
        assert np.quantile(np.abs(actual - expected), 0.9) < 0.04
        assert actual.max() < 20


def test_voom_weights_match_r(cervical, load_r_output):
    compute_transform(cervical[0], "voom", label_key="label")
    np.testing.assert_allclose(cervical[0].layers["sinc_voom_weights"], load_r_output("voom_weights_train"), rtol=1e-4)


def test_the_power_matches_r(cervical):
    np.testing.assert_allclose(compute_transform(cervical[0], "power"), cervical[0].X ** 0.37367347, rtol=1e-5)


def test_rpkm_and_tpm_match_known_values():
    adata = ad.AnnData(np.array([[10, 30, 0], [1, 1, 2]]), var={"length": [1000, 2000, 500]})
    np.testing.assert_allclose(compute_transform(adata, "rpkm")[0], [250_000, 375_000, 0])
    np.testing.assert_allclose(compute_transform(adata, "tpm")[0], [400_000, 600_000, 0])
    with assert_raises_unchanged(adata, "gene lengths"):
        compute_transform(adata, "tpm", length_key="width")


@pytest.mark.parametrize("method", SIZE_FACTORS)
def test_a_new_samples_factor_depends_only_on_its_depth(method):
    samples = sinc.datasets.simulate()
    train, new = samples[:50].copy(), samples[50:].copy()
    single_sample = replace_matrix(new[:1], new.X[:1] * 3)[:, ::-1].copy()
    assert compute_size_factors(single_sample, method, train).item() == pytest.approx(
        3 * compute_size_factors(new, method, train).iloc[0], rel=0.01
    )
    assert np.corrcoef(new.obs["sinc_size_factor"], new.obs["size"])[0, 1] > 0.97


@pytest.mark.parametrize("method", TRANSFORMS)
def test_transforms_of_zero_heavy_data_are_finite_and_independent(small_reference, small_query, method):
    all_samples = compute_transform(small_query, method, small_reference)
    assert np.isfinite(all_samples).all()
    np.testing.assert_allclose(
        compute_transform(small_query[7].copy(), method, small_reference), all_samples[[7]], atol=1e-4
    )


def test_the_error_for_too_many_zeros_recommends_other_methods(small_reference):
    sparse = small_reference[:, np.asarray((small_reference.X > 0).mean(axis=0)).ravel() < 0.2].copy()
    with assert_raises_unchanged(sparse, 'too many zeros.*"poscounts"'):
        compute_size_factors(sparse, "upper-quartile")
    for method in ("total", "deseq", "poscounts", "tmm", "scran"):
        assert (compute_size_factors(sparse, method) > 0).all()

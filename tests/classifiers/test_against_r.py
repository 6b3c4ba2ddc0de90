import numpy as np
import pytest
import scipy.sparse as sp

from sinc import classifiers

NORMALIZATIONS = {"mle": "total", "deseq": "deseq", "quantile": "upper-quartile"}
ALL_GENES = {"max_zeros": 1, "n_genes": None}


def compute_logits(classifier, test):
    counts = classifier.select_input_genes(sp.csr_array(test.X, dtype=np.float32))
    return classifier.compute_scores(counts, np.ones(test.n_vars, bool)).logits


def assert_scores_match(classifier, test, expected):
    """Compare with R's scores. With shrinkage only their differences match, since dropped genes add a constant."""
    assert list(classifier.predict(test.X)) == expected["predicted"].tolist()
    actual_scores, expected_scores = compute_logits(classifier, test), expected[["score_N", "score_T"]].to_numpy()
    if classifier.shrinkage == 0:
        np.testing.assert_allclose(actual_scores, expected_scores, rtol=1e-5)
    np.testing.assert_allclose(np.diff(actual_scores), np.diff(expected_scores), rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("r_type", NORMALIZATIONS)
@pytest.mark.parametrize(("transform", "rho"), [(False, 0), (False, 10), (False, 50), (True, 0), (True, 1), (True, 3)])
def test_plda_scores_match_r(cervical, load_r_output, r_type, transform, rho):
    train, test = cervical
    fitted = classifiers.PLDAClassifier(
        shrinkage=rho, power=None if transform else 1, normalization=NORMALIZATIONS[r_type], **ALL_GENES
    )
    fitted.fit(train.X, train.obs["label"])
    expected = load_r_output("plda_scores", None).query("type == @r_type and transform == @transform and rho == @rho")
    assert_scores_match(fitted, test, expected)


@pytest.mark.parametrize("r_type", NORMALIZATIONS)
@pytest.mark.parametrize(
    ("variant", "options"), [("fixed_0.5", {"dispersion": 0.5}), ("cran_estimated_target", {"target": 33.0322759475})]
)
def test_nblda_scores_match_r(cervical, load_r_output, r_type, variant, options):
    train, test = cervical
    fitted = classifiers.NBLDAClassifier(shrinkage=0, normalization=NORMALIZATIONS[r_type], **options, **ALL_GENES)
    fitted.fit(train.X, train.obs["label"])
    assert_scores_match(
        fitted, test, load_r_output("nblda_scores", None).query("type == @r_type and variant == @variant")
    )


@pytest.mark.parametrize("k", [1, 3, 5, 7, 9])
def test_top_scoring_pairs_match_r(cervical, load_r_output, k):
    train, test = cervical
    fitted = classifiers.KTSPClassifier(k=k, **ALL_GENES).fit(train.X, train.obs["label"])
    expected = load_r_output("ktsp_pairs").head(k)
    pair_names = train.var_names.to_numpy()[fitted.pairs_["genes"][0]]
    assert pair_names.tolist() == expected[["gene1", "gene2"]].to_numpy().tolist()
    np.testing.assert_allclose(fitted.pairs_["scores"][0], expected["score"], rtol=1e-9)
    assert list(fitted.predict(test.X)) == load_r_output("ktsp_predictions").loc[k, "predicted"].tolist()

"""Test the estimation of loadings on mixtures whose answer is known."""

import numpy as np

from sinc._adaptation.profiles import Profiles
from sinc._counts.sparse import to_sparse
from sinc._mixtures.deconvolver import Deconvolver
from sinc._mixtures.likelihood import update_loadings
from sinc._mixtures.signature import fit_pooled_loadings

PROFILES = np.random.default_rng(0).dirichlet(np.full(900, 0.3), 4).astype(np.float32) + 1e-6
LOADINGS = np.random.default_rng(1).dirichlet(np.full(4, 0.7), 200).astype(np.float32)


def test_exact_mixtures_give_their_loadings_and_an_excluded_class_stays_zero():
    fractions, reads = LOADINGS @ PROFILES, np.full((200, 1), 1e4, np.float32)
    np.testing.assert_allclose(update_loadings(fractions, reads, PROFILES, np.ones(4), 300), LOADINGS, atol=2e-3)
    assert not update_loadings(fractions, reads, PROFILES, np.array([1, 1, 0, 1]))[:, 2].any()


def test_pooled_loadings_are_found_despite_gene_gains():
    expected = np.array([0.55, 0.3, 0.1, 0.05])
    mean = expected @ PROFILES * np.random.default_rng(2).lognormal(0, 0.7, 900)
    actual = fit_pooled_loadings(mean, PROFILES, 1e-6)
    np.testing.assert_allclose(actual / actual.sum(), expected, atol=0.04)


def test_rna_contents_convert_loadings_to_cells_and_nodes_sum_their_classes():
    counts = to_sparse(np.random.default_rng(3).poisson(2e4 * LOADINGS @ PROFILES))
    contents, membership = np.array([1, 1, 2, 4], np.float32), np.vstack([np.eye(4), [1, 1, 0, 0]])
    results = Deconvolver.fit(Profiles(PROFILES, np.ones(4), np.full(4, 1e6)), counts, contents, membership)(counts)
    cells = LOADINGS / contents
    expected = cells / cells.sum(axis=1, keepdims=True) @ membership.T
    assert np.abs(results["fractions"] - expected).mean() < 0.03
    assert np.mean((results["low"] <= expected) & (expected <= results["high"])) > 0.85

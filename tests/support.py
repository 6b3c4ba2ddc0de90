"""Helpers for the tests."""

import contextlib
import copy

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import sinc

FAST_OPTIONS = {
    "sinc": {"n_steps": 100},
    "sinc-paper": {"n_epochs": 15, "n_genes": 200},
    "knn": {"n_genes": 100},
    "svm": {"n_genes": 100},
    "bagsvm": {"n_genes": 100, "n_estimators": 10},
    "cart": {"n_genes": 100},
    "rf": {"n_genes": 100, "n_estimators": 20},
    "plda": {},
    "nblda": {"n_genes": 100},
    "tsp": {"n_genes": 100},
    "ktsp": {"n_genes": 100},
    "elastic-net": {"n_genes": 100, "penalty": 0.05},
}
"""Options that make each method fast."""
with_two_methods = pytest.mark.parametrize("any_model", ["sinc", "plda"], indirect=True)
"""Limits a test of how input is read to a method that selects genes, and one that normalizes over all of them."""


def train_fast(adata, label_key="cell_type", method="sinc", **options):
    return sinc.tl.train(adata, label_key, method=method, **{"n_replicates": 0} | FAST_OPTIONS[method] | options)


def predict_labels(adata, model, **options):
    sinc.tl.predict(adata, model, **{"n_replicates": 0} | options)
    return adata


def compute_accuracy(adata, label_key="cell_type"):
    return np.mean(np.asarray(adata.obs["sinc_label"], str) == np.asarray(adata.obs[label_key], str))


def assert_same_predictions(actual, expected, scores=("confidence",)):
    assert list(np.asarray(actual.obs["sinc_label"], str)) == list(np.asarray(expected.obs["sinc_label"], str))
    np.testing.assert_allclose(actual.obsm["sinc_probabilities"], expected.obsm["sinc_probabilities"], atol=1e-4)
    for score in scores:
        np.testing.assert_allclose(actual.obs[f"sinc_{score}"], expected.obs[f"sinc_{score}"], atol=1e-4)


def replace_matrix(adata, matrix):
    return ad.AnnData(matrix, obs=adata.obs.copy(), var=adata.var.copy())


def rename_genes(adata, names, **columns):
    return ad.AnnData(adata.X.copy(), obs=adata.obs.copy(), var=pd.DataFrame(columns, index=list(names)))


def append_genes(adata, names, values):
    matrix = sp.hstack([adata.X, sp.csr_matrix(values)], format="csr")
    return ad.AnnData(matrix, obs=adata.obs.copy(), var=pd.DataFrame(index=[*adata.var_names, *names]))


def rescale_samples(adata, seed=0):
    """Return a copy of `adata` with each sample multiplied by a log-uniform factor from 0.001 to 1,000."""
    factors = 10 ** np.random.default_rng(seed).uniform(-3, 3, adata.n_obs)
    return replace_matrix(adata, sp.csr_matrix(sp.diags(factors) @ adata.X, dtype=np.float32))


def thin_counts(adata, keep_fraction=0.1):
    matrix = sp.csr_matrix(adata.X, copy=True)
    matrix.data = np.random.default_rng(1).binomial(matrix.data.astype(int), keep_fraction).astype(np.float32)
    return replace_matrix(adata, matrix)


def to_dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


@contextlib.contextmanager
def assert_raises_unchanged(adata, match, error_type=ValueError):
    """Assert that the block raises `error_type` with a message that has `match`, and leaves `adata` unchanged."""
    before = adata.obs.copy(), adata.var.copy(), set(adata.obsm), set(adata.layers), set(adata.uns)
    matrix = copy.deepcopy(adata.X)
    with pytest.raises(error_type, match=match):
        yield
    pd.testing.assert_frame_equal(adata.obs, before[0])
    pd.testing.assert_frame_equal(adata.var, before[1])
    assert (set(adata.obsm), set(adata.layers), set(adata.uns)) == before[2:]
    if matrix is not None:
        np.testing.assert_array_equal(to_dense(adata.X), to_dense(matrix))


def split_by_column(adata, column, values):
    """Return the samples that have one of `values` in the obs `column`, and the other samples."""
    is_selected = adata.obs[column].isin(values).to_numpy()
    return adata[is_selected].copy(), adata[~is_selected].copy()

import functools
from unittest import mock

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import FAST_OPTIONS, predict_labels, split_by_column, train_fast

import sinc

FOUR_TYPES = ["alpha", "beta", "delta", "ductal"]


@functools.cache
def _load_donor_split():
    return split_by_column(sinc.datasets.pancreas(), "donor", ["human1"])


@pytest.fixture
def reference():
    return _load_donor_split()[0].copy()


@pytest.fixture
def query():
    return _load_donor_split()[1].copy()


@pytest.fixture(scope="session")
def model():
    return sinc.tl.train(_load_donor_split()[0].copy(), "cell_type")


def _subsample_four_types(adata, cells_per_type):
    rows = np.concatenate([np.flatnonzero(adata.obs["cell_type"] == name)[:cells_per_type] for name in FOUR_TYPES])
    return adata[np.random.default_rng(0).permutation(rows)].copy()


@pytest.fixture
def small_reference():
    """160 reference cells of four types."""
    return _subsample_four_types(_load_donor_split()[0], 40)


@pytest.fixture
def small_query():
    """60 query cells of the same types."""
    return _subsample_four_types(_load_donor_split()[1], 15)


@functools.cache
def _train_small_model(method):
    return train_fast(_subsample_four_types(_load_donor_split()[0], 40), method=method)


@pytest.fixture
def small_model():
    return _train_small_model("sinc")


@pytest.fixture(params=list(FAST_OPTIONS))
def any_model(request):
    return _train_small_model(request.param)


@functools.cache
def _predict_small_query(method):
    return predict_labels(_subsample_four_types(_load_donor_split()[1], 15), _train_small_model(method))


@pytest.fixture
def baseline_prediction(any_model):
    """A copy of `small_query`, labelled by `any_model`."""
    return _predict_small_query(any_model.method).copy()


@pytest.fixture
def enable_accelerator(monkeypatch):
    """A function that makes prediction take the accelerator path, and returns a mock that records its calls."""
    from sinc._nn import accelerator

    def patch_runtime(min_samples=0):
        spy = mock.Mock(wraps=accelerator)
        monkeypatch.setattr("sinc._nn.runtime.load_accelerator_module", lambda: spy)
        monkeypatch.setattr("sinc.classifiers._network._MIN_ACCELERATOR_SAMPLES", min_samples)
        return spy

    return patch_runtime


@pytest.fixture(scope="session")
def load_dataset(shared_directory):
    return lambda name: ad.read_h5ad(shared_directory / f"data/{name}.h5ad")


@pytest.fixture(scope="session")
def breast_model(load_dataset):
    return sinc.tl.train(load_dataset("brca_tcga"), "label")


@pytest.fixture(scope="session")
def load_r_output(shared_directory):
    return lambda name, index=0: pd.read_csv(shared_directory / f"reference/{name}.csv", index_col=index)


@pytest.fixture
def cervical(load_r_output):
    """The training and the test samples of the R outputs."""
    adata = ad.AnnData(
        load_r_output("cervical_counts").rename_axis(None), obs=load_r_output("cervical_split").rename_axis(None)
    )
    return split_by_column(adata, "split", ["train"])


def _reverse_indices(matrix):
    matrix = matrix.copy()
    for row in range(matrix.shape[0]):
        entries = slice(*matrix.indptr[row : row + 2])
        matrix.indices[entries], matrix.data[entries] = matrix.indices[entries][::-1], matrix.data[entries][::-1]
    matrix.has_sorted_indices = False
    return matrix


def _store_zeros(matrix):
    full = sp.csr_matrix(matrix.toarray() + 1)
    full.data -= 1
    return full


def _widen_indptr(matrix):
    matrix = matrix.copy()
    matrix.indptr = matrix.indptr.astype(np.int64)
    return matrix


def _duplicate_entries(matrix):
    halves = np.column_stack([matrix.data // 2, matrix.data - matrix.data // 2]).ravel()
    return sp.csr_matrix((halves, np.repeat(matrix.indices, 2), 2 * matrix.indptr), matrix.shape)


def _make_read_only(matrix):
    values = matrix.toarray()
    values.flags.writeable = False
    return values


def _convert_to_dask(matrix, chunks):
    import dask.array as da

    return da.from_array(matrix, chunks=chunks, asarray=False)


CONTAINERS = {
    "dense": lambda matrix: matrix.toarray(),
    "dense int32": lambda matrix: matrix.toarray().astype(np.int32),
    "dense uint16 by column": lambda matrix: np.asfortranarray(matrix.toarray().astype(np.uint16)),
    "dense float64": lambda matrix: matrix.toarray().astype(np.float64),
    "read-only": _make_read_only,
    "csr array": sp.csr_array,
    "csr int64": lambda matrix: matrix.astype(np.int64),
    "csc matrix": sp.csc_matrix,
    "csc array": sp.csc_array,
    "unsorted": _reverse_indices,
    "stored zeros": _store_zeros,
    "int64 indptr": _widen_indptr,
    "repeated entries": _duplicate_entries,
    "dask dense": lambda matrix: _convert_to_dask(matrix.toarray(), (25, 700)),
    "dask sparse": lambda matrix: _convert_to_dask(matrix, (25, -1)),
}


@pytest.fixture(params=list(CONTAINERS))
def convert_container(request):
    """A function that converts a CSR matrix to one of the containers that `X` supports."""
    return CONTAINERS[request.param]

from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from commands import run_command
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_predictions, predict_labels, replace_matrix

import sinc
from sinc.classifiers import METHODS

CHUNK_SIZES = {"data": 2000, "indices": 2000, "indptr": 20}
H5AD_READERS = {
    "in memory": ad.read_h5ad,
    "backed": lambda path: ad.read_h5ad(path, backed="r"),
    "lazy": ad.experimental.read_lazy,
    "read_counts": sinc.read_counts,
    "on_disk": lambda path: sinc.read_counts(path, on_disk=True),
}
ZARR_READERS = {name: H5AD_READERS[name] for name in ("lazy", "read_counts", "on_disk")} | {"in memory": ad.read_zarr}


def write_zarr(adata, zarr_format=2):
    """Write `adata` to cells.zarr, with several chunks in each array of X, under anndata's default compressor."""
    options = {"auto_shard_zarr_v3": False, "zarr_write_format": zarr_format}
    with ad.settings.override(**{name: value for name, value in options.items() if hasattr(ad.settings, name)}):
        ad.io.write_elem(zarr.open_group("cells.zarr", mode="w", zarr_format=zarr_format), "/", adata)
    group = zarr.open_group("cells.zarr/X")
    for name, size in CHUNK_SIZES.items():
        compressors = group[name].compressors
        group.create_array(name, data=group[name][:], chunks=(size,), compressors=compressors, overwrite=True)
    zarr.consolidate_metadata("cells.zarr")


@pytest.mark.parametrize("reader", H5AD_READERS)
@pytest.mark.parametrize(
    ("layout", "array", "position", "value"),
    [
        ("csr", "indptr", 7, 2**31 - 1),
        ("csr", "indptr", 7, -5),
        ("csr", "indices", 7, 10**6),
        ("csc", "indptr", 7, 2**31 - 1),
        ("csc", "indices", 7, 10**9),
        ("csc", "indices", 7, -1),
    ],
)
def test_invalid_index_in_h5ad_raises(small_query, small_model, reader, layout, array, position, value):
    replace_matrix(small_query, small_query.X.asformat(layout)).write_h5ad("cells.h5ad")
    with h5py.File("cells.h5ad", "r+") as file:
        file["X"][array][position] = value
    with pytest.raises(ValueError, match="damaged"):
        predict_labels(H5AD_READERS[reader]("cells.h5ad"), small_model)


@pytest.mark.parametrize("reader", ["backed", "read_counts", "on_disk"])
def test_indptr_that_ends_before_the_last_entry_raises(small_query, small_model, reader):
    small_query.write_h5ad("cells.h5ad")
    with h5py.File("cells.h5ad", "r+") as file:
        file["X/indptr"][-1] -= 50
    with pytest.raises(ValueError, match="damaged"):
        predict_labels(H5AD_READERS[reader]("cells.h5ad"), small_model)


MISSING_CHUNKS = [("indices/1", 0), ("indptr/0", 0), ("indptr/1", 0)]


@pytest.mark.parametrize(
    ("reader", "chunk", "kept_fraction"),
    [
        *((reader, *case) for reader in ZARR_READERS for case in MISSING_CHUNKS),
        *((reader, f"{array}/1", 0.5) for reader in ("lazy", "read_counts", "on_disk") for array in CHUNK_SIZES),
        *((reader, "data/1", kept) for reader in ("read_counts", "on_disk") for kept in (0, 0.999)),
    ],
)
def test_missing_or_truncated_zarr_chunk_raises(small_query, small_model, reader, chunk, kept_fraction):
    write_zarr(small_query)
    path = Path("cells.zarr/X", chunk)
    content = path.read_bytes()
    path.unlink()
    if kept_fraction:
        path.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(ValueError, match="damaged"):
        predict_labels(ZARR_READERS[reader]("cells.zarr"), small_model)


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The codec `vlen-utf8`")
@pytest.mark.parametrize("chunk", ["indices/c/1", "data/c/1"])
@pytest.mark.parametrize("missing", [False, True])
def test_command_line_reports_a_damaged_zarr_3_store(small_query, small_model, chunk, missing):
    write_zarr(small_query, zarr_format=3)
    path = Path("cells.zarr/X", chunk)
    if missing:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-9])
    small_model.save("model.sinc")
    assert "damaged" in run_command("predict cells.zarr --model model.sinc -o predictions.csv")
    assert "damaged" in run_command("train cells.zarr --label cell_type -o new.sinc")


def store_zeros(matrix):
    matrix.data[1500:4500] = 0
    return matrix


def clear_first_rows(matrix):
    return sp.vstack([sp.csr_matrix((25, matrix.shape[1]), dtype=matrix.dtype), matrix[25:]], format="csr")


def split_into_unit_entries(matrix):
    reads = matrix.data.astype(int)
    indptr = np.append(0, reads.cumsum())[matrix.indptr]
    indices = np.repeat(matrix.indices, reads)
    return sp.csr_matrix((np.ones(len(indices), np.float32), indices, indptr), matrix.shape)


@pytest.mark.parametrize("reader", ZARR_READERS)
@pytest.mark.parametrize("transform", [store_zeros, clear_first_rows, split_into_unit_entries])
def test_unusual_valid_matrix_is_accepted(small_query, small_model, reader, transform):
    # With the genes in descending order of expression, index 0 has the most duplicate entries.
    small_query = small_query[:, np.argsort(-small_query.X.toarray().mean(axis=0))].copy()
    unusual = replace_matrix(small_query, transform(small_query.X.copy()))
    write_zarr(unusual)
    expected = predict_labels(replace_matrix(small_query, unusual.X.toarray()), small_model)
    assert_same_predictions(predict_labels(ZARR_READERS[reader]("cells.zarr"), small_model), expected)


def test_absent_chunk_of_valid_zero_indices_is_accepted():
    matrix = sp.csr_matrix(np.outer(np.arange(1, 4001), [1, 0, 0]))
    write_zarr(ad.AnnData(matrix))
    assert not Path("cells.zarr/X/indices/0").exists()
    assert (matrix != sinc.read_counts("cells.zarr").X).nnz == 0


def test_missing_chunk_of_indices_in_short_rows_raises():
    write_zarr(ad.AnnData(sp.csr_matrix(np.ones((2000, 3)))))
    Path("cells.zarr/X/indices/1").unlink()
    with pytest.raises(ValueError, match="a chunk of its indices is missing"):
        sinc.read_counts("cells.zarr")


@st.composite
def generate_corrupt_matrix(draw):
    counts = np.random.default_rng(draw(st.integers(0, 9))).poisson(1.5, (8, 12)) + np.eye(8, 12, dtype=int)
    matrix = sp.csr_matrix(counts).asformat(draw(st.sampled_from(["csr", "csc"])))
    name = draw(st.sampled_from(["indptr", "indices"]))
    array = getattr(matrix, name).astype(draw(st.sampled_from([np.int32, np.int64])))
    limits = np.iinfo(array.dtype)
    min_invalid = matrix.nnz + 1 if name == "indptr" else matrix.shape[matrix.format == "csr"]
    invalid = st.integers(limits.min, -1) | st.integers(min_invalid, limits.max) | st.just(min_invalid)
    array[draw(st.integers(0, len(array) - 1))] = draw(invalid)
    setattr(matrix, name, array)
    return counts, matrix


@given(generate_corrupt_matrix())
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
def test_any_out_of_range_index_raises(matrices):
    counts, matrix = matrices
    labels = ["a", "b"] * 4
    adata = ad.AnnData(counts)
    adata.layers["corrupt"] = matrix
    classifier = METHODS["plda"]()
    for operation in (
        lambda: sinc.pp.size_factors(adata, layer="corrupt"),
        lambda: classifier.fit(matrix, labels),
        lambda: classifier.fit(counts, labels).predict(matrix),
    ):
        with pytest.raises(ValueError, match="damaged"):
            operation()

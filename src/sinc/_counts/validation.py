"""Reject a damaged sparse matrix before compiled code reads it. Neither SciPy's kernels nor sinc's check bounds."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp

from sinc._utils import Array

_OUTLIER_FACTOR = 8
"""A row, or a run of one index, that is this many times longer than all others is attributed to a missing chunk.

zarr reads a missing chunk as zeros, which gives the first gene hundreds of entries in a row. A matrix that has
duplicate entries by design has them for other genes and rows too.
"""


class UnreadableMatrixError(ValueError):
    """Raised for a stored matrix that cannot be read, with a message that has the cause and the remedy."""


class CorruptMatrixError(UnreadableMatrixError):
    """Raised for a sparse matrix whose arrays are inconsistent. The argument describes the inconsistency."""

    def __str__(self) -> str:
        return f"The matrix is damaged: {self.args[0]}. Copy or write its file again."


def check_sparse(matrix: Any) -> Any:
    """Return `matrix`, after validating its `indptr` and `indices` if it is a CSR or CSC matrix in memory."""
    if sp.issparse(matrix) and matrix.format in ("csr", "csc") and matrix.ndim == 2:
        shape = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        check_indptr(matrix.indptr, matrix.indices, matrix.data, shape)
        check_indices(matrix.indices, matrix.indptr, shape[1])
    return matrix


def check_indptr(indptr: Array, indices: Any, data: Any, shape: tuple[int, ...]) -> None:
    """Validate the row offsets of a CSR matrix of `shape`. `indices` and `data` are not read, so can be on disk."""
    row_count, column_count = shape
    if indptr.shape != (row_count + 1,) or data.shape != indices.shape:
        raise CorruptMatrixError("the lengths of indptr, indices and data do not match its shape")
    if indptr[0] != 0 or indptr[-1] != data.shape[0] or (indptr[1:] < indptr[:-1]).any():
        raise CorruptMatrixError("indptr does not increase from 0 to the number of entries")
    # If the first chunk of indptr is missing, its rows are empty, and the next row has all of their entries.
    sizes = np.trim_zeros(np.diff(indptr), "f")
    if 0 < len(sizes) < row_count and sizes[0] > max(column_count, _OUTLIER_FACTOR * int(sizes[1:].max(initial=1))):
        raise CorruptMatrixError("the start of indptr is missing")


def check_indices(indices: Array, indptr: Array, column_count: int) -> None:
    """Validate the column `indices` of a CSR matrix whose `indptr` is valid: their bounds, and their runs of zeros."""
    if len(indices) and (indices.min() < 0 or indices.max() >= column_count):
        raise CorruptMatrixError(f"it has indices outside the range from 0 to {column_count - 1:,}")
    zeros = np.flatnonzero(indices == 0)
    # Few matrices have a long run of zeros, so this test nearly always avoids measuring every run.
    if (zeros[_OUTLIER_FACTOR:] - zeros[:-_OUTLIER_FACTOR] == _OUTLIER_FACTOR).any():
        run_bounds = np.union1d(np.flatnonzero(np.diff(indices)) + 1, indptr.astype(np.int64))
        run_lengths, is_zero = np.diff(run_bounds), indices[run_bounds[:-1]] == 0
        if run_lengths[is_zero].max() > _OUTLIER_FACTOR * run_lengths[~is_zero].max(initial=1):
            raise CorruptMatrixError("a part of its indices is missing")


def check_stored_matrix(matrix: Any) -> None:
    """Detect truncated zarr chunks in `matrix` and, if it is a sparse dataset on disk, bad offsets and missing chunks.

    zarr does not store a chunk that is all zeros, so an absent chunk is damage only if its zeros are implausible.
    """
    arrays = [matrix.group[name] for name in ("indptr", "indices", "data")] if hasattr(matrix, "group") else [matrix]
    for array in arrays:
        check_hdf5_filters(array)
        _check_blosc_chunks(array)
    if len(arrays) == 1:
        return
    indptr, indices, data = arrays[0][:], *arrays[1:]
    check_indptr(indptr, indices, data, matrix.shape if matrix.format == "csr" else matrix.shape[::-1])

    # A chunk has duplicate entries if an index equals the previous one anywhere but at the start of a row.
    repeats = ((chunk, start + 1 + np.flatnonzero(np.diff(chunk) == 0)) for start, chunk in _scan_chunks(indices))
    if {not chunk.any() for chunk, offsets in repeats if not np.isin(offsets, indptr).all()} == {True}:
        raise CorruptMatrixError("a chunk of its indices is missing")  # Only chunks of zeros have duplicate entries.
    # Zeros that were stored on purpose would not all align with the boundaries of chunks.
    if {float(np.mean(chunk == 0)) for _, chunk in _scan_chunks(data)} in ({1}, {0, 1}):
        raise CorruptMatrixError("a chunk of its data is missing")


def check_hdf5_filters(array: Any) -> None:
    """Load hdf5plugin if `array` is an HDF5 dataset with a filter that h5py lacks, such as zstd or Blosc."""
    if not isinstance(array, h5py.Dataset):
        return
    properties = array.id.get_create_plist()
    filter_ids = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    if missing := [filter_id for filter_id in filter_ids if not h5py.h5z.filter_avail(filter_id)]:
        try:
            import_module("hdf5plugin")
        except ImportError:
            raise UnreadableMatrixError(
                f"The matrix is compressed with the HDF5 filter {missing[0]}, which h5py lacks. Install the filters "
                "for zstd, Blosc and LZ4: pip install hdf5plugin"
            ) from None


def _check_blosc_chunks(array: Any) -> None:
    """Compare each chunk's size with its header, if `array` is a local zarr array that is compressed with Blosc.

    Blosc, anndata's default, reads past the end of a truncated chunk, and then returns wrong values or crashes.
    """
    codecs = [type(codec).__name__ for codec in getattr(array, "compressors", ())]
    if codecs in (["Blosc"], ["BloscCodec"]) and not array.shards and hasattr(array.store, "root"):
        keys = map(array.metadata.encode_chunk_key, np.ndindex(array.cdata_shape))
        for path in filter(Path.exists, (Path(array.store.root, array.path, key) for key in keys)):
            header = np.fromfile(path, "<u4", count=4)  # The fourth number is the chunk's size in bytes.
            if len(header) < 4 or path.stat().st_size < header[3]:
                raise CorruptMatrixError(f"{path} is truncated")


def _scan_chunks(array: Any) -> Iterator[tuple[int, Array]]:
    """Yield the offset and the values of every chunk if `array` is a zarr array that lacks a chunk, else nothing."""
    if hasattr(array, "nchunks") and array.store.supports_listing and array.nchunks_initialized < array.nchunks:
        (size,) = array.shards or array.chunks
        yield from ((start, array[start : start + size]) for start in range(0, array.shape[0], size))

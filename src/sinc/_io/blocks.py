"""Split any matrix that an AnnData can hold into blocks of rows, and apply a function to each block."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import anndata as ad
import numpy as np
import scipy.sparse as sp

from sinc._counts.sparse import build_csr, stack_rows, to_sparse
from sinc._counts.validation import (
    UnreadableMatrixError,
    check_indices,
    check_indptr,
    check_sparse,
    check_stored_matrix,
)
from sinc._utils import Array, Sparse, make_slices, map_in_threads

_Result = TypeVar("_Result")
BlockFunction = Callable[[Sparse, slice], _Result]
"""A function of a block and of the slice of rows that it covers in the full matrix."""

_MAX_BLOCK_ROWS = 4096
_MAX_BLOCK_ENTRIES = 2**22
"""Limits the average number of stored values in a block, and so the memory of each thread."""
_MAX_CSC_ENTRIES = 2 * 10**8
"""The largest CSC matrix on disk that is loaded into memory to convert it to CSR."""
_MAX_DASK_BATCHES = 8
"""Dask tasks run in batches, to limit the results in memory and to advance the progress bar on any scheduler."""
_MIN_DASK_BATCH_SIZE = 32
_DASK_READ_ERRORS = (OSError, RuntimeError, EOFError, zlib.error)
"""The errors of h5py and zarr's codecs. A Dask graph also runs other code, whose ValueErrors must pass unchanged."""


class _StoredCSR:
    """A CSR matrix with `indptr` in memory and its entries on disk. A slice of anndata's wrapper costs O(all rows)."""

    def __init__(self, dataset: ad.abc.CSRDataset) -> None:
        self.data = dataset.group["data"]
        self.indices = dataset.group["indices"]
        self.indptr = dataset.group["indptr"][:]
        self.shape = dataset.shape
        self.nnz = int(self.indptr[-1])


def prepare_row_access(matrix: Any) -> Any:
    """Return `matrix` in a form whose rows can be read quickly. CSR indices are validated later, block by block."""
    with _translate_read_errors():
        check_stored_matrix(matrix)
        if isinstance(matrix, ad.abc.CSRDataset):
            return _StoredCSR(matrix)
        if isinstance(matrix, ad.abc.CSCDataset):
            _check_csc_size(matrix.group["data"].shape[0])
            matrix = matrix.to_memory()
    if _is_dask(matrix) and getattr(matrix._meta, "format", None) == "csc" and matrix.numblocks[0] == 1:
        matrix = _load_column_chunks(matrix)
    if not sp.issparse(matrix):
        return matrix
    if matrix.format == "csr":
        check_indptr(matrix.indptr, matrix.indices, matrix.data, matrix.shape)
        return matrix
    return check_sparse(matrix).tocsr()


def _check_csc_size(entry_count: int) -> None:
    """Raise a ValueError if a stored CSC matrix with at least `entry_count` entries is too large to load."""
    if entry_count > _MAX_CSC_ENTRIES:
        raise UnreadableMatrixError(
            f"The file stores over {_MAX_CSC_ENTRIES:,} counts by column (CSC), so cells cannot be read in blocks. "
            "Write it again by row (CSR)."
        )


def _load_column_chunks(matrix: Any) -> Any:
    """Load a Dask CSC `matrix` whose chunks span all rows. Only reading tells its size, so each chunk is checked."""
    chunks = []
    for delayed_chunk in matrix.to_delayed()[0]:
        with _translate_read_errors(_DASK_READ_ERRORS):
            chunks.append(check_sparse(delayed_chunk.compute()))
        _check_csc_size(sum(chunk.nnz for chunk in chunks))
    return sp.hstack(chunks, "csc")


def read_matrix_rows(matrix: Any, rows: Array) -> Sparse:
    """Read the ascending row indices `rows` of `matrix`, which comes from `prepare_row_access`, into memory."""
    if not len(rows):
        return _read_block(matrix, slice(0, 0))
    if _is_dask(matrix):
        # Dask slices and joins the chunks with SciPy, so each chunk is validated first.
        selection = matrix.map_blocks(check_sparse, meta=matrix._meta)[rows]
        with _translate_read_errors(_DASK_READ_ERRORS):
            block = selection.compute()
        return to_sparse(block)
    if sp.issparse(matrix):  # Selecting rows copies their column indices without using them.
        return to_sparse(matrix[rows])
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return stack_rows([_read_block(matrix, slice(run[0], run[-1] + 1)) for run in runs])


def map_blocks(matrix: Any, function: BlockFunction[_Result]) -> Iterator[_Result]:
    """Yield `function(block, rows)` for each block of `matrix`, which comes from `prepare_row_access`, in order."""
    if _is_dask(matrix) and matrix.shape[0]:
        return _map_dask_blocks(matrix, function)
    return map_in_threads(lambda rows: function(_read_block(matrix, rows), rows), _make_block_slices(matrix))


def _is_dask(matrix: Any) -> bool:
    """Return whether `matrix` is a Dask array, without importing Dask, which is optional."""
    return hasattr(matrix, "__dask_graph__")


@contextmanager
def _translate_read_errors(error_types: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Turn the `error_types` of statements that read from storage into a ValueError that states the likely cause."""
    try:
        yield
    except (UnreadableMatrixError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except error_types as error:
        raise ValueError(
            f"The matrix cannot be read ({error}). Its file may be damaged or closed: copy it or open it again."
        ) from error


def _make_block_slices(matrix: Any) -> list[slice]:
    """Return the rows of each block of `matrix`. A quarter of the values of a dense matrix are assumed nonzero."""
    row_count, column_count = matrix.shape
    entries_per_row = matrix.nnz // max(row_count, 1) if hasattr(matrix, "nnz") else column_count // 4
    return make_slices(row_count, min(_MAX_BLOCK_ROWS, _MAX_BLOCK_ENTRIES // max(entries_per_row, 1)))


def _read_block(matrix: Any, rows: slice) -> Sparse:
    """Read and validate the consecutive `rows` of a dense or CSR `matrix`, in memory or on disk."""
    if rows.start == rows.stop:
        return to_sparse(sp.csr_array((0, matrix.shape[1])))
    if not hasattr(matrix, "indptr"):
        with _translate_read_errors():
            block = matrix[rows]
        return to_sparse(block)
    offsets = matrix.indptr[rows.start : rows.stop + 1]
    entries, indptr = slice(offsets[0], offsets[-1]), offsets - offsets[0]
    with _translate_read_errors():
        data, indices = matrix.data[entries], matrix.indices[entries]
    check_indices(indices, indptr, matrix.shape[1])
    return build_csr(data, indices, indptr, matrix.shape[1])


def _map_dask_blocks(matrix: Any, function: BlockFunction[_Result]) -> Iterator[_Result]:
    """Run `map_blocks` on the active Dask scheduler. Each task takes enough chunks of `matrix` to fill a block."""
    import dask

    # As one node of the graph, the function and the model in it are sent to each worker only once.
    shared_function = dask.delayed(function, traverse=False).persist()
    chunks, offsets = matrix.to_delayed(), np.cumsum([0, *matrix.chunks[0]])
    tasks, start = [], 0
    for stop in range(1, len(offsets)):
        if offsets[stop] - offsets[start] >= _MAX_BLOCK_ROWS or stop == len(offsets) - 1:
            tasks.append(dask.delayed(_map_chunks)(shared_function, chunks[start:stop].tolist(), int(offsets[start])))
            start = stop
    for batch in make_slices(len(tasks), max(_MIN_DASK_BATCH_SIZE, math.ceil(len(tasks) / _MAX_DASK_BATCHES))):
        with _translate_read_errors(_DASK_READ_ERRORS):
            task_results = dask.compute(*tasks[batch])
        for results in task_results:
            yield from results


def _map_chunks(function: BlockFunction[_Result], chunks: list[list[Any]], offset: int) -> list[_Result]:
    """Join a 2D list of `chunks` whose first row has the index `offset`, and apply `function` to each block of it."""
    matrix = sp.vstack([sp.hstack([to_sparse(chunk) for chunk in chunk_row], "csr") for chunk_row in chunks], "csr")
    blocks = _make_block_slices(matrix)
    return [function(_read_block(matrix, rows), slice(offset + rows.start, offset + rows.stop)) for rows in blocks]

"""Operations on sparse counts, which are CSR matrices of the shape (samples, genes). The kernels check no bounds."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from sinc._counts.validation import check_sparse
from sinc._utils import Array, Sparse, compile_kernel, make_slices

CSRArrays = tuple[Array, Array, Array]
"""The `data`, `indices` and `indptr` of a CSR matrix."""
_MAX_TILE_ENTRIES = 2**22
"""The maximum number of values in one temporary dense array."""


def build_csr(data: Array, indices: Array, indptr: Array, gene_count: int) -> Sparse:
    """Wrap the three arrays of a CSR matrix. SciPy's constructor would copy arrays that are slices of larger ones."""
    matrix = sp.csr_array((len(indptr) - 1, gene_count), dtype=np.float32)
    matrix.data = np.ascontiguousarray(data, np.float32)
    matrix.indices = np.ascontiguousarray(indices, np.int32)
    matrix.indptr = np.ascontiguousarray(indptr, np.int32)
    return matrix


def replace_values(counts: Sparse, values: Array) -> Sparse:
    """Return a matrix with the sparsity pattern of `counts`, and `values` (stored entries,) as its data.

    The two share their indices. SciPy methods that sort those in place, such as `power`, would corrupt the other one.
    """
    return build_csr(values, counts.indices, counts.indptr, counts.shape[1])


def get_csr_arrays(counts: Sparse) -> CSRArrays:
    """Return views of the arrays of `counts` for a kernel.

    The views are always read-only, so numba compiles each kernel once. The indices are unsigned, so it omits the checks
    for negative indices.
    """
    views = counts.data.view(), counts.indices.view(np.uint32), counts.indptr.view(np.uint32)
    for view in views:
        view.flags.writeable = False
    return views


def slice_rows(matrix: Any, rows: slice) -> Sparse:
    """Return consecutive `rows` of the CSR `matrix`. The result shares its memory where the dtypes allow it."""
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return build_csr(matrix.data[entries], matrix.indices[entries], indptr - indptr[0], matrix.shape[1])


def to_sparse(matrix: Any) -> Sparse:
    """Convert a dense or sparse `matrix`. The result may share its memory, and keeps repeated entries."""
    if sp.issparse(matrix):
        return slice_rows(check_sparse(matrix).tocsr(), slice(0, matrix.shape[0]))
    dense = np.require(np.asarray(matrix), np.float32, ["C", "W"])
    return _run_copy_kernel(_copy_nonzero_entries, dense.shape, int(np.count_nonzero(dense)), dense)


def stack_rows(matrices: Sequence[Sparse]) -> Sparse:
    """Concatenate the rows of `matrices`. A single matrix is not copied."""
    return to_sparse(matrices[0] if len(matrices) == 1 else sp.vstack(matrices, "csr"))


def _run_copy_kernel(kernel: Any, shape: tuple[int, ...], max_entries: int, *inputs: Any) -> Sparse:
    """Return the matrix of `shape` that `kernel(*inputs, result)` writes into the new CSR arrays `result`.

    The arrays have one spare entry, because a kernel may write an entry before it decides to discard it.
    """
    data, indices = np.empty(max_entries + 1, np.float32), np.empty(max_entries + 1, np.int32)
    indptr = np.zeros(shape[0] + 1, np.int32)
    kernel(*inputs, (data, indices, indptr))
    return build_csr(data[: indptr[-1]], indices[: indptr[-1]], indptr, shape[1])


@compile_kernel
def _copy_nonzero_entries(dense: Array, result: CSRArrays) -> None:
    data, indices, indptr = result
    end = 0
    for row in range(dense.shape[0]):
        for gene in range(dense.shape[1]):
            data[end], indices[end] = dense[row, gene], gene
            end += dense[row, gene] != 0
        indptr[row + 1] = end


def map_columns(counts: Sparse, targets: Array, gene_count: int) -> Sparse:
    """Move column `i` of `counts` to column `targets[i]` of a matrix with `gene_count` columns, or drop it for -1.

    Entries with the same target are summed, and stored zeros are dropped.
    """
    inputs = get_csr_arrays(counts), targets.astype(np.int32), np.zeros(gene_count, np.uint32)
    return _run_copy_kernel(_merge_entries, (counts.shape[0], gene_count), counts.nnz, *inputs)


@compile_kernel
def _merge_entries(counts: CSRArrays, targets: Array, entry_ends: Array, result: CSRArrays) -> None:
    """Write the `result` of `map_columns`. `entry_ends` tracks the offset just past each gene's latest entry in it."""
    data, indices, indptr = counts
    new_data, new_indices, new_indptr = result
    one, end = np.uint64(1), np.uint64(0)  # With unsigned offsets, numba omits the checks for negative indices.
    for row in range(len(indptr) - 1):
        row_start = end
        for entry in range(indptr[row], indptr[row + 1]):
            target, value = targets[indices[entry]], data[entry]
            if target < 0 or value == 0:
                continue
            gene = np.uint32(target)
            if entry_ends[gene] > row_start:
                new_data[entry_ends[gene] - one] += value
            else:
                new_data[end], new_indices[end] = value, target
                end += one
                entry_ends[gene] = end
        new_indptr[row + 1] = end


def mask_genes(counts: Sparse, is_kept: Array) -> Sparse:
    """Return a copy of `counts`, as `drop_zeros` does, with empty columns where `is_kept` (genes,) is False."""
    return map_columns(counts, np.where(is_kept, np.arange(len(is_kept)), -1), len(is_kept))


def drop_zeros(counts: Sparse) -> Sparse:
    """Return a copy of `counts` without stored zeros, and with repeated entries summed."""
    return mask_genes(counts, np.ones(counts.shape[1], bool))


def take_genes(counts: Sparse, genes: Array) -> Sparse:
    """Return `counts[:, genes]` for distinct column indices `genes`."""
    targets = np.full(counts.shape[1], -1, np.int32)
    targets[genes] = np.arange(len(genes))
    return _run_copy_kernel(_copy_entries, (counts.shape[0], len(genes)), counts.nnz, get_csr_arrays(counts), targets)


@compile_kernel
def _copy_entries(counts: CSRArrays, targets: Array, result: CSRArrays) -> None:
    """Copy each entry of `counts` to the column `targets[gene]` of `result`, unless that is -1."""
    data, indices, indptr = counts
    new_data, new_indices, new_indptr = result
    end = np.uint64(0)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            # Dropped entries are written and then overwritten, because a branch would often be mispredicted.
            target = targets[indices[entry]]
            new_data[end], new_indices[end] = data[entry], target
            end += np.uint64(target >= 0)
        new_indptr[row + 1] = end


def reindex_genes(counts: Sparse, genes: Array) -> Sparse:
    """Return `counts[:, genes]` with sorted indices. `genes` may repeat, and -1 gives an empty column."""
    result = build_csr(counts.data, counts.indices, counts.indptr, counts.shape[1] + 1)[:, genes]
    result.sort_indices()
    return result


def sum_by_group(counts: Sparse, groups: Array, group_count: int) -> Array:
    """Sum the rows of `counts` by their indices in `groups`, into a float64 array of the shape (groups, genes)."""
    sums = np.zeros((group_count, counts.shape[1]))
    _add_by_group(*get_csr_arrays(counts), groups.astype(np.int64), sums)
    return sums


@compile_kernel
def _add_by_group(data: Array, indices: Array, indptr: Array, groups: Array, sums: Array) -> None:
    for row in range(len(indptr) - 1):
        group_sums = sums[groups[row]]
        for entry in range(indptr[row], indptr[row + 1]):
            group_sums[indices[entry]] += data[entry]


def sum_by_gene(counts: Sparse) -> Array:
    """Return the sum of each column of `counts`, in double precision."""
    return sum_by_group(counts, np.zeros(counts.shape[0], np.int64), 1)[0]


def sum_by_sample(counts: Sparse) -> Array:
    """Return the sum of each row of `counts`, in double precision."""
    return _sum_rows(get_csr_arrays(counts))


@compile_kernel
def _sum_rows(counts: CSRArrays) -> Array:
    data, _, indptr = counts
    totals = np.empty(len(indptr) - 1)
    for row in range(len(totals)):
        values = data[indptr[row] : indptr[row + 1]]
        total = 0.0
        for i in range(len(values)):
            total += values[i]
        totals[row] = total
    return totals


def copy_rows_to_dense(counts: Sparse, rows: Array, dense: Array) -> None:
    """Overwrite `dense` with the `rows` of `counts`. It must have one row for each, and at least as many columns."""
    _copy_rows(*get_csr_arrays(counts), rows.astype(np.int64), dense)


@compile_kernel
def _copy_rows(data: Array, indices: Array, indptr: Array, rows: Array, dense: Array) -> None:
    for position, row in enumerate(rows):
        dense[position] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            dense[position, indices[entry]] = data[entry]


def sum_weighted_squares(counts: Sparse, weights: Array, values: Array) -> Array:
    """Return each sample's sum of (value * weight)^2 over the stored entries of `counts`, as (samples, replicates).

    `weights` has one value per gene, and `values` has the shape (stored entries,) or (stored entries, replicates).
    """
    values = np.ascontiguousarray(values if values.ndim == 2 else values[:, None], np.float32)
    sums = np.zeros((counts.shape[0], values.shape[1]), np.float32)
    _add_squares(get_csr_arrays(counts), np.square(weights, dtype=np.float32), values, sums)
    return sums


@compile_kernel
def _add_squares(counts: CSRArrays, squared_weights: Array, values: Array, sums: Array) -> None:
    """Write the `sums` of `sum_weighted_squares`. One replicate has a separate loop, which vectorizes over entries."""
    _, indices, indptr = counts
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        row_values, genes, row_sums = values[start:stop], indices[start:stop], sums[row]
        if len(row_sums) == 1:
            flat = row_values.ravel()
            total = np.float32(0)
            for i in range(len(flat)):
                total += flat[i] * flat[i] * squared_weights[genes[i]]
            row_sums[0] = total
            continue
        for i in range(len(row_values)):
            squared_weight = squared_weights[genes[i]]
            for column in range(len(row_sums)):
                row_sums[column] += row_values[i, column] * row_values[i, column] * squared_weight


def count_detected_genes(counts: Sparse) -> Array:
    """Return the number of stored entries in each row of `counts`."""
    return np.diff(counts.indptr)


def binarize_counts(counts: Sparse) -> Sparse:
    """Return a matrix with 1 in each stored entry of `counts`."""
    return replace_values(counts, np.ones_like(counts.data))


def scale_rows(counts: Sparse, factors: Array) -> Sparse:
    """Multiply each row of `counts` by its value in `factors` (samples,)."""
    return replace_values(counts, counts.data * np.repeat(factors.astype(np.float32), count_detected_genes(counts)))


def invert_nonzero(values: Array) -> Array:
    """Return 1 / `values`, with 0 where a value is 0."""
    return np.divide(1, values, out=np.zeros(np.shape(values)), where=values != 0)


def normalize_l2(matrix: Any) -> Any:
    """Scale each row of a sparse or dense `matrix` to a Euclidean norm of 1. Rows of zeros are unchanged."""
    if sp.issparse(matrix):
        return scale_rows(matrix, invert_nonzero(np.sqrt(sum_by_sample(replace_values(matrix, matrix.data**2)))))
    return matrix * invert_nonzero(np.sqrt(np.einsum("...g,...g->...", matrix, matrix)))[..., None].astype(matrix.dtype)


def scale_to_weighted_norm(counts: Sparse, weights: Array) -> Sparse:
    """Scale each row of `counts` so that its product with `weights` (genes,) would have a Euclidean norm of 1."""
    return scale_rows(counts, invert_nonzero(np.sqrt(sum_weighted_squares(counts, weights, counts.data)[:, 0])))


def normalize_rows(counts: Sparse, total: float = 1) -> Sparse:
    """Scale each row of `counts` to a sum of `total`. Empty rows are unchanged."""
    return scale_rows(counts, total * invert_nonzero(sum_by_sample(counts)))


def iterate_dense_tiles(counts: Sparse) -> Iterator[Array]:
    """Yield consecutive rows of `counts` as dense float64 arrays of up to `_MAX_TILE_ENTRIES` values."""
    for rows in make_slices(counts.shape[0], _MAX_TILE_ENTRIES // max(counts.shape[1], 1)):
        yield slice_rows(counts, rows).toarray().astype(np.float64)


def pack_rows(counts: Sparse, values: Array, fill: float = 0) -> Array:
    """Left-align `values`, one per stored entry of `counts`, in a dense row for each sample, padded with `fill`."""
    lengths = count_detected_genes(counts)
    packed = np.full((counts.shape[0], lengths.max(initial=1)), fill, values.dtype)
    packed[np.arange(packed.shape[1]) < lengths[:, None]] = values
    return packed


def unpack_rows(counts: Sparse, packed: Array) -> Sparse:
    """Invert `pack_rows`: return a matrix with the sparsity pattern of `counts` and the values of `packed`."""
    return replace_values(counts, packed[np.arange(packed.shape[1]) < count_detected_genes(counts)[:, None]])


def make_packing_slices(counts: Sparse) -> list[slice]:
    """Split the rows of `counts` into slices for which `pack_rows` returns up to `_MAX_TILE_ENTRIES` values."""
    return make_slices(counts.shape[0], _MAX_TILE_ENTRIES // int(count_detected_genes(counts).max(initial=1)))

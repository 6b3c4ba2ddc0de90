"""Products of sparse counts and dense weights, which take most of the time of prediction."""

import numpy as np
import scipy.linalg  # noqa: F401 (numba's np.dot uses SciPy's BLAS, which must be loaded before its threads are limited)

from sinc._counts.sparse import CSRArrays, get_csr_arrays
from sinc._utils import Array, Sparse, compile_kernel


def multiply_sparse(counts: Sparse, weights: Array) -> Array:
    """Return `counts @ weights` in float32. Unlike SciPy's product, it uses vector instructions."""
    result = np.empty((counts.shape[0], weights.shape[1]), np.float32)
    _multiply_rows(get_csr_arrays(counts), _prepare_weights(weights, counts), result)
    return result


def multiply_replicates(counts: Sparse, values: Array, weights: Array) -> Array:
    """Multiply several matrices that have the sparsity pattern of `counts` by `weights` (genes, columns).

    `values` has the shape (stored entries, replicates), and the result has the shape (samples, replicates, columns).
    """
    result = np.zeros((counts.shape[0], values.shape[1], weights.shape[1]), np.float32)
    values = np.ascontiguousarray(values, np.float32)
    _multiply_replicate_rows(get_csr_arrays(counts), values, _prepare_weights(weights, counts), result)
    return result


def _prepare_weights(weights: Array, counts: Sparse) -> Array:
    """Return `weights` as contiguous float32, after checking its shape, because the kernels check no bounds."""
    if len(weights) != counts.shape[1]:
        raise ValueError(f"weights has {len(weights)} rows, but counts has {counts.shape[1]} genes.")
    return np.ascontiguousarray(weights, np.float32)


@compile_kernel
def _multiply_rows(counts: CSRArrays, weights: Array, result: Array) -> None:
    """Write `counts @ weights` to `result`, four entries at a time, which quarters the reads and writes of the sums."""
    data, indices, indptr = counts
    sums = np.empty(weights.shape[1], np.float32)  # A local array cannot overlap `weights`, so no loop checks for that.
    for row in range(len(indptr) - 1):
        x, genes = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        sums[:] = 0
        for i in range(0, len(x) - 3, 4):
            x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
            g0, g1, g2, g3 = genes[i], genes[i + 1], genes[i + 2], genes[i + 3]
            for j in range(len(sums)):
                sums[j] += x0 * weights[g0, j] + x1 * weights[g1, j] + x2 * weights[g2, j] + x3 * weights[g3, j]
        for i in range(len(x) - len(x) % 4, len(x)):
            for j in range(len(sums)):
                sums[j] += x[i] * weights[genes[i], j]
        for j in range(len(sums)):
            result[row, j] = sums[j]


@compile_kernel
def _multiply_replicate_rows(counts: CSRArrays, values: Array, weights: Array, result: Array) -> None:
    """Gather the weights of each sample's genes, and multiply all its replicates in one BLAS call."""
    _, indices, indptr = counts
    for row in range(len(indptr) - 1):
        genes = indices[indptr[row] : indptr[row + 1]]
        gathered = np.empty((len(genes), weights.shape[1]), np.float32)
        for i, gene in enumerate(genes):
            for column in range(weights.shape[1]):
                gathered[i, column] = weights[gene, column]
        if len(genes):
            np.dot(values[indptr[row] : indptr[row + 1]].T, gathered, result[row])

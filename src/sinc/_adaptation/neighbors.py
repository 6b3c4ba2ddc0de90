"""Find nearest neighbors, and average cells with theirs."""

import numpy as np
import scipy.sparse as sp

from sinc._adaptation.embedding import Embedding, compute_root_moments, select_variable_genes
from sinc._utils import Array, Sparse, compile_kernel, make_slices

_MAX_NEIGHBORS = 12
"""Averaging this many neighbors removes most sampling noise, and keeps a type of 15 cells separate."""
_CELLS_PER_NEIGHBOR = 40
"""A batch gets one neighbor for this many cells. In a small batch, more neighbors would include other types."""
_TILE_ROWS = 128
"""The number of queries whose distances are computed at once, so that they stay in the CPU cache."""


def build_averaging_matrix(counts: Sparse) -> Sparse:
    """Return the matrix (cells, cells) that averages the values of each cell of `counts` with its neighbors' values.

    Distances are on the variable genes, weighted by SD ** -0.5, which is halfway to standardizing them.
    """
    means, variances = compute_root_moments(counts)
    genes = select_variable_genes(means, variances)
    coordinates = Embedding.fit(counts, genes, variances[genes] ** -0.25)(counts)
    cell_count = len(coordinates)
    size = 1 + min(_MAX_NEIGHBORS, cell_count // _CELLS_PER_NEIGHBOR)
    neighbors = find_nearest_neighbors(coordinates, coordinates, size).ravel()
    weights = np.full(len(neighbors), 1 / size, np.float32)
    return sp.csr_array((weights, neighbors, np.arange(cell_count + 1) * size), (cell_count, cell_count))


def find_nearest_neighbors(queries: Array, anchors: Array, size: int) -> Array:
    """Return the indices of the `size` rows of `anchors` nearest to each row of `queries`, nearest first."""
    return measure_nearest_neighbors(queries, anchors, size)[0]


def measure_nearest_neighbors(queries: Array, anchors: Array, size: int) -> tuple[Array, Array]:
    """Return the result of `find_nearest_neighbors`, and by how much each squared distance exceeds its row's first.

    Distances are Euclidean, in float32, and ties go to the lower index. If there are fewer than `size` anchors, all are
    returned. scikit-learn's search is no substitute: it uses OpenMP, which hangs after a fork.
    """
    neighbors = np.zeros((len(queries), min(size, len(anchors))), np.int32)
    distances = np.full(neighbors.shape, np.inf, np.float32)
    columns = np.ascontiguousarray(anchors.T, np.float32)
    half_squared_norms = (columns**2).sum(axis=0) / 2
    for rows in make_slices(len(queries), _TILE_ROWS):
        _select_nearest(
            queries[rows].astype(np.float32) @ columns, half_squared_norms, neighbors[rows], distances[rows]
        )
    return neighbors, 2 * (distances - distances[:, :1])


@compile_kernel
def _select_nearest(products: Array, half_squared_norms: Array, neighbors: Array, minimums: Array) -> None:
    """Fill each row of `neighbors` with the anchors that minimize `half_squared_norms - products[row]`, in order.

    `products` (queries, anchors) holds dot products, so that difference ranks anchors as the Euclidean distance does.
    Those differences go to `minimums`, which must start as infinity.
    An insertion sort is faster than a partition here, because few anchors are nearer than the last neighbor so far.
    """
    for row in range(len(products)):
        distances = minimums[row]
        for anchor in range(len(half_squared_norms)):
            distance = half_squared_norms[anchor] - products[row, anchor]
            rank = len(distances) - 1
            if distance < distances[rank]:
                while rank and distances[rank - 1] > distance:
                    distances[rank], neighbors[row, rank] = distances[rank - 1], neighbors[row, rank - 1]
                    rank -= 1
                distances[rank], neighbors[row, rank] = distance, anchor

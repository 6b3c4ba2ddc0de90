"""Simulate single cells from mean expression profiles."""

import numpy as np

from sinc._counts.sparse import build_csr, drop_zeros, normalize_rows
from sinc._utils import Array, Sparse

_CELLS_PER_CLASS = 100
"""The number of cells to simulate for each class."""
_LOG_DEPTH_RANGE = (np.log(600), np.log(6000))
"""The range of the log of the reads per cell, as in droplet protocols. Training thins the cells further."""
_LOG_GAIN_SD = 0.5
"""The standard deviation of the log of a gene's expression in one cell, relative to its profile."""
_MAX_AMBIENT_FRACTION = 0.4
"""The largest fraction of a cell's reads that come from one other profile, as ambient RNA does. Most cells have few."""


def simulate_cells(profiles: Sparse, classes: Array, rng: np.random.Generator) -> tuple[Sparse, Array]:
    """Draw multinomial counts from `profiles` (profiles, genes), whose class indices are `classes`.

    The cells of a class are divided evenly among its profiles. Return the counts (cells, genes), and the index of each
    cell's profile.
    """
    gene_count, means = profiles.shape[1], normalize_rows(profiles).toarray()
    class_rows = (np.flatnonzero(classes == class_index) for class_index in np.unique(classes))
    profile_rows = np.concatenate([np.resize(rows, max(_CELLS_PER_CLASS, len(rows))) for rows in class_rows])
    depths = np.exp(rng.uniform(*_LOG_DEPTH_RANGE, len(profile_rows))).astype(int)
    # Each cell reads its gains from one shared array at a random offset, which is faster than drawing them anew.
    gains = np.exp(_LOG_GAIN_SD * rng.standard_normal(2 * gene_count, np.float32))
    offsets, ambient_rows = rng.integers(gene_count, size=len(depths)), rng.permutation(profile_rows)
    ambient_odds = _MAX_AMBIENT_FRACTION / (1 - _MAX_AMBIENT_FRACTION) * rng.random(len(depths), np.float32) ** 3
    read_genes = []
    for cell, offset in enumerate(offsets):
        expected = means[profile_rows[cell]] + ambient_odds[cell] * means[ambient_rows[cell]]
        cumulative = np.cumsum(expected * gains[offset : offset + gene_count], dtype=float)
        read_genes.append(np.searchsorted(cumulative, np.sort(rng.random(depths[cell])) * cumulative[-1]))
    reads = build_csr(np.ones(depths.sum()), np.concatenate(read_genes), np.append(0, np.cumsum(depths)), gene_count)
    return drop_zeros(reads), profile_rows  # Each read is one entry, and `drop_zeros` sums the entries of a gene.

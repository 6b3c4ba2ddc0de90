import numpy as np

from sinc._counts.simulation import simulate_cells
from sinc._counts.sparse import to_sparse


def test_cells_are_balanced_by_class_and_mostly_express_their_profiles_genes():
    profiles = np.kron(np.eye(3), np.ones(20))
    cells, profile_rows = simulate_cells(to_sparse(profiles), np.array([0, 1, 1]), np.random.default_rng(0))
    assert np.bincount(profile_rows).tolist() == [100, 50, 50]
    ambient_fractions = (cells.toarray() * (profiles[profile_rows] == 0)).sum(axis=1) / cells.sum(axis=1)
    assert np.median(ambient_fractions) < 0.05
    assert 0.25 < ambient_fractions.max() < 0.55
    assert cells.nnz == np.count_nonzero(cells.toarray())
    assert 600 <= cells.sum(axis=1).min() < cells.sum(axis=1).max() <= 6000

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from sinc._adaptation.embedding import Embedding, compute_root_moments, select_variable_genes
from sinc._adaptation.neighbors import build_averaging_matrix, find_nearest_neighbors
from sinc._counts.sparse import to_sparse


@pytest.mark.parametrize("n_neighbors", [1, 7, 50, 80])
@pytest.mark.parametrize("n_queries", [0, 1, 300])
def test_search_matches_brute_force(n_queries, n_neighbors):
    # Small integers make the distances exact, and give ties, which must go to the lower index.
    rng = np.random.default_rng(0)
    queries, anchors = (rng.integers(-5, 6, (n_rows, 4)).astype(float) for n_rows in (n_queries, 50))
    expected = cdist(queries, anchors).argsort(axis=1, kind="stable")[:, :n_neighbors]
    np.testing.assert_array_equal(find_nearest_neighbors(queries, anchors, n_neighbors), expected)


def test_embedding_of_the_fitted_cells_is_centered_and_uncorrelated(draw_cells):
    counts, _ = draw_cells([40] * 5)
    coordinates = Embedding.fit(counts, np.arange(300), np.ones(300), n_components=4)(counts)
    np.testing.assert_allclose(coordinates.mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(np.corrcoef(coordinates.T), np.eye(4), atol=1e-3)


def test_averaging_includes_each_cell_and_stays_within_its_class(draw_cells):
    counts, classes = draw_cells([40] * 5)
    averaging = build_averaging_matrix(counts)
    np.testing.assert_allclose(averaging.diagonal(), 1 / 6)
    np.testing.assert_allclose(averaging @ np.eye(5)[classes], np.eye(5)[classes], atol=1e-6)


def test_planted_variable_genes_are_selected(monkeypatch):
    monkeypatch.setattr("sinc._adaptation.embedding._N_VARIABLE_GENES", 10)
    rng = np.random.default_rng(0)
    means = np.tile(np.geomspace(2, 20, 300), (200, 1))
    means[:100, ::30] *= 5
    genes = select_variable_genes(*compute_root_moments(to_sparse(rng.poisson(means))))
    np.testing.assert_array_equal(genes, np.arange(0, 300, 30))

import numpy as np

from sinc._adaptation.metacells import Metacells, PooledBatch
from sinc._adaptation.profiles import MarkerProfiles
from sinc._counts.sparse import normalize_rows, scale_rows


def test_metacells_are_pure_and_their_means_are_invariant_to_scale(draw_cells):
    counts, classes = draw_cells([100, 100, 20])
    metacells = Metacells.fit(counts, MarkerProfiles.from_scored_counts(counts, classes, 3).scores)
    memberships = metacells.compute_memberships(metacells.embedding(counts))
    np.testing.assert_allclose(memberships.sum(axis=1), 1, rtol=1e-5)
    batch = PooledBatch.from_counts(counts, memberships, np.arange(300))
    assert (batch.pooling @ np.eye(3)[classes]).max(axis=1).min() > 0.99
    np.testing.assert_allclose(batch.sizes @ batch.fractions, normalize_rows(counts).sum(axis=0), rtol=1e-4)

    scaled = PooledBatch.from_counts(scale_rows(counts, np.geomspace(0.1, 10, 220)), memberships, np.arange(300))
    np.testing.assert_allclose(scaled.fractions, batch.fractions, rtol=1e-4)
    np.testing.assert_allclose(scaled.reads, batch.reads, rtol=1e-4)

import numpy as np

from sinc._labels.counterparts import find_unrelated_pairs


def make_profiles(types, gains=1):
    """Return profiles of 200 genes, in which each of `types` raises its own ten genes 50-fold."""
    return np.where(np.arange(200) // 10 == np.array(types)[:, None], 50.0, 1.0) * gains


def test_only_the_pair_that_shares_no_markers_is_unrelated():
    gains = np.exp(np.random.default_rng(0).normal(size=200))
    pairs = find_unrelated_pairs(make_profiles([0, 1, 2]), make_profiles([0, 1, 3], gains), np.eye(3), np.eye(3))
    assert np.argwhere(pairs).tolist() == [[2, 2]]


def test_a_coarse_label_is_related_to_its_rare_subtype():
    fine, reverse = make_profiles([0, 1, 2]), np.array([[0.99, 0.01, 0], [0, 0, 1]])
    assert not find_unrelated_pairs(fine, reverse @ fine, reverse.T > 0, reverse).any()

import numpy as np
from numpy.testing import assert_allclose

from sinc._counts.sparse import to_sparse
from sinc._stats.moments import compute_log_moments

LOGS = np.array([[1, 0], [3, 0], [2, 1], [4, 1], [6, 4]], float)
COUNTS = to_sparse(np.expm1(LOGS))
CLASSES = np.array([0, 0, 1, 1, 1])


def test_moments_of_known_logs_with_an_empty_class():
    moments = compute_log_moments(COUNTS, CLASSES, 3, total=None)
    assert moments.sizes.ravel().tolist() == [2, 3, 0]
    assert_allclose(moments.means, [[2, 0], [4, 2], [0, 0]], atol=1e-5)
    assert_allclose(moments.scatter, [[2, 0], [8, 6], [0, 0]], atol=1e-4)
    assert_allclose(moments.within_variance, [10 / 3, 2], atol=1e-4)


def test_pooled_moments_exclude_each_class():
    others = compute_log_moments(COUNTS, CLASSES, 3, total=None).pool_other_classes()
    assert_allclose(others.means, [[4, 2], [2, 0], LOGS.mean(axis=0)], atol=1e-5)


def test_samples_are_scaled_to_the_total():
    moments = compute_log_moments(to_sparse(np.array([[1, 3], [100, 300]])), np.array([0, 1]), 2, total=8)
    assert_allclose(moments.means, np.log([[3, 7], [3, 7]]), rtol=1e-6)


def test_moments_of_blocks_add_up():
    first, second = (compute_log_moments(COUNTS[rows], CLASSES[rows], 2) for rows in (slice(3), slice(3, 5)))
    for left, right, expected in zip(first, second, compute_log_moments(COUNTS, CLASSES, 2), strict=True):
        assert_allclose(left + right, expected)

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import f_oneway

from sinc._stats import selection
from sinc._stats.moments import Moments


def compute_moments(*classes):
    """Return the moments of one array of shape (samples, genes) for each class."""
    classes = [np.array(values, float) for values in classes]
    statistics = [([len(values)], values.sum(axis=0), (values**2).sum(axis=0)) for values in classes]
    return Moments(*(np.array(field, float) for field in zip(*statistics, strict=True)))


def test_expression_filters_at_their_thresholds():
    detection_rate, log_mean = np.array([0.2, 0.21, 1, 1]), np.array([5, 5, 1, 0.99])
    assert selection.apply_expression_filters(detection_rate).tolist() == [False, True, True, True]
    mask = selection.apply_expression_filters(detection_rate, log_mean, min_log_mean=1)
    assert mask.tolist() == [False, True, True, False]


def test_f_scores_match_scipy():
    rng = np.random.default_rng(0)
    classes = [rng.random((size, 6)) * [1, 1, 1, 2, 3, 0] for size in (4, 7, 9)]
    scores = selection.compute_f_scores(compute_moments(*classes))
    assert_allclose(scores[:5], f_oneway(*(values[:, :5] for values in classes)).statistic, rtol=1e-6)
    assert scores[5] == -np.inf


def test_marker_score_divides_by_error_plus_median_error_plus_floor():
    # The means differ by 4, and the standard error is sqrt(2 / 4 + 2 / 4) = 1.
    scores = selection.compute_marker_scores(compute_moments([[5, 0], [7, 0]], [[1, 0], [3, 0]]), floor=0.5)
    assert_allclose(scores, [[1.6, -np.inf], [-1.6, -np.inf]])


def test_batch_effect_is_not_a_marker():
    # Gene 0 marks class 0. Gene 1 marks the first batch, which has most of class 0.
    first = [[2, 5]] * 9, [[1, 5]] * 3
    second = [[2, 1]] * 3, [[1, 1]] * 9
    pooled = compute_moments(first[0] + second[0], first[1] + second[1])
    assert selection.compute_marker_scores(pooled)[0, 1] > 0
    scores = selection.compute_marker_scores(pooled, batches=[compute_moments(*first), compute_moments(*second)])
    assert scores[0, 0] > 0 > scores[0, 1]


def test_top_ranked_markers_are_balanced_between_classes():
    scores = np.array([[90, 80, 70, 0, -1, -np.inf], [0, -1, -2, 2, 1, -np.inf]])
    ranks = selection.rank_markers(scores)
    assert ranks.tolist() == [0, -1, -2, 0, -1, -np.inf]
    assert selection.select_top_genes(ranks, 2).tolist() == [0, 3]


def test_top_genes_are_finite_and_sorted_by_index():
    scores = np.array([1, -np.inf, 3, 1, 2])
    assert selection.select_top_genes(scores, 3).tolist() == [0, 2, 4]
    assert selection.select_top_genes(scores, 10).tolist() == [0, 2, 3, 4]


def test_gene_weights_saturate_and_stay_positive():
    scores = np.array([[8, 0, -3], [0, 2, -1]])
    assert_allclose(selection.compute_gene_weights(scores, 4, 2), [1, 0.25, 0.05**2])
    assert_allclose(selection.compute_gene_weights(scores, 100, 1), [1, 0.25, 0.05])

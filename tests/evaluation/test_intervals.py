import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from sinc._evaluation.intervals import AUROC, compute_auroc_interval, compute_paired_difference, estimate_proportion

OUTCOMES = np.arange(90) < 60


def test_proportion_has_wilson_bounds_at_the_deflated_sample_sizes():
    # The lower bound counts 90 / 1.5 = 60 samples, and the upper one 90 / 1.8 = 50.
    estimate = estimate_proportion(np.arange(90) < 72, np.arange(90), np.ones(90), 1)
    low = stats.binomtest(48, 60).proportion_ci(method="wilson").low
    high = stats.binomtest(40, 50).proportion_ci(method="wilson").high
    assert estimate == pytest.approx((0.8, low, high))


def test_repeats_do_not_narrow_a_proportion():
    expected = estimate_proportion(OUTCOMES, np.arange(90), np.ones(90), 1)
    actual = estimate_proportion(np.tile(OUTCOMES, 3), np.tile(np.arange(90), 3), np.ones(270), 3)
    assert actual == pytest.approx(expected)


def test_perfectly_correlated_group_counts_as_one_sample():
    expected = estimate_proportion(OUTCOMES, np.arange(90), np.ones(90), 1)
    actual = estimate_proportion(np.repeat(OUTCOMES, 5), np.repeat(np.arange(90), 5), np.ones(450), 1)
    assert actual == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("outcome", [True, False])
def test_constant_outcomes_have_an_interval_of_nonzero_width(outcome):
    value, low, high = estimate_proportion(np.full(30, outcome), np.arange(30), np.ones(30), 1)
    assert 0 <= low <= value == outcome <= high <= 1
    assert 0.1 < high - low < 0.25


def test_auroc_with_ties_matches_scikit_learn_averaged_over_repeats():
    scores = np.random.default_rng(0).integers(4, size=(3, 90)) + OUTCOMES
    expected = np.mean([roc_auc_score(OUTCOMES, row) for row in scores])
    assert AUROC.from_scores(scores, OUTCOMES).value == pytest.approx(expected)


def test_auroc_influences_are_centered_placements():
    area = AUROC.from_scores(np.array([[1, 2, 3, 4]]), np.array([False, True, False, True]))
    assert area.value == 0.75
    assert area.influences.tolist() == [0.125, -0.125, -0.125, 0.125]


def test_auroc_interval_at_chance_matches_the_mann_whitney_variance():
    is_positive, groups, weights = np.arange(400) % 2 == 0, np.arange(400), np.ones(400)
    area = AUROC.from_scores(np.zeros((1, 400)), is_positive)
    half_width = 1.96 * np.sqrt(401 / (12 * 200 * 200))
    independent = compute_auroc_interval(area, is_positive[None], groups, weights, False)
    assert independent == pytest.approx((0.5, 0.5 - half_width, 0.5 + half_width), abs=0.002)
    cross_validated = compute_auroc_interval(area, is_positive[None], groups, weights)
    expected = 0.5, 0.5 - half_width * np.sqrt(1.5), 0.5 + half_width * np.sqrt(1.5 * 1.8)
    assert cross_validated == pytest.approx(expected, abs=0.003)


def test_paired_difference_is_a_t_test_with_an_inflated_variance():
    differences = np.random.default_rng(0).choice([-1, 0, 0, 1, 1], 50)
    mean = differences.mean()
    estimate, p_value = compute_paired_difference(mean, (differences - mean) / 50, np.arange(50))
    standard_error = np.sqrt(1.5 * (stats.sem(differences) ** 2 + 1 / 50**2))
    assert estimate == pytest.approx((mean, *stats.t.interval(0.95, 49, mean, standard_error)))
    assert p_value == pytest.approx(2 * stats.t.sf(abs(mean) / standard_error, 49))

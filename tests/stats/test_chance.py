import numpy as np
import pytest
from scipy.stats import binomtest

from sinc._stats.chance import beats_chance, compute_independence_weights, count_minority_samples

CLASSES = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 2])
GROUPS = np.array([0, 0, 0, 0, 1, 1, 2, 2, 2, 2, 2, 2])


def test_minority_samples_are_counted_by_group():
    assert count_minority_samples(CLASSES, GROUPS).tolist() == [0, 1, 1]


def test_weights_sum_to_the_independent_observations_of_each_group():
    assert compute_independence_weights(CLASSES, GROUPS).tolist() == [0.25] * 4 + [1] * 2 + [0.5] * 6
    assert compute_independence_weights(CLASSES, None).tolist() == [1] * 12


@pytest.mark.parametrize("error_count", range(0, 21, 2))
def test_decision_matches_the_binomial_test(error_count):
    classes = np.arange(40) % 2
    predictions = np.where(np.arange(40) < error_count, 1 - classes, classes)
    expected = binomtest(40 - error_count, 40, alternative="greater").pvalue < 0.001
    assert beats_chance(classes, predictions, np.ones(40)) == expected


@pytest.mark.parametrize(("sample_count", "weight", "expected"), [(10, 1, True), (8, 1, False), (80, 0.1, False)])
def test_perfect_predictions_need_ten_independent_samples(sample_count, weight, expected):
    classes = np.arange(sample_count) % 2
    assert beats_chance(classes, classes, np.full(sample_count, weight)) is expected


def test_constant_or_empty_predictions_do_not_beat_chance():
    classes = np.repeat([0, 1], [990, 10])
    assert not beats_chance(classes, np.zeros(1000, int), np.ones(1000))
    assert not beats_chance(classes[:0], classes[:0], np.ones(0))

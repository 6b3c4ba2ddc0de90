import numpy as np
import pytest

from sinc._uncertainty.validation import ValidationResult


def compute_thresholds(classes, true_probability, coverage):
    result = ValidationResult(classes, classes, true_probability, None, "", False, True)
    return result.compute_conformal_thresholds(classes.max() + 1, coverage)


def test_the_threshold_is_the_conformal_order_statistic():
    # Of 99 scores, a 100th is at least as large as the 10th smallest with a probability of 0.9.
    scores = np.random.default_rng(0).permutation(np.arange(1, 100) / 1000)
    assert compute_thresholds(np.zeros(99, int), scores, 0.9) == pytest.approx([0.010])


def test_a_small_class_uses_the_pooled_threshold():
    classes = np.repeat([0, 1], [94, 5])
    scores = np.append(np.arange(6, 100), np.arange(1, 6)) / 1000
    assert compute_thresholds(classes, scores, 0.9) == pytest.approx([0.014, 0.010])


def test_an_easy_class_is_a_candidate_from_twice_the_miscoverage():
    assert compute_thresholds(np.zeros(99, int), np.full(99, 0.99), 0.9) == pytest.approx([0.2])


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.95])
def test_each_class_is_covered_at_the_requested_rate(coverage):
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1], 5000)
    upper_bounds = np.array([0.3, 0.9])
    thresholds = compute_thresholds(classes, rng.uniform(0, upper_bounds[classes]), coverage)
    assert 1 - thresholds / upper_bounds == pytest.approx([coverage, coverage], abs=0.015)

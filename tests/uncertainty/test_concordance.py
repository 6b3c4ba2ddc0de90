import numpy as np
import pytest

from sinc._uncertainty import concordance

REPLICATE_PREDICTIONS = np.array([[0, 1, 2], [0, 1, 1], [0, 2, 0], [0, 1, 2]])


def test_agreement_is_with_the_original_prediction():
    actual = concordance.compute_agreement(iter(REPLICATE_PREDICTIONS), np.array([0, 2, 2]))
    np.testing.assert_array_equal(actual, [1, 0.25, 0.5])


def test_majority_fraction_is_of_the_most_frequent_class():
    np.testing.assert_array_equal(concordance.compute_majority_fraction(iter(REPLICATE_PREDICTIONS)), [1, 0.75, 0.5])


@pytest.mark.parametrize(
    ("prediction", "noise", "confidence", "depth", "expected"),
    [
        (0, 1, 0.99, 500, True),
        (1, 1, 0.99, 500, False),
        (0, 1.2, 0.99, 500, False),
        (0, 1, 0.9, 500, False),
        (0, 1, 0.99, 100, False),
    ],
)
def test_stable_prediction_needs_margin_confidence_and_depth(prediction, noise, confidence, depth, expected):
    arguments = (np.array([value]) for value in ([12.0, 2, -5], prediction, noise, confidence, depth))
    assert concordance.find_stable_predictions(*arguments).tolist() == [expected]


def test_replicates_are_reproducible_and_have_the_technical_variance():
    variance = np.array([0, 0.04, 0.25])
    replicates = concordance.draw_replicates(variance, 2000)
    np.testing.assert_allclose(np.log([replicate.gains for replicate in replicates]).var(axis=0), variance, rtol=0.1)
    np.testing.assert_array_equal(concordance.draw_replicates(variance, 1)[0].gains, replicates[0].gains)


def test_scale_factors_are_log_uniform():
    log_factors = np.log(concordance.draw_scale_factors(2, 2000))
    np.testing.assert_allclose(np.quantile(log_factors, [0, 0.25, 0.5, 1]), [-2, -1, 0, 2], atol=0.1)

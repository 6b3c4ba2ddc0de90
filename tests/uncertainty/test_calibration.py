import numpy as np
import pytest
from scipy.special import softmax

from sinc._uncertainty.calibration import Calibration

N_SAMPLES = 6000


def draw_classes(logits, temperatures):
    """Return the true probabilities under `temperatures`, and classes that are drawn from them."""
    probabilities = softmax(logits / temperatures, axis=1)
    return probabilities, np.random.default_rng(1).multinomial(1, probabilities).argmax(axis=1)


@pytest.mark.parametrize(("temperature", "n_classes"), [(0.5, 2), (3, 4), (1, 40)])
def test_planted_temperature_is_recovered(temperature, n_classes):
    logits = 2.5 * temperature * np.random.default_rng(0).normal(size=(N_SAMPLES, n_classes))
    expected, classes = draw_classes(logits, temperature)
    depths = np.full(N_SAMPLES, 500)
    calibration = Calibration.fit(logits, classes, depths, N_SAMPLES)
    assert calibration.gap_scale / np.exp(calibration.coefficients[0]) == pytest.approx(temperature, rel=0.1)
    assert np.abs(calibration.compute_probabilities(logits, depths) - expected).max(axis=1).mean() < 0.02


def test_temperature_follows_depth_and_is_not_extrapolated():
    rng = np.random.default_rng(0)
    logits, depths = 3 * rng.normal(size=(N_SAMPLES, 3)), rng.permutation(np.geomspace(30, 3000, N_SAMPLES))
    expected, classes = draw_classes(logits, np.sqrt(500 / depths)[:, None])
    calibration = Calibration.fit(logits, classes, depths, N_SAMPLES)
    assert np.abs(calibration.compute_probabilities(logits, depths) - expected).max(axis=1).mean() < 0.02
    at_maximum, beyond = calibration.compute_probabilities(logits[[0, 0]], np.array([3000, 30_000]))
    np.testing.assert_allclose(beyond, at_maximum)


def test_small_study_without_errors_is_not_certain():
    classes = np.arange(18) % 2
    logits, depths = 5 * np.eye(2)[classes], np.full(18, 500)
    confidence = Calibration.fit(logits, classes, depths, 18).compute_probabilities(logits, depths).max(axis=1)
    np.testing.assert_allclose(confidence, 19 / 20, atol=0.005)


def test_uninformative_calibration_keeps_the_order_and_excluded_classes():
    (probabilities,) = Calibration.make_uninformative().compute_probabilities(np.array([[1, 4, -np.inf]]), np.ones(1))
    assert 0.5 < probabilities[1] < 0.55
    assert probabilities[2] == 0

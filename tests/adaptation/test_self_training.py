import numpy as np

from sinc._adaptation.self_training import Discriminant


def test_discriminant_corrects_noisy_priors_and_omits_an_absent_class():
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=600)
    coordinates = 6 * np.eye(3)[classes] + rng.normal(size=(600, 3))
    noisy_classes = np.where(rng.random(600) < 0.3, rng.integers(3, size=600), classes)
    priors = np.exp(np.eye(4)[noisy_classes] - [0, 0, 0, 1e4])
    probabilities = np.exp(Discriminant.fit(coordinates, priors).compute_log_probabilities(coordinates))
    assert np.mean(probabilities.argmax(axis=1) == classes) > 0.99
    assert probabilities[:, 3].mean() < 1e-3
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_too_few_cells_give_equal_probabilities():
    coordinates = np.random.default_rng(0).normal(size=(9, 3))
    discriminant = Discriminant.fit(coordinates, np.tile([0.9, 0.1], (9, 1)))
    np.testing.assert_allclose(discriminant.compute_log_probabilities(coordinates), np.log(0.5))

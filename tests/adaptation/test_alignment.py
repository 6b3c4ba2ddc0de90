import numpy as np
import pytest

from sinc._adaptation import scores
from sinc._adaptation.alignment import Alignment
from sinc._adaptation.batch_model import BatchModel, MatchedSample
from sinc._adaptation.profiles import MarkerProfiles


@pytest.fixture
def match_sample(draw_cells):
    """Return a function that matches counts to a reference of the first 4 classes, with an uninformative classifier."""
    profiles = MarkerProfiles.from_scored_counts(*draw_cells([100] * 4), 4)
    return lambda counts: MatchedSample.fit(
        counts, classify_uniformly(counts), np.ones(300, bool), profiles, np.ones(4, bool)
    )


@pytest.fixture
def fit_alignment(match_sample):
    return lambda counts: Alignment.fit(match_sample(counts), classify_uniformly)


def classify_uniformly(counts):
    return np.full((counts.shape[0], 4), 0.25, np.float32)


def compute_features(sample, counts):
    locations, features = BatchModel.from_sample(sample).describe_cells(counts)
    return features, Alignment.fit(sample, classify_uniformly).compute_class_features(locations, features)


def test_gains_and_classes_are_recovered_and_a_new_type_is_novel(draw_cells, log_gains, match_sample, fit_alignment):
    counts, classes = draw_cells([150, 40, 40, 40, 40], log_gains)
    alignment = fit_alignment(counts)
    assert np.corrcoef(alignment.log_gains, log_gains)[0, 1] > 0.95
    np.testing.assert_array_equal(alignment.predictions[classes < 4], classes[classes < 4])
    logits = scores.compute_misfit_logits(scores.load_weights(), compute_features(match_sample(counts), counts)[0])
    np.testing.assert_array_equal(logits > 0, classes == 4)


def test_the_correction_grows_with_the_number_of_populations(draw_cells, log_gains, fit_alignment):
    compositions = [[1], [200], [200, 5], [200, 100], [100] * 4]
    slopes = [np.polyfit(log_gains, fit_alignment(draw_cells(x, log_gains)[0]).log_gains, 1)[0] for x in compositions]
    assert slopes[:2] == pytest.approx([0, 0], abs=0.01)
    assert 0.1 < slopes[2] < slopes[3] < slopes[4]
    assert slopes[4] == pytest.approx(0.9, abs=0.1)


def test_the_fit_does_not_depend_on_the_order_of_the_cells(draw_cells, log_gains, match_sample):
    counts, _ = draw_cells([60] * 4, log_gains)
    shuffled = counts[np.random.default_rng(0).permutation(240)]
    expected, actual = (compute_features(match_sample(cells), counts) for cells in (counts, shuffled))
    np.testing.assert_allclose(actual[1], expected[1], atol=0.01)
    np.testing.assert_allclose(actual[0].misfit, expected[0].misfit, atol=0.01)


@pytest.mark.parametrize("strength", [0, 0.5, 1])
def test_class_evidence_keeps_excluded_classes_and_vanishes_without_strength(draw_cells, match_sample, strength):
    counts, _ = draw_cells([20] * 4)
    evidence = scores.ClassEvidence.from_features(
        scores.load_weights(), *compute_features(match_sample(counts), counts), strength
    )
    actual = evidence.compute_probabilities(np.tile([*np.log([0.5, 0.3, 0.2]), -np.inf], (80, 1)))
    np.testing.assert_allclose(actual.sum(axis=1), 1, rtol=1e-5)
    assert not actual[:, 3].any()
    assert np.allclose(actual, [0.5, 0.3, 0.2, 0]) == (strength == 0)

import numpy as np
import pytest

from sinc._counts.sparse import to_sparse
from sinc._uncertainty.droplets import DropletClassifier

MARKERS = np.arange(400)
CLASSES = np.arange(400) % 4
PROFILES = 0.02 + np.repeat(np.eye(4), 100, axis=1)
"""The mean counts of 4 classes, with 100 markers each."""


def draw_counts(means, seed):
    return to_sparse(np.random.default_rng(seed).poisson(means))


@pytest.fixture(scope="module")
def classifier():
    return DropletClassifier.fit(draw_counts(PROFILES[CLASSES], 0), CLASSES, MARKERS)


def test_singlets_and_doublets_are_separated(classifier):
    singlets = classifier(draw_counts(PROFILES[CLASSES], 1))
    doublets = classifier(draw_counts(PROFILES[CLASSES] + PROFILES[(CLASSES + 1) % 4], 2))
    assert np.max(singlets) < 0.5
    assert np.mean(doublets.doublet > singlets.doublet.max()) > 0.98
    assert np.median(doublets.doublet) > 0.5 > doublets.empty.max()


def test_ambient_rna_is_empty_rather_than_a_doublet(classifier):
    doublet, empty = classifier(draw_counts(np.tile(0.3 * PROFILES.mean(axis=0), (200, 1)), 1))
    assert np.mean(empty > np.maximum(doublet, 0.5)) > 0.95


def test_fit_on_a_query_raises_the_probabilities(classifier):
    query_classifier = DropletClassifier.fit(draw_counts(PROFILES[CLASSES], 0), CLASSES, MARKERS, is_query=True)
    counts = draw_counts(PROFILES[CLASSES] + 0.4 * PROFILES[(CLASSES + 1) % 4], 1)
    assert query_classifier(counts).doublet.mean() > classifier(counts).doublet.mean()


@pytest.mark.parametrize("classes", [CLASSES[:49], np.full(100, 2)], ids=["too few cells", "one class"])
def test_fit_returns_none_without_enough_data(classes):
    assert DropletClassifier.fit(draw_counts(PROFILES[classes], 0), classes, MARKERS) is None

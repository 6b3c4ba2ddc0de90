from dataclasses import replace

import numpy as np
import pytest

from sinc._counts.sparse import mask_genes, to_sparse
from sinc._uncertainty.novelty import NoveltyModel

IS_MARKER = np.pad(np.repeat(np.eye(4), 40, axis=1), [(0, 0), (0, 440)])
PROFILES = np.exp(np.random.default_rng(0).normal(-1, 0.7, 600)) * (1 + 9 * IS_MARKER)
"""The mean counts of 4 classes. The last is not in the reference."""
CLASSES = np.arange(300) % 3
ALL_GENES = np.ones(600, bool)


def draw_counts(classes, depth_factor=1, seed=2):
    return to_sparse(np.random.default_rng(seed).poisson(depth_factor * PROFILES[classes]))


@pytest.fixture(scope="module")
def novelty_model():
    counts = draw_counts(CLASSES, seed=1)
    return NoveltyModel.fit(counts, CLASSES, np.arange(300) % 5, 5 * IS_MARKER[:3], 0.1, np.random.default_rng(0))


@pytest.mark.parametrize("depth_factor", [1, 0.25])
def test_only_a_new_or_wrong_class_is_novel_at_any_depth(novelty_model, depth_factor):
    scorer = novelty_model.make_scorer(ALL_GENES, is_bulk=False)
    assert np.mean(scorer(draw_counts(CLASSES, depth_factor), CLASSES) > 0.5) < 0.01
    assert np.mean(scorer(draw_counts(np.full(300, 3), depth_factor), CLASSES) > 0.5) > 0.95
    assert scorer(draw_counts((CLASSES + 1) % 3, depth_factor), CLASSES).min() > 0.5


def test_unmeasured_genes_change_neither_depth_nor_status(novelty_model):
    measured = np.arange(600) % 2 == 0
    scorer, counts = novelty_model.make_scorer(measured, is_bulk=False), draw_counts(CLASSES)
    expected_depth = np.diff(counts.indptr).mean()
    assert scorer.estimate_depths(mask_genes(counts, measured)).mean() == pytest.approx(expected_depth, rel=0.02)
    assert np.mean(scorer(mask_genes(counts, measured), CLASSES) > 0.5) < 0.03
    assert scorer(mask_genes(draw_counts(np.full(300, 3)), measured), CLASSES).min() > 0.5


def test_empty_sample_has_a_finite_score(novelty_model):
    assert np.isfinite(
        novelty_model.make_scorer(ALL_GENES, is_bulk=False)(draw_counts(CLASSES[:1], 0), CLASSES[:1])
    ).all()


def test_missing_class_profile_is_reported_as_damage(novelty_model):
    scorer = replace(novelty_model, centers=novelty_model.centers[:2]).make_scorer(ALL_GENES, is_bulk=False)
    with pytest.raises(ValueError, match="damaged"):
        scorer(draw_counts(CLASSES), CLASSES)

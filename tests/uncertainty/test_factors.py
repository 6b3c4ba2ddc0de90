import numpy as np
import pytest

from sinc._counts.sparse import count_detected_genes, to_sparse
from sinc._uncertainty.factors import FactorNovelty

GENE_COUNT = 600
LOG_MEANS = np.random.default_rng(0).normal(4, 1.5, GENE_COUNT)
LOADINGS = 0.5 * np.random.default_rng(1).normal(size=(5, GENE_COUNT))


def draw_counts(sample_count, seed, shift=0):
    """Draw samples that vary along `LOADINGS`, with `shift` added to their log expression."""
    rng = np.random.default_rng(seed)
    logs = LOG_MEANS + shift + rng.normal(size=(sample_count, 5)) @ LOADINGS
    return rng.poisson(np.exp(logs + 0.3 * rng.normal(size=logs.shape)))


def compute_z_scores(model, counts, genes):
    counts = to_sparse(counts[:, genes])
    return model.select_genes(genes).compute_z_scores(counts, count_detected_genes(counts) * GENE_COUNT / len(genes))


@pytest.fixture(scope="module")
def factor_novelty():
    return FactorNovelty.fit(to_sparse(draw_counts(100, 2)), np.arange(100) % 5, 0.02, np.random.default_rng(0))


@pytest.mark.parametrize("gene_step", [1, 3])
def test_only_a_shift_outside_the_factors_is_novel(factor_novelty, gene_step):
    genes, along_factor = np.arange(0, GENE_COUNT, gene_step), 1.5 * LOADINGS[0]
    outside_factors = np.random.default_rng(3).permutation(along_factor)
    assert abs(np.median(compute_z_scores(factor_novelty, draw_counts(100, 4), genes))) < 1
    assert np.mean(compute_z_scores(factor_novelty, draw_counts(100, 4, along_factor), genes) > 3.3) < 0.03
    assert np.mean(compute_z_scores(factor_novelty, draw_counts(100, 4, outside_factors), genes) > 3.3) > 0.9


def test_the_expected_distance_follows_the_depth(factor_novelty):
    counts = np.random.default_rng(5).binomial(draw_counts(100, 4), 0.05)
    assert abs(np.median(compute_z_scores(factor_novelty, counts, np.arange(GENE_COUNT)))) < 1.5


@pytest.mark.parametrize("sample_count", [2, 4, 30])
def test_scores_are_finite_without_validation_folds_and_for_an_empty_sample(sample_count):
    reference, folds = to_sparse(draw_counts(sample_count, 2)), np.full(sample_count, -1)
    model = FactorNovelty.fit(reference, folds, 0.02, np.random.default_rng(0))
    assert np.isfinite(compute_z_scores(model, draw_counts(2, 4) * [[1], [0]], np.arange(GENE_COUNT))).all()

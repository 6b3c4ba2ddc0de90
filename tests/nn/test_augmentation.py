"""Test that `pp.augment` and the training step draw from the distributions that docs/method.md describes.

All input samples are identical, so every difference between the augmented copies comes from the augmentation.
"""

from typing import Any, NamedTuple

import anndata as ad
import jax
import numpy as np
import pytest
from scipy import stats

import sinc
from sinc._nn import training
from sinc._nn.config import STEPS_PER_CHUNK

GENE_COUNT = 2048  # The training step does not pad this number of genes.
SAMPLE_COUNT = 1280
SHALLOW_COUNTS = np.repeat([2, 5, 11, 19], GENE_COUNT // 4)
DEEP_COUNTS = np.repeat([2003, 5003, 11003, 19001], GENE_COUNT // 4)
LABELS = np.arange(SAMPLE_COUNT) % 2
RECORDED_MINIBATCHES = []


class IdentityEncoding:
    """An encoding that returns the augmented counts, with zeros in the unmeasured genes."""

    weights = 1

    def compress_counts(self, counts, xp):
        return counts

    def compute_scale_and_offset(self, squared_norms, measured, xp):
        return 1, 0


class RecordingAugmentation(NamedTuple):
    """Wraps an augmentation, and copies its input and output from the jitted step to `RECORDED_MINIBATCHES`."""

    augmentation: Any

    @property
    def noise_count(self):
        return self.augmentation.noise_count

    def encode_minibatch(self, encoding, counts, *arguments):
        augmented = self.augmentation.encode_minibatch(IdentityEncoding(), counts, *arguments)
        jax.debug.callback(lambda *arrays: RECORDED_MINIBATCHES.append(np.array(arrays, float)), counts, augmented)
        return self.augmentation.encode_minibatch(encoding, counts, *arguments)


def record_training(classifier, counts, **fit_options):
    """Fit `classifier`. Return the samples of all of its minibatches, before and after augmentation."""
    train_network = training.train_network

    def train_and_record(weights, counts, classes, encoding, augmentation, *arguments):
        return train_network(weights, counts, classes, encoding, RecordingAugmentation(augmentation), *arguments)

    RECORDED_MINIBATCHES.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "train_network", train_and_record)
        classifier.fit(counts, LABELS, **fit_options)
    jax.effects_barrier()
    return np.concatenate(RECORDED_MINIBATCHES, axis=1)


def make_classifier(augment):
    """Return a classifier that keeps every gene, and trains on `SAMPLE_COUNT` augmented samples."""
    return sinc.classifiers.SincClassifier(
        n_genes=GENE_COUNT,
        hidden=(4,),
        n_steps=STEPS_PER_CHUNK,
        batch_size=SAMPLE_COUNT // STEPS_PER_CHUNK,
        power=0.5,
        augment=augment,
    )


def augment_in_training(sample, perturbations):
    original, augmented = record_training(make_classifier(perturbations), np.tile(sample, (SAMPLE_COUNT, 1)))
    np.testing.assert_allclose(original, np.broadcast_to(sample, original.shape), rtol=1e-6)
    return augmented


def augment_in_preprocessing(sample, perturbations):
    adata = ad.AnnData(np.tile(sample, (SAMPLE_COUNT, 1)))
    sinc.pp.augment(adata, kinds=perturbations)
    return adata.layers["sinc_augmented"].toarray().astype(float)


@pytest.fixture(params=[augment_in_preprocessing, augment_in_training], ids=["pp.augment", "training step"])
def augment_sample(request):
    """A function that returns `SAMPLE_COUNT` copies of one sample, with the named perturbations applied."""
    return request.param


def assert_distribution(values, cdf):
    """Assert that the Kolmogorov-Smirnov distance of `values` from `cdf` is within sampling error."""
    assert stats.kstest(values, cdf).statistic < 0.06


def test_counts_are_unchanged_without_perturbations(augment_sample):
    assert (augment_sample(SHALLOW_COUNTS, []) == SHALLOW_COUNTS).all()


@pytest.mark.parametrize(
    ("sample", "min_fraction", "skew"), [(SHALLOW_COUNTS, 0.1, 1.6), (DEEP_COUNTS, 0.001, 2.5)], ids=["shallow", "deep"]
)
def test_keep_fractions_range_from_the_minimum_depth_to_1(augment_sample, sample, min_fraction, skew):
    fractions = augment_sample(sample, ["depth"]).sum(axis=1) / sample.sum()
    assert (fractions.min(), fractions.max()) == pytest.approx((min_fraction, 1), rel=0.1)
    assert_distribution((np.log(fractions) / np.log(min_fraction)) ** (1 / skew), stats.uniform.cdf)


def test_thinned_counts_have_binomial_moments_and_zero_probability(augment_sample):
    thinned = augment_sample(SHALLOW_COUNTS, ["depth"])
    assert ((thinned == np.rint(thinned)) & (thinned >= 0) & (thinned <= SHALLOW_COUNTS)).all()
    fractions = thinned.sum(axis=1) / SHALLOW_COUNTS.sum()
    for count in np.unique(SHALLOW_COUNTS):
        actual, expected = thinned[:, count == SHALLOW_COUNTS], stats.binom(count, fractions)
        assert actual.mean() == pytest.approx(expected.mean().mean(), rel=0.02)
        assert actual.var(axis=1).mean() == pytest.approx(expected.var().mean(), rel=0.08)
        assert (actual == 0).mean() == pytest.approx(expected.pmf(0).mean(), abs=0.003)


def test_values_that_are_not_counts_are_not_thinned(augment_sample):
    sample = np.random.default_rng(0).lognormal(3, 1, GENE_COUNT)
    np.testing.assert_allclose(augment_sample(sample, ["depth"]) / sample, 1, rtol=1e-6)


@pytest.mark.parametrize(("sample", "max_sd"), [(SHALLOW_COUNTS, 0.6), (DEEP_COUNTS, 1.5)], ids=["shallow", "deep"])
def test_noise_is_log_normal_with_a_uniform_sd_plus_the_technical_variance(augment_sample, sample, max_sd):
    log_gains = np.log(augment_sample(sample, ["noise"]) / sample)
    rng = np.random.default_rng(0)
    technical_variance = {count: np.log1p(rng.poisson(count, 100_000)).var() for count in np.unique(sample)}
    excess_variances = np.array(
        [(log_gains[:, sample == count] ** 2).mean(axis=1) - variance for count, variance in technical_variance.items()]
    )
    np.testing.assert_allclose(excess_variances.mean(axis=1), max_sd**2 / 3, rtol=0.08)
    assert_distribution(np.sqrt(excess_variances[-1].clip(0)), stats.uniform(0, max_sd).cdf)
    standardized = stats.zmap(log_gains, log_gains[:, sample == sample[-1]], axis=1)[:, sample == sample[-1]]
    assert stats.kstest(standardized.ravel(), stats.norm.cdf).statistic < 0.005
    assert log_gains.mean() == pytest.approx(0, abs=0.005)


def test_trend_is_linear_in_log_expression_with_a_normal_slope(augment_sample):
    log_gains = np.log(augment_sample(SHALLOW_COUNTS, ["trend"]) / SHALLOW_COUNTS)
    expression_level = stats.zscore(np.log(SHALLOW_COUNTS))
    slopes = log_gains @ expression_level / GENE_COUNT
    np.testing.assert_allclose(log_gains, np.outer(slopes, expression_level), atol=2e-3)
    assert_distribution(slopes, stats.norm(0, 0.5).cdf)


def test_panel_masks_up_to_80_percent_of_the_genes_at_random(augment_sample):
    masked = augment_sample(SHALLOW_COUNTS, ["panel"])
    is_masked = masked == 0
    assert (is_masked | (masked == SHALLOW_COUNTS)).all()
    assert is_masked.mean(axis=1).max() == pytest.approx(0.8, abs=0.03)
    assert_distribution(np.sqrt(is_masked.mean(axis=1) / 0.8), stats.uniform.cdf)
    np.testing.assert_allclose(is_masked.mean(axis=0), 0.8 / 3, atol=0.06)


def test_batch_applies_the_shift_to_a_random_target_batch():
    batches = np.arange(SAMPLE_COUNT) // 2 % 2
    log_shift = np.log(2) * np.resize([1, -1], GENE_COUNT)
    counts = np.rint(DEEP_COUNTS * np.exp(np.outer(batches, log_shift)))
    original, augmented = record_training(make_classifier(["batch"]), counts, batches=batches)
    directions = np.where(original[:, 0] == DEEP_COUNTS[0], 1, -1)
    is_shifted = (augmented != original).any(axis=1)
    assert is_shifted.mean() == pytest.approx(0.5, abs=0.05)
    log_gains = np.log(augmented / original)[is_shifted]
    # The classifier is scale invariant, so a sample's mean log gain is arbitrary.
    log_gains -= log_gains.mean(axis=1, keepdims=True)
    shrinkage = 0.9  # Each of the two classes has a precision of about 4.5, and the prior has 1.
    np.testing.assert_allclose(log_gains, shrinkage * np.outer(directions[is_shifted], log_shift), rtol=0.02)


def test_sinc_paper_adds_a_uniform_shift_and_gaussian_noise_to_half_of_the_samples():
    counts = np.outer(np.where(LABELS, 9, 1), SHALLOW_COUNTS)
    max_shift = np.log(9) / 2
    technical_variance = np.resize([0.01, 0.25], GENE_COUNT)
    classifier = sinc.classifiers.SincPaperClassifier(
        n_genes=GENE_COUNT, hidden=(4,), n_epochs=1, batch_size=2 * SAMPLE_COUNT // STEPS_PER_CHUNK
    )
    original, augmented = record_training(classifier, counts, technical_variance=technical_variance)
    changes = (augmented - original)[(augmented != original).any(axis=1)]
    assert (len(original), len(changes)) == (2 * SAMPLE_COUNT, SAMPLE_COUNT)
    shifts = changes.mean(axis=1)
    assert_distribution(shifts, stats.uniform(-max_shift, 2 * max_shift).cdf)
    standardized = (changes - shifts[:, None]) / np.sqrt(technical_variance[classifier.genes_])
    assert stats.kstest(standardized.ravel(), stats.norm.cdf).statistic < 0.005

import numpy as np
import pytest
from scipy import stats

from sinc._counts.resampling import (
    NoiseBank,
    Replicate,
    compute_depth_ratios,
    compute_log_depth_radius,
    downsample_counts,
    get_noise_bank,
    make_entry_resampler,
    resample_counts,
    thin_dense_counts,
)
from sinc._counts.sparse import replace_values, to_sparse

DRAW_COUNT = 100_000


def slice_noise(offset, gene_count):
    return NoiseBank(*(numbers[offset : offset + gene_count] for numbers in get_noise_bank(gene_count)))


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    return rng.poisson(rng.lognormal(1, 2, 500), (8, 500)).astype(np.float32)


@pytest.mark.parametrize("keep_fraction", [0.05, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("count", [1, 2, 5, 30, 1000])
def test_thinning_has_the_binomial_mean_variance_and_zero_probability(count, keep_fraction):
    counts, replicate = to_sparse(np.full((1, DRAW_COUNT), count)), Replicate(keep_fraction, 0, np.ones(DRAW_COUNT))
    thinned = resample_counts(counts, replicate, np.array([True])).toarray()[0].astype(float)
    expected = stats.binom(count, keep_fraction)
    # Only the probability of 0 is exact. The normal approximation of other values is too high for a small mean.
    mean_tolerance, variance_tolerance = (0.07, 0.22) if count > 1 and expected.mean() < 0.5 else (0.025, 0.1)
    assert thinned.mean() == pytest.approx(expected.mean(), rel=mean_tolerance)
    assert thinned.var() == pytest.approx(expected.var(), rel=variance_tolerance)
    assert np.mean(thinned == 0) == pytest.approx(expected.pmf(0), abs=0.005)
    assert np.isin(thinned, np.arange(count + 1)).all()


@pytest.mark.parametrize("array_library", ["numpy", "jax.numpy"])
def test_dense_thinning_equals_the_numba_kernel(counts, array_library):
    xp = pytest.importorskip(array_library)
    keep_fractions = np.linspace(0.1, 1, len(counts), dtype=np.float32)
    expected = resample_counts(to_sparse(counts), Replicate(keep_fractions, 17, np.ones(500)), keep_fractions < 1)
    actual = thin_dense_counts(xp.asarray(counts), xp.asarray(keep_fractions[:, None]), slice_noise(17, 500), xp)
    np.testing.assert_array_equal(actual, expected.toarray())
    np.testing.assert_array_equal(actual[-1], counts[-1])


def test_non_integer_samples_are_not_thinned(counts):
    counts[::2] *= 0.37
    thinned = downsample_counts(to_sparse(counts), 0.01, np.random.default_rng(0)).toarray()
    np.testing.assert_array_equal(thinned[::2], counts[::2])
    assert (thinned[1::2].sum(axis=1) < counts[1::2].sum(axis=1)).all()


def test_gains_multiply_the_thinned_counts(counts):
    gains, is_integer = np.linspace(0.5, 2, 500), np.arange(8) % 2 == 0
    actual = resample_counts(to_sparse(counts), Replicate(0.5, 3, gains), is_integer)
    without_gains = resample_counts(to_sparse(counts), Replicate(0.5, 3, np.ones(500)), is_integer)
    np.testing.assert_allclose(actual.toarray(), without_gains.toarray() * gains, rtol=1e-6)


def test_resampling_several_replicates_equals_resampling_each(counts):
    counts, is_integer = to_sparse(counts), np.arange(8) > 0
    replicates = [Replicate(0.4, offset, np.linspace(1, 2 + offset, 500)) for offset in (0, 5, 1000)]
    values = make_entry_resampler(replicates)(counts, is_integer)
    for replicate_values, replicate in zip(values.T, replicates, strict=True):
        expected = resample_counts(counts, replicate, is_integer)
        np.testing.assert_array_equal(replace_values(counts, replicate_values).toarray(), expected.toarray())


def test_the_log_depth_radius_ignores_empty_samples():
    assert compute_log_depth_radius(np.array([0, 100, 250, 400])) == pytest.approx(np.log(2))


def test_depth_ratios_compare_query_percentiles_with_the_reference_median():
    query, reference = to_sparse(np.arange(100, 1101, 100)[:, None]), to_sparse([[50], [100], [900]])
    assert compute_depth_ratios(query, reference) == pytest.approx((2, 10))
    assert compute_depth_ratios(to_sparse([[0.5]]), reference) == (1, 1)

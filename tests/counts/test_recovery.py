import numpy as np
import pytest
from support import assert_same_predictions, predict_labels, replace_matrix, train_fast

from sinc._counts.recovery import ValueScale, estimate_read_counts, find_integer_rows, recover_counts
from sinc._counts.sparse import to_sparse

LOG_BASES = [np.e, 2, 10]
UNITS = np.array([0.37, 1.9, 13.1])


@pytest.fixture
def counts():
    return np.random.default_rng(0).geometric(0.4, (3, 300)) - 1


def test_raw_counts_are_returned_without_a_copy(counts):
    values = to_sparse(counts)
    recovered, scales, units = recover_counts(values, LOG_BASES)
    assert recovered is values
    assert (scales.tolist(), units.tolist()) == ([ValueScale.COUNTS] * 3, [1] * 3)


@pytest.mark.parametrize(
    ("transform", "expected_scale"),
    [
        pytest.param(lambda x: x, ValueScale.COUNTS, id="scaled"),
        pytest.param(lambda x: x.round(2), ValueScale.COUNTS, id="scaled and rounded"),
        pytest.param(np.log1p, ValueScale.LOGGED, id="natural log"),
        pytest.param(lambda x: np.log2(1 + x), ValueScale.LOGGED, id="log2"),
        pytest.param(lambda x: np.log10(1 + x), ValueScale.LOGGED, id="log10"),
        pytest.param(lambda x: np.log1p(x).round(3), ValueScale.LOGGED, id="rounded log"),
    ],
)
def test_counts_and_units_are_recovered(counts, transform, expected_scale):
    recovered, scales, units = recover_counts(to_sparse(transform(counts * UNITS[:, None])), LOG_BASES)
    np.testing.assert_array_equal(recovered.toarray(), counts)
    np.testing.assert_allclose(units, UNITS, rtol=0.002)
    assert scales.tolist() == [expected_scale] * 3


def test_the_smallest_count_need_not_be_one():
    recovered, _, units = recover_counts(to_sparse(0.7 * np.array([[3, 0, 4, 10]])))
    assert recovered.toarray().tolist() == [[3, 0, 4, 10]]
    assert units == pytest.approx(0.7)


def test_each_sample_is_recovered_independently(counts):
    values = np.vstack([counts[0], np.log1p(1.9 * counts[1]), np.zeros(300)])
    recovered, scales, _ = recover_counts(to_sparse(values), LOG_BASES)
    np.testing.assert_array_equal(recovered.toarray(), counts * [[1], [1], [0]])
    assert scales.tolist() == [ValueScale.COUNTS, ValueScale.LOGGED, ValueScale.UNDECIDED]


@pytest.mark.parametrize(
    ("transform", "expected_scale"),
    [
        pytest.param(lambda tpm: tpm, ValueScale.LINEAR, id="TPM"),
        pytest.param(lambda tpm: tpm.round(2), ValueScale.LINEAR, id="rounded TPM"),
        pytest.param(lambda tpm: np.log2(1 + tpm), ValueScale.LIKELY_LOGGED, id="logged TPM"),
    ],
)
def test_values_that_fit_no_unit_are_unchanged(transform, expected_scale):
    levels = np.random.default_rng(0).lognormal(0, 2, (1, 5000))
    values = to_sparse(transform(levels / levels.sum() * 1e6))
    recovered, scales, units = recover_counts(values, LOG_BASES)
    np.testing.assert_array_equal(recovered.toarray(), values.toarray())
    assert (scales.tolist(), units.tolist()) == ([expected_scale], [1])


def test_read_counts_are_estimated_only_for_non_integer_samples():
    values = to_sparse([[30, 0, 2], [1000.5, 0, 2], [0, 0, 0]])
    assert find_integer_rows(values).tolist() == [True, False, True]
    assert estimate_read_counts(values).tolist() == [32, 10, 0]


@pytest.mark.parametrize("base", LOG_BASES)
@pytest.mark.parametrize(("decimals", "min_count"), [(3, 0), (4, 0), (4, 50), (5, 0)])
def test_rounded_logs_of_bulk_counts_are_recovered(base, decimals, min_count):
    counts = np.rint(np.random.default_rng(0).lognormal(5, 2.5, (2, 5000))) + min_count
    values = (np.log1p(counts) / np.log(base)).round(decimals)
    recovered, scales, _ = recover_counts(to_sparse(values), LOG_BASES)
    assert scales.tolist() == [ValueScale.LOGGED] * 2
    np.testing.assert_allclose(recovered.toarray(), counts, rtol=2.5 * 10.0**-decimals)


def test_rounded_logs_of_bulk_cpm_are_recovered():
    counts = np.rint(np.random.default_rng(0).lognormal(5, 2.5, (2, 5000)))
    values = np.log2(1 + counts / counts.sum(axis=1, keepdims=True) * 1e6).round(4)
    np.testing.assert_allclose(recover_counts(to_sparse(values), LOG_BASES)[0].toarray(), counts, rtol=0.005)


@pytest.mark.parametrize("decimals", [1, 2, 3, 4])
def test_rounded_logs_of_tpm_are_not_verified(decimals):
    values = np.log2(1 + np.random.default_rng(0).lognormal(0, 2, (20, 5000))).round(decimals)
    assert set(recover_counts(to_sparse(values), LOG_BASES)[1]) == {ValueScale.LIKELY_LOGGED}


def test_xena_logs_give_the_predictions_of_the_counts(load_dataset):
    samples = load_dataset("tcga_luad")[::5, ::8].copy()
    model = train_fast(samples.copy(), "label", "plda")
    logged = replace_matrix(samples, np.log2(samples.X + 1).round(4))
    assert_same_predictions(predict_labels(logged, model), predict_labels(samples, model))

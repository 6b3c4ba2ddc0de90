"""Recover counts from scaled or log-transformed values, one sample at a time.

A sample is verified as counts when all of its values are integer multiples of one unit, which is the value of a count
of 1. If that holds after inverting a logarithm, the sample is verified as log-transformed counts. No sample is
transformed on the evidence of another.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from sinc._counts.sparse import CSRArrays, count_detected_genes, get_csr_arrays, replace_values, sum_by_sample
from sinc._utils import Array, Sparse, compile_kernel

MAX_LOG_VALUE = 40.0
"""Upper limit of a log-transformed expression value, in any common base."""
_MAX_SMALLEST_COUNT = 16
"""The largest count that a sample's smallest value can represent. Finer units would fit values that are not counts."""
_MAX_LOG_VARIATION = 1.2
"""Upper limit of the coefficient of variation of a sample's nonzero logs. Heavy-tailed linear values exceed it."""
_MAX_LOG_FPKM_VARIATION = 2.0
"""The same limit for the logs of FPKM, which reach 1.5 because most of their genes are barely expressed."""
_MIN_DEEP_SAMPLE_GENES = 3000
"""A sample with fewer detected genes may be a shallow cell, whose linear values vary as little as logs do."""
_FLOAT16_ERROR, _FLOAT32_ERROR = 2.0**-11, 2.0**-23
"""Upper limits of the relative error of a value that was stored in half precision, or in single precision."""
_ROUNDING_ERRORS = ((0.0005, _FLOAT16_ERROR), (0.005, _FLOAT16_ERROR))
"""The maximum absolute and relative errors of values that were rounded to three decimals, or to two."""
_LOG_ROUNDING_ERRORS = ((0.00005, _FLOAT32_ERROR), *_ROUNDING_ERRORS)
"""Logs are also tested at four decimals. Linear values are not, since a coarser last decimal would pass as the unit."""
_MIN_VERIFIED_COUNTS = 5
"""The number of distinct counts above 1 that verify logs of which most are too large to be tested, as in bulk data."""
_READS_PER_DETECTED_GENE = 5
"""The depth that is assumed for values that are not counts. It is an underestimate for deep samples."""
_MAX_READS_PER_GENE = 10
"""The limit on a sample's effective reads for each detected gene. Further reads are copies of the same molecules."""


class ValueScale(IntEnum):
    """The scale of one sample's values, or the reason why they are invalid."""

    UNDECIDED = 0  # Empty, constant, or verified both as counts and as their logs.
    COUNTS = 1  # Integers, or verified as scaled counts.
    LINEAR = 2  # Not counts, and distributed like linear values, such as TPM.
    LOGGED = 3  # Verified as log-transformed counts.
    LIKELY_LOGGED = 4  # Not counts, and distributed like logs.
    POSSIBLY_LOGGED = 5  # Either logs, or the fractional counts of a shallow cell.
    NEGATIVE = 6
    NOT_FINITE = 7
    TOO_LARGE_FOR_LOGS = 8


def recover_counts(values: Sparse, log_bases: Sequence[float] = ()) -> tuple[Sparse, Array, Array]:
    """Recover the counts behind the finite, non-negative `values`, which may be log(1 + x) in any of `log_bases`.

    Return the counts, each sample's `ValueScale`, and each sample's unit: the linear value of a count of 1. A sample
    that cannot be verified is returned unchanged, with a unit of 1.
    """
    is_integer, has_one, exceeds_one = _flag_rows(values)
    scales = np.where(is_integer & has_one & exceeds_one, ValueScale.COUNTS, ValueScale.UNDECIDED).astype(np.int8)
    units = np.ones(values.shape[0])
    rows = np.flatnonzero(~(is_integer & has_one))
    if not len(rows):
        return values, scales, units
    counts = values.data.copy()
    _recover_rows(counts, get_csr_arrays(values)[2], rows, np.log(np.array(log_bases, float)), scales, units)
    return replace_values(values, counts), scales, units


def find_integer_rows(counts: Sparse) -> Array:
    """Return whether each sample of `counts` has only integer values, which binomial thinning requires."""
    return _flag_rows(counts)[0]


def estimate_read_counts(counts: Sparse) -> Array:
    """Return each sample's total or, if its values are not integers, an estimate from its number of detected genes."""
    estimates = _READS_PER_DETECTED_GENE * count_detected_genes(counts)
    return np.where(find_integer_rows(counts), sum_by_sample(counts), estimates)


def estimate_effective_reads(fractions: Sparse) -> Array:
    """Return the number of independent reads behind each row of `fractions`, which sums to 1, or 1 if it is empty.

    The smallest fraction stands for one read. Unlike the total, this estimate does not depend on a sample's scale.
    """
    detected = count_detected_genes(fractions)
    smallest = np.ones(len(detected), np.float32)
    smallest[detected > 0] = np.minimum.reduceat(fractions.data, fractions.indptr[:-1][detected > 0])
    return np.clip(1 / smallest, 1, _MAX_READS_PER_GENE * np.maximum(detected, 1), dtype=np.float32)


def _flag_rows(values: Sparse) -> Array:
    """Return flags of the shape (3, samples): all values are integers, some value is 1, and some value exceeds 1."""
    flags = np.zeros((3, values.shape[0]), bool)
    _write_row_flags(get_csr_arrays(values), flags)
    return flags


@compile_kernel
def _write_row_flags(values: CSRArrays, flags: Array) -> None:
    """Fill the `flags` of `_flag_rows`. The loop counts matches, because that vectorizes and an early exit does not."""
    data, _, indptr = values
    for row in range(len(indptr) - 1):
        row_values = data[indptr[row] : indptr[row + 1]]
        fraction_count = one_count = larger_count = np.int32(0)
        for i in range(len(row_values)):
            fraction_count += np.int32(row_values[i] != np.rint(row_values[i]))
            one_count += np.int32(row_values[i] == 1)
            larger_count += np.int32(row_values[i] > 1)
        flags[0, row], flags[1, row], flags[2, row] = fraction_count == 0, one_count > 0, larger_count > 0


@compile_kernel
def _recover_rows(data: Array, indptr: Array, rows: Array, log_factors: Array, scales: Array, units: Array) -> None:
    """Replace the verified `rows` of the CSR `data` with counts, in place, and write their `scales` and `units`."""
    for row in rows:
        stored = data[indptr[row] : indptr[row + 1]]
        scales[row], linear, unit = _infer_unit(stored.astype(np.float64), log_factors)
        if unit:
            units[row] = unit
            for i in range(len(stored)):
                stored[i] = np.rint(linear[i] / unit)


@compile_kernel
def _infer_unit(values: Array, log_factors: Array) -> tuple[ValueScale, Array, float]:
    """Return the scale of one sample's `values`, their linear form, and their unit, which is 0 if none is verified.

    `log_factors` holds the natural log of each base to try. Exact fits take precedence over fits to rounded values.
    """
    smallest, second_smallest, largest, is_integer = _summarize_values(values)
    if not largest:
        return ValueScale.UNDECIDED, values, 0.0
    count = _find_smallest_count(values, smallest)
    has_rounding_step = count > 0 and _is_rounding_step(values, smallest / count, largest)
    if has_rounding_step:
        count = 0

    if not is_integer and smallest < largest <= MAX_LOG_VALUE:
        for log_factor in log_factors:
            linear_smallest = np.expm1(smallest * log_factor)
            # Very large ratios are all integers within the tolerance, so they verify nothing. A sample that already
            # fits a unit is tested only for being the log of raw counts.
            has_large_ratios = np.expm1(second_smallest * log_factor) > 2000 * linear_smallest
            if has_large_ratios or (count == 1 and abs(linear_smallest - 1) > 1e-5):
                continue
            linear = np.expm1(values * log_factor)
            linear_count = _find_smallest_count(linear, linear_smallest)
            if linear_count and (linear_count <= count or not count):
                return ValueScale.UNDECIDED if count else ValueScale.LOGGED, linear, linear_smallest / linear_count

    count_scale = ValueScale.COUNTS if largest > smallest else ValueScale.UNDECIDED
    if count or is_integer:
        return count_scale, values, smallest / count if count else 0.0
    if largest < MAX_LOG_VALUE:
        for errors in _ROUNDING_ERRORS:
            if not has_rounding_step and _fits_rounded_counts(values, smallest, 0.0, errors):
                return count_scale, values, smallest
        for errors in _LOG_ROUNDING_ERRORS:
            for log_factor in log_factors:
                # The logs of raw counts have a unit of exactly 1, even if no gene has that count. A smallest value
                # that is clearly larger is tried first, since the unit of 1 would also fit twice the counts.
                one = np.log(2) / log_factor
                for unit_value in (smallest, one) if smallest > 1.2 * one else (one, smallest):
                    if _fits_rounded_counts(values, unit_value, log_factor, errors):
                        return ValueScale.LOGGED, np.expm1(values * log_factor), np.expm1(unit_value * log_factor)
    return _guess_scale(values, largest), values, 0.0


@compile_kernel
def _summarize_values(values: Array) -> tuple[float, float, float, bool]:
    """Return the two smallest distinct positive `values`, the largest value, and whether all are integers."""
    smallest, second_smallest, largest, is_integer = np.inf, np.inf, 0.0, True
    for value in values:
        if 0 < value < smallest:
            smallest, second_smallest = value, smallest
        elif smallest < value < second_smallest:
            second_smallest = value
        largest = max(largest, value)
        is_integer = is_integer and value == np.rint(value)
    return smallest, second_smallest, largest, is_integer


@compile_kernel
def _find_smallest_count(values: Array, smallest: float) -> int:
    """Return the lowest count that `smallest` can represent so that all `values` become integers, or 0 for none."""
    for count in range(1, _MAX_SMALLEST_COUNT + 1):
        factor = count / smallest
        for value in values:
            # The relative term allows for single precision, through a logarithm and its inverse.
            if abs(value * factor - np.rint(value * factor)) > 1e-3 + 4e-6 * value * factor:
                break
        else:
            return count
    return 0


@compile_kernel
def _is_rounding_step(values: Array, unit: float, largest: float) -> bool:
    """Return whether a `unit` such as 0.01 is only the last decimal of rounded TPM or logs, and not a count of 1.

    Real counts are often 1 or 2, whereas few rounded `values` are that close to 0.
    """
    exponent = np.log10(unit)
    if exponent > -0.5 or abs(exponent - np.rint(exponent)) > 1e-5:
        return False
    small_fraction = np.sum((values > 0) & (values < 2.5 * unit)) / np.sum(values > 0)
    is_tpm_or_logged = abs(values.sum() / 1e6 - 1) < 0.01 or _guess_scale(values, largest) != ValueScale.LINEAR
    return bool(small_fraction < (0.4 if is_tpm_or_logged else 0.02))


@compile_kernel
def _fits_rounded_counts(values: Array, unit_value: float, log_factor: float, errors: tuple[float, float]) -> bool:
    """Return whether `values` are integer multiples of `unit_value`, within the absolute and relative `errors` of each.

    The logarithm is inverted first, unless `log_factor`, the natural log of its base, is 0. There must be 20 values.
    Most must be precise enough that they could have failed the test, including three counts above 1. For logs, it also
    suffices that 20 values are that precise, and include `_MIN_VERIFIED_COUNTS` distinct counts.
    """

    def linearize(value: float) -> tuple[float, float]:
        """Return the linear form of `value`, and its maximum relative error."""
        absolute_error = errors[0] + errors[1] * value
        if not log_factor:
            return value, absolute_error / value
        linear = np.expm1(value * log_factor)
        return linear, absolute_error * log_factor * (1 + linear) / linear

    unit, unit_error = linearize(unit_value)
    value_count = precise_count = precise_above_one_count = 0
    is_verified = np.zeros(64, np.bool_)  # By count, modulo the length.
    for value in values:
        if value > 0:
            linear, value_error = linearize(value)
            count = linear / unit
            tolerance = count * (unit_error + value_error)
            if abs(count - np.rint(count)) > tolerance:
                return False
            value_count += 1
            precise_count += tolerance < 0.1
            if tolerance < 0.1 and count > 1.5:
                precise_above_one_count += 1
                is_verified[int(np.rint(count)) % len(is_verified)] = True
    if log_factor and precise_count >= 20 and is_verified.sum() >= _MIN_VERIFIED_COUNTS:
        return True
    return 2 * precise_count > value_count >= 20 and precise_above_one_count >= 3


@compile_kernel
def _guess_scale(values: Array, largest: float) -> ValueScale:
    """Guess the scale of a sample that fits no unit, from the coefficient of variation of its nonzero `values`."""
    values = values[values > 0]
    if not 1 < largest < MAX_LOG_VALUE or len(values) < 10:
        return ValueScale.LINEAR
    variation = values.std() / values.mean()
    if variation >= _MAX_LOG_FPKM_VARIATION:
        return ValueScale.LINEAR
    if len(values) >= _MIN_DEEP_SAMPLE_GENES:
        return ValueScale.LIKELY_LOGGED
    # Many of a shallow cell's fractional counts are close to 1, which distinguishes them from logs.
    if variation < _MAX_LOG_VARIATION:
        return ValueScale.POSSIBLY_LOGGED if np.mean(values < 1.1) > 0.4 else ValueScale.LIKELY_LOGGED
    return ValueScale.POSSIBLY_LOGGED if np.mean((values > 0.7) & (values < 1.1)) < 0.2 else ValueScale.LINEAR

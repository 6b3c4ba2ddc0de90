"""Simulate sequencing a sample again at a lower depth, by binomial thinning."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy.special import log_ndtr

from sinc._counts.recovery import find_integer_rows
from sinc._counts.sparse import (
    CSRArrays,
    count_detected_genes,
    drop_zeros,
    get_csr_arrays,
    replace_values,
    sum_by_sample,
)
from sinc._utils import Array, Sparse, compile_kernel

MIN_DEEP_READS_PER_GENE = 20
"""A sample with this many reads per detected gene is deep. UMI protocols have far fewer."""
MAX_TECHNICAL_VARIANCE = 1
"""Upper limit of the simulated variance of a log gain. The estimate for TPM includes biological variance."""
_MAX_KEEP_FRACTION = 1 - 1e-6
"""Keeps log(1 - keep_fraction) finite."""
_MAX_NOISE_OFFSET = 2**18


class NoiseBank(NamedTuple):
    """Standard normal numbers that are drawn once and read at random offsets, which is faster than drawing anew."""

    normal: Any
    log_uniform: Any
    """The log of the normal CDF of each number, which is the log of a uniform number."""


class Replicate(NamedTuple):
    """The parameters of one simulated technical replicate."""

    keep_fraction: Any
    """The probability that a read is kept: a scalar, or an array with one value per sample."""
    noise_offset: Any
    """The offset of the first gene in the noise bank. A scalar makes a sample's result independent of its row."""
    gains: Array
    """A factor for each gene."""


@cache
def _draw_noise_bank(size: int) -> NoiseBank:
    normal = np.random.default_rng(0).standard_normal(size, np.float32)
    return NoiseBank(normal, log_ndtr(normal).astype(np.float32))


def get_noise_bank(window_size: int) -> NoiseBank:
    """Return a bank from which `window_size` numbers can be read at any offset from `draw_noise_offsets`."""
    return _draw_noise_bank(max(2 * _MAX_NOISE_OFFSET, 2 ** (2 * window_size - 1).bit_length()))


def draw_noise_offsets(rng: np.random.Generator, shape: int | tuple[int, ...]) -> Array:
    """Draw an array of `shape` with offsets that are valid in every noise bank."""
    return rng.integers(_MAX_NOISE_OFFSET, size=shape, dtype=np.int32)


def _build_binomial_sampler(xp: Any) -> Callable[..., Any]:
    """Build the elementwise sampler of Binomial(count, p) for the array library `xp`, so JAX and numba share it.

    The sampler takes `log_q` = log(1 - p), and one entry of a noise bank. The probability of 0 is exact. Other values
    are normal quantiles with the Cornish-Fisher correction for skewness.
    """
    one, sixth = np.float32(1), np.float32(1 / 6)  # Python floats would make numba compute in double precision.

    def sample_binomial(count: Any, p: Any, log_q: Any, normal: Any, log_uniform: Any) -> Any:
        mean, q = count * p, one - p
        quantile = mean + xp.sqrt(mean * q) * normal + (q - p) * (normal * normal - one) * sixth
        return xp.minimum(xp.maximum(xp.rint(quantile), one), count) * (log_uniform > count * log_q)

    return sample_binomial


_sample_binomial = numba.njit(_build_binomial_sampler(np), inline="always")


def thin_dense_counts(counts: Any, keep_fraction: Any, noise: NoiseBank, xp: Any) -> Any:
    """Thin `counts` elementwise, with the array library `xp`. Where `keep_fraction` is 1, they are unchanged."""
    p = xp.minimum(keep_fraction, _MAX_KEEP_FRACTION)
    return xp.where(keep_fraction < 1, _build_binomial_sampler(xp)(counts, p, xp.log1p(-p), *noise), counts)


def make_entry_resampler(replicates: Sequence[Replicate]) -> Callable[[Sparse, Array], Array]:
    """Return a function of `counts` and `is_integer` that gives their values in `replicates`: (entries, replicates).

    Samples for which `is_integer` is True are thinned, and all are multiplied by the gains. Every replicate must have
    the same `keep_fraction` and a scalar `noise_offset`.
    """
    gains = np.column_stack([replicate.gains for replicate in replicates])
    positions = np.arange(len(gains))[:, None] + [replicate.noise_offset for replicate in replicates]
    noise = NoiseBank(*(numbers[positions] for numbers in get_noise_bank(len(gains))))
    return partial(_run_thinning, Replicate(replicates[0].keep_fraction, 0, gains), noise)


def resample_counts(counts: Sparse, replicate: Replicate, is_integer: Array) -> Sparse:
    """Return one `replicate` of `counts`. Only the samples for which `is_integer` is True are thinned."""
    noise = NoiseBank(*(numbers[:, None] for numbers in get_noise_bank(counts.shape[1])))
    values = _run_thinning(replicate._replace(gains=replicate.gains[:, None]), noise, counts, is_integer)
    return drop_zeros(replace_values(counts, values[:, 0]))


def downsample_counts(counts: Sparse, min_fraction: float, rng: np.random.Generator, gain_sd: float = 0) -> Sparse:
    """Thin each sample to a log-uniform fraction from `min_fraction` to 1, and apply log-normal gains of `gain_sd`."""
    sample_count, gene_count = counts.shape
    gains = np.exp(gain_sd * rng.standard_normal(gene_count))
    replicate = Replicate(min_fraction ** rng.random(sample_count), draw_noise_offsets(rng, sample_count), gains)
    return resample_counts(counts, replicate, find_integer_rows(counts))


def _run_thinning(replicate: Replicate, noise: NoiseBank, counts: Sparse, is_integer: Array) -> Array:
    """Run `_thin_entries`. `replicate.gains` and the arrays of `noise` have one column per replicate."""
    fractions = np.where(is_integer, np.minimum(replicate.keep_fraction, _MAX_KEEP_FRACTION), 1).astype(np.float32)
    offsets = np.full(counts.shape[0], replicate.noise_offset, np.int64)
    values = np.empty((counts.nnz, replicate.gains.shape[1]), np.float32)
    gains = np.ascontiguousarray(replicate.gains, np.float32)
    _thin_entries(get_csr_arrays(counts), fractions, offsets, tuple(noise), gains, values)
    return values


@compile_kernel
def _thin_entries(counts: CSRArrays, fractions: Array, offsets: Array, noise: Any, gains: Array, values: Array) -> None:
    """Write each entry of `counts`, thinned to its row's fraction and multiplied by its gene's gains, to `values`."""
    data, indices, indptr = counts
    for row in range(len(indptr) - 1):
        p, log_q = fractions[row], np.log1p(-fractions[row])
        normal, log_uniform = noise[0][offsets[row] :], noise[1][offsets[row] :]
        for entry in range(indptr[row], indptr[row + 1]):
            count, gene = data[entry], indices[entry]
            for column in range(values.shape[1]):
                thinned = _sample_binomial(count, p, log_q, normal[gene, column], log_uniform[gene, column])
                values[entry, column] = (thinned if p < 1 else count) * gains[gene, column]


def compute_log_depth_radius(totals: Array) -> float:
    """Return half of the range of the logs of the samples' positive `totals`: the SINC paper's u."""
    return float(np.ptp(np.log(totals[totals > 0])) / 2)


def compute_depth_ratios(query: Sparse, reference: Sparse) -> tuple[float, float]:
    """Return the 10th and 90th percentiles of the depth of `query`, divided by the median depth of `reference`.

    Both are 1 if either matrix has no sample of integer counts.
    """
    depths = [sum_by_sample(x)[find_integer_rows(x) & (count_detected_genes(x) > 0)] for x in (query, reference)]
    if not all(map(len, depths)):
        return 1, 1
    shallow, deep = np.quantile(depths[0], [0.1, 0.9]) / np.median(depths[1])
    return float(shallow), float(deep)

"""Data augmentation. The host draws a few parameters per sample, and the training step applies them.

Every array of an augmentation has genes on its last axis. The argument `xp` is `numpy` or `jax.numpy`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from sinc._counts.resampling import MAX_TECHNICAL_VARIANCE, NoiseBank, get_noise_bank, thin_dense_counts
from sinc._counts.sparse import count_detected_genes, drop_zeros, replace_values
from sinc._nn.encoding import Encoding, encode_dense
from sinc._utils import Array, Sparse

_BATCH_COUNT_MULTIPLE = 32
"""The number of batches is padded to a multiple of this, so that different studies share compiled code."""
_SPARSE_NOISE_WINDOW = 2**20


class SequencingDraws(NamedTuple):
    """The parameters of `SequencingAugmentation`, each with one value per sample."""

    keep_fraction: Any
    gain_sd: Any
    technical_weight: Any
    """1 to add each gene's technical variance to `gain_sd ** 2`, and otherwise 0."""
    trend_slope: Any
    unmeasured_fraction: Any
    source_batch: Any
    target_batch: Any


class SequencingAugmentation(NamedTuple):
    """Simulates another experiment: a lower depth, gains per gene, another batch and unmeasured genes."""

    technical_variance: Any
    expression_level: Any
    """Each gene's standardized log expression. A log gain proportional to it simulates another dynamic range."""
    batch_log_gains: Any
    """Shape (batches, genes)."""

    @property
    def noise_count(self) -> int:
        """The number of noise arrays that a minibatch needs."""
        return 3

    @classmethod
    def from_statistics(cls, technical_variance: Array, summed_fractions: Array, batch_log_gains: Array) -> Self:
        """Build it from each gene's variance, its fraction of the counts summed over samples, and its batch gains."""
        level = np.log(summed_fractions / max(summed_fractions.sum(), 1e-300) + 1e-7)
        expressed = level[summed_fractions > 0] if summed_fractions.any() else level
        return cls(
            np.minimum(technical_variance, MAX_TECHNICAL_VARIANCE).astype(np.float32),
            ((level - expressed.mean()) / (expressed.std() + 1e-6)).astype(np.float32),
            np.pad(batch_log_gains, [(0, -len(batch_log_gains) % _BATCH_COUNT_MULTIPLE), (0, 0)]).astype(np.float32),
        )

    def perturb_counts(
        self, counts: Any, draws: SequencingDraws, noise: Sequence[NoiseBank], xp: Any, batch_log_gain: Any = 0
    ) -> tuple[Any, Any]:
        """Return the perturbed `counts`, and a mask that is 0 where a gene is to be treated as unmeasured.

        The operation is elementwise: the arrays of `self`, `draws` and `noise` are broadcast against `counts`, as is
        `batch_log_gain`, which is added to the log gains.
        """
        depth_noise, gain_noise, panel_noise = noise
        gain_sd = xp.sqrt(draws.gain_sd**2 + draws.technical_weight * self.technical_variance)
        gains = xp.exp(gain_sd * gain_noise.normal + draws.trend_slope * self.expression_level + batch_log_gain)
        measured = (panel_noise.log_uniform > xp.log(draws.unmeasured_fraction + 1e-30)).astype(xp.float32)
        return thin_dense_counts(counts, draws.keep_fraction, depth_noise, xp) * gains, measured

    def encode_minibatch(
        self, encoding: Encoding, counts: Any, draws: SequencingDraws, noise: Sequence[NoiseBank], xp: Any
    ) -> Any:
        """Return the network's input for dense `counts` (samples, genes), with every perturbation applied."""
        batch_log_gain = self.batch_log_gains[draws.target_batch] - self.batch_log_gains[draws.source_batch]
        columns = SequencingDraws._make(values[:, None] for values in draws)
        return encode_dense(encoding, *self.perturb_counts(counts, columns, noise, xp, batch_log_gain), xp)


def augment_sparse_counts(
    counts: Sparse, augmentation: SequencingAugmentation, draws: SequencingDraws, rng: np.random.Generator
) -> Sparse:
    """Return one perturbed copy of each sample of `counts`, with zeros in its unmeasured genes."""
    entry_draws = SequencingDraws._make(np.repeat(x, count_detected_genes(counts)) for x in draws)
    variance, level = augmentation.technical_variance[counts.indices], augmentation.expression_level[counts.indices]
    entry_augmentation = augmentation._replace(technical_variance=variance, expression_level=level)
    bank = get_noise_bank(_SPARSE_NOISE_WINDOW)
    positions = rng.integers(_SPARSE_NOISE_WINDOW, size=(augmentation.noise_count, counts.nnz), dtype=np.int32)
    noise = [NoiseBank(bank.normal[x], bank.log_uniform[x]) for x in positions]
    values, measured = entry_augmentation.perturb_counts(counts.data, entry_draws, noise, np)
    return drop_zeros(replace_values(counts, values * measured))


class LogShiftDraws(NamedTuple):
    """The parameters of `LogShiftAugmentation`, each with one value per sample."""

    log_depth_shift: Any
    is_augmented: Any


class LogShiftAugmentation(NamedTuple):
    """The SINC paper's Z* = Z + D + E: log counts, plus a shift per sample, plus Gaussian noise per gene."""

    technical_variance: Any

    @property
    def noise_count(self) -> int:
        """The number of noise arrays that a minibatch needs."""
        return 1

    def encode_minibatch(
        self, encoding: Encoding, counts: Any, draws: LogShiftDraws, noise: Sequence[NoiseBank], xp: Any
    ) -> Any:
        """Return the network's input for dense `counts` (samples, genes)."""
        # The encoding's weights are 1 for real genes and 0 for padding, which must not be shifted.
        change = draws.log_depth_shift[:, None] * encoding.weights + xp.sqrt(self.technical_variance) * noise[0].normal
        return encode_dense(encoding, counts, xp.float32(1), xp) + draws.is_augmented[:, None] * change


Augmentation = SequencingAugmentation | LogShiftAugmentation

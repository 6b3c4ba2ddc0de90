"""Encode counts as a network's input.

Both encodings have the form `compress_counts(counts) * weights * scale + offset`, with one scale per sample and one
offset per gene. Zeros stay zero until the offset is added, so the first layer can be a sparse product. The argument
`xp` is the array library: `numpy` or `jax.numpy`.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from sinc._counts.sparse import replace_values, scale_to_weighted_norm, sum_by_gene
from sinc._utils import Array, Sparse


@dataclass(frozen=True)
class InvariantEncoding:
    """A weighted power of the counts, scaled to unit root mean square and centered. It is invariant to scale."""

    weights: Any
    mean: Any
    energy: Any
    """Each gene's mean square before centering: the squared norm that a sample loses if the gene is unmeasured."""
    power: float = field(metadata={"static": True})

    @classmethod
    def fit(cls, counts: Sparse, weights: Array, power: float) -> Self:
        """Estimate each gene's mean and energy from training `counts`, given the genes' `weights` and the `power`."""
        sample_count, gene_count = counts.shape
        weights = weights.astype(np.float32)
        scaled = scale_to_weighted_norm(replace_values(counts, _raise_to_power(counts.data, power, np)), weights)
        mean = sum_by_gene(scaled) * weights * gene_count**0.5 / sample_count
        energy = sum_by_gene(replace_values(counts, scaled.data**2)) * weights**2 * gene_count / sample_count
        return cls(weights, mean.astype(np.float32), energy.astype(np.float32), power)

    def compress_counts(self, counts: Any, xp: Any) -> Any:
        """Return `counts ** power`."""
        return _raise_to_power(counts, self.power, xp)

    def compute_scale_and_offset(self, squared_norms: Any, measured: Any, xp: Any) -> tuple[Any, Any]:
        """Return the scale and the offset, given the `squared_norms` of the weighted values.

        A gene that is not `measured` is encoded as 0, its training mean. The others are enlarged to keep the norm.
        """
        total_energy = self.energy.sum()
        measured_fraction = xp.maximum((measured @ self.energy)[..., None] / total_energy, 1e-3)
        scale = xp.sqrt(total_energy) / xp.sqrt(xp.where(squared_norms > 0, squared_norms, 1))
        return scale, measured * -self.mean * measured_fraction**-0.5


@dataclass(frozen=True)
class LogEncoding:
    """The SINC paper's log(1 + count), which depends on scale. Centering it changes only the first layer's bias."""

    weights: Any
    mean: Any

    @classmethod
    def fit(cls, counts: Sparse) -> Self:
        """Estimate each gene's mean from training `counts`."""
        mean = sum_by_gene(replace_values(counts, np.log1p(counts.data))) / counts.shape[0]
        return cls(np.ones(len(mean), np.float32), mean.astype(np.float32))

    def compress_counts(self, counts: Any, xp: Any) -> Any:
        """Return log(1 + `counts`)."""
        return xp.log1p(counts)

    def compute_scale_and_offset(self, squared_norms: Any, measured: Any, xp: Any) -> tuple[Any, Any]:
        """Return a scale of 1, and an offset that encodes a gene that is not `measured` as 0, its training mean."""
        return xp.ones_like(squared_norms), -self.mean * measured


Encoding = InvariantEncoding | LogEncoding


def _raise_to_power(counts: Any, power: float, xp: Any) -> Any:
    """Return `counts ** power`, by square roots where possible, which are several times faster."""
    if power == 0.25:
        return xp.sqrt(xp.sqrt(counts))
    return xp.sqrt(counts) if power == 0.5 else counts**power


def encode_dense(encoding: Encoding, counts: Any, measured: Any, xp: Any) -> Any:
    """Encode dense `counts` (samples, genes). `measured` holds 1 or 0 per gene, or per sample and gene."""
    values = encoding.compress_counts(counts, xp) * encoding.weights * measured
    scale, offset = encoding.compute_scale_and_offset((values * values).sum(axis=-1, keepdims=True), measured, xp)
    return values * scale + offset

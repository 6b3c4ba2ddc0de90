"""A linear discriminant whose logits are added to the network's.

The network learns features that are robust to augmentation. The discriminant retains the small differences between
similar classes, which augmentation obscures, and needs few samples to estimate them.
"""

import numpy as np

from sinc._nn.encoding import InvariantEncoding, encode_dense
from sinc._stats.components import compute_principal_components
from sinc._stats.folds import sample_stratified
from sinc._utils import Array, Sparse, make_slices

_MAX_SAMPLES = 6000
"""Bounds the dense matrix on which the discriminant is fitted."""
_TILE_ROWS = 64
"""The number of samples that are encoded at once, so that they stay in the CPU cache."""
_NUISANCE_RANK = 15
"""The number of directions of within-class variation, such as depth or the cell cycle, that are down-weighted."""
_SHRINKAGE = 0.5
"""The fraction of the mean variance of those directions that is added to the variance in every direction."""


def fit_discriminant(
    encoding: InvariantEncoding, counts: Sparse, classes: Array, margin: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Fit linear discriminant analysis on the `encoding` of `counts`. Return slopes (genes, classes) and intercepts.

    The shared covariance is low rank plus a constant diagonal. The logits are scaled so that the median difference
    between a training sample's top two is at most `margin`.
    """
    rows = sample_stratified(classes, _MAX_SAMPLES, rng)
    class_sizes = np.bincount(classes)
    one_hot = np.eye(len(class_sizes), dtype=np.float32)[classes[rows]]
    gene_scales = encoding.weights**-0.5  # Weak markers get more weight than in the network.
    values, measured = counts[rows].toarray(), np.ones(counts.shape[1], np.float32)
    for tile in make_slices(len(values), _TILE_ROWS):
        values[tile] = encode_dense(encoding, values[tile], measured, np) * gene_scales
    means = one_hot.T @ values / one_hot.sum(axis=0)[:, None]
    residuals = means[classes[rows]]
    np.subtract(values, residuals, out=residuals)

    nuisance = compute_principal_components(residuals, _NUISANCE_RANK, iteration_count=2)
    variances = np.mean((residuals @ nuisance) ** 2, axis=0)
    unexplained = max(np.vdot(residuals, residuals) / len(rows) - variances.sum(), 0)
    diagonal = unexplained / max(len(nuisance) - len(variances), 1) + _SHRINKAGE * variances.mean() + 1e-6
    # The Woodbury identity gives the product of the inverse covariance and the class means.
    slopes = (means - (means @ nuisance * (variances / (variances + diagonal))) @ nuisance.T).T / diagonal
    intercepts = np.log(class_sizes) - (slopes.T * means).sum(axis=1) / 2

    second, first = np.sort(values @ slopes + intercepts, axis=1)[:, -2:].T
    scale = margin / max(np.median(first - second), 1)
    return scale * slopes * gene_scales[:, None], scale * intercepts

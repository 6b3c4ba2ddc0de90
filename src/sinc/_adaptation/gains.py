"""Estimate gene gains: the factors by which expression differs between two batches, within the same classes."""

from dataclasses import replace

import numpy as np

from sinc._adaptation.profiles import Profiles
from sinc._counts.sparse import replace_values
from sinc._utils import Array, Sparse

_MIN_CLASS_SIZE = 3
"""The minimum number of samples of a class in the target. Fewer are as likely to be wrong predictions."""
_CLASS_VARIANCE = 0.2
"""The variance of a gene's log ratio between classes, which does not decrease with depth."""
_SOURCE_SIZE_SCALE = 60
_TARGET_SIZE_SCALE = 10
"""The class sizes that double `_CLASS_VARIANCE`, since the mean of a few sorted samples deviates as a gain would."""
_PRIOR_PRECISION = 1
"""The precision of the normal prior on a log gain. Log gains between platforms have an SD of about 1."""
_HUBER_THRESHOLD = 0.7
"""The residual log ratio beyond which a class is downweighted. A twofold residual indicates a changed cell state."""


def estimate_log_gains(source: Profiles, target: Profiles) -> Array:
    """Return each gene's log ratio of `target` to `source`, as a Huber mean over the classes that both have.

    A ratio of overall means would confound the batch effect with a difference in class proportions.
    """
    shared = (target.sizes >= _MIN_CLASS_SIZE) & (source.reads >= 1) & (target.reads >= 1)
    if not shared.any():
        return np.zeros(source.means.shape[1], np.float32)
    source_means, target_means = source.means[shared], target.means[shared]
    source_reads, target_reads = (profiles.reads[shared, None].astype(np.float32) for profiles in (source, target))
    pseudocount = 0.5 / source_reads + 0.5 / target_reads
    log_ratios = np.log((target_means + pseudocount) / (source_means + pseudocount))
    sampling_variance = 1 / (source_means * source_reads + 0.5) + 1 / (target_means * target_reads + 0.5)
    inflation = _SOURCE_SIZE_SCALE / source.sizes[shared] + _TARGET_SIZE_SCALE / target.sizes[shared]
    precisions = 1 / (sampling_variance + _CLASS_VARIANCE * (1 + inflation[:, None].astype(np.float32)))

    log_gains = (precisions * log_ratios).sum(axis=0) / (precisions.sum(axis=0) + _PRIOR_PRECISION)
    for _ in range(3):
        # Fractions sum to 1, so a gain in a class's dominant gene lowers all its other log ratios by one offset.
        offsets = np.average(log_ratios - log_gains, axis=1, weights=precisions, keepdims=True)
        adjusted = log_ratios - offsets + offsets.mean()
        weights = precisions * _HUBER_THRESHOLD / np.maximum(np.abs(adjusted - log_gains), _HUBER_THRESHOLD)
        log_gains = (weights * adjusted).sum(axis=0) / (weights.sum(axis=0) + _PRIOR_PRECISION)
    return log_gains


def remove_gains(counts: Sparse, log_gains: Array) -> Sparse:
    """Divide each gene of `counts` by the exponential of its entry in `log_gains`."""
    return replace_values(counts, counts.data * np.exp(-log_gains)[counts.indices])


def compute_shift(log_gains: Array, mean_fractions: Array) -> float:
    """Return the shift of a batch: the SD of `log_gains`, over the genes with `mean_fractions` above about 1e-4."""
    weights = mean_fractions / (mean_fractions + 1e-4) + 1e-30
    return float(np.sqrt(np.cov(log_gains, aweights=weights, ddof=0)))


def estimate_batch_log_gains(counts: Sparse, classes: Array, n_classes: int, batches: Array) -> Array:
    """Return the log gains of each batch relative to all batches pooled, of shape (batches, genes).

    `classes` and `batches` have one index for each sample of `counts`.
    """
    log_gains = np.zeros((batches.max() + 1, counts.shape[1]))
    if len(log_gains) == 1:
        return log_gains
    pooled = Profiles.from_counts(counts, classes, n_classes)
    for batch in np.unique(batches):
        rows = np.flatnonzero(batches == batch)
        profiles = Profiles.from_counts(counts[rows], classes[rows], n_classes)
        # A class that occurs only in this batch has no information about the batch effect, so it gets no reads.
        shared_reads = profiles.reads * (profiles.sizes < pooled.sizes)
        log_gains[batch] = estimate_log_gains(pooled, replace(profiles, reads=shared_reads))
    return log_gains

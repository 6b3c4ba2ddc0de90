"""Find the labels of two studies that predict each other only because each study lacks the other's type.

Adaptation can map any types onto each other, by taking their difference for a batch effect. But a batch effect scales a
gene in every type of a study, so a true counterpart keeps a label's markers: at their level, or else above the other
types of its own study.
"""

import numpy as np
from scipy.spatial.distance import cdist

from sinc._counts.sparse import invert_nonzero
from sinc._stats.selection import select_top_genes
from sinc._utils import Array

_PROFILE_TOTAL = 1e4
_PSEUDOCOUNT = 0.5
_MARKERS_PER_LABEL = 10
_CONTRAST_OFFSET = 0.5
"""Added to each marker's log fold change, so that the loss of weak markers, which may be noise, counts for less."""
_N_SCATTER_GENES = 1000
"""The number of genes, most expressed first, in which the size of the batch effect is measured."""
_MIN_SCATTER = 0.25
# These limits hold at a scatter of 1, and grow with its square root. Nearly all true pairs among blood and pancreas
# studies, of cells and of nuclei, stay within them.
_MAX_MARKER_LOSS = 0.45
"""The fraction of their markers' contrast that both labels of a pair can lose."""
_MAX_LOG_DEFICIT = 3.3
"""The mean log ratio by which one label's `_N_DEFICIT_GENES` most depleted markers can fall short in the other."""
_N_DEFICIT_GENES = 30


def find_unrelated_pairs(first: Array, second: Array, forward: Array, reverse: Array) -> Array:
    """Return a mask (first labels, second labels) of the pairs whose markers contradict their predictions.

    `first` and `second` are two studies' mean profiles (labels, shared genes). `forward` (first, second) and `reverse`
    (second, first) hold the fraction of each label's cells that is predicted as each label of the other study.
    """
    first, second = (_PROFILE_TOTAL * _normalize_sums(means) for means in (first, second))
    genes = select_top_genes(first.mean(axis=0) + second.mean(axis=0), _N_SCATTER_GENES)
    levels = (np.log(means[:, genes] + _PSEUDOCOUNT) for means in (first, second))
    # The root mean square log ratio of the two most similar labels is an upper bound of the batch effect.
    scatter = cdist(*levels).min() / np.sqrt(len(genes))
    tolerance = np.sqrt(max(scatter, _MIN_SCATTER))
    first_losses = _compute_marker_losses(first, second, forward)
    losses = np.minimum.outer(first_losses, _compute_marker_losses(second, first, reverse))
    deficits = np.maximum(_compute_deficits(first, second, reverse), _compute_deficits(second, first, forward).T)
    return (losses > _MAX_MARKER_LOSS * tolerance) | (deficits > _MAX_LOG_DEFICIT * tolerance)


def _compute_contrasts(means: Array) -> Array:
    """Return each gene's log fold change in each label of `means` over the highest other label, or 0 if negative."""
    levels = np.log(means + _PSEUDOCOUNT)
    return np.maximum(levels - np.sort(levels, axis=0)[-2], 0)


def _compute_deficits(means: Array, other_means: Array, fractions: Array) -> Array:
    """Return the mean log ratio (labels, other labels) by which the markers of each label fall short in each other one.

    An other label should express them in proportion to its entry in `fractions` (other labels, labels).
    """
    deficits, contrasts = np.zeros((len(means), len(other_means))), _compute_contrasts(means)
    for other, label in np.argwhere(fractions):
        ratios = (fractions[other, label] * means[label] + _PSEUDOCOUNT) / (other_means[other] + _PSEUDOCOUNT)
        deficits[label, other] = np.sort(np.minimum(np.log(ratios), contrasts[label]))[-_N_DEFICIT_GENES:].mean()
    return deficits


def _compute_marker_losses(means: Array, other_means: Array, fractions: Array) -> Array:
    """Return, for each label of `means`, the fraction of its markers' log fold change that its counterpart lacks.

    The counterpart is the mixture of `other_means` with the label's row of `fractions`, as a coarse label has several.
    """
    levels, contrasts = np.log(means + _PSEUDOCOUNT), _compute_contrasts(means)
    counterparts = np.log(_normalize_sums(fractions) @ other_means + _PSEUDOCOUNT)
    other_contrasts = counterparts - np.log(other_means.min(axis=0) + _PSEUDOCOUNT)
    losses = np.clip(np.minimum(levels - counterparts, contrasts - other_contrasts), 0, contrasts)
    markers = np.arange(len(means))[:, None], np.argsort(-contrasts, axis=1, kind="stable")[:, :_MARKERS_PER_LABEL]
    return losses[markers].sum(axis=1) / (contrasts[markers] + _CONTRAST_OFFSET).sum(axis=1)


def _normalize_sums(values: Array) -> Array:
    return values * invert_nonzero(values.sum(axis=1, keepdims=True))

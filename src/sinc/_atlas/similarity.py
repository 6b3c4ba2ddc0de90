"""Measure how well the mean expression of groups of cells matches each cell type of the atlas."""

import numpy as np
import pandas as pd

from sinc._counts.sparse import normalize_l2
from sinc._stats.selection import select_top_genes
from sinc._utils import Array

_N_GENES = 4000
_PSEUDOCOUNT = 2
"""The counts per 10,000 that are added before the log is taken, so that weakly expressed genes count little."""
_BACKGROUND_QUANTILE = 0.6
"""The quantile, over all cell types, of a gene's background level. Only expression above it is compared."""


def compute_excess(type_means: Array) -> tuple[Array, Array]:
    """Return the log expression of `type_means` (cell types, genes) above each gene's background, and that level."""
    logs = np.log1p(type_means / _PSEUDOCOUNT)
    background = np.quantile(logs, _BACKGROUND_QUANTILE, axis=0)
    return np.maximum(logs - background, 0), background


def compute_similarities(fractions: Array, type_means: pd.DataFrame) -> pd.DataFrame:
    """Return the cosine similarities (groups, cell types) of the expression above the background.

    The rows of `fractions` (groups, genes) sum to 1, and `type_means` has counts per 10,000 of the same genes. A gene
    is weighted by the log of the inverse fraction of the types that express it.
    """
    excess, background = compute_excess(type_means.to_numpy())
    genes = select_top_genes(excess.max(axis=0), _N_GENES)
    excess = excess[:, genes]
    weights = np.log(len(excess) / (1 + excess.sum(axis=0) / (excess.max(axis=0) + 1e-9)))
    directions = normalize_l2(excess * weights)

    def compare_at_scale(totals: Array) -> Array:
        logs = np.log1p(fractions[:, genes] * totals / _PSEUDOCOUNT)
        return normalize_l2(np.maximum(logs - background[genes], 0) * weights) @ directions.T

    # A gene panel holds more of one type's counts than of another's, so each group gets the total of its nearest type.
    totals = type_means.to_numpy().sum(axis=1)
    nearest = compare_at_scale(np.median(totals)).argmax(axis=1)
    return pd.DataFrame(compare_at_scale(totals[nearest, None]), columns=type_means.index)

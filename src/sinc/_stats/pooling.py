"""scran's size factors by pooling and deconvolution (Lun, Bach and Marioni 2016)."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from sinc._counts.sparse import normalize_rows, sum_by_sample, take_genes
from sinc._utils import Array, Sparse

_POOL_SIZES = range(21, 102, 5)
"""scran's default numbers of samples in a pool."""
_SINGLE_SAMPLE_WEIGHT = 1e-6
"""scran's weight for the pools of one sample, which make the linear system full rank."""


def fit_pooled_factors(counts: Array) -> dict[str, Any]:
    """Return the size factors of dense training `counts`, and a regression that predicts those of new samples.

    A single new sample cannot be pooled. So log(factor / total) is fitted by ridge regression on the square roots of
    the fractions of the total that a sample's `genes` have, which gives `slopes` and `intercept`.
    """
    is_nonempty = counts.any(axis=1)
    totals = counts.sum(axis=1)[is_nonempty]
    fractions = counts[is_nonempty] / totals[:, None]
    min_mean = 0.1 if np.median(totals) <= 50_000 else 1  # scran's thresholds for UMIs and for reads.
    means = fractions.mean(axis=0) * totals.mean()
    genes = np.flatnonzero(means >= min(min_mean, means.max()))
    ratios = _deconvolve_pools(fractions[:, genes], totals)
    ratios = np.where(ratios > 0, ratios, 1)
    ratios /= (ratios * totals).mean()
    factors = np.zeros(len(counts))
    factors[is_nonempty] = ratios * totals

    roots, log_ratios = np.sqrt(fractions[:, genes]), np.log(ratios)
    center = roots.mean(axis=0)
    gram = (roots - center) @ (roots - center).T
    penalty = np.trace(gram) / len(gram) + 1e-12
    slopes = (roots - center).T @ np.linalg.solve(gram + penalty * np.eye(len(gram)), log_ratios - log_ratios.mean())
    intercept = float(log_ratios.mean() - center @ slopes)
    return {"genes": genes, "slopes": slopes, "intercept": intercept, "training_factors": factors}


def predict_pooled_factors(counts: Sparse, state: dict[str, Any]) -> Array:
    """Return the size factor of each sample of `counts`, from the regression in the `state` of `fit_pooled_factors`."""
    roots = take_genes(normalize_rows(counts), state["genes"]).sqrt()
    return sum_by_sample(counts) * np.exp(roots @ state["slopes"] + state["intercept"])


def _deconvolve_pools(fractions: Array, totals: Array) -> Array:
    """Return each sample's size factor divided by its total, given `fractions` = counts / `totals` (samples, genes).

    The samples form a ring in order of total. Each window of the ring is a pool, whose median ratio to the average
    sample estimates the sum of its members' results. Least squares solves these equations.
    """
    sample_count = len(totals)
    by_total = np.argsort(totals, kind="stable")
    ring = np.concatenate([by_total[0::2], by_total[1::2][::-1]])
    relative = fractions[ring] / fractions.mean(axis=0)
    cumulative = np.cumsum(np.vstack([np.zeros_like(relative[0]), relative, relative[: _POOL_SIZES[-1]]]), axis=0)

    normal_matrix = _SINGLE_SAMPLE_WEIGHT * sp.eye_array(sample_count, format="csc")
    right_side = _SINGLE_SAMPLE_WEIGHT * fractions[ring].sum(axis=1) / fractions.mean(axis=0).sum()
    starts = np.arange(sample_count)
    for size in [size for size in _POOL_SIZES if size < sample_count] or [max(1, sample_count // 2)]:
        members = (starts[:, None] + np.arange(size)) % sample_count
        pools = sp.csr_array((np.ones(members.size), members.ravel(), np.arange(sample_count + 1) * size))
        normal_matrix = normal_matrix + pools.T @ pools
        right_side = right_side + pools.T @ np.median(cumulative[starts + size] - cumulative[starts], axis=1)
    return spsolve(sp.csc_array(normal_matrix), right_side)[np.argsort(ring)]

"""Transforms of counts. Each is fitted on training samples, and then applies to any sample independently of others.

`counts` is a dense array of shape (samples, genes), and `factors` holds each sample's size factor.
"""

from bisect import bisect
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.stats import rankdata

from sinc._counts.sparse import invert_nonzero
from sinc._stats.dispersions import fit_dispersions
from sinc._stats.folds import select_even_rows
from sinc._stats.rlog import apply_rlog, fit_rlog
from sinc._utils import Array

TransformState = dict[str, Any]
Transformation = Literal["log", "vst", "rlog", "voom", "quantile", "power", "none"]
LengthTransformation = Literal["rpkm", "tpm"]
"""The transforms that need each gene's length in bases, as "lengths" in their state."""
_MAX_TREND_SHAPE = (300, 1000)
"""The numbers of samples and genes on which the vst's two coefficients are fitted. DESeq2 also uses 1,000 genes."""


class Transform(NamedTuple):
    """The two steps of a transform. Both take the counts and the size factors, and `apply` also the result of `fit`."""

    fit: Callable[[Array, Array], TransformState]
    apply: Callable[[Array, Array, TransformState], Array]
    keeps_zeros: bool
    """Whether a count of 0 maps to 0, so that a sparse matrix stays sparse."""
    normalization: str
    """The default size factors, or "none" if the transform needs none."""


def _fit_vst(counts: Array, factors: Array) -> TransformState:
    """Fit the dispersion trend on evenly spaced samples, and on expressed genes evenly spaced in order of mean."""
    by_mean = np.argsort(counts.mean(axis=0), kind="stable")[np.count_nonzero(~counts.any(axis=0)) :]
    rows, ranks = map(select_even_rows, (len(counts), len(by_mean)), _MAX_TREND_SHAPE)
    return {"trend": fit_dispersions(counts[np.ix_(rows, by_mean[ranks])], factors[rows], shrink=False).trend}


def _apply_vst(counts: Array, factors: Array, state: TransformState) -> Array:
    """Apply DESeq2's variance-stabilizing transform for the trend `dispersion = a0 + a1 / mean`."""
    (a0, a1), q = state["trend"], counts / factors[:, None]
    return np.log2((1 + a1 + 2 * a0 * q + 2 * np.sqrt(a0 * q * (1 + a1 + a0 * q))) / (4 * a0))


def _fit_voom(counts: Array, factors: Array) -> TransformState:
    """Return the library size that corresponds to a size factor of 1: the geometric mean of total / factor."""
    totals = counts.sum(axis=1)
    return {"library": float(np.exp(np.log((totals / factors)[totals > 0]).mean()))}


def _apply_voom(counts: Array, factors: Array, state: TransformState) -> Array:
    """Return limma's log2 counts per million."""
    return np.log2((counts + 0.5) / (factors[:, None] * state["library"] + 1) * 1e6)


def compute_voom_weights(counts: Array, library_sizes: Array, classes: Array) -> Array:
    """Return limma's precision weight for each of `counts`, under a design with one mean for each of `classes`.

    The square root of each gene's residual SD is fitted by lowess against its mean log count. A weight is that curve's
    value at the fitted log count, to the power -4.
    """
    from statsmodels.nonparametric.smoothers_lowess import lowess

    labels, classes = np.unique(classes, return_inverse=True)
    if len(classes) <= len(labels):
        raise ValueError("voom's weights need replicates, but every class has only one sample. Add samples.")
    log_millions = np.log2((library_sizes[:, None] + 1) / 1e6)
    log_cpm = np.log2(counts + 0.5) - log_millions
    fitted = np.array([log_cpm[classes == index].mean(axis=0) for index in range(len(labels))])[classes]
    residual_sd = np.sqrt(((log_cpm - fitted) ** 2).sum(axis=0) / (len(classes) - len(labels)))
    is_expressed = counts.any(axis=0)
    log_means = (log_cpm.mean(axis=0) + log_millions.mean())[is_expressed]
    trend = lowess(np.sqrt(residual_sd[is_expressed]), log_means, frac=0.5, it=3, delta=0.01 * np.ptp(log_means))
    return np.interp(fitted + log_millions, *trend.T) ** -4


def _apply_quantile(counts: Array, factors: Array, state: TransformState) -> Array:
    """Replace each count with the mean training count that has the same rank within its sample."""
    return np.interp(rankdata(counts, axis=1), np.arange(1, counts.shape[1] + 1), state["target"])


def _fit_power(counts: Array, factors: Array) -> TransformState:
    """Return the power of `counts` whose Pearson statistic is nearest to its degrees of freedom (Witten 2011)."""
    powers = np.linspace(0.01, 1, 50).tolist()
    degrees_of_freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]

    @cache
    def compute_excess(power: float) -> float:
        x = counts**power
        # For expected values e, the sum of (x - e)^2 / e equals the sum of x^2 / e minus the sum of x.
        return x.sum() * ((1 / x.sum(axis=1)) @ x**2 @ (1 / x.sum(axis=0)) - 1) - degrees_of_freedom

    crossing = bisect(powers, 0.0, key=compute_excess)  # The statistic increases with the power.
    return {"power": min(powers[max(crossing - 1, 0) : crossing + 1], key=lambda power: abs(compute_excess(power)))}


def _compute_cpm(counts: Array) -> Array:
    """Scale each sample of `counts` to a total of one million."""
    return counts * 1e6 * invert_nonzero(counts.sum(axis=1, keepdims=True))


TRANSFORMS = {
    "log": Transform(lambda *_: {}, lambda x, factors, _: np.log1p(x / factors[:, None]), True, "total"),
    "vst": Transform(_fit_vst, _apply_vst, False, "deseq"),
    "rlog": Transform(fit_rlog, apply_rlog, False, "deseq"),
    "voom": Transform(_fit_voom, _apply_voom, False, "total"),
    "quantile": Transform(lambda x, _: {"target": np.sort(x).mean(axis=0)}, _apply_quantile, False, "none"),
    "power": Transform(_fit_power, lambda x, _, state: x ** state["power"], True, "none"),
    "rpkm": Transform(lambda *_: {}, lambda x, _, state: _compute_cpm(x) * 1e3 / state["lengths"], True, "none"),
    "tpm": Transform(lambda *_: {}, lambda x, _, state: _compute_cpm(x / state["lengths"]), True, "none"),
    "none": Transform(lambda *_: {}, lambda x, factors, _: x / factors[:, None], True, "total"),
}

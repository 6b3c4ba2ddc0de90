"""Size factors. A method is fitted on training samples, and then gives any sample's factor independently of others.

The fitting functions take dense counts of shape (samples, genes). The keys of their state are stored in model files.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.stats import rankdata

from sinc._counts import sparse
from sinc._stats.pooling import fit_pooled_factors, predict_pooled_factors
from sinc._utils import Array, Sparse, check_choice

SizeFactorState = dict[str, Any]
Normalization = Literal["total", "upper-quartile", "deseq", "poscounts", "tmm", "scran", "none"]


class _Method(NamedTuple):
    """The two steps of one type of size factor."""

    fit: Callable[[Array], SizeFactorState]
    """Returns the state. If the training samples get other factors than `apply` gives, it has "training_factors"."""
    apply: Callable[[Sparse, SizeFactorState], Array]
    """Returns the factors up to a constant. An undefined factor is 0 or NaN."""
    is_centered: bool = True
    """Whether the training factors are scaled to a geometric mean of 1."""


def _compute_row_quantiles(counts: Sparse, values: Array, level: float, include_zeros: bool = True) -> Array:
    """Return each row's quantile at `level` of `values`, which has one value per stored entry of `counts`.

    With `include_zeros`, the entries that are not stored count as zeros. An empty row gets 0.
    """
    stored_counts, rows = sparse.count_detected_genes(counts), np.arange(counts.shape[0])
    zero_counts = counts.shape[1] - stored_counts if include_zeros else 0
    position = level * (stored_counts + zero_counts - 1) - zero_counts  # It is negative among the zeros.
    neighbors = np.array([np.floor(position), np.ceil(position)], int)
    ordered = np.sort(sparse.pack_rows(counts, values, np.inf))
    low, high = np.where((neighbors >= 0) & (stored_counts > 0), ordered[rows, neighbors.clip(0)], 0).astype(float)
    return low + (high - low) * (position % 1)


def _fit_poscounts(counts: Array) -> SizeFactorState:
    """Return the expressed genes and the logs of their geometric means, in which a zero counts as 1."""
    genes = np.flatnonzero(counts.any(axis=0))
    return {"genes": genes, "log_means": np.log(np.where(counts > 0, counts, 1)).mean(axis=0)[genes]}


def _fit_deseq(counts: Array) -> SizeFactorState:
    """Return the genes without zeros and the logs of their geometric means. If there are too few, use poscounts."""
    genes = np.flatnonzero(counts.all(axis=0))
    if len(genes) < min(10, counts.shape[1] / 10):
        return _fit_poscounts(counts)
    return {"genes": genes, "log_means": np.log(counts[:, genes]).mean(axis=0)}


def _apply_deseq(counts: Sparse, state: SizeFactorState) -> Array:
    """Return the median ratio of each sample's nonzero counts to the genes' geometric means."""
    counts = sparse.take_genes(counts, state["genes"])
    log_ratios = np.log(counts.data.astype(float)) - state["log_means"][counts.indices]
    medians = _compute_row_quantiles(counts, log_ratios, 0.5, include_zeros=False)
    return np.exp(medians) * (sparse.count_detected_genes(counts) > 0)


def _apply_witten_deseq(counts: Sparse, state: SizeFactorState) -> Array:
    """Return the median ratio of each sample's counts to the genes' geometric means, with zeros, as PoiClaClu does."""
    counts = sparse.take_genes(counts, state["genes"])
    return _compute_row_quantiles(counts, counts.data / np.exp(state["log_means"])[counts.indices], 0.5)


def _apply_upper_quartile(counts: Sparse, state: SizeFactorState) -> Array:
    """Return each sample's upper quartile over the genes that were expressed in training."""
    counts = sparse.take_genes(counts, state["genes"])
    return _compute_row_quantiles(counts, counts.data, 0.75)


def _fit_witten_quartile(counts: Array) -> SizeFactorState:
    """Return the upper quartiles, raised to at least 1, and the ratio by which that increases their sum.

    PoiClaClu divides a new sample's quartile by the sum without this floor, so the ratio applies to new samples only.
    """
    quartiles = np.quantile(counts, 0.75, axis=1)
    floored = np.maximum(quartiles, 1) if np.median(quartiles) > 0 else quartiles
    return {"training_factors": floored, "ratio": float(floored.sum() / max(quartiles.sum(), 1e-300))}


def _apply_witten_quartile(counts: Sparse, state: SizeFactorState) -> Array:
    return np.maximum(_compute_row_quantiles(counts, counts.data, 0.75), 1) * state["ratio"]


def _fit_tmm(counts: Array) -> SizeFactorState:
    """Return edgeR's reference sample: the one whose upper quartile, relative to its total, is nearest to the mean.

    If most quartiles are 0, it is the sample with the largest sum of square roots.
    """
    quartiles = np.quantile(counts[:, counts.any(axis=0)], 0.75, axis=1) * sparse.invert_nonzero(counts.sum(axis=1))
    nearest = np.abs(quartiles - quartiles.mean()).argmin()
    return {"reference": counts[nearest if np.median(quartiles) > 1e-20 else np.sqrt(counts).sum(axis=1).argmax()]}


def _apply_tmm(counts: Sparse, state: SizeFactorState) -> Array:
    """Return each sample's total, multiplied by its trimmed mean ratio to the reference sample."""
    reference, total = state["reference"], state["reference"].sum()
    rows = zip(*(np.split(array, counts.indptr[1:-1]) for array in (counts.data, counts.indices)), strict=True)
    ratios = [_compute_tmm_ratio(values.astype(float), reference[genes], total) for values, genes in rows]
    return sparse.sum_by_sample(counts) * ratios


def _compute_tmm_ratio(sample: Array, reference: Array, reference_total: float) -> float:
    """Return the trimmed mean of M values (Robinson and Oshlack 2010), as a ratio.

    `sample` holds nonzero counts, and `reference` the reference's counts of the same genes. 30% of the log ratios and
    5% of the abundances are trimmed from each end, and the remaining log ratios are weighted by their precision.
    """
    is_shared = reference > 0
    p, q = sample[is_shared] / sample.sum(), reference[is_shared] / reference_total
    log_ratios, abundances = np.log2(p / q), (np.log2(p) + np.log2(q)) / 2
    is_kept = np.ones(len(log_ratios), bool)
    for values, trim_fraction in ((log_ratios, 0.3), (abundances, 0.05)):
        ranks, trim_count = rankdata(values), np.floor(len(values) * trim_fraction)
        is_kept &= (ranks >= trim_count + 1) & (ranks <= len(values) - trim_count)
    weights = sparse.invert_nonzero((1 - p) / sample[is_shared] + (1 - q) / reference[is_shared])[is_kept]
    return 2 ** float(np.average(log_ratios[is_kept], weights=weights)) if weights.any() else 1.0


_METHODS = {
    "total": _Method(lambda counts: {}, lambda counts, state: sparse.sum_by_sample(counts)),
    "upper-quartile": _Method(lambda counts: {"genes": np.flatnonzero(counts.any(axis=0))}, _apply_upper_quartile),
    "deseq": _Method(_fit_deseq, _apply_deseq, is_centered=False),
    "poscounts": _Method(_fit_poscounts, _apply_deseq, is_centered=False),
    "tmm": _Method(_fit_tmm, _apply_tmm),
    "scran": _Method(fit_pooled_factors, predict_pooled_factors, is_centered=False),
    "witten-deseq": _Method(_fit_deseq, _apply_witten_deseq),
    "witten-quartile": _Method(_fit_witten_quartile, _apply_witten_quartile),
    "none": _Method(lambda counts: {}, lambda counts, state: np.ones(counts.shape[0])),
}


def check_normalization(method: str) -> None:
    """Raise a ValueError unless `method` is a valid value of the option `normalization`."""
    check_choice("normalization", method, Normalization)


def fit_size_factors(counts: Array, method: str) -> tuple[SizeFactorState, Array]:
    """Fit `method` on dense `counts`. Return the state for `compute_size_factors`, and the samples' factors."""
    if not counts.any():
        raise ValueError("Every count is zero, so size factors are undefined. Pass a matrix or layer with counts.")
    fit, apply, is_centered = _METHODS[method]
    state = fit(counts)
    factors = state.pop("training_factors") if "training_factors" in state else apply(sparse.to_sparse(counts), state)
    is_defined, totals = factors > 0, counts.sum(axis=1)
    if is_defined.sum() <= np.count_nonzero(totals) / 2:
        raise ValueError(
            f"Most samples have too many zeros for {method.removeprefix('witten-')!r} size factors. "
            'Use "total", "poscounts" or "scran", which are defined for sparse counts.'
        )
    center = float(np.exp(np.log(factors[is_defined]).mean())) if is_centered else 1.0
    factor_per_read = float(np.median((factors * sparse.invert_nonzero(totals))[is_defined]))
    state |= {"method": method, "center": center, "per_read": factor_per_read}
    return state, _finalize_factors(factors, totals, state)


def compute_size_factors(counts: Sparse, state: SizeFactorState) -> Array:
    """Return the size factor of each sample of `counts`, given the `state` from `fit_size_factors`."""
    apply = _METHODS[state["method"]].apply
    factors = [apply(sparse.slice_rows(counts, rows), state) for rows in sparse.make_packing_slices(counts)]
    return _finalize_factors(np.concatenate(factors), sparse.sum_by_sample(counts), state)


def _finalize_factors(factors: Array, totals: Array, state: SizeFactorState) -> Array:
    """Estimate the undefined `factors` from the samples' `totals`, and center them all. An empty sample gets 1."""
    factors = np.where(factors > 0, factors, totals * state["per_read"]) / state["center"]
    return np.where(factors > 0, factors, 1)

"""Statistics with one value for each gene."""

from typing import Any

import numpy as np
from anndata import AnnData

from sinc._io.annotations import read_class_indices
from sinc._io.counts import CountSource
from sinc._io.updates import AnnDataUpdate, make_writable_keys
from sinc._io.values import Values
from sinc._stats import selection
from sinc._stats.dispersions import compute_wald_scores, fit_dispersions
from sinc._stats.folds import sample_stratified
from sinc._stats.size_factors import Normalization, check_normalization, fit_size_factors
from sinc._stats.summary import compute_class_moments, estimate_variance_in_blocks, summarize_counts
from sinc._stats.variance import VarianceEstimator
from sinc._utils import Array, check_choice, check_integer, check_range, fill_docstring, log

_MAX_DISPERSION_SAMPLES = 500
"""The number of samples that dispersions are fitted on, which gives a relative error of about 10%."""


@fill_docstring
def technical_variance(
    adata: AnnData,
    label_key: str | None = None,
    *,
    method: VarianceEstimator = "auto",
    unlabelled: Any = None,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> None:
    """Estimate each gene's technical variance of log(1 + count), and write it to `var["sinc_technical_variance"]`.

    Parameters
    ----------
    adata
        Samples with raw counts.
    {labels}
    method
        "poisson" is the exact variance under Poisson sampling at each sample's depth. "trend" is the running median of
        the variance within classes against the mean. "auto" uses "poisson" for counts, and "trend" for other values.
    {key_added}
    {reading}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> sinc.pp.technical_variance(cells)
    >>> bool(cells.var["sinc_technical_variance"].between(0, 0.3).all())
    True
    """
    check_choice("method", method, VarianceEstimator)
    reader = CountSource(adata, layer, use_raw, gene_key, values).read_as_columns()
    keys, classes = make_writable_keys(adata, key_added), read_class_indices(adata, label_key, unlabelled)
    variance = estimate_variance_in_blocks(reader.sum_blocks, summarize_counts(reader.sum_blocks), classes, method)
    AnnDataUpdate(var={keys["technical_variance"]: reader.map_to_var(variance, np.nan)}).apply(adata)


@fill_docstring
def filter_genes(
    adata: AnnData,
    *,
    max_zeros: float = 0.8,
    min_log_mean: float | None = None,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> None:
    """Mark the genes that pass the SINC paper's filters, in `var["sinc_passes_filter"]`. No gene is removed.

    Parameters
    ----------
    adata
        Samples with raw counts.
    max_zeros
        A gene passes if it is zero in less than this fraction of the samples.
    min_log_mean
        The minimum mean of log(1 + count). The paper uses 5, for bulk data only.
    {key_added}
    {reading}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> sinc.pp.filter_genes(cells)
    >>> cells = cells[:, cells.var["sinc_passes_filter"]].copy()
    """
    check_range("max_zeros", max_zeros, 0, 1)
    reader = CountSource(adata, layer, use_raw, gene_key, values).read_as_columns()
    keys, summary = make_writable_keys(adata, key_added), summarize_counts(reader.sum_blocks)
    detected, log_mean = summary.n_detected / adata.n_obs, summary.summed_logs / adata.n_obs
    is_kept = selection.apply_expression_filters(detected, log_mean, max_zeros=max_zeros, min_log_mean=min_log_mean)
    log.info(f"{is_kept.sum():,} of {len(is_kept):,} genes pass the filters")
    AnnDataUpdate(var={keys["passes_filter"]: reader.map_to_var(is_kept, False)}).apply(adata)


@fill_docstring
def select_genes(
    adata: AnnData,
    label_key: str,
    *,
    method: selection.Selection = "markers",
    n_genes: int = 2000,
    unlabelled: Any = None,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> None:
    """Mark the genes that discriminate the classes in `var["sinc_selected"]`, and write their `var["sinc_score"]`.

    Use this for exploration only. Do not subset an object to these genes before cross-validation, because the selection
    has used the test samples. Every method selects genes within each fold.

    Parameters
    ----------
    adata
        Labelled samples, with raw counts.
    {labels}
    method
        "markers" selects the best remaining gene of each class in turn, by a t-score on log-normalized values.
        "f-test" is the SINC paper's test, on log(1 + count). "wald" is DESeq2's test, as a chi-square statistic.
    n_genes
        The number of genes to mark.
    {key_added}
    {reading}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> sinc.pp.select_genes(cells, "cell_type", n_genes=50)
    >>> bool(cells.var.loc["GCG", "sinc_selected"])
    True
    """
    check_choice("method", method, selection.Selection)
    check_integer("n_genes", n_genes)
    reader = CountSource(adata, layer, use_raw, gene_key, values).read_as_columns()
    keys, classes = make_writable_keys(adata, key_added), read_class_indices(adata, label_key, unlabelled)
    if method == "markers":
        class_scores = selection.compute_marker_scores(compute_class_moments(reader.sum_blocks, classes, 1e4))
        scores, priorities = class_scores.max(axis=0), selection.rank_markers(class_scores)
    elif method == "f-test":
        scores = priorities = selection.compute_f_scores(compute_class_moments(reader.sum_blocks, classes, None))
    else:
        sample = _read_dispersion_sample(reader.source, classes, "deseq")
        scores = priorities = compute_wald_scores(*sample, fit_dispersions(*sample).final)
    is_selected = np.isin(np.arange(len(scores)), selection.select_top_genes(priorities, n_genes))
    scores = reader.map_to_var(np.where(np.isfinite(scores), scores, np.nan), np.nan)
    AnnDataUpdate(var={keys["selected"]: reader.map_to_var(is_selected, False), keys["score"]: scores}).apply(adata)


@fill_docstring
def dispersions(
    adata: AnnData,
    label_key: str | None = None,
    *,
    normalization: Normalization = "deseq",
    unlabelled: Any = None,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> None:
    """Estimate negative binomial dispersions as DESeq2 does, within classes if `label_key` is given.

    The final estimate is written to `var["sinc_dispersion"]`. It lies between the gene-wise estimate and the trend,
    which are written to `sinc_gene_dispersion` and `sinc_trend_dispersion`. A large object is subsampled to 500
    samples.

    Parameters
    ----------
    adata
        Samples with raw counts.
    {labels}
    {normalization}
    {key_added}
    {reading}

    Examples
    --------
    >>> samples = sinc.datasets.simulate(dispersion=0.5)
    >>> sinc.pp.dispersions(samples, "label")
    >>> round(float(samples.var["sinc_dispersion"].median()), 1)
    0.5
    """
    check_normalization(normalization)
    reader = CountSource(adata, layer, use_raw, gene_key, values).read_as_columns()
    keys, classes = make_writable_keys(adata, key_added), read_class_indices(adata, label_key, unlabelled)
    fit = fit_dispersions(*_read_dispersion_sample(reader.source, classes, normalization))
    columns = {"dispersion": fit.final, "gene_dispersion": fit.gene_wise, "trend_dispersion": fit.fitted}
    AnnDataUpdate(var={keys[name]: reader.map_to_var(column, np.nan) for name, column in columns.items()}).apply(adata)


def _read_dispersion_sample(source: CountSource, classes: Array, normalization: str) -> tuple[Array, Array, Array]:
    """Return the dense counts, size factors and class indices of a stratified sample of the labelled rows."""
    rows = np.flatnonzero(classes >= 0)
    max_samples = max(_MAX_DISPERSION_SAMPLES, 4 * (classes.max(initial=0) + 1))
    rows = rows[sample_stratified(classes[rows], max_samples, np.random.default_rng(0))]
    counts = source.read_as_columns(keep_scale=True).scan_rows(rows).toarray().astype(float)
    return counts, fit_size_factors(counts, normalization)[1], classes[rows]

"""Estimate the accuracy of methods on new samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._evaluation.settings import expand_settings
from sinc._io.counts import CountSource
from sinc._io.hierarchy import HierarchySource
from sinc._io.updates import build_out_of_fold_update, make_writable_keys
from sinc._io.values import Values
from sinc._pipeline.cross_validation import CrossValidator
from sinc._pipeline.training_set import MAX_SAMPLES, ReferenceOptions
from sinc._uncertainty.threshold import DiagnosticTarget
from sinc._utils import Seed, check_integer, check_range, fill_docstring


@fill_docstring
def cross_validate(
    adata: AnnData,
    label_key: str,
    *,
    hierarchy: HierarchySource = None,
    methods: Any = ("sinc",),
    positive: Any = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    n_folds: int = 5,
    n_repeats: int = 1,
    n_permutations: int = 0,
    normalizations: Iterable[str] | None = None,
    n_genes: Iterable[int] | None = None,
    unlabelled: Any = None,
    batch_key: str | None = None,
    group_key: str | bool | None = None,
    max_samples: int = MAX_SAMPLES,
    n_replicates: int = 20,
    n_jobs: int | None = None,
    key_added: str = "sinc",
    rng: Seed = 0,
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> pd.DataFrame:
    """Cross-validate methods on the same folds. Filtering, normalization, selection and tuning happen inside each.

    Writes the first repeat's predictions to `obs["sinc_cv_<method>"]`, the method's uncalibrated probabilities to
    `obsm["sinc_cv_<method>_probabilities"]`, and the table to `uns["sinc"]["cross_validation"]`, beside the suspected
    `swaps` and the `outliers`.

    Parameters
    ----------
    adata
        Labelled samples, with raw counts.
    {labels}
    {hierarchy}
    {methods}
    {diagnosis}
    {folds}
    n_repeats
        The number of times that the folds are drawn.
    n_permutations
        The number of label permutations that are cross-validated for a p-value of the AUROC. 99 can reach 0.01.
    normalizations
        Size factors to try, for each method that normalizes.
    n_genes
        Numbers of genes to try, such as `range(20, 201, 20)`.
    {batches}
    {max_samples}
    n_replicates
        The number of copies of each test sample, rescaled by a random factor, for `rescaled_error` and `concordance`.
        0 skips both.
    {key_added}
    {rng}
    {reading}

    Returns
    -------
    A row for each `method`, `normalization`, `n_genes` and `metric`, with its `value`, and for most a 95% interval from
    `low` to `high`. :doc:`/signatures` lists the metrics. A hierarchy adds the error at each of its levels, and a
    prediction under a sample's label is then correct.

    Examples
    --------
    >>> table = sinc.tl.cross_validate(sinc.datasets.simulate(), "label", methods=["plda", "knn"])
    >>> table.query("metric == 'error'")["method"].tolist()
    ['plda', 'knn']
    """
    source = CountSource(adata, layer, use_raw, gene_key, values)
    keys, rng = make_writable_keys(adata, key_added), np.random.default_rng(rng)
    if str(label_key).startswith(keys.get_out_of_fold_keys("")[0]):
        raise ValueError(f"The results would overwrite the labels in {label_key!r}. Pass another key_added.")
    check_integer("n_permutations", n_permutations, 0)
    target = DiagnosticTarget.from_options(positive, sensitivity, specificity)
    settings = expand_settings(methods, normalizations, n_genes, rng)
    validator = CrossValidator(settings, n_folds, n_repeats, max_samples, n_jobs, rng, positive, target)
    options = ReferenceOptions(label_key, unlabelled, batch_key, group_key, hierarchy)
    data, rows = validator.read_samples(source, options)
    results, record = validator.compare_methods(data, rows, n_replicates, n_permutations)
    build_out_of_fold_update(adata, keys, data.tree, rows, results, record).apply(adata)
    return record["table"].copy()


@fill_docstring
def learning_curve(
    adata: AnnData,
    label_key: str,
    *,
    methods: Any = ("sinc",),
    fractions: Iterable[float] = (0.125, 0.25, 0.5, 1),
    n_folds: int = 5,
    n_repeats: int = 1,
    unlabelled: Any = None,
    batch_key: str | None = None,
    group_key: str | bool | None = None,
    max_samples: int = MAX_SAMPLES,
    n_jobs: int | None = None,
    rng: Seed = 0,
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> pd.DataFrame:
    """Cross-validate with fractions of the training samples, to show whether more would help. Writes nothing.

    Parameters
    ----------
    adata
        Labelled samples, with raw counts.
    {labels}
    {methods}
    fractions
        The fractions of each fold's training samples to keep. Every class keeps at least two. Test samples all stay.
    {folds}
    n_repeats
        The number of times that the folds and the subsamples are drawn.
    {batches}
    {max_samples}
    {rng}
    {reading}

    Returns
    -------
    The table of :func:`cross_validate`, with `fraction` and `n_train` as further columns.

    Examples
    --------
    >>> table = sinc.tl.learning_curve(sinc.datasets.simulate(), "label", methods="plda", fractions=[0.5, 1])
    >>> table.query("metric == 'error'")["n_train"].tolist()
    [24, 48]
    """
    fractions = sorted(set(fractions))
    check_integer("len(fractions)", len(fractions))
    for fraction in fractions:
        check_range("fractions", fraction, 1e-9, 1)
    source, rng = CountSource(adata, layer, use_raw, gene_key, values), np.random.default_rng(rng)
    validator = CrossValidator(expand_settings(methods, None, None, rng), n_folds, n_repeats, max_samples, n_jobs, rng)
    data, _ = validator.read_samples(source, ReferenceOptions(label_key, unlabelled, batch_key, group_key))
    return validator.compute_learning_curve(data, fractions)

"""Select the genes of a targeted assay, and cross-validate that selection."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sinc._evaluation.cross_validation import cross_validate
from sinc._evaluation.metrics import RunMetrics
from sinc._genes import GeneColumns, GeneSet
from sinc._io.counts import CountSource
from sinc._model import Model
from sinc._pipeline.cross_validation import CrossValidator
from sinc._pipeline.fitting import fit_model
from sinc._stats.folds import sample_stratified
from sinc._stats.moments import compute_log_moments
from sinc._uncertainty.threshold import get_class_index
from sinc._utils import Array, format_names, format_option, log, map_in_threads
from sinc.classifiers import TrainingSet
from sinc.classifiers._panel import select_panel_genes

_CURVE_SIZES = (2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000)
_MAX_SIZE_FACTOR = 2
"""The accuracy curve extends to this multiple of the panel's size, to show what more genes would gain."""
_MAX_SMALL_COHORT = 500
_SMALL_COHORT_REPEATS = 3
"""In a small cohort, the accuracy varies by one or two points between draws of the folds."""
_MIN_LOG2_FOLD_CHANGE = 0.25
"""A gene with a smaller change is "steady": it serves only to normalize the others."""


class Panel(NamedTuple):
    """The result of :func:`sinc.tl.select_panel`."""

    genes: pd.DataFrame
    """In the order of selection: the `class` that each gene marks, its `direction` and `log2_fold_change` there against
    the other classes, the `frequency` with which the folds selected it, and whether it was `required`."""
    accuracy: pd.DataFrame
    """For each number of genes, the held-out `accuracy` with a 95% interval from `low` to `high`, and other metrics."""
    model: Model
    """A model that needs the panel's genes, and no others."""


def fit_panel(
    validator: CrossValidator, data: TrainingSet, source: CountSource, include: Iterable[str], exclude: Iterable[str]
) -> Panel:
    """Select a panel from `data`, which was read from `source`, and cross-validate panels of several sizes.

    The only setting of `validator` is a `PanelClassifier`. `include` and `exclude` hold the names of genes.
    """
    classifier: Any = validator.settings[0].classifier
    n_genes, rng = classifier.n_genes, validator.rng
    data = data.select_rows(sample_stratified(data.targets, validator.max_samples, rng))
    data, required = _apply_constraints(data, include, exclude, n_genes)
    positive_index = None if validator.positive is None else get_class_index(data.tree, validator.positive)
    n_repeats = _SMALL_COHORT_REPEATS if len(data) <= _MAX_SMALL_COHORT else 1
    folds = replace(validator, n_repeats=n_repeats).draw_folds(data)
    max_size = min(_MAX_SIZE_FACTOR * n_genes, len(data.genes))
    sizes = sorted({n_genes, *(size for size in _CURVE_SIZES if len(required) <= size <= max_size)})

    def rank_genes(rows: Array) -> Array:
        selection_rng = np.random.default_rng(classifier.random_state)
        return select_panel_genes(data.select_rows(rows).impute_genes(), sizes[-1], required, selection_rng)

    ranking, *fold_rankings = map_in_threads(rank_genes, [np.arange(len(data)), *(fold.train for fold in folds)])
    genes = ranking[:n_genes]
    ranked_folds = list(zip(fold_rankings, folds, strict=True))
    runs = [[(classifier.clone_with(n_genes=size, required=x), fold) for x, fold in ranked_folds] for size in sizes]
    results = cross_validate(data, runs, 0, validator.n_jobs, None)
    rows = [_summarize_accuracy(RunMetrics(result, data, positive_index)) for result in results]
    accuracy = pd.DataFrame(rows, pd.Index(sizes, name="n_genes"))

    is_in_panel = np.isin(np.arange(len(data.genes)), genes)
    model = fit_model(classifier.clone_with(required=required), data, source, rng, validator.target, is_in_panel)
    table = _describe_genes(data.impute_genes(), genes, positive_index)
    table["frequency"] = np.mean([np.isin(genes, ranked[:n_genes]) for ranked in fold_rankings], axis=0)
    table["required"] = np.isin(genes, required)
    value, low, high = accuracy.loc[n_genes, ["accuracy", "low", "high"]]
    log.info(f"expect the {len(genes)} genes to be right for {value:.1%} of new samples ({low:.1%} to {high:.1%})")
    return Panel(table, accuracy, model)


def _apply_constraints(
    data: TrainingSet, include: Iterable[str], exclude: Iterable[str], n_genes: int
) -> tuple[TrainingSet, list[int]]:
    """Return `data` without unexpressed genes and those to `exclude`, and the columns of the genes to `include`."""
    required, unknown = _find_genes(data.genes, include)
    if unknown:
        raise ValueError(f"The genes to include have {format_names(unknown)}, which the object lacks. Check the names.")
    excluded, unknown = _find_genes(data.genes, exclude)
    if unknown and not excluded:
        raise ValueError(f"None of the genes to exclude ({format_names(unknown)}) is in the object. Check the names.")
    if unknown:
        log.info(f"the object lacks these genes to exclude: {format_names(unknown)}")
    if len(both := data.genes.names[sorted(set(required) & set(excluded))]):
        raise ValueError(f"{format_names(both)} cannot be both included and excluded. Name each once.")
    size = format_option("n_genes", n_genes)
    if len(required) > n_genes:
        raise ValueError(f"{len(required)} genes to include do not fit a panel of {size}. Pass a larger size.")
    is_kept = np.bincount(data.counts.indices, minlength=len(data.genes)) > 0
    is_kept[required] = True
    is_kept[excluded] = False
    if is_kept.sum() < n_genes:
        raise ValueError(f"Only {is_kept.sum():,} expressed genes are left for a panel of {size}. Pass a smaller size.")
    return data.select_genes(is_kept), (np.cumsum(is_kept) - 1)[required].tolist()


def _find_genes(genes: GeneSet, names: Iterable[str]) -> tuple[list[int], list[str]]:
    """Return the indices in `genes` of `names`, and the names that match no gene."""
    names = list(dict.fromkeys([names] if isinstance(names, str) else map(str, names)))
    aliases = dict(zip(genes.aliases, genes.alias_genes.tolist(), strict=True))
    matches = genes.match_columns(GeneColumns.from_names(names)).targets.tolist() if names else []
    indices = {name: aliases.get(name, match) for name, match in zip(names, matches, strict=True)}
    return [index for index in dict.fromkeys(indices.values()) if index >= 0], [x for x in names if indices[x] < 0]


def _summarize_accuracy(metrics: RunMetrics) -> dict[str, float]:
    """Return the accuracy in `metrics`, with its interval, and the balanced accuracy and AUROC if they exist."""
    rows = {row["metric"]: row for row in metrics.compute_rows() if "class" not in row}
    error = rows["error"]
    others = {name: rows[name]["value"] for name in ("balanced_accuracy", "auroc") if name in rows}
    return {"accuracy": 1 - error["value"], "low": 1 - error["high"], "high": 1 - error["low"]} | others


def _describe_genes(data: TrainingSet, genes: Array, positive: int | None) -> pd.DataFrame:
    """Return each gene's change in the class where it is largest or, with two classes, in the `positive` one."""
    moments = compute_log_moments(data.counts, data.targets, data.n_classes, total=1e6)
    class_changes = (moments.means - moments.pool_other_classes().means)[:, genes] / np.log(2)
    classes = np.abs(class_changes).argmax(axis=0)
    if data.n_classes == 2:
        classes[:] = 1 if positive is None else positive
    changes = class_changes[classes, np.arange(len(genes))]
    directions = np.where(np.abs(changes) >= _MIN_LOG2_FOLD_CHANGE, np.where(changes > 0, "up", "down"), "steady")
    columns = {"class": data.tree.to_categorical(classes), "direction": directions, "log2_fold_change": changes}
    symbols, index = data.genes.names[genes], pd.Index(data.genes.var_names[genes], name="gene")
    return pd.DataFrame(columns if (symbols == index).all() else {"symbol": symbols} | columns, index)

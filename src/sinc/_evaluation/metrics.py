"""Compute metrics from out-of-fold results, as a table in long format."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sinc._counts.sparse import invert_nonzero
from sinc._evaluation.cross_validation import OutOfFoldResult
from sinc._evaluation.intervals import AUROC, compute_auroc_interval, compute_paired_difference, estimate_proportion
from sinc._labels.tree import LabelTree
from sinc._stats.chance import compute_independence_weights
from sinc._uncertainty.threshold import compute_log_odds
from sinc._utils import Array
from sinc.classifiers import TrainingSet

MetricRow = dict[str, Any]
"""One row of the table. It has the keys "metric" and "value", and may have "class", "low" and "high"."""


class RunMetrics:
    """The metrics of one run's `result` on the samples of `data` that it tested, averaged over the repeats.

    `positive` is the index of the positive class of a diagnostic test. `auroc` is that class's one-vs-rest area under
    the ROC curve or, without one, the mean over the classes. It is None if no class has both positives and negatives.
    """

    def __init__(self, result: OutOfFoldResult, data: TrainingSet, positive: int | None = None) -> None:
        self.result, self._tree, self._positive = result, data.tree, positive
        rows = np.flatnonzero(result.is_tested)
        self._labels, self._predictions = data.targets[rows], result.predictions[:, rows].astype(int)
        # Under a partial label, a prediction of any class below that label is correct.
        self._is_correct = data.tree.membership[self._labels, self._predictions]
        self._groups = rows if data.groups is None else data.groups[rows]
        self._weights = compute_independence_weights(data.targets, data.groups)[rows]

        # The AUROC uses only the samples that are labelled with a class.
        self._is_leaf = data.is_fully_labeled[rows]
        classes = self._labels[self._is_leaf]
        candidates = np.unique(classes) if positive is None else [positive]
        masks = {index: classes == index for index in candidates}
        self._class_masks = {index: mask for index, mask in masks.items() if mask.any() and not mask.all()}
        scores = compute_log_odds(result.probabilities[:, rows[self._is_leaf]])
        areas = [AUROC.from_scores(scores[..., index], mask) for index, mask in self._class_masks.items()]
        self.auroc = AUROC(*(np.mean(field, axis=0) for field in zip(*areas, strict=True))) if areas else None

    def _estimate_rate(self, outcomes: Array, mask: Array) -> MetricRow:
        """Return the mean of the boolean `outcomes` (repeats, samples) where `mask` is True, with its interval."""
        repeats, samples = np.nonzero(np.broadcast_to(mask, outcomes.shape))
        groups, weights = self._groups[samples], self._weights[samples]
        return estimate_proportion(outcomes[repeats, samples], groups, weights, len(outcomes))._asdict()

    def _estimate_error(self, is_correct: Array) -> MetricRow:
        """Return the error rate and its interval, given `is_correct` (repeats, samples)."""
        accuracy = self._estimate_rate(is_correct, np.ones_like(is_correct, bool))
        return {"value": float(np.mean(~is_correct)), "low": 1 - accuracy["high"], "high": 1 - accuracy["low"]}

    def compute_rows(self) -> Iterator[MetricRow]:
        """Yield a row for each overall metric, and then the recall and the precision of each label."""
        # A correct prediction below a partial label counts as a prediction of that label.
        predicted_labels = np.where(self._is_correct, self._labels, self._predictions)
        yield {"metric": "error", **self._estimate_error(self._is_correct)}
        yield from self._compute_overall_rows(predicted_labels)
        if self._positive is not None:
            yield from self._compute_diagnostic_rows(self._positive)
        for level, ancestors in _get_ancestors_by_level(self._tree).items():
            has_same_ancestor = self._tree.membership @ (ancestors[:, None] == ancestors) > 0
            error = self._estimate_error(has_same_ancestor[self._labels, self._predictions])
            yield {"metric": f"error at {level}", **error}
        for node, name in enumerate(self._tree.node_names):
            for metric, mask in {"recall": self._labels == node, "precision": predicted_labels == node}.items():
                if mask.any():
                    yield {"metric": metric, "class": name, **self._estimate_rate(self._is_correct, mask)}

    def _compute_overall_rows(self, predicted_labels: Array) -> Iterator[MetricRow]:
        """Yield the metrics over all classes other than the error. `predicted_labels` is (repeats, samples)."""
        node_count, result = len(self._tree.node_names), self.result
        sizes = np.bincount(self._labels, minlength=node_count)
        correct = np.array([np.bincount(self._labels[mask], minlength=node_count) for mask in self._is_correct])
        predicted = np.array([np.bincount(labels, minlength=node_count) for labels in predicted_labels])
        yield {"metric": "balanced_accuracy", "value": (correct * invert_nonzero(sizes))[:, sizes > 0].mean()}
        yield {"metric": "macro_f1", "value": (2 * correct * invert_nonzero(sizes + predicted))[:, sizes > 0].mean()}
        if self.auroc:
            masks, rows = np.array(list(self._class_masks.values())), self._is_leaf
            estimate = compute_auroc_interval(self.auroc, masks, self._groups[rows], self._weights[rows])
            yield {"metric": "auroc", **estimate._asdict()}
        if not np.isnan(result.scale_concordance).all():
            yield {"metric": "rescaled_error", "value": 1 - result.rescaled_accuracy[:, result.is_tested].mean()}
            yield {"metric": "concordance", "value": result.scale_concordance[:, result.is_tested].mean()}
        yield {"metric": "seconds", "value": result.seconds}

    def _compute_diagnostic_rows(self, positive: int) -> Iterator[MetricRow]:
        """Yield the sensitivity, specificity and predictive values for the class with the index `positive`.

        A sample with a partial label above that class is neither positive nor negative, and is excluded.
        """
        is_positive, is_negative = self._labels == positive, self._tree.membership[self._labels, positive] == 0
        is_known, predicts_positive = is_positive | is_negative, self._predictions == positive
        masks = is_positive, is_negative, is_known & predicts_positive, is_known & ~predicts_positive
        for metric, mask in zip(("sensitivity", "specificity", "ppv", "npv"), masks, strict=True):
            if mask.any():
                yield {"metric": metric, **self._estimate_rate(predicts_positive == is_positive, mask)}

    def compare_with(self, other: "RunMetrics") -> Iterator[MetricRow]:
        """Yield this run's error and AUROC minus those of `other`, a run on the same folds, and their p-values."""
        excess = other._is_correct.mean(axis=0) - self._is_correct.mean(axis=0)
        yield from _build_difference_rows("error", excess.mean(), (excess - excess.mean()) / len(excess), self._groups)
        if self.auroc and other.auroc:
            value, influences = self.auroc.value - other.auroc.value, self.auroc.influences - other.auroc.influences
            yield from _build_difference_rows("auroc", value, influences, self._groups[self._is_leaf])


def _build_difference_rows(metric: str, value: float, influences: Array, groups: Array) -> Iterator[MetricRow]:
    """Yield the rows for `value`, a paired difference in `metric`, and for its p-value."""
    estimate, p_value = compute_paired_difference(value, influences, groups)
    yield {"metric": f"{metric}_difference", **estimate._asdict()}
    yield {"metric": f"{metric}_difference_p", "value": p_value}


def _get_ancestors_by_level(tree: LabelTree) -> dict[str, Array]:
    """Return each class's ancestor at each coarser level of `tree`: its obs columns, or else each depth below the root.

    A class that has no ancestor at a level represents itself.
    """
    if len(tree.level_keys):
        return dict(zip(tree.level_keys, np.where(tree.levels == "", tree.class_names, tree.levels), strict=True))
    depths, classes = (tree.paths != len(tree.parents)).sum(axis=1), np.arange(tree.n_classes)
    levels = range(depths.max() - 1, 0, -1)
    return {f"depth {level}": tree.paths[classes, np.maximum(depths - level, 0)] for level in levels}


def build_metric_table(rows: list[MetricRow]) -> pd.DataFrame:
    """Return `rows` as a table that `uns` can store. The keys that describe the setting become the first columns."""
    metric_columns = ["metric", "class", "value", "low", "high"]
    table = pd.DataFrame(rows, columns=[name for name in rows[0] if name not in metric_columns] + metric_columns)
    for name in ("method", "normalization", "metric", "class"):
        table[name] = pd.Categorical(table[name], pd.Index(table[name].dropna().unique().tolist(), dtype=object))
    return table.astype({"n_genes": "Int64"})


def format_setting_names(table: pd.DataFrame) -> pd.Series:
    """Return, for each row of the metric `table`, its method followed by the values of the options swept for it."""
    names = table["method"].astype(str)
    for option, template in (("normalization", ", {}"), ("n_genes", ", {} genes")):
        is_swept = table.groupby("method", observed=True)[option].transform("nunique") > 1
        names = names.mask(is_swept, names + table[option].astype(object).map(template.format))
    return names


def pivot_metrics(table: pd.DataFrame) -> pd.DataFrame:
    """Pivot the metric `table` to a row for each setting, lowest error first, and a column for each overall metric."""
    overall = table.assign(method=format_setting_names(table)).astype({"metric": str})[table["class"].isna()]
    wide = overall.pivot_table("value", "method", "metric", sort=False).rename_axis(columns=None)
    interval = overall[overall["metric"] == "error"].set_index("method")[["low", "high"]].add_prefix("error_")
    return pd.concat([wide.pop("error"), interval, wide], axis=1).sort_values("error", kind="stable")

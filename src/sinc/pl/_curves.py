"""ROC and precision-recall curves."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from sinc._evaluation.intervals import AUROC, compute_auroc_interval
from sinc._io.annotations import LabelColumn
from sinc._io.keys import ResultKeys
from sinc._io.results import build_probability_table, get_prediction_record, get_training_mask, get_validation_record
from sinc._uncertainty.threshold import compute_log_odds
from sinc._utils import Array, check_choice, fill_docstring, format_names
from sinc.pl import _style as style


class _Curve(NamedTuple):
    """The results of one method for one class against all others. Each array has an entry for each test sample."""

    name: str
    log_odds: Array
    is_positive: Array
    is_predicted_positive: Array

    def count_positives(self) -> tuple[Array, Array]:
        """Count the true and the false positives with each distinct log odds as the threshold, highest first."""
        ranks = np.unique(-self.log_odds, return_inverse=True)[1]
        return np.cumsum(np.bincount(ranks, self.is_positive)), np.cumsum(np.bincount(ranks, ~self.is_positive))


def _build_curves(adata: AnnData, label_key: str | None, positive: Any, methods: Any, keys: ResultKeys) -> list[_Curve]:
    """Return a curve for each method if there is a positive class, and otherwise for each class of the first method.

    With a `label_key`, the curves score the latest prediction against that obs column. Without one, they score the
    `methods` of the latest cross-validation, beginning with its primary one. A class that has no positive or no
    negative test sample gets no curve.
    """
    if label_key is None:
        record = get_validation_record(adata, keys)
        settings = list(record["settings"] if methods is None else np.atleast_1d(methods))
        settings.sort(key=lambda setting: setting != record["lead"])
        true_labels = LabelColumn.from_obs(adata, record["label_key"]).label_strings
    else:
        record = get_prediction_record(adata, keys)
        settings = [None]
        true_labels = np.where(get_training_mask(adata, keys), "", LabelColumn.from_obs(adata, label_key).label_strings)
    probabilities = {setting: build_probability_table(adata, keys, setting) for setting in settings}
    classes = [str(name) for name in probabilities[settings[0]].columns]
    positive = get_positive_class(record, classes) if positive is None else str(positive)
    if positive is None:
        settings = settings[:1]
    else:
        check_choice("positive", positive, classes)

    curves = []
    for setting in settings:
        is_tested = np.isin(true_labels, classes) & probabilities[setting].notna().all(axis=1).to_numpy()
        log_odds = compute_log_odds(probabilities[setting].to_numpy()[is_tested])
        prediction_key = keys["label"] if setting is None else keys.get_out_of_fold_keys(setting)[0]
        predictions = LabelColumn.from_obs(adata, prediction_key).label_strings[is_tested]
        for label in classes if positive is None else [positive]:
            is_positive = true_labels[is_tested] == label
            if is_positive.any() and not is_positive.all():
                name = setting if len(settings) > 1 else label
                curves.append(_Curve(name, log_odds[:, classes.index(label)], is_positive, predictions == label))
    if not curves:
        raise ValueError(
            f"A curve needs positive and negative test samples. The classes are {format_names(classes)}, and the "
            f"labels are {format_names(pd.unique(true_labels[true_labels != '']))}. Check that their names match."
        )
    return curves


def get_positive_class(record: dict[str, Any], classes: list[str]) -> str | None:
    """Return the positive class in the `record` of a prediction or cross-validation, or the second of two classes."""
    return record.get("positive") or (classes[1] if len(classes) == 2 else None)


def _prepare_square_axes(ax: Axes | None, curves: list[_Curve], xlabel: str, ylabel: str) -> Axes:
    """Return axes from 0% to 100% in both directions, in a figure that fits a legend of `curves`."""
    width = 4.6 + style.estimate_width(curve.name for curve in curves) + 0.9  # 0.9 inches fit each curve's area.
    ax = style.prepare_axes(ax, width, max(3.9, 0.8 + 0.2 * len(curves)))
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), box_aspect=1)
    style.set_percent_ticks(ax.xaxis)
    style.set_percent_ticks(ax.yaxis)
    return ax


def _get_curve_style(index: int) -> dict[str, Any]:
    """Return the line properties of the curve at `index`. The first curve is thicker, and is drawn on top."""
    emphasis = {"linewidth": 1.1, "zorder": 2} if index else {"linewidth": 2.2, "zorder": 3}
    return {"color": style.get_series_style(index)["color"], "linestyle": ("-", "--", ":")[index // 10 % 3], **emphasis}


@fill_docstring
def roc(
    adata: AnnData,
    label_key: str | None = None,
    *,
    positive: Any = None,
    methods: Any = None,
    key_added: str = "sinc",
    ax: Axes | None = None,
) -> Axes:
    """Plot sensitivity against the false positive rate, with each curve's area. A dot marks the actual predictions.

    Parameters
    ----------
    {curves}
    {key_added}
    {ax}

    Examples
    --------
    >>> samples = sinc.datasets.simulate(effect_sd=0.1)
    >>> table = sinc.tl.cross_validate(samples, "label", methods=["plda", "knn"], positive="class 2")
    >>> ax = sinc.pl.roc(samples)
    """
    curves = _build_curves(adata, label_key, positive, methods, ResultKeys(key_added))
    ax = _prepare_square_axes(ax, curves, "1 - specificity", "Sensitivity")
    ax.plot([0, 1], [0, 1], color=style.GRAY, linestyle="--", linewidth=0.8)
    for index, curve in enumerate(curves):
        true_positive_rates, false_positive_rates = (np.append(0, sums) / sums[-1] for sums in curve.count_positives())
        area = AUROC.from_scores(curve.log_odds[None], curve.is_positive)
        label = f"{style.format_label(curve.name)}: {area.value:.2f}"
        # This interval assumes independent samples. A cross-validation's table has intervals that allow for groups.
        if label_key is not None:
            groups, weights = np.arange(len(curve.log_odds)), np.ones(len(curve.log_odds))
            masks = curve.is_positive[None]
            _, low, high = compute_auroc_interval(area, masks, groups, weights, is_cross_validated=False)
            label += f" ({low:.2f} to {high:.2f})"
        (line,) = ax.plot(false_positive_rates, true_positive_rates, label=label, **_get_curve_style(index))
        point = [curve.is_predicted_positive[mask].mean() for mask in (~curve.is_positive, curve.is_positive)]
        ax.plot(*point, "o", color=line.get_color(), zorder=line.zorder, markersize=2 + 2.5 * line.get_linewidth())
    style.add_side_legend(ax, title="AUC", alignment="left")
    return ax


@fill_docstring
def precision_recall(
    adata: AnnData,
    label_key: str | None = None,
    *,
    positive: Any = None,
    methods: Any = None,
    key_added: str = "sinc",
    ax: Axes | None = None,
) -> Axes:
    """Plot precision against recall, with each curve's average precision.

    For a rare class, this curve is more informative than the ROC curve.

    Parameters
    ----------
    {curves}
    {key_added}
    {ax}

    Examples
    --------
    {example_query}
    >>> ax = sinc.pl.precision_recall(query, "cell_type", positive="delta")
    """
    curves = _build_curves(adata, label_key, positive, methods, ResultKeys(key_added))
    ax = _prepare_square_axes(ax, curves, "Recall", "Precision")
    prevalences = {curve.is_positive.mean() for curve in curves}
    if len(prevalences) == 1:  # The prevalence is the precision of random guesses.
        ax.axhline(prevalences.pop(), color=style.GRAY, linestyle="--", linewidth=0.8)
    for index, curve in enumerate(curves):
        true_positives, false_positives = curve.count_positives()
        recall = np.append(0, true_positives) / true_positives[-1]
        precision = true_positives / (true_positives + false_positives)
        label = f"{style.format_label(curve.name)}: {np.diff(recall) @ precision:.2f}"
        ax.step(recall, np.append(precision[0], precision), label=label, **_get_curve_style(index))
    style.add_side_legend(ax, title="Average precision", alignment="left")
    return ax
